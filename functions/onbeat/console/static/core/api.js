// The client of the public API.

import { setServerTime } from "./format.js";
import { readExactJson, readJson } from "./json.js";
import { renewToken } from "./oidc.js";
import { BASE, endSession, session } from "./session.js";

const TIMEOUT_MS = 35_000;
// On AWS each request takes a Lambda execution, of which a new account has ten, and runs need them too.
const AT_ONCE = 4;
const READ_ATTEMPTS = 5;

let free = AT_ONCE;
/** @type {(() => void)[]} */
const waiting = [];

// A tab's polling takes no more than this share of its tenant's quota of requests.
const QUOTA_SHARE = 0.25;
const MAX_DEBT_MS = 30_000;
let pollsResumeAt = 0;

/** Milliseconds until this tab may poll again. */
export const pollingDebt = () => Math.max(pollsResumeAt - performance.now(), 0);

function spendQuota() {
  const quota = session.requestsPerMinute;
  if (quota) pollsResumeAt = performance.now() + Math.min(pollingDebt() + 60_000 / (quota * QUOTA_SHARE), MAX_DEBT_MS);
}

/** Fetches when fewer than `AT_ONCE` requests are out. @param {string} url @param {RequestInit} init */
async function fetchInTurn(url, init) {
  if (free > 0) free -= 1;
  else await new Promise((resolve) => waiting.push(() => resolve(null)));
  spendQuota();
  try {
    const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(init.signal ? [init.signal] : [])]);
    return await fetch(url, { ...init, signal });
  } finally {
    const next = waiting.shift();
    if (next) next();
    else free += 1;
  }
}

/** Whether a gateway refused the request. Onbeat's own refusals are `application/problem+json`. @param {Response} response */
const throttled = ({ status, headers }) =>
  [429, 500, 503].includes(status) && !!headers.get("Content-Type")?.startsWith("application/json");

/**
 * Sends a throttled read again. A write is sent once, since a gateway gives the same reply when it has timed out.
 * @param {string} url @param {RequestInit} init
 */
async function fetchPatiently(url, init) {
  for (let attempt = 1; ; attempt += 1) {
    const response = await fetchInTurn(url, init);
    if (init.method !== "GET" || attempt === READ_ATTEMPTS || !throttled(response)) return response;
    await new Promise((resolve) => setTimeout(resolve, 100 * 2 ** attempt * (0.5 + Math.random())));
  }
}

export class ApiError extends Error {
  /** @param {number} status 0 if there was no reply. @param {string} message @param {{field: string, message: string}[]} errors */
  constructor(status, message, errors = []) {
    super(message);
    this.status = status;
    this.errors = errors;
    /** Seconds, if the server said how long to wait. */
    this.retryAfter = 0;
  }
}

/** @param {Query} query */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value]
      .flat()
      .flatMap((each) => (each === null || each === undefined || each === "" ? [] : [[name, String(each)]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** @typedef {{query?: Query, body?: unknown, headers?: Record<string, string>, signal?: AbortSignal}} Options */

const REMEMBERED_MS = 600_000;
/** The `Idempotency-Key` of each write that may or may not have been done. @type {Map<string, string>} */
const unanswered = new Map();

/** Returns the response, or throws the problem. @param {string} method @param {string} path @param {Options} options */
export async function send(method, path, options = {}) {
  const { query, body, headers } = options;
  if (method === "GET" || /\/(dry-run|preview)$/.test(path) || /** @type {Json} */ (body)?.dry_run)
    return sendSignedIn(method, path, options);
  const write = JSON.stringify([session.chosenTenant, method, path, query, body, headers]);
  const earlier = unanswered.get(write);
  const key = earlier ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  try {
    const response = await sendSignedIn(method, path, { ...options, headers: { "Idempotency-Key": key, ...headers } });
    unanswered.delete(write);
    if (earlier && response.headers.has("Idempotent-Replayed")) dispatchEvent(new Event("onbeat:replayed"));
    return response;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (earlier && method === "DELETE" && error.status === 404 && unanswered.delete(write)) return new Response();
    if (!earlier && (!error.status || error.status >= 500)) {
      unanswered.set(write, key);
      setTimeout(() => unanswered.get(write) === key && unanswered.delete(write), REMEMBERED_MS);
    }
    if (!error.status || [502, 504].includes(error.status))
      error.message = "No reply came from Onbeat, so this may or may not have been done. It is safe to try it again.";
    throw error;
  }
}

/** Renews a token that has expired, or else ends the session. @param {string} method @param {string} path @param {Options} options */
async function sendSignedIn(method, path, options) {
  for (let renewed = false; ; renewed = true) {
    const { token } = session;
    try {
      return await sendOnce(method, path, options);
    } catch (error) {
      if (!(error instanceof ApiError) || error.status !== 401 || !token) throw error;
      const unreachable = (/** @type {unknown} */ cause) => Promise.reject(new ApiError(503, messageOf(cause)));
      if (!renewed && (await renewToken(token).catch(unreachable))) continue;
      if (token === session.token) endSession(error.message);
      throw error;
    }
  }
}

/** @param {string} method @param {string} path @param {Options} options */
async function sendOnce(method, path, { query = {}, body, headers = {}, signal }) {
  const { token, chosenTenant: tenant } = session;
  const response = await fetchPatiently(BASE + path.replace(/^\/+/, "") + queryString(query), {
    method,
    body: body === undefined ? null : JSON.stringify(body),
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(tenant && { "Onbeat-Tenant": tenant }),
      ...(body !== undefined && { "Content-Type": "application/json" }),
      ...headers,
    },
    signal: signal ?? null,
  }).catch(() => {
    throw new ApiError(0, "Onbeat cannot be reached.");
  });
  setServerTime(response.headers.get("Date"));
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const error = new ApiError(
    response.status,
    problem.detail ?? `The server answered ${response.status}.`,
    problem.errors,
  );
  error.retryAfter = Number(response.headers.get("Retry-After")) || 0;
  throw error;
}

/** @param {string} method @param {string} path @param {Options} [options] @returns {Promise<any>} */
async function request(method, path, options) {
  const response = await send(method, path, options);
  const text = await response.text();
  return text && response.headers.get("Content-Type")?.includes("json") ? readJson(text) : text || null;
}

/** Reads something that is to be edited. Its numbers stay as written. @param {string} path */
export async function readForEdit(path) {
  const response = await send("GET", path);
  // A proxy that compresses makes the tag weak, which the API accepts.
  return { value: readExactJson(await response.text()), unchanged: { "If-Match": response.headers.get("ETag") ?? "" } };
}

export const api = {
  request,
  /** @param {string} path @param {Query} [query] */
  get: (path, query) => request("GET", path, { query }),
  /** @param {string} path @param {unknown} [body] */
  post: (path, body = {}) => request("POST", path, { body }),
  /** @param {string} path @param {unknown} [body] */
  put: (path, body = {}) => request("PUT", path, { body }),
  /** @param {string} path @param {Query} [query] */
  delete: (path, query) => request("DELETE", path, { query }),
};

/** Whether the same request may work later. @param {unknown} error */
export const isPassing = (error) =>
  error instanceof ApiError && (!error.status || error.status === 429 || error.status >= 500);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
