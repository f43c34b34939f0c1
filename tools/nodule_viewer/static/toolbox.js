// The buttons that choose what the left mouse button does, with a line that says how.

import { button, clamp, h } from "./dom.js";
import { navigating } from "./gestures.js";
import { correcting, outlining, painting } from "./tools.js";

const ALWAYS = "Wheel: scroll · Ctrl+wheel: zoom · Shift+drag: pan · Right drag: window";
const brush = { radius: 1.5 };

/** @type {{name: string, key: string, tool: import("./gestures.js").Tool, hint: string}[]} */
const TOOLS = [
  { name: "Point", key: "v", tool: navigating, hint: "Click or drag to move the crosshair." },
  { name: "Outline", key: "o", tool: outlining, hint: "Click a nodule, or drag a box around a mass." },
  { name: "Include", key: "i", tool: correcting(true), hint: "Click what the selected outline misses." },
  { name: "Exclude", key: "x", tool: correcting(false), hint: "Click what the selected outline should leave out." },
  { name: "Brush", key: "b", tool: painting(false, brush), hint: "Paint the selected nodule, or after Esc a new one." },
  { name: "Erase", key: "e", tool: painting(true, brush), hint: "Erase from the selected nodule." },
];

export function toolbox() {
  let current = TOOLS[1];
  const hint = h("span", { className: "hint" });
  const size = h("input", {
    type: "range",
    min: "0.5",
    max: "8",
    step: "0.5",
    ariaLabel: "Brush size",
    title: "Brush size ([ and ])",
  });
  const choose = (/** @type {typeof current} */ chosen) => {
    current = chosen;
    buttons.forEach((element, n) => {
      element.ariaPressed = String(TOOLS[n] === chosen);
    });
    size.hidden = !chosen.tool.hover;
    size.value = String(brush.radius);
    hint.textContent = `${chosen.hint}${chosen.tool.hover ? ` ${2 * brush.radius} mm wide.` : ""}  ${ALWAYS}`;
  };
  const resize = (/** @type {number} */ radius) => {
    brush.radius = clamp(radius, 0.5, 8);
    choose(current);
  };
  size.addEventListener("input", () => resize(Number(size.value)));
  size.addEventListener("change", () => size.blur());
  const buttons = TOOLS.map((one) => button(one.name, `${one.hint} (${one.key.toUpperCase()})`, () => choose(one)));
  choose(current);
  return {
    element: h("div", { className: "group joined" }, ...buttons),
    hint: h("div", { className: "group" }, size, hint),
    tool: () => current.tool,
    keys: {
      ...Object.fromEntries(TOOLS.map((one) => [one.key, () => choose(one)])),
      "[": () => resize(brush.radius - 0.5),
      "]": () => resize(brush.radius + 0.5),
    },
  };
}
