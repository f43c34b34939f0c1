// One plane of a scan on a canvas: where each voxel is on the screen, and the picture itself.

import { complain } from "./api.js";
import { clamp, h } from "./dom.js";
import { drawOverlay } from "./overlay.js";
import { planeAxes } from "./scan.js";

export const PLANE_NAMES = ["Sagittal", "Coronal", "Axial"];

/** @typedef {{index: number, slab: number, step: number, pixels: Int16Array}} Shown */

export class Pane {
  canvas = h("canvas");
  #picture = h("canvas");
  #paintedAs = "";
  #loading = false;
  #frame = 0;
  /** @type {Shown | undefined} */
  shown;
  zoom = 1;
  /** Drawn on top, for a gesture. @type {((context: CanvasRenderingContext2D) => void) | undefined} */
  sketch;
  /** The pointer's voxel. @type {Voxel | undefined} */
  pointer;

  /** @param {import("./scan.js").Scan} scan @param {number} axis @param {Display} display @param {AbortSignal} signal */
  constructor(scan, axis, display, signal) {
    this.scan = scan;
    this.axis = axis;
    this.display = display;
    this.centre = scan.geometry.shape.map((size) => (size - 1) / 2);
    this.canvas.dataset.plane = PLANE_NAMES[axis].toLowerCase();
    this.element = h("div", { className: "pane" }, this.canvas);
    const resizing = new ResizeObserver(() => this.refresh());
    resizing.observe(this.element);
    signal.addEventListener("abort", () => resizing.disconnect());
    scan.addEventListener("change", () => this.redraw(), { signal });
    scan.addEventListener("move", (event) => this.#follow(/** @type {CustomEvent} */ (event).detail), { signal });
  }

  get size() {
    return [this.element.clientWidth, this.element.clientHeight];
  }

  /** The screen's pixels for each mm. */
  get scale() {
    const { shape, spacing } = this.scan.geometry;
    return this.zoom * Math.min(...planeAxes(this.axis).map((axis, n) => this.size[n] / (shape[axis] * spacing[axis])));
  }

  /** The screen's pixels for each voxel, across and down. The head is up. */
  get steps() {
    const scale = this.scale;
    return planeAxes(this.axis).map((axis) => scale * this.scan.geometry.spacing[axis] * (axis === 2 ? -1 : 1));
  }

  /** @returns {(u: number, v: number) => [number, number]} */
  projection() {
    const [[across, down], [width, height], [dx, dy]] = [planeAxes(this.axis), this.size, this.steps];
    return (u, v) => [width / 2 + (u - this.centre[across]) * dx, height / 2 + (v - this.centre[down]) * dy];
  }

  /** @param {Voxel} voxel */
  toScreen(voxel) {
    const [across, down] = planeAxes(this.axis);
    return this.projection()(voxel[across], voxel[down]);
  }

  /** In the slice that is on the screen, which may be behind the cursor. @param {number[]} point */
  toVoxel(point) {
    const voxel = [...this.scan.cursor];
    voxel[this.axis] = this.shown?.index ?? voxel[this.axis];
    planeAxes(this.axis).forEach((axis, n) => {
      voxel[axis] = this.centre[axis] + (point[n] - this.size[n] / 2) / this.steps[n];
    });
    return voxel;
  }

  /** @param {number[]} by */
  pan(by) {
    planeAxes(this.axis).forEach((axis, n) => {
      this.centre[axis] = clamp(this.centre[axis] - by[n] / this.steps[n], 0, this.scan.geometry.shape[axis]);
    });
    this.redraw();
  }

  /** The voxel at `point` stays there. @param {number} factor @param {number[]} point */
  zoomBy(factor, point = this.toScreen(this.scan.cursor)) {
    const voxel = this.toVoxel(point);
    this.zoom = clamp(this.zoom * factor, 0.5, 40);
    this.pan(this.toScreen(voxel).map((now, n) => point[n] - now));
    this.refresh();
  }

  /** Shows this much around the cursor, or else the whole scan. @param {number} [fieldMm] */
  frame(fieldMm) {
    this.zoom = 1;
    this.centre = fieldMm ? [...this.scan.cursor] : this.scan.geometry.shape.map((size) => (size - 1) / 2);
    if (fieldMm && this.scale > 0) this.zoom = Math.max(Math.min(...this.size) / fieldMm / this.scale, 1);
    this.refresh();
  }

  /** @param {number} slices */
  scroll(slices) {
    this.scan.moveTo(this.scan.cursor.map((index, axis) => index + (axis === this.axis ? slices : 0)));
  }

  /** @param {boolean} jump */
  #follow(jump) {
    const outside = this.toScreen(this.scan.cursor).some((at, n) => at < 0 || at > this.size[n]);
    if (this.zoom > 1.2 && (jump || outside)) this.centre = [...this.scan.cursor];
    this.refresh();
  }

