import { param } from "../core/address.js";
import { api, messageOf } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, now, plural, words } from "../core/format.js";
import { live } from "../core/live.js";
import { refresh } from "../core/refresh.js";
import { may } from "../core/session.js";
import { button, dialog, field, input, toast } from "../ui/actions.js";
import { choiceFilter, filters, loadPage, pager, searchFilter } from "../ui/lists.js";
import { card, empty, header, link, table, twoLines } from "../ui/parts.js";
import { retryButton, RUN, why } from "../ui/runs.js";

/** @typedef {"retry" | "dismiss"} Action */
const DONE = { retry: "Retried", dismiss: "Dismissed" };

/** Acts on all that match the filter, after saying how many that is. @param {Action} action */
async function actOnAll(action) {
  // What fails after the count was made is not included in it.
  const which = { state: "failed", task: param("task") || null, until: new Date(now()).toISOString() };
  const { matched, next_cursor: more } = await api.post(`/runs/${action}`, { ...which, dry_run: true });
  const count = `${more ? "more than " : ""}${plural(matched, "run")}`;
  const rate = field(
    "Runs a second",
    input({ name: "rate", type: "number", min: 0.01, max: 10000, step: "any", value: 10 }),
    "A limit protects the targets from a burst. Leave it empty to retry all at once.",
  );
  await dialog({
    title: `${words(action)} ${count}?`,
    body:
      action === "retry"
        ? [h("p", null, "Each run starts again, with its task's current settings."), rate]
        : h("p", null, "They leave this list, and stay failed."),
    confirm: `${words(action)} all`,
    async submit({ rate }) {
      let [done, cursor] = [0, null];
      do {
        /** @type {Json} */
        const reply = await api.post(`/runs/${action}`, { ...which, cursor, per_second: Number(rate) || null });
        [done, cursor] = [done + reply.runs.length, reply.next_cursor];
      } while (cursor);
      toast(`${DONE[action]} ${plural(done, "run")}.`);
    },
  });
}

export default function () {
  /** @type {Set<string>} */
  const chosen = new Set();
  const steps = pager();

  /** @param {Action} action */
  async function actOnChosen(action) {
    const [ids, errors] = [[...chosen], /** @type {string[]} */ ([])];
    for (const id of ids)
      await api.post(`/runs/${id}/${action}`).then(
        () => chosen.delete(id),
        (error) => errors.push(messageOf(error)),
      );
    if (errors.length) throw new Error(`${DONE[action]} ${ids.length - errors.length} of ${ids.length}. ${errors[0]}`);
    toast(`${DONE[action]} ${plural(ids.length, "run")}.`);
  }

  /** @param {string} label @param {Run[]} runs */
  function tick(label, runs) {
    /** @param {{target: HTMLInputElement}} event */
    function onchange({ target }) {
      for (const { id } of runs) target.checked ? chosen.add(id) : chosen.delete(id);
      refresh();
    }
    return h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: runs.every((run) => chosen.has(run.id)),
      onchange,
    });
  }

  /** @param {Page<Run>} page */
  function render({ items, next_cursor: next }) {
    for (const id of chosen) if (!items.some((run) => run.id === id)) chosen.delete(id);
    if (!items.length && !next && !param("cursor"))
      return card(
        null,
        empty("No dead letters", "A run that fails its last attempt waits here to be retried or dismissed."),
      );
    const acts = may("operator") && param("dismissed") !== "true";
    /** @type {Column<Run>[]} */
    const layout = [
      ...(acts
        ? [
            {
              title: tick("Choose all on this page", items),
              cell: (/** @type {Run} */ run) => tick(`Choose ${run.id}`, [run]),
            },
          ]
        : []),
      {
        title: "Run and its error",
        cell: (run) => twoLines(link(run.task, `/runs/${run.id}`), h("span", { class: "clamped" }, why(run))),
        grow: true,
      },
      { title: "Failed", cell: (run) => ago(run.finished_at), align: "right", wide: true },
      RUN.attempts,
      { title: "", cell: retryButton, align: "right" },
    ];
    const actions = /** @type {Action[]} */ (["retry", "dismiss"]).map((action) =>
      chosen.size
        ? button(`${words(action)} ${chosen.size}`, () => actOnChosen(action))
        : button(`${words(action)} all…`, () => actOnAll(action)),
    );
    const title = chosen.size
      ? `${chosen.size} chosen`
      : plural(items.length, "run") + (next || param("cursor") ? " on this page" : "");
    return card(title, [table(layout, items, { key: (run) => run.id }), steps(next)], acts && actions);
  }

  return [
    header("Dead letters", "Runs that failed and will not be retried automatically."),
    filters(
      searchFilter("task", "A task's full name"),
      choiceFilter("dismissed", "Which", { "": "To deal with", true: "Dismissed" }),
    ),
    live(
      () =>
        loadPage("/runs", {
          state: "failed",
          by: "finished",
          task: param("task"),
          dismissed: param("dismissed"),
          cursor: param("cursor"),
        }),
      render,
    ),
  ];
}
