"""Opening a DICOM file of outlines."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError

from custom_nets.errors import InputError, one_line
from custom_nets.scan import Scan
from lungct.outlines.structure import MAKER, Drawing, Shape, Structure
from lungct.scans.dicom_info import DicomInfo

FAULTS = (
    *(InvalidDicomError, BytesLengthException, OSError, EOFError, struct.error, zlib.error),
    *(ValueError, TypeError, LookupError, AttributeError, RuntimeError),
)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FAULTS as error:
        raise InputError(f"cannot read {path}, which is damaged or incomplete: {one_line(error)}") from error


def _decode(structure: Structure, path: Path) -> Shape | None:
    with _reading(path):
        return structure.decode()


def _uids(dataset: pydicom.Dataset) -> set[str]:
    """The series and frames of reference that a file names. A study is too wide: it can hold several scans."""
    found = {str(dataset.get(keyword) or "") for keyword in ("SeriesInstanceUID", "FrameOfReferenceUID")}
    for keyword in (
        *("ReferencedSeriesSequence", "StudiesContainingOtherReferencedInstancesSequence"),
        *("ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"),
    ):
        for item in dataset.get(keyword) or ():
            found |= _uids(item)
    return found - {""}


def _uneven_slices(scan: Scan) -> np.ndarray:
    """Where the real slices are, if the scan's grid has others between them."""
    images = scan.info.images if isinstance(scan.info, DicomInfo) else ()
    even = all(image.k == k for k, image in enumerate(images))
    return np.empty((0, 3)) if even else np.array([image.position_lps for image in images])


def read_dicom_drawing(path: Path, scan: Scan) -> Drawing:
    with _reading(path):
        dataset = pydicom.dcmread(path, force=True)
        dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        uids, modality, ours = _uids(dataset), dataset.get("Modality"), dataset.get("Manufacturer") == MAKER
        slices_lps = np.empty((0, 3)) if ours else _uneven_slices(scan)  # Ours have the slices between, too.
        if modality == "SEG":
            from lungct.outlines.seg import seg_structures

            structures = seg_structures(dataset, scan.grid, slices_lps, scan.info.series_uid in uids)
        elif modality == "RTSTRUCT":
            from lungct.outlines.rtstruct import rtstruct_structures

            if "RTROIObservationsSequence" not in dataset and _cut_short(dataset):
                raise EOFError("it ends in the middle of its contours")
            structures = rtstruct_structures(dataset, scan.grid, slices_lps, scan.info.series_uid in uids)
        else:
            found = f"it is a DICOM file of modality {modality}. " if modality else ""
            raise InputError(f"{path} is not a mask: {found}Give NIfTI, NRRD, MHA, DICOM SEG or RTSTRUCT")
        return Drawing(
            [replace(structure, decode=partial(_decode, structure, path)) for structure in structures],
            uids=frozenset(uids),
            patient_id=str(dataset.get("PatientID") or ""),
            ours=ours,
        )


def _cut_short(dataset: pydicom.Dataset) -> bool:
    """pydicom reads what there is of a sequence that states its length, and says nothing."""
    contours = dataset.get_item("ROIContourSequence")
    return isinstance(contours, RawDataElement) and len(contours.value or b"") < contours.length
