// The pages that ask for something before a scan can be shown.

import { busy, call, complain } from "./api.js";
import { button, h } from "./dom.js";
import { badges, measurements } from "./nodule_list.js";
import { scanLink } from "./review.js";

/** @param {string} title @param {Child[]} children @returns {Page} */
export function question(title, ...children) {
  return {
    element: h(
      "main",
      { className: "question" },
      h("a", { href: "#/cohort" }, "All scans"),
      h("h1", {}, title),
      ...children,
    ),
  };
}

/** @param {string} key @param {string} name @param {[string, string][]} options */
export function seriesPage(key, name, options) {
  const choose = async (/** @type {string} */ label) =>
    location.assign(scanLink(await call(`scans/${key}/series`, label)));
  const choices = options.map(([label, text]) =>
    button(`Series ${label}: ${text}`, "", () => choose(label).catch(complain)),
  );
  return question(
    name,
    h("p", {}, "This folder holds several series. Which one?"),
    h("div", { className: "choices" }, ...choices),
  );
}

/** @param {string} key @param {string} name @param {Nodule[]} nodules */
export function missingPage(key, name, nodules) {
  const path = h("input", {
    ariaLabel: "The scan's path",
    placeholder: "The scan, or the folder that holds it",
    required: true,
  });
  const form = h("form", { className: "group" }, path, h("button", { className: "primary" }, "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const found = () => dispatchEvent(new HashChangeEvent("hashchange"));
    busy("Reading the scan…", call(`scans/${key}/place`, path.value)).then(found, complain);
  });
  const cards = nodules.map((nodule) =>
    h(
      "li",
      { className: "card pictured" },
      h("img", { src: `api/scans/${key}/pictures/${nodule.value}.svg`, alt: "", loading: "lazy" }),
      h("div", {}, h("header", {}, h("h3", {}, nodule.id), ...badges(nodule)), ...measurements(nodule, true)),
    ),
  );
  return question(
    name,
    h("p", {}, "The scan is not where it was. To look at it or change this result, say where it is now."),
    form,
    h("ul", {}, ...cards),
  );
}
