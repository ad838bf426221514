// A task's document as a form, and back. What has no control of its own is kept as JSON, so an edit loses nothing.

import { h } from "../core/dom.js";
import { zoneName } from "../core/format.js";
import { copyJson } from "../core/json.js";
import { field, input, parseJson, parseObject, select } from "./actions.js";
import { card, stack } from "./parts.js";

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
// Replies add these. `paused` is left out too, since pausing is not an edit.
const STATUS =
  "id tenant revision created_at updated_at state pause paused schedule next_run_at finished last_run warnings".split(
    " ",
  );

/** @typedef {{show: (value: any) => string, read: (text: string, label: string) => unknown, rows?: number}} Codec */
/** @type {Record<string, Codec>} */
const AS = {
  text: { show: String, read: (text) => text },
  // What is not a number goes as it is, for the server to refuse by name.
  number: { show: String, read: (text) => (Number.isFinite(Number(text)) ? Number(text) : text) },
  list: { show: (names) => names.join(", "), read: (text) => text.split(/[\s,]+/).filter(Boolean) },
  parents: {
    show: (names) => [names].flat().join(", "),
    read: (text) => (/[\s,]/.test(text) ? text.split(/[\s,]+/).filter(Boolean) : text),
  },
  json: { show: (value) => JSON.stringify(value, null, 2), read: (text, label) => parseObject(label, text), rows: 3 },
  command: {
    show: (value) => (Array.isArray(value) ? JSON.stringify(value) : value),
    read: (text, label) => (text.startsWith('["') ? parseJson(label, text) : text),
    rows: 2,
  },
  pairs: {
    show: (pairs) =>
      Object.entries(pairs)
        .map((pair) => pair.join("="))
        .join("\n"),
    read: (text) =>
      Object.fromEntries(
        text.split(/\s*\n\s*/).map((line) => [line.split("=")[0].trim(), line.split("=").slice(1).join("=").trim()]),
      ),
    rows: 3,
  },
};

/** @param {unknown} value */
const blank = (value) =>
  value === null || value === undefined || (typeof value === "object" && !Object.keys(value).length);

/** @param {Json} object Drops what says nothing. An empty `input` does say something: it replaces the envelope. */
function prune(object) {
  for (const name in object) if (name === "input" ? object[name] === null : blank(object[name])) delete object[name];
}

/** `sla: "critical"` is short for a class. @param {string} name @param {Json | string} value */
const expanded = (name, value) => (name === "sla" && typeof value === "string" ? { class: value } : Object(value));

