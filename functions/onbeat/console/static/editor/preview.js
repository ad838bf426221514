// What the task in the editor would do.

import { h } from "../core/dom.js";
import { ago, time, zoneName } from "../core/format.js";
import { conflictEntry } from "../ui/conflicts.js";
import { badge, card, muted, notice, row, stack, table } from "../ui/parts.js";

/** @param {CallPreview} call */
function requestOf({ kind, to, method, headers, body, missing, error }) {
  const lines = [`${method ?? kind} ${to}`, ...Object.entries(headers ?? {}).map((pair) => pair.join(": "))];
  return card(
    "Request",
    stack(
      error ? notice("warn", `A run would fail: ${error}`) : h("pre", { tabindex: 0 }, lines.join("\n")),
      body !== null && h("pre", { tabindex: 0 }, body),
      missing.length > 0 && muted(`Shown as written: ${missing.join(", ")}. A run that has no such value fails.`),
    ),
  );
}

/** @param {{description: string, next: string[], conflicts: Conflict[], warnings: string[], request: CallPreview | null}} result */
export function previewOf({ description, next, conflicts, warnings, request }) {
  /** @type {Column<string>[]} */
  const layout = [
    { title: `Next runs, in ${zoneName()}`, cell: time },
    { title: "", cell: (at) => muted(ago(at)), align: "right" },
  ];
  return [
    card("Preview", [
      stack(
        h("p", { class: "lead" }, description),
        warnings.map((warning) => notice("warn", warning.replaceAll("`", ""))),
      ),
      next.length > 0 && table(layout, next),
    ]),
    request && requestOf(request),
    card(
      "Conflicts",
      conflicts.length ? conflicts.map((conflict) => conflictEntry(conflict)) : row(badge("None forecast", "good")),
    ),
  ];
}
