"""`nodules view` in a process of its own, and its page in Chromium."""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import forked


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")
    if path is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def wait_for(condition, seconds=30):
    """What `condition` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return result


@contextlib.contextmanager
def viewer(*arguments, cwd):
    """Yields the process, with the `address` that it printed."""
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        process = forked.start(["-m", "nodule_tools", "view", *arguments, "--no-browser"], cwd, (out.name, err.name))
        try:
            wait_for(lambda: "\n" in Path(out.name).read_text() or not process.is_alive(), 60)
            process.address = Path(out.name).read_text().strip()
            assert process.address, Path(err.name).read_text()
            yield process
        finally:
            process.terminate()
            process.join()
        assert "Traceback" not in Path(err.name).read_text(), Path(err.name).read_text()


@contextlib.contextmanager
def tab(browser, address):
    """A page at a laptop's size, which may raise no error and ask nothing of any other server."""
    page, faults = browser.new_page(viewport={"width": 1366, "height": 700}), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda asked: asked.url.startswith(address) or faults.append(asked.url))
    page.goto(address)
    try:
        yield page
    finally:
        page.close()
    assert not faults


def on_screen(page, plane, grid, point_lps):
    """Where a point is in a pane that shows the whole of an upright scan: worked out here, from the corners alone."""
    box = page.locator(f"canvas[data-plane={plane}]").bounding_box()
    axes = {"axial": [0, 1], "coronal": [0, 2], "sagittal": [1, 2]}[plane]
    corners = grid.corners_lps
    scale = min([box["width"], box["height"]] / np.ptp(corners, axis=0)[axes])
    right, down = (np.subtract(point_lps, corners.mean(axis=0)) * (1, 1, -1))[axes] * scale
    return box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down


def settle(page):
    """Wait until the last action is saved, and each pane has drawn a slice."""
    page.locator("canvas[data-index]").nth(1).wait_for()
    page.wait_for_timeout(120)
    page.get_by_text("Working…").wait_for(state="detached")
    page.wait_for_timeout(80)


def go_to(page, grid, point_lps):
    """Put the crosshair on a point, with clicks in two planes."""
    settle(page)
    page.keyboard.press("0")
    page.keyboard.press("v")
    for plane in ("coronal", "axial"):
        page.mouse.click(*on_screen(page, plane, grid, point_lps))
        settle(page)
