import { api } from "../core/api.js";
import { isFinal } from "../core/caches.js";
import { h } from "../core/dom.js";
import { ago, between, clock, duration, number, plural, time, words } from "../core/format.js";
import { live, pageSignal } from "../core/live.js";
import { refresh } from "../core/refresh.js";
import { follow } from "../core/stream.js";
import { copyable } from "../ui/actions.js";
import { list } from "../ui/lists.js";
import { coloured } from "../ui/log-colours.js";
import {
  badge,
  card,
  columns,
  empty,
  facts,
  header,
  json,
  link,
  meter,
  muted,
  notice,
  row,
  stat,
  stateBadge,
  stats,
  table,
  toneOf,
} from "../ui/parts.js";
import { cancelButton, dismissButton, retryButton } from "../ui/run-actions.js";
import { keyLink, lateness, RUN, runState, said, stateOf, taskLink, why } from "../ui/runs.js";

const MAX_LINES = 5000;
const FOLLOWERS_SECONDS = 10;

/** @type {Column<Attempt>[]} */
const ATTEMPTS = [
  {
    title: "Attempt",
    cell: ({ number, generation }) => [number, generation > 1 && muted(` of retry ${generation - 1}`)],
  },
  { title: "Outcome", cell: (attempt) => stateBadge(attempt.outcome ?? "running") },
  { title: "Started", cell: (attempt) => time(attempt.started_at), wide: true },
  {
    title: "Took",
    cell: (attempt) => duration(between(attempt.started_at, attempt.finished_at)),
    align: "right",
    wide: true,
  },
  {
    title: "Detail",
    cell: (a) => a.error ?? (a.waited_for ? `Waited for ${a.waited_for}` : a.status && `HTTP ${a.status}`),
    grow: true,
  },
  { title: "Worker", cell: (attempt) => muted(attempt.owner), wide: true },
  { title: "Fence", cell: (attempt) => attempt.fence, align: "right", wide: true },
];

/** @param {Run} run */
function summary(run) {
  /** @param {string} breach @param {string | null} by */
  const deadline = (breach, by) =>
    run.breaches.includes(breach)
      ? badge(`Past its ${breach} deadline`, "bad", "clock")
      : by
        ? `Deadline ${clock(by)}`
        : "No deadline";
  const { progress } = run;
  const reason = why(run);
  const next =
    run.state === "waiting"
      ? run.awaits_parents
        ? link("See the pipeline", `/pipelines/${run.task}`, { as_of: run.as_of })
        : link("See the queue", "/pools")
      : run.slots > 1
        ? ["To run these slots, backfill them on ", link("the task's page", `/tasks/${run.task}`), "."]
        : run.state === "retrying" && ["Next attempt ", ago(run.next_attempt_at)];
  return [
    header(
      `Run of ${run.task}`,
      null,
      runState(run),
      isFinal(run) ? retryButton(run) : cancelButton(run),
      dismissButton(run),
    ),
    reason &&
      notice(run.state === "succeeded" ? "info" : toneOf(stateOf(run)), said(run, reason), next && h("p", null, next)),
    stats(
      stat("Due", ago(run.fire_at), time(run.fire_at)),
      stat("Lateness", duration(lateness(run)), deadline("start", run.start_by)),
      stat("Took", duration(run.started_at ? between(run.started_at, run.finished_at) : null), [
        deadline("finish", run.finish_by),
        run.expected_finish && ` · expected ${clock(run.expected_finish)}`,
      ]),
      progress
        ? stat(
            "Progress",
            progress.total
              ? `${Math.floor(Math.min(progress.done / progress.total, 1) * 100)}%`
              : number(progress.done),
            [
              meter(progress.done, progress.total),
              progress.failed > 0 && badge(`${number(progress.failed)} failed`, "bad"),
            ],
          )
        : stat("Attempts", run.attempt, run.generation > 1 && `Reopened ${plural(run.generation - 1, "time")}`),
    ),
    run.attempts.length > 0 &&
      card("Attempts", table(ATTEMPTS, run.attempts, { key: (each) => `${each.generation} ${each.number}` })),
  ];
}

/** @param {[string, string, Child?][]} runs Each has a task, an id, and perhaps a badge. */
const runLinks = (runs) => runs.length > 0 && runs.map(([task, id, state]) => row(link(task, `/runs/${id}`), state));

