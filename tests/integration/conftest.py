from pathlib import Path

import pytest

import scenes

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(autouse=True)
def own_code_only(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(params=["generated", "LIDC-IDRI-0003"])
def case(request, tmp_path):
    """A DICOM folder and its prompts file."""
    if request.param != "generated":
        return request.getfixturevalue("series"), request.getfixturevalue("centres")
    (tmp_path / "points.csv").write_text("id,x,y,z\na,12,-20,31\n")
    return scenes.save(scenes.scene(), tmp_path / "series"), tmp_path / "points.csv"
