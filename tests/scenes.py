"""Small synthetic scans, and the files that users would have them in."""

import csv
import itertools
import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset

from custom_nets.geometry import Grid, make_affine
from custom_nets.scan import Scan
from nodule_tools.locations import bundle_dir
from nodule_tools.phantom import LUNG_HU, Lesion, blend, finish
from nodule_tools.volumes import save_nifti

CENTRE = (12.0, -20.0, 31.0)
LESION = Lesion("a", CENTRE, (14.0, 10.0, 11.0))
#: The axes of a scan whose gantry was tilted by 15 degrees.
TILTED = np.array([[1, 0, 0], [0, np.cos(np.pi / 12), 0], [0, np.sin(np.pi / 12), 1]])
ORIENTATIONS = list(itertools.product(itertools.permutations(range(3)), itertools.product((False, True), repeat=3)))
PATIENT = {"PatientName": "Zzyzx^Quentin", "PatientBirthDate": "19410203", "PatientID": "ID-77319"}


def scene(lesions=(LESION,), shape=(72, 60, 32), spacing=(0.7, 0.8, 1.5), centre=(8.1, -17.2, 28.3), axes=None, seed=0):
    """Lesions in plain lung."""
    grid = Grid.centred(shape, centre, (np.eye(3) if axes is None else axes) * spacing)
    hu = np.full(shape, LUNG_HU, dtype=np.float32)
    for lesion in lesions:
        blend(hu, grid, lesion.centre_lps, lesion.diameters_mm, lesion.hu)
    return finish(hu, grid, np.random.default_rng(seed))


def truth(lesion, grid):
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    return np.linalg.norm((points - lesion.centre_lps) / lesion.diameters_mm, axis=-1) <= 0.5


def overlap(first, second):
    return 2 * ((first > 0) & (second > 0)).sum() / ((first > 0).sum() + (second > 0).sum())


def reoriented(scan, order, flips):
    voxels, axes, origin = scan.voxels.transpose(order), scan.affine_lps[:3, list(order)], scan.affine_lps[:3, 3]
    for axis in np.flatnonzero(flips):
        voxels, origin = np.flip(voxels, axis), origin + axes[:, axis] * (voxels.shape[axis] - 1)
        axes[:, axis] *= -1
    return Scan(np.ascontiguousarray(voxels), make_affine(axes, origin))


def oriented_back(values, order, flips):
    return np.flip(values, tuple(np.flatnonzero(flips))).transpose(np.argsort(order))


