// Three linked planes, the tools and the list of nodules.

import { call, complain, say } from "./api.js";
import { display, displayControls } from "./controls.js";
import { button, count, figure, fill, h, researchOnly, sentence } from "./dom.js";
import { listen, paneKeys } from "./gestures.js";
import { noduleCards } from "./nodule_list.js";
import { Pane } from "./pane.js";
import { nextScan, scanLink, waits } from "./review.js";
import { Scan } from "./scan.js";
import { toolbox } from "./toolbox.js";

/** @param {Scan} scan */
export function saveStatus(scan) {
  const element = h("span", { className: "saved", role: "status" });
  const retry = () => call(`${scan.path}/files`, null).catch(complain);
  const show = () => {
    const { saveError, writing, revision } = scan.state;
    element.classList.toggle("failed", Boolean(saveError) || scan.unsaved);
    if (saveError)
      return fill(
        element,
        `The mask and tables are out of date. ${sentence(saveError)} `,
        button("Try again", "", retry),
      );
    const saved = writing ? "Saved; writing the files…" : revision && "Saved";
    return fill(element, scan.unsaved ? "The last change was not saved" : scan.pending ? "Working…" : saved);
  };
  for (const event of ["pending", "change"]) scan.addEventListener(event, show);
  return show();
}

/** @param {Scan} scan */
function totals(scan) {
  const { nodules, searched } = scan.state;
  const counted = nodules.filter((nodule) => nodule.volume_mm3 !== null && nodule.decision !== "rejected");
  if (!nodules.length) {
    return searched
      ? "No findings. That is not a clean bill of health: the finder misses some nodules."
      : "No nodules yet. Press Find nodules, or click one.";
  }
  const volume = counted.reduce((sum, nodule) => sum + (nodule.volume_mm3 ?? 0), 0);
  const left = nodules.filter(waits).length;
  return `${count(counted.length, "nodule")}, ${figure(volume)} mm³ · ${left || "none"} left to review`;
}

/** @param {string} key @param {Geometry} geometry @param {string | undefined} id @param {AbortSignal} signal @returns {Promise<Page>} */
export async function scanPage(key, geometry, id, signal) {
  const scan = await Scan.open(key, geometry, signal);
  const panes = [2, 1, 0].map((axis) => new Pane(scan, axis, display, signal));
  const [tools, controls] = [toolbox(), displayControls(() => panes)];
  let active = panes[0];
  const grid = h("div", { className: "planes" }, ...panes.map((pane) => pane.element));
  for (const pane of panes) {
    listen(pane, tools.tool, controls.rightButton);
    pane.element.addEventListener("pointerenter", () => {
      active = pane;
    });
    pane.element.append(button("⤢", "Make this the large plane", () => grid.prepend(pane.element), "corner"));
  }

  /** The large plane keeps its zoom, and the small ones show the nodule close up. */
  const go = (/** @type {string} */ chosen) => {
    scan.select(chosen);
    const fieldMm = Math.max(60, 2.5 * (scan.nodule?.longest_mm ?? 0));
    for (const pane of panes) if (scan.nodule?.centre && pane.element !== grid.firstChild) pane.frame(fieldMm);
  };
  const step = (/** @type {number} */ by) => () => {
    const { nodules } = scan.state;
    const at = nodules.findIndex((nodule) => nodule.id === scan.selected);
    if (nodules.length) go(nodules.at(at < 0 ? Math.min(by, 0) : (at + by) % nodules.length)?.id ?? "");
  };
  let deciding = false;
  const decide = async (/** @type {string} */ decision) => {
    if (!scan.nodule?.mask || deciding) return;
    deciding = true;
    const at = scan.state.nodules.indexOf(scan.nodule);
    const saved = await scan.act({ action: "decide", id: scan.selected, decision }, "Saving…");
    deciding = false;
    if (!saved || !decision) return;
    const following = [...scan.state.nodules.slice(at), ...scan.state.nodules].find(waits);
    if (following) return go(following.id);
    const { next, several } = await nextScan(key);
    if (signal.aborted) return;
    if (next) location.hash = scanLink(next);
    else say("Everything is reviewed.", "", several ? ["All scans", () => location.assign("#/cohort")] : undefined);
  };
  const find = async () => {
    finding.disabled = true;
    if (await scan.act({ action: "find" }, "Finding the nodules…")) go(scan.selected);
    finding.disabled = false;
  };
  const travel = (/** @type {string} */ action) => () => scan.act({ action }, "Saving…");
  const finding = button("Find nodules", "Search the whole scan (F)", find, "primary");
  const [undo, redo] = [button("Undo", "Ctrl+Z", travel("undo")), button("Redo", "Ctrl+Y", travel("redo"))];
  const [summary, list] = [h("div", { className: "summary" }), h("ul")];
  const show = () => {
    undo.disabled = !scan.state.canUndo;
    redo.disabled = !scan.state.canRedo;
    fill(summary, h("p", {}, totals(scan)), ...scan.state.notes.map((note) => h("p", { className: "note" }, note)));
    if (document.activeElement instanceof HTMLInputElement && list.contains(document.activeElement)) return;
    fill(list, ...noduleCards(scan, decide, go));
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    const link = scanLink(key, scan.nodule?.id);
    if (!signal.aborted && location.hash !== link) history.replaceState(null, "", link);
  };
  scan.addEventListener("change", show);
  requestAnimationFrame(() => go(id ?? (scan.state.nodules.find(waits) ?? scan.state.nodules[0])?.id ?? ""));
  setTimeout(() => signal.aborted || nextScan(key).catch(complain), 700);

  const title = h(
    "div",
    { className: "title" },
    h("a", { href: "#/cohort" }, "All scans"),
    h("h1", { title: geometry.name }, geometry.name),
  );
  const element = h(
    "main",
    { className: "scan" },
    h("nav", {}, title, finding, tools.element, h("div", { className: "group" }, undo, redo), controls.element),
    grid,
    h("aside", {}, summary, list),
    h("footer", {}, tools.hint, saveStatus(scan), researchOnly()),
  );
  const keys = {
    ...paneKeys(() => active),
    ...tools.keys,
    ...controls.keys,
    a: () => decide("accepted"),
    r: () => decide("rejected"),
    n: step(1),
    p: step(-1),
    f: () => finding.click(),
    delete: () => scan.nodule && scan.act({ action: "delete", id: scan.selected }, "Saving…"),
    escape: () => scan.select(""),
    "ctrl+z": () => undo.click(),
    "ctrl+y": () => redo.click(),
    "ctrl+shift+z": () => redo.click(),
  };
  return { element, keys };
}
