// Buttons, fields, dialogs and toasts.

import { messageOf } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { isObject, readExactJson } from "../core/json.js";
import { pageSignal } from "../core/live.js";
import { shielded } from "../core/pointer.js";
import { refresh } from "../core/refresh.js";
import { may } from "../core/session.js";
import { icon } from "./icons.js";
import { notice, row } from "./parts.js";

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {Child} message @param {Tone} [tone] */
export function toast(message, tone = "good") {
  const shown = toasts.appendChild(notice(tone, message));
  setTimeout(() => shown.remove(), tone === "bad" ? 12_000 : 6000);
}

addEventListener("onbeat:replayed", () => toast("Your earlier try had gone through, so it was not repeated.", "info"));

/**
 * Nothing, if the user lacks the role. It is busy until the action ends; then the page reloads, or the error is shown.
 * @param {string} label @param {() => unknown} action
 * @param {{role?: Role, kind?: "primary" | "danger", icon?: string}} [options]
 */
export function button(label, action, options = {}) {
  /** @param {{currentTarget: HTMLElement}} event */
  async function onclick({ currentTarget: element }) {
    if (element.ariaBusy) return;
    // Not `disabled`, which would drop the focus.
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    element.ariaBusy = null;
    refresh();
  }
  const attributes = { type: "button", class: `button ${options.kind ?? ""}`, onclick };
  return may(options.role ?? "viewer") && h("button", attributes, options.icon && icon(options.icon), label);
}

let fields = 0;

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export function field(label, control, hint) {
  control.id ||= `field-${(fields += 1)}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, help);
}

/** @param {Json} attributes */
export const input = (attributes) => h("input", { autocomplete: "off", spellcheck: "false", ...attributes });

/** @param {Record<string, string>} choices Values and their labels. @param {string} value @param {Json} [attributes] */
export function select(choices, value, attributes = {}) {
  const options = Object.entries(choices).map(([each, label]) =>
    h("option", { value: each, selected: each === value }, label),
  );
  return h("select", attributes, options);
}

/** @param {HTMLFormElement} form */
export const valuesOf = (form) => /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));

/** Throws an error that names the field. @param {string} label @param {string} text */
export function parseJson(label, text) {
  try {
    return readExactJson(text);
  } catch (error) {
    throw new Error(`${label}: ${messageOf(error)}`);
  }
}

/** @param {string} label @param {string} text @returns {Json} */
export function parseObject(label, text) {
  const value = parseJson(label, text.trim() || "{}");
  if (!isObject(value)) throw new Error(`${label}: must be a JSON object`);
  return value;
}

/**
 * A modal form. It stays open, showing the error, if `submit` throws. Without `submit` it only informs.
 * It cannot be left while it is being submitted. A `lasting` one stays when the user goes to another page.
 * @param {{title: string, body?: Child, confirm?: string, danger?: boolean, lasting?: boolean, submit?: (values: Record<string, string>) => unknown}} options
 * @returns {Promise<boolean>} Whether it was submitted.
 */
export function dialog({ title, body, confirm = "OK", danger = false, lasting = false, submit }) {
  const [page, closed] = [pageSignal(), new AbortController()];
  const problem = h("div", { role: "alert" });
  const accept = h("button", { class: `button ${danger ? "danger" : "primary"}` }, confirm);
  const close = (outcome = "") => accept.ariaBusy || shielded(() => box.close(outcome));
  const dismiss = h("button", { type: "button", class: "button", onclick: () => close() }, submit ? "Back" : "Close");
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (accept.ariaBusy) return;
    accept.ariaBusy = dismiss.ariaDisabled = "true";
    let done = false;
    try {
      await submit?.(valuesOf(form));
      done = true;
    } catch (error) {
      if (page.aborted) toast(messageOf(error), "bad");
      patch(problem, notice("bad", messageOf(error)));
    }
    accept.ariaBusy = dismiss.ariaDisabled = null;
    // It belongs to the page that was left, which may be another tenant's.
    if (done || page.aborted) close(done ? "done" : "");
  }
  const form = h(
    "form",
    { class: "stack", onsubmit },
    h("h2", null, title),
    body,
    problem,
    row(dismiss, submit && accept),
  );
  const box = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  box.showModal();
  const { signal } = closed;
  if (!lasting) page.addEventListener("abort", () => close(), { signal });
  addEventListener("beforeunload", (event) => (lasting || accept.ariaBusy) && event.preventDefault(), { signal });
  return new Promise((resolve) =>
    box.addEventListener("close", () => {
      // A browser lets no page refuse Escape twice.
      if (accept.ariaBusy) return box.showModal();
      closed.abort();
      box.remove();
      resolve(box.returnValue === "done");
    }),
  );
}

/** Shows a secret that the API gives only once. @param {string} title @param {string | null} secret @param {string} otherwise */
export const showOnce = (title, secret, otherwise) =>
  dialog({
    title,
    lasting: true,
    body: secret
      ? [notice("warn", "Copy it now. It cannot be shown again."), h("p", null, copyable(secret))]
      : notice("warn", `It was in the reply that was lost, and cannot be shown again. ${otherwise}`),
  });

/** @param {string} text */
export function copyable(text) {
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => toast("Copied."),
      () => toast("The browser refused to copy.", "bad"),
    );
  // Browsers have no clipboard over plain http, but for loopback.
  return [
    h("code", { class: "whole" }, text),
    isSecureContext && h("button", { type: "button", class: "plain", onclick: copy }, "Copy"),
  ];
}
