import { href, param } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, plural, time, words } from "../core/format.js";
import { live } from "../core/live.js";
import { may } from "../core/session.js";
import { button } from "../ui/actions.js";
import { latenessChart } from "../ui/charts.js";
import { DELAYED } from "../ui/delayed.js";
import { choiceFilter, filters, list, loadPage, searchFilter } from "../ui/lists.js";
import {
  card,
  code,
  columns,
  empty,
  facts,
  header,
  json,
  link,
  linkButton,
  notice,
  person,
  row,
  stat,
  stats,
  table,
} from "../ui/parts.js";
import { periodFilter, rateStats, reports } from "../ui/report.js";
import { everyFailure, RUN, STATE_CHOICES } from "../ui/runs.js";
import { askToBackfill, askToDelete, askToRun, isJob, isStep, pauseButton, runButton } from "../ui/task-actions.js";
import { TARGETS } from "../editor/task-form.js";
import { whyCard } from "../ui/why.js";

const DELAYED_SHOWN = 3;

/** @param {Task} task */
function settings(task) {
  const kind = Object.keys(TARGETS).find((name) => name in (task.target ?? {}));
  const target = kind && task.target[kind];
  const labels = Object.entries(task.labels ?? {}).map(([name, value]) => `${name}=${value}`);
  const needs = [
    ...(task.mutex ?? []).map((name) => `mutex ${name}`),
    ...Object.entries(task.resources ?? {}).map(([name, units]) => `${units} of ${name}`),
    ...(typeof task.throttle === "string" ? [`throttle ${task.throttle}`] : []),
  ];
  const { last_run: _, ...document } = task;
  return card("Settings", [
    facts({
      Schedule: [task.schedule, task.trigger?.after && [" · ", link("Pipeline", `/pipelines/${task.name}`)]],
      Key: task.key && code(task.key),
      Throttle:
        task.throttle?.limit && `${task.throttle.limit} in ${task.throttle.per}${task.key ? ", for each key" : ""}`,
      Queue:
        task.max_queued !== undefined && `At most ${plural(task.max_queued, "run")}${task.key ? " of each key" : ""}`,
      Target: kind && [`${TARGETS[kind]} `, code(typeof target === "string" ? target : JSON.stringify(target))],
      Path: task.target?.path && code(task.target.path),
      Command: kind === "agent" && code([task.target.command].flat().join(" ")),
      Attempts: task.retry && `${plural(task.retry.max_attempts, "attempt")} of up to ${task.timeout}`,
      Policies: `Overlap: ${task.overlap} · Misfire: ${task.misfire}`,
      SLA: task.sla && [
        `Start within ${task.sla.start_within}`,
        task.sla.finish_within && `, finish within ${task.sla.finish_within}`,
        task.sla.finish_by && `, finish by ${task.sla.finish_by}`,
      ],
      "On failure":
        task.on_failure &&
        [
          task.on_failure.alert_after && `Alert after ${task.on_failure.alert_after}`,
          task.on_failure.pause_after && `Pause after ${task.on_failure.pause_after}`,
        ]
          .filter(Boolean)
          .join(" · "),
      Needs: needs.length > 0 && link(words(needs.join(", ")), "/pools"),
      Labels:
        labels.length > 0 &&
        row(labels.map((label) => h("a", { class: "tag", href: href("/tasks", { label }) }, label))),
      "Managed by": isJob(task) ? "Its plugin's code, which alone can change or remove it" : task.managed_by,
      Changed: [
        ago(task.updated_at),
        ` (revision ${task.revision}) · `,
        link("Revisions", `/tasks/${task.name}/revisions`),
        " · ",
        link("Audit", "/audit", { subject: task.name }),
      ],
    }),
    h("details", { class: "rest" }, h("summary", null, "As JSON"), json(document)),
  ]);
}

/** @param {Task} task */
function heading(task) {
  const timed = task.trigger?.cron || task.trigger?.every || task.trigger?.at;
  return header(
    task.name,
    task.description,
    periodFilter(),
    runButton(task),
    !isStep(task) && button("With params…", () => askToRun(task), { role: "operator" }),
    pauseButton(task),
    timed && !isStep(task) && button("Backfill", () => askToBackfill(task), { role: "operator" }),
    !isStep(task) && linkButton("Delayed runs", `/tasks/${task.name}/delayed`),
    !isJob(task) && may("admin") && linkButton("Edit", `/tasks/${task.name}/edit`),
    !isJob(task) && button("Delete", () => askToDelete(task), { role: "admin", kind: "danger" }),
  );
}

/** @param {string} name */
export default function (name) {
  const report = reports({ task: name, limit: 0 });
  const about = live(
    () => Promise.all([/** @type {Promise<Task>} */ (api.get(`/tasks/${encodeURIComponent(name)}`)), report()]),
    ([task, { data, error }]) => [
      heading(task),
      task.pause &&
        notice(
          "warn",
          h("strong", null, "Paused "),
          ago(task.pause.since),
          " by ",
          person(task.pause, "by"),
          task.pause.until && [", until ", time(task.pause.until)],
          task.pause.reason ? `: ${task.pause.reason}` : ".",
        ),
      [...task.warnings, error].map((warning) => warning && notice("warn", warning)),
      stats(
        stat(
          "Next run",
          ago(task.next_run_at),
          task.next_run_at
            ? time(task.next_run_at)
            : task.finished
              ? "Finished: it has no slot left"
              : "No slot is planned",
        ),
        rateStats(data),
      ),
      columns(settings(task), data && latenessChart(data)),
    ],
  );
  const runs = list(
    "/runs",
    [RUN.due, RUN.key, RUN.state, RUN.why, RUN.by, RUN.late, RUN.took, RUN.attempts, RUN.action],
    {
      limit: 20,
      key: (run) => run.id,
      query: () => ({ task: name, key: param("key"), state: param("state"), ...everyFailure() }),
      empty: () =>
        empty(param("state") || param("key") ? "No run matches" : "No runs yet", "Runs appear here as they come due."),
    },
  );
  const delayed = live(
    () => loadPage(`/tasks/${encodeURIComponent(name)}/delayed`, { limit: DELAYED_SHOWN }),
    ({ items, next_cursor: more }) =>
      items.length > 0 &&
      card(
        more ? "The next delayed runs" : "Delayed runs",
        table(DELAYED, items, { key: (run) => run.id }),
        link(more ? "See them all" : "Search", `/tasks/${name}/delayed`),
      ),
    { quiet: true, every: 5 },
  );
  return [
    about,
    delayed,
    filters(h("h2", null, "Runs"), searchFilter("key", "A whole key"), choiceFilter("state", "State", STATE_CHOICES)),
    runs,
    whyCard(name),
  ];
}
