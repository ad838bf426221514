// Onbeat's own sentences, which are written for a terminal, set for a page.

import { h } from "../core/dom.js";
import { dateTime, time } from "../core/format.js";
import { link } from "./parts.js";

const SPECIAL = /(`[^`]+`|\b\d{4}-\d\d-\d\dT[\d:.]+Z|(?:\S+ )?run \d{8}T\d{9}-[a-z2-7-]+)/;

/** An id is a time, then the task's digest, then for a run that has no slot a part of its own. @param {string} id */
function runName(id) {
  const [stamp, , own] = id.split("-");
  const at = stamp.replace(/(....)(..)(..)T(..)(..)(..)/, "$1-$2-$3T$4:$5:$6.") + "Z";
  return `run of ${dateTime(at)}${own ? ` (${own.slice(-4)})` : ""}`;
}

/** Names become code, instants take the user's zone, and `TASK run ID` links to the run. @param {string} text @returns {Child} */
export function prose(text) {
  return text.split(SPECIAL).map((part, index) => {
    if (index % 2 === 0)
      return index ? part : part.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
    if (part.startsWith("`")) return h("code", null, part.slice(1, -1));
    const run = /^(?:(\S+) )?run (\S+)$/.exec(part);
    if (!run) return Number.isNaN(Date.parse(part)) ? part : time(part);
    return [run[1] && `${run[1]} `, link(runName(run[2]), `/runs/${run[2]}`)];
  });
}
