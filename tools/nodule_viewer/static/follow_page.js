// Two of a patient's scans side by side, which scroll together at the matched position.

import { busy, call, complain, say } from "./api.js";
import { display, displayControls } from "./controls.js";
import { badge, button, figure, fill, h, menu, researchOnly, sentence } from "./dom.js";
import { listen, navigating, paneKeys } from "./gestures.js";
import { Pane, PLANE_NAMES } from "./pane.js";
import { question } from "./questions.js";
import { scanLink } from "./review.js";
import { Scan } from "./scan.js";
import { saveStatus } from "./scan_page.js";

/** @param {Change} row */
function describe(row) {
  const percent = row.volume_change_percent;
  const change = percent === null ? "" : ` (${percent > 0 ? "+" : ""}${figure(percent)}%)`;
  const [time, low, high] = [row.doubling_time_days, row.doubling_time_low_days, row.doubling_time_high_days].map(
    (days) => figure(days),
  );
  return [
    h("p", {}, `${figure(row.volume_before_mm3)} → ${figure(row.volume_after_mm3)} mm³${change}`),
    row.doubling_time_days ? h("p", { className: "quiet" }, `Doubling time ${time} days (${low} to ${high})`) : null,
  ];
}

/**
 * Moving in either scan moves the other. Returns what ties the two to the places that they are at now.
 * @param {string} course @param {number} first @param {Pane[]} panes
 */
function link(course, first, panes) {
  const offsets = panes.map(() => [0, 0, 0]);
  /** @returns {Promise<Voxel>} */
  const carry = (/** @type {number} */ side) => {
    const [i, j, k] = panes[side].scan.cursor;
    return call(`courses/${course}/carry/${first + side}/${first + 1 - side}?i=${i}&j=${j}&k=${k}`);
  };
  let [following, turn] = [false, 0];
  panes.forEach((pane, side) => {
    pane.scan.addEventListener("move", async (event) => {
      const mine = following ? turn : ++turn;
      if (following || /** @type {CustomEvent} */ (event).detail) return;
      const voxel = await carry(side).catch(complain);
      if (!voxel || mine !== turn) return;
      following = true;
      panes[1 - side].scan.moveTo(voxel.map((index, axis) => index + offsets[side][axis]));
      following = false;
    });
  });
  return async (/** @type {boolean[]} */ placed) => {
    const cursors = panes.map((pane) => pane.scan.cursor);
    const carried = await Promise.all([carry(0), carry(1)]);
    for (const side of [0, 1]) {
      offsets[side] = carried[side].map((index, axis) => (placed.every(Boolean) ? cursors[1 - side][axis] - index : 0));
      if (!placed[1 - side]) panes[1 - side].scan.moveTo(carried[side], true);
    }
  };
}

