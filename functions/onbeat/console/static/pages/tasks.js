import { param } from "../core/address.js";
import { histories } from "../core/caches.js";
import { h } from "../core/dom.js";
import { ago } from "../core/format.js";
import { live } from "../core/live.js";
import { may } from "../core/session.js";
import { choiceFilter, filters, linkedFilter, loadPage, pager, searchFilter } from "../ui/lists.js";
import { card, empty, header, link, linkButton, muted, row, stateBadge, table, twoLines } from "../ui/parts.js";
import { RECENT_RUNS, stateOf, strip } from "../ui/runs.js";
import { pauseButton, runButton } from "../ui/task-actions.js";

const PAGE_SIZE = 25;
const LABELS_SHOWN = 3;

/** @param {Task} task */
function named(task) {
  const labels = Object.entries(task.labels ?? {}).map(([name, value]) => `${name}=${value}`);
  const tags = labels.slice(0, LABELS_SHOWN).map((label) => h("span", { class: "tag wide" }, label));
  const more =
    labels.length > LABELS_SHOWN &&
    h("span", { class: "tag wide", "data-tip": labels.join("\n") }, `+${labels.length - LABELS_SHOWN}`);
  return twoLines(
    row(
      link(task.name, `/tasks/${task.name}`),
      task.paused && stateBadge("paused"),
      task.finished && stateBadge("finished"),
      tags,
      more,
    ),
    task.schedule,
  );
}

export default function () {
  const recent = histories(RECENT_RUNS);
  const steps = pager();
  const which = () => ({
    search: param("search"),
    failing: param("failing"),
    prefix: param("prefix"),
    label: param("label"),
    state: param("state"),
    finished: param("finished"),
  });
  /** @type {Column<Task>[]} */
  const layout = [
    { title: "Task", cell: named, grow: true },
    { title: "Recent runs", cell: (task) => strip(recent.of(task)), wide: true },
    {
      title: "Last run",
      cell: ({ last_run: run }) => (run ? link(stateBadge(stateOf(run)), `/runs/${run.id}`) : muted("None yet")),
    },
    { title: "Next", cell: (task) => ago(task.next_run_at), align: "right", wide: true },
    {
      title: "",
      cell: (task) => h("div", { class: "row even" }, runButton(task), pauseButton(task)),
      align: "right",
      wide: true,
    },
  ];
  async function load() {
    // A plugin's step that fails is not kept apart.
    const internal = param("internal") || (param("failing") ? null : false);
    const page = await loadPage("/tasks", { ...which(), internal, limit: PAGE_SIZE, cursor: param("cursor") });
    await recent.update(page.items);
    return page;
  }
  const nothing = () =>
    Object.values(which()).some(Boolean)
      ? empty("No task matches", "The search looks in names and descriptions. Write a label as name or name=value.")
      : empty("No tasks yet", "A task calls a target on a schedule, on an event, or when you ask.");
  return [
    header("Tasks", null, may("admin") && linkButton("New task", "/new-task", {}, "primary")),
    filters(
      searchFilter("search", "Search"),
      searchFilter("label", "Label, such as team=data"),
      choiceFilter("state", "State", { "": "Active and paused", active: "Active", paused: "Paused" }),
      choiceFilter("finished", "Finished", { "": "Finished or not", false: "Not finished", true: "Finished" }),
      choiceFilter("failing", "Failing", { "": "Failing or not", true: "With dead letters" }),
      choiceFilter("internal", "Whose", { "": "Your tasks", true: "Plugins' internal steps" }),
      linkedFilter("prefix", "Name starts with"),
    ),
    live(load, (page) =>
      card(null, [table(layout, page.items, { key: (task) => task.name, empty: nothing() }), steps(page.next_cursor)]),
    ),
  ];
}
