// What a plugin's page is handed. Every name here is public: docs/reference/console.md lists them.

import { button, dialog, field, input, select, toast } from "../ui/actions.js";
import { choiceFilter, filters, list, searchFilter } from "../ui/lists.js";
import * as parts from "../ui/parts.js";
import { go, href, param, setParams } from "./address.js";
import { api } from "./api.js";
import { h, svg } from "./dom.js";
import { ago, duration, number, percent, time } from "./format.js";
import { live, pageSignal } from "./live.js";
import { refresh } from "./refresh.js";
import { may, session } from "./session.js";

/** @param {string[]} path The segments of the address after the page's name. */
export function toolkit(path) {
  const { role, tenant } = session.identity;
  const { badge, card, code, columns, empty, facts, header, json, link, meter, muted, notice, row } = parts;
  const { stack, stat, stateBadge, stats, table, twoLines } = parts;
  const signal = pageSignal();
  return Object.freeze({
    ...{ api, role, tenant, may, signal, refresh, list },
    /** Bound to this visit, even if the page calls it after the user has left. @type {typeof live} */
    live: (load, render, options) => live(load, render, { ...options, signal }),
    ...{ path, param, setParams, href, go, link },
    ...{ h, svg, header, card, row, columns, stack, table, facts, stats, stat, empty, notice },
    ...{ badge, stateBadge, meter, code, json, muted, twoLines },
    ...{ button, dialog, field, input, select, toast, filters, searchFilter, choiceFilter },
    ...{ time, ago, duration, number, percent },
  });
}
