import { param } from "../core/address.js";
import { api } from "../core/api.js";
import { fromWallTime, zoneName } from "../core/format.js";
import { h } from "../core/dom.js";
import { button, dialog, field, input, parseObject } from "../ui/actions.js";
import { DELAYED, delayedPath } from "../ui/delayed.js";
import { filters, list, searchFilter } from "../ui/lists.js";
import { empty, header, linkButton } from "../ui/parts.js";

/** @param {string} task */
const askToAdd = (task) =>
  dialog({
    title: `Run ${task} later`,
    body: [
      field("Key", input({ name: "key", required: true }), "Who or what it is for. It replaces the key's pending run."),
      field("Due", input({ name: "at", type: "datetime-local", step: 1, required: true }), `In ${zoneName()}.`),
      field(
        "Params",
        h("textarea", { name: "params", rows: 3, placeholder: "{}" }),
        "JSON. These override the task's own.",
      ),
    ],
    confirm: "Add",
    submit: ({ key, at, params }) =>
      api.put(delayedPath(task, key), { at: fromWallTime(at), params: parseObject("Params", params) }),
  });

/** @param {string} name */
export default function (name) {
  return [
    header(
      `Delayed runs of ${name}`,
      "Those that have not started, soonest first.",
      linkButton("Task", `/tasks/${name}`),
      button("Add…", () => askToAdd(name), { role: "operator", kind: "primary" }),
    ),
    filters(searchFilter("search", "Key contains")),
    list(`/tasks/${encodeURIComponent(name)}/delayed`, DELAYED, {
      key: (run) => run.id,
      query: () => ({ search: param("search") }),
      every: 5,
      empty: () =>
        param("search")
          ? empty("No pending run has such a key")
          : empty("No delayed runs", "A delayed run starts the task once, later, for one key."),
    }),
  ];
}
