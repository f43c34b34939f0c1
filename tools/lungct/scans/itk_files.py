"""MetaImage and NRRD files, and the DICOM pixels that pydicom does not decode, through ITK."""

from __future__ import annotations

import bz2
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from custom_nets.errors import InputError
from custom_nets.geometry import make_affine
from custom_nets.scan import Scan
from lungct.scans.checks import check_shape
from lungct.scans.inflate import CHUNK_BYTES, STREAM_ERRORS, ZlibReader, gzip_reader, read_voxels
from lungct.scans.itk_access import using_itk
from lungct.units import mm_per

INFLATERS: dict[str, Any] = {
    "zlib": ZlibReader,
    **dict.fromkeys(("gzip", "gz"), gzip_reader.open),
    **dict.fromkeys(("bzip2", "bz2"), bz2.open),
}


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    with using_itk() as itk:
        try:
            yield itk
        except (RuntimeError, *STREAM_ERRORS) as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(f"cannot read {path}, which is damaged or incomplete: {reason}") from error


def _is_metaimage(path: Path) -> bool:
    return path.suffix.lower() in (".mha", ".mhd")


def read_itk(path: Path) -> Scan:
    return _read(path, layered=False)[0]


def read_layers(path: Path) -> list[Scan]:
    """A volume for each of the values that a voxel has, as in Slicer's `.seg.nrrd` with overlapping segments."""
    return _read(path, layered=True)


def _read(path: Path, layered: bool) -> list[Scan]:
    with _reading(path) as itk:
        source, offset, fields = data_file(path)
        if not {"dimsize", "sizes"} & set(fields):
            raise EOFError("it has no valid header")
        header = (itk.MetaImageIO if _is_metaimage(path) else itk.NrrdImageIO).New(FileName=str(path))
        header.ReadImageInformation()
        shape = [header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())]
        layers = header.GetNumberOfComponents()
        check_shape([*shape, layers] if layers > 1 and not layered else shape, path)
        check_shape([layers * shape[0], *shape[1:]], path)
        axes = np.column_stack([np.array(header.GetDirection(n))[:3] * header.GetSpacing(n) for n in range(3)])
        affine = make_affine(axes, [header.GetOrigin(n) for n in range(3)])
        affine[:3] *= _mm_per_unit(path, fields)

        dtype, encoding = _dtype(header), _encoding(fields)
        one_file = not (source.name.startswith("LIST") or "%" in source.name)
        skips = any(fields.get(name, "0") != "0" for name in ("byteskip", "lineskip", "headersize"))
        if one_file and not source.is_file():
            raise EOFError(f"its voxels' file {source.name} is missing")
        # ITK has no bzip2, and returns garbage, with no error, from a compressed stream that is damaged.
        if one_file and encoding in INFLATERS and not skips:
            kinds = fields.get("kinds", "").split() if layers > 1 else []
            axis = next((n for n, kind in enumerate(kinds) if kind not in ("domain", "space")), 0)
            with source.open("rb") as file:
                file.seek(offset)
                voxels = read_voxels(INFLATERS[encoding](file), [*shape[:axis], layers, *shape[axis:3]], dtype)
            return [Scan(layer, affine) for layer in np.moveaxis(voxels, axis, 0)]
        size = layers * math.prod(shape) * dtype.itemsize
        if one_file and encoding == "raw" and source.stat().st_size - offset < size:
            raise EOFError(f"{source.name} ends before its last voxel")
        pixel = {"i2": itk.SS, "u2": itk.US, "u1": itk.UC}.get(dtype.str[1:], itk.F)
        voxels = _read_image(itk, path, header, (itk.VectorImage if layers > 1 else itk.Image)[pixel, 3]).T
        return [Scan(layer, affine) for layer in (voxels if layers > 1 else [voxels])]


def _dtype(header: Any) -> np.dtype:
    kind = header.GetComponentTypeAsString(header.GetComponentType())
    letter = "f" if kind in ("float", "double") else "u" if kind.startswith("unsigned") else "i"
    order = ">" if header.GetByteOrderAsString(header.GetByteOrder()) == "BigEndian" else "<"
    return np.dtype(f"{order}{letter}{header.GetComponentSize()}")


def _encoding(fields: dict[str, str]) -> str:
    packed = fields.get("compresseddata", "").lower().startswith(("t", "1"))
    return "zlib" if packed else fields.get("encoding", "raw").lower()


def _mm_per_unit(path: Path, fields: dict[str, str]) -> np.ndarray:
    """For each row of the affine. ITK ignores units, and takes a spacing that is not there for 1."""
    if not {"elementspacing", "elementsize", "spacedirections", "spacings"} & set(fields):
        raise InputError(f"{path} does not state its voxel size, so nothing in it can be measured")
    stated = fields.get("spaceunits") or fields.get("units") or fields.get("distanceunits", "")
    units = [unit for unit in re.findall(r'[^\s"]+', stated) if unit.strip("?")] or ["mm"]
    return np.resize([mm_per(unit, path) for unit in units], (3, 1))


def _read_image(itk: Any, path: Path, image_io: Any, image_type: Any) -> np.ndarray:
    reader = itk.ImageFileReader[image_type].New(FileName=str(path), ImageIO=image_io)
    reader.Update()
    image = reader.GetOutput()
    image.DisconnectPipeline()
    # The array must keep the image alive, since it is a view of the image's memory.
    owner = SimpleNamespace(image=image, __array_interface__=itk.array_view_from_image(image).__array_interface__)
    return np.asarray(owner)


def data_file(path: Path) -> tuple[Path, int, dict[str, str]]:
    """Where a header's voxels are: the file and the offset. Also the header's fields."""
    separator, fields = "=" if _is_metaimage(path) else ":", {}
    with path.open("rb") as file:
        while "elementdatafile" not in fields and (line := file.readline(CHUNK_BYTES).decode(errors="replace")):
            if (separator == ":" and not line.strip()) or "\0" in line:
                break
            name, _, value = line.partition(separator)
            if not value.startswith("="):  # NRRD's "key:=value" pairs are the user's own.
                fields[name.replace(" ", "").lower()] = value.strip()
        name = fields.get("elementdatafile") or fields.get("datafile", "LOCAL")
        return (path, file.tell(), fields) if name.upper() == "LOCAL" else (path.parent / name, 0, fields)


def decode_dicom(path: Path) -> np.ndarray:
    """The stored values of a compressed file, as (frames, rows, columns)."""
    with _reading(path) as itk:
        header = itk.GDCMImageIO.New()
        values = _read_image(itk, path, header, itk.Image[itk.F, 3])
        # ITK applies one rescale to all frames, where each may have its own.
        values -= header.GetRescaleIntercept()
        values /= header.GetRescaleSlope()
        return np.rint(values, out=values)
