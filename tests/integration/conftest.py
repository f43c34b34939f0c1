import os
import tarfile
from pathlib import Path

import pytest

import scenes
from lungct.scans.read import read_scan

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(autouse=True)
def own_code_only(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="session")
def chests(tmp_path_factory):
    """The folder, and each scan by its name."""
    if not os.environ.get("CHESTS_ARCHIVE"):
        pytest.skip("CHESTS_ARCHIVE is not set")
    folder = tmp_path_factory.mktemp("chests")
    with tarfile.open(os.environ["CHESTS_ARCHIVE"]) as archive:
        archive.extractall(folder, filter="data")
    return folder, {path.stem: read_scan(path) for path in sorted(folder.glob("images/*.nii"))}


@pytest.fixture(params=["generated", "LIDC-IDRI-0003"])
def case(request, tmp_path):
    """A DICOM folder and its prompts file."""
    if request.param != "generated":
        return request.getfixturevalue("series"), request.getfixturevalue("centres")
    (tmp_path / "points.csv").write_text("id,x,y,z\na,12,-20,31\n")
    return scenes.save(scenes.scene(), tmp_path / "series"), tmp_path / "points.csv"
