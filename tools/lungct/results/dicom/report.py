"""The measurements as a TID 1500 report, which refers to the SEG's segments and to the slices that show the axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import highdicom as hd
import numpy as np
from highdicom.sr import CodedConcept
from pydicom import Dataset
from pydicom.uid import generate_uid

from lungct.outlines.structure import MAKER
from lungct.results.dicom.segment import LUNG, NODULE, Segment
from lungct.results.dicom.source import Source, item, new_series
from lungct.results.dicom.text import long_string
from lungct.results.table import nodule_row
from lungct.scans.dicom_info import SourceImage

CHEST_CT = CodedConcept("24627-2", "LN", "CT Chest")
DEVICE = CodedConcept("121007", "DCM", "Device")
MM = CodedConcept("mm", "UCUM", "millimeter")
MEASUREMENTS = {
    "volume_mm3": (CodedConcept("118565006", "SCT", "Volume"), CodedConcept("mm3", "UCUM", "cubic millimeter")),
    "long_axis_mm": (CodedConcept("103339001", "SCT", "Long axis"), MM),
    "short_axis_mm": (CodedConcept("103340004", "SCT", "Short axis"), MM),
    "longest_mm": (CodedConcept("L0JK", "IBSI", "Maximum 3D diameter"), MM),
    "mean_hu": (
        CodedConcept("112031", "DCM", "Attenuation Coefficient"),
        CodedConcept("[hnsf'U]", "UCUM", "Hounsfield unit"),
    ),
}
LATERALITY = {"left": CodedConcept("7771000", "SCT", "Left"), "right": CodedConcept("24028007", "SCT", "Right")}
ZONES = {
    "upper": CodedConcept("281392002", "SCT", "Upper zone of lung"),
    "middle": CodedConcept("281393007", "SCT", "Middle zone of lung"),
    "lower": CodedConcept("281394001", "SCT", "Lower zone of lung"),
}
OPACITY, CALCIUM = (
    CodedConcept("112027", "DCM", "Opacity Descriptor"),
    CodedConcept("111009", "DCM", "Calcification Type"),
)
QUALITIES = {
    ("type", "solid"): (OPACITY, CodedConcept("RID50151", "RADLEX", "solid pulmonary nodule")),
    ("type", "part solid"): (OPACITY, CodedConcept("RID50152", "RADLEX", "part-solid pulmonary nodule")),
    ("type", "ground glass"): (OPACITY, CodedConcept("RID50153", "RADLEX", "non-solid pulmonary nodule")),
    ("calcified", "yes"): (CALCIUM, CodedConcept("237897009", "SCT", "Calcified")),
    ("calcified", "no"): (CALCIUM, CodedConcept("17589002", "SCT", "Non-calcified")),
}


@dataclass(frozen=True, eq=False)
class Mark:
    """A point or a line on one slice, in its columns and rows from the corner of its first pixel."""

    image: SourceImage
    pixels: np.ndarray


def _mark(source: Source, points_lps: Sequence[Sequence[float]]) -> Mark:
    """A line that crosses the slices, as an axial diameter does in a coronal series, is marked by its middle."""
    voxels = source.grid.to_voxels(points_lps)
    if np.ptp(voxels[:, 2]) > 0.5:
        voxels = voxels.mean(axis=0, keepdims=True)
    image = source.info.nearest(voxels[:, 2].mean())
    pixels = voxels[:, :2] - image.shift + 0.5
    return Mark(image, pixels.clip(0, (image.header.Columns, image.header.Rows)))


def _marks(source: Source, segment: Segment) -> dict[str, Mark]:
    """OHIF lists a nodule only if each of its measurements has a mark, so the volume and the density have one too."""
    found = segment.finding.measurements
    if not (found and source.images):
        return {}
    middle = _mark(source, [np.mean(found.long_axis, axis=0).tolist()])
    axes = {"long_axis_mm": _mark(source, found.long_axis), "short_axis_mm": _mark(source, found.short_axis)}
    return {column: axes.get(column, middle) for column in MEASUREMENTS}


def _sop(source: Source, image: SourceImage) -> tuple[str, str, list[int] | None]:
    reference = source.reference(image)
    return reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID, [image.frame] if image.frame else None


def _group(
    source: Source, segment: Segment, marks: dict[str, Mark], seg: Dataset
) -> hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    row = nodule_row(segment.finding)
    measurements = {column: hd.sr.Measurement(name, row[column], unit) for column, (name, unit) in MEASUREMENTS.items()}
    series = hd.sr.SourceSeriesForSegmentation(source.study.SeriesInstanceUID)
    group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(uid=segment.tracking_uid, identifier=segment.label),
        referenced_segment=hd.sr.ReferencedSegment(
            seg.SOPClassUID, seg.SOPInstanceUID, segment.number, source_series=series
        ),
        finding_type=NODULE,
        finding_sites=[hd.sr.FindingSite(LUNG, LATERALITY.get(row["side"]), ZONES.get(row["lung_third"]))],
        qualitative_evaluations=[
            hd.sr.QualitativeEvaluation(*pair) for (column, value), pair in QUALITIES.items() if row[column] == value
        ],
        measurements=list(measurements.values()),
    )
    # An extension of the template, which highdicom's constructor refuses: a second group would list the nodule twice.
    for column, mark in marks.items():
        kind = "POINT" if len(mark.pixels) == 1 else "POLYLINE"
        image = hd.sr.SourceImageForRegion(*_sop(source, mark.image))
        measurements[column][0].ContentSequence = [hd.sr.CoordinatesForMeasurement(kind, mark.pixels, image)]
    return group


def _image_library(source: Source, images: Sequence[SourceImage]) -> hd.sr.ContentItem:
    """highdicom's own can't name a frame of an Enhanced CT."""

    def container(code: str, meaning: str, items: list[hd.sr.ContentItem]) -> hd.sr.ContentItem:
        result = hd.sr.ContainerContentItem(CodedConcept(code, "DCM", meaning), relationship_type="CONTAINS")
        result.ContentSequence = hd.sr.ContentSequence(items)
        return result

    ct, name = CodedConcept("CT", "DCM", "Computed Tomography"), CodedConcept("260753009", "SCT", "Source")
    modality = hd.sr.CodeContentItem(CodedConcept("121139", "DCM", "Modality"), ct, "HAS ACQ CONTEXT")
    entries = [hd.sr.ImageContentItem(name, *_sop(source, image), relationship_type="CONTAINS") for image in images]
    return container("111028", "Image Library", [container("126200", "Image Library Group", [modality, *entries])])


def _observer(segments: Sequence[Segment]) -> hd.sr.ObserverContext:
    model = next((segment.model for segment in segments if segment.model), None)
    uid = generate_uid(entropy_srcs=[model.weights_sha256 if model else MAKER])
    name = long_string(model.name) if model else MAKER
    return hd.sr.ObserverContext(DEVICE, hd.sr.DeviceObserverIdentifyingAttributes(uid=uid, name=name))


def make_report(source: Source, segments: Sequence[Segment], seg: Dataset) -> Dataset:
    marks = [_marks(source, segment) for segment in segments]
    report = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=_observer(segments)),
        procedure_reported=CHEST_CT,
        imaging_measurements=[_group(source, *pair, seg) for pair in zip(segments, marks, strict=True)],
    )
    images = list(dict.fromkeys(mark.image for own in marks for mark in own.values()))
    if images:
        content = list(report[0].ContentSequence)
        report[0].ContentSequence = hd.sr.ContentSequence([*content[:-1], _image_library(source, images), content[-1]])
    evidence = [
        item(
            StudyInstanceUID=seg.StudyInstanceUID,
            SeriesInstanceUID=series_uid,
            SOPClassUID=file.ReferencedSOPClassUID,
            SOPInstanceUID=file.ReferencedSOPInstanceUID,
        )
        for series_uid, files in source.files_by_series(images).items()
        for file in files
    ]
    # The report takes its patient and study from the first of its evidence.
    return hd.sr.EnhancedSR(
        [seg, *evidence], report, is_complete=True, is_verified=False, **new_series(9002, "Nodule measurements")
    )
