// Talking to the server, and telling the user what is going on.

import { button, fill, h, sentence } from "./dom.js";

export class Refusal extends Error {}

const progress = /** @type {HTMLElement} */ (document.getElementById("progress"));
const message = /** @type {HTMLElement} */ (document.getElementById("message"));
/** @type {Set<{label: string}>} */
const running = new Set();

/** @param {string} path @param {unknown} [body] */
export async function request(path, body) {
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("the viewer's server does not answer: start `nodules view` again, and open its new address");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({ error: `the server refused this (${response.status})` }));
  throw new (reply.refused ? Refusal : Error)(reply.error);
}

/** @param {string} path @param {unknown} [body] */
export async function call(path, body) {
  return (await request(path, body)).json();
}

function showProgress() {
  progress.hidden = running.size === 0;
  progress.textContent = [...running].at(-1)?.label ?? "";
}

/**
 * Shows the label if the work takes long enough to notice.
 * @template T @param {string} label @param {Promise<T>} work
 */
export async function busy(label, work) {
  const task = { label };
  const timer = setTimeout(() => {
    running.add(task);
    showProgress();
  }, 300);
  try {
    return await work;
  } finally {
    clearTimeout(timer);
    running.delete(task);
    showProgress();
  }
}

/** @param {string} text @param {string} [kind] @param {[string, () => unknown]} [offer] */
export function say(text, kind = "", offer = undefined) {
  const accept = () => {
    hush();
    offer?.[1]();
  };
  fill(message, h("span", {}, text), offer && button(offer[0], "", accept, "primary"), button("×", "Close", hush));
  message.className = kind;
  message.hidden = false;
}

export function hush() {
  message.hidden = true;
}

/** @param {unknown} error */
export function complain(error, prefix = "") {
  say(prefix + sentence(error instanceof Error ? error.message : String(error)), "error");
}