/** @param {Json | null} task null for a new one. */
export function taskForm(task) {
  /** What no control has taken. @type {Json} */
  const rest = copyJson(task ?? { trigger: { cron: "0 * * * *", timezone: zoneName() }, target: { url: "" } });
  for (const name of STATUS) delete rest[name];
  /** @param {string} part @param {Record<string, string>} kinds */
  const kindOf = (part, kinds) => Object.keys(kinds).find((kind) => !blank(rest[part]?.[kind])) ?? "manual";
  const when = select(TRIGGERS, kindOf("trigger", TRIGGERS));
  const what = select(TARGETS, kindOf("target", TARGETS));
  /** @type {{path: string, box: HTMLElement, control: HTMLElement, applies: () => boolean, read: () => unknown}[]} */
  const entries = [];

  /** @param {string} path @param {string} label @param {{as?: Codec, hint?: string, example?: string, choices?: string[], applies?: () => boolean}} [options] */
  function entry(path, label, { as = AS.text, hint, example, choices, applies = () => true } = {}) {
    const [outer, inner] = path.split(".");
    const holder = (inner ? rest[outer] : rest) ?? {};
    const original = holder[inner ?? outer];
    delete holder[inner ?? outer];
    const shown = blank(original) ? "" : as.show(original);
    const control = choices
      ? select({ "": "Default", ...Object.fromEntries(choices.map((choice) => [choice, choice])) }, shown)
      : as.rows
        ? h("textarea", { rows: as.rows, placeholder: example, spellcheck: "false" }, shown)
        : input({ value: shown, placeholder: example, readonly: path === "name" && !!task });
    const start = control.value;
    // What was not touched goes back exactly as it came.
    const read = () =>
      !control.value.trim() ? undefined : control.value === start ? original : as.read(control.value.trim(), label);
    const box = field(label, control, hint);
    entries.push({ path, box, control, applies, read });
    return box;
  }
  /** @param {string} kind @param {string} label @param {Json} options */
  const trigger = (kind, label, options) =>
    entry(`trigger.${kind}`, label, { applies: () => when.value === kind, ...options });
  /** @param {string} kind @param {string} example @param {Codec} [as] */
  const target = (kind, example, as) =>
    entry(`target.${kind}`, TARGETS[kind], { example, as, applies: () => what.value === kind });
  const followsEvents = () => ["event", "after"].includes(when.value);
  /** @param {...Child} children */
  const across = (...children) => h("div", { class: "fields" }, children);

  const sections = [
    card(
      null,
      stack(across(entry("name", "Name", { example: "nightly-report" }), entry("description", "Description"))),
    ),
    card(
      "When",
      stack(
        across(
          field("Trigger", when),
          trigger("cron", "Cron expression", { example: "30 2 * * MON-FRI" }),
          trigger("every", "Every", { example: "15m" }),
          trigger("at", "At", { example: "2030-01-31T09:00:00Z" }),
          entry("trigger.after", "After tasks", {
            as: AS.parents,
            example: "orders, users",
            hint: "It waits for all of them.",
            applies: () => ["after", "cron"].includes(when.value),
          }),
          entry("trigger.timezone", "Time zone", {
            example: "UTC",
            applies: () => ["cron", "after"].includes(when.value) || (!!task?.trigger && when.value !== "manual"),
          }),
        ),
        trigger("event", "Event pattern", { as: AS.json, example: '{"source": ["shop"]}' }),
        entry("trigger.delay", "Delay", { example: "3d", applies: followsEvents }),
        entry("trigger.cancel_on", "Cancel on", {
          as: AS.json,
          hint: "An event that matches this cancels its key's runs that have not started.",
          applies: followsEvents,
        }),
      ),
    ),
    card(
      "What",
      stack(
        h(
          "div",
          { class: "fields lopsided" },
          field("Target type", what),
          target("url", "https://example.com/run"),
          target("job", "export"),
          target("lambda", "arn:aws:lambda:…"),
          target("queue", "arn:aws:sqs:…"),
          target("state_machine", "arn:aws:states:…"),
          entry("target.agent", "Agents' queue", { example: "db-hosts", applies: () => what.value === "agent" }),
          entry("target.command", "Command", {
            example: "backup.sh --all",
            as: AS.command,
            applies: () => ["command", "agent"].includes(what.value),
          }),
          target("ecs", '{"cluster": "…", "task_definition": "…", "container": "…"}', AS.json),
          target("event", '{"source": "…", "detail-type": "…"}', AS.json),
        ),
        across(
          entry("target.path", "Path", {
            example: "/reports/{as_of:%Y-%m-%d}",
            hint: "Added to the URL.",
            applies: () => what.value === "url",
          }),
          entry("target.encoding", "Encoding", {
            choices: ["json", "form", "text"],
            applies: () => what.value === "url",
          }),
        ),
        across(
          entry("params", "Params", { as: AS.json, example: "{}", hint: "JSON, sent with each call." }),
          entry("labels", "Labels", { as: AS.pairs, example: "team=data", hint: "One name=value to a line." }),
        ),
      ),
    ),
    card(
      "How",
      stack(
        across(
          entry("timeout", "Timeout", { example: "5m" }),
          entry("retry.max_attempts", "Attempts", { as: AS.number, example: "3" }),
          entry("overlap", "Overlap", { choices: ["skip", "queue", "replace", "allow"] }),
          entry("misfire", "Misfire", { choices: ["latest", "all", "skip"] }),
          entry("mutex", "Mutexes", { as: AS.list }),
          entry("key", "Key", { example: "event.detail.customer" }),
          entry("max_queued", "Most runs queued", { as: AS.number }),
          entry("expected_duration", "Expected duration"),
          entry("sla.start_within", "Start within", { example: "60s" }),
          entry("sla.finish_within", "Finish within"),
          entry("sla.finish_by", "Finish by", { example: "06:00" }),
          entry("on_failure.alert_after", "Alert after failures", { as: AS.number }),
          entry("on_failure.pause_after", "Pause after failures", { as: AS.number }),
        ),
      ),
    ),
  ];
  // These defaults would be refused if the type of target were changed.
  if (rest.target?.method === "POST") delete rest.target.method;
  if (rest.target?.completion === "reply") delete rest.target.completion;
  for (const part of [rest.trigger, rest.target, rest.sla, rest.on_failure, rest]) prune(part ?? {});
  const others = h(
    "textarea",
    { rows: 8, spellcheck: "false", placeholder: '{"jitter": "30s"}' },
    blank(rest) ? "" : AS.json.show(rest),
  );
  sections.push(
    card(
      null,
      h(
        "details",
        { class: "rest" },
        h("summary", null, "More settings"),
        stack(field("Other fields", others, "Any other field of a task, as JSON.")),
      ),
    ),
  );

  return {
    sections,
    /** Shows the controls that apply to the chosen trigger and target. */
    arrange() {
      for (const { box, applies } of entries) box.hidden = !applies();
    },
    /** @returns {Json} */
    read() {
      const document = parseObject("Other fields", others.value);
      for (const { path, read } of entries.filter((each) => each.applies())) {
        const [outer, inner] = path.split(".");
        const value = read();
        if (value !== undefined)
          document[outer] = inner ? { ...expanded(outer, document[outer]), [inner]: value } : value;
      }
      if (when.value === "manual") delete document.trigger;
      else document.trigger ??= {};
      return document;
    },
    /** Marks the controls that the server complained of. @param {{field: string}[]} faults */
    blame(faults) {
      for (const { path, control } of entries)
        control.ariaInvalid = String(
          faults.some((fault) => `${fault.field}.`.replace("[", ".").startsWith(`${path}.`)),
        );
    },
  };
}
