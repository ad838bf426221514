// Which control edits each field of a task, where it stands, and when it applies.

import { h } from "../core/dom.js";
import { card, stack } from "../ui/parts.js";
import * as kinds from "./controls.js";

/** @typedef {import("./controls.js").Wording & {kind?: import("./controls.js").Kind, applies?: () => boolean}} Options */

/**
 * @param {(path: string, label: string, options?: Options) => HTMLElement} entry Makes a field's control.
 * @param {{when: HTMLElement, what: HTMLElement, auth: HTMLElement}} choosers
 * @param {(path: string) => any} value The present choice, or the value of a field, for `applies`.
 * @param {{exists: boolean, slaClasses: string[]}} about
 */
export function layOut(entry, choosers, value, { exists, slaClasses }) {
  /** @param {string} chooser @returns {(...choices: string[]) => () => boolean} */
  const among =
    (chooser) =>
    (...choices) =>
    () =>
      choices.includes(value(chooser));
  const [when, what] = [among("when"), among("what")];
  const auth = (/** @type {string} */ way) => () => what("url")() && value("auth") === way;
  const timed = when("cron", "every", "at");
  const joins = () =>
    when("after", "cron")() && (when("cron")() ? !!value("trigger.after") : Array.isArray(value("trigger.after")));
  const onEvent = () => when("event", "after")() && !joins();
  const hasZone = () =>
    when("cron", "after", "at")() ||
    (!when("manual")() &&
      (exists || !!(value("trigger.start_at") || value("trigger.end_at") || value("sla.finish_by"))));
  const inAws = what("lambda", "queue", "state_machine", "ecs", "event");
  const inShell = what("command", "agent");
  const moment = { example: "2030-01-31T09:00", hint: "In the time zone, unless it has an offset." };

  /** @param {...Child} children */
  const across = (...children) => h("div", { class: "fields" }, children);
  /** @param {string} summary @param {...Child} children */
  const folded = (summary, ...children) =>
    h("details", { class: "rest" }, h("summary", null, summary), stack(children));
  /** @param {string} kind @param {string} label @param {string} example @param {Options["kind"]} [control] */
  const target = (kind, label, example, control) =>
    entry(`target.${kind}`, label, { example, kind: control, applies: what(kind) });
  /** @param {string} way @param {string} name @param {string} label @param {Options["kind"]} [kind] */
  const credential = (way, name, label, kind) =>
    entry(`target.auth.${way}.${name}`, label, { kind, applies: auth(way) });

  return [
    card(
      null,
      stack(
        across(
          entry("name", "Name", { example: "nightly-report", readonly: exists }),
          entry("description", "Description"),
        ),
        entry("labels", "Labels", { kind: kinds.pairs("Label") }),
      ),
    ),
    card("When", [
      stack(
        across(
          choosers.when,
          entry("trigger.cron", "Cron expression", { example: "30 2 * * MON-FRI", applies: when("cron") }),
          entry("trigger.every", "Every", { example: "15m", applies: when("every") }),
          entry("trigger.at", "At", { ...moment, applies: when("at") }),
          entry("trigger.after", "After tasks", {
            kind: kinds.parents,
            example: "orders, users",
            hint: "It waits for all of them.",
            applies: when("after", "cron"),
          }),
          entry("trigger.timezone", "Time zone", { example: "UTC", applies: hasZone }),
        ),
        entry("trigger.event", "Event pattern", {
          kind: kinds.object,
          example: '{"source": ["shop"]}',
          applies: when("event"),
        }),
        across(
          entry("trigger.join.per", "Join by", {
            kind: kinds.choice(["slot", "hour", "day", "week", "month", "key"]),
            applies: joins,
          }),
          entry("trigger.join.within", "Wait for the others", { example: "1d", applies: joins }),
          entry("trigger.join.on_timeout", "After that wait", { kind: kinds.choice(["miss", "run"]), applies: joins }),
          entry("trigger.delay", "Delay", { example: "3d", applies: onEvent }),
          entry("trigger.debounce.window", "Debounce for", { example: "30s", applies: onEvent }),
          entry("trigger.debounce.key", "Debounce by", { example: "event.detail.id", applies: onEvent }),
          entry("trigger.debounce.max_wait", "Debounce at most", { applies: onEvent }),
        ),
        entry("trigger.cancel_on", "Cancel on", {
          kind: kinds.object,
          hint: "An event that matches this cancels its key's runs that have not started.",
          applies: onEvent,
        }),
      ),
      folded(
        "Start, end and exceptions",
        across(
          entry("trigger.start_at", "Starts", { ...moment, applies: timed }),
          entry("trigger.end_at", "Ends", { example: moment.example, applies: timed }),
          entry("trigger.local_time", "Keep the local time", {
            kind: kinds.choice([true], "No"),
            applies: when("every"),
          }),
          entry("trigger.dialect", "Cron dialect", {
            kind: kinds.choice(["seconds", "quartz", "aws"]),
            applies: when("cron"),
          }),
          entry("trigger.on_gap", "When clocks skip it", {
            kind: kinds.choice(["fire", "skip"]),
            applies: () => when("cron")() || (when("every")() && !!value("trigger.local_time")),
          }),
          entry("jitter", "Jitter", { example: "30s" }),
          entry("delete_when_finished", "Delete when finished", { kind: kinds.choice([true], "No") }),
        ),
        entry("trigger.exclude", "Exclude", { kind: kinds.object, example: '{"holidays": "US"}', applies: timed }),
      ),
    ]),
    card("What", [
      stack(
        h(
          "div",
          { class: "fields lopsided" },
          choosers.what,
          target("url", "URL", "https://example.com/run"),
          target("job", "Job", "export"),
          target("lambda", "Lambda", "arn:aws:lambda:…"),
          target("queue", "Queue", "arn:aws:sqs:…"),
          target("state_machine", "State machine", "arn:aws:states:…"),
          target("agent", "Agents' queue", "db-hosts"),
          target("ecs", "ECS task", '{"cluster": "…", "task_definition": "…", "container": "…"}', kinds.object),
          target("event", "Event", '{"source": "…", "detail-type": "…"}', kinds.object),
        ),
        entry("target.command", "Command", { example: "backup.sh --all", kind: kinds.command, applies: inShell }),
        across(
          entry("target.method", "Method", {
            kind: kinds.choice(["POST", "PUT", "PATCH", "GET", "HEAD", "DELETE"]),
            applies: what("url"),
          }),
          entry("target.path", "Path", {
            example: "/reports/{as_of:%Y-%m-%d}",
            hint: "Added to the URL.",
            applies: what("url"),
          }),
          entry("target.encoding", "Encoding", { kind: kinds.choice(["json", "form", "text"]), applies: what("url") }),
          entry("target.role_arn", "Role to assume", { example: "arn:aws:iam::…", applies: inAws }),
          entry("target.group_id", "Message group", { applies: what("queue") }),
          entry("target.cwd", "Working directory", { applies: inShell }),
          entry("target.shell", "Shell", { example: "/bin/sh", applies: inShell }),
        ),
        entry("target.headers", "Headers", { kind: kinds.pairs("Header", { secrets: true }), applies: what("url") }),
        entry("target.query", "Query", { kind: kinds.pairs("Parameter", { secrets: true }), applies: what("url") }),
        entry("target.env", "Environment", { kind: kinds.pairs("Variable", { secrets: true }), applies: inShell }),
        h(
          "div",
          { class: "fields roomy" },
          choosers.auth,
          credential("basic", "username", "User name", kinds.textOrSecret),
          credential("basic", "password", "Password", kinds.textOrSecret),
          credential("oauth2", "token_url", "Token URL"),
          credential("oauth2", "client_id", "Client id", kinds.textOrSecret),
          credential("oauth2", "client_secret", "Client secret", kinds.textOrSecret),
          credential("oauth2", "scopes", "Scopes", kinds.names),
          credential("oauth2", "audience", "Audience"),
          credential("oauth2", "client_auth", "Send the secret in", kinds.choice(["basic", "body"])),
          credential("sigv4", "role_arn", "Signing role"),
          credential("sigv4", "service", "Service"),
          credential("sigv4", "region", "Region"),
        ),
        entry("params", "Params", { kind: kinds.object, example: "{}", hint: "JSON, sent with each call." }),
      ),
      folded(
        "Body and completion",
        entry("target.input", "Input", { kind: kinds.anyJson, hint: "JSON, sent in place of Onbeat's envelope." }),
        across(
          entry("target.completion", "Completion", { kind: kinds.choice(["callback"], "reply") }),
          entry("lease", "Lease", { example: "60s" }),
        ),
      ),
    ]),
    card(
      "How",
      stack(
        across(
          entry("timeout", "Timeout", { example: "5m" }),
          entry("retry.max_attempts", "Attempts", { kind: kinds.integer, example: "3" }),
          entry("retry.backoff", "First backoff", { example: "30s" }),
          entry("retry.max_backoff", "Longest backoff", { example: "1h" }),
          entry("overlap", "Overlap", { kind: kinds.choice(["skip", "queue", "replace", "allow"]) }),
          entry("misfire", "Misfire", { kind: kinds.choice(["latest", "all", "skip"]) }),
          entry("on_failure.alert_after", "Alert after failures", { kind: kinds.integer }),
          entry("on_failure.pause_after", "Pause after failures", { kind: kinds.integer }),
        ),
      ),
    ),
    card(
      "Limits",
      stack(
        across(
          entry("mutex", "Mutexes", { kind: kinds.names }),
          entry("key", "Key", { example: "event.detail.customer" }),
          entry("throttle", "Throttle", { kind: kinds.throttle, example: "A name, or 10/1s" }),
          entry("max_concurrency", "Most runs at once", { kind: kinds.integer }),
          entry("max_queued", "Most runs queued", { kind: kinds.integer }),
          entry("max_wait", "Longest wait", { example: "6h" }),
          entry("priority", "Priority", { kind: kinds.integer, example: "0" }),
          entry("expected_duration", "Expected duration"),
        ),
        entry("resources", "Pools", {
          kind: kinds.pairs("Pool", { integers: true, suggestions: "pool-names" }),
          hint: "The value is how many units a run takes.",
        }),
      ),
    ),
    card(
      "Deadlines",
      stack(
        across(
          entry("sla.class", "SLA class", { kind: kinds.choice(slaClasses, "None") }),
          entry("sla.start_within", "Start within", { example: "60s" }),
          entry("sla.finish_within", "Finish within"),
          entry("sla.finish_by", "Finish by", { example: "06:00" }),
        ),
      ),
    ),
  ];
}