/** @param {Run} run @param {Run[]} followers */
function details(run, followers) {
  const parents = Object.entries(run.upstream ?? {});
  const piped = parents.length > 0 || followers.length > 0 || run.awaits_parents;
  const about = facts({
    Task: taskLink(run.task),
    "Started by": words(run.triggered_by),
    "As of": [time(run.as_of), piped && [" · ", link("Pipeline", `/pipelines/${run.task}`, { as_of: run.as_of })]],
    Key: run.key !== null && keyLink(run.key),
    "Missed unless started by": run.start_before && time(run.start_before),
    Slot: run.slot && [
      time(run.slot),
      run.slots > 1 && [" to ", time(run.last_slot), ` (${plural(run.slots, "slot")})`],
    ],
    After: runLinks(parents),
    "Followed by": runLinks(followers.map((each) => [each.task, each.id, stateBadge(each.state)])),
    Chain: run.chain.length > 0 && run.chain.join(" → "),
    "Run id": copyable(run.id),
    "Trace id": copyable(run.trace_id),
    "Idempotency key": copyable(run.idempotency_key),
  });
  const params = run.params && Object.keys(run.params).length > 0 && card("Params", json(run.params));
  return columns(card("Details", about), run.result !== null && card("Result", json(run.result)), params);
}

/** Lines are appended, never redrawn. It stays at the end unless the user has scrolled up. @param {string} id */
function logCard(id) {
  const none = empty("Nothing logged yet");
  const dropped = h(
    "span",
    { class: "muted", hidden: true },
    `The last ${number(MAX_LINES)} lines. onbeat logs has them all.`,
  );
  const log = h("div", { class: "log", role: "log", "aria-label": "Log", tabindex: 0, hidden: true });
  follow(
    id,
    ({ lines, changed }) => {
      const following = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
      for (const { at, level, source, message } of lines) {
        log.append(
          h(
            "div",
            { class: level },
            h("time", { datetime: at }, clock(at)),
            h("span", null, level),
            h("span", { class: source }, coloured(message)),
          ),
        );
      }
      for (let extra = log.childElementCount - MAX_LINES; extra > 0; extra -= 1) {
        log.firstElementChild?.remove();
        dropped.hidden = false;
      }
      none.hidden = log.childElementCount > 0;
      log.hidden = !none.hidden;
      if (following && lines.length) log.scrollTop = log.scrollHeight;
      if (changed) refresh();
    },
    pageSignal(),
  );
  return card("Log", [none, log], row(dropped));
}

/** @param {string} id */
export default async function (id) {
  /** @type {Run} */
  let run = await api.get(`/runs/${encodeURIComponent(id)}`);
  const below = h("div", { class: "stack" });
  let watched = false;
  /** Only a run with progress can have launched shards. */
  async function lookForChildren() {
    if (
      watched ||
      !run.progress ||
      !(await api.get(`/runs/${id}/children`, { limit: 1 })).items.length ||
      signal.aborted
    )
      return;
    watched = true;
    below.append(
      list(`/runs/${id}/children`, [RUN.task, RUN.due, RUN.state, RUN.why, RUN.took, RUN.attempts], {
        title: "Children",
        limit: 10,
        key: (child) => child.id,
      }),
    );
  }
  const signal = pageSignal();
  /** @type {Promise<Run> | undefined} */
  let loading;
  // The region below the log shows what the one above it has loaded.
  const load = () =>
    (loading ??= api
      .get(`/runs/${id}`)
      .then(async (fresh) => ((run = fresh), await lookForChildren(), run))
      .finally(() => (loading = undefined)));
  /** @type {Run[]} */
  let followers = [];
  let askedAt = 0;
  async function withFollowers() {
    const latest = await (loading ?? run);
    // They start just after it ends, and seldom change after that.
    const fresh = latest.finished_at && between(latest.finished_at) < FOLLOWERS_SECONDS;
    if (isFinal(latest) && (fresh || Date.now() - askedAt > FOLLOWERS_SECONDS * 1000)) {
      askedAt = Date.now();
      followers = Object.values((await api.get(`/runs/${id}/followers`)).runs);
    }
    return latest;
  }
  const about = live(withFollowers, (latest) => details(latest, followers), { quiet: true });
  return [live(load, summary), logCard(id), below, about];
}
