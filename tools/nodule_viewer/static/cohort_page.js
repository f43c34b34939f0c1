// The table of all scans and nodules.

import { badge, button, count, figure, fill, h, menu, researchOnly, sentence } from "./dom.js";
import { badges } from "./nodule_list.js";
import { scanLink, setOrder, waits } from "./review.js";

/** @typedef {{scan: Summary, nodule?: Brief}} Row */

const ROWS_AT_ONCE = 60;
const compareText = new Intl.Collator("en", { numeric: true }).compare;

/** Lower is more doubtful. @param {Row} row */
function certainty({ scan, nodule }) {
  if (!nodule) return scan.error ? -1 : 4;
  return waits(nodule) ? (nodule.status === "ok" ? 2 : 0) + (nodule.score ?? 1) : 5;
}

/** @type {Record<string, (row: Row) => string | number | null | undefined>} */
const COLUMNS = {
  Scan: (row) => row.scan.name,
  Nodule: (row) => row.nodule?.id,
  Status: certainty,
  "Volume, mm³": (row) => row.nodule?.volume_mm3,
  "Diameter, mm": (row) => row.nodule?.mean_diameter_mm,
  Type: (row) => row.nodule?.type,
  Side: (row) => row.nodule?.side,
  Score: (row) => row.nodule?.score,
};

/** @type {Record<string, (row: Row) => unknown>} */
const FILTERS = {
  Everything: () => true,
  "Left to review": ({ nodule }) => nodule && waits(nodule),
  Doubtful: ({ nodule }) => nodule && waits(nodule) && nodule.status === "review",
  Accepted: ({ nodule }) => nodule?.decision === "accepted",
  Rejected: ({ nodule }) => nodule?.decision === "rejected",
  "No nodules": ({ nodule }) => !nodule,
};

/** It lasts while the user looks at a scan and comes back. */
const view = { column: "Status", direction: 1, filter: "Everything", text: "" };

/** @param {Row[]} rows */
function chosen(rows) {
  const [value, words] = [COLUMNS[view.column], view.text.toLowerCase().split(/\s+/)];
  const matches = (/** @type {Row} */ { scan, nodule }) => {
    const text = [scan.name, nodule?.id, nodule?.type, nodule?.side, nodule?.note].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return rows
    .filter((row) => FILTERS[view.filter](row) && matches(row))
    .sort((first, second) => {
      const [a, b] = [value(first) ?? null, value(second) ?? null];
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      return view.direction * (typeof a === "number" && typeof b === "number" ? a - b : compareText(`${a}`, `${b}`));
    });
}

/** @param {Row} row @param {string | undefined} course */
function tableRow({ scan, nodule }, course) {
  const link = scanLink(scan.key, nodule?.id);
  const picture =
    nodule && h("img", { src: `api/scans/${scan.key}/pictures/${nodule.value}.svg`, alt: "", loading: "lazy" });
  const status = nodule ? badges(nodule) : [badge(scan.error ? "error" : scan.searched ? "no findings" : "no nodules")];
  const cells = [
    [picture],
    [
      h("a", { href: link }, scan.name),
      course && h("a", { href: `#/patient/${course}`, className: "aside" }, "Follow-up"),
    ],
    [nodule?.id],
    status.length ? status : [badge("ok")],
    [figure(nodule?.volume_mm3)],
    [figure(nodule?.mean_diameter_mm, 1)],
    [nodule?.type],
    [nodule?.side],
    [figure(nodule?.score, 2)],
    [sentence(nodule?.note ?? scan.error)],
  ];
  const element = h("tr", { className: nodule?.decision ?? "" }, ...cells.map((children) => h("td", {}, ...children)));
  element.addEventListener("click", (event) => event.target instanceof HTMLAnchorElement || location.assign(link));
  return element;
}

/** @param {Cohort} cohort @returns {Page} */
export function cohortPage(cohort) {
  /** @type {Row[]} */
  const rows = cohort.scans.flatMap((scan) =>
    scan.nodules.length ? scan.nodules.map((nodule) => ({ scan, nodule })) : [{ scan }],
  );
  const courses = new Map(cohort.courses.flatMap((course) => course.scans.map((name) => [name, course.name])));
  const [head, body, end] = [h("tr"), h("tbody"), h("p", { className: "quiet" })];
  let shown = rows;
  const more = () => {
    const next = shown.slice(body.children.length, body.children.length + ROWS_AT_ONCE);
    body.append(...next.map((row) => tableRow(row, courses.get(row.scan.name))));
    end.textContent = shown.length
      ? `${figure(body.children.length)} of ${figure(shown.length)} rows`
      : "No row matches.";
  };
  const show = (/** @type {Partial<typeof view>} */ change) => {
    Object.assign(view, change);
    shown = chosen(rows);
    setOrder(shown.map((row) => row.scan.key));
    const titles = Object.keys(COLUMNS).map((column) => {
      const sorted = column === view.column;
      const sort = () => show({ column, direction: sorted ? -view.direction : 1 });
      return h("th", {}, button(column + (sorted ? ` ${view.direction > 0 ? "▲" : "▼"}` : ""), "Sort", sort));
    });
    fill(head, h("th"), ...titles, h("th", {}, "Reason"));
    fill(body);
    more();
  };
  new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && more()).observe(end);
  const search = h("input", {
    type: "search",
    placeholder: "Filter by text",
    ariaLabel: "Filter by text",
    value: view.text,
  });
  search.addEventListener("input", () => show({ text: search.value }));
  const start = () => {
    const first = shown.find(FILTERS["Left to review"]);
    if (first) location.assign(scanLink(first.scan.key, first.nodule?.id));
  };
  const kept = rows.filter(
    ({ nodule }) => nodule && nodule.volume_mm3 !== null && nodule.decision !== "rejected",
  ).length;
  const left = rows.filter(FILTERS["Left to review"]).length;
  const counts = `${count(cohort.scans.length, "scan")} · ${count(kept, "nodule")} · ${figure(left)} left to review`;
  const filters = menu(
    "Show",
    Object.keys(FILTERS).map((name) => [name, name]),
    view.filter,
    (filter) => show({ filter }),
  );
  const review = Object.assign(button("Review", "Open the first that is left (Enter)", start, "primary"), {
    disabled: !left,
  });
  show({});
  const table = h("div", { className: "table" }, h("table", {}, h("thead", {}, head), body), end);
  const bar = h(
    "nav",
    {},
    h("div", { className: "title" }, h("h1", {}, counts)),
    search,
    filters,
    review,
    researchOnly(),
  );
  return { element: h("main", { className: "cohort" }, bar, table), keys: { enter: start } };
}
