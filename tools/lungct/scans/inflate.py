"""ISA-L inflates about three times faster than zlib. Hosts such as MONAI Label may not have it."""

try:
    from isal import igzip as gzip_reader
    from isal import isal_zlib as inflater
except ImportError:
    import gzip as gzip_reader  # type: ignore[no-redef]
    import zlib as inflater  # type: ignore[no-redef]

InflateError: type[Exception] = inflater.error  # type: ignore[assignment]
CHUNK_BYTES = 1 << 20

__all__ = ["CHUNK_BYTES", "InflateError", "gzip_reader", "inflater"]
