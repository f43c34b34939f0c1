import functools
import os
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import follow_up
import scenes
import viewing
from nodule_tools import phantom
from nodule_tools.cli import main
from nodule_tools.locations import BUNDLES
from nodule_tools.segmenter import Segmenter

_segmenter = functools.cache(Segmenter)


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def chest():
    return phantom.chest()


@pytest.fixture(scope="module")
def browser():
    with viewing.chromium() as browser:
        yield browser


@pytest.fixture(params=BUNDLES)
def model(request):
    return request.param


@pytest.fixture
def segmenter(model):
    return _segmenter(model)


@pytest.fixture
def default_segmenter():
    return _segmenter(BUNDLES[0])


@pytest.fixture(scope="session")
def scan():
    return scenes.scene()


@pytest.fixture
def scan_file(scan, tmp_path):
    return scenes.save(scan, tmp_path / "scan.nii.gz")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return scenes.training_folder(tmp_path_factory.mktemp("data"))


@pytest.fixture
def nodules(capsys):
    """Runs the command and returns what it printed. With `fails`, that is its one line of error."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert bool(status) == fails, printed.err
        return printed.err if fails else printed.out

    return run


@pytest.fixture(scope="session")
def lidc():
    if not os.environ.get("LIDC_DIR"):
        pytest.skip("LIDC_DIR is not set")
    return Path(os.environ["LIDC_DIR"]).resolve()


@pytest.fixture(scope="session")
def series(lidc, tmp_path_factory):
    """The whole DICOM series LIDC-IDRI-0003."""
    folder = tmp_path_factory.mktemp("series")
    with tarfile.open(lidc / "scan" / "LIDC-IDRI-0003.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "LIDC-IDRI-0003"


@pytest.fixture(scope="session")
def centres(lidc, tmp_path_factory):
    """A prompts file of that series' nodules that all four readers outlined."""
    rows = [
        r for r in scenes.read_rows(lidc / "nodules.csv") if r["patient"] == "LIDC-IDRI-0003" and r["readers"] == "4"
    ]
    path = tmp_path_factory.mktemp("centres") / "centres.csv"
    path.write_text("id,x,y,z\n" + "".join("{id},{lps_x},{lps_y},{lps_z}\n".format(**row) for row in rows))
    return path


@pytest.fixture(scope="session")
def tracked(tmp_path_factory):
    """Two simulated scans a year apart, and their tracking. Its `place` gives where a point is in the second."""
    folder, bare = tmp_path_factory.mktemp("tracked"), phantom.chest([replace(one, hu=-860) for one in follow_up.EVERY])
    same, grows, shrinks, goes, beside, comes = follow_up.EVERY
    changed = [same, follow_up.scaled(grows, 2), follow_up.scaled(shrinks, 0.5), beside, comes]
    second, place = follow_up.later(bare, changed, seed=1)
    scenes.save(follow_up.with_lesions(bare, [same, grows, shrinks, goes, beside]), folder / "first.nii")
    scenes.save(second, folder / "second.nii")
    scans = [str(folder / name) for name in ("second.nii", "first.nii")]
    assert main(["track", *scans, "--dates", "2026-01-01,2025-01-01", "--out", str(folder / "out")]) == 0
    return SimpleNamespace(folder=folder, out=folder / "out", place=place, bare=bare, second=second)
