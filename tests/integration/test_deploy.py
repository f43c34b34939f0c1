"""The MONAI Deploy application, on the real App SDK."""

import resource

import pydicom
import pytest

from custom_nets.scan import Scan
from scenes import overlap, python, read_mask, read_rows, save

pytestmark = pytest.mark.integration


@pytest.fixture
def app(root, tmp_path):
    def larger_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (32 << 20, resource.getrlimit(resource.RLIMIT_STACK)[1]))

    def run(*arguments, check=True):
        command = [root / "tools" / "deploy" / "app.py", *arguments, "-o", "out"]
        return python(command, tmp_path, check, root / ".venv-deploy" / "bin" / "python", preexec_fn=larger_stack)

    return run


def test_it_gives_the_command_lines_mask(app, model, segmenter, case, tmp_path):
    series, prompts = case
    app("-i", series, "--prompts", prompts, "-m", model)
    (expected, rows), result = segmenter.segment(series, prompts), tmp_path / "out" / series.name
    assert overlap(read_mask(result), expected) >= 0.99
    assert pydicom.dcmread(result / "seg.dcm").pixel_array.sum() == (read_mask(result) > 0).sum()
    assert {path.name for path in result.glob("*.dcm")} == {"seg.dcm", "rtstruct.dcm", "sr.dcm"}
    found = [float(row["volume_mm3"]) for row in read_rows(result / "nodules.csv")]
    assert found == pytest.approx([row["volume_mm3"] for row in rows], rel=0.01)


def test_with_no_prompt_file_it_finds(app, default_segmenter, case, tmp_path):
    app("-i", case[0])
    (expected, rows), result = default_segmenter.find(case[0]), tmp_path / "out" / case[0].name
    assert overlap(read_mask(result), expected) >= 0.99
    assert len(pydicom.dcmread(result / "seg.dcm").SegmentSequence) == len(rows)
    assert "clean bill of health" in (result / "report.html").read_text()


def test_faults_name_their_cause(app, scan, tmp_path):
    series = save(scan, tmp_path / "series")
    for message in ("no prompt says", "outside the scan"):
        done = app("-i", series, "-m", "mv_sir", check=False)
        assert (done.returncode, message in done.stderr.splitlines()[-1]) == (1, True)
        (series / "prompts.csv").write_text("x,y,z\n900,0,0\n")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["compressed", "scan.nrrd"])
def test_what_needs_itk_is_read_and_an_edit_is_kept(app, scan, tmp_path, name):
    image = save(scan, tmp_path / name)
    for path in image.glob("*.dcm"):
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(path)
    (tmp_path / "p.csv").write_text("x,y,z\n12,-20,31\n")
    app("-i", image, "--prompts", "p.csv")
    result = tmp_path / "out" / image.stem
    labels = read_mask(result)
    labels[:, :, 19:] = 0
    save(Scan(labels, scan.affine_lps), result / "mask.nii.gz")
    assert "edited" in app("-i", image, "--prompts", "p.csv").stdout
    assert labels.any()
    assert (read_mask(result) == labels).all()
