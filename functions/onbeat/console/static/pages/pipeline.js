import { param, setParams } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, between, dateTime, duration, time, words } from "../core/format.js";
import { live } from "../core/live.js";
import { button } from "../ui/actions.js";
import { graph } from "../ui/graph.js";
import { loadPage, pager } from "../ui/lists.js";
import { badge, card, empty, header, link, muted, notice, stat, stateBadge, stats, table } from "../ui/parts.js";
import { askToBackfillPipeline, askToRetryFrom, askToRunPipeline } from "../ui/pipeline-actions.js";
import { canRetry } from "../ui/run-actions.js";
import { explanation, runState, runTip, taskLink } from "../ui/runs.js";

const INSTANTS = 14;
// The graph changes only with an edit, so it is read once in this many loads.
const GRAPH_EVERY = 10;

/** @param {Instant} instant */
const lateWord = ({ deadline }) => (deadline && between(deadline) > 0 ? "Late" : "At risk");

/** @param {Instant} instant */
function figures(instant) {
  const { deadline, expected_finish: expected, finished_at: finished } = instant;
  const end = instant.expected[instant.deadline_of ?? ""] ?? instant.runs[instant.deadline_of ?? ""]?.finished_at;
  const spare = deadline && end && between(end, deadline);
  const verdict = instant.late
    ? badge(`${lateWord(instant)}${spare && spare < 0 ? `, by ${duration(-spare)}` : ""}`, "bad", "clock")
    : spare && spare > 0 && `${duration(spare)} to spare`;
  const stuck = ["failed", "waiting"].includes(instant.state) ? "Not until a step is retried or run" : "";
  return stats(
    stat("As of", time(instant.as_of), stateBadge(instant.state)),
    finished
      ? stat("Finished", time(finished), ago(finished))
      : stat("Expected finish", time(expected), expected ? ago(expected) : stuck),
    stat(
      instant.deadline_of ? `Deadline of ${instant.deadline_of}` : "Deadline",
      deadline ? time(deadline) : "None",
      verdict,
    ),
  );
}

/** @param {Step[]} steps @param {Instant} instant */
function stepTable(steps, instant) {
  /** @param {(run: Run) => Child} cell */
  const ofRun = (cell) => (/** @type {Step} */ step) => instant.runs[step.name] && cell(instant.runs[step.name]);
  /** @type {Column<Step>[]} */
  const layout = [
    { title: "Step", cell: (step) => taskLink(step.name) },
    { title: "State", cell: (step) => ofRun((run) => link(runState(run), `/runs/${run.id}`))(step) ?? muted("No run") },
    { title: "Why", cell: ofRun(explanation), grow: true, wide: true },
    { title: "Started", cell: ofRun((run) => time(run.started_at)), wide: true },
    {
      title: "Took",
      cell: ofRun((run) => duration(run.started_at ? between(run.started_at, run.finished_at) : null)),
      align: "right",
      wide: true,
    },
    {
      title: "",
      cell: ofRun(
        (run) =>
          canRetry(run) &&
          button("Retry from here", () => askToRetryFrom(steps, run), { role: "operator", icon: "retry" }),
      ),
      align: "right",
    },
  ];
  return table(layout, steps, { key: (step) => step.name });
}

/** @param {Step[]} steps @param {Instant[]} instants @param {Instant | undefined} chosen */
function grid(steps, instants, chosen) {
  /** @param {Instant} instant */
  const choose = ({ as_of }) =>
    h(
      "button",
      {
        type: "button",
        class: "plain choice",
        "aria-pressed": String(as_of === chosen?.as_of),
        onclick: () => setParams({ as_of, cursor: param("cursor") }),
      },
      dateTime(as_of),
    );
  /** @param {Run | undefined} run */
  const mark = (run) =>
    run ? h("span", { "data-tip": runTip(run) }, link(stateBadge(run.state), `/runs/${run.id}`)) : muted("–");
  /** @type {Column<Instant>[]} */
  const layout = [
    { title: "As of", cell: choose },
    {
      title: "Finish",
      cell: (each) => [
        each.finished_at
          ? time(each.finished_at)
          : each.expected_finish
            ? muted("about ", time(each.expected_finish))
            : muted(words(each.state)),
        each.late && [" ", badge(lateWord(each), "bad", "clock")],
      ],
    },
    ...steps.map((step) => ({
      title: step.name,
      cell: (/** @type {Instant} */ instant) => mark(instant.runs[step.name]),
    })),
  ];
  return table(layout, instants, {
    key: (each) => each.as_of,
    empty: empty("No runs yet", "Each instant gets a row as its first step comes due."),
  });
}

/** @param {string} name */
export default function (name) {
  const path = `/pipelines/${encodeURIComponent(name)}`;
  const pages = pager();
  /** @type {Step[]} */
  let steps = [];
  let loads = 0;
  async function load() {
    if (!steps.length || (loads += 1) % GRAPH_EVERY === 0) steps = (await api.get(path)).tasks;
    /** @type {Page<Instant>} */
    const page = await loadPage(`${path}/runs`, { limit: INSTANTS, cursor: param("cursor") });
    const wanted = param("as_of");
    const listed = page.items.find((each) => Date.parse(each.as_of) === Date.parse(wanted));
    /** @type {Instant | undefined} */
    const chosen = wanted
      ? (listed ?? (await loadPage(`${path}/runs`, { limit: 1, until: wanted })).items[0])
      : page.items[0];
    return { page, chosen };
  }
  return live(
    load,
    ({ page, chosen }) => [
      header(
        `Pipeline of ${name}`,
        null,
        button("Run now", () => askToRunPipeline(name), { role: "operator", icon: "play" }),
        button("Backfill", () => askToBackfillPipeline(name), { role: "operator" }),
      ),
      steps.flatMap((step) =>
        step.after
          .filter((parent) => !steps.some((other) => other.name === parent))
          .map((parent) => notice("warn", `${step.name} runs after ${parent}, and there is no such task.`)),
      ),
      chosen && figures(chosen),
      card(
        chosen ? `Steps for ${dateTime(chosen.as_of)}` : "Steps",
        [graph(steps, chosen), chosen && stepTable(steps, chosen)],
        chosen && chosen.critical_path.length > 1 && muted(`Critical path: ${chosen.critical_path.join(" → ")}`),
      ),
      card("Instants", [grid(steps, page.items, chosen), pages(page.next_cursor)]),
    ],
    { every: 2 },
  );
}
