// The tools that make and correct outlines.

import { say } from "./api.js";
import { clamp } from "./dom.js";
import { holds } from "./masks.js";
import { COLOURS } from "./overlay.js";

/** @typedef {import("./gestures.js").Tool} Tool */
/** @typedef {import("./pane.js").Pane} Pane */

/** @param {Pane} pane @param {number[]} point */
function click(pane, point) {
  return { voxel: pane.toVoxel(point), axis: pane.axis, slab: pane.shown?.slab ?? 0 };
}

/** @param {Pane} pane @param {Voxel} voxel */
function onScan(pane, voxel) {
  return voxel.map((index, axis) => clamp(index, 0, pane.scan.geometry.shape[axis] - 1));
}

/** @param {Pane} pane @param {Promise<boolean>} work */
async function sketchUntil(pane, work) {
  const sketch = pane.sketch;
  await work;
  if (pane.sketch === sketch) pane.sketch = undefined;
  pane.redraw();
}

/** A click outlines a nodule, or selects one. A dragged box bounds one. @type {Tool} */
export const outlining = {
  press: (pane, start) => ({
    move: (point) => {
      pane.sketch = (context) => {
        Object.assign(context, { strokeStyle: COLOURS.selected, lineWidth: 1 });
        context.strokeRect(start[0], start[1], point[0] - start[0], point[1] - start[1]);
      };
    },
    end: async (point, dragged) => {
      const [scan, place] = [pane.scan, click(pane, start)];
      if (dragged) {
        const [voxel, corner] = [place.voxel, pane.toVoxel(point)].map((one) => onScan(pane, one));
        scan.moveTo(voxel.map((index, axis) => (index + corner[axis]) / 2));
        return sketchUntil(pane, scan.act({ action: "box", voxel, corner, axis: pane.axis }));
      }
      if (onScan(pane, place.voxel).some((index, axis) => Math.abs(index - place.voxel[axis]) > 0.5)) return;
      const there = scan.state.nodules.find((nodule) => nodule.mask && holds(nodule.mask, place.voxel));
      scan.moveTo(place.voxel);
      if (there) return scan.select(there.id, false);
      if ((await scan.act({ action: "outline", ...place })) && place.slab) scan.select(scan.selected);
    },
  }),
};

/** @param {boolean} include @returns {Tool} */
export function correcting(include) {
  return {
    press: (pane, point) => ({
      end: () => {
        if (!pane.scan.nodule) return say("Select the nodule to correct first: click it in the list.");
        pane.scan.act({ action: "correct", id: pane.scan.selected, include, ...click(pane, point) });
      },
    }),
  };
}

/** With no nodule selected, painting starts one. @param {boolean} erase @param {{radius: number}} brush @returns {Tool} */
export function painting(erase, brush) {
  const show = (/** @type {Pane} */ pane, /** @type {number[][]} */ points) => {
    pane.sketch = (context) => {
      context.beginPath();
      for (const [x, y] of [points[0], ...points]) context.lineTo(x + 1e-3, y);
      context.lineTo(points[points.length - 1][0], points[points.length - 1][1]);
      const strokeStyle = `${erase ? COLOURS.rejected : COLOURS.selected}70`;
      Object.assign(context, {
        strokeStyle,
        lineWidth: 2 * brush.radius * pane.scale,
        lineCap: "round",
        lineJoin: "round",
      });
      context.stroke();
    };
    pane.redraw();
  };
  return {
    hover: (pane, point) => show(pane, [point]),
    press: (pane, start) => {
      const points = [start];
      show(pane, points);
      return {
        move: (point) => {
          points.push(point);
          show(pane, points);
        },
        end: () => {
          if (erase && !pane.scan.nodule) return say("Select the nodule to erase from first: click it in the list.");
          const path = points
            .filter((_, n) => n % Math.ceil(points.length / 500) === 0)
            .map((one) => pane.toVoxel(one));
          const stroke = { id: pane.scan.nodule?.id ?? "", path, axis: pane.axis, radius: brush.radius, erase };
          sketchUntil(pane, pane.scan.act({ action: "brush", ...stroke }, "Saving…"));
        },
      };
    },
  };
}
