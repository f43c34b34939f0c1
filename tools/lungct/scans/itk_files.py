"""MetaImage and NRRD files, and compressed DICOM pixels, through ITK."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import itk
import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import make_affine
from custom_nets.scan import Scan, check_shape
from lungct.scans.inflate import CHUNK_BYTES, InflateError, inflater

#: ITK loads its modules on first use, which two threads must not do at once.
_LOCK = threading.Lock()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with _LOCK:
        try:
            yield
        except (RuntimeError, OSError, EOFError, InflateError) as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(f"cannot read {path}, which is damaged or incomplete: {reason}") from error


def read_itk(path: Path) -> Scan:
    with _reading(path):
        header = (itk.MetaImageIO if path.suffix.lower() in (".mha", ".mhd") else itk.NrrdImageIO).New()
        header.SetFileName(str(path))
        if not header.CanReadFile(str(path)):
            raise EOFError("it has no valid header")
        header.ReadImageInformation()
        shape = [header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())]
        check_shape([*shape, header.GetNumberOfComponents()] if header.GetNumberOfComponents() > 1 else shape, path)
        _check_voxels(path, math.prod(shape) * header.GetComponentSize())
        stored = header.GetComponentTypeAsString(header.GetComponentType())
        pixel = {"short": itk.SS, "unsigned_short": itk.US, "unsigned_char": itk.UC}.get(stored, itk.F)
        reader = itk.ImageFileReader[itk.Image[pixel, 3]].New(FileName=str(path), ImageIO=header)
        reader.Update()
        image = reader.GetOutput()
        image.DisconnectPipeline()
        axes = itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing())
        # The array must keep the image alive, since it is a view of the image's memory.
        owner = SimpleNamespace(image=image, __array_interface__=itk.array_view_from_image(image).__array_interface__)
        return Scan(np.asarray(owner).T, make_affine(axes, np.array(image.GetOrigin())))


def data_file(path: Path) -> tuple[Path, int, dict[str, str]]:
    """Where a header's voxels are: the file and the offset. Also the header's fields."""
    separator, fields = "=" if path.suffix.lower() in (".mha", ".mhd") else ":", {}
    with path.open("rb") as file:
        while "elementdatafile" not in fields and (line := file.readline(CHUNK_BYTES).decode(errors="replace")):
            if separator == ":" and not line.strip():
                break
            name, _, value = line.partition(separator)
            fields[name.replace(" ", "").lower()] = value.strip()
        name = fields.get("elementdatafile") or fields.get("datafile", "LOCAL")
        return (path, file.tell(), fields) if name.upper() == "LOCAL" else (path.parent / name, 0, fields)


def _check_voxels(path: Path, expected_bytes: int) -> None:
    """ITK returns garbage, with no error, from a compressed stream that is damaged."""
    source, offset, fields = data_file(path)
    if source.name.startswith("LIST") or "%" in source.name:  # A file for each slice.
        return
    encoding = "gzip" if fields.get("compresseddata", "").lower() == "true" else fields.get("encoding", "raw")
    if encoding == "raw" and source.stat().st_size - offset < expected_bytes:
        raise EOFError(f"{source.name} ends before its last voxel")
    if encoding in ("gzip", "gz"):
        stream = inflater.decompressobj(wbits=47)  # zlib or gzip
        with source.open("rb") as file:
            file.seek(offset)
            while not stream.eof and (chunk := file.read(CHUNK_BYTES // 16)):
                stream.decompress(chunk)
        if not stream.eof:
            raise EOFError(f"{source.name} ends before its last voxel")


def decode_dicom_slice(path: Path) -> np.ndarray:
    """The rescaled values of a compressed slice, as (rows, columns)."""
    with _reading(path):
        reader = itk.ImageFileReader[itk.Image[itk.F, 3]].New(FileName=str(path), ImageIO=itk.GDCMImageIO.New())
        reader.Update()
        return np.array(itk.array_view_from_image(reader.GetOutput())[0])
