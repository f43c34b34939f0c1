"""The viewer's speed, measured in Chromium, which shares the cores with the server."""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import sync_playwright

from custom_nets.geometry import Grid
from custom_nets.prompts.prompt import Point

#: Turns the wheel a notch whenever the last slice has been drawn, and gives the slices a second.
SCROLL = """async (canvas) => {
  const start = performance.now();
  for (let n = 0; n < 60; n++) {
    const before = canvas.dataset.index;
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: 100, cancelable: true }));
    while (canvas.dataset.index === before) await new Promise((done) => setTimeout(done));
  }
  return 60000 / (performance.now() - start);
}"""
#: The time from the next release of the mouse to the frame after the list has changed.
CLICK = """() => { window.timed = new Promise((done) => addEventListener("pointerup", (event) => {
  new MutationObserver(() => requestAnimationFrame(() => done(performance.now() - event.timeStamp)))
    .observe(document.querySelector("aside ul"), { childList: true });
}, { once: true, capture: true })); }"""
SINCE_READ = """() => performance.now()
  - performance.getEntriesByType("resource").find((one) => /api\\/scans\\/\\w+$/.test(one.name)).responseEnd"""


@contextmanager
def _page(*arguments: object) -> Iterator[tuple[Any, str]]:
    command = [sys.executable, "-m", "nodule_tools", "view", *map(str, arguments), "--no-browser"]
    with sync_playwright() as playwright, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1366, "height": 700})
            page.set_default_timeout(120_000)
            assert server.stdout
            yield page, server.stdout.readline().strip()
        finally:
            server.terminate()


def _click(page: Any, plane: str, axes: list[int], grid: Grid, point: Point) -> None:
    box, corners = page.locator(f"canvas[data-plane={plane}]").bounding_box(), grid.corners_lps
    scale = min([box["width"], box["height"]] / np.ptp(corners, axis=0)[axes])
    right, down = ((point - corners.mean(axis=0)) * (1, 1, -1))[axes] * scale
    page.mouse.click(box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down)


def time_scan(scan: Path, grid: Grid, points: Sequence[Point], out: Path) -> Iterator[tuple[str, str]]:
    shutil.rmtree(out, ignore_errors=True)
    with _page(scan, "--out", out) as (page, address):
        page.goto(address)
        page.locator("canvas[data-index]").nth(2).wait_for()
        yield "the first pictures, once the scan is read", f"{page.evaluate(SINCE_READ) / 1000:.2f} s"
        page.wait_for_timeout(2000)
        rates = [page.locator("canvas").nth(n).evaluate(SCROLL) for n in range(3)]
        yield "slices a second: axial, coronal, sagittal", ", ".join(f"{rate:.0f}" for rate in rates)
        times = []
        for point in points:
            page.keyboard.press("v")
            _click(page, "coronal", [0, 2], grid, point)
            page.wait_for_timeout(2500)
            page.keyboard.press("o")
            page.evaluate(CLICK)
            _click(page, "axial", [0, 1], grid, point)
            times.append(page.evaluate("window.timed"))
        yield (
            "a click to its saved outline, median and worst",
            f"{statistics.median(times):.0f} ms, {max(times):.0f} ms",
        )


def time_cohort(result: Path, out: Path, count: int = 1000) -> tuple[str, str]:
    for n in range(count):
        (out / str(n)).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(result / "result.json", out / str(n) / "result.json")
    with _page("--out", out) as (page, address):
        start = time.perf_counter()
        page.goto(address)
        page.locator("tbody tr").first.wait_for()
        return f"The table of {count:,} scans, from the address", f"{time.perf_counter() - start:.2f} s"
