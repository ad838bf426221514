// Retrying or dismissing many runs: exactly those that the user was told of.

import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, plural, words } from "../core/format.js";
import { dialog, field, input, toast } from "./actions.js";
import { notice } from "./parts.js";
import { prose } from "./prose.js";

// The most ids that the API takes at once.
const MAX_IDS = 5000;
const REASONS_SHOWN = 3;
const DONE = { retry: "Retried", dismiss: "Dismissed" };

/** @typedef {keyof typeof DONE} Action */

/** Follows the reply's cursor. @param {Action} action @param {Json} body */
async function postEach(action, body) {
  /** @type {{generations: Record<string, number>, reasons: string[], cursor: string | null}} */
  const all = { generations: {}, reasons: [], cursor: null };
  let left = MAX_IDS;
  do {
    const reply = await api.post(`/runs/${action}`, { ...body, cursor: all.cursor, limit: Math.min(left, 1000) });
    Object.assign(all.generations, reply.generations);
    all.reasons.push(...reply.passed_over.map((/** @type {Json} */ each) => each.reason));
    all.cursor = reply.next_cursor;
    left -= reply.runs.length;
  } while (all.cursor && left > 0);
  return all;
}

/** @param {string} opening @param {string[]} reasons One for each run. */
function passedOver(opening, reasons) {
  const distinct = [...new Set(reasons)];
  const more = distinct.length - REASONS_SHOWN;
  const lines = distinct.slice(0, REASONS_SHOWN).map((reason) => h("p", null, prose(`${reason}.`)));
  return [opening, lines, more > 0 && `And ${plural(more, "other reason")}.`];
}

/** @param {Action} action @param {Record<string, number>} generations Each run, as it was shown. @param {number | null} [rate] */
export async function actOnEach(action, generations, rate = null) {
  const done = await postEach(action, { ids: Object.keys(generations), generations, per_second: rate });
  const count = Object.keys(done.generations).length;
  const summary = `${DONE[action]} ${plural(count, "run")}.`;
  if (!done.reasons.length) return toast(summary);
  toast(passedOver(`${summary} Passed over ${number(done.reasons.length)}:`, done.reasons), count ? "warn" : "bad");
}

/** Acts on the dead letters that match now, after saying how many they are. @param {Action} action @param {Json} filter */
export async function askAboutAll(action, filter) {
  const { generations, reasons, cursor } = await postEach(action, { ...filter, state: "failed", dry_run: true });
  const count = Object.keys(generations).length;
  const left = `${plural(reasons.length, "run")} cannot be ${DONE[action].toLowerCase()}:`;
  const caveats = [
    reasons.length > 0 && notice("warn", passedOver(left, reasons)),
    cursor && notice("info", "These are the newest. More match, and stay on the list."),
  ];
  if (!count) return dialog({ title: `There is nothing to ${action}`, body: caveats });
  const rate = field(
    "Runs a second",
    input({ name: "rate", type: "number", min: 0.01, max: 10000, step: "any", value: 10 }),
    "A limit protects the targets from a burst. Leave it empty to retry all at once.",
  );
  const effect =
    action === "retry"
      ? [h("p", null, "Each run starts again, with its task's current settings."), rate]
      : h("p", null, "They leave this list, and stay failed.");
  return dialog({
    title: `${words(action)} ${plural(count, "run")}?`,
    body: [caveats, effect],
    confirm: `${words(action)} all`,
    submit: ({ rate }) => actOnEach(action, generations, Number(rate) || null),
  });
}
