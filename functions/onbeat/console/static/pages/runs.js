import { param } from "../core/address.js";
import { choiceFilter, filters, list, searchFilter } from "../ui/lists.js";
import { empty, header } from "../ui/parts.js";
import { RUN, STATE_CHOICES } from "../ui/runs.js";

export default function () {
  return [
    header("Runs", "The runs of every task, newest first."),
    filters(
      searchFilter("task", "A task's full name"),
      searchFilter("key", "A whole key"),
      choiceFilter("state", "State", STATE_CHOICES),
      choiceFilter("by", "Order", { "": "By due time", started: "By start", finished: "By finish" }),
    ),
    list("/runs", [RUN.task, RUN.key, RUN.due, RUN.state, RUN.why, RUN.late, RUN.took, RUN.attempts, RUN.action], {
      key: (run) => run.id,
      query: () => ({ task: param("task"), key: param("key"), state: param("state"), by: param("by") }),
      empty: () =>
        empty(
          param("task") || param("key") || param("state") ? "No run matches" : "No runs yet",
          "Runs appear here as tasks come due.",
        ),
    }),
  ];
}
