// What can be done to a task.

import { go } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { fromWallTime, plural, zoneName } from "../core/format.js";
import { leavePage } from "../core/live.js";
import { button, dialog, field, input, parseObject, toast } from "./actions.js";
import { link, notice } from "./parts.js";
import { periodFields } from "./period-fields.js";
import { schemaForm } from "./schema-form.js";

/** @typedef {{name: string, paused: boolean}} Named */

/** @param {Named} task @param {Json} params */
async function trigger(task, params) {
  const run = await api.post(`/tasks/${task.name}/trigger`, { params, force: task.paused });
  if (run.state === "skipped") return toast(`Skipped ${task.name}: ${run.reason}.`, "warn");
  toast([`Started ${task.name}. `, link("Watch the run", `/runs/${run.id}`)]);
}

/** @param {Named} task @param {Json | null} [schema] Without one, params are written as JSON. */
export function askToRun(task, schema) {
  const form = schema?.properties && schemaForm(schema);
  const free =
    schema !== null &&
    field(
      "Params",
      h("textarea", { name: "params", rows: 4, placeholder: "{}" }),
      "JSON. These values override the task's own params.",
    );
  return dialog({
    title: `Run ${task.name} now`,
    body: [
      task.paused && notice("warn", "The task is paused. This runs it once, and leaves it paused."),
      form ? form.fields : free,
    ],
    confirm: "Run",
    submit: (values) => trigger(task, form ? form.read(values) : parseObject("Params", values.params ?? "")),
  });
}

/** @param {Named} task */
export const runButton = (task) =>
  button("Run now", () => (task.paused ? askToRun(task, null) : trigger(task, {})), { role: "operator", icon: "play" });

/** @param {string} name */
async function followersNotice(name) {
  const { followers } = await api.get(`/tasks/${name}/followers`);
  return followers.length > 0 && notice("warn", `These tasks run after it, and will stop: ${followers.join(", ")}.`);
}

/** @param {Named} task */
export function pauseButton(task) {
  if (task.paused)
    return button("Resume", () => api.put(`/tasks/${task.name}/resume`), { role: "operator", icon: "resume" });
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
      submit: ({ reason, until }) =>
        api.put(`/tasks/${task.name}/pause`, { reason: reason || null, until: until ? fromWallTime(until) : null }),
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
