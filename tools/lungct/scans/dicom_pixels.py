"""A DICOM slice's pixels, in Hounsfield units."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import as_pixel_options, get_decoder

from custom_nets.errors import InputError, one_line
from custom_nets.scan import PADDING_HU
from lungct.scans.dicom_headers import PARSE_ERRORS, Image
from lungct.scans.itk_files import decode_dicom

#: Unsigned 16-bit pixels from here up are negative ones that wrapped around, as padding does.
WRAPPED = 65536 - 4096


def rescale(image: Image) -> tuple[float, float]:
    return image.number("RescaleSlope") or 1.0, image.number("RescaleIntercept") or 0.0


def _syntax(image: Image) -> uid.UID:
    """A file without file meta information is in the encoding that its header was found to have."""
    stated = image.header.file_meta.get("TransferSyntaxUID")
    if stated:
        return uid.UID(stated)
    return uid.ExplicitVRBigEndian if image.header.original_encoding[1] is False else uid.ExplicitVRLittleEndian


class PixelReader:
    """Decodes one frame at a time, so that a multi-frame file is not in memory beside the scan."""

    def __init__(self) -> None:
        self._decoded: dict[Path, np.ndarray] = {}

    def hounsfield(self, image: Image) -> np.ndarray:
        """As float32 (rows, columns)."""
        stored, (slope, intercept) = self._stored(image), rescale(image)
        if stored.shape != (image.value("Rows"), image.value("Columns")):
            raise InputError(f"{image} is not a single grey-scale slice")
        values = stored.astype(np.float32)
        if slope == 1 and stored.dtype.itemsize == 2 and stored.max() >= WRAPPED:
            values[stored >= WRAPPED] -= 65536
        if slope != 1:
            values *= np.float32(slope)
        values += np.float32(intercept)
        padding = image.value("PixelPaddingValue")
        if isinstance(padding, int) and padding * slope + intercept > 3071:
            values[stored == padding] = PADDING_HU
        return values

    def _stored(self, image: Image) -> np.ndarray:
        syntax, index = _syntax(image), (image.frame or 1) - 1
        # pydicom has no decoder of its own for lossless or 12-bit JPEG, and its RLE is many times slower than ITK's.
        if syntax in uid.JPEGTransferSyntaxes or syntax == uid.RLELossless:
            if image.path not in self._decoded:
                self._decoded = {image.path: decode_dicom(image.path)}
            return np.asarray(self._decoded[image.path][index])
        try:
            decoder = get_decoder(syntax)
        except NotImplementedError as error:
            raise InputError(f"{image} has pixels in an encoding that cannot be read: {syntax.name}") from error
        inflated: Any = getattr(image.header, "buffer", None)
        try:
            with image.path.open("rb") if inflated is None else nullcontext(inflated) as file:
                file.seek(image.pixels_at or 0)
                options = as_pixel_options(image.header, pixel_keyword="PixelData", pixel_vr="OW")
                return np.asarray(decoder.as_array(file, index=index, **options)[0])
        except (*PARSE_ERRORS, StopIteration) as error:
            raise InputError(f"cannot read {image}, which is damaged or truncated: {one_line(error)}") from error
