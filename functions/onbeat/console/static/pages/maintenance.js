import { param } from "../core/address.js";
import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { now, number, time, words } from "../core/format.js";
import { button, dialog } from "../ui/actions.js";
import { choiceFilter, filters, list } from "../ui/lists.js";
import { askForMaintenance, subjectOf } from "../ui/maintenance.js";
import { badge, empty, header, link, muted, person, twoLines } from "../ui/parts.js";

const WEEK = 7 * 86_400_000;

/** @param {MaintenanceWindow} window */
function endButton(window) {
  const label = window.state === "active" ? "End now" : "Call off";
  const ask = () =>
    dialog({
      title: `${label}: ${subjectOf(window)}?`,
      body: h("p", null, "The runs that it holds start at once, in order."),
      confirm: label,
      submit: () => api.delete(`/maintenance/${window.id}`),
    });
  return window.state !== "ended" && button(label, ask, { role: "operator" });
}

/** @type {Column<MaintenanceWindow>[]} */
const LAYOUT = [
  { title: "Holds", cell: (each) => twoLines(subjectOf(each), each.reason), grow: true },
  { title: "State", cell: (each) => badge(words(each.state), each.state === "active" ? "warn" : "muted", "wrench") },
  { title: "From", cell: (each) => time(each.from), wide: true },
  { title: "To", cell: (each) => time(each.to) },
  {
    title: "Waiting",
    cell: (each) => (each.waiting ? link(number(each.waiting), "/runs", { state: "waiting" }) : "–"),
    align: "right",
    wide: true,
  },
  { title: "By", cell: (each) => muted(person(each, "created_by")), wide: true },
  { title: "", cell: endButton, align: "right" },
];

export default function () {
  return [
    header(
      "Maintenance",
      "A window holds the runs that need a mutex or a pool, or whose tasks have some labels. They go on in order afterwards.",
      button("Plan maintenance", askForMaintenance, { role: "operator", kind: "primary" }),
    ),
    filters(choiceFilter("show", "Which", { "": "Active and planned", past: "With the last week's" })),
    list("/maintenance", LAYOUT, {
      key: (each) => each.id,
      query: () => ({ since: param("show") ? new Date(now() - WEEK).toISOString() : null }),
      empty: () => empty("No maintenance is planned", "Plan a window to see which runs it would displace."),
    }),
  ];
}
