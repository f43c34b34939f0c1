"""Which scans a folder holds, and which rows of a prompts file are whose."""

import json
from pathlib import Path

import pytest

from custom_nets.errors import InputError
from lungct.prompts.files import Query, read_prompts
from lungct.prompts.transforms import AttachPromptsd
from lungct.scans.listing import list_requests, list_scans
from lungct.scans.transforms import LoadImageCTd
from scenes import CENTRE, save, save_dicom, save_enhanced, slices_of


@pytest.fixture
def rows_for(tmp_path, monkeypatch):
    """The listed paths whose rows a scan gets. Each of the files has its own path as its content."""
    monkeypatch.chdir(tmp_path)

    def run(scan, listed, files=(), table="tables/p.csv", column="image"):
        for path in map(Path, (scan, *files, table)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(path.name if path.parts[0] == "copy" or "same" in path.name else str(path))
        if table.endswith(".json"):
            results = [{"image": t, "box": [[n, 0, 0, 5, 5, 5]], "label_scores": [1]} for n, t in enumerate(listed)]
            Path(table).write_text(json.dumps(results))
        else:
            Path(table).write_text(f"{column},x,y,z\n" + "".join(f"{text},{n},0,0\n" for n, text in enumerate(listed)))
        return [listed[int(prompt.point_lps[0])] for prompt in read_prompts(Path(table))(Query(Path(scan)))[0]]

    return run


@pytest.mark.parametrize("column", ["image", "filename", "Path", "scan"])
@pytest.mark.parametrize("table", ["data/p.csv", "tables/p.csv", "tables/r.json"])
@pytest.mark.parametrize("start", ["", "data/", "/elsewhere/", "D:\\old\\"])
def test_scans_that_share_a_name_get_their_own_rows(rows_for, column, table, start):
    listed = [f"{start}{folder}/image.nii.gz".replace("/", "\\" if "\\" in start else "/") for folder in "aba"]
    files = [f"data/{folder}/image.nii.gz" for folder in "abc"]
    assert rows_for(files[0], listed, files, table, column) == [listed[0]] * 2
    assert rows_for(files[1], listed, files, table, column) == [listed[1]]
    for few in (listed, listed[:1]):
        with pytest.raises(InputError, match=r"has no \w+ for the scan image: it lists .*of the same name"):
            rows_for(files[2], few, files, table, column)


@pytest.mark.parametrize(
    ("scan", "listed", "files"),
    [
        ("b/image.nii.gz", "a/image.nii.gz", []),
        ("data/p2/CT/1.nii", "/old/p1/CT/1.nii", ["data/p1/CT/1.nii"]),
        ("data/p2/ct.nii", "/old/p1/ct.nii", ["data/p3/ct.nii"]),
        ("2025/case001.nii", "2024/case001.nii", ["2024/case001.nii"]),
        ("data/a.mha", "a.nii.gz", ["data/a.nii.gz"]),
        ("b/image.nii.gz", "image.nii.gz", ["tables/image.nii.gz"]),
    ],
)
def test_another_scans_rows_are_never_used(rows_for, scan, listed, files):
    with pytest.raises(InputError, match="no row for the scan"):
        rows_for(scan, [listed], files)


@pytest.mark.parametrize(
    ("scan", "listed", "files"),
    [
        ("data/case7.nii.gz", "case7", []),
        ("data/case7.nii.gz", "CASE7.NII.GZ", []),
        ("data/case7.mha", "images/case7.nii.gz", []),
        ("data/scan.nii.gz", "/another/machine/scan.nii.gz", []),
        ("copy/same.nii", "data/same.nii", ["data/same.nii"]),
        ("subset0/1.2.3.4.5.6.mhd", "resampled/1.2.3.4.5.6.nii.gz", ["resampled/1.2.3.4.5.6.nii.gz"]),
    ],
)
def test_a_scan_that_was_moved_or_converted_keeps_its_rows(rows_for, scan, listed, files):
    assert rows_for(scan, [listed, "other.nii.gz"], files) == [listed]


def test_two_that_could_be_this_scan_are_named(rows_for):
    with pytest.raises(InputError, match=r"several scans that could be this one: /a/case1.nii, /b/case1.nii"):
        rows_for("data/case1.nii", ["/a/case1.nii", "/b/case1.nii"])


def test_a_folder_of_files_and_dicom_folders_is_run_from_one_reading_of_its_prompts(scan, tmp_path, caplog):
    folder, few = tmp_path / "scans", slices_of(scan, range(16, 20))
    save(few, folder / "a.nii.gz")
    save_dicom(few, folder / "b" / "study" / "series", suffix="")
    save_enhanced(few, folder / "c.dcm")
    save(few, folder / "d.nii")
    save(few, folder / "labels" / "a.nii.gz")
    save_dicom(few, folder / "results", Modality="SEG")
    table = folder / "p.csv"
    table.write_text(
        "image,id,x,y,z\n" + "".join("{0},{0},{1},{2},{3}\n".format(n, *CENTRE) for n in ("b", "a", "c.dcm"))
    )
    requests = list_requests("", folder, prompts=str(table))
    table.unlink()
    images = [AttachPromptsd("image")(LoadImageCTd("image")(request))["image"] for request in requests]
    assert [[prompt.id for prompt in image.meta["prompts"].items] for image in images] == [["a"], ["b"], ["c.dcm"], []]
    assert "labels, which holds no DICOM CT" in caplog.text and "results, which" in caplog.text


def test_a_folder_for_each_patient_and_a_folder_that_is_one_series(scan, tmp_path):
    few = slices_of(scan, range(3))
    expected = [save(few, tmp_path / "patients" / name / "image.nii") for name in "ab"]
    assert list_scans(tmp_path / "patients") == expected
    assert list_scans(save(few, tmp_path / "series")) == [tmp_path / "series"]
    (tmp_path / "none").mkdir()
    with pytest.raises(InputError, match="holds no scans"):
        list_scans(tmp_path / "none")
