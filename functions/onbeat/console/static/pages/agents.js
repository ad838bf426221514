import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, number } from "../core/format.js";
import { live } from "../core/live.js";
import { list } from "../ui/lists.js";
import { badge, card, code, empty, header, link, meter, muted, table, twoLines } from "../ui/parts.js";

/** @param {Agent} agent */
const state = ({ live, draining }) =>
  !live ? badge("Silent", "bad") : draining ? badge("Draining", "warn") : badge("Live", "good");

/** @type {Column<Agent>[]} */
const AGENTS = [
  { title: "Agent", cell: ({ name, queues }) => twoLines(h("strong", { class: "name" }, name), queues.join(", ")) },
  { title: "State", cell: state },
  { title: "In use", cell: (agent) => meter(agent.running, agent.concurrency), wide: true },
  {
    title: "Running",
    cell: ({ runs }) =>
      runs.length ? runs.map(({ id, task }) => h("div", { key: id }, link(task, `/runs/${id}`))) : muted("–"),
    grow: true,
  },
  { title: "Version", cell: (agent) => muted(agent.version), wide: true },
  { title: "Last seen", cell: (agent) => ago(agent.last_seen), align: "right", wide: true },
];

/** @type {Column<AgentQueue>[]} */
const QUEUES = [
  { title: "Queue", cell: ({ name }) => h("strong", { class: "name" }, name), grow: true },
  {
    title: "Agents",
    cell: (queue) => (queue.live ? badge("Served", "good") : badge("No live agent", queue.waiting ? "bad" : "muted")),
  },
  {
    title: "Runs",
    cell: ({ waiting }) => (waiting ? badge(`${number(waiting)} waiting`, "warn", "clock") : muted("None waiting")),
  },
  {
    title: "Last served",
    cell: (queue) => (queue.last_seen ? ago(queue.last_seen) : muted("Never")),
    align: "right",
    wide: true,
  },
];

export default function () {
  return [
    header("Agents", "They run commands on your own hosts. An agent is listed for an hour after it was last seen."),
    live(
      () => api.get("/agents", { limit: 1 }),
      ({ queues }) => queues.length > 0 && card("Queues", table(QUEUES, queues, { key: (each) => each.name })),
      { every: 3 },
    ),
    list("/agents", AGENTS, {
      key: (agent) => agent.name,
      empty: () =>
        empty("No agents", ["Start one on the host: ", code("onbeat agent --queue NAME --allow COMMAND"), "."]),
    }),
  ];
}
