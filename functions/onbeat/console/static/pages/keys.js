import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago } from "../core/format.js";
import { may, session } from "../core/session.js";
import { button, dialog, field, input, select, showOnce } from "../ui/actions.js";
import { list } from "../ui/lists.js";
import { badge, clipped, code, empty, header, muted, person, row, twoLines } from "../ui/parts.js";

const ROLES = {
  viewer: "Viewer: reads only",
  operator: "Operator: also runs, pauses and retries",
  admin: "Admin: also edits tasks and keys",
  platform: "Platform: everything, in every tenant",
  agent: "Agent: only runs the commands of its queues",
};

/** The least role that may issue or revoke a key of this one. @param {string} role */
const over = (role) => /** @type {Role} */ (role === "agent" ? "admin" : role);

export default function () {
  const { tenant, id } = session.identity;
  const path = `/tenants/${tenant}/keys`;
  /** @param {Json} key */
  const mine = (key) => id === `key:${key.id}`;

  async function issue() {
    const roles = Object.fromEntries(Object.entries(ROLES).filter(([role]) => may(over(role))));
    let key = "";
    const queues = field("Queues", input({ name: "queues" }), "Their names, with commas between.");
    queues.hidden = true;
    /** @param {Event} event */
    const onchange = (event) => (queues.hidden = /** @type {HTMLSelectElement} */ (event.target).value !== "agent");
    const issued = await dialog({
      title: "Issue a key",
      body: [
        field("Description", input({ name: "description" }), "Who or what it is for."),
        field("Role", select(roles, "viewer", { name: "role", onchange })),
        queues,
      ],
      confirm: "Issue",
      submit: async ({ role, description, queues }) =>
        ({ key } = await api.post(path, {
          role,
          description: description || null,
          ...(role === "agent" && { queues: queues.split(/[\s,]+/).filter(Boolean) }),
        })),
    });
    if (issued) await showOnce("Your new key", key, "Revoke it, and issue another.");
  }

  /** @param {Json} key */
  const revoke = (key) =>
    dialog({
      title: `Revoke ${key.description ?? key.id}?`,
      body: h(
        "p",
        null,
        "It stops working at once.",
        mine(key) && " You are signed in with it, and will be signed out.",
      ),
      confirm: "Revoke",
      danger: true,
      submit: () => api.delete(`${path}/${key.id}`),
    });

  /** @type {Column<Json>[]} */
  const layout = [
    {
      title: "Key",
      cell: (key) =>
        twoLines(row(key.description ?? muted("No description"), mine(key) && badge("Yours", "info")), code(key.id)),
      grow: true,
    },
    { title: "Role", cell: (key) => clipped(key.queues.length ? `agent of ${key.queues.join(", ")}` : key.role) },
    { title: "Issued", cell: (key) => ago(key.created_at), wide: true },
    { title: "By", cell: (key) => muted(person(key, "created_by")), wide: true },
    {
      title: "",
      cell: (key) => button("Revoke", () => revoke(key), { role: over(key.role), kind: "danger" }),
      align: "right",
    },
  ];
  return [
    header(
      "Keys",
      `API keys of the tenant ${tenant}.`,
      button("Issue a key", issue, { role: "admin", kind: "primary" }),
    ),
    list(path, layout, {
      key: (key) => key.id,
      empty: () => empty("No keys yet", "Issue one for each person or system, with the lowest role that it needs."),
    }),
  ];
}
