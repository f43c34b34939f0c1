// Which page the address asks for, and its keys.

import { busy, call, hush } from "./api.js";
import { cohortPage } from "./cohort_page.js";
import { fill, h, sentence } from "./dom.js";
import { followPage } from "./follow_page.js";
import { missingPage, question, seriesPage } from "./questions.js";
import { scanPage } from "./scan_page.js";

const root = /** @type {HTMLElement} */ (document.getElementById("page"));
let leaving = new AbortController();
/** @type {Page | undefined} */
let page;

/** @param {string} key @param {string | undefined} id @param {AbortSignal} signal */
async function openScan(key, id, signal) {
  /** @type {Opened} */
  const opened = await busy("Reading the scan…", call(`scans/${key}`));
  if (opened.kind === "series") return seriesPage(key, opened.name, opened.options);
  if (opened.kind === "missing") return missingPage(key, opened.name, opened.nodules);
  return scanPage(key, opened, id, signal);
}

/** @param {AbortSignal} signal */
async function route(signal) {
  const [kind, name, ...rest] = location.hash.slice(2).split("/").map(decodeURIComponent);
  if (kind === "scan") return openScan(name, rest[0], signal);
  if (kind === "patient") return followPage(name, Number(rest[0] ?? 0), Number(rest[1] ?? 2), signal);
  /** @type {Cohort} */
  const cohort = await busy("Reading the results…", call("cohort"));
  const single = !kind && (cohort.given === 1 || cohort.scans.length === 1);
  return single ? openScan(cohort.scans[0].key, undefined, signal) : cohortPage(cohort);
}

async function show() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  page = undefined;
  root.inert = true;
  hush();
  const next = await route(signal).catch((error) =>
    question("This cannot be opened", h("p", {}, sentence(error.message))),
  );
  if (signal.aborted) return;
  page = next;
  fill(root, next.element).inert = false;
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const typing = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  const control = event.ctrlKey || event.metaKey ? `ctrl+${event.shiftKey ? "shift+" : ""}` : "";
  const key = control + event.key.toLowerCase();
  const pressesButton = key === "enter" && event.target !== document.body;
  // A key that is held down must not accept a whole cohort unseen.
  const repeats = event.repeat && ["a", "r", "delete"].includes(key);
  if (key === "escape") hush();
  if (typing || event.altKey || pressesButton || repeats || !page?.keys?.[key]) return;
  event.preventDefault();
  page.keys[key]();
});
show();
