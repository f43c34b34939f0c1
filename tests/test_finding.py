"""The finder, through each way of calling it. Its accuracy on real CT is in integration/test_real_finding.py."""

import json

import numpy as np
import pytest
import torch
from monai.transforms import Compose
from scipy import special

from configs import run_config, train_config
from custom_nets.errors import InputError
from custom_nets.finding import sweep
from custom_nets.finding.finder import NoduleFinder
from custom_nets.finding.lungs import lungs_of
from custom_nets.finding.passes import NODULES, cells_of
from custom_nets.geometry import Grid, Patch
from custom_nets.networks.precision import MixedPrecisionInferer, predictor
from custom_nets.prompts.prompt import Prompt
from custom_nets.scan import Scan
from custom_nets.segmentation.nodule import Nodule
from custom_nets.training.augment import RandFaded
from custom_nets.training.heat_loss import HeatLoss
from forked import forked
from lungct.results.scan_result import ScanResult
from lungct.training import froc
from lungct.training.find_conclusion import no_worse_at, one_false_a_scan
from lungct.tuning import carried
from lungct.weights import save_weights
from nodule_tools import phantom
from nodule_tools.locations import FINDER, bundle_dir
from nodule_tools.phantom import LESIONS, TISSUE_HU, Lesion, blend, finish
from nodule_tools.segmenter import Segmenter
from scenes import (
    CENTRE,
    LESION,
    bundle_command,
    overlap,
    point_flag,
    read_mask,
    read_rows,
    reoriented,
    save,
    scene,
    truth,
)

OTHER = Lesion("b", (-6, -10, 15), (8, 8, 8))


def centres(rows):
    return np.array(sorted([float(row[f"centre_{axis}_mm"]) for axis in "xyz"] for row in rows))


def abdomen():
    """A trunk on a mattress, with gas in its bowel."""
    grid = Grid.centred((200, 160, 60), (0, 0, 0), np.diag([1.8, 1.8, 3]))
    hu = np.full(grid.shape, -1000, dtype=np.float32)
    blend(hu, grid, (0, 0, 0), (300, 200, 2000), TISSUE_HU)
    hu[20:-20, 138:155] = -930
    for centre, size in (((60, -30, 20), (90, 60, 80)), ((-70, -10, -30), (50, 50, 120))):
        blend(hu, grid, centre, size, -985)
    blend(hu, grid, (60, -30, 20), (10, 10, 10), TISSUE_HU)
    return finish(hu, grid, np.random.default_rng(0))


def test_a_chest_gives_its_lesions_and_nothing_else(nodules, chest, tmp_path):
    printed = nodules("find", save(chest, tmp_path / "chest.nii"), "--out", tmp_path)
    rows = read_rows(tmp_path / "chest" / "nodules.csv")
    np.testing.assert_allclose(centres(rows), sorted(one.centre_lps for one in LESIONS), atol=1)
    scores = [float(row["score"]) for row in rows]
    assert ([row["id"] for row in rows], scores) == (["1", "2", "3"], sorted(scores, reverse=True))
    assert np.unique(read_mask(tmp_path / "chest")).tolist() == [0, 1, 2, 3]
    assert f"score {scores[0]:.2f}" in printed


def test_the_report_marks_each_finding_where_it_lies(nodules, chest, browser, tmp_path):
    nodules("find", save(reoriented(chest, (2, 0, 1), (True, True, False)), tmp_path / "c.nii"), "--out", tmp_path)
    page, rows = browser.new_page(), read_rows(tmp_path / "c" / "nodules.csv")
    page.goto((tmp_path / "c" / "report.html").as_uri())
    for view, axis in enumerate("xy"):
        marks = (
            page.locator("svg.chest")
            .nth(view)
            .locator("circle")
            .evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])")
        )
        expected = np.array([[float(row[f"centre_{axis}_mm"]), -float(row["centre_z_mm"])] for row in rows])
        np.testing.assert_allclose(np.subtract(marks, marks[0]), expected - expected[0], atol=0.3)
    assert "not a clean bill of health" in page.inner_text("body")


