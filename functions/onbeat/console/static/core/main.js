// Signs the user in, and shows the page that the address names.

import { drawSignIn } from "../pages/sign-in.js";
import { card, empty, linkButton } from "../ui/parts.js";
import { address, href, param } from "./address.js";
import { api, ApiError, isPassing, messageOf } from "./api.js";
import { fillBody, h } from "./dom.js";
import { plural } from "./format.js";
import { applyTheme, drawFrame } from "./frame.js";
import { toolkit } from "./kit.js";
import { leavePage, pageSignal, rest } from "./live.js";
import { finishSignIn, signOutEverywhere } from "./oidc.js";
import { BASE, keepToken, session } from "./session.js";

const RETRY_SECONDS = 5;

/** The module in pages/ for each address. `*` is a name or an id. @type {Record<string, string>} */
const PAGES = {
  "": "overview",
  timeline: "timeline",
  alerts: "alerts",
  "dead-letters": "dead-letters",
  tasks: "tasks",
  "tasks/*": "task",
  "tasks/*/edit": "editor",
  "tasks/*/delayed": "delayed",
  "tasks/*/revisions": "revisions",
  "new-task": "editor",
  runs: "runs",
  "runs/*": "run",
  pipelines: "pipelines",
  "pipelines/*": "pipeline",
  jobs: "jobs",
  pools: "pools",
  agents: "agents",
  maintenance: "maintenance",
  webhooks: "webhooks",
  secrets: "secrets",
  audit: "audit",
  keys: "keys",
  tenants: "tenants",
};

/** @type {{name: string, title: string, script: string}[]} */
let plugins = [];
/** @type {HTMLElement | undefined} */
let main;
let frame = new AbortController();
let failedImports = 0;

/** @param {AbortSignal} signal @returns {Promise<Child>} */
async function build(signal) {
  const { segments } = address();
  const [first, name = "", ...others] = segments;
  const plugin = first === "plugins" && plugins.find((each) => each.name === name);
  const shape = segments.map((segment, index) => (index === 1 ? "*" : segment)).join("/");
  if (!plugin && !Object.hasOwn(PAGES, shape)) {
    return card(
      null,
      empty("There is no such page", "The link may be mistyped.", linkButton("Go to the overview", "/")),
    );
  }
  // A browser never asks again for a module that failed, unless its URL is another.
  const module = plugin
    ? await import(`${BASE}${plugin.script.replace(/^\//, "")}#${failedImports}`).catch((error) => {
        failedImports += 1;
        throw error instanceof TypeError ? new ApiError(0, "The plugin's page could not be loaded.") : error;
      })
    : await import(`../pages/${PAGES[shape]}.js`);
  return !signal.aborted && module.default(plugin ? toolkit(others) : name);
}

/** @param {any} error @param {AbortSignal} signal */
function failure(error, signal) {
  const passing = isPassing(error);
  if (passing) rest(error.retryAfter || RETRY_SECONDS, signal).then(() => (signal.aborted ? undefined : showPage()));
  return card(
    null,
    empty(
      error?.status === 404 ? "Not found" : "This page could not be shown",
      [messageOf(error), passing && " The console keeps trying."],
      h("button", { class: "button", onclick: () => location.reload() }, "Reload"),
    ),
  );
}

async function showPage() {
  leavePage();
  const signal = pageSignal();
  const page = await build(signal).catch((error) => failure(error, signal));
  if (signal.aborted || !main) return;
  main.replaceChildren(...h("div", null, page).childNodes);
  document.title = `${main.querySelector("h1")?.textContent ?? address().segments.at(-1) ?? "Console"} · Onbeat`;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function close() {
  leavePage();
  frame.abort();
  frame = new AbortController();
  main = undefined;
  return frame.signal;
}

/** @param {string} reason */
function askToSignIn(reason) {
  drawSignIn(reason, enter, close());
}

/** The credential is not at fault, so the user is not asked for another. @param {ApiError} error @param {AbortSignal} signal */
function tryAgainSoon(error, signal) {
  const seconds = error.retryAfter || RETRY_SECONDS;
  const title = error.status === 429 ? "Too many requests" : "Onbeat does not answer";
  const advice = `${error.message.replace(/\.$/, "")}. The console tries again in ${plural(seconds, "second")}.`;
  const way = h("button", { class: "button", onclick: enter }, "Try now");
  fillBody(h("main", { class: "sign-in" }, h("div", { role: "alert" }, card(null, empty(title, advice, way)))));
  const timer = setTimeout(enter, seconds * 1000);
  signal.addEventListener("abort", () => clearTimeout(timer));
}

async function enter() {
  if (!session.token) return askToSignIn("");
  const signal = close();
  session.chosenTenant = param("tenant");
  try {
    const [identity, added] = await Promise.all([api.get("/whoami"), api.get("/plugins")]);
    if (signal.aborted) return;
    session.identity = identity;
    session.chosenTenant = identity.tenant;
    // So that a copied link opens the same tenant's page, or none.
    history.replaceState(null, "", href(address().path, address().params));
    plugins = added.items;
    main = drawFrame(plugins, showPage, signal);
    await showPage();
  } catch (error) {
    if (signal.aborted) return;
    if (isPassing(error)) return tryAgainSoon(/** @type {ApiError} */ (error), signal);
    if (!session.chosenTenant) return askToSignIn(messageOf(error));
    const way = h("a", { class: "button", href: "#/" }, "Go to your own tenant");
    const out = h("button", { class: "button", onclick: signOutEverywhere }, "Sign out");
    const title = `The tenant ${session.chosenTenant} cannot be opened`;
    fillBody(h("main", { class: "sign-in" }, card(null, empty(title, messageOf(error), way, out))));
  }
}

/** Takes the key out of a sign-in link, and out of the address bar and the tab's history. */
function takeKey() {
  const key = /^#key=(.*)/.exec(location.hash)?.[1];
  if (key === undefined) return false;
  history.replaceState(null, "", `${BASE}#/`);
  keepToken(key);
  return true;
}

applyTheme();
takeKey();
addEventListener("onbeat:signed-out", (event) => askToSignIn(/** @type {CustomEvent} */ (event).detail));
addEventListener("hashchange", () =>
  takeKey() || !main || param("tenant") !== session.chosenTenant ? enter() : showPage(),
);
finishSignIn().then(enter, (error) => askToSignIn(messageOf(error)));
