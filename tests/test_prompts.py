import functools
import json

import numpy as np
import pytest

from custom_nets.errors import InputError
from lungct.prompts.transforms import AttachPromptsd
from lungct.results.table import COLUMNS
from lungct.scans.read import read_scan
from lungct.tables import read_table, write_table
from scenes import save_dicom

A, B = (12.5, -20.0, 31.0), (1.0, -10.0, 20.0)
LUNA = "seriesuid,coordX,coordY,coordZ,diameter_mm\n"


@pytest.fixture
def attach(scan, tmp_path):
    def run(content=None, name="p.csv", scan_name="scan.nii.gz", **request):
        if content is not None:
            request["prompts"] = tmp_path / name
            text = content if isinstance(content, str) else json.dumps(content)
            request["prompts"].write_text(text, encoding="utf-8", newline="")
        data = {"image": scan.to_tensor(), "image_path": str(tmp_path / scan_name), **request}
        return AttachPromptsd("image")(data)["image"].meta["prompts"].items

    return run


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n12.5,-20,31\n1,-10,20\n",
        "\ufeffMy nodules;;\r\n\r\nX;Y;Z\r\n12,5;-20;31,0\r\n;;\r\n1;\N{MINUS SIGN}10;20\r\n",
        'note,z (mm), y (mm), x (mm)\n"a, b",31,-20,"12,5"\n,20,-10,1',
        "x\ty\tz\n12.5\t-20\t31\n1\t-10\t2e1\n",
        "image,x,y,z\nscan.nii.gz,12.5,-20,31\nother.nii.gz,0,0,0\nscan.nii.gz,1,-10,20\n",
        LUNA + "scan,12.5,-20,31,8\n1.2.3,0,0,0,5\nscan,1,-10,20,6\n",
    ],
)
def test_tables_as_people_save_them(attach, text):
    assert [(p.id, p.point_lps) for p in attach(text)] == [("1", A), ("2", B)]


@pytest.mark.parametrize("column", ["diameter_mm", "Diameter mm", "Diameter (mm)"])
def test_a_diameter_sets_the_size(attach, column):
    assert attach(f"x,y,z,{column}\n1,-10,20,8.5\n")[0].size_mm == 8.5


def test_lndb_keeps_this_scans_nodules(attach):
    text = "LNDb ID,RadID,FindingID,x,y,z,Nodule\n7,2,1,12.5,-20,31,1\n7,2,2,1,-10,20,0.0\n8,1,1,0,0,0,1\n"
    assert [(p.id, p.point_lps) for p in attach(text, scan_name="LNDb-0007.mhd")] == [("rad2-1", A)]


def test_clicks_with_one_id_are_one_nodule_only_if_the_table_says_so(attach):
    (prompt,) = attach("id,x,y,z,click\na,12.5,-20,31,include\na,1,-10,20,Exclude\n")
    assert (prompt.point_lps, prompt.include_lps, prompt.exclude_lps) == (A, (), (B,))
    assert [p.id for p in attach("id,x,y,z\na,12.5,-20,31\na,1,-10,20\n")] == ["a", "a (2)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line"),
        ("12.5,-20,31\n", "no header line"),
        ("x,y,z\n", "no points"),
        ("x,y,z\n12,5,-20,0,31,0\n", "line 2.*decimal commas"),
        ("x,y,z\n1,2,\n", "line 2: z must be"),
        ("x,y,z\n1,nan,3\n", "line 2: y must be"),
        ("image,x,y,z\nscan.nii.gz,1,-10,20\n,1,-10,20\n", "line 3: image is empty"),
        ("x,y,z,x\n1,2,3,4\n", "more than one column"),
        ("x,y,z,click\n1,2,3,exclude\n", "must follow"),
        (LUNA + "1.2.3,0,0,0,5\n", "no row for the scan scan"),
        ('x,y,z,id\n1,-10,20,"a\n1,-10,20,b\n', "line 2: a quote is opened and not closed"),
        ('x,y,z,id\n1,-10,20,a\n1,-10,20,"b', "line 3: a quote"),
        ('x,y,z,id\n1,-10,20,"a\n1,-10,20,"b\n', "line 2: a quote"),
        ('"Title\nx,y,z\n1,-10,20\n', "line 1: a quote"),
        pytest.param('x,y,z,id\n1,-10,20,"a\n' + "1,-10,20,b\n" * 20000, "line 2: a quote", id="a long quote"),
        ("x,y,z,click\n1,2,3,\n4,5,6,\n7,8,9,exclude\n", "line 4: the exclude click has no id.*several nodules"),
        ("x,y,z,click\n1,2,3,\n7,8,9,exclude\n4,5,6,\n", "line 3: the exclude click has no id"),
        ("id,x,y,z,click\na,1,2,3,\na,4,5,6,\na,7,8,9,include\n", "id 'a', which several nodules have"),
        ("uid,coordX,coordY,coordZ\n1.2.3,1,-10,20\n", "no seriesuid"),
        ("patient,x,y,z\np1,1,-10,20\np2,1,-10,20\n", "several patients"),
        ("x,y,z\n" + "1,-10,20\n" * 1001, "limit of 1000"),
    ],
)
def test_a_bad_table_names_its_fault(attach, text, message):
    with pytest.raises(InputError, match=message):
        attach(text)


