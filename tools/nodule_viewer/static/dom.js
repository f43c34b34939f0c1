// Building elements. A string always becomes text, never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

/**
 * @template {HTMLElement} Element
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return element;
}

/** @param {string} label @param {string} title @param {() => unknown} action */
export function button(label, title, action, className = "") {
  const element = h("button", { type: "button", title, className }, label);
  element.addEventListener("click", (event) => {
    event.stopPropagation();
    action();
  });
  return element;
}

/** @param {string} label @param {[string, string][]} options @param {string} value @param {(value: string) => void} onChange */
export function menu(label, options, value, onChange) {
  const element = h("select", { ariaLabel: label, title: label });
  element.append(...options.map(([key, text]) => h("option", { value: key, selected: key === value }, text)));
  element.addEventListener("change", () => {
    onChange(element.value);
    element.blur();
  });
  return element;
}

/** @param {string} text */
export function badge(text) {
  return h("span", { className: `badge ${text.replace(/\W/g, "-")}` }, text);
}

/** @param {number | null | undefined} value */
export function figure(value, digits = 0) {
  if (value === null || value === undefined) return "–";
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

/** @param {number} number @param {string} thing */
export function count(number, thing) {
  return `${figure(number)} ${thing}${number === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function sentence(text) {
  return text && `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;
}

/** @param {number} value @param {number} low @param {number} high */
export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

export function researchOnly() {
  return h("span", { className: "research" }, "Research use only");
}
