import { param, setParams } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, number, plural, words } from "../core/format.js";
import { live } from "../core/live.js";
import { refresh } from "../core/refresh.js";
import { may } from "../core/session.js";
import { button } from "../ui/actions.js";
import { actOnEach, askAboutAll } from "../ui/bulk-runs.js";
import { choiceFilter, filters, loadPage, pager, searchFilter } from "../ui/lists.js";
import { card, empty, header, link, table, twoLines } from "../ui/parts.js";
import { retryButton } from "../ui/run-actions.js";
import { RUN, why } from "../ui/runs.js";

/** @typedef {import("../ui/bulk-runs.js").Action} Action */

const FAILING_SECONDS = 15;

/** @param {{tasks: Record<string, number>, complete: boolean}} failing */
function taskChooser({ tasks, complete }) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => setParams({ task: target.value });
  const options = [...new Set(["", ...Object.keys(tasks), param("task")])].map((name) =>
    h(
      "option",
      { key: name, value: name, selected: name === param("task") },
      name
        ? `${name} (${number(Object.hasOwn(tasks, name) ? tasks[name] : 0)}${complete ? "" : " or more"})`
        : "Any task",
    ),
  );
  return h("select", { "aria-label": "Failing task", onchange }, options);
}

const which = () => ({ task: param("task") || null, search: param("search") || null });

function nothing() {
  if (Object.values(which()).some(Boolean)) return empty("No run matches", "Other tasks may have dead letters.");
  return param("dismissed") === "true"
    ? empty("No dismissed runs")
    : empty("No dead letters", "A run that fails its last attempt waits here to be retried or dismissed.");
}

export default function () {
  /** Each chosen run, with the generation that was shown. @type {Map<string, number>} */
  const chosen = new Map();
  const steps = pager();

  /** @param {Action} action */
  async function actOnChosen(action) {
    await actOnEach(action, Object.fromEntries(chosen));
    chosen.clear();
  }

  /** @param {string} label @param {Run[]} runs */
  function tick(label, runs) {
    /** @param {{target: HTMLInputElement}} event */
    function onchange({ target }) {
      for (const { id, generation } of runs) target.checked ? chosen.set(id, generation) : chosen.delete(id);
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
    for (const [id, generation] of chosen)
      if (!items.some((run) => run.id === id && run.generation === generation)) chosen.delete(id);
    if (!items.length && !next && !param("cursor")) return card(null, nothing());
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
        : button(`${words(action)} all…`, () => askAboutAll(action, which())),
    );
    const title = chosen.size
      ? `${chosen.size} chosen`
      : plural(items.length, "run") + (next || param("cursor") ? " on this page" : "");
    return card(
      title,
      [
        table(layout, items, { key: (run) => run.id, empty: empty(next ? "No match so far" : "No more runs") }),
        steps(next),
      ],
      acts && actions,
    );
  }

  return [
    header("Dead letters", "Runs that failed and will not be retried automatically."),
    filters(
      searchFilter("search", "Task name contains"),
      live(() => api.get("/runs/failing"), taskChooser, { every: FAILING_SECONDS, quiet: true }),
      choiceFilter("dismissed", "Which", { "": "To deal with", true: "Dismissed" }),
    ),
    live(
      () =>
        loadPage("/runs", {
          state: "failed",
          by: "finished",
          ...which(),
          dismissed: param("dismissed"),
          cursor: param("cursor"),
        }),
      render,
    ),
  ];
}
