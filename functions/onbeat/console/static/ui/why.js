// Asks what became of one of a task's slots, which may have no run.

import { api, messageOf } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { fromWallTime, time, zoneName } from "../core/format.js";
import { field, input } from "./actions.js";
import { card, link, notice, row, stateBadge } from "./parts.js";
import { prose } from "./prose.js";

/** @param {string} name */
export function whyCard(name) {
  const at = input({ type: "datetime-local", step: 1 });
  const answer = h("div", { role: "status", class: "stack" });
  let asked = 0;
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    const turn = (asked += 1);
    const found = await api
      .get(`/tasks/${encodeURIComponent(name)}/explain`, { at: at.value && fromWallTime(at.value) })
      .then(
        ({ at, outcome, reason, run }) => [
          row(stateBadge(outcome), time(at), run && link("See the run", `/runs/${run.id}`)),
          h("p", null, prose(reason.replace(/^./, (/** @type {string} */ first) => first.toUpperCase()))),
        ],
        (error) => notice("bad", messageOf(error)),
      );
    if (turn === asked) patch(answer, found);
  }
  const hint = `In ${zoneName()}. It explains the last slot at or before that time. Leave it empty for the latest.`;
  const form = h(
    "form",
    { class: "stack", onsubmit },
    field("Slot", at, hint),
    row(h("button", { class: "button" }, "Explain")),
    answer,
  );
  return card("Why did it run, or not?", form);
}