def test_the_bundle_command_and_python_give_the_commands_result(nodules, default_segmenter, tmp_path):
    scan = scene([LESION, OTHER])
    path = save(scan, tmp_path / "scan.nii.gz")
    forked(bundle_command("inference", FINDER, ["inference"], image=path, output_dir="a"), tmp_path)
    nodules("find", path, "--out", tmp_path / "b")
    for name in ("mask.nii.gz", "nodules.csv", "report.html"):
        assert (tmp_path / "a" / "scan" / name).read_bytes() == (tmp_path / "b" / "scan" / name).read_bytes()
    for image in (path, scan.to_tensor()):
        mask, rows = default_segmenter.find(image)
        assert (len(rows), overlap(mask, read_mask(tmp_path / "b" / "scan")) > 0.99) == (2, True)


@pytest.mark.parametrize("orientation", [((1, 2, 0), (True, False, True)), ((2, 1, 0), (False, True, False))])
def test_the_order_of_the_axes_changes_no_finding(default_segmenter, orientation):
    scan = scene([LESION, OTHER])
    expected, found = (default_segmenter.find(one.to_tensor())[1] for one in (scan, reoriented(scan, *orientation)))
    np.testing.assert_allclose(centres(found), centres(expected), atol=0.11)
    assert [row["score"] for row in found] == pytest.approx([row["score"] for row in expected], abs=0.01)


def test_no_findings_is_a_finished_result_and_another_body_part_is_not(nodules, scan_file, tmp_path):
    save(scene([]), tmp_path / "clear.nii")
    save(abdomen(), tmp_path / "abdomen.nii")
    assert "not a clean bill of health" in nodules("find", tmp_path / "clear.nii", "--out", tmp_path / "a")
    assert "No findings" in (tmp_path / "a" / "clear" / "report.html").read_text()
    assert "shows no lung" in nodules("find", tmp_path / "abdomen.nii", scan_file, "--out", tmp_path / "a", fails=True)
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["clear", "scan"]

    (tmp_path / "list.csv").write_text("Image;site\nclear.nii;n\nabdomen.nii;s\nscan.nii.gz;e\n")
    arguments = ("batch", tmp_path / "list.csv", "--out", tmp_path / "b")
    nodules(*arguments, fails=True)
    rows, written = read_rows(tmp_path / "b" / "nodules.csv"), (tmp_path / "b" / "scan" / "result.json").stat()
    assert [(r["site"], r["status"], bool(r["score"])) for r in rows] == [
        ("n", "no nodule", False),
        ("s", "error", False),
        ("e", "ok", True),
    ]
    assert (rows[0]["note"], "shows no lung" in rows[1]["note"]) == ("no findings", True)
    nodules(*arguments, fails=True)
    assert (tmp_path / "b" / "scan" / "result.json").stat().st_mtime_ns == written.st_mtime_ns
    nodules(*arguments, "--min-score", 1, fails=True)
    assert read_rows(tmp_path / "b" / "nodules.csv")[2]["note"] == "no findings"


@pytest.mark.parametrize("header", ["image,x,y", "image,pos_x,pos_y,pos_z", "image,X_mm,Y_mm,Z_mm"])
def test_a_list_with_misnamed_points_is_not_searched_instead(nodules, scan_file, tmp_path, header):
    (tmp_path / "list.csv").write_text(f"{header}\nscan.nii.gz,1,2\n")
    assert "no header line" in nodules("batch", tmp_path / "list.csv", "--out", tmp_path / "out", fails=True)


