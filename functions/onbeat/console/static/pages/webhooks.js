import { param, setParams } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago } from "../core/format.js";
import { live } from "../core/live.js";
import { button, dialog, field, input, parseObject, select, showOnce, toast } from "../ui/actions.js";
import {
  badge,
  card,
  code,
  empty,
  header,
  json,
  link,
  muted,
  notice,
  person,
  row,
  table,
  twoLines,
} from "../ui/parts.js";
import { RUN } from "../ui/runs.js";

const DELIVERIES = 10;
/** @type {Record<string, string>} */
const FORMATS = { json: "JSON", slack: "Slack", pagerduty: "PagerDuty", mail: "Email" };

async function create() {
  const boxes = {
    url: field("URL", input({ name: "url" }), "For PagerDuty, leave it empty unless your account is in the EU."),
    to: field("Addresses", input({ name: "to" }), "With commas between them."),
    secret: field(
      "Routing key's secret",
      input({ name: "secret" }),
      "The name of the secret that holds the integration key.",
    ),
    events: field(
      "Events",
      input({ name: "events", placeholder: "alert.*" }),
      "Leave it empty for alerts, breaches, failures and conflicts.",
    ),
  };
  const format = select(FORMATS, "json", { name: "format", onchange: arrange });
  function arrange() {
    boxes.to.hidden = !(boxes.url.hidden = format.value === "mail");
    boxes.secret.hidden = !(boxes.events.hidden = format.value === "pagerduty");
  }
  arrange();
  const pattern = h("textarea", {
    name: "match",
    rows: 2,
    placeholder: '{"detail": {"labels": {"tier": ["critical"]}}}',
  });
  /** @type {Json | undefined} */
  let made;
  await dialog({
    title: "Add a webhook",
    body: [
      field("Format", format),
      Object.values(boxes),
      field("Match", pattern, "Optional. An event pattern, as JSON."),
    ],
    confirm: "Add",
    async submit({ format, url, to, secret, events, match }) {
      const globs = format === "pagerduty" ? [] : events.split(/[\s,]+/).filter(Boolean);
      made = await api.post("/webhooks", {
        format,
        url: format === "mail" ? `mailto:${to.trim()}` : url.trim() || null,
        ...(format === "pagerduty" && { routing_key: { secret: secret.trim() } }),
        ...(globs.length > 0 && { events: globs }),
        ...(match.trim() && { match: parseObject("Match", match) }),
      });
    },
  });
  for (const warning of made?.warnings ?? []) toast(warning, "warn");
  if (made?.format === "json")
    await showOnce("Its signing secret", made.secret, "Delete the webhook, and add it again.");
}

/** @param {Webhook} hook */
async function test(hook) {
  const { ok, status, reply, error } = await api.post(`/webhooks/${hook.id}/test`);
  setParams({ webhook: hook.id });
  const said = ok
    ? notice("good", `The sample was delivered${status ? `, with status ${status}` : ""}.`)
    : notice("bad", `The sample was not delivered: ${error}`);
  await dialog({ title: "Test of the webhook", body: [said, reply && json(reply)] });
}

/** @param {Webhook} hook */
const remove = (hook) =>
  dialog({
    title: "Delete this webhook?",
    body: h("p", null, code(hook.url), " gets no more events. Deliveries that wait or retry are cancelled."),
    confirm: "Delete",
    danger: true,
    submit: () => api.delete(`/webhooks/${hook.id}`),
  });

/** @type {Column<Webhook>[]} */
const LAYOUT = [
  {
    title: "Webhook",
    cell: (hook) =>
      twoLines(link(hook.url, "/webhooks", { webhook: hook.id }), [
        hook.events.join(", "),
        hook.match && [" · ", code(JSON.stringify(hook.match))],
      ]),
    grow: true,
  },
  { title: "Format", cell: (hook) => FORMATS[hook.format], wide: true },
  {
    title: "State",
    cell: (hook) =>
      hook.disabled_at ? badge("Disabled", "bad") : hook.failing ? badge("Failing", "bad") : muted("On"),
  },
  { title: "Added", cell: (hook) => twoLines(ago(hook.created_at), person(hook, "created_by")), wide: true },
  {
    title: "",
    cell: (hook) =>
      row(
        !hook.disabled_at && button("Test", () => test(hook)),
        button("Delete", () => remove(hook), { kind: "danger" }),
      ),
    align: "right",
  },
];

async function load() {
  /** @type {Webhook[]} */
  const hooks = (await api.get("/webhooks")).items;
  const chosen = hooks.find((hook) => hook.id === param("webhook")) ?? hooks.find((hook) => hook.failing) ?? hooks[0];
  return { hooks, chosen, runs: chosen && (await api.get("/runs", { task: chosen.task, limit: DELIVERIES })).items };
}

export default function () {
  const body = live(
    load,
    ({ hooks, chosen, runs }) => [
      card(
        null,
        table(LAYOUT, hooks, {
          key: (hook) => hook.id,
          empty: empty("No webhooks yet", "Without one, nobody is told of an alert."),
        }),
      ),
      chosen &&
        card(
          ["Recent deliveries to ", code(chosen.url)],
          table([RUN.due, RUN.state, RUN.why, RUN.attempts, RUN.action], runs, {
            key: (run) => run.id,
            empty: empty("Nothing has been sent yet"),
          }),
          link("All deliveries", "/runs", { task: chosen.task }),
        ),
    ],
    { every: 3 },
  );
  return [
    header(
      "Webhooks",
      "Where alerts and events go: an endpoint, Slack, PagerDuty or email.",
      button("Add a webhook", create, { role: "admin", kind: "primary" }),
    ),
    body,
  ];
}
