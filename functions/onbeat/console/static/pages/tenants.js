import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { FLAG_EFFECTS } from "../core/frame.js";
import { live } from "../core/live.js";
import { may, session } from "../core/session.js";
import { button, dialog, field, input, parseObject } from "../ui/actions.js";
import { list } from "../ui/lists.js";
import { badge, card, code, empty, header, link, linkButton, muted, row, table, twoLines } from "../ui/parts.js";

const QUOTAS = {
  max_tasks: "Tasks",
  max_delayed_runs: "Delayed runs",
  max_concurrent_runs: "Runs at once",
  runs_per_minute: "Runs a minute",
  requests_per_minute: "Requests a minute",
};

/** @param {Tenant} [tenant] A new one, if there is none. */
function edit(tenant) {
  const quotas = Object.entries(QUOTAS).map(([name, label]) =>
    field(
      label,
      input({ name, type: "number", min: 0, value: tenant?.[name], placeholder: tenant ? "No limit" : "The default" }),
    ),
  );
  const { pools = {}, allowed_targets = [], allowed_events = [], defaults = {} } = /** @type {Json} */ (tenant ?? {});
  const others = h(
    "textarea",
    { name: "others", rows: 7 },
    JSON.stringify({ pools, allowed_targets, allowed_events, defaults }, null, 2),
  );
  return dialog({
    title: tenant ? `Edit ${tenant.name}` : "New tenant",
    body: [
      !tenant && field("Name", input({ name: "name", required: true, pattern: "[a-z0-9\\-]+" }), "Of a-z, 0-9 and -."),
      h("div", { class: "fields" }, quotas),
      field("Pools and permissions", others),
    ],
    confirm: "Save",
    async submit(values) {
      const name = tenant?.name ?? values.name;
      // PUT would change a tenant that has the name already.
      const taken =
        !tenant &&
        (await api.get(`/tenants/${name}`).catch((error) => (error.status === 404 ? null : Promise.reject(error))));
      if (taken) throw new Error("Name: a tenant of this name exists already");
      const limits = Object.keys(QUOTAS).map((quota) => [
        quota,
        values[quota] ? Number(values[quota]) : tenant && null,
      ]);
      await api.put(`/tenants/${name}`, {
        ...parseObject("Pools and permissions", values.others),
        ...Object.fromEntries(limits),
      });
    },
  });
}

/** @param {Tenant} tenant */
const remove = ({ name, health }) =>
  dialog({
    title: `Delete ${name}?`,
    body: [
      h(
        "p",
        null,
        `Its tasks (${number(health.tasks)}), keys, secrets and history are deleted too. This cannot be undone.`,
      ),
      field("Type its name to confirm", input({ name: "name" })),
    ],
    confirm: "Delete",
    danger: true,
    submit: (values) =>
      values.name === name
        ? api.delete(`/tenants/${name}`, { force: true })
        : Promise.reject(new Error("That is not its name.")),
  });

/** @param {number} count @param {Tone} tone */
const flagged = (count, tone) => (count ? badge(number(count), tone) : muted("0"));

/** @type {Column<Tenant>[]} */
const TENANTS = [
  { title: "Tenant", cell: ({ name }) => link(name, "/", { tenant: name }), grow: true },
  {
    title: "Tasks",
    cell: (tenant) => [
      number(tenant.health.tasks),
      tenant.max_tasks !== null && muted(` of ${number(tenant.max_tasks)}`),
    ],
    align: "right",
    wide: true,
  },
  { title: "Waiting", cell: ({ health }) => flagged(health.waiting, "warn"), align: "right", wide: true },
  { title: "Retrying", cell: ({ health }) => flagged(health.retrying, "warn"), align: "right", wide: true },
  { title: "Dead letters", cell: ({ health }) => flagged(health.dead_letters, "bad"), align: "right", wide: true },
  { title: "Alerts", cell: ({ health }) => flagged(health.open_alerts, "bad"), align: "right" },
  {
    title: "",
    cell: (tenant) =>
      row(
        !["default", session.identity.tenant].includes(tenant.name) &&
          button("Delete", () => remove(tenant), { kind: "danger" }),
        linkButton("Keys", "/keys", { tenant: tenant.name }, "wide"),
        button("Edit", () => edit(tenant)),
      ),
    align: "right",
  },
];

/** @param {{name: string, enabled: boolean}} flag */
function switchButton({ name, enabled }) {
  const submit = () => api.put(`/flags/${name}`, { enabled: !enabled });
  const ask = () =>
    dialog({
      title: `Turn ${name} off?`,
      body: h("p", null, FLAG_EFFECTS[name]),
      confirm: "Turn off",
      danger: true,
      submit,
    });
  return enabled ? button("Turn off", ask) : button("Turn on", submit);
}

/** @type {Column<{name: string, enabled: boolean}>[]} */
const FLAGS = [
  { title: "Flag", cell: ({ name }) => twoLines(code(name), `While it is off: ${FLAG_EFFECTS[name]}`), grow: true },
  { title: "State", cell: ({ enabled }) => (enabled ? badge("On", "good") : badge("Off", "warn")) },
  { title: "", cell: switchButton, align: "right" },
];

export default function () {
  if (!may("platform")) return card(null, empty("Not allowed", "Managing tenants needs the role platform."));
  return [
    header(
      "Tenants",
      "Each tenant has its own tasks, runs, pools, keys and audit log.",
      button("New tenant", () => edit(), { kind: "primary" }),
    ),
    list("/tenants", TENANTS, { key: (tenant) => tenant.name, limit: 20 }),
    live(
      () => api.get("/flags"),
      (page) => card("Flags", table(FLAGS, page.items)),
    ),
  ];
}
