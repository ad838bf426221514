// A pipeline's steps from left to right, coloured by their runs for one instant.

import { href } from "../core/address.js";
import { h, svg } from "../core/dom.js";
import { between, clock, duration } from "../core/format.js";
import { muted, stateBadge, toneOf } from "./parts.js";
import { runTip } from "./runs.js";

const WIDTH = 184;
const HEIGHT = 62;
const GAP_ACROSS = 56;
const GAP_DOWN = 14;

/** Each step goes one column after its last parent, and as near as it can to its parents' rows. @param {Step[]} steps */
function layOut(steps) {
  /** @type {Map<string, number>} */
  const depths = new Map();
  /** @type {Step[][]} */
  const columns = [];
  for (const step of steps) {
    const depth = Math.max(-1, ...step.after.map((parent) => depths.get(parent) ?? -1)) + 1;
    depths.set(step.name, depth);
    (columns[depth] ??= []).push(step);
  }
  const rows = Math.max(...columns.map((column) => column.length));
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  /** @param {Step} step */
  const wanted = ({ after }) =>
    after.reduce((sum, parent) => sum + (places.get(parent)?.y ?? 0), 0) / (after.length || 1);
  for (const [depth, column] of columns.entries()) {
    for (const [row, step] of column.toSorted((one, other) => wanted(one) - wanted(other)).entries()) {
      const y = (row + (rows - column.length) / 2) * (HEIGHT + GAP_DOWN);
      places.set(step.name, { x: depth * (WIDTH + GAP_ACROSS), y });
    }
  }
  const width = columns.length * (WIDTH + GAP_ACROSS) - GAP_ACROSS;
  return { places, width, height: rows * (HEIGHT + GAP_DOWN) - GAP_DOWN };
}

/** @param {Step} step @param {Instant | undefined} instant */
function status(step, instant) {
  const run = instant?.runs[step.name];
  const expected = instant?.expected[step.name];
  const timing = expected
    ? `ends about ${clock(expected).slice(0, 5)}`
    : run?.started_at && duration(between(run.started_at, run.finished_at));
  return [run ? stateBadge(run.state) : step.paused ? stateBadge("paused") : muted("No run"), muted(timing)];
}

/** @param {Step[]} steps @param {Instant | undefined} instant */
export function graph(steps, instant) {
  const { places, width, height } = layOut(steps);
  const path = instant?.critical_path ?? [];
  const edges = steps.flatMap((step) =>
    step.after.map((parent) => {
      const [from, to] = [places.get(parent), places.get(step.name)];
      if (!from || !to) return null;
      const [x, y, middle] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - GAP_ACROSS / 2];
      const critical = path.includes(parent) && path[path.indexOf(parent) + 1] === step.name;
      return svg("path", {
        class: critical ? "edge critical" : "edge",
        d: `M${x} ${y}C${middle} ${y} ${middle} ${to.y + HEIGHT / 2} ${to.x} ${to.y + HEIGHT / 2}`,
      });
    }),
  );
  const nodes = steps.map((step) => {
    const run = instant?.runs[step.name];
    const { x, y } = places.get(step.name) ?? { x: 0, y: 0 };
    return h(
      "a",
      {
        key: step.name,
        class: `step ${run ? toneOf(run.state) : "muted"}`,
        style: `left:${x}px;top:${y}px;width:${WIDTH}px;height:${HEIGHT}px`,
        href: href(run ? `/runs/${run.id}` : `/tasks/${step.name}`),
        "data-tip": `${step.name}\n${run ? runTip(run) : step.schedule}`,
      },
      h("div", null, h("strong", null, step.name), step.finish_by && muted(`by ${step.finish_by}`)),
      h("div", null, status(step, instant)),
    );
  });
  const lines = svg("svg", { width, height, "aria-hidden": "true" }, edges);
  const drawing = h("div", { class: "graph", style: `width:${width}px;height:${height}px` }, lines, nodes);
  return h("div", { class: "scroller", role: "group", "aria-label": "Graph", tabindex: 0 }, drawing);
}
