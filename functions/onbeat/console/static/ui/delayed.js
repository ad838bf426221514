// Pending delayed runs, and moving or cancelling one.

import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, dateTime, fromWallTime, wallTime, zoneName } from "../core/format.js";
import { button, dialog, field, input } from "./actions.js";
import { muted, row } from "./parts.js";
import { cancelButton } from "./run-actions.js";
import { RUN } from "./runs.js";

/** @param {string} task @param {string} key */
export const delayedPath = (task, key) => `/tasks/${encodeURIComponent(task)}/delayed/${encodeURIComponent(key)}`;

/** @param {Run} run @param {string} key */
const askToMove = (run, key) =>
  dialog({
    title: `Move the run for ${key}`,
    body: [
      h("p", null, `It is due at ${dateTime(run.fire_at)}, and keeps its params.`),
      field(
        "Due",
        input({ name: "at", type: "datetime-local", step: 1, required: true, value: wallTime(run.fire_at) }),
        `In ${zoneName()}.`,
      ),
    ],
    confirm: "Move",
    submit: ({ at }) =>
      api.request("PATCH", delayedPath(run.task, key), { body: { at: fromWallTime(at), run_id: run.id } }),
  });

/** @param {Run} run */
function actions(run) {
  const { key } = run;
  return row(key !== null && button("Move", () => askToMove(run, key), { role: "operator" }), cancelButton(run));
}

/** @type {Column<Run>[]} */
export const DELAYED = [
  { ...RUN.key, wide: false },
  RUN.due,
  { title: "", cell: (run) => muted(ago(run.fire_at)), wide: true },
  { ...RUN.state, wide: true },
  RUN.why,
  { title: "", cell: actions, align: "right" },
];