/** @param {string} course @param {number} first the earlier of the two visits @param {number} axis @param {AbortSignal} signal @returns {Promise<Page>} */
export async function followPage(course, first, axis, signal) {
  /** @type {FollowUp} */
  let followUp = await call(`courses/${course}`);
  const visits = followUp.visits.slice(first, first + 2);
  /** @type {Opened[]} */
  const opened = await busy("Reading the scans…", Promise.all(visits.map((visit) => call(`scans/${visit.key}`))));
  const lost = visits[opened.findIndex((one) => one.kind !== "open")];
  if (lost)
    return question(
      lost.name,
      h("p", {}, "This scan is not where it was. ", h("a", { href: scanLink(lost.key) }, "Say where it is.")),
    );
  const scans = await Promise.all(
    visits.map((visit, n) => Scan.open(visit.key, /** @type {Geometry} */ (opened[n]), signal)),
  );
  const panes = scans.map((scan) => new Pane(scan, axis, display, signal));
  const [controls, tie, list] = [displayControls(() => panes), link(course, first, panes), h("ul")];
  let [active, selected, fixing] = [panes[0], /** @type {Followed | undefined} */ (undefined), false];
  const rowOf = (/** @type {Followed} */ nodule) => nodule.rows.find((row) => row.before === visits[0].name);

  const go = async (/** @type {Followed | undefined} */ nodule, zoom = true) => {
    selected = nodule;
    for (const [side, scan] of scans.entries()) scan.select(nodule?.ids[first + side] ?? "");
    show();
    if (!nodule) return;
    await tie(scans.map((scan) => Boolean(scan.nodule?.centre)));
    const fieldMm = Math.max(110, ...scans.map((scan) => 3 * (scan.nodule?.longest_mm ?? 0)));
    if (zoom) for (const pane of panes) pane.frame(fieldMm);
  };
  const match = (/** @type {number} */ side, /** @type {Voxel | null} */ voxel) => {
    fixing = false;
    if (selected) scans[side].act({ action: "match", id: selected.id, track: selected.track, voxel });
  };
  const fix = () => {
    fixing = true;
    say(`Click nodule ${selected?.id} where it really is, in the scan whose match is wrong.`);
  };
  const card = (/** @type {Followed} */ nodule, /** @type {number} */ number) => {
    const [row, open] = [rowOf(nodule), nodule === selected];
    if (!row) return null;
    const element = h("li", { className: "card", ariaCurrent: String(open) });
    element.addEventListener("click", () => go(nodule).catch(complain));
    const untracked = "It was outlined after the tracking. Run `nodules track` again to follow it.";
    const choices = [
      button("Fix the match", "Then click the nodule", fix),
      button("It is gone", "It is not in the later scan", () => match(1, null)),
    ];
    const revision = encodeURIComponent(scans.map((scan) => scan.state.revision).join());
    return fill(
      element,
      h("header", {}, h("h3", {}, nodule.id), badge(row.verdict), row.status === "review" && badge("review")),
      ...describe(row),
      open && row.note && h("p", { className: "note" }, sentence(row.note)),
      open &&
        h("img", {
          className: "plot",
          src: `api/courses/${course}/plots/${number}.svg?${revision}`,
          alt: "Volume over time",
        }),
      open && (nodule.track ? h("div", { className: "group" }, ...choices) : h("p", { className: "note" }, untracked)),
    );
  };
  const show = () => {
    fill(list, ...followUp.nodules.map(card));
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  };
  const columns = panes.map((pane, side) => {
    /** @type {import("./gestures.js").Tool} */
    const matching = { press: (_, point) => ({ end: () => match(side, pane.toVoxel(point)) }) };
    listen(pane, () => (fixing ? matching : navigating), controls.rightButton);
    pane.element.addEventListener("pointerenter", () => {
      active = pane;
    });
    const undo = button("Undo", "Undo the last change to this scan", () =>
      pane.scan.act({ action: "undo" }, "Saving…"),
    );
    let known = pane.scan.state.nodules;
    undo.disabled = !pane.scan.state.canUndo;
    pane.scan.addEventListener("change", async () => {
      if (known === pane.scan.state.nodules) return;
      const moved = JSON.stringify(known) !== JSON.stringify(pane.scan.state.nodules);
      known = pane.scan.state.nodules;
      undo.disabled = !pane.scan.state.canUndo;
      if (!moved) return;
      followUp = await call(`courses/${course}`);
      await go(
        followUp.nodules.find((nodule) => nodule.track === selected?.track),
        false,
      );
    });
    const title = h(
      "a",
      { href: scanLink(visits[side].key), title: "Open this scan, to correct its outlines" },
      visits[side].name,
    );
    return h(
      "section",
      {},
      h("header", {}, h("b", {}, `Day ${figure(visits[side].day)}`), title, saveStatus(pane.scan), undo),
      pane.element,
    );
  });
  const step = (/** @type {number} */ by) => () => {
    const nodules = followUp.nodules.filter(rowOf);
    go(nodules.at(((selected ? nodules.indexOf(selected) : -1) + by) % nodules.length)).catch(complain);
  };
  requestAnimationFrame(step(1));

  const turnTo = (/** @type {string | number} */ visit, /** @type {string | number} */ plane) =>
    location.assign(`#/patient/${course}/${visit}/${plane}`);
  const intervals = followUp.visits
    .slice(1)
    .map((visit, n) => /** @type {[string, string]} */ ([`${n}`, `Day ${followUp.visits[n].day} to ${visit.day}`]));
  const element = h(
    "main",
    { className: "scan" },
    h(
      "nav",
      {},
      h(
        "div",
        { className: "title" },
        h("a", { href: "#/cohort" }, "All scans"),
        h("h1", {}, `Follow-up ${followUp.patient}`),
      ),
      menu("Interval", intervals, `${first}`, (visit) => turnTo(visit, axis)),
      menu(
        "Plane",
        PLANE_NAMES.map((name, n) => [`${n}`, name]),
        `${axis}`,
        (plane) => turnTo(first, plane),
      ),
      controls.element,
    ),
    h("div", { className: "pair" }, ...columns),
    h(
      "aside",
      {},
      h("div", { className: "summary" }, ...followUp.notes.map((note) => h("p", { className: "note" }, note))),
      list,
    ),
    h(
      "footer",
      {},
      h(
        "div",
        { className: "group hint" },
        "Wheel: scroll both · Click: the same place in both · N, P: next and previous nodule",
      ),
      researchOnly(),
    ),
  );
  const cancel = () => {
    fixing = false;
  };
  return { element, keys: { ...paneKeys(() => active), ...controls.keys, n: step(1), p: step(-1), escape: cancel } };
}
