// The order in which a cohort's scans are reviewed: that of its table, as the user last saw it.

import { call } from "./api.js";

/** @param {Brief} nodule */
export function waits(nodule) {
  return !nodule.decision && nodule.volume_mm3 !== null;
}

/** @param {string[]} keys */
export function setOrder(keys) {
  sessionStorage.setItem("order", JSON.stringify([...new Set(keys)]));
}

/** The next scan that has something left to review, which starts loading now. @param {string} key */
export async function nextScan(key) {
  /** @type {Cohort} */
  const cohort = await call("cohort");
  const stored = sessionStorage.getItem("order");
  /** @type {string[]} */
  const order = stored ? JSON.parse(stored) : cohort.scans.map((scan) => scan.key);
  const waiting = new Set(cohort.scans.filter((scan) => scan.nodules.some(waits)).map((scan) => scan.key));
  const at = order.indexOf(key);
  const next = [...order.slice(at + 1), ...order.slice(0, Math.max(at, 0))].find((other) => waiting.has(other));
  if (next) await call(`scans/${next}/preload`, null);
  return { next, several: cohort.scans.length > 1 };
}

/** @param {string} key @param {string} [id] */
export function scanLink(key, id) {
  return `#/scan/${key}${id === undefined ? "" : `/${encodeURIComponent(id)}`}`;
}
