// Signs the user in, and shows the page that the address names.

import { drawSignIn } from "../pages/sign-in.js";
import { card, empty, linkButton } from "../ui/parts.js";
import { address, param } from "./address.js";
import { api, ApiError, isPassing, messageOf } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { applyTheme, drawFrame } from "./frame.js";
import { toolkit } from "./kit.js";
import { leavePage, pageSignal } from "./live.js";
import { finishSignIn } from "./oidc.js";
import { BASE, borrowToken, keepToken, session } from "./session.js";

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

/** @param {AbortSignal} signal @returns {Promise<Child>} */
async function build(signal) {
  const { segments } = address();
  const [first, name = "", ...rest] = segments;
  const plugin = first === "plugins" && plugins.find((each) => each.name === name);
  const shape = segments.map((segment, index) => (index === 1 ? "*" : segment)).join("/");
  if (!plugin && !Object.hasOwn(PAGES, shape)) {
    return card(
      null,
      empty("There is no such page", "The link may be mistyped.", linkButton("Go to the overview", "/")),
    );
  }
  const module = await import(plugin ? BASE + plugin.script.replace(/^\//, "") : `../pages/${PAGES[shape]}.js`);
  return !signal.aborted && module.default(plugin ? toolkit(rest) : name);
}

async function showPage() {
  leavePage();
  const signal = pageSignal();
  const page = await build(signal).catch((error) =>
    card(
      null,
      empty(
        error?.status === 404 ? "Not found" : "This page could not be shown",
        messageOf(error),
        h("button", { class: "button", onclick: () => location.reload() }, "Reload"),
      ),
    ),
  );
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
  close();
  drawSignIn(reason, enter);
}

/** The credential is not at fault, so the user is not asked for another. @param {ApiError} error @param {AbortSignal} signal */
function tryAgainSoon(error, signal) {
  const seconds = error.retryAfter || RETRY_SECONDS;
  const title = error.status === 429 ? "Too many requests" : "Onbeat does not answer";
  const advice = `${error.message.replace(/\.$/, "")}. The console tries again in ${plural(seconds, "second")}.`;
  const way = h("button", { class: "button", onclick: enter }, "Try now");
  document.body.replaceChildren(h("main", { class: "sign-in", role: "alert" }, card(null, empty(title, advice, way))));
  const timer = setTimeout(enter, seconds * 1000);
  signal.addEventListener("abort", () => clearTimeout(timer));
}

async function enter() {
  if (!session.token) return askToSignIn("");
  const signal = close();
  session.chosenTenant = param("tenant");
  session.identity.tenants = [];
  try {
    const [identity, added] = await Promise.all([api.get("/whoami"), api.get("/plugins")]);
    if (signal.aborted) return;
    session.identity = identity;
    plugins = added.items;
    main = drawFrame(plugins, showPage, signal);
    await showPage();
  } catch (error) {
    if (signal.aborted) return;
    if (isPassing(error)) return tryAgainSoon(/** @type {ApiError} */ (error), signal);
    if (!session.chosenTenant) return askToSignIn(messageOf(error));
    const way = h("a", { class: "button", href: "#/" }, "Go to your own tenant");
    document.body.replaceChildren(
      h("main", { class: "sign-in" }, card(null, empty("This tenant cannot be opened", messageOf(error), way))),
    );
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
finishSignIn().then(
  () => {
    if (!session.token) borrowToken(enter);
    enter();
  },
  (error) => askToSignIn(messageOf(error)),
);
