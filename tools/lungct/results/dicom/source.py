"""The series that our DICOM files refer to, with what anonymisers remove or garble made valid again."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, generate_uid
from pydicom.valuerep import DA, TM

from custom_nets import __version__
from custom_nets.geometry import Grid
from lungct.outlines.structure import MAKER
from lungct.results.dicom.text import decoded
from lungct.scans.dicom_info import DicomInfo, SourceImage

#: These must be present, if only empty.
REQUIRED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "PositionReferenceIndicator"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)


def item(**elements: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def decimals(values: Any) -> list[str]:
    """Within the 16 characters of a decimal string."""
    return [f"{value:.10g}" for value in np.ravel(values).round(8) + 0.0]


def _uid(header: Dataset, keyword: str) -> str:
    """From the header or else the file's preface, which anonymisers tend to miss."""
    return str(header.get(keyword) or header.file_meta.get(f"MediaStorage{keyword}") or "")


def _patient_and_study(header: Dataset, seed: list[str]) -> Dataset:
    study = decoded(header)
    for keyword in REQUIRED:
        study.setdefault(keyword, "")
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID"):
        if not study.get(keyword):
            setattr(study, keyword, generate_uid(entropy_srcs=[*seed, keyword]))
    for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        try:
            parse(study.get(keyword))
        except (ValueError, TypeError):
            setattr(study, keyword, "")
    if study.PatientSex not in ("M", "F", "O"):
        study.PatientSex = ""
    if not re.fullmatch(r"\d{3}[DWMY]", str(study.get("PatientAge"))):
        study.pop("PatientAge", None)
    study.SOPClassUID = CTImageStorage  # highdicom looks up by it which elements describe the patient and the study.
    return study


class Source:
    """A DICOM scan, as other objects refer to it.

    Attributes:
        study: the patient, the study and the frame of reference.
        images: the slices that can be referred to; none if their UIDs are missing or repeat.
    """

    def __init__(self, grid: Grid, info: DicomInfo, fingerprint: str) -> None:
        self.grid, self.info = grid, info
        uids = {(_uid(image.header, "SOPInstanceUID"), image.frame) for image in info.images}
        self.images = info.images if len(uids) == len(info.images) and all(uid for uid, _ in uids) else ()
        self.study = _patient_and_study(info.images[0].header, [info.series_uid or fingerprint])
        self._real = {image.k: image for image in self.images}

    @property
    def cosines(self) -> list[str]:
        return decimals((self.grid.affine_lps[:3, :2] / self.grid.spacing_mm[:2]).T)

    def image_at(self, k: int) -> SourceImage | None:
        """`None` for a slice of the grid that is interpolated."""
        return self._real.get(k)

    def series_uid(self, image: SourceImage) -> str:
        return str(image.header.get("SeriesInstanceUID") or self.study.SeriesInstanceUID)

    def reference(self, image: SourceImage, with_frame: bool = True) -> Dataset:
        usual = CTImageStorage if image.frame is None else EnhancedCTImageStorage
        reference = item(
            ReferencedSOPClassUID=_uid(image.header, "SOPClassUID") or usual,
            ReferencedSOPInstanceUID=_uid(image.header, "SOPInstanceUID"),
        )
        if with_frame and image.frame is not None:
            reference.ReferencedFrameNumber = image.frame
        return reference

    def files_by_series(self, images: Iterable[SourceImage]) -> dict[str, list[Dataset]]:
        """A reference to each file, once. Some anonymisers give every slice a series of its own."""
        series = defaultdict(list)
        for image in {image.path: image for image in images}.values():
            series[self.series_uid(image)].append(self.reference(image, with_frame=False))
        return series

    def new_object(self, sop_class: str, modality: str, series: dict[str, Any], **options: Any) -> Dataset:
        """The modules that a SEG and an RTSTRUCT share. `series` is from `new_series`."""
        dataset = hd.SOPClass(
            self.study.StudyInstanceUID, sop_class_uid=sop_class, modality=modality, **series, **options
        )
        dataset.copy_patient_and_study_information(self.study)
        for keyword in ("SpecificCharacterSet", "FrameOfReferenceUID", "PositionReferenceIndicator"):
            dataset.add(self.study[keyword])
        return dataset


def new_series(number: int, description: str) -> dict[str, Any]:
    """Arguments for highdicom."""
    return {
        "series_instance_uid": hd.UID(),
        "series_number": number,
        "series_description": f"{description}, research use only",
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": MAKER,
        "manufacturer_model_name": "nodules",
        "software_versions": __version__,
    }