def test_finding_and_clicking_keep_each_others_nodules(nodules, tmp_path):
    faint = Lesion("", (25, -8, 15), (8, 8, 8))
    path, folder = save(scene([LESION, OTHER, faint]), tmp_path / "s.nii"), tmp_path / "s"
    nodules("segment", path, point_flag(), "--exclude=17,-20,31", "--out", tmp_path)
    corrected = read_mask(folder) == 1
    nodules("find", path, "--out", tmp_path)
    assert (len(read_rows(folder / "nodules.csv")), ((read_mask(folder) == 1) == corrected).all()) == (3, True)
    nodules("segment", path, point_flag(OTHER.centre_lps), "--out", tmp_path)
    assert sorted(finding.found for finding in ScanResult.load(folder).findings) == [False, False, True]
    nodules("find", path, "--min-score", 1, "--out", tmp_path)
    np.testing.assert_allclose(centres(read_rows(folder / "nodules.csv")), [OTHER.centre_lps, CENTRE], atol=1.5)


def test_the_finder_and_the_model_cannot_be_swapped():
    with pytest.raises(InputError, match="takes no prompt"):
        Segmenter(FINDER)
    with pytest.raises(InputError, match="is no finder"):
        Segmenter(finder="mv_sir").find(scene().to_tensor())


def test_a_mass_is_one_finding(default_segmenter):
    mass = Lesion("", (-78, 15, -5), (62, 75, 70))
    scan = phantom.chest([mass])
    mask, (row, *_) = default_segmenter.find(scan.to_tensor())
    assert mask[truth(mass, scan.grid)].max() == 1
    assert row["volume_mm3"] == pytest.approx(mass.volume_mm3, rel=0.15)


@pytest.mark.parametrize(("size_mm", "score", "kept"), [(10, 0.6, 0), (10, 0.9, 1), (45, 0.6, 1)])
def test_a_doubtful_finding_whose_outline_runs_into_an_organ_is_dropped(scan, monkeypatch, size_mm, score, kept):
    monkeypatch.setattr(NoduleFinder, "prompts", lambda *_: [Prompt(CENTRE, size_mm=size_mm, score=score)])
    organ = Patch(scan.grid.whole, truth(Lesion("", CENTRE, (50, 50, 50)), scan.grid)).trimmed()
    assert len(NoduleFinder().nodules(scan, None, lambda _, prompts: [Nodule(prompts[0], "review", organ)])) == kept


def test_slabs_give_the_heat_of_one_pass(default_segmenter, monkeypatch):
    predict = predictor(default_segmenter.finder.get("network")[0], MixedPrecisionInferer(False))
    scan = scene([LESION, OTHER], (48, 48, 120), (1, 1, 1))
    whole = sweep.sweep(scan, lungs_of(scan), predict, 2)
    monkeypatch.setattr(sweep, "SLAB_VOXELS", 1)
    for one, other in zip(whole[:2], sweep.sweep(scan, lungs_of(scan), predict, 2)[:2], strict=True):
        np.testing.assert_allclose([*one.point_lps, one.logit], [*other.point_lps, other.logit], atol=0.6)


def test_the_lungs_of_a_chest_cut_or_padded(chest):
    lungs = lungs_of(chest)
    points = chest.grid.to_world(np.argwhere(chest.voxels[::4, ::4, ::4] < -700) * 4)
    true_ml = (np.hypot(points[:, 0] / 145, points[:, 1] / 98) < 1).sum() * 64 * chest.grid.voxel_mm3 / 1000
    assert lungs.volume_ml == pytest.approx(true_ml, rel=0.08)
    x, y = np.ogrid[-176:176, -124:124]
    for padding in (-1024, -3024):  # A narrow field of view, as for the heart.
        voxels = np.where((np.hypot(x, y) < 105)[..., None], chest.voxels, padding).astype(np.int16)
        cut = lungs_of(Scan(voxels, chest.affine_lps))
        assert 0.4 * lungs.volume_ml < cut.volume_ml < 0.85 * lungs.volume_ml
        assert not (cut.air & ~lungs.air).sum() > 0.01 * cut.air.sum()
    assert not lungs_of(abdomen()).air.any()


