// What is drawn over a slice: outlines, the crosshair, the sides, the scale and the readings.

import { figure } from "./dom.js";
import { edges } from "./masks.js";
import { planeAxes } from "./scan.js";

/** @typedef {import("./pane.js").Pane} Pane */

const SIDES = ["APSI", "RLSI", "RLAP"];
export const COLOURS = { selected: "#ffb000", accepted: "#4cd97b", other: "#57c7ff", rejected: "#ff6b6b" };

/** @param {CanvasRenderingContext2D} context @param {string} colour @param {number[][]} lines on the screen */
export function stroke(context, colour, lines, width = 1.5) {
  context.beginPath();
  for (const [x1, y1, x2, y2] of lines) {
    context.moveTo(x1, y1);
    context.lineTo(x2, y2);
  }
  Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round" });
  context.stroke();
}

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} x @param {number} y @param {CanvasTextAlign} textAlign */
function write(context, text, x, y, textAlign, fillStyle = "#e8edf4") {
  Object.assign(context, { font: "13px system-ui, sans-serif", textBaseline: "middle", textAlign, fillStyle });
  Object.assign(context, { strokeStyle: "#000", lineWidth: 3, lineJoin: "round" });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

/** @param {CanvasRenderingContext2D} context @param {Pane} pane @param {number} index */
export function drawOverlay(context, pane, index) {
  const [[width, height], [x, y], gap] = [pane.size, pane.toScreen(pane.scan.cursor), 26 + 8 * pane.scale];
  if (pane.display.axes) {
    const arms = [
      [0, y, x - gap, y],
      [x + gap, y, width, y],
      [x, 0, x, y - gap],
      [x, y + gap, x, height],
    ];
    stroke(context, "#8fb8e060", arms, 1);
  }
  if (pane.display.outlines) for (const nodule of pane.scan.state.nodules) drawNodule(context, pane, index, nodule);
  const [left, right, top, bottom] = SIDES[pane.axis];
  write(context, left, 8, height / 2, "left");
  write(context, right, width - 8, height / 2, "right");
  write(context, top, width / 2, 12, "center");
  write(context, bottom, width / 2, height - 12, "center");
  const barMm = [100, 50, 20, 10, 5].find((mm) => mm * pane.scale < width / 4) ?? 2;
  const bar = [[width - 12 - barMm * pane.scale, height - 10, width - 12, height - 10]];
  stroke(context, "#000", bar, 4);
  stroke(context, "#fff", bar, 2);
  write(context, `${barMm} mm`, width - 12, height - 23, "right");
  drawReadings(context, pane, index);
}

/** @param {CanvasRenderingContext2D} context @param {Pane} pane @param {number} index @param {Nodule} nodule */
function drawNodule(context, pane, index, nodule) {
  const selected = nodule.id === pane.scan.selected;
  if (!nodule.mask || (nodule.decision === "rejected" && !selected)) return;
  const colour = { accepted: COLOURS.accepted, rejected: COLOURS.rejected }[nodule.decision];
  const own = colour ?? (selected ? COLOURS.selected : COLOURS.other);
  const found = edges(nodule.mask, pane.axis, index);
  const inSlice = (/** @type {Voxel} */ voxel) => Math.abs(voxel[pane.axis] - index) <= 0.5;
  if (found.length) {
    const project = pane.projection();
    const lines = found.map(([u1, v1, u2, v2]) => [...project(u1, v1), ...project(u2, v2)]);
    stroke(context, own, lines, selected ? 2 : 1.25);
    const [x, y] = [
      lines.reduce((most, l) => Math.max(most, l[0]), -1e9),
      lines.reduce((least, l) => Math.min(least, l[1]), 1e9),
    ];
    write(context, nodule.id.slice(0, 24), x + 4, y - 6, "left", own);
  }
  if (!selected) return;
  if (pane.display.axes) {
    const axes = (nodule.axes ?? []).filter((ends) => ends.every(inSlice));
    stroke(
      context,
      "#00a6e8",
      axes.map((ends) => ends.flatMap((end) => pane.toScreen(end))),
      1,
    );
  }
  for (const voxel of nodule.included?.filter(inSlice) ?? [])
    write(context, "+", ...pane.toScreen(voxel), "center", COLOURS.accepted);
  for (const voxel of nodule.excluded?.filter(inSlice) ?? [])
    write(context, "×", ...pane.toScreen(voxel), "center", COLOURS.rejected);
}

/** @param {CanvasRenderingContext2D} context @param {Pane} pane @param {number} index */
function drawReadings(context, pane, index) {
  const { shape, affine, imageAxis, imageNumbers } = pane.scan.geometry;
  const { level, width, slab } = pane.display;
  const place = pane.axis === imageAxis ? `Image ${imageNumbers[index]}` : `${index + 1} / ${shape[pane.axis]}`;
  write(context, `${["Sagittal", "Coronal", "Axial"][pane.axis]} · ${place}`, 8, 12, "left");
  write(
    context,
    `W ${Math.round(width)} L ${Math.round(level)}${slab ? ` · MIP ${slab} mm` : ""}`,
    8,
    30,
    "left",
    "#aab6c5",
  );
  const voxel = pane.pointer?.map((at, axis) => (axis === pane.axis ? index : Math.round(at)));
  let readings = ["", ""];
  if (voxel && planeAxes(pane.axis).every((axis) => voxel[axis] >= 0 && voxel[axis] < shape[axis])) {
    const lps = affine.map((row) =>
      figure(
        voxel.reduce((sum, at, axis) => sum + at * row[axis], row[3]),
        1,
      ),
    );
    readings = [`${pane.hounsfield(voxel)} HU · image ${imageNumbers[voxel[imageAxis]]}`, `LPS ${lps.join("  ")}`];
  }
  write(context, readings[0], 8, pane.size[1] - 46, "left");
  write(context, readings[1], 8, pane.size[1] - 28, "left");
  pane.canvas.ariaDescription = readings.join(" ");
}
