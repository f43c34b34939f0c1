// One open scan: its slices, its nodules, and where the user is in it. It fires "move" and "change".

import { busy, call, complain, hush, Refusal, request, say } from "./api.js";
import { clamp } from "./dom.js";

const CACHED_SLICES = 48;

/** @param {number} axis */
export function planeAxes(axis) {
  return [0, 1, 2].filter((other) => other !== axis);
}

export class Scan extends EventTarget {
  /** @type {Map<string, Promise<Int16Array>>} */
  #slices = new Map();
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();
  pending = 0;
  unsaved = false;
  selected = "";

  /** @param {string} key @param {Geometry} geometry @param {State} state @param {AbortSignal} signal */
  constructor(key, geometry, state, signal) {
    super();
    this.path = `scans/${key}`;
    this.geometry = geometry;
    this.state = state;
    this.cursor = geometry.shape.map((size) => Math.floor(size / 2));
    const timer = setInterval(() => this.#poll(), 1200);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  /** @param {string} key @param {Geometry} geometry @param {AbortSignal} signal */
  static async open(key, geometry, signal) {
    const state = await call(`scans/${key}/state`);
    signal.throwIfAborted();
    return new Scan(key, geometry, state, signal);
  }

  get nodule() {
    return this.state.nodules.find((nodule) => nodule.id === this.selected);
  }

  /** @param {number} axis @param {number} index @param {number} slab @param {number} step */
  slice(axis, index, slab, step) {
    const path = `${this.path}/slices/${axis}/${index}?slab=${slab}&step=${step}`;
    const pixels =
      this.#slices.get(path) ?? request(path).then(async (reply) => new Int16Array(await reply.arrayBuffer()));
    pixels.catch(() => this.#slices.delete(path));
    this.#slices.delete(path);
    this.#slices.set(path, pixels);
    if (this.#slices.size > CACHED_SLICES) this.#slices.delete(this.#slices.keys().next().value ?? "");
    return pixels;
  }

  /** @param {Voxel} voxel @param {boolean} [jump] whether a zoomed pane has to bring the place into view */
  moveTo(voxel, jump = false) {
    this.cursor = voxel.map((index, axis) => clamp(Math.round(index), 0, this.geometry.shape[axis] - 1));
    this.dispatchEvent(new CustomEvent("move", { detail: jump }));
  }

  /** @param {string} id */
  select(id, jump = true) {
    this.selected = id;
    if (jump && this.nodule?.centre) this.moveTo(this.nodule.centre, true);
    this.dispatchEvent(new Event("change"));
  }

  /**
   * Actions run in the order in which they were made. Resolves to whether this one was saved.
   * @param {Record<string, unknown>} action
   * @returns {Promise<boolean>}
   */
  act(action, label = "Outlining…") {
    const send = async () => {
      try {
        const state = await busy(label, call(`${this.path}/actions`, action));
        this.unsaved = false;
        this.state = state;
        this.selected = state.selected || (this.nodule ? this.selected : "");
        return true;
      } catch (error) {
        if (error instanceof Refusal) {
          say(`No nodule: ${error.message}.`, "", ["Outline it anyway", () => this.act({ ...action, insist: true })]);
        } else {
          this.unsaved = true;
          complain(error, "Not saved. ");
        }
        return false;
      } finally {
        this.pending -= 1;
        this.dispatchEvent(new Event("change"));
      }
    };
    hush();
    this.pending += 1;
    this.dispatchEvent(new Event("pending"));
    if (action.action === "find") return send();
    const done = this.#queue.then(send);
    this.#queue = done;
    return done;
  }

  /** Another tab, or a command, may have changed the result. */
  async #poll() {
    if (this.pending || document.hidden) return;
    const known = this.state;
    try {
      const status = await call(`${this.path}/status`);
      const state = status.revision === known.revision ? { ...known, ...status } : await call(`${this.path}/state`);
      if (this.pending || this.state !== known) return;
      this.state = state;
      this.dispatchEvent(new Event(status.revision === known.revision ? "pending" : "change"));
    } catch (error) {
      complain(error);
    }
  }
}
