// Nodules' masks, and their outlines in one slice.

import { planeAxes } from "./scan.js";

/** @type {WeakMap<Runs, Uint8Array>} */
const decoded = new WeakMap();

/** @param {Runs} mask @param {Voxel} voxel */
export function holds(mask, voxel) {
  const [x, y, z] = voxel.map((index, axis) => Math.round(index) - mask.start[axis]);
  const [nx, ny, nz] = mask.shape;
  if (x < 0 || y < 0 || z < 0 || x >= nx || y >= ny || z >= nz) return false;
  let values = decoded.get(mask);
  if (!values) {
    values = new Uint8Array(nx * ny * nz);
    for (let n = 0; n < mask.turns.length; n += 2) values.fill(1, mask.turns[n], mask.turns[n + 1]);
    decoded.set(mask, values);
  }
  return values[x + nx * (y + ny * z)] === 1;
}

/**
 * The edges between the mask's pixels and the others, each as u1, v1, u2, v2 in voxels.
 * @param {Runs} mask @param {number} axis @param {number} index
 */
export function edges(mask, axis, index) {
  if (index < mask.start[axis] || index >= mask.start[axis] + mask.shape[axis]) return [];
  const [across, down] = planeAxes(axis);
  const voxel = [index, index, index];
  const inside = (/** @type {number} */ u, /** @type {number} */ v) => {
    voxel[across] = u;
    voxel[down] = v;
    return holds(mask, voxel);
  };
  const found = [];
  for (let v = mask.start[down]; v <= mask.start[down] + mask.shape[down]; v++) {
    for (let u = mask.start[across]; u <= mask.start[across] + mask.shape[across]; u++) {
      const here = inside(u, v);
      if (here !== inside(u - 1, v)) found.push([u - 0.5, v - 0.5, u - 0.5, v + 0.5]);
      if (here !== inside(u, v - 1)) found.push([u - 0.5, v - 0.5, u + 0.5, v - 0.5]);
    }
  }
  return found;
}
