"""The viewer as a user meets it, in Chromium."""

import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from follow_up import BESIDE, GROWS
from lungct.results.scan_result import ScanResult
from nodule_tools.phantom import Lesion
from scenes import CENTRE, LESION, read_mask, read_rows, reoriented, save, save_dicom, scene
from viewing import go_to, on_screen, settle, tab, viewer, wait_for

OTHER = Lesion("b", (-6, -10, 15), (8, 8, 8))
SCAN = scene([LESION, OTHER])


def grey_at(page, point):
    return Image.open(io.BytesIO(page.screenshot())).convert("L").getpixel(tuple(map(round, point)))


def written(page):
    expect(page.locator(".saved").first).to_have_text("Saved", timeout=20_000)


@pytest.mark.parametrize("orientation", [((0, 1, 2), (True, False, False)), ((2, 0, 1), (False, True, True))])
def test_a_click_on_a_mirrored_or_permuted_scan_lands_on_the_voxel_that_is_shown(browser, tmp_path, orientation):
    turned = reoriented(SCAN, *orientation)
    with (
        viewer(save(turned, tmp_path / "s.nii"), "--out", ".", cwd=tmp_path) as server,
        tab(browser, server.address) as page,
    ):
        point = SCAN.grid.to_world(voxel := SCAN.grid.to_voxels(OTHER.centre_lps).round().astype(int))
        go_to(page, SCAN.grid, point)
        page.keyboard.press("g")
        for plane in ("axial", "coronal", "sagittal"):
            where, beside = (on_screen(page, plane, SCAN.grid, point + step) for step in (0, 7))
            assert grey_at(page, where) > 200 > 120 > grey_at(page, beside)
        page.mouse.move(*on_screen(page, "axial", SCAN.grid, point))
        number, lps = round(turned.grid.to_voxels(point)[2]) + 1, "  ".join(f"{mm:.1f}" for mm in point.round(6))
        reading = re.compile(rf"{SCAN.voxels[*voxel]} HU · image {number} LPS {lps[:3]}")
        expect(page.locator("canvas[data-plane=axial]")).to_have_attribute("aria-description", reading)
        page.keyboard.press("o")
        page.mouse.click(*on_screen(page, "sagittal", SCAN.grid, point))
        written(page)
        (finding,) = ScanResult.load(tmp_path / "s").findings
        assert np.abs(turned.grid.to_voxels(finding.prompt.point_lps) - turned.grid.to_voxels(point)).max() < 0.3
        page.keyboard.press("Escape")
        page.keyboard.press("b")
        for _ in range(2):
            page.keyboard.press("[")
        page.mouse.click(*on_screen(page, "axial", SCAN.grid, dot := SCAN.grid.to_world(np.add(voxel, (30, -20, 0)))))
        expect(page.locator(".card")).to_have_count(2)
        written(page)
        np.testing.assert_allclose(turned.grid.to_world(np.argwhere(read_mask(tmp_path / "s") == 2)), [dot], atol=1e-3)


def test_looking_working_and_a_second_tab(browser, tmp_path):
    save_dicom(SCAN, tmp_path / "s" / "a", SeriesDescription="<i>thin")
    save_dicom(scene([]), tmp_path / "s" / "b", SeriesNumber=7)
    with viewer("s", "--out", "out", cwd=tmp_path) as server, tab(browser, server.address) as page:
        page.get_by_role("button", name="Series 2: <i>thin").click()
        go_to(page, SCAN.grid, CENTRE)
        axial, lung = page.locator("canvas[data-plane=axial]"), on_screen(page, "axial", SCAN.grid, (-5, -30, 0))
        index = int(axial.get_attribute("data-index"))
        page.mouse.wheel(0, 100)
        expect(axial).to_have_attribute("data-index", str(index - 1))
        page.keyboard.press("ArrowUp")
        expect(axial).to_have_attribute("data-index", str(index))
        page.keyboard.press("2")
        wait_for(lambda: grey_at(page, lung) == 0)
        page.keyboard.press("1")
        wait_for(lambda: 70 < grey_at(page, lung) < 100)

        page.get_by_role("button", name="Outline", exact=True).click()
        page.mouse.click(*lung)
        expect(page.get_by_role("alert")).to_contain_text("No nodule: the model sees no nodule here")
        page.get_by_role("button", name="Outline it anyway").click()
        expect(page.locator(".card")).to_contain_text("review")
        page.keyboard.press("Control+z")
        expect(page.locator(".card")).to_have_count(0)
        page.mouse.move(*on_screen(page, "axial", SCAN.grid, np.add(CENTRE, (-9, -8, 0))))
        page.mouse.down()
        page.mouse.move(*on_screen(page, "axial", SCAN.grid, np.add(CENTRE, (3, 8, 0))), steps=3)
        page.mouse.up()
        expect(page.locator(".card")).to_contain_text("The box leaves out")
        page.get_by_label("Name").fill(name := "<img src=x onerror=alert(1)> a/b")
        page.keyboard.press("Enter")
        with tab(browser, server.address) as other:
            other.get_by_role("row").filter(has_text=name).click()
            other.get_by_role("button", name="Find nodules").click()
            expect(other.locator(".card")).to_have_count(2, timeout=20_000)
        expect(page.locator(".card")).to_have_count(2)
        page.reload()
        expect(page.get_by_label("Name")).to_have_value(name)
        page.keyboard.press("a")
        expect(page.get_by_label("Name")).not_to_have_value(name)
        page.keyboard.press("r")
        expect(page.get_by_role("alert")).to_contain_text("Everything is reviewed")
        expect(page.locator(".summary")).to_contain_text("1 nodule,")
        assert page.locator("aside img").count() == 0
        server.terminate()
        server.join()
        page.keyboard.press("a")
        expect(page.locator(".saved")).to_have_text("The last change was not saved")
    rows = read_rows(tmp_path / "out" / "s" / "nodules.csv")
    assert [(row["id"] == name, row["decision"]) for row in rows] == [(True, "accepted"), (False, "rejected")]


