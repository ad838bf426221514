// The tenant's counts and flags, which the frame shows on every page. The Overview's own request keeps them fresh.

import { address } from "./address.js";
import { api } from "./api.js";
import { live } from "./live.js";
import { session } from "./session.js";

const news = new EventTarget();
let seconds = 3;

/** How long to wait before asking again, as the server last said. */
export const refreshSeconds = () => seconds;

/** @param {Query} query @returns {Promise<Overview>} */
export async function loadOverview(query) {
  const overview = await api.get("/overview", query);
  seconds = overview.refresh_seconds;
  session.requestsPerMinute = overview.requests_per_minute;
  news.dispatchEvent(new CustomEvent("status", { detail: overview }));
  return overview;
}

/** @param {(status: Overview) => void} listener @param {AbortSignal} signal */
export function watchStatus(listener, signal) {
  news.addEventListener("status", (event) => listener(/** @type {CustomEvent} */ (event).detail), { signal });
  const load = async () => address().path !== "/" && loadOverview({ report: false, lists: false });
  live(load, () => null, { every: refreshSeconds, signal, quiet: true });
}
