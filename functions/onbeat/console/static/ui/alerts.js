// An alert, with where to look and what to press.

import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { button, dialog } from "./actions.js";
import { link, muted, row } from "./parts.js";

/** @param {Alert} alert */
export function alertTitle({ kind, subject }) {
  const aboutTask = kind === "sla_breaches" || kind === "broken_task";
  const places = {
    dead_letters: "/dead-letters",
    lock_contention: "/pools",
    backlog: "/pools",
    no_agent: "/agents",
    scheduling_failures: "/dead-letters",
  };
  const place = aboutTask ? `/tasks/${subject}` : /** @type {Json} */ (places)[kind];
  const title = h("strong", null, words(kind), (aboutTask || !place || kind === "no_agent") && `: ${subject}`);
  return place ? link(title, place) : title;
}

/** @param {Alert} alert */
export function alertActions(alert) {
  async function read() {
    const text = String(await api.get(`/runbooks/${alert.kind}`)).replace(/^# .*\s*/, "");
    // Its source is wrapped for a wider page. Backticks are all the Markdown that it needs.
    const blocks = text.trim().split(/\n\n|\n(?=\d+\. |- )/);
    const body = blocks.map((block) =>
      h(
        "p",
        null,
        block
          .replaceAll("**", "")
          .split(/`+/)
          .map((part, i) => (i % 2 ? h("code", null, part) : part)),
      ),
    );
    await dialog({ title: `Runbook: ${words(alert.kind)}`, body });
  }
  const seen = alert.acknowledged_at
    ? h("span", { "data-tip": `By ${alert.acknowledged_by}` }, muted("Acknowledged"))
    : alert.state === "open" && button("Acknowledge", () => api.post(`/alerts/${alert.id}/ack`), { role: "operator" });
  return row(seen, button("Runbook", read));
}
