// What can be done to a pipeline.

import { setParams } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { dateTime, fromWallTime, plural, zoneName } from "../core/format.js";
import { dialog, field, input, select, toast } from "./actions.js";
import { link, notice } from "./parts.js";
import { periodFields } from "./period-fields.js";
import { actOn } from "./run-actions.js";

const DAY = 86_400_000;

/** The steps that run after this one, directly or not. @param {Step[]} steps Parents first. @param {string} name */
export function stepsBelow(steps, name) {
  const reached = new Set([name]);
  for (const step of steps) if (step.after.some((parent) => reached.has(parent))) reached.add(step.name);
  return [...reached].slice(1);
}

/** @param {string} task */
export function askToRunPipeline(task) {
  /** @param {Record<string, string>} values */
  async function submit({ as_of }) {
    const started = await api.post(`/pipelines/${task}/trigger`, { as_of: as_of ? fromWallTime(as_of) : null });
    setParams({ as_of: started.as_of });
    toast(`Triggered the pipeline for ${dateTime(started.as_of)}.`);
  }
  const hint = `The instant that every step works for, in ${zoneName()}. Leave it empty for now.`;
  const body = field("As of", input({ name: "as_of", type: "datetime-local", step: 1 }), hint);
  return dialog({ title: "Run the pipeline", body, confirm: "Run", submit });
}

/** @param {string} task */
export function askToBackfillPipeline(task) {
  /** @param {Record<string, string>} values */
  const request = ({ from, to, parallel, on_failure }) => ({
    from: fromWallTime(from),
    to: fromWallTime(to),
    parallel: Number(parallel),
    on_failure,
  });
  const { from, to, preview, update } = periodFields(7 * DAY, async (values) => {
    const { instants } = await api.post(`/pipelines/${task}/backfill/dry-run`, request(values));
    return `${plural(instants, "instant")}, oldest first. Steps that have succeeded are left alone.`;
  });
  /** @param {Record<string, string>} values */
  async function submit(values) {
    const run = await api.post(`/pipelines/${task}/backfill`, request(values));
    toast(["The backfill has begun. ", link("Watch it", `/runs/${run.id}`)]);
  }
  const body = [
    field("From", from),
    field("To", to, `In ${zoneName()}.`),
    field("Instants at a time", input({ name: "parallel", type: "number", min: 1, max: 50, value: 1, required: true })),
    field(
      "When a step fails",
      select({ stop: "Stop", continue: "Go on with the next instant" }, "stop", { name: "on_failure" }),
    ),
    preview,
  ];
  const closed = dialog({ title: "Backfill the pipeline", body, confirm: "Backfill", submit });
  update();
  return closed;
}

/** @param {Step[]} steps @param {Run} run */
export function askToRetryFrom(steps, run) {
  const below = stepsBelow(steps, run.task);
  return dialog({
    title: `Retry from ${run.task}?`,
    body: [
      run.state === "succeeded" && notice("warn", "This step has succeeded. It will do its work a second time."),
      h(
        "p",
        null,
        `${run.task} runs again for ${dateTime(run.as_of)}.`,
        below.length > 0 && ` When it succeeds, these follow: ${below.join(", ")}.`,
      ),
    ],
    confirm: "Retry",
    submit: () => actOn(run, "retry"),
  });
}
