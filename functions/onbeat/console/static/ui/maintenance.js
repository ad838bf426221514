// A maintenance window in words, and the dialog that plans one.

import { api } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { duration, fromWallTime, now, number, plural, time, wallTime, words, zoneName } from "../core/format.js";
import { dialog, field, input, select, toast, valuesOf } from "./actions.js";
import { badge, muted, notice, table } from "./parts.js";
import { prose } from "./prose.js";

const HOUR = 3_600_000;
const SHOWN = 8;
const TYPING_MS = 400;

/** @param {MaintenanceWindow} window */
export function subjectOf({ mutex, pool, labels }) {
  if (labels)
    return `Tasks labelled ${Object.entries(labels)
      .map((pair) => pair.join("="))
      .join(", ")}`;
  return mutex ? `Mutex ${mutex}` : `Pool ${pool}`;
}

/** Whether the window holds a task's runs. @param {MaintenanceWindow} window @param {Json} task */
export function concerns({ mutex, pool, labels }, task) {
  if (labels) return Object.entries(labels).every(([name, value]) => task.labels?.[name] === value);
  return mutex ? !!task.mutex?.includes(mutex) : Object.hasOwn(task.resources ?? {}, pool ?? "");
}

/** @type {Column<Json>[]} */
const DISPLACED = [
  { title: "Task", cell: (run) => h("span", { class: "name" }, run.task), grow: true },
  { title: "Due", cell: (run) => time(run.fire_at) },
  { title: "Starts", cell: (run) => (run.start ? `${duration(run.delay_seconds)} later` : words(run.outcome)) },
  { title: "", cell: (run) => run.breaches.length > 0 && badge("Breach", "bad") },
];

/** @param {Json} plan */
function displaced({ displaced: runs, displaced_count: count, lost_count: lost, breach_count: breaches, notes }) {
  const summary = `It displaces ${plural(count, "run")}: ${number(lost)} will not run, and ${number(breaches)} will break a deadline.`;
  return [
    notice(lost || breaches ? "warn" : "info", count ? summary : "It displaces no run that the forecast knows of."),
    count > 0 && table(DISPLACED, runs.slice(0, SHOWN)),
    count > SHOWN && muted(`These are the first ${SHOWN}.`),
    notes.map((/** @type {string} */ note) => h("p", { class: "second" }, prose(note))),
  ];
}

/** @param {Record<string, string>} values */
function bodyOf({ kind, name, from, to, reason }) {
  const pairs = name.split(",").map((pair) => pair.split(/=(.*)/s).map((part) => part.trim()));
  if (kind === "labels" && pairs.some((pair) => pair.length < 2)) throw new Error("Write each label as name=value.");
  const subject = kind === "labels" ? Object.fromEntries(pairs) : name.trim();
  return { [kind]: subject, from: fromWallTime(from), to: fromWallTime(to), reason: reason || null };
}

export function askForMaintenance() {
  const preview = h("div", { role: "status", class: "stack" });
  let [asked, timer] = [0, 0];
  async function update() {
    const turn = (asked += 1);
    const form = preview.closest("form");
    if (!form?.checkValidity()) return patch(preview, null);
    const plan = async () => displaced(await api.post("/maintenance", { ...bodyOf(valuesOf(form)), dry_run: true }));
    const answer = await plan().catch((error) => notice("warn", error.message));
    if (turn === asked) patch(preview, answer);
  }
  const oninput = () => (clearTimeout(timer), (timer = setTimeout(update, TYPING_MS)));
  /** @param {string} name @param {number} at */
  const when = (name, at) =>
    input({ name, type: "datetime-local", required: true, value: wallTime(at).slice(0, 16), oninput });
  const kinds = { mutex: "A mutex", pool: "A resource pool", labels: "Labels" };
  return dialog({
    title: "Plan maintenance",
    body: [
      h(
        "div",
        { class: "fields" },
        field("Hold runs by", select(kinds, "mutex", { name: "kind", oninput })),
        field("Name", input({ name: "name", required: true, oninput }), "For labels: team=data, env=prod"),
      ),
      h(
        "div",
        { class: "fields" },
        field("From", when("from", now())),
        field("To", when("to", now() + HOUR), `In ${zoneName()}.`),
      ),
      field("Reason", input({ name: "reason" })),
      preview,
    ],
    confirm: "Create the window",
    submit: (values) => api.post("/maintenance", bodyOf(values)).then(() => toast("The window is planned.")),
  });
}
