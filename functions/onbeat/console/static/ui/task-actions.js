// What can be done to a task.

import { go } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { fromWallTime, plural, zoneName } from "../core/format.js";
import { leavePage } from "../core/live.js";
import { session } from "../core/session.js";
import { button, dialog, field, input, parseObject, toast } from "./actions.js";
import { json, notice } from "./parts.js";
import { periodFields } from "./period-fields.js";
import { prose } from "./prose.js";
import { announce } from "./run-actions.js";
import { schemaForm } from "./schema-form.js";

/** @typedef {{name: string, paused: boolean, params?: Json}} Named */

// A second press of Run now within this time is asked about.
const REPEAT_MS = 5000;
let lastTrigger = { task: "", at: 0 };

/** Whether a plugin defines it. @param {Task} task */
export const isJob = (task) => task.managed_by === "sdk" && task.target?.job === task.name;

/** Whether it is a step of a plugin's own work, which only the plugin should start. @param {Task} task */
export const isStep = (task) => isJob(task) && "onbeat/internal" in task.labels;

/** @param {Named} task */
const fullName = (task) => `${session.chosenTenant} ${task.name}`;

/** @param {Named} task @param {Json} params */
async function trigger(task, params) {
  const run = await api.post(`/tasks/${task.name}/trigger`, { params, force: task.paused });
  lastTrigger = { task: fullName(task), at: performance.now() };
  announce(run);
}

/** @param {Named} task */
const wasJustRun = (task) => lastTrigger.task === fullName(task) && performance.now() - lastTrigger.at < REPEAT_MS;

/** @param {Named} task @param {Json | null} [schema] Without one, params are written as JSON. null takes none. */
export function askToRun(task, schema) {
  const form = schema?.properties && schemaForm(schema, task.params ?? {});
  const free = schema !== null && [
    field(
      "Params",
      h("textarea", { name: "params", rows: 4, placeholder: "{}" }),
      "JSON. These values override the task's own params.",
    ),
    Object.keys(task.params ?? {}).length > 0 && [h("p", null, "The task's own:"), json(task.params)],
  ];
  return dialog({
    title: `Run ${task.name} now`,
    body: [
      wasJustRun(task) && notice("warn", "You ran it a moment ago. This runs it a second time."),
      task.paused && notice("warn", "The task is paused. This runs it once, and leaves it paused."),
      form ? form.fields : free,
    ],
    confirm: "Run",
    submit: (values) => trigger(task, form ? form.read(values) : parseObject("Params", values.params ?? "")),
  });
}

/** @param {Task} task */
export const runButton = (task) =>
  !isStep(task) &&
  button("Run now", () => (task.paused || wasJustRun(task) ? askToRun(task, null) : trigger(task, {})), {
    role: "operator",
    icon: "play",
  });

/** @param {string} name */
async function followersNotice(name) {
  const { followers } = await api.get(`/tasks/${name}/followers`);
  return followers.length > 0 && notice("warn", `These tasks run after it, and will stop: ${followers.join(", ")}.`);
}

/** @param {Task} task */
const warn = ({ warnings }) => warnings.forEach((warning) => toast(prose(warning), "warn"));

/** @param {Named} task */
export function pauseButton(task) {
  if (task.paused)
    return button("Resume", () => api.put(`/tasks/${task.name}/resume`).then(warn), {
      role: "operator",
      icon: "resume",
    });
  const ask = async () =>
    dialog({
      title: `Pause ${task.name}`,
      body: [
        await followersNotice(task.name),
        field("Reason", input({ name: "reason" }), "The reason is shown on the task while it is paused."),
        field(
          "Until",
          input({ name: "until", type: "datetime-local" }),
          `In ${zoneName()}. Leave it empty to resume by hand.`,
        ),
      ],
      confirm: "Pause",
      async submit({ reason, until }) {
        warn(
          await api.put(`/tasks/${task.name}/pause`, {
            reason: reason || null,
            until: until ? fromWallTime(until) : null,
          }),
        );
      },
    });
  return button("Pause", ask, { role: "operator", icon: "pause" });
}

/** @param {Named} task */
export function askToBackfill(task) {
  /** @param {Record<string, string>} values @param {boolean} dry_run */
  const backfill = async ({ from, to }, dry_run) =>
    api.post(`/tasks/${task.name}/backfill`, { from: fromWallTime(from), to: fromWallTime(to), dry_run });
  const { from, to, preview, update } = periodFields(6 * 3_600_000, async (values) => {
    const { slots, runs } = await backfill(values, true);
    return `${plural(runs.length, "run")} would be queued, of ${plural(slots, "slot")} in the period.`;
  });
  const closed = dialog({
    title: `Backfill ${task.name}`,
    body: [field("From", from), field("To", to, `In ${zoneName()}. Slots that have run are left alone.`), preview],
    confirm: "Backfill",
    submit: async (values) => toast(`Queued ${plural((await backfill(values, false)).runs.length, "run")}.`),
  });
  update();
  return closed;
}

/** @param {Task} task */
export async function askToDelete(task) {
  const deleted = await dialog({
    title: `Delete ${task.name}?`,
    body: [
      await followersNotice(task.name),
      h("p", null, "Its planned runs are removed, and delayed or waiting ones are cancelled. Its history stays."),
    ],
    confirm: "Delete",
    danger: true,
    submit: () => api.request("DELETE", `/tasks/${task.name}`, { headers: { "If-Match": `"${task.revision}"` } }),
  });
  if (!deleted) return;
  // Now, or the page would reload the task that has gone.
  leavePage();
  go("/tasks");
}
