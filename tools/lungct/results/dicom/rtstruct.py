"""An RT Structure Set with a region of interest for each nodule."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from custom_nets.geometry import region_bounds
from lungct.results.dicom.contours import trace
from lungct.results.dicom.segment import CATEGORY, NODULE, Segment
from lungct.results.dicom.source import Source, decimals, item, new_series

#: The class under which planning systems expect a reference to a study.
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def _contour(source: Source, ring: np.ndarray, k: int) -> Dataset:
    points = source.grid.to_world(np.column_stack([ring, np.full(len(ring), k)]))
    contour = item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
    if image := source.image_at(k):
        contour.ContourImageSequence = [source.reference(image)]
    # As ready text, since pydicom is slow to make an object of each number. The file does not store the VR.
    text = "\\".join(map(str, points.round(5).ravel().tolist()))
    contour.add_new("ContourData", "OB", (text + " " * (len(text) % 2)).encode())
    return contour


def _contours(source: Source, segment: Segment) -> Dataset:
    grid, start = source.grid, region_bounds(segment.mask.region)[0]
    column_mm, row_mm, slice_mm = decimals(grid.spacing_mm)
    # Contours have no thickness. This says which voxels they were traced from.
    planes = item(
        PixelSpacing=[row_mm, column_mm],
        SpacingBetweenSlices=slice_mm,
        ImageOrientationPatient=source.cosines,
        ImagePositionPatient=decimals(grid.affine_lps[:3, 3]),
        **dict(zip(("Columns", "Rows", "NumberOfFrames"), grid.shape, strict=True)),
    )
    return item(
        ReferencedROINumber=segment.number,
        ROIDisplayColor=list(segment.colour_rgb),
        SourcePixelPlanesCharacteristicsSequence=[planes],
        ContourSequence=[
            _contour(source, ring + start[:2], k)
            for k, pixels in enumerate(np.moveaxis(segment.mask.values, 2, 0), start=start[2])
            for ring in trace(pixels)
        ],
    )


def _frame_of_reference(source: Source) -> Dataset:
    """Planning systems find the scan by this list of all its slices."""
    frame = item(FrameOfReferenceUID=source.study.FrameOfReferenceUID)
    series = [
        item(SeriesInstanceUID=uid, ContourImageSequence=files)
        for uid, files in source.files_by_series(source.images).items()
    ]
    if series:
        study = item(ReferencedSOPClassUID=STUDY_CLASS, ReferencedSOPInstanceUID=source.study.StudyInstanceUID)
        study.RTReferencedSeriesSequence, frame.RTReferencedStudySequence = series, [study]
    return frame


def make_rtstruct(source: Source, segments: Sequence[Segment]) -> Dataset:
    # With explicit VR, a contour could not be longer than 64 kB.
    series = new_series(9003, "Nodule contours")
    dataset = source.new_object(RTStructureSetStorage, "RTSTRUCT", series, transfer_syntax_uid=ImplicitVRLittleEndian)
    dataset.OperatorsName, dataset.StructureSetLabel, dataset.ApprovalStatus = "", "Nodules", "UNAPPROVED"
    dataset.StructureSetDescription = "Research use only. Not for treatment planning."
    dataset.StructureSetDate, dataset.StructureSetTime = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    dataset.ReferencedFrameOfReferenceSequence = [_frame_of_reference(source)]
    dataset.StructureSetROISequence = [
        item(
            ROINumber=segment.number,
            ReferencedFrameOfReferenceUID=source.study.FrameOfReferenceUID,
            ROIName=segment.label,
            ROIVolume=decimals(segment.mask.values.sum() * source.grid.voxel_mm3 / 1000),
            ROIGenerationAlgorithm={"model": "SEMIAUTOMATIC", "edit": "MANUAL", "import": ""}[segment.finding.made_by],
            ROIGenerationDescription=segment.origin,
        )
        for segment in segments
    ]
    dataset.ROIContourSequence = [_contours(source, segment) for segment in segments]
    dataset.RTROIObservationsSequence = [
        item(
            ObservationNumber=segment.number,
            ReferencedROINumber=segment.number,
            SegmentedPropertyCategoryCodeSequence=[CATEGORY],
            RTROIIdentificationCodeSequence=[NODULE],
            RTROIInterpretedType="",
            ROIInterpreter="",
        )
        for segment in segments
    ]
    return dataset