def save(scan, path, compress=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name.endswith((".nii", ".nii.gz")):
        save_nifti(path, scan.voxels, scan.affine_lps)
    elif path.suffix in (".mha", ".mhd", ".nrrd", ".nhdr"):
        import itk

        image = itk.image_from_array(np.ascontiguousarray(scan.voxels.T))
        image.SetSpacing(scan.grid.spacing_mm.tolist())
        image.SetOrigin(scan.affine_lps[:3, 3].tolist())
        image.SetDirection(itk.matrix_from_array(np.ascontiguousarray(scan.affine_lps[:3, :3] / scan.grid.spacing_mm)))
        itk.imwrite(image, str(path), compress)
    else:
        save_dicom(scan, path)
    return path


def save_dicom(scan, folder, edit=lambda dataset, k: None, suffix=".dcm", **tags):
    """Unsigned pixels in shuffled files, with a SliceThickness of twice the spacing. Returns the files in order."""
    folder.mkdir(parents=True, exist_ok=True)
    study, series, frame = (pydicom.uid.generate_uid() for _ in range(3))
    spacing, paths = scan.grid.spacing_mm, []
    for k, name in enumerate(np.random.default_rng(0).permutation(scan.voxels.shape[2])):
        d = Dataset()
        d.file_meta = FileMetaDataset()
        d.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        d.SOPClassUID, d.SOPInstanceUID = pydicom.uid.CTImageStorage, pydicom.uid.generate_uid()
        d.StudyInstanceUID, d.SeriesInstanceUID, d.FrameOfReferenceUID = study, series, frame
        d.Modality, d.ImageType, d.SeriesNumber, d.InstanceNumber = "CT", ["ORIGINAL", "PRIMARY", "AXIAL"], 2, k + 1
        d.StudyDate, d.SliceThickness = "20250101", round(2 * spacing[2], 4)
        d.ImagePositionPatient = scan.grid.to_world((0, 0, k)).round(6).tolist()
        d.ImageOrientationPatient = (scan.affine_lps[:3, :2] / spacing[:2]).T.round(8).ravel().tolist()
        d.PixelSpacing = spacing[1::-1].round(6).tolist()
        d.RescaleSlope, d.RescaleIntercept = 1, -1100 - k
        d.set_pixel_data((scan.voxels[:, :, k].T + 1100 + k).astype(np.uint16), "MONOCHROME2", 16)
        d.update({**PATIENT, **tags})
        edit(d, k)
        paths.append(folder / f"{name:03d}{suffix}")
        d.save_as(paths[-1], enforce_file_format=True)
    return paths


def save_enhanced(scan, path, edit=lambda dataset: None):
    """One multi-frame Enhanced CT file, with its frames shuffled and an intercept for each."""

    def group(**sequences):
        item = Dataset()
        for name, tags in sequences.items():
            setattr(item, f"{name}Sequence", [Dataset()])
            getattr(item, f"{name}Sequence")[0].update(tags)
        return item

    d, spacing = Dataset(), scan.grid.spacing_mm
    d.file_meta = FileMetaDataset()
    d.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    d.SOPClassUID = pydicom.uid.EnhancedCTImageStorage
    d.StudyInstanceUID, d.SeriesInstanceUID, d.FrameOfReferenceUID = (pydicom.uid.generate_uid() for _ in range(3))
    d.Modality, d.ImageType, d.SeriesNumber, d.InstanceNumber = "CT", ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"], 3, 1
    d.update({**PATIENT, "AcquisitionDateTime": "20250101120000"})
    cosines = (scan.affine_lps[:3, :2] / spacing[:2]).T.round(8).ravel().tolist()
    d.SharedFunctionalGroupsSequence = [
        group(
            PixelMeasures={"PixelSpacing": spacing[1::-1].round(6).tolist(), "SliceThickness": round(spacing[2], 4)},
            PlaneOrientation={"ImageOrientationPatient": cosines},
        )
    ]
    order = np.random.default_rng(0).permutation(scan.voxels.shape[2]).tolist()
    d.PerFrameFunctionalGroupsSequence = [
        group(
            PlanePosition={"ImagePositionPatient": scan.grid.to_world((0, 0, k)).round(6).tolist()},
            PixelValueTransformation={"RescaleSlope": 1, "RescaleIntercept": -1100 - k, "RescaleType": "HU"},
            FrameContent={"StackID": "1", "InStackPositionNumber": k + 1},
        )
        for k in order
    ]
    d.set_pixel_data(np.stack([scan.voxels[:, :, k].T + 1100 + k for k in order]).astype(np.uint16), "MONOCHROME2", 16)
    edit(d)
    path.parent.mkdir(parents=True, exist_ok=True)
    d.save_as(path, enforce_file_format=True)
    return path


def assert_same_scan(found, expected):
    np.testing.assert_array_equal(found.hu(found.grid.whole), expected.voxels)
    np.testing.assert_allclose(found.affine_lps, expected.affine_lps, atol=1e-4)


def slices_of(scan, ks):
    """A range of a scan's slices, where they were."""
    affine = make_affine(scan.affine_lps[:3, :3] * (1, 1, ks.step), scan.grid.to_world((0, 0, ks.start)))
    return Scan(scan.voxels[:, :, ks], affine)


def training_folder(folder, patients=6, validation=2, wider_mm=0):
    """Crops with one lesion each, of random size and place."""
    random, entries = np.random.default_rng(0), []
    for n in range(patients):
        lesion = Lesion("", tuple(random.uniform(-3, 3, 3)), tuple(random.uniform(8, 14, 3)))
        scan = scene([lesion], (44, 44, 44), (1, 1, 1), (0, 0, 0), seed=n)
        save(scan, folder / "images" / f"p{n}.nii.gz")
        drawn = Lesion("", lesion.centre_lps, tuple(np.add(lesion.diameters_mm, wider_mm)))
        save(Scan(truth(drawn, scan.grid).astype(np.uint8), scan.affine_lps), folder / "labels" / f"p{n}.nii.gz")
        entries.append({"image": f"images/p{n}.nii.gz", "label": f"labels/p{n}.nii.gz", "patient": f"p{n}"})
    splits = {"training": entries[validation:], "validation": entries[:validation]}
    (folder / "dataset.json").write_text(json.dumps(splits))
    return folder


def point_flag(point=CENTRE):
    return "--point=" + ",".join(map(str, point))


def read_mask(folder):
    return np.asarray(nib.load(folder / "mask.nii.gz").dataobj)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def bundle_command(run_id, model, configs, **settings):
    """The arguments after `python`."""
    files = [str(bundle_dir(model) / "configs" / f"{name}.json") for name in configs]
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return ["-m", "monai.bundle", "run", *([run_id] if run_id else []), "--config_file", repr(files), *flags]


def python(arguments, cwd, check=True, executable=sys.executable, **options):
    done = subprocess.run([executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done
