import functools
import os
import tarfile
from pathlib import Path

import pytest

import scenes
from nodule_tools.cli import main
from nodule_tools.locations import BUNDLES
from nodule_tools.segmenter import Segmenter

_segmenter = functools.cache(Segmenter)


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
