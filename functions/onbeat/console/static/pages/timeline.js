import { href, param } from "../core/address.js";
import { histories, isFinal, seldom } from "../core/caches.js";
import { h, svg } from "../core/dom.js";
import { between, dateTime, duration, now, number, plural, words } from "../core/format.js";
import { live } from "../core/live.js";
import { legend, swatch, timeTicks } from "../ui/charts.js";
import { applyButton, conflictEntry } from "../ui/conflicts.js";
import { choiceFilter, filters, linkedFilter, loadPage, pager, searchFilter } from "../ui/lists.js";
import { concerns, subjectOf } from "../ui/maintenance.js";
import { badge, card, empty, header, muted, notice } from "../ui/parts.js";
import { prose } from "../ui/prose.js";
import { MARK_HEIGHTS, runTip, runTone } from "../ui/runs.js";

const LANES = 25;
const PAST_RUNS = 120;
// Marks closer than one of this many columns are drawn as one, the worst of them.
const COLUMNS = 220;
const MIDDLE = 14;
const OPEN_CONFLICTS = 3;
const HOUR = 3_600_000;
/** Hours back and ahead. @type {Record<string, number[]>} */
const SPANS = { "": [6, 24], near: [1, 3], far: [24, 72] };

/** @typedef {{from: number, to: number, tone: string, height: number, tip: string, link?: string}} Mark */

/** @param {Run} run @returns {Mark} */
function pastMark(run) {
  const from = Date.parse(run.fire_at);
  const to = isFinal(run) ? Date.parse(run.last_slot ?? (run.started_at && run.finished_at) ?? run.fire_at) : now();
  // A run that was retried by hand ended long after it was due, and did not run all that while.
  const span = run.generation > 1 ? { from, to: from } : { from, to };
  return {
    ...span,
    tone: runTone(run),
    height: MARK_HEIGHTS[runTone(run)],
    tip: runTip(run),
    link: href(`/runs/${run.id}`),
  };
}

/** @param {ForecastRun} run @returns {Mark} */
function comingMark(run) {
  const tone = run.outcome !== "runs" || run.breaches_sla ? "bad" : run.waits_for ? "warn" : "planned";
  const tip = [
    `Forecast · ${dateTime(run.fire_at)}${run.runs > 1 ? ` · ${plural(run.runs, "run")}` : ""}`,
    run.waits_for && `Waits ${run.start ? `${duration(between(run.fire_at, run.start))} ` : ""}for ${run.waits_for}`,
    run.outcome !== "runs" && words(run.outcome),
    run.breaches_sla && "Breaches its SLA",
  ];
  const height = MARK_HEIGHTS[tone === "planned" ? "good" : tone];
  return { from: Date.parse(run.fire_at), to: Date.parse(run.end), tone, height, tip: tip.filter(Boolean).join("\n") };
}

