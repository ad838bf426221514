// Turns a command's colour codes into coloured text.

import { h } from "../core/dom.js";

// In a stored log, U+FFFD stands for the escape character.
const CODE = /[\x1b\ufffd]\[([\d;?]{0,40})([A-Za-z])/;
// Black and white take the page's own colour, so that they show in either theme.
const COLOURS = ["", "red", "green", "yellow", "blue", "magenta", "cyan", ""];

/** Codes for anything but the text's colour and weight are dropped. @param {string} text @returns {Child} */
export function coloured(text) {
  const [first, ...parts] = text.split(CODE);
  /** @type {Child[]} */
  const spans = [first];
  let [colour, bold] = ["", false];
  for (let index = 0; index < parts.length; index += 3) {
    const codes = parts[index + 1] === "m" ? parts[index].split(";").map(Number) : [];
    for (let code; (code = codes.shift()) !== undefined;) {
      if (code === 38 || code === 48) {
        // A colour by its number, or by red, green and blue. The first 16 numbers are the named colours.
        const [mode, number] = codes.splice(0, codes[0] === 5 ? 2 : 4);
        if (code === 38) colour = mode === 5 && number < 16 ? COLOURS[number % 8] : "";
      } else if (code === 0) [colour, bold] = ["", false];
      else if (code === 1 || code === 22) bold = code === 1;
      else if (/^[39]\d$/.test(String(code))) colour = COLOURS[code % 10] ?? "";
    }
    const run = parts[index + 2];
    spans.push(run && (colour || bold) ? h("span", { class: `${colour} ${bold ? "bold" : ""}` }, run) : run);
  }
  return spans;
}