def test_a_cohort_is_reviewed_with_one_key_doubtful_ones_first(nodules, browser, tmp_path):
    for name, scan in {"plain": scene(), "clear": scene([]), "z cut": scene(centre=(8.1, -17.2, 52))}.items():
        save(scan, tmp_path / f"{name}.nii")
    (tmp_path / "list.csv").write_text("image\nplain.nii\nclear.nii\nz cut.nii\n")
    nodules("batch", tmp_path / "list.csv", "--out", tmp_path / "out")
    with viewer("--out", "out", cwd=tmp_path) as server, tab(browser, server.address) as page:
        names = page.locator("tbody td:nth-child(2)")
        expect(names).to_have_text(["z cut", "plain", "clear"])
        wait_for(lambda: page.locator("tbody img").first.evaluate("e => e.complete && e.naturalWidth"))
        page.get_by_role("button", name="Scan").click()
        expect(names).to_have_text(["clear", "plain", "z cut"])
        page.get_by_label("Show").select_option("Left to review")
        expect(names).to_have_text(["plain", "z cut"])
        page.keyboard.press("Enter")
        for name, key in (("plain", "a"), ("z cut", "r")):
            expect(page.locator("h1")).to_have_text(name)
            page.get_by_label("Name").wait_for()
            page.keyboard.press(key)
        page.get_by_role("button", name="All scans").click()
        expect(page.locator("h1")).to_have_text("3 scans · 1 nodule · 0 left to review")
    assert [row["decision"] for row in read_rows(tmp_path / "out" / "nodules.csv")] == ["accepted", "", "rejected"]


def test_a_follow_up_scrolls_together_and_a_match_can_be_put_right(browser, tracked, tmp_path):
    out = shutil.copytree(tracked.out, tmp_path / "out")
    with viewer("--out", "out", cwd=tmp_path) as server, tab(browser, server.address) as page:
        page.get_by_role("link", name="Follow-up").first.click()
        page.locator(".card", has_text="grown").click()
        settle(page)
        first, second = page.locator("canvas").all()
        expected = tracked.second.grid.to_voxels(tracked.place(GROWS.centre_lps))[2]
        wait_for(lambda: abs(int(second.get_attribute("data-index")) - expected) < 1.6)
        wait_for(lambda: page.locator("img.plot").evaluate("e => e.complete && e.naturalWidth"))
        first.hover()
        page.keyboard.press("PageUp")
        expected = tracked.second.grid.to_voxels(tracked.place(np.add(GROWS.centre_lps, (0, 0, 15))))[2]
        wait_for(lambda: abs(int(second.get_attribute("data-index")) - expected) < 2.1)

        # The nodule that is gone was, says the user, its neighbour.
        page.locator(".badge.gone").click()
        name = page.locator(".card[aria-current=true] h3").inner_text()
        settle(page)
        page.keyboard.press("0")
        page.get_by_role("button", name="Fix the match").click()
        box, corners = second.bounding_box(), tracked.second.grid.corners_lps
        scale = min([box["width"], box["height"]] / np.ptp(corners, axis=0)[:2])
        right, down = (tracked.place(BESIDE.centre_lps) - corners.mean(axis=0))[:2] * scale
        second.click(position={"x": box["width"] / 2 + right, "y": box["height"] / 2 + down})
        expect(page.locator(".card[aria-current=true]")).to_contain_text("stable", timeout=20_000)
    verdicts = {row["id"]: row["verdict"] for row in read_rows(out / "comparison.csv")}
    assert (verdicts[name], sorted(verdicts.values())) == (
        "stable",
        ["grown", "new", "shrunk", "stable", "stable", "unsure"],
    )