/** @param {number} back @param {number} ahead In hours. */
function painter(back, ahead) {
  // Moving in steps leaves most polls nothing to redraw.
  const present = Math.ceil(now() / 10_000) * 10_000;
  const [from, to] = [present - back * HOUR, present + ahead * HOUR];
  const ticks = timeTicks(from, to, 10);
  /** @param {number} at */
  const share = (at) => Math.min(Math.max((at - from) / (to - from), 0), 1);
  /** @param {number} part */
  const across = (part) => `${(part * 100).toFixed(2)}%`;
  const here = across(share(present));

  /** @param {Mark[]} marks */
  function bars(marks) {
    /** @type {Map<number, Mark>} */
    const worst = new Map();
    for (const mark of marks.filter((each) => each.to >= from && each.from < to)) {
      const column = Math.floor(mark.from / ((to - from) / COLUMNS));
      if (mark.height > (worst.get(column)?.height ?? 0)) worst.set(column, mark);
    }
    return [...worst.values()]
      .sort((a, b) => a.height - b.height)
      .map(({ from, to, tone, height, tip, link }) => {
        const width = across(Math.max(share(to) - share(from), 0.7 / COLUMNS));
        const bar = svg("rect", {
          class: `mark ${tone}`,
          x: across(share(from)),
          width,
          y: MIDDLE - height / 2,
          height,
          rx: 1,
          "data-tip": tip,
        });
        return link ? svg("a", { href: link, tabindex: -1, "aria-label": tip }, bar) : bar;
      });
  }

  /** @param {MaintenanceWindow} window */
  function band(window) {
    const [start, end] = [window.from, window.to].map((at) => share(Date.parse(at)));
    const tip = `Maintenance · ${subjectOf(window)}\n${dateTime(window.from)} to ${dateTime(window.to)}\n${window.reason ?? ""}`;
    const width = across(Math.max(end - start, 1 / COLUMNS));
    return (
      start < 1 &&
      end > 0 &&
      svg("rect", { class: "maintenance", x: across(start), width, height: "100%", "data-tip": tip.trim() })
    );
  }

  /** @param {Conflict} conflict */
  function flags(conflict) {
    const apart = new Map(conflict.times.map((at) => [Math.floor(share(Date.parse(at)) * 60), at]));
    return [...apart.values()].map((at) =>
      svg(
        "svg",
        { x: across(share(Date.parse(at))), overflow: "visible" },
        svg("path", {
          class: "clash",
          d: "M-4 0h11l-5.5 8z",
          "data-tip": `${conflict.summary}\nSuggestion: ${conflict.suggestion}`.replaceAll("`", ""),
        }),
      ),
    );
  }

  return {
    axis: h(
      "div",
      { class: "lane axis" },
      muted("Task"),
      svg(
        "svg",
        null,
        ticks.map(({ x, label, minor }) =>
          svg("text", { x, y: 33, "text-anchor": "middle", class: minor && "minor" }, label),
        ),
        svg("text", { x: here, y: 16, class: "now-label", "text-anchor": "middle" }, "Now"),
      ),
    ),
    /** @param {Lane} task @param {Run[]} past @param {ForecastRun[]} coming @param {Conflict[]} conflicts @param {MaintenanceWindow[]} windows */
    lane(task, past, coming, conflicts, windows) {
      const oldest = past.length === PAST_RUNS ? share(Date.parse(past[PAST_RUNS - 1].fire_at)) : 0;
      const label = `${plural(past.length, "past run")}, ${number(coming.length)} forecast, ${plural(conflicts.length, "conflict")}`;
      return h(
        "div",
        { class: "lane", key: task.name },
        h("a", { href: href(`/tasks/${task.name}`) }, task.name),
        svg(
          "svg",
          { role: "group", "aria-label": label },
          svg("rect", { class: "future", x: here, width: "100%", height: "100%" }),
          windows.map(band),
          ticks.map(({ x }) => svg("line", { class: "grid", x1: x, x2: x, y2: "100%" })),
          oldest > 0 &&
            svg("rect", {
              class: "mark",
              width: across(oldest),
              y: MIDDLE - 1,
              height: 2,
              "data-tip": `Only the last ${PAST_RUNS} runs are drawn`,
            }),
          svg("g", { class: "coming" }, bars(coming.map(comingMark).filter((mark) => mark.from > now()))),
          svg("g", null, bars(past.map(pastMark))),
          svg("line", { class: "now", x1: here, x2: here, y2: "100%" }),
          task.pause && !task.pause.until && svg("text", { x: here, dx: 8, y: MIDDLE + 4 }, "Paused"),
          task.pause?.until &&
            svg("rect", {
              class: "maintenance",
              x: here,
              width: across(Math.max(share(Date.parse(task.pause.until)) - share(present), 1 / COLUMNS)),
              height: "100%",
              "data-tip": `Paused until ${dateTime(task.pause.until)}`,
            }),
          conflicts.map(flags),
        ),
      );
    },
  };
}

/** @typedef {{name: string, last_run?: Run | null, pause?: Task["pause"]}} Lane */

/** @param {Forecast} forecast @param {() => void} applied */
function conflictsCard(forecast, applied) {
  const { conflicts, conflict_count: count } = forecast;
  if (!count)
    return card(
      null,
      h(
        "div",
        { class: "row" },
        badge("No conflicts", "good"),
        muted("Every run is expected to start without waiting for another."),
      ),
    );
  const entries = conflicts.map((conflict) => conflictEntry(conflict, applyButton(conflict, forecast, applied)));
  const rest = entries.slice(OPEN_CONFLICTS);
  const more = rest.length > 0 && h("details", { class: "rest" }, h("summary", null, `${rest.length} more`), rest);
  return card(
    `${plural(count, "conflict")} ahead`,
    [entries.slice(0, OPEN_CONFLICTS), more],
    count > conflicts.length && muted(`The worst ${conflicts.length} are listed`),
  );
}

