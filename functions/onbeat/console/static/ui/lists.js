// Lists that the server pages and filters, with their state in the address.

import { param, setParams } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { live, pageSignal } from "../core/live.js";
import { input, select } from "./actions.js";
import { card, clipped, empty, table } from "./parts.js";

const PAGE_SIZE = 50;
const TYPING_MS = 250;
// A filtered page may be empty and still have a next one.
const MAX_EMPTY_PAGES = 20;

/** @param {string} name @param {string} label */
export function searchFilter(name, label) {
  const signal = pageSignal();
  let timer = 0;
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || setParams({ [name]: target.value.trim() }), TYPING_MS);
  };
  return input({ type: "search", value: param(name), placeholder: label, "aria-label": label, oninput });
}

/** The first choice is the default. @param {string} name @param {string} label @param {Record<string, string>} choices */
export function choiceFilter(name, label, choices) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => setParams({ [name]: target.value });
  return select(choices, param(name), { "aria-label": label, onchange });
}

/** Shows a filter that only a link sets, and takes it off. @param {string} name @param {string} label */
export function linkedFilter(name, label) {
  const onclick = () => (setParams({ [name]: null }), chip.remove());
  const text = `${label}: ${param(name)}`;
  const chip = h("button", { class: "button", "aria-label": `Remove the filter ${text}`, onclick }, clipped(text), "×");
  return !!param(name) && chip;
}

/** @param {...Child} children */
export const filters = (...children) => h("div", { class: "row filters" }, children);

/** Returns a function that draws the buttons for a page, given its next cursor. */
export function pager() {
  /** The cursor of the page before each that was visited. @type {Map<string, string>} */
  const before = new Map();
  return (/** @type {string | null} */ next) => {
    const cursor = param("cursor");
    if (next) before.set(next, cursor);
    /** @param {string} label @param {string | null} to */
    const step = (label, to) =>
      h("button", { class: "button repeats", disabled: to === null, onclick: () => setParams({ cursor: to }) }, label);
    const back = step(
      cursor && !before.has(cursor) ? "First page" : "Previous",
      cursor ? (before.get(cursor) ?? "") : null,
    );
    return (cursor || next) && h("footer", { class: "row" }, back, step("Next", next));
  };
}

/** @param {string} path @param {Query} query @returns {Promise<Page<any>>} */
export async function loadPage(path, query) {
  let page = await api.get(path, query);
  for (let tries = 0; !page.items.length && page.next_cursor && tries < MAX_EMPTY_PAGES; tries += 1) {
    page = await api.get(path, { ...query, cursor: page.next_cursor });
  }
  return page;
}

/**
 * A live, paged table of a route that answers `{items, next_cursor}`.
 * @template T
 * @param {string} path @param {Column<T>[]} columns
 * @param {{key?: (row: T) => string, query?: () => Query, empty?: () => Child, title?: string, every?: number, limit?: number}} [options]
 */
export function list(path, columns, options = {}) {
  const steps = pager();
  return live(
    () => loadPage(path, { limit: options.limit ?? PAGE_SIZE, ...options.query?.(), cursor: param("cursor") }),
    (page) => {
      const nothing = page.next_cursor ? empty("No match so far", "Next looks further.") : options.empty?.();
      return card(options.title, [
        table(columns, page.items, { key: options.key, empty: nothing }),
        steps(page.next_cursor),
      ]);
    },
    { every: options.every },
  );
}
