// A task's document as a form, and back: as a whole document, as a patch of what was edited, or as a draft.

import { h } from "../core/dom.js";
import { zoneName } from "../core/format.js";
import { copyJson, isObject, sameJson } from "../core/json.js";
import { field, select } from "../ui/actions.js";
import { card, stack } from "../ui/parts.js";
import { blank, object, text } from "./controls.js";
import { layOut } from "./task-layout.js";

/** @type {Record<string, string>} */
export const TARGETS = {
  url: "URL",
  job: "Job",
  lambda: "Lambda",
  queue: "Queue",
  state_machine: "State machine",
  ecs: "ECS task",
  event: "Event",
  agent: "Agent",
  command: "Command",
};
const TRIGGERS = {
  cron: "Cron schedule",
  every: "Interval",
  at: "Once",
  after: "After other tasks",
  event: "On an event",
  manual: "Only by hand",
};
const AUTH = { "": "None", basic: "User name and password", oauth2: "OAuth 2", sigv4: "AWS signature" };
// The fields whose own fields are patched one by one.
const GROUPS = ["trigger", "target", "retry", "sla", "on_failure"];
// Replies add these. `paused` is left out too, since pausing is not an edit.
const STATUS =
  "id tenant revision created_at updated_at state pause paused schedule next_run_at finished last_run warnings".split(
    " ",
  );

/** For each control that was edited, its state before and now. @typedef {Record<string, [string, string]>} Edits */
/** @typedef {import("./controls.js").Control & {label: string, start: string, applies: () => boolean}} Entry */

/** Removes a field, and whatever held nothing else. Returns its value. @param {Json} holder @param {string[]} path @returns {any} */
function take(holder, [name, ...inner]) {
  const value = inner.length ? (isObject(holder[name]) ? take(holder[name], inner) : undefined) : holder[name];
  if (!inner.length || blank(holder[name])) delete holder[name];
  return value;
}

/** @param {Json} holder @param {string[]} path @param {unknown} value */
function put(holder, [name, ...inner], value) {
  if (inner.length) put((holder[name] ??= {}), inner, value);
  else holder[name] = value;
}

/** Whether it has the field, or something in its place that cannot hold it. @param {any} holder @param {string[]} path @returns {boolean} */
const covers = (holder, [name, ...inner]) =>
  Object.hasOwn(holder, name) && (!inner.length || !isObject(holder[name]) || covers(holder[name], inner));

/** The merge patch between two documents, and which of its values replace the old ones whole. @param {Json} before @param {Json} after @param {string[]} groups */
function difference(before, after, groups) {
  /** @type {{patch: Json, replace: string[]}} */
  const made = { patch: {}, replace: [] };
  for (const name of Object.keys({ ...before, ...after })) {
    if (sameJson(before[name], after[name])) continue;
    if (groups.includes(name) && isObject(before[name]) && isObject(after[name])) {
      const inner = difference(before[name], after[name], []);
      made.patch[name] = inner.patch;
      made.replace.push(...inner.replace.map((path) => `${name}.${path}`));
    } else {
      made.patch[name] = after[name] ?? null;
      if (isObject(after[name])) made.replace.push(name);
    }
  }
  return made;
}

