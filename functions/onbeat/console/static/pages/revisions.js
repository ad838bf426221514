import { param } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { time } from "../core/format.js";
import { live } from "../core/live.js";
import { button, dialog, toast } from "../ui/actions.js";
import { loadPage, pager } from "../ui/lists.js";
import { badge, card, code, header, linkButton, muted, person, row, table } from "../ui/parts.js";
import { isJob } from "../ui/task-actions.js";

const DONE = { create: "Created", update: "Changed", delete: "Deleted", rollback: "Rolled back" };

/** @param {unknown} value */
const shown = (value) => (value === null ? muted("None") : h("code", { class: "whole" }, JSON.stringify(value)));

/** @type {Column<Revision["changes"][number]>[]} */
const CHANGES = [
  { title: "Field", cell: (change) => code(change.field) },
  { title: "Before", cell: (change) => shown(change.before), grow: true, unless: (change) => change.before === null },
  { title: "After", cell: (change) => shown(change.after), grow: true, unless: (change) => change.after === null },
];

/** @param {string} name */
export default function (name) {
  const path = `/tasks/${encodeURIComponent(name)}`;
  const steps = pager();

  /** @param {Revision} revision @param {Revision} newest */
  function rollBack({ revision }, newest) {
    const gone = newest.action === "delete";
    return dialog({
      title: `Roll ${name} back to revision ${revision}?`,
      body: h(
        "p",
        null,
        gone
          ? "The task is created again, as that revision left it."
          : `This undoes every change since, and makes revision ${newest.revision + 1}.`,
      ),
      confirm: "Roll back",
      async submit() {
        /** @type {Record<string, string>} */
        const headers = gone ? {} : { "If-Match": `"${newest.revision}"` };
        const task = await api.request("POST", `${path}/rollback`, { body: { revision }, headers });
        toast(`${name} is at revision ${task.revision}.`);
        for (const warning of task.warnings) toast(warning, "warn");
      },
    });
  }

  /** @param {Revision} revision @param {Revision} newest @param {boolean} fixed Whether only code can change it. */
  function entry(revision, newest, fixed) {
    const { action, changes, restored } = revision;
    const present = revision.revision === newest.revision;
    const about = [
      DONE[action],
      restored && ` to revision ${restored}`,
      revision.actor && [" by ", person(revision, "actor")],
      ", ",
      time(revision.at),
    ];
    const diff = table(CHANGES, changes, { empty: h("p", { class: "muted" }, "What changed is not on record.") });
    const whole = action === "create" || action === "delete";
    const box = card(
      `Revision ${revision.revision}`,
      whole ? h("details", { class: "rest" }, h("summary", null, "The whole task"), diff) : diff,
      row(muted(about), present && action !== "delete" && badge("Current", "info")),
      !present &&
        !fixed &&
        action !== "delete" &&
        button("Roll back to this", () => rollBack(revision, newest), { role: "admin" }),
    );
    box.dataset.key = String(revision.revision);
    return box;
  }

  async function load() {
    const page = await loadPage(`${path}/revisions`, { limit: 20, cursor: param("cursor") });
    const newest = (param("cursor") ? await api.get(`${path}/revisions`, { limit: 1 }) : page).items[0];
    const fixed = newest && newest.action !== "delete" && isJob(await api.get(path));
    return { page, newest, fixed };
  }

  return [
    header(`Revisions of ${name}`, "The last 100, newest first. Secrets are redacted.", linkButton("The task", path)),
    live(
      load,
      ({ page, newest, fixed }) => [page.items.map((each) => entry(each, newest, fixed)), steps(page.next_cursor)],
      {
        every: 10,
      },
    ),
  ];
}
