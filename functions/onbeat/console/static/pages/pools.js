import { api, readForEdit } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, plural, words } from "../core/format.js";
import { live } from "../core/live.js";
import { button, dialog, field, input } from "../ui/actions.js";
import { list } from "../ui/lists.js";
import { badge, card, clipped, empty, header, link, meter, muted, row, table, twoLines } from "../ui/parts.js";
import { keyLink, taskLink } from "../ui/runs.js";

const SHOWN = 5;

/** @param {Share[]} shares The first of them. @param {number} count */
function runsOf(shares, count) {
  const lines = shares.map(({ run_id: id, task, units }) =>
    h("div", { key: id }, link(clipped(task ?? id), `/runs/${id}`), units > 1 && muted(` × ${units}`)),
  );
  const more = count - Math.min(lines.length, SHOWN);
  const unlisted = count > lines.length && muted(`and ${number(count - lines.length)} that are not listed`);
  const rest = more > 0 && h("details", null, h("summary", null, `${number(more)} more`), lines.slice(SHOWN), unlisted);
  return count ? [lines.slice(0, SHOWN), rest] : muted("–");
}

/** @param {{waiting: number}} queued */
const queue = ({ waiting }) => (waiting ? badge(`${number(waiting)} waiting`, "warn", "clock") : muted("None"));

/** @type {Column<Pool>[]} */
const LAYOUT = [
  {
    title: "Pool",
    cell: (pool) =>
      twoLines(
        h("strong", { class: "name" }, pool.name.replace(/^\w+:/, "")),
        pool.kind === "pool" ? "Resource" : words(pool.kind),
      ),
  },
  { title: "In use", cell: (pool) => meter(pool.used, pool.capacity), wide: true },
  { title: "Queue", cell: queue, wide: true },
  { title: "Held by", cell: (pool) => runsOf(pool.holders, pool.holding) },
  { title: "Next in line", cell: (pool) => runsOf(pool.waiters, pool.waiting), grow: true },
];

/** @param {Throttle} throttle */
async function edit({ name }) {
  const path = `/throttles/${name}`;
  const { value, unchanged } = await readForEdit(path);
  await dialog({
    title: `Change ${name}`,
    body: [
      field("Limit", input({ name: "limit", type: "number", min: 1, required: true, value: value.limit })),
      field("Per", input({ name: "per", required: true, value: value.per }), "Waiting runs get the new rate too."),
    ],
    confirm: "Save",
    submit: ({ limit, per }) => api.request("PUT", path, { body: { limit: Number(limit), per }, headers: unchanged }),
  });
}

/** @type {Column<Throttle>[]} */
const THROTTLES = [
  {
    title: "Throttle",
    cell: ({ name, limit, per }) =>
      twoLines(h("strong", { class: "name" }, name), `${plural(limit, "start")} in ${per}`),
    grow: true,
  },
  { title: "In use", cell: (throttle) => meter(throttle.used, throttle.limit), wide: true },
  { title: "Queue", cell: queue },
  { title: "", cell: (throttle) => row(button("Edit", () => edit(throttle), { role: "admin" })), align: "right" },
];

/** @type {Column<BusyKey>[]} */
const KEYS = [
  { title: "Key", cell: ({ key, task }) => keyLink(key, task), grow: true },
  { title: "Task", cell: ({ task }) => taskLink(task) },
  { title: "Queue", cell: queue, align: "right" },
];

/** @param {[Page<Throttle>, {items: BusyKey[], more: boolean, exact: boolean}]} loaded */
const throttlesAndKeys = ([throttles, keys]) => [
  throttles.items.length > 0 &&
    card(
      "Throttles",
      table(THROTTLES, throttles.items, { key: (each) => each.name }),
      throttles.next_cursor && muted(`The first ${throttles.items.length}. onbeat throttles lists them all.`),
    ),
  keys.items.length > 0 &&
    card(
      "Busiest keys",
      table(KEYS, keys.items, { key: (each) => `${each.task} ${each.key}` }),
      keys.more && muted(`Other keys have runs waiting too${keys.exact ? "" : ", and some may have more"}.`),
    ),
];

export default function () {
  return [
    header(
      "Pools",
      "Mutexes, resources, throttles and quotas. To free one, open the run that holds it and cancel that.",
    ),
    list("/pools", LAYOUT, {
      key: (pool) => pool.name,
      empty: () =>
        empty("No pools in use", "A pool appears when a task takes a mutex, or the tenant is given resources."),
    }),
    live(() => Promise.all([api.get("/throttles", { limit: 100 }), api.get("/pools/keys")]), throttlesAndKeys, {
      every: 3,
    }),
  ];
}
