import hashlib
import zipfile

from nodule_tools.locations import BUNDLES, FINDER


def test_zips_are_reproducible_self_contained_and_listed_with_their_checksums(nodules, tmp_path):
    for out in ("a", "b"):
        nodules("pack", "--out", tmp_path / out)
    sums = (tmp_path / "a" / "SHA256SUMS").read_text()
    assert sums == (tmp_path / "b" / "SHA256SUMS").read_text()
    for name, (checksum, file) in zip(sorted((*BUNDLES, FINDER)), map(str.split, sums.splitlines()), strict=True):
        assert hashlib.sha256((tmp_path / "a" / file).read_bytes()).hexdigest() == checksum
        with zipfile.ZipFile(tmp_path / "a" / file) as archive:
            inner = {path.removeprefix(f"{name}/") for path in archive.namelist()}
            assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
        wanted = {"LICENSE", "docs/README.md", "models/model.pt", "lungct/results/templates/report.html"}
        assert wanted | {"configs/evaluate.json", "custom_nets/__init__.py", "requirements.txt"} <= inner
