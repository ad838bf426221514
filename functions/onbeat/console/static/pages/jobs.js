import { h } from "../core/dom.js";
import { ago } from "../core/format.js";
import { button } from "../ui/actions.js";
import { list } from "../ui/lists.js";
import { code, empty, header, link, meter, muted, row, stateBadge, twoLines } from "../ui/parts.js";
import { askToRun } from "../ui/task-actions.js";

/** @param {Definition} job */
function lastRun({ last_run: run }) {
  if (!run) return muted("None yet");
  return twoLines(
    link(stateBadge(run.state), `/runs/${run.id}`),
    run.state === "running" && run.progress && meter(run.progress.done, run.progress.total),
  );
}

/** @param {Definition} job */
function named(job) {
  const params = Object.keys(job.params_schema?.properties ?? {}).map((name) => h("span", { class: "tag wide" }, name));
  return twoLines(
    row(job.dormant ? job.kind : link(job.kind, `/tasks/${job.kind}`), job.paused && stateBadge("paused"), params),
    h("span", { class: "clamped" }, job.description),
  );
}

/** @type {Column<Definition>[]} */
const LAYOUT = [
  { title: "Job and its params", cell: named, grow: true },
  { title: "From", cell: (job) => muted(job.package ?? "Not loaded"), wide: true },
  {
    title: "Schedule",
    cell: (job) =>
      twoLines(
        h("span", { class: "name", "data-tip": job.schedule }, job.schedule),
        job.next_run_at && ago(job.next_run_at),
      ),
    wide: true,
  },
  { title: "Last run", cell: lastRun },
  {
    title: "",
    cell: (job) =>
      button("Run…", () => askToRun({ name: job.kind, paused: job.paused, params: job.params }, job.params_schema), {
        role: "operator",
        icon: "play",
      }),
  },
];

export default function () {
  const nothing = () =>
    empty("No jobs are loaded", ["Install a plugin, or start the server with ", code("--jobs module:attr"), "."]);
  return [
    header("Jobs", [
      "Tasks that are written in Python. ",
      link("Plugins' internal steps", "/tasks", { internal: true }),
      " are listed apart.",
    ]),
    list("/jobs/definitions", LAYOUT, { key: (job) => job.kind, query: () => ({ internal: false }), empty: nothing }),
  ];
}
