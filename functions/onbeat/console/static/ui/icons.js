// Line icons on a 16-unit grid.

import { svg } from "../core/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

/** @type {Record<string, string>} */
const PATHS = {
  good: "M3 8.5l3.25 3.25L13 4.5",
  bad: "M4 4l8 8M12 4l-8 8",
  warn: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  info: `${RING}M8 7.5v3.5M8 5v.01`,
  muted: "M4 8h8",
  clock: `${RING}M8 4.5V8l2.25 1.5`,
  play: "M5 3l8 5l-8 5z",
  resume: "M3.5 3.5v9M6.5 3.5L13 8l-6.5 4.5z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  retry: "M13.25 8a5.25 5.25 0 1 1-1.75-3.9M12.5 1.5v3.25H9.25",
  overview: "M1.5 8.5h3l2-5.5l3 10l2-4.5h3",
  timeline: "M2 3.5h6M6 8h8M4 12.5h6",
  tasks: "M2.5 3.5h11v10h-11zM2.5 6.5h11M5.5 2v2.5M10.5 2v2.5",
  pipeline: "M1.5 2.5h4v3.5h-4zM1.5 10h4v3.5h-4zM10.5 6.25h4v3.5h-4zM5.5 4.25H8v7.5H5.5M8 8h2.5",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  bell: "M3 11.5c1-1 1.25-2.5 1.25-5a3.75 3.75 0 0 1 7.5 0c0 2.5.25 4 1.25 5zM6.75 14h2.5",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  host: "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75v.01M4.5 11.25v.01",
  code: "M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5",
  audit: "M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2",
  key: "M5 8.25a2.75 2.75 0 1 0 0 5.5a2.75 2.75 0 1 0 0-5.5M7 9l6.5-6.5M11 5l2 2",
  tenants: "M2.5 2.5h4.25v4.25H2.5zM9.25 2.5h4.25v4.25H9.25zM2.5 9.25h4.25v4.25H2.5zM9.25 9.25h4.25v4.25H9.25z",
  plugin: "M8 1.75l5.5 3v6.5l-5.5 3l-5.5-3v-6.5zM2.5 4.75l5.5 3l5.5-3M8 7.75v6.5",
  wrench: "M10.5 2a3.5 3.5 0 0 0-3.2 4.9L2 12.2L3.8 14l5.3-5.3A3.5 3.5 0 0 0 14 5.5L11.8 7L9 4.2z",
  send: "M14 2L2 7l4.5 2.5L9 14zM14 2L6.5 9.5",
  hidden: "M1.5 8C3 5.25 5.25 4 8 4s5 1.25 6.5 4C13 10.75 10.75 12 8 12s-5-1.25-6.5-4zM3 13L13 3",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
};

/** @param {string} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
