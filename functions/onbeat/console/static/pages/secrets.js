import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { button, dialog, field, input, toast } from "../ui/actions.js";
import { list } from "../ui/lists.js";
import { badge, empty, header, link, muted, notice, row } from "../ui/parts.js";

const WEBHOOK = "_webhook:";

/** @typedef {{name: string, exists: boolean, used_by: string[], user_count: number}} Secret */

/** @param {Secret} secret */
function users({ used_by: names, user_count: count }) {
  const links = names.map((name) =>
    name.startsWith(WEBHOOK)
      ? link("A webhook", "/webhooks", { webhook: name.slice(WEBHOOK.length) })
      : link(name, `/tasks/${name}`),
  );
  return count
    ? row(links, count > names.length && muted(`and ${number(count - names.length)} more`))
    : muted("Nothing");
}

/** @param {Secret} [secret] */
const set = (secret) =>
  dialog({
    title: secret ? `${secret.exists ? "Replace" : "Set"} ${secret.name}` : "Set a secret",
    body: [
      !secret && field("Name", input({ name: "name", required: true }), "A secret of this name is replaced."),
      field(
        "Value",
        h("textarea", { name: "value", rows: 3, required: true, spellcheck: "false" }),
        "It can never be read back.",
      ),
    ],
    confirm: "Save",
    async submit({ name = secret?.name ?? "", value }) {
      await api.put(`/secrets/${encodeURIComponent(name.trim())}`, { value });
      toast(`Saved ${name}.`);
    },
  });

/** @param {Secret} secret */
const remove = (secret) =>
  dialog({
    title: `Delete ${secret.name}?`,
    body: secret.user_count
      ? notice("warn", "These use it, and will fail until it is set again:", users(secret))
      : h("p", null, "No task or webhook names it."),
    confirm: "Delete",
    danger: true,
    submit: () => api.delete(`/secrets/${secret.name}`),
  });

/** @type {Column<Secret>[]} */
const LAYOUT = [
  {
    title: "Secret",
    cell: (each) => row(h("strong", { class: "name" }, each.name), !each.exists && badge("Missing", "bad")),
  },
  { title: "Used by", cell: users, grow: true },
  {
    title: "",
    cell: (each) =>
      row(
        button(each.exists ? "Replace" : "Set", () => set(each)),
        each.exists && button("Delete", () => remove(each), { kind: "danger" }),
      ),
    align: "right",
  },
];

export default function () {
  return [
    header(
      "Secrets",
      "Values that targets and webhooks use, and that nobody can read.",
      button("Set a secret", () => set(), { role: "admin", kind: "primary" }),
    ),
    list("/secret-usage", LAYOUT, {
      key: (each) => each.name,
      every: 15,
      empty: () => empty("No secrets yet", "A target names one as {secret: NAME}."),
    }),
  ];
}
