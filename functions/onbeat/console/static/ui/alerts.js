// An alert, with where to look and what to press.

import { api } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { button, dialog } from "./actions.js";
import { link, muted, person, row } from "./parts.js";

/** @param {Alert} alert */
export function alertTitle({ kind, subject, task }) {
  const places = {
    dead_letters: "/dead-letters",
    lock_contention: "/pools",
    backlog: "/pools",
    no_agent: "/agents",
    webhook_failing: "/webhooks",
    webhook_disabled: "/webhooks",
    scheduling_failures: "/dead-letters",
  };
  const place = task ? `/tasks/${task}` : /** @type {Json} */ (places)[kind];
  const title = h(
    "strong",
    null,
    words(kind),
    (!!task || !place || /^(no_agent|webhook_)/.test(kind)) && `: ${subject}`,
  );
  return place ? link(title, place) : title;
}

/** @param {Alert} alert */
export function alertActions(alert) {
  async function read() {
    const whole = String(await api.get(`/runbooks/${alert.kind}`, { task: alert.task }));
    // Its links are by the server's public URL, which need not be this page's.
    const text = whole.replace(/^# .*\s*/, "").replace(/^- .*: http\S+$/gm, "");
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
    const pages =
      alert.task &&
      row(
        link(alert.task, `/tasks/${alert.task}`),
        link("Its runs", "/runs", { task: alert.task }),
        link("Its dead letters", "/dead-letters", { task: alert.task }),
        link("Its revisions", `/tasks/${alert.task}/revisions`),
      );
    await dialog({ title: `Runbook: ${words(alert.kind)}`, body: [body, pages] });
  }
  const seen = alert.acknowledged_at
    ? muted("Acknowledged by ", person(alert, "acknowledged_by"))
    : alert.state === "open" && button("Acknowledge", () => api.post(`/alerts/${alert.id}/ack`), { role: "operator" });
  return row(seen, button("Runbook", read));
}
