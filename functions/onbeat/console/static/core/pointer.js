// Keeps a click or a key from acting on something that the user has not had time to see.

import { h } from "./dom.js";

const SHIELD_MS = 700;
const SHIELD_RADIUS = 12;

let pointer = { x: -1, y: -1 };
for (const type of /** @type {const} */ (["pointermove", "pointerdown"]))
  addEventListener(type, ({ clientX, clientY }) => (pointer = { x: clientX, y: clientY }), true);

/** @param {Event} event */
function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** @param {Event} event @param {string} selector */
const within = ({ target }, selector) => target instanceof Element && target.closest(selector);

// The second click of a double click, whatever it lands on, and a key that is held down.
addEventListener(
  "click",
  (event) => event.detail > 1 && within(event, "a, button:not(.repeats)") && ignore(event),
  true,
);
addEventListener(
  "keydown",
  (event) => event.repeat && event.key === "Enter" && within(event, "button:not(.repeats), input") && ignore(event),
  true,
);

function buttonUnderPointer() {
  const element = document.elementFromPoint(pointer.x, pointer.y)?.closest("button:not(.repeats)");
  return { element, label: element?.textContent };
}

/** Changes the page. If that brings another button under the pointer, it is covered for a moment. @param {() => void} change */
export function shielded(change) {
  const before = buttonUnderPointer();
  change();
  const after = buttonUnderPointer();
  if (!after.element || (after.element === before.element && after.label === before.label)) return;
  const style = `left: ${pointer.x - SHIELD_RADIUS}px; top: ${pointer.y - SHIELD_RADIUS}px; padding: ${SHIELD_RADIUS}px`;
  const shield = document.body.appendChild(h("div", { class: "shield", style }));
  setTimeout(() => shield.remove(), SHIELD_MS);
}
