// The address: `#/tasks/nightly?state=failed&tenant=billing`. All that a link needs is in the fragment.

import { queryString } from "./api.js";
import { refresh } from "./refresh.js";
import { session } from "./session.js";

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function address() {
  const [path, ...query] = location.hash.slice(1).split("?");
  const params = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { path: path || "/", segments: path.split("/").filter(Boolean).map(decoded), params };
}

/** @param {string} name */
export const param = (name) => address().params[name] ?? "";

/** @param {string} path @param {Query} [query] */
export const href = (path, query = {}) =>
  `#${path}${queryString({ ...query, tenant: query.tenant || session.chosenTenant })}`;

/** @param {string} path @param {Query} [query] */
export function go(path, query) {
  location.hash = href(path, query);
}

/** Changes the query without leaving the page, and reloads its live regions. @param {Query} changes */
export function setParams(changes) {
  const { path, params } = address();
  history.replaceState(null, "", href(path, { ...params, cursor: null, ...changes }));
  refresh();
}
