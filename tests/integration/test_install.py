"""The project installed outside its checkout."""

import functools
import sys

import pytest

from scenes import point_flag, python, read_mask, read_rows

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_has_its_weights(source, root, scan_file, tmp_path, monkeypatch):
    requirement = f"git+{root.as_uri()}"
    if source == "wheel":
        python(["-m", "build", "--outdir", tmp_path / "dist", root], tmp_path, executable=sys.executable)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    bare = functools.partial(python, cwd=tmp_path, executable=root / ".venv-bare" / "bin" / "python")
    bare(["-m", "pip", "install", "--no-deps", "--target", "site", requirement])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    bare(["site/bin/nodules", "demo"])
    assert all(row["volume_mm3"] for row in read_rows(tmp_path / "output" / "demo" / "phantom" / "nodules.csv"))
    assert (tmp_path / "site" / "nodule_viewer" / "static" / "main.js").exists()
    bare(["site/bin/nodules", "segment", scan_file, point_flag(), "--model", "mv_sir", "--out", "out"])
    assert read_mask(tmp_path / "out" / "scan").any()
