// The pieces that pages are made of.

import { href } from "../core/address.js";
import { h } from "../core/dom.js";
import { number, words } from "../core/format.js";
import { icon } from "./icons.js";

/** @param {string} title @param {Child} [about] @param {...Child} actions */
export function header(title, about, ...actions) {
  const heading = h("div", null, h("h1", null, title), about && h("p", { class: "about" }, about));
  return h("header", { class: "page-header" }, heading, row(actions));
}

/** @param {Child} title @param {Child} body @param {...Child} actions */
export function card(title, body, ...actions) {
  return h("section", { class: "card" }, title && h("header", null, h("h2", null, title), row(actions)), body);
}

/** @param {...Child} children */
export const row = (...children) => h("div", { class: "row" }, children);

/** Side by side where there is room. @param {...Child} children */
export const columns = (...children) => h("div", { class: "columns" }, children);

/** @param {...Child} children */
export const stack = (...children) => h("div", { class: "stack" }, children);

/** @param {...Child} children */
export const muted = (...children) => h("span", { class: "muted" }, children);

/** @param {Child} text */
export const code = (text) => h("code", null, text);

/** Text that is cut short where it is long, and shown whole on hover. @param {string} text */
export const clipped = (text) => h("span", { class: "name", "data-tip": text.length > 24 && text }, text);

/** @param {unknown} value */
export const json = (value) => h("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));

/** @param {Child} text @param {string} path @param {Query} [query] */
export const link = (text, path, query) => h("a", { href: href(path, query) }, text);

/** @param {Child} text @param {string} path @param {Query} [query] @param {string} [kind] */
export const linkButton = (text, path, query, kind = "") =>
  h("a", { class: `button ${kind}`, href: href(path, query) }, text);

/** Someone by name, with their id on hover. @param {Json} record @param {string} field Such as `created_by`. */
export function person(record, field) {
  const [id, name] = [record[field], record[`${field}_name`]];
  return h("span", { "data-tip": name && id }, name ?? id);
}

/** A line, with a quieter one below it. @param {Child} first @param {Child} second */
export const twoLines = (first, second) => [
  h("div", { class: "first" }, first),
  second && h("div", { class: "second" }, second),
];

/** @type {Record<string, [Tone, string]>} */
const STATES = {
  scheduled: ["muted", "clock"],
  waiting: ["warn", "clock"],
  running: ["info", "play"],
  retrying: ["warn", "retry"],
  queued: ["muted", "clock"],
  succeeded: ["good", "good"],
  failed: ["bad", "bad"],
  timed_out: ["bad", "clock"],
  lost: ["bad", "warn"],
  missed: ["bad", "warn"],
  paused: ["warn", "pause"],
  excluded: ["muted", "muted"],
  active: ["good", "good"],
  open: ["bad", "bell"],
  resolved: ["good", "good"],
};

/** Each tone has a shape as well as a colour. @param {Child} text @param {Tone} [tone] @param {string} [shape] */
export const badge = (text, tone = "muted", shape = tone) => h("span", { class: `badge ${tone}` }, icon(shape), text);

/** @param {string} state */
export const toneOf = (state) => STATES[state]?.[0] ?? "muted";

/** @param {string} state Of a run, attempt, task or alert. */
export const stateBadge = (state) => badge(words(state), toneOf(state), STATES[state]?.[1]);

/** @param {Tone} tone @param {...Child} children */
export const notice = (tone, ...children) =>
  h("div", { class: `notice ${tone}` }, icon(tone), h("div", null, children));

/** @param {string} title @param {Child} [advice] @param {...Child} actions */
export function empty(title, advice, ...actions) {
  return h("div", { class: "empty" }, h("strong", null, title), advice && h("p", null, advice), row(actions));
}

/** @param {string} label @param {Child} value @param {Child} [note] */
export function stat(label, value, note) {
  return h(
    "div",
    { class: "stat" },
    h("div", { class: "label" }, label),
    h("div", { class: "value" }, value),
    h("div", { class: "note" }, note),
  );
}

/** @param {...Child} children */
export const stats = (...children) => h("div", { class: "stats" }, children);

/** Names and values. Those without a value are left out. @param {Record<string, Child>} values */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    { class: "facts" },
    given.map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value))),
  );
}

/** @param {number} done @param {number | null} total */
export function meter(done, total) {
  const whole = total === null ? "" : done > total ? ` (expected ${number(total)})` : ` of ${number(total)}`;
  const text = number(done) + whole;
  return h("span", { class: "meter" }, !!total && h("progress", { max: total, value: done, "aria-label": text }), text);
}

/**
 * @template T
 * @param {Column<T>[]} layout @param {T[]} rows @param {{key?: (row: T) => string, empty?: Child}} [options]
 * @returns {Child}
 */
export function table(layout, rows, options = {}) {
  if (!rows.length) return options.empty ?? empty("Nothing here yet");
  const columns = layout.filter(({ unless }) => !unless || !rows.every(unless));
  const classes = columns.map((column) =>
    [column.align, column.wide && "wide", column.grow && "grow"].filter(Boolean).join(" "),
  );
  const head = h(
    "tr",
    null,
    columns.map((column, index) =>
      h(column.title ? "th" : "td", { scope: !!column.title && "col", class: classes[index] }, column.title),
    ),
  );
  const body = rows.map((each) =>
    h(
      "tr",
      { key: options.key?.(each) },
      columns.map((column, index) => h("td", { class: classes[index] }, column.cell(each))),
    ),
  );
  return h("div", { class: "scroller" }, h("table", null, h("thead", null, head), h("tbody", null, body)));
}