  /** One slice is asked for at a time, so that fast scrolling skips those that it has passed. */
  async refresh() {
    this.redraw();
    if (this.#loading || !this.element.clientWidth) return;
    this.#loading = true;
    try {
      for (let wanted = this.#wanted(); wanted; wanted = this.#wanted()) {
        const onward = wanted.index + Math.sign(wanted.index - (this.shown?.index ?? wanted.index));
        const pixels = await this.scan.slice(this.axis, wanted.index, wanted.slab, wanted.step);
        this.shown = { ...wanted, pixels };
        this.#paintedAs = "";
        this.redraw();
        if (!this.#wanted() && onward >= 0 && onward < this.scan.geometry.shape[this.axis]) {
          this.scan.slice(this.axis, onward, wanted.slab, wanted.step);
        }
      }
    } catch (error) {
      complain(error);
    } finally {
      this.#loading = false;
    }
  }

  /** Voxels that are too small to see are left out. */
  #wanted() {
    const step = Math.max(Math.floor(1.15 / (devicePixelRatio * Math.max(...this.steps.map(Math.abs)))), 1);
    const wanted = { index: this.scan.cursor[this.axis], slab: this.display.slab, step: Math.min(step, 8) };
    const shown = this.shown;
    return shown?.index === wanted.index && shown.slab === wanted.slab && shown.step === wanted.step ? null : wanted;
  }

  /** @param {Voxel} voxel */
  hounsfield(voxel) {
    if (!this.shown) return undefined;
    const { step, pixels } = this.shown;
    const [u, v] = planeAxes(this.axis).map((axis) => Math.floor(Math.round(voxel[axis]) / step));
    return pixels[u + v * this.#picture.width];
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    const [width, height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    const context = this.canvas.getContext("2d", { alpha: false });
    if (!context || !this.shown || !width) return;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = "#000";
    context.fillRect(0, 0, width, height);
    this.#paint(this.shown);
    const { step, index } = this.shown;
    context.save();
    context.translate(...this.projection()(-step / 2, -step / 2));
    context.scale(this.steps[0] * step, this.steps[1] * step);
    context.drawImage(this.#picture, 0, 0);
    context.restore();
    drawOverlay(context, this, index);
    this.sketch?.(context);
    this.canvas.dataset.index = String(index);
  }

  /** @param {Shown} shown */
  #paint({ pixels, step }) {
    const { level, width } = this.display;
    if (this.#paintedAs === `${level} ${width}`) return;
    const [columns, rows] = planeAxes(this.axis).map((axis) => Math.ceil(this.scan.geometry.shape[axis] / step));
    const image = new ImageData(columns, rows);
    const [colours, low, gain] = [new Uint32Array(image.data.buffer), level - width / 2, 255 / width];
    for (let n = 0; n < pixels.length; n++) {
      const grey = (pixels[n] - low) * gain;
      colours[n] = 0xff000000 | (0x010101 * (grey < 0 ? 0 : grey > 255 ? 255 : grey | 0));
    }
    if (this.#picture.width !== columns) Object.assign(this.#picture, { width: columns });
    if (this.#picture.height !== rows) Object.assign(this.#picture, { height: rows });
    this.#picture.getContext("2d")?.putImageData(image, 0, 0);
    this.#paintedAs = `${level} ${width}`;
  }
}