@pytest.mark.parametrize(
    ("system", "sign"), [({}, 1), ({"coordinateSystem": "LPS"}, 1), ({"coordinateSystem": "RAS"}, -1)]
)
def test_slicer_markups(attach, system, sign):
    position = [sign * A[0], sign * A[1], A[2]]
    points = [{"label": "F-1", "position": position}, {"position": [0, 0, 0], "positionStatus": "undefined"}]
    box = {
        "type": "ROI",
        "name": "R",
        "center": position,
        "size": [4, 20, 6],
        "orientation": [0, -1, 0, 1, 0, 0, 0, 0, 1],
    }
    markups = [{"type": "Fiducial", "controlPoints": points, **system}, {**box, **system}]
    point, region = attach({"markups": markups}, "p.mrk.json")
    assert (point.id, point.point_lps, region.id, region.point_lps) == ("F-1", A, "R", A)
    assert region.box.contains(np.add(A, [[9, 0, 0], [0, 3, 0]])).tolist() == [True, False]


@pytest.mark.parametrize(("system", "sign"), [("LPS", 1), ("1", 1), ("RAS", -1), ("0", -1)])
def test_slicer_fcsv(attach, system, sign):
    text = f'# CoordinateSystem = {system}\nn0,{sign * A[0]},{sign * A[1]},{A[2]},0,0,0,1,1,1,0,"left, upper",,node\n'
    text += "n1,0,0,0,0,0,0,1,1,1,0,unplaced,,node,0,0\n"
    assert [(p.id, p.point_lps) for p in attach(text, "p.fcsv")] == [("left, upper", A)]


def test_the_detectors_boxes_above_a_score(attach):
    mine = {
        "box": [[*B, 5, 5, 5], [*A, 8, 9, 7]],
        "label": [0, 0],
        "label_scores": [0.02, 0.9],
        "image": "/x/scan.nii.gz",
    }
    attach = functools.partial(attach, scan_name="scans/scan.nii.gz")  # Other tests' folders hold namesakes.
    results = [{**mine, "image": "/x/other.nii.gz", "box": [[0] * 6] * 2}, mine]
    assert [(p.point_lps, p.size_mm) for p in attach(results, "r.json")] == [(A, 9)]
    assert [p.point_lps for p in attach(results, "r.json", min_score=0.01)] == [A, B]
    assert attach(results, "r.json", min_score=0.99) == ()


@pytest.mark.parametrize("content", [{"a": 1}, [1, 2], {"markups": [{"controlPoints": [{}]}]}, "{", "null"])
def test_other_json_is_refused(attach, content):
    with pytest.raises(InputError, match=r"r\.json"):
        attach(content, "r.json")