def test_froc_by_hand():
    def scan(nodules, findings, chest=True):
        reference = froc.Reference(
            "", str(findings), np.reshape(nodules, (-1, 4)), np.array([[50, 0, 0, 5]]), chest, 45
        )
        return froc.mark(reference, [((x, 0, 0), score) for x, score in findings])

    first = scan([[0, 0, 0, 3], [20, 0, 0, 3]], [(2.9, 0.9), (1, 0.2), (23.1, 0.7), (54, 0.99), (90, 0.3)])
    second, crop = scan([[0, 0, 0, 3]], [(0, 0.5)]), scan([[0, 0, 0, 3]], [(0, 0.25), (9, 0.95)], chest=False)
    assert (first.hits.tolist(), [score for _, score in first.false]) == ([0.9, -1], [0.7, 0.3])
    assert froc.sensitivities([first, second, crop], [0.25, 0.5, 1]).tolist() == [0.25, 0.5, 0.75]
    assert froc.sensitivities([crop], [99, 100]).tolist() == [0, 1]
    low, high = froc.intervals([first, second, crop], [0.5])
    assert low < 0.5 < high


def test_the_loss_ignores_what_may_be_a_nodule():
    label, logits = torch.zeros(1, 3, 4, 4, 4), torch.full((1, 2, 4, 4, 4), -9.0)
    label[0, 0, 0, 0, 0], label[0, 1, 2:], label[0, 2], logits[0, 0, 0, 0, 0] = 1, 1, -9, 9
    for place, wrong in (((1, 1, 1), False), ((3, 3, 3), True)):
        logits[0, 0, *place] = 9
        assert (HeatLoss()(logits, label).item() > 1) is wrong


def test_a_cell_lies_between_its_eight_voxels():
    view = Grid.centred((8, 8, 8), (3, 4, 5), np.eye(3)[[1, 2, 0]] * NODULES.spacing_mm)
    np.testing.assert_allclose(cells_of(view).to_world((1, 2, 3)), view.to_world([(2, 4, 6), (3, 5, 7)]).mean(axis=0))


def test_a_tiny_run_learns_to_find_and_evaluation_scores_it(data, tmp_path):
    settings = {"max_epochs": 1, "steps_per_epoch": 40, "batch_size": 4, "second_look": None, "min_score": 0.2}
    run_config(FINDER, data, tmp_path / "run", **settings)
    run_config(FINDER, data, tmp_path, ["evaluate"], weights=tmp_path / "run" / "model.pt", **settings)
    summary = json.loads((tmp_path / "validation_summary.json").read_text())
    assert (summary["nodules"], summary["whole_chests"], summary["froc"][-1]["found"]) == (2, 0, 1)
    assert [row["kind"] for row in read_rows(tmp_path / "validation_findings.csv")].count("found") == 2
    assert "<polyline" in (tmp_path / "validation_froc.svg").read_text()


def marked(hits, false):
    reference = froc.Reference("", "", np.zeros((len(hits), 4)), np.zeros((0, 4)), True, 4500)
    return [froc.Marked(reference, np.array(hits), [((0, 0, 0), score) for score in false])]


@pytest.mark.parametrize(
    ("hits", "false", "expected"),
    [
        ([0.9, 0.8, 0.7], [0.2], 0.5),
        ([0.99, 0.95, 0.9], [0.92, 0.75, 0.6], 0.8),
        ([0.45, 0.35, -1], [0.1], 0.3),
        ([0.9, 0.55, -1], [0.7, 0.6], None),
    ],
)
def test_the_cut_off_moves_no_further_than_it_must(hits, false, expected):
    before, cuts = marked([0.9, 0.6, 0.3], [0.7, 0.4]), [n / 10 for n in range(1, 10)]
    assert no_worse_at(before, marked(hits, false), cuts) == expected
    assert one_false_a_scan(marked(hits, false), cuts) == {1: 0.5, 2: 0.7, 3: 0.8}[len(false)]