export default function () {
  const past = histories(PAST_RUNS);
  /** @type {(query: Query, version: string) => Promise<{data?: Forecast, error?: string}>} */
  const forecasts = seldom("/forecast", 60);
  /** @type {(query: Query, version: string) => Promise<{data?: Page<MaintenanceWindow>}>} */
  const maintenance = seldom("/maintenance", 15, () => ({ since: new Date(now() - 24 * HOUR).toISOString() }));
  const steps = pager();
  const span = () => SPANS[Object.hasOwn(SPANS, param("span")) ? param("span") : ""];
  let applied = 0;

  async function load() {
    // Both routes page by name, so one cursor serves them.
    const which = {
      internal: false,
      search: param("search"),
      prefix: param("prefix"),
      label: param("label"),
      cursor: param("cursor"),
      limit: LANES,
    };
    const conflicting = param("show") === "conflicts";
    const listing = conflicting ? undefined : loadPage("/tasks", which);
    const [listed, planned, { data, error }] = await Promise.all([
      listing,
      maintenance({ limit: 500 }, ""),
      forecasts({ ...which, conflicting, hours: span()[1] }, String(applied)),
    ]);
    /** @type {Lane[]} */
    const tasks = listed?.items ?? data?.timeline.map((lane) => ({ name: lane.task })) ?? [];
    await past.update(tasks);
    return { tasks, next: (listed ?? data)?.next_cursor ?? null, data, error, windows: planned.data?.items ?? [] };
  }

  const body = live(load, ({ tasks, next, data, error, windows }) => {
    const paint = painter(span()[0], span()[1]);
    const lanes = tasks.map((task) => {
      // The forecast may be older than the pause.
      const resumes = task.pause ? Date.parse(task.pause.until ?? "") : 0;
      const forecast = data?.timeline.find((lane) => lane.task === task.name)?.runs ?? [];
      const coming = forecast.filter((run) => Date.parse(run.fire_at) >= resumes);
      return paint.lane(
        task,
        past.of(task),
        coming,
        data?.conflicts.filter((conflict) => conflict.tasks.includes(task.name)) ?? [],
        windows.filter(
          (each) => concerns(each, task) || coming.some((run) => run.waits_for === `maintenance:${each.id}`),
        ),
      );
    });
    const key = legend({
      Succeeded: swatch("good"),
      Running: swatch("info", 15),
      "Late or waiting": swatch("warn", 15),
      "Failed or lost": swatch("bad", 20),
      Skipped: swatch("muted", 5),
      Forecast: swatch("planned"),
      ...(windows.length > 0 && { Maintenance: svg("rect", { class: "maintenance", x: 1, width: 12, height: 20 }) }),
      Conflict: svg("path", { class: "clash", d: "M1.5 6h11l-5.5 8z" }),
    });
    const picture = lanes.length
      ? card("Runs", [paint.axis, lanes, steps(next)], key)
      : card(null, empty("No tasks to draw", "Each task that matches the filters gets a row here."));
    picture.dataset.key = "picture";
    return [
      error && notice("warn", `The forecast could not be made. ${error}`),
      data
        ? lanes.length > 0 && conflictsCard(data, () => (applied += 1))
        : !error && notice("info", "Calculating the forecast…"),
      picture,
      data?.notes.map((note) => h("p", { class: "second" }, prose(note))),
    ];
  });
  const bar = filters(
    searchFilter("search", "Search"),
    searchFilter("label", "Label, such as team=data"),
    choiceFilter("show", "Tasks to show", { "": "All tasks", conflicts: "Tasks in conflict" }),
    choiceFilter("span", "Period", {
      "": "6 hours back, 24 ahead",
      near: "1 hour back, 3 ahead",
      far: "1 day back, 3 ahead",
    }),
    linkedFilter("prefix", "Name starts with"),
  );
  return [header("Timeline", "What ran, what is coming, and where runs will get in each other's way."), bar, body];
}