def test_frames(attach, scan):
    assert attach(prompts=[(-12.5, 20, 31)], frame="ras")[0].point_lps == A
    np.testing.assert_allclose(attach(prompts=scan.grid.to_voxels(A), frame="voxel")[0].point_lps, A)


@pytest.mark.parametrize(("point", "hint"), [((-12, 20, 31), "fit as RAS"), ((70, 50, 3), "fit as voxel indices")])
def test_a_point_outside_gives_the_bounds_and_the_frame_that_fits(attach, point, hint):
    with pytest.raises(InputError, match=rf"read as LPS mm: the scan spans x -17.1 to 33.3.*{hint}"):
        attach(prompts=[point])


def test_no_prompt_shows_how_to_give_one(attach):
    with pytest.raises(InputError, match="--prompts FILE"):
        attach(foreground=[], background=[])


def test_a_viewers_clicks_and_unsorted_box(attach, scan):
    (prompt,) = attach(
        foreground=[[9, 9, 9], [8, 8, 8]], background=[[1, 2, 3]], roi=[12, 5, 5, 12, 10, 7], label="left"
    )
    clicks = scan.grid.to_voxels([prompt.point_lps, *prompt.include_lps, *prompt.exclude_lps])
    np.testing.assert_allclose(clicks, [[9, 9, 9], [8, 8, 8], [1, 2, 3]])
    inside = prompt.box.contains(scan.grid.to_world(np.moveaxis(np.indices(scan.grid.shape), 0, -1)))
    assert inside.sum() == inside[5:13, 5:13, 7:11].sum() == 8 * 8 * 4


def test_quotes_that_are_closed_may_hold_anything(attach):
    text = 'id,x,y,z,note\n"a ""b""" ,12.5,-20,31,5" wide\nc,1,-10,20,"two\nlines"\n'
    assert [(p.id, p.point_lps) for p in attach(text)] == [('a "b"', A), ("c", B)]


@pytest.mark.parametrize(
    "totals", ["Total,13.5,-30,51", "TOTAL:,,,", ",Sum,,", "Total (2 nodules),,,\nMean,6.75,-15,25.5"]
)
def test_a_last_row_of_totals_is_passed_over_with_a_note(attach, caplog, totals):
    assert [p.point_lps for p in attach(f"id,x,y,z\ntotal,12.5,-20,31\nsum-1,1,-10,20\n{totals}\n")] == [A, B]
    assert "line 4: passed over, as a row of totals" in caplog.text


def test_a_column_of_patients_is_matched_to_the_scans_path(attach):
    text = "Patient ID,x,y,z\np1,1,-10,20\np2,12.5,-20,31\n"
    assert [p.point_lps for p in attach(text, scan_name="p2/image.nii.gz")] == [A]


OWN_FRAME = {
    "ras.csv": "label,r,a,s,defined,selected\nF-1,-12.5,20,31,1,1\nF-2,0,0,0,0,1\n",
    "lps.csv": "label,l,p,s,defined\nF-1,12.5,-20,31,1\n",
    "lps.tsv": "label\tl\tp\ts\nF-1\t12.5\t-20\t31\n",
    "nodules.csv": "id,centre_x_mm,centre_y_mm,centre_z_mm\nF-1,12.5,-20,31\n",
    "p.fcsv": "# CoordinateSystem = LPS\nn0,12.5,-20,31,0,0,0,1,1,1,0,F-1,,\n",
    "renamed.csv": "# Markups fiducial file version = 4.10\n# columns = id,x,y,z,label\nn0,-12.5,20,31,F-1\n",
    "p.mrk.json": {"markups": [{"controlPoints": [{"label": "F-1", "position": A}]}]},
    "r.json": [{"box": [[*A, 5, 5, 5]], "label_scores": [0.9], "image": "scan.nii.gz"}],
}


