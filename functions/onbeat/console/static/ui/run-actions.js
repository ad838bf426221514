// What can be done to a run. Each request names the generation that was shown, so it cannot reach a later one.

import { api } from "../core/api.js";
import { isFinal } from "../core/caches.js";
import { button, dialog, field, input, toast } from "./actions.js";
import { link, notice } from "./parts.js";
import { prose } from "./prose.js";

const LOOKS = 3;
const LOOK_MS = 200;

/** Says what became of a run that was just asked for. @param {Run} run */
export async function announce(run) {
  for (let looks = 0; run.state === "scheduled" && looks < LOOKS; looks += 1) {
    await new Promise((resolve) => setTimeout(resolve, LOOK_MS));
    run = await api.get(`/runs/${run.id}`).catch(() => run);
  }
  const watch = link("Watch the run", `/runs/${run.id}`);
  const reason = run.reason && [prose(run.reason), ". "];
  if (run.state === "failed") toast([`${run.task} ran, and failed. `, watch], "bad");
  else if (run.attempt > 0) toast([`Started ${run.task}. `, watch]);
  else if (isFinal(run)) toast([`${run.task} did not start: it was ${run.state}. `, reason, watch], "warn");
  else toast([`${run.task} has not started yet. `, reason, watch], reason ? "warn" : "info");
}

/** @param {Run} run @param {"retry" | "cancel" | "dismiss"} action @param {Json} [more] */
export const actOn = ({ id, generation }, action, more) => api.post(`/runs/${id}/${action}`, { generation, ...more });

/** A stretch of missed slots is backfilled instead. @param {Run} run */
export const canRetry = (run) => isFinal(run) && run.slots === 1;

/** @param {Run} run */
export function retryButton(run) {
  const retry = async () => void announce(await actOn(run, "retry"));
  const ask = () =>
    dialog({
      title: `Run ${run.task} again?`,
      body: notice("warn", "This run has succeeded. It will do its work a second time, under a new idempotency key."),
      confirm: "Run it again",
      submit: retry,
    });
  const options = /** @type {const} */ ({ role: "operator", icon: "retry" });
  return (
    canRetry(run) && (run.state === "succeeded" ? button("Run again…", ask, options) : button("Retry", retry, options))
  );
}

/** @param {Run} run */
export const dismissButton = (run) =>
  run.state === "failed" && !run.dismissed && button("Dismiss", () => actOn(run, "dismiss"), { role: "operator" });

/** @param {Run} run */
export function cancelButton(run) {
  const ask = () =>
    dialog({
      title: `Cancel this run of ${run.task}${run.key === null ? "" : ` for ${run.key}`}?`,
      body: field("Reason", input({ name: "reason" }), "Optional. It is kept with the run."),
      confirm: "Cancel the run",
      danger: true,
      submit: ({ reason }) => actOn(run, "cancel", { reason: reason || null }),
    });
  return button("Cancel", ask, { role: "operator" });
}
