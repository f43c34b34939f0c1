"""Reading voxels from a plain or compressed stream, once and straight into their array."""

from __future__ import annotations

import io
import zlib
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

# ISA-L inflates about three times faster than zlib. Hosts such as MONAI Label may not have it.
try:
    from isal import igzip as gzip_reader
    from isal import isal_zlib as inflater
except ImportError:
    import gzip as gzip_reader  # type: ignore[no-redef]
    import zlib as inflater  # type: ignore[no-redef]

InflateError: type[Exception] = inflater.error  # type: ignore[assignment]
STREAM_ERRORS = (OSError, EOFError, zlib.error, InflateError)
CHUNK_BYTES = 1 << 20

__all__ = ["CHUNK_BYTES", "STREAM_ERRORS", "ZlibReader", "gzip_reader", "inflater", "read_voxels"]


class ZlibReader(io.RawIOBase):
    """What `gzip.open` is for a gzip stream, for a zlib one. Like MetaImage, it takes either."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.stream = file, inflater.decompressobj(wbits=47)

    def readinto(self, buffer: Any) -> int:
        while not self.stream.eof:
            packed = self.stream.unconsumed_tail or self.file.read(CHUNK_BYTES // 8)
            if data := self.stream.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed and not self.stream.eof:
                raise EOFError("the file ends before its last voxel")
        return 0


def read_voxels(file: Any, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """The (x, y, z) array in the machine's byte order, from a stream in which x runs fastest."""
    voxels = np.empty(tuple(shape)[::-1], dtype)
    buffer, done = voxels.reshape(-1).view(np.uint8).data, 0
    while done < len(buffer):
        count = file.readinto(buffer[done : done + CHUNK_BYTES])
        if not count:
            raise EOFError("the file ends before its last voxel")
        done += count
    file.read(1)  # Reaches a compressed stream's checksum.
    if not dtype.isnative:
        voxels = voxels.byteswap(inplace=True).view(dtype.newbyteorder())
    return voxels.T
