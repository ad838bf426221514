import { api, readForEdit } from "../core/api.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { FLAG_EFFECTS } from "../core/frame.js";
import { sameJson } from "../core/json.js";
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

// What each is once its line has been removed.
const OTHERS = { pools: {}, allowed_targets: [], allowed_events: [], defaults: {} };

/** Sends the fields that were edited, unless one of them has been changed meanwhile. @param {Tenant} opened @param {Json} fields */
async function save(opened, fields) {
  const path = `/tenants/${opened.name}`;
  const edited = Object.keys(fields).filter((name) => !sameJson(fields[name], opened[name]));
  const { value: present, unchanged } = await readForEdit(path).catch((error) => {
    throw error.status === 404 ? new Error(`The tenant ${opened.name} has been deleted. Nothing was saved.`) : error;
  });
  if (present.created_at !== opened.created_at)
    throw new Error(`The tenant ${opened.name} has been deleted and made again. Nothing was saved.`);
  const both = edited.find((name) => ![opened, fields].some((each) => sameJson(present[name], each[name])));
  if (both)
    throw new Error(
      `${both} has been changed to ${JSON.stringify(present[both])} since you opened this. Nothing was saved.`,
    );
  const body = Object.fromEntries(edited.map((name) => [name, fields[name]]));
  await api.request("PUT", path, { body, headers: unchanged });
}

/** @param {string} [name] A new tenant, if there is none. */
async function edit(name) {
  /** @type {Tenant | undefined} */
  const tenant = name && (await readForEdit(`/tenants/${name}`)).value;
  const quotas = Object.entries(QUOTAS).map(([name, label]) =>
    field(
      label,
      input({ name, type: "number", min: 0, value: tenant?.[name], placeholder: tenant ? "No limit" : "The default" }),
    ),
  );
  const shown = Object.fromEntries(Object.entries(OTHERS).map(([name, none]) => [name, tenant?.[name] ?? none]));
  const others = h("textarea", { name: "others", rows: 7 }, JSON.stringify(shown, null, 2));
  await dialog({
    title: tenant ? `Edit ${tenant.name}` : "New tenant",
    body: [
      !tenant && field("Name", input({ name: "name", required: true, pattern: "[a-z0-9\\-]+" }), "Of a-z, 0-9 and -."),
      h("div", { class: "fields" }, quotas),
      field("Pools and permissions", others, "A field that you remove becomes empty."),
    ],
    confirm: "Save",
    async submit(values) {
      const written = parseObject("Pools and permissions", values.others);
      const misplaced = Object.entries(QUOTAS).find(([quota]) => quota in written);
      if (misplaced) throw new Error(`Pools and permissions: set ${misplaced[0]} above, under ${misplaced[1]}`);
      const limits = Object.keys(QUOTAS).map((quota) => [
        quota,
        values[quota] ? Number(values[quota]) : tenant && null,
      ]);
      const body = { ...OTHERS, ...written, ...Object.fromEntries(limits) };
      if (tenant) await save(tenant, body);
      else await api.request("PUT", `/tenants/${values.name}`, { body, headers: { "If-None-Match": "*" } });
    },
  });
}

/** @param {string} name */
async function remove(name) {
  const path = `/tenants/${name}`;
  const { value: tenant, unchanged } = await readForEdit(path);
  const loss = `Its tasks (${number(tenant.health.tasks)}), keys, secrets and history are deleted too.`;
  await dialog({
    title: `Delete ${name}?`,
    body: [h("p", null, loss, " This cannot be undone."), field("Type its name to confirm", input({ name: "name" }))],
    confirm: "Delete",
    danger: true,
    submit: (values) =>
      values.name === name
        ? api.request("DELETE", path, { query: { force: true }, headers: unchanged })
        : Promise.reject(new Error("That is not its name.")),
  });
}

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
          button("Delete", () => remove(tenant.name), { kind: "danger" }),
        linkButton("Keys", "/keys", { tenant: tenant.name }, "wide"),
        button("Edit", () => edit(tenant.name)),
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