def test_a_finders_cut_off_travels_with_its_weights(nodules, default_segmenter, scan, tmp_path):
    (tmp_path / "run").mkdir()
    network, weights = default_segmenter.finder.get("network", "weights")
    save_weights(network, tmp_path / "run" / "model.pt", {"shift": carried(weights).get("shift", 0) + 3})
    nodules("pack", tmp_path / "run", "--name", "ours", "--bundle-version", "1.0.0", "--out", tmp_path)
    released, own = (
        model.search(scan, 0.01)[0][0].prompt.score
        for model in (default_segmenter, Segmenter(finder=tmp_path / "ours_v1.0.0"))
    )
    assert special.logit(released) - special.logit(own) == pytest.approx(3 / 2)


def test_fine_tuning_that_does_not_help_leaves_the_finder_and_its_cut_off(default_segmenter, data, tmp_path):
    save_weights(default_segmenter.finder.get("network")[0], start := tmp_path / "start.pt", {"shift": 0.4})
    settings = {"max_epochs": 1, "steps_per_epoch": 6, "batch_size": 4, "learning_rate": 0.2}
    run_config(FINDER, data, tmp_path / "run", initial_weights=start, **settings)
    torch.testing.assert_close(dict(torch.load(tmp_path / "run" / "model.pt")), dict(torch.load(start)))
    assert carried(tmp_path / "run" / "model.pt") == {"shift": 0.4}
    table = (tmp_path / "run" / "before_and_after.md").read_text()
    assert ("| Nodules found, n = 2 | 100.0% |" in table, "holds the starting weights" in table) == (True, True)


def test_a_pasted_neighbour_is_never_taught_as_background(data, tmp_path):
    config = train_config(FINDER, data, tmp_path, **{"neighbour#prob": 1, "pieces#shift_voxels": 0, "pose#edge": 0})
    dataset, encode = config.get_parsed_content("train#dataset"), config.get_parsed_content("encoding")
    dataset.transform = Compose(dataset.transform.transforms[:-1]).set_random_state(0)
    views = [view for n in range(8) if "neighbour" in (view := dataset[n % len(dataset)])]
    assert len(views) > 3
    for view in views:
        background = encode(view)["label"][1].numpy()
        assert (background[view["neighbour"][::2, ::2, ::2] > 0.5].max(), background.max()) == (0, 1)


def test_a_faded_nodule_is_ground_glass_and_the_wall_is_left_alone():
    view = Grid.centred((32, 32, 32), (0, 0, 0), np.eye(3))
    ball = np.linalg.norm(np.indices(view.shape) - 16, axis=0) < 5
    hu, fade = np.where(ball, 40, -850).astype(np.float32), RandFaded(1, contrast_hu=(250, 250))
    hu[:4] = 40
    faded = fade({"hu": hu, "target": ball, "view": view})["hu"]
    assert (faded[ball].mean(), (faded[~ball] == hu[~ball]).all()) == (pytest.approx(-600, abs=5), True)
    hu[:13] = 40
    assert fade({"hu": hu, "target": ball, "view": view})["hu"] is hu


def test_the_second_look_trains_on_from_the_scout(data, tmp_path):
    run_config(
        FINDER, data, tmp_path, ["train_second_look"], max_epochs=1, steps_per_epoch=2, batch_size=4, learning_rate=1e-5
    )
    scout, trained = (
        torch.load(bundle_dir(FINDER) / "models" / "scout.pt"),
        torch.load(tmp_path / "checkpoint.pt")["weights"],
    )
    assert 0 < (trained["mask.weight"] - scout["mask.weight"]).abs().max() < 1e-3


def test_the_finder_carries_the_default_models_weights():
    for own, theirs in (("outliner.pt", "model.pt"), ("scout.pt", "scout.pt")):
        assert (bundle_dir(FINDER) / "models" / own).read_bytes() == (
            bundle_dir("dig_cs_vnet") / "models" / theirs
        ).read_bytes()
