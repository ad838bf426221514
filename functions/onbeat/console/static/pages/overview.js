import { alertActions, alertTitle } from "../ui/alerts.js";
import { h } from "../core/dom.js";
import { ago, duration, number, percent } from "../core/format.js";
import { live } from "../core/live.js";
import { may } from "../core/session.js";
import { loadOverview, refreshSeconds } from "../core/status.js";
import { latenessChart, outcomesChart } from "../ui/charts.js";
import {
  badge,
  card,
  code,
  columns,
  empty,
  header,
  link,
  linkButton,
  muted,
  notice,
  row,
  stat,
  stats,
  table,
} from "../ui/parts.js";
import { periodFilter, periodQuery, rateStats } from "../ui/report.js";
import { cancelButton, retryButton } from "../ui/run-actions.js";
import { explanation, runState, taskLink, why } from "../ui/runs.js";

// The API stops counting here.
const MAX_COUNT = 1000;

/** @param {number} count */
const counted = (count) => number(count) + (count >= MAX_COUNT ? "+" : "");

/** Returns a function that loads the page in one request. The report comes only now and then. */
function loader() {
  /** @type {{report: SlaReport, of: string, until: number} | undefined} */
  let kept;
  return async () => {
    const query = periodQuery();
    const usable = kept?.of === query.period && performance.now() < kept.until ? kept : undefined;
    const overview = await loadOverview({ ...query, report: !usable });
    const report = /** @type {SlaReport} */ (overview.report ?? usable?.report);
    kept = usable ?? { report, of: query.period, until: performance.now() + overview.refresh_report_seconds * 1000 };
    return { ...overview, report };
  };
}

/** What is known when no run is listed as late. "All clear" needs every run seen, and nothing else wrong. @param {Overview} overview */
function verdict({ health, late_complete: complete, stopped, flags_off: off }) {
  if (!complete)
    return row(
      badge("Not all checked", "warn"),
      muted("Too many runs are in progress. The oldest are within their deadlines."),
    );
  const calm = "No run is waiting, retrying or past its deadline";
  if (stopped.length || off.includes("dispatch")) return muted(`${calm}, but none can start.`);
  if (health.open_alerts) return muted(`${calm}, but ${health.open_alerts === 1 ? "an alert is" : "alerts are"} open.`);
  if (health.dead_letters) return muted(`${calm}, but there are dead letters.`);
  return health.waiting || health.retrying
    ? muted("Runs are on their way.")
    : [badge("All clear", "good"), muted(`${calm}.`)];
}

/** @param {Overview} overview */
function lateCard(overview) {
  const { late, health } = overview;
  /** @type {Column<Run>[]} */
  const layout = [
    { title: "Run of", cell: (run) => link(h("span", { class: "name" }, run.task), `/runs/${run.id}`) },
    { title: "State", cell: runState, wide: true },
    { title: "Due", cell: (run) => ago(run.fire_at), wide: true },
    {
      title: "Why",
      cell: (run) => [h("div", { class: "narrow" }, row(runState(run), ago(run.fire_at))), explanation(run)],
      grow: true,
    },
    {
      title: "",
      cell: (run) => row(run.state === "waiting" && linkButton("See the queue", "/pools"), cancelButton(run)),
      align: "right",
      wide: true,
    },
  ];
  const calm = h("div", { class: "row" }, verdict(overview));
  const more = Object.entries({ waiting: health.waiting, retrying: health.retrying });
  const links = more.map(
    ([state, count]) =>
      count > 0 && h("span", { class: "more" }, link(`${counted(count)} ${state}`, "/runs", { state })),
  );
  return card("Late or held up now", table(layout, late, { key: (run) => run.id, empty: calm }), links);
}

