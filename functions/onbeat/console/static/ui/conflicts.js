// A forecast conflict, and applying its suggestion.

import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, between, plural, words } from "../core/format.js";
import { session } from "../core/session.js";
import { button, dialog, toast } from "./actions.js";
import { badge, json, muted, row } from "./parts.js";
import { prose } from "./prose.js";

/** Changes each task only as the forecast saw it. @param {Conflict["changes"]} changes @param {Forecast} forecast */
async function apply(changes, { revisions, tenant_version: version }) {
  const tenant = `/tenants/${session.identity.tenant}`;
  const stale = (/** @type {string} */ what) =>
    new Error(`${what} has changed since this forecast, so nothing was applied. Go back for a new suggestion.`);
  // All are checked first, so that a suggestion is seldom left half applied.
  for (const { task } of changes)
    if (task && (await api.get(`/tasks/${task}`)).revision !== revisions[task]) throw stale(task);
  for (const [index, { task, patch }] of changes.entries()) {
    const headers = { "If-Match": `"${task ? revisions[task] : version}"` };
    const body = task ? patch : await withTheOthers(tenant, patch);
    await api.request(task ? "PATCH" : "PUT", task ? `/tasks/${task}` : tenant, { body, headers }).catch((error) => {
      if (index) throw new Error(`Only the first ${plural(index, "change")} could be made. ${error.message}`);
      throw error.status === 412 ? stale(task ?? "The tenant") : error;
    });
  }
  toast("Applied.");
}

/** A tenant's field is replaced whole, so a change to one pool is sent with the rest. @param {string} path @param {Json} patch */
async function withTheOthers(path, patch) {
  return patch.pools ? { ...patch, pools: { ...(await api.get(path)).pools, ...patch.pools } } : patch;
}

/** @param {Conflict} conflict @param {Forecast} forecast @param {() => void} applied */
export function applyButton({ suggestion, changes }, forecast, applied) {
  const ask = () =>
    dialog({
      title: "Apply this suggestion?",
      body: [
        h("p", null, prose(suggestion)),
        json(Object.fromEntries(changes.map(({ task, patch }) => [task ?? "(the tenant)", patch]))),
        muted("If a task is kept in a file, change it there too, or the next apply will undo this."),
      ],
      confirm: "Apply",
      submit: () => apply(changes, forecast).finally(applied),
    });
  return (
    changes.length > 0 && button("Apply…", ask, { role: changes.every((change) => change.task) ? "admin" : "platform" })
  );
}

/** @param {Conflict} conflict @param {Child} [action] */
export function conflictEntry(conflict, action) {
  const { kind, pool, at, count, breaches, lost_runs: lost } = conflict;
  const heading = row(
    badge(`${words(kind)} ${kind === "deadline" ? "of " : ""}${pool}`, "warn"),
    breaches.length > 0 && badge("Breaches an SLA", "bad", "clock"),
    lost > 0 && badge(`Loses ${plural(lost, "run")}`, "bad"),
    muted(count > 1 && `${count} times, first `, between(at) >= 0 ? "now" : ago(at)),
  );
  const advice = h("p", null, h("strong", null, "Suggestion: "), prose(conflict.suggestion));
  return h("div", { class: "entry" }, h("div", null, heading, h("p", null, prose(conflict.summary)), advice), action);
}
