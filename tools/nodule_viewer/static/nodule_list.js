// The list of a scan's nodules.

import { badge, button, figure, h, sentence } from "./dom.js";

/** @param {Brief} nodule */
export function badges(nodule) {
  const origin = { edit: "edited", import: "imported" }[nodule.made_by];
  return [nodule.decision || (nodule.status === "ok" ? "" : nodule.status), origin].flatMap((text) =>
    text ? [badge(text)] : [],
  );
}

/** @param {Nodule} nodule @param {boolean} whole */
export function measurements(nodule, whole) {
  if (nodule.volume_mm3 === null) return [h("p", { className: "note" }, sentence(nodule.note))];
  const kind = [nodule.type, nodule.calcified === "yes" && "calcified"].filter(Boolean).join(", ");
  const place = [nodule.side, nodule.lung_third && `${nodule.lung_third} third`].filter(Boolean).join(" ");
  const more = [
    `${figure(nodule.longest_mm, 1)} mm in any direction`,
    nodule.type === "part solid" && `solid part ${figure(nodule.solid_diameter_mm, 1)} mm`,
    `${figure(nodule.mean_hu)} HU`,
    nodule.pleura_mm !== null && (nodule.pleura_mm ? `${nodule.pleura_mm} mm from the pleura` : "on the pleura"),
    nodule.score !== null && `score ${figure(nodule.score, 2)}`,
  ];
  const size = `${figure(nodule.long_axis_mm, 1)} × ${figure(nodule.short_axis_mm, 1)} mm`;
  return [
    h("p", {}, h("b", {}, `${figure(nodule.volume_mm3)} mm³`), ` · ${size}`),
    h(
      "p",
      { className: "quiet" },
      [kind, place, nodule.image_number && `image ${nodule.image_number}`].filter(Boolean).join(" · "),
    ),
    whole && h("p", { className: "quiet" }, more.filter(Boolean).join(" · ")),
    nodule.note && h("p", { className: "note" }, sentence(nodule.note)),
  ];
}

/** @param {import("./scan.js").Scan} scan @param {Nodule} nodule @param {(decision: string) => void} decide */
function editable(scan, nodule, decide) {
  const name = h("input", { value: nodule.id, ariaLabel: "Name", title: "Type a name", maxLength: 80 });
  name.addEventListener("change", () => scan.act({ action: "rename", id: nodule.id, name: name.value }, "Saving…"));
  name.addEventListener("keydown", (event) => {
    if (event.key === "Escape") name.value = nodule.id;
    if (event.key === "Enter" || event.key === "Escape") name.blur();
  });
  const choice = (/** @type {string} */ label, /** @type {string} */ decision) => {
    const made = nodule.decision === decision;
    const title = made ? "Take this decision back" : `${label}, and go to the next (${label[0]})`;
    return Object.assign(
      button(label, title, () => decide(made ? "" : decision), decision),
      { ariaPressed: String(made) },
    );
  };
  const remove = button("Delete", "Remove it from the result (Delete)", () =>
    scan.act({ action: "delete", id: nodule.id }, "Saving…"),
  );
  const choices = nodule.mask ? [choice("Accept", "accepted"), choice("Reject", "rejected")] : [];
  return { name, buttons: h("div", { className: "group" }, ...choices, remove) };
}

/** @param {import("./scan.js").Scan} scan @param {(decision: string) => void} decide @param {(id: string) => void} go */
export function noduleCards(scan, decide, go) {
  return scan.state.nodules.map((nodule) => {
    const own = nodule.id === scan.selected ? editable(scan, nodule, decide) : undefined;
    const head = h("header", {}, own?.name ?? h("h3", {}, nodule.id), ...badges(nodule));
    const card = h("li", { className: `card ${nodule.decision}`, ariaCurrent: String(Boolean(own)) }, head);
    card.append(h("div", {}, ...measurements(nodule, Boolean(own)), own?.buttons));
    card.addEventListener("click", (event) => event.target !== own?.name && go(nodule.id));
    return card;
  });
}
