"""A DICOM SEG of the masks and a TID 1500 report of the measurements."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM

from custom_nets import __version__
from custom_nets.scan import Scan
from lungct.bundle import Model
from lungct.files import atomic_path
from lungct.results.finding import Finding
from lungct.results.mask_file import filled_slices, painted_slice
from lungct.results.table import nodule_row

CATEGORY = Code("49755003", "SCT", "Morphologically Abnormal Structure")
NODULE = Code("27925004", "SCT", "Nodule")
LUNG = Code("39607008", "SCT", "Lung")
CHEST_CT = Code("24627-2", "LN", "CT Chest")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
DEVICE = hd.sr.CodedConcept("121007", "DCM", "Device")
MM = Code("mm", "UCUM", "millimeter")
MEASUREMENTS = {
    "volume_mm3": (Code("118565006", "SCT", "Volume"), Code("mm3", "UCUM", "cubic millimeter")),
    "long_axis_mm": (Code("103339001", "SCT", "Long axis"), MM),
    "short_axis_mm": (Code("103340004", "SCT", "Short axis"), MM),
    "mean_hu": (Code("112031", "DCM", "Attenuation Coefficient"), Code("[hnsf'U]", "UCUM", "Hounsfield unit")),
}
MAKER = "Lung nodule bundles"
#: These must be present, if only empty, and anonymisers often remove them.
COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)

# highdicom quotes the patient's name when it has no "^".
warnings.filterwarnings("ignore", message=r"(?s).*unlikely to represent the intended person name")


def write_dicom(folder: Path, scan: Scan, findings: Sequence[Finding]) -> list[str]:
    """`seg.dcm` and `sr.dcm`. Segments are numbered from 1 without gaps, and labelled with the nodules' ids."""
    masks, rows = [finding.mask for finding in findings], [nodule_row(finding) for finding in findings]
    model = next((finding.model for finding in findings if finding.model), Model("nodules", __version__, "none"))
    slices = sorted(filled_slices(masks))
    sources = [_source(scan.info.dicom_files[k], scan.info.series_uid) for k in slices]
    tracking = [(_label(row["id"]), hd.UID()) for row in rows]
    algorithm = hd.AlgorithmIdentificationSequence(model.name, ARTIFICIAL_INTELLIGENCE, model.version)
    segments = [
        hd.seg.SegmentDescription(
            number, label, CATEGORY, NODULE, "SEMIAUTOMATIC", algorithm, uid, label, anatomic_regions=[LUNG]
        )
        for number, (label, uid) in enumerate(tracking, start=1)
    ]
    normal = np.cross(*(scan.affine_lps[:3, :2] / scan.grid.spacing_mm[:2]).T)
    for source in sources:  # The SEG copies these, and its readers stack the frames by them.
        source.SliceThickness = source.SpacingBetweenSlices = round(abs(float(scan.affine_lps[:3, 2] @ normal)), 6)
    seg = hd.seg.Segmentation(
        source_images=sources,
        pixel_array=np.stack([painted_slice(masks, scan.grid, k).T for k in slices]).astype(
            np.uint8 if len(masks) < 256 else np.uint16
        ),
        segmentation_type="BINARY",
        segment_descriptions=segments,
        device_serial_number=model.weights_sha256[:12],
        content_label="NODULES",
        **_new_series(9001, "Nodule outlines", model),
    )
    seg.ContentCreatorName = ""
    _save(seg, folder / "seg.dcm")

    groups = [
        hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=hd.sr.TrackingIdentifier(uid=uid, identifier=label),
            referenced_segment=hd.sr.ReferencedSegment(
                seg.SOPClassUID,
                seg.SOPInstanceUID,
                number,
                source_series=hd.sr.SourceSeriesForSegmentation(sources[0].SeriesInstanceUID),
            ),
            finding_type=NODULE,
            finding_sites=[hd.sr.FindingSite(LUNG)],
            measurements=[hd.sr.Measurement(name, row[column], unit) for column, (name, unit) in MEASUREMENTS.items()],
        )
        for number, ((label, uid), row) in enumerate(zip(tracking, rows, strict=True), start=1)
    ]
    device_uid = pydicom.uid.generate_uid(entropy_srcs=[model.weights_sha256])
    device = hd.sr.ObserverContext(DEVICE, hd.sr.DeviceObserverIdentifyingAttributes(uid=device_uid, name=model.name))
    report = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=device),
        procedure_reported=CHEST_CT,
        imaging_measurements=groups,
    )
    document = hd.sr.EnhancedSR(
        evidence=[*sources, seg],
        content=report,
        is_complete=True,
        is_verified=False,
        **_new_series(9002, "Nodule measurements", model),
    )
    _save(document, folder / "sr.dcm")
    return []


def _source(path: str, series_uid: str) -> pydicom.Dataset:
    """A slice's header, with what anonymisers remove or garble made valid again."""
    source = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    source.decode()
    for keyword in COPIED:
        source.setdefault(keyword, "")
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        if not source.get(keyword):
            setattr(source, keyword, pydicom.uid.generate_uid(entropy_srcs=[series_uid, keyword]))
    for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        try:
            parse(source.get(keyword))
        except ValueError:
            setattr(source, keyword, "")
    if source.PatientSex not in ("M", "F", "O"):
        source.PatientSex = ""
    return source


def _label(text: str) -> str:
    """DICOM's long string: 64 bytes, without backslashes or control characters."""
    return re.sub(r"[\\\x00-\x1f]", "_", text).encode()[:64].decode(errors="ignore")


def _new_series(number: int, description: str, model: Model) -> dict[str, Any]:
    return {
        "series_instance_uid": hd.UID(),
        "series_number": number,
        "series_description": f"{description}, research use only",
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": MAKER,
        "manufacturer_model_name": model.name,
        "software_versions": model.version,
    }


def _save(dataset: pydicom.Dataset, path: Path) -> None:
    dataset.SpecificCharacterSet = "ISO_IR 192"
    with atomic_path(path) as partial:
        dataset.save_as(partial)
