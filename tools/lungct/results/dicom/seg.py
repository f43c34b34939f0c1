"""A binary DICOM SEG on the scan's grid.

highdicom's `Segmentation` stores frames from the head down, wants every slice in memory, and refers to source
images only where the grid is theirs. So the frames are laid out here, from its parts.
"""

from __future__ import annotations

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, SegmentationStorage

from custom_nets.geometry import Grid
from lungct.results.dicom.segment import CATEGORY, LUNG, NODULE, Segment
from lungct.results.dicom.source import Source, decimals, item, new_series
from lungct.results.dicom.text import long_string

ARTIFICIAL_INTELLIGENCE = hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
SEGMENTATION = hd.sr.CodedConcept("113076", "DCM", "Segmentation")
SOURCE_IMAGE = hd.sr.CodedConcept("121322", "DCM", "Source image for image processing operation")
BINARY_IMAGE = {
    "ImageType": ["DERIVED", "PRIMARY"],
    "SegmentationType": "BINARY",
    "SegmentsOverlap": "NO",
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "PixelRepresentation": 0,
    "BitsAllocated": 1,
    "BitsStored": 1,
    "HighBit": 0,
    "ContentLabel": "NODULES",
    "ContentDescription": "",
    "ContentCreatorName": "",
}
DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)


def _description(segment: Segment) -> Dataset:
    model, algorithm = segment.model, None
    if model:
        algorithm = hd.AlgorithmIdentificationSequence(long_string(model.name), ARTIFICIAL_INTELLIGENCE, model.version)
    description = hd.seg.SegmentDescription(
        segment.number,
        segment.label,
        CATEGORY,
        NODULE,
        "SEMIAUTOMATIC" if model else "MANUAL",
        algorithm,
        segment.tracking_uid,
        segment.label,
        anatomic_regions=[LUNG],
        display_color=hd.color.CIELabColor.from_rgb(*segment.colour_rgb),
    )
    description.SegmentDescription = segment.origin
    if not model and segment.finding.made_by != "edit":  # DICOM has no type for "unknown", and MANUAL claims most.
        description.SegmentAlgorithmType, description.SegmentAlgorithmName = "SEMIAUTOMATIC", segment.origin
    return description


def _frame(source: Source, segment: Segment, k: int, index: int) -> Dataset:
    derivations = []
    if image := source.image_at(k):
        reference = source.reference(image)
        reference.PurposeOfReferenceCodeSequence = [SOURCE_IMAGE]
        reference.SpatialLocationsPreserved = "NO" if source.info.shifted else "YES"
        derivations.append(item(DerivationCodeSequence=[SEGMENTATION], SourceImageSequence=[reference]))
    # One stack for all. With one for each segment, MIRP 2.7 would give every segment the first one's pixels.
    place = {"StackID": "1", "InStackPositionNumber": index}
    return item(
        DerivationImageSequence=derivations,
        FrameContentSequence=[item(DimensionIndexValues=[segment.number, index], **place)],
        PlanePositionSequence=[item(ImagePositionPatient=decimals(source.grid.to_world((0, 0, k))))],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=segment.number)],
    )


def _pixel_data(frames: Sequence[tuple[Segment, int]], grid: Grid) -> bytes:
    """Frames follow each other with no padding, and only eight of them are sure to end on a whole byte."""
    packed = []
    for start in range(0, len(frames), 8):
        batch = frames[start : start + 8]
        pixels = np.zeros((len(batch), grid.shape[1], grid.shape[0]), bool)
        for plane, (segment, k) in zip(pixels, batch, strict=True):
            x, y, z = segment.mask.region
            plane[y, x] = segment.mask.values[:, :, k - z.start].T
        packed.append(np.packbits(pixels, bitorder="little").tobytes())
    return b"".join(packed)


def make_seg(source: Source, segments: Sequence[Segment]) -> Dataset:
    """Each segment's frames rise along the slices' normal without a gap, for readers that go by their order."""
    grid, organization = source.grid, hd.UID()
    frames = [(segment, k) for segment in segments for k in range(grid.shape[2])[segment.mask.region[2]]]
    indices = {k: index for index, k in enumerate(sorted({k for _, k in frames}), start=1)}
    seg = source.new_object(
        SegmentationStorage,
        "SEG",
        new_series(9001, "Nodule outlines"),
        transfer_syntax_uid=ExplicitVRLittleEndian,
        device_serial_number=next((s.model.weights_sha256[:12] for s in segments if s.model), "none"),
    )
    seg.update(item(**BINARY_IMAGE))
    seg.LossyImageCompression = "01" if source.study.get("LossyImageCompression") == "01" else "00"
    seg.Columns, seg.Rows, seg.NumberOfFrames = *grid.shape[:2], len(frames)
    seg.SegmentSequence = [_description(segment) for segment in segments]
    seg.DimensionOrganizationSequence = [item(DimensionOrganizationUID=organization)]
    seg.DimensionIndexSequence = [
        item(DimensionOrganizationUID=organization, DimensionIndexPointer=Tag(index), FunctionalGroupPointer=Tag(group))
        for index, group in DIMENSIONS
    ]
    column_mm, row_mm, slice_mm = decimals(grid.spacing_mm)
    measures = item(PixelSpacing=[row_mm, column_mm], SliceThickness=slice_mm, SpacingBetweenSlices=slice_mm)
    orientation = item(ImageOrientationPatient=source.cosines)
    seg.SharedFunctionalGroupsSequence = [
        item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
    ]
    seg.PerFrameFunctionalGroupsSequence = [_frame(source, segment, k, indices[k]) for segment, k in frames]
    if source.images:
        seg.ReferencedSeriesSequence = [
            item(SeriesInstanceUID=uid, ReferencedInstanceSequence=files)
            for uid, files in source.files_by_series(source.images).items()
        ]
    seg.add_new("PixelData", "OB", _pixel_data(frames, grid))
    return seg
