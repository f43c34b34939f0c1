// The controls for how the panes draw, which the scan's page and the follow-up share.

import { button, h, menu } from "./dom.js";
import { windowing } from "./gestures.js";

/** @type {Record<string, [number, number]>} width and level */
const WINDOWS = { Lung: [1500, -600], "Soft tissue": [400, 40], Bone: [1800, 400] };
const SLABS_MM = [0, 5, 10, 20];

/** It lasts from one scan to the next. @type {Display} */
export const display = { width: 1500, level: -600, slab: 0, outlines: true, axes: true };

/** @param {() => import("./pane.js").Pane[]} panes */
export function displayControls(panes) {
  const set = (/** @type {Partial<Display>} */ change) => {
    Object.assign(display, change);
    windows.value =
      Object.keys(WINDOWS).find((name) => `${WINDOWS[name]}` === `${[display.width, display.level]}`) ?? "";
    slabs.value = String(display.slab);
    outlines.ariaPressed = String(display.outlines);
    axes.ariaPressed = String(display.axes);
    for (const pane of panes()) pane.refresh();
  };
  const setWindow = (/** @type {string} */ name) =>
    set(name ? { width: WINDOWS[name][0], level: WINDOWS[name][1] } : {});
  /** @type {Record<string, () => void>} */
  const keys = {
    ...Object.fromEntries(Object.keys(WINDOWS).map((name, n) => [n + 1, () => setWindow(name)])),
    m: () => set({ slab: display.slab ? 0 : 10 }),
    h: () => set({ outlines: !display.outlines }),
    g: () => set({ axes: !display.axes }),
    0: () => {
      for (const pane of panes()) pane.frame();
    },
  };
  const named = Object.keys(WINDOWS).map((name) => /** @type {[string, string]} */ ([name, name]));
  const windows = menu(
    "Window (1, 2, 3), or drag with the right button",
    [...named, ["", "Custom"]],
    "Lung",
    setWindow,
  );
  const thick = SLABS_MM.map((mm) => /** @type {[string, string]} */ ([`${mm}`, mm ? `MIP ${mm} mm` : "No MIP"]));
  const slabs = menu("Maximum-intensity slab (M)", thick, "0", (mm) => set({ slab: Number(mm) }));
  const outlines = button("Outlines", "Show or hide the outlines (H)", keys.h);
  const axes = button("Axes", "Show or hide the axes and the crosshair (G)", keys.g);
  const element = h(
    "div",
    { className: "group" },
    windows,
    slabs,
    outlines,
    axes,
    button("Fit", "Show the whole scan (0)", keys[0]),
  );
  queueMicrotask(() => set({}));
  return { element, keys, rightButton: windowing(display, () => set({})) };
}
