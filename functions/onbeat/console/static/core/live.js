// Regions that keep themselves up to date, and rest while the tab is hidden.

import { ApiError, isPassing, messageOf, pollingDebt } from "./api.js";
import { h, patch } from "./dom.js";
import { shielded } from "./pointer.js";
import { onRefresh } from "./refresh.js";
import { empty, notice } from "../ui/parts.js";

const USUAL_SECONDS = 1.5;
const MAX_RETRY_SECONDS = 10;

let visit = new AbortController();

/** Aborted when the user leaves the present page. */
export const pageSignal = () => visit.signal;

export function leavePage() {
  visit.abort();
  visit = new AbortController();
}

/**
 * Waits so long, and then until the tab is visible and within its share of the quota. A refresh or the signal cuts it short.
 * @param {number} seconds @param {AbortSignal} signal @returns {Promise<void>}
 */
export function rest(seconds, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const over = new AbortController();
    let due = false;
    const wake = () => {
      clearTimeout(timer);
      over.abort();
      resolve();
    };
    function look() {
      if (!due || document.hidden) return;
      clearTimeout(timer);
      // Each region that wakes puts the others off, so chance decides between them.
      if (pollingDebt()) timer = setTimeout(look, pollingDebt() + Math.random() * 200);
      else wake();
    }
    let timer = setTimeout(() => ((due = true), look()), Math.min(seconds, 86400) * 1000);
    document.addEventListener("visibilitychange", look, { signal: over.signal });
    onRefresh(wake, over.signal);
    signal.addEventListener("abort", wake, { signal: over.signal });
  });
}

/**
 * An element that shows `render(await load())`, again and again. When a load fails, what was shown stays, marked stale.
 * @template T
 * @param {() => Promise<T>} load @param {(data: T) => Child} render
 * @param {{every?: number | (() => number), signal?: AbortSignal, quiet?: boolean}} [options] `quiet` shows no placeholder and no error.
 */
export function live(load, render, { every = USUAL_SECONDS, signal = visit.signal, quiet = false } = {}) {
  const region = h(
    "div",
    { class: "live" },
    !quiet && h("div", { class: "loading", role: "status", "aria-label": "Loading" }),
  );
  /** @type {{data: T, at: string} | undefined} */
  let shown;
  let outdated = false;
  let passedOver = false;
  let failures = 0;
  onRefresh(() => (outdated = true), signal);

  /** @param {unknown} error */
  function fail(error) {
    const status = error instanceof ApiError ? error.status : -1;
    if (shown?.at === location.hash && isPassing(error)) {
      const stale = notice("warn", `${messageOf(error)} This may be out of date; trying again.`);
      stale.dataset.key = "stale";
      const content = render(shown.data);
      shielded(() => patch(region, [stale, content]));
    } else {
      const title =
        { 403: "Not allowed", 404: "Not found", 422: "That request is not valid" }[status] ??
        "This could not be loaded";
      patch(region, h("div", { class: "card", role: "alert" }, empty(title, messageOf(error))));
    }
  }

  (async () => {
    while (!signal.aborted) {
      const began = performance.now();
      const at = location.hash;
      let asked = 0;
      outdated = false;
      try {
        const data = await load();
        // What a refresh has overtaken is passed over, but not twice in a row: refreshes may come faster than replies.
        passedOver = outdated && (!passedOver || at !== location.hash);
        if (passedOver || signal.aborted) continue;
        shielded(() => patch(region, render(data)));
        shown = { data, at: location.hash };
        failures = 0;
        if (outdated) continue;
      } catch (error) {
        if (outdated || signal.aborted) continue;
        failures += 1;
        asked = error instanceof ApiError ? error.retryAfter : 0;
        if (!quiet) fail(error);
      }
      // A server that answers slowly is asked less often.
      const took = (performance.now() - began) / 1000;
      const usual = Math.max((typeof every === "number" ? every : every()) - took, took * 2);
      await rest(failures ? Math.max(Math.min(failures * 2, MAX_RETRY_SECONDS), asked) : usual, signal);
    }
  })();
  return region;
}