/** @param {Json | null} task null for a new one. @param {Record<string, Json>} slaClasses */
export function taskForm(task, slaClasses) {
  /** What no control has taken. @type {Json} */
  const rest = copyJson(task ?? { trigger: { cron: "0 * * * *", timezone: zoneName() }, target: { url: "" } });
  for (const name of STATUS) delete rest[name];
  // These defaults have the empty choice.
  if (rest.target?.completion === "reply") delete rest.target.completion;
  if (rest.delete_when_finished === false) delete rest.delete_when_finished;
  /** By the path of their field, or for those that have none, by a name. @type {Record<string, Entry>} */
  const entries = {};
  /** @type {string[]} */
  const paths = [];

  /** @param {string} name @param {string} label @param {Record<string, string>} kinds @param {Json | undefined} holder @param {string} none */
  function chooser(name, label, kinds, holder, none, applies = () => true) {
    const start = Object.keys(kinds).find((kind) => holder?.[kind] !== undefined && holder[kind] !== null) ?? none;
    const element = select(kinds, start);
    const [get, set] = [() => element.value, (/** @type {string} */ state) => (element.value = state)];
    return (entries[name] = { box: field(label, element), element, get, set, read: get, label, start, applies }).box;
  }

  /** @param {string} path @param {string} label @param {import("./task-layout.js").Options} [options] */
  function entry(path, label, { kind = text, applies = () => true, ...wording } = {}) {
    const original = take(rest, path.split("."));
    const control = kind(label, original, wording);
    const start = control.get();
    // What was not touched goes back exactly as it came.
    const read = () => (control.get() === start && control.read() !== undefined ? original : control.read());
    paths.push(path);
    return (entries[path] = { ...control, read, label, start, applies }).box;
  }

  const choosers = {
    when: chooser("when", "Trigger", TRIGGERS, rest.trigger, "manual"),
    what: chooser("what", "Target type", TARGETS, rest.target, "url"),
    auth: chooser("auth", "Authentication", AUTH, rest.target?.auth, "", () => entries.what.get() === "url"),
  };
  const about = { exists: !!task, slaClasses: Object.keys(slaClasses) };
  const sections = layOut(entry, choosers, (name) => entries[name].read(), about);
  for (const holder of [...GROUPS.map((name) => rest[name] ?? {}), rest])
    for (const name in holder) if (blank(holder[name])) delete holder[name];
  const others = object("Other fields", rest, { hint: "Fields of a task that have no control above, as JSON." });
  entries.others = { ...others, label: "More settings", start: others.get(), applies: () => true };
  sections.push(card(null, h("details", { class: "rest" }, h("summary", null, "More settings"), stack(others.box))));

  const edited = (/** @type {string} */ name) => entries[name].get() !== entries[name].start;

  entries["sla.class"].element.addEventListener("input", () => {
    const chosen = slaClasses[entries["sla.class"].get()];
    for (const name of chosen ? ["start_within", "finish_within"] : []) entries[`sla.${name}`].set(chosen[name] ?? "");
    if (chosen?.finish_by) entries["sla.finish_by"].set(chosen.finish_by);
  });

  // `skip` is the default for a schedule. With events it would drop those that come during a run.
  const onEvents = (/** @type {string} */ kind) => ["event", "after"].includes(kind);
  let overlapIsTheUsers = entries.overlap.start !== "skip" || onEvents(entries.when.start);
  entries.overlap.element.addEventListener("input", () => (overlapIsTheUsers = true));
  entries.when.element.addEventListener("input", () => {
    if (!overlapIsTheUsers) entries.overlap.set(onEvents(entries.when.get()) ? "allow" : "skip");
  });

  /** @returns {Json} */
  function read() {
    const document = /** @type {Json} */ (others.read() ?? {});
    const doubled = paths.find((path) => covers(document, path.split(".")));
    if (doubled)
      throw new Error(`More settings: ${doubled} has its own control, “${entries[doubled].label}”. Set it there`);
    for (const path of paths) {
      const value = entries[path].applies() ? entries[path].read() : undefined;
      if (value !== undefined) put(document, path.split("."), value);
    }
    if (entries.when.get() !== "manual") document.trigger ??= {};
    if (entries.auth.applies() && entries.auth.get()) ((document.target ??= {}).auth ??= {})[entries.auth.get()] ??= {};
    return document;
  }
  const opened = read();

  return {
    sections,
    read,
    /** Shows the controls that apply to the chosen trigger and target. */
    arrange() {
      for (const { box, applies } of Object.values(entries)) box.hidden = !applies();
    },
    /** What the user has changed, for `PATCH /tasks/{id}`. */
    patch() {
      const whole = { trigger: edited("when"), target: edited("what") };
      return difference(
        opened,
        read(),
        GROUPS.filter((name) => !(/** @type {Json} */ (whole)[name])),
      );
    },
    /** @returns {Edits} */
    edits: () =>
      Object.fromEntries(
        Object.keys(entries)
          .filter(edited)
          .map((name) => [name, [entries[name].start, entries[name].get()]]),
      ),
    /** Makes the edits again. Returns the labels of the controls that someone has changed since. @param {Edits} edits */
    restore(edits) {
      const known = Object.entries(edits).filter(([name]) => name in entries);
      for (const [name, [, state]] of known) entries[name].set(state);
      for (const [name] of known) entries[name].box.closest("details")?.setAttribute("open", "");
      return known
        .filter(([name, states]) => !states.includes(entries[name].start))
        .map(([name]) => entries[name].label);
    },
    /** Marks the controls that the server complained of. @param {{field: string}[]} faults */
    blame(faults) {
      for (const path of paths) {
        const named = faults.some((fault) => `${fault.field}.`.replace("[", ".").startsWith(`${path}.`));
        entries[path].element.ariaInvalid = named ? "true" : null;
        if (named) entries[path].box.closest("details")?.setAttribute("open", "");
      }
    },
  };
}
