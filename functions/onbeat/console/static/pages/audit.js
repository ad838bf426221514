import { param } from "../core/address.js";
import { h } from "../core/dom.js";
import { time } from "../core/format.js";
import { filters, list, searchFilter } from "../ui/lists.js";
import { code, empty, header, link, muted, person, twoLines } from "../ui/parts.js";

/** @param {Json} entry */
function subject({ action, subject, detail }) {
  const place = action.startsWith("task.") ? "tasks" : action.startsWith("run.") && /^\d{8}T/.test(subject) && "runs";
  const given = Object.entries(detail).filter(([, value]) => value !== null);
  const said = given
    .map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join(" · ");
  return twoLines(
    place ? link(subject, `/${place}/${encodeURIComponent(subject)}`) : subject,
    said && h("span", { class: "clamped" }, said),
  );
}

/** @type {Column<Json>[]} */
const LAYOUT = [
  { title: "When", cell: (entry) => time(entry.at) },
  { title: "Action", cell: (entry) => code(entry.action) },
  { title: "Subject", cell: subject, grow: true },
  { title: "Actor", cell: (entry) => h("span", { class: "name" }, person(entry, "actor")), wide: true },
  {
    title: "Role",
    cell: (entry) => muted(entry.role, entry.actor_tenant !== entry.tenant && `, from ${entry.actor_tenant}`),
    wide: true,
  },
];

export default function () {
  return [
    header("Audit", "Who changed what, newest first."),
    filters(
      searchFilter("action", "Action, such as task.pause"),
      searchFilter("subject", "Subject"),
      searchFilter("actor", "Actor's id"),
    ),
    list("/audit", LAYOUT, {
      key: (entry) => entry.id,
      query: () => ({ action: param("action"), subject: param("subject"), actor: param("actor") }),
      empty: () => empty("No entries", "Filters match whole values."),
    }),
  ];
}
