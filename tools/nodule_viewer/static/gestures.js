// What the mouse and the wheel do in a pane. The left button belongs to the tool.

import { clamp } from "./dom.js";

/** @typedef {import("./pane.js").Pane} Pane */
/** @typedef {{move?: (point: number[], by: number[]) => void, end?: (point: number[], dragged: boolean) => void}} Drag */
/** @typedef {{press: (pane: Pane, point: number[]) => Drag, hover?: (pane: Pane, point: number[]) => void}} Tool */

const DRAG_PIXELS = 5;
const WHEEL_NOTCH = 40;

/** @param {Display} display @param {() => void} changed @returns {Tool} */
export function windowing(display, changed) {
  const move = (/** @type {number[]} */ _, /** @type {number[]} */ by) => {
    display.width = clamp(display.width * Math.exp(by[0] / 250), 10, 8000);
    display.level = clamp(display.level + (by[1] * display.width) / 400, -2000, 4000);
    changed();
  };
  return { press: () => ({ move }) };
}

/** @type {Tool} */
export const panning = { press: (pane) => ({ move: (_, by) => pane.pan(by) }) };

/** @type {Tool} */
export const navigating = {
  press: (pane, point) => {
    const move = (/** @type {number[]} */ to) => pane.scan.moveTo(pane.toVoxel(to));
    move(point);
    return { move };
  },
};

/** @param {Pane} pane @param {() => Tool} tool @param {Tool} rightButton */
export function listen(pane, tool, rightButton) {
  const canvas = pane.canvas;
  /** @type {{drag: Drag, start: number[], last: number[], dragged: boolean} | undefined} */
  let held;
  let wheel = 0;
  const at = (/** @type {MouseEvent} */ event) => {
    const box = canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("pointerdown", (event) => {
    if (held || !pane.shown) return;
    const chosen = event.button === 2 ? rightButton : event.button === 1 || event.shiftKey ? panning : tool();
    canvas.setPointerCapture(event.pointerId);
    held = { drag: chosen.press(pane, at(event)), start: at(event), last: at(event), dragged: false };
  });
  canvas.addEventListener("pointermove", (event) => {
    const point = at(event);
    if (held) {
      const { start, last } = held;
      held.dragged ||= Math.hypot(point[0] - start[0], point[1] - start[1]) > DRAG_PIXELS;
      held.last = point;
      held.drag.move?.(point, [point[0] - last[0], point[1] - last[1]]);
    } else {
      pane.sketch = undefined;
      tool().hover?.(pane, point);
    }
    pane.pointer = pane.toVoxel(point);
    pane.redraw();
  });
  canvas.addEventListener("pointerup", (event) => held?.drag.end?.(at(event), held.dragged));
  canvas.addEventListener("lostpointercapture", () => {
    held = undefined;
  });
  canvas.addEventListener("pointerleave", () => {
    pane.pointer = pane.sketch = undefined;
    pane.redraw();
  });
  const onWheel = (/** @type {WheelEvent} */ event) => {
    event.preventDefault();
    const delta = event.deltaY * (event.deltaMode ? WHEEL_NOTCH : 1);
    if (event.ctrlKey || event.metaKey) return pane.zoomBy(Math.exp(-clamp(delta, -25, 25) / 120), at(event));
    // A mouse's notch is one slice. A touchpad's small steps add up.
    wheel += delta;
    if (Math.abs(wheel) >= WHEEL_NOTCH && !held) pane.scroll(Math.sign(wheel) * (pane.axis === 2 ? -1 : 1));
    if (Math.abs(wheel) >= WHEEL_NOTCH) wheel = 0;
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

/** The keys that scroll and zoom whichever pane the pointer was last in. @param {() => Pane} active */
export function paneKeys(active) {
  const scroll = (/** @type {number} */ up) => () => active().scroll(up * (active().axis === 2 ? 1 : -1));
  const zoom = (/** @type {number} */ factor) => () => active().zoomBy(factor);
  const zooms = { "+": zoom(1.3), "=": zoom(1.3), "-": zoom(1 / 1.3) };
  return { arrowup: scroll(1), arrowdown: scroll(-1), pageup: scroll(10), pagedown: scroll(-10), ...zooms };
}
