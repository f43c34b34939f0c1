"""Outlines as other programs save them."""

import gzip

import highdicom as hd
import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code

from custom_nets.geometry import Grid
from custom_nets.scan import Scan
from scenes import save


def save_label(values, grid, path):
    return save(Scan(np.asarray(values).astype(np.uint8), grid.affine_lps), path)


def ball(grid, centre, diameters):
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    return np.linalg.norm((points - centre) / diameters, axis=-1) <= 0.5


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def circle(centre, radius, axes=(0, 1), points=90):
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    ring = np.tile(np.array(centre, float), (points, 1))
    ring[:, axes] += radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return ring


def save_rtstruct(path, rois, kind="CLOSED_PLANAR", **tags):
    """`rois` maps a name to its contours. With no preamble, as planning systems often write it."""
    dataset = item(Modality="RTSTRUCT", SpecificCharacterSet="ISO_IR 192", **tags)
    dataset.StructureSetROISequence = [item(ROINumber=n, ROIName=name) for n, name in enumerate(rois, start=11)]
    dataset.ROIContourSequence = [
        item(
            ReferencedROINumber=n,
            ContourSequence=[
                item(ContourGeometricType=kind if len(c) > 1 else "POINT", ContourData=np.round(c, 4).ravel().tolist())
                for c in contours
            ],
        )
        for n, contours in enumerate(rois.values(), start=11)
    ]
    dataset.save_as(path, implicit_vr=True)
    return path


def save_seg(path, files, pixels, names, kind="BINARY", **options):
    """By highdicom, on the slices in `files`. `pixels` is indexed (x, y, z) or (x, y, z, segment)."""
    sources, tissue = [pydicom.dcmread(file) for file in files], Code("85756007", "SCT", "Tissue")
    for source in sources:
        for keyword in ("PatientSex", "AccessionNumber", "StudyID", "StudyTime"):
            source.setdefault(keyword, "")
    segments = [hd.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(names, start=1)]
    numbers = (hd.UID(), 1, hd.UID(), 1, "Other", "Other", "1", "1")
    pixels = np.ascontiguousarray(np.swapaxes(pixels, 0, 2))
    hd.seg.Segmentation(sources, pixels, kind, segments, *numbers, **options).save_as(path)
    return path


def save_slicer(path, layers, grid: Grid, segments):
    """A .seg.nrrd in RAS. `segments` holds each one's fields."""
    i, j, k, origin = (f"({-x},{-y},{z})" for x, y, z in grid.affine_lps[:3].T)
    many = len(layers) > 1
    header = [
        "NRRD0004\ntype: unsigned char",
        f"dimension: {3 + many}\nspace: right-anterior-superior",
        f"sizes: {f'{len(layers)} ' * many}{' '.join(map(str, grid.shape))}",
        f"space directions: {'none ' * many}{i} {j} {k}",
        f"kinds: {'list ' * many}domain domain domain\nencoding: gzip\nspace origin: {origin}",
        *(f"Segment{n}_{key}:={value}" for n, fields in enumerate(segments) for key, value in fields.items()),
    ]
    voxels = gzip.compress(np.array(layers, np.uint8).tobytes("F"))
    path.write_bytes("\n".join(header).encode() + b"\n\n" + voxels)
    return path