@pytest.mark.parametrize("frame", ["lps", "ras", "voxel"])
@pytest.mark.parametrize("name", OWN_FRAME)
def test_a_files_own_frame_wins(attach, name, frame):
    (prompt,) = attach(OWN_FRAME[name], name, frame=frame)
    assert (prompt.id, prompt.point_lps) == ("1" if name == "r.json" else "F-1", A)


@pytest.mark.parametrize(("unit", "per_mm"), [("mm", 1), ("um", 1000), (["cm", "UCUM", "centimeter"], 0.1)])
def test_slicers_units(attach, unit, per_mm):
    position, size = (np.multiply(values, per_mm).tolist() for values in (A, (4, 5, 6)))
    markups = [{"controlPoints": [{"position": position}]}, {"type": "ROI", "center": position, "size": size}]
    point, region = attach({"markups": [{**markup, "coordinateUnits": unit} for markup in markups]}, "p.mrk.json")
    np.testing.assert_allclose([point.point_lps, region.point_lps, region.box.spacing_mm], [A, A, (4, 5, 6)])


def test_an_unclosed_quote_in_an_fcsv(attach):
    with pytest.raises(InputError, match="line 2: a quote"):
        attach('# CoordinateSystem = LPS\nn0,12.5,-20,31,0,0,0,1,1,1,0,"F-1,,node,0,0\n', "p.fcsv")


@pytest.mark.parametrize("min_score", [50, -1, float("nan"), "high"])
def test_a_score_is_a_share(attach, min_score):
    with pytest.raises(InputError, match=rf"--min-score.*from 0 to 1.*{min_score}"):
        attach(OWN_FRAME["r.json"], "r.json", min_score=min_score)


def test_text_comes_back_from_our_own_tables_as_it_was(tmp_path):
    texts = ["=1+1", "-a", "@b", "'=c", "'d", "<script>", 'e,"f"', "g\nh"]
    write_table(tmp_path / "t.csv", ["id", "=Own Name"], [{"id": text, "=Own Name": text} for text in texts])
    assert (tmp_path / "t.csv").read_text().startswith("id,'=Own Name\n'=1+1,")
    rows = read_table(tmp_path / "t.csv", [["id"]])
    assert [row.text("id") for row in rows] == [row.original["=Own Name"] for row in rows] == texts


@pytest.mark.parametrize("columns", [COLUMNS, ("image", "folder", *COLUMNS)], ids=["a scan's", "a cohort's"])
def test_our_own_table_is_a_prompts_file(attach, tmp_path, columns):
    def row(name, point=(), **cells):
        centre = dict(zip(("centre_x_mm", "centre_y_mm", "centre_z_mm"), point, strict=False))
        return {"image": "scan.nii.gz", "id": name, "status": "ok", **centre, **cells}

    rows = [row("=1+1", A), row("b", status="no nodule"), row("c", B, decision="rejected"), row("-d", B)]
    rows += [row("e", A, image="other.nii.gz")] if "image" in columns else []
    write_table(tmp_path / "nodules.csv", columns, rows)
    assert [(p.id, p.point_lps) for p in attach(prompts=tmp_path / "nodules.csv")] == [("=1+1", A), ("-d", B)]
    write_table(tmp_path / "nodules.csv", columns, rows[1:2])
    assert attach(prompts=tmp_path / "nodules.csv") == ()


def test_a_dicom_scans_rows_and_voxels_are_those_of_its_series(scan, tmp_path):
    paths = save_dicom(scan, tmp_path / "cd")
    for path in paths[3:6]:
        path.unlink()
    (tmp_path / "p.csv").write_text("image,series,x,y,z\ncd,7,1,1,1\ncd,2,5,6,10\n")
    data = {"image": read_scan(tmp_path / "cd").to_tensor(), "prompts": tmp_path / "p.csv", "frame": "voxel"}
    for path in (tmp_path / "cd", paths[0]):
        (prompt,) = AttachPromptsd("image")({**data, "image_path": path})["image"].meta["prompts"].items
        np.testing.assert_allclose(prompt.point_lps, scan.grid.to_world((5, 6, 13)), atol=1e-4)
