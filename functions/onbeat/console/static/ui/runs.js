// Runs, wherever they are listed.

import { href, param } from "../core/address.js";
import { isFinal } from "../core/caches.js";
import { h, svg } from "../core/dom.js";
import { ago, between, dateTime, duration, plural, time, words } from "../core/format.js";
import { badge, link, meter, muted, row, stateBadge, toneOf } from "./parts.js";
import { prose } from "./prose.js";
import { cancelButton, retryButton } from "./run-actions.js";

export const RECENT_RUNS = 14;

/** @param {string} name */
export function taskLink(name) {
  // Onbeat's own tasks, such as webhooks, have runs but no page.
  const to = name.startsWith("_") ? href("/runs", { task: name }) : href(`/tasks/${name}`);
  return h("a", { class: "name", href: to, "data-tip": name.length > 24 && name }, name);
}

/** Leads to the runs of that key. @param {string | null} key @param {string} [task] */
export const keyLink = (key, task) =>
  key === null
    ? "–"
    : h("a", { class: "name", href: href("/runs", { task, key }), "data-tip": key.length > 24 && key }, key);

/** A run that waits its turn in a paced retry is `retrying`, but has not failed again. @param {Run} run */
export const stateOf = (run) => (run.state === "retrying" && run.attempt === 0 ? "queued" : run.state);

/** @param {Run} run */
const hasFailed = (run) => ["failed", "retrying"].includes(stateOf(run));

/** Why a run is as it is, in a line. @param {Run} run */
export function why(run) {
  if (run.cancel_reason && !isFinal(run)) return `Being cancelled: ${run.cancel_reason}`;
  if (run.state === "scheduled" && between(run.fire_at) > 5) return "Due, but no worker has taken it yet";
  const error = run.error ?? run.attempts.at(-1)?.error;
  if (hasFailed(run)) return error ?? run.reason ?? "";
  if (run.state === "running" && run.breaches.includes("finish")) return "Still running, past its finish deadline";
  const waited = run.attempts.at(-1)?.waited_for;
  return run.reason ?? (waited ? `Waited for ${waited.replace(":", " ")}` : "");
}

/** A target's error is shown exactly as it came. @param {Run} run @param {string} text */
export const said = (run, text) => (hasFailed(run) ? text : prose(text));

/** @param {Run} run */
export function explanation(run) {
  const text = (run.slots > 1 ? `${plural(run.slots, "slot")}: ` : "") + why(run);
  const next = run.state === "retrying" && run.next_attempt_at;
  return [
    text && h("div", { class: "clamped" }, said(run, text)),
    next && h("div", { class: "second" }, `Attempt ${run.attempt + 1} `, ago(next)),
    run.state === "running" && run.progress && meter(run.progress.done, run.progress.total),
  ];
}

/** Seconds from when it was due until it started, or until now. @param {Run} run */
export const lateness = (run) =>
  run.started_at || !isFinal(run) ? Math.max(between(run.fire_at, run.started_at), 0) : null;

/** @param {Run} run */
export const runState = (run) =>
  row(
    stateBadge(stateOf(run)),
    run.breaches.length > 0 && run.state !== "missed" && badge("Late", "bad", "clock"),
    run.dismissed && badge("Dismissed"),
  );

/** @type {Record<string, Column<Run>>} */
export const RUN = {
  task: { title: "Task", cell: (run) => taskLink(run.task) },
  key: { title: "Key", cell: (run) => keyLink(run.key), wide: true, unless: (run) => run.key === null },
  due: { title: "Due", cell: (run) => link(time(run.fire_at), `/runs/${run.id}`) },
  state: { title: "State", cell: runState },
  why: { title: "Why", cell: explanation, grow: true, wide: true },
  by: { title: "Started by", cell: (run) => muted(words(run.triggered_by)), wide: true },
  late: {
    title: "Lateness",
    cell: (run) => (run.state === "scheduled" ? "–" : duration(lateness(run))),
    align: "right",
    wide: true,
  },
  took: {
    title: "Took",
    cell: (run) => duration(run.started_at ? between(run.started_at, run.finished_at) : null),
    align: "right",
    wide: true,
  },
  attempts: { title: "Attempts", cell: (run) => run.attempt || "–", align: "right", wide: true },
  action: {
    title: "",
    cell: (run) => (run.state === "failed" ? retryButton(run) : !isFinal(run) && cancelButton(run)),
    align: "right",
    wide: true,
  },
};

/** To the API, `failed` alone means the dead-letter list. */
export const everyFailure = () => (param("state") === "failed" ? { dismissed: "any" } : {});

export const STATE_CHOICES = {
  "": "Any state",
  ...Object.fromEntries(
    "running waiting retrying failed missed skipped cancelled succeeded scheduled"
      .split(" ")
      .map((state) => [state, words(state)]),
  ),
};

/** @param {Run} run @returns {Tone} */
export const runTone = (run) => (run.state === "succeeded" && run.breaches.length ? "warn" : toneOf(stateOf(run)));

/** @param {Run} run */
export const runTip = (run) =>
  `${words(stateOf(run))}${run.breaches.length ? ", late" : ""} · ${dateTime(run.fire_at)}\n${why(run).slice(0, 200)}`.trim();

/** Trouble is taller, so that colour is not the only sign. @type {Record<Tone, number>} */
export const MARK_HEIGHTS = { bad: 20, warn: 15, info: 15, good: 10, muted: 5 };

/** The latest runs, the newest on the right. @param {Run[]} runs Newest first. */
export function strip(runs) {
  const bars = Array.from({ length: RECENT_RUNS }, (_, age) => {
    const run = runs[age];
    const height = run ? MARK_HEIGHTS[runTone(run)] : 3;
    const bar = svg("rect", {
      class: `mark ${run ? runTone(run) : "none"}`,
      x: (RECENT_RUNS - 1 - age) * 8,
      y: 20 - height,
      width: 6,
      height,
      rx: 1.5,
    });
    return run
      ? svg(
          "a",
          { href: href(`/runs/${run.id}`), tabindex: -1, "data-tip": runTip(run), "aria-label": runTip(run) },
          bar,
        )
      : bar;
  });
  const failed = runs.filter((run) => runTone(run) === "bad").length;
  return svg(
    "svg",
    {
      class: "strip",
      width: RECENT_RUNS * 8,
      height: 20,
      role: "group",
      "aria-label": `${failed} of the last ${runs.length} failed or were missed`,
    },
    bars,
  );
}
