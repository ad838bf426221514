// An SLA report's period and headline figures.

import { param } from "../core/address.js";
import { seldom } from "../core/caches.js";
import { duration, now, percent } from "../core/format.js";
import { choiceFilter } from "./lists.js";
import { badge, stat } from "./parts.js";

/** Hours, and the bucket that gives a readable number of bars. @type {Record<string, [number, string]>} */
const PERIODS = { "": [24, "1h"], "1h": [1, "1m"], "6h": [6, "10m"], "7d": [168, "3h"] };
const period = () => PERIODS[Object.hasOwn(PERIODS, param("period")) ? param("period") : ""];

export const periodFilter = () =>
  choiceFilter("period", "Period", {
    "": "Last 24 hours",
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "7d": "Last 7 days",
  });

/** The chosen period, as `/overview` takes it. */
export const periodQuery = () => ({ period: `${period()[0]}h`, bucket: period()[1] });

/** @param {Query} query @returns {() => Promise<{data?: SlaReport, error?: string}>} */
export function reports(query) {
  const load = seldom("/reports/sla", 30, () => ({ since: new Date(now() - period()[0] * 3_600_000).toISOString() }));
  return () => load({ ...query, bucket: period()[1] });
}

/** @param {SlaReport | undefined} report */
export function rateStats(report) {
  if (!report) return ["On time", "Succeeded", "Lateness, p95"].map((label) => stat(label, "…"));
  const { totals, targets } = report;
  // Figures that end a minute early still judge the period. Those that lack its start do not.
  const whole = !report.partial || report.covered_until !== report.until;
  /** @param {boolean | null} met @param {string} target */
  const verdict = (met, target) => [
    met !== null && (met ? whole && badge("Met", "good") : badge("Not met", "bad")),
    `Target ${target}`,
  ];
  return [
    stat("On time", percent(totals.on_time_rate), verdict(totals.met.on_time_rate, percent(targets.on_time_rate))),
    stat("Succeeded", percent(totals.success_rate), verdict(totals.met.success_rate, percent(targets.success_rate))),
    stat(
      "Lateness, p95",
      duration(totals.lateness.p95),
      verdict(totals.met.lateness_p95, duration(targets.lateness_p95)),
    ),
  ];
}
