// The editor's kinds of control. Each keeps its state as one text, so that drafts can store and compare it.

import { h } from "../core/dom.js";
import { isObject } from "../core/json.js";
import { field, input, parseJson, parseObject, select } from "../ui/actions.js";

/**
 * `read` gives undefined if it is empty.
 * @typedef {{box: HTMLElement, element: HTMLElement, get: () => string, set: (state: string) => void, read: () => unknown}} Control
 * @typedef {{hint?: string, example?: string, readonly?: boolean}} Wording
 * @typedef {(label: string, original: any, wording: Wording) => Control} Kind
 */

/** @param {unknown} value */
export const blank = (value) =>
  value === null || value === undefined || (typeof value === "object" && !Object.keys(value).length);

/** What is not a number goes as it is, for the server to refuse by name. @param {string} text */
const numberIn = (text) => (/^[+-]?\d+$/.test(text) ? Number(text) : text);

/** @param {string} text */
const namesIn = (text) => text.split(/[\s,]+/).filter(Boolean);

/**
 * @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} element @param {string} label @param {Wording} wording
 * @param {(text: string, label: string) => unknown} read @returns {Control}
 */
const single = (element, label, { hint }, read) => ({
  box: field(label, element, hint),
  element,
  get: () => element.value,
  set: (state) => (element.value = state),
  read: () => (element.value.trim() ? read(element.value.trim(), label) : undefined),
});

/**
 * @param {(value: any) => string} show @param {(text: string, label: string) => unknown} read @param {number} [rows]
 * @returns {Kind}
 */
const typed = (show, read, rows) => (label, original, wording) => {
  const shown = original === undefined || original === null ? "" : show(original);
  const element = rows
    ? h("textarea", { rows, placeholder: wording.example, spellcheck: "false" }, shown)
    : input({ value: shown, placeholder: wording.example, readonly: wording.readonly });
  return single(element, label, wording, read);
};

/** @param {unknown} value */
const indented = (value) => JSON.stringify(value, null, 2);

export const text = typed(String, (written) => written);
export const integer = typed(String, numberIn);
export const names = typed((value) => value.join(", "), namesIn);
/** A list of one is a join, and stays one. @type {Kind} */
export const parents = (label, original, wording) =>
  typed(
    (value) => [value].flat().join(", "),
    (written) => (Array.isArray(original) || /[\s,]/.test(written) ? namesIn(written) : written),
  )(label, original, wording);
export const object = typed(
  (value) => (blank(value) ? "" : indented(value)),
  (written, label) => parseObject(label, written),
  3,
);
export const anyJson = typed(indented, (written, label) => parseJson(label, written), 3);
export const command = typed(
  (value) => (Array.isArray(value) ? JSON.stringify(value) : value),
  (written, label) => (/^\[\s*"/.test(written) ? parseJson(label, written) : written),
  2,
);
export const throttle = typed(
  (value) => (isObject(value) ? `${value.limit}/${value.per}` : value),
  (written) => {
    const [limit, per] = written.split("/").map((part) => part.trim());
    return per === undefined ? written : { limit: numberIn(limit), per };
  },
);

/** @param {(string | boolean)[]} values @param {string} [none] The label of no choice. @returns {Kind} */
export const choice =
  (values, none = "Default") =>
  (label, original, wording) => {
    const all = [...new Set([...values, ...(blank(original) ? [] : [original])])];
    const labels = all.map((each) => [String(each), each === true ? "Yes" : each === false ? "No" : each]);
    const element = select({ "": none, ...Object.fromEntries(labels) }, String(original ?? ""));
    return single(element, label, wording, (chosen) => all.find((each) => String(each) === chosen));
  };

/** A value as a control shows it: whether it is text or names a secret, and the text or the name. @param {any} value */
const partsOf = (value) =>
  isObject(value) ? ["secret", value.secret] : ["text", typeof value === "string" ? value : JSON.stringify(value)];

/** @param {string} kind @param {string} written */
const valueOf = (kind, written) => (kind === "secret" ? { secret: written.trim() } : written);

/** @param {string} label @param {string[]} parts @param {boolean} withSecrets */
function valueControls(label, [kind, written], withSecrets) {
  const suggest = () => box.setAttribute("list", kinds.value === "secret" ? "secret-names" : "");
  const kinds = select({ text: "Text", secret: "Secret" }, kind, {
    "aria-label": `${label}: kind`,
    hidden: !withSecrets,
    oninput: suggest,
  });
  const box = input({ value: written, "aria-label": label });
  suggest();
  return /** @type {const} */ ([kinds, box]);
}

/** Text, or the name of a secret. @type {Kind} */
export function textOrSecret(label, original) {
  const [kinds, box] = valueControls(label, partsOf(original ?? ""), true);
  return {
    box: h("fieldset", null, h("legend", null, label), h("div", { class: "pair" }, kinds, box)),
    element: box,
    get: () => JSON.stringify([kinds.value, box.value]),
    set: (state) => ([kinds.value, box.value] = JSON.parse(state)),
    read: () => (box.value ? valueOf(kinds.value, box.value) : undefined),
  };
}

/** Rows of a name and a value. @param {string} noun @param {{secrets?: boolean, integers?: boolean, suggestions?: string}} [options] @returns {Kind} */
export const pairs =
  (noun, { secrets = false, integers = false, suggestions } = {}) =>
  (label, original, { hint }) => {
    const rows = h("div");
    const changed = () => rows.dispatchEvent(new Event("input", { bubbles: true }));
    /** @param {string[]} state */
    function addRow([name, ...parts]) {
      const onclick = () => (row.remove(), add.focus(), changed());
      const row = h(
        "div",
        { class: "pair" },
        input({ value: name, "aria-label": `${noun} name`, placeholder: "Name", list: suggestions }),
        ...valueControls(`${noun} value`, parts, secrets),
        h(
          "button",
          { type: "button", class: "button", "aria-label": `Remove this ${noun.toLowerCase()}`, onclick },
          "×",
        ),
      );
      return rows.appendChild(row);
    }
    /** @param {Element} row */
    const stateOf = (row) => [...row.querySelectorAll("input, select")].map((each) => /** @type {Json} */ (each).value);
    const onclick = () => addRow(["", "text", ""]).querySelector("input")?.focus();
    const add = h("button", { type: "button", class: "plain", onclick }, `Add a ${noun.toLowerCase()}`);
    // A row that was not touched keeps its value exactly, be it a number or several lines.
    const untouched = new Map(
      Object.entries(original ?? {}).map(([name, value]) => [
        JSON.stringify(stateOf(addRow([name, ...partsOf(value)]))),
        value,
      ]),
    );
    function read() {
      const found = new Map();
      for (const state of [...rows.children].map(stateOf)) {
        const [name, kind, written] = [state[0].trim(), state[1], state[2]];
        if (!name && !written) continue;
        if (!name || found.has(name))
          throw new Error(`${label}: ${name ? `${name} is given twice` : "a row has no name"}`);
        const value = integers ? numberIn(written.trim()) : valueOf(kind, written);
        found.set(name, untouched.get(JSON.stringify(state)) ?? value);
      }
      return found.size ? Object.fromEntries(found) : undefined;
    }
    const box = h("fieldset", { class: "field" }, h("legend", null, label), rows, add, hint && h("small", null, hint));
    return {
      box,
      element: box,
      get: () => JSON.stringify([...rows.children].map(stateOf)),
      set: (state) => (rows.replaceChildren(), JSON.parse(state).forEach(addRow)),
      read,
    };
  };
