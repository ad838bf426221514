import { param } from "../core/address.js";
import { choiceFilter, filters, linkedFilter, list, searchFilter } from "../ui/lists.js";
import { empty, header } from "../ui/parts.js";
import { everyFailure, RUN, STATE_CHOICES } from "../ui/runs.js";

export default function () {
  const which = () => ({ task: param("task"), search: param("search"), key: param("key"), state: param("state") });
  return [
    header("Runs", "The runs of every task, newest first."),
    filters(
      searchFilter("search", "Task name contains"),
      searchFilter("key", "A whole key"),
      choiceFilter("state", "State", STATE_CHOICES),
      choiceFilter("by", "Order", { "": "By due time", started: "By start", finished: "By finish" }),
      linkedFilter("task", "Task"),
    ),
    list("/runs", [RUN.task, RUN.key, RUN.due, RUN.state, RUN.why, RUN.late, RUN.took, RUN.attempts, RUN.action], {
      key: (run) => run.id,
      query: () => ({ ...which(), by: param("by"), ...everyFailure() }),
      empty: () =>
        empty(
          Object.values(which()).some(Boolean) ? "No run matches" : "No runs yet",
          "Runs appear here as tasks come due.",
        ),
    }),
  ];
}