/** @param {Overview} overview */
function troubleCards({ alerts, dead_letters: failed, health }) {
  const open = alerts.map((alert) =>
    h(
      "div",
      { class: "entry", key: alert.id },
      h("div", null, alertTitle(alert), muted(ago(alert.fired_at), `: ${alert.message}`)),
      alertActions(alert),
    ),
  );
  const dead = failed.map((run) =>
    h(
      "div",
      { class: "entry", key: run.id },
      h(
        "div",
        null,
        row(link(h("strong", null, run.task), `/runs/${run.id}`), muted(ago(run.finished_at))),
        h("span", { class: "muted clamped" }, why(run)),
      ),
      retryButton(run),
    ),
  );
  /** @param {Child[]} entries @param {string} otherwise */
  const or = (entries, otherwise) => (entries.length ? entries : h("p", { class: "muted" }, otherwise));
  return columns(
    card(
      "Open alerts",
      or(open, "No alert is open."),
      link(health.open_alerts > alerts.length ? `All ${counted(health.open_alerts)} alerts` : "All alerts", "/alerts"),
    ),
    card(
      "Latest dead letters",
      or(dead.slice(0, 3), health.dead_letters ? "See the list." : "No failed run needs attention."),
      link("All dead letters", "/dead-letters"),
    ),
  );
}

/** @param {SlaReport} report */
function worstCard(report) {
  /** @param {string} text @param {boolean | null} met */
  const judged = (text, met) => (met === false ? badge(text, "bad") : text);
  /** @type {Column<SlaReport["tasks"][number]>[]} */
  const layout = [
    { title: "Task", cell: (each) => taskLink(each.task), grow: true },
    { title: "Runs", cell: (each) => number(each.runs), align: "right", wide: true },
    { title: "Late", cell: (each) => number(each.late), align: "right", wide: true },
    { title: "Missed", cell: (each) => number(each.missed), align: "right", wide: true },
    { title: "Failed", cell: (each) => number(each.failed), align: "right", wide: true },
    {
      title: "Overran",
      cell: (each) => judged(number(each.overran), each.met.finish_rate ?? null),
      align: "right",
      unless: (each) => !each.overran,
    },
    { title: "On time", cell: (each) => judged(percent(each.on_time_rate), each.met.on_time_rate), align: "right" },
    { title: "Succeeded", cell: (each) => judged(percent(each.success_rate), each.met.success_rate), align: "right" },
    {
      title: "Lateness, p95",
      cell: (each) => judged(duration(each.lateness.p95), each.met.lateness_p95),
      align: "right",
      wide: true,
    },
  ];
  const below = report.tasks.filter((each) => Object.values(each.met).includes(false));
  return (
    below.length > 0 && card("Tasks furthest from their targets", table(layout, below, { key: (each) => each.task }))
  );
}

export default function () {
  const body = live(
    loader(),
    (overview) => {
      const { health, report: data } = overview;
      if (!health.tasks && !data.totals.runs && !health.dead_letters && !health.open_alerts) {
        const advice = [
          "Make one here, apply a file with ",
          code("onbeat apply"),
          ", or bring your crontab with ",
          code("onbeat import"),
          ".",
        ];
        return card(
          null,
          empty("No tasks yet", advice, may("admin") && linkButton("New task", "/new-task", {}, "primary")),
        );
      }
      const backlog = stat(
        "Backlog",
        counted(health.waiting),
        health.retrying ? `Waiting; ${counted(health.retrying)} more retrying` : "Runs waiting",
      );
      const dead = stat(
        "Dead letters",
        counted(health.dead_letters),
        health.dead_letters ? link("Retry or dismiss", "/dead-letters") : "None need attention",
      );
      return [
        stats(rateStats(data), backlog, dead),
        lateCard(overview),
        troubleCards(overview),
        data.partial && notice("info", data.notes.filter((note) => note.startsWith("This report")).join(" ")),
        columns(latenessChart(data), outcomesChart(data)),
        worstCard(data),
      ];
    },
    { every: refreshSeconds },
  );
  return [header("Overview", null, periodFilter()), body];
}
