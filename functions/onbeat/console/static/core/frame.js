// What surrounds every page: navigation with live counts, the tenant, preferences and shortcuts.

import { dialog, select, toasts } from "../ui/actions.js";
import { icon } from "../ui/icons.js";
import { code, facts, notice } from "../ui/parts.js";
import { tooltip } from "../ui/tooltip.js";
import { address, go, href } from "./address.js";
import { api } from "./api.js";
import { fillBody, h, patch } from "./dom.js";
import { number } from "./format.js";
import { signOutEverywhere } from "./oidc.js";
import { may, session } from "./session.js";
import { watchStatus } from "./status.js";

/** @typedef {{path: string, title: string, icon: string, key?: string, role?: Role, count?: keyof Health}} Place */

/** @type {Record<string, Place[]>} */
const PLACES = {
  Watch: [
    { path: "/", title: "Overview", icon: "overview", key: "o" },
    { path: "/timeline", title: "Timeline", icon: "timeline", key: "l" },
    { path: "/alerts", title: "Alerts", icon: "bell", key: "a", count: "open_alerts" },
    { path: "/dead-letters", title: "Dead letters", icon: "inbox", key: "d", count: "dead_letters" },
  ],
  Work: [
    { path: "/tasks", title: "Tasks", icon: "tasks", key: "t" },
    { path: "/pipelines", title: "Pipelines", icon: "pipeline", key: "i" },
    { path: "/runs", title: "Runs", icon: "play", key: "r" },
    { path: "/jobs", title: "Jobs", icon: "code", key: "j" },
    { path: "/pools", title: "Pools", icon: "lock", key: "p" },
    { path: "/agents", title: "Agents", icon: "host" },
    { path: "/maintenance", title: "Maintenance", icon: "wrench", key: "m" },
  ],
  Plugins: [],
  Manage: [
    { path: "/audit", title: "Audit", icon: "audit", key: "u" },
    { path: "/webhooks", title: "Webhooks", icon: "send", role: "admin" },
    { path: "/secrets", title: "Secrets", icon: "hidden", role: "admin" },
    { path: "/keys", title: "Keys", icon: "key", role: "admin" },
    { path: "/tenants", title: "Tenants", icon: "tenants", role: "platform" },
  ],
};

/** @type {Record<string, string>} */
export const FLAG_EFFECTS = {
  dispatch: "No run starts, in any tenant.",
  retries: "Retries are held, in every tenant.",
  "sla-monitor": "SLA breaches raise no alert, in any tenant.",
};

const LOGO = new URL("../styles/icon.svg", import.meta.url).href;

export const brand = () => h("span", { class: "brand" }, h("img", { src: LOGO, alt: "" }), "Onbeat");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("onbeat:theme") ?? "";
}

/** @param {string} name @param {string} label @param {Record<string, string>} choices @param {() => void} then */
function preference(name, label, choices, then) {
  const onchange = () => (localStorage.setItem(`onbeat:${name}`, box.value), then());
  const box = select(choices, localStorage.getItem(`onbeat:${name}`) ?? "", { "aria-label": label, onchange });
  return box;
}

function tenantChooser() {
  const { tenant, tenants } = session.identity;
  if (!may("platform") && tenants.length < 2)
    return h("div", { class: "tenant" }, "Tenant ", h("strong", null, tenant));
  const box = select({ [tenant]: tenant }, tenant, {
    "aria-label": "Tenant",
    onchange: () => go("/", { tenant: box.value }),
  });
  /** @param {string[]} names */
  const offer = (names) =>
    patch(
      box,
      [...new Set([...names, tenant])].map((name) => h("option", { key: name, selected: name === tenant }, name)),
    );
  offer(tenants);
  // Listing tenants counts each one's runs, so it is done at the start and when the user reaches for the list.
  const load = () =>
    api.get("/tenants", { limit: 500 }).then(
      (/** @type {Page<Tenant>} */ page) => offer(page.items.map((each) => each.name)),
      () => {},
    );
  if (may("platform")) (load(), box.addEventListener("focus", load));
  return h("label", { class: "tenant" }, "Tenant", box);
}

function showShortcuts() {
  const places = Object.values(PLACES)
    .flat()
    .filter((place) => place.key);
  const jumps = Object.fromEntries(places.map((place) => [place.title, code(`g ${place.key}`)]));
  dialog({ title: "Keyboard shortcuts", body: facts({ ...jumps, Search: code("/"), "This list": code("?") }) });
}

/** @param {AbortSignal} signal */
function listenForShortcuts(signal) {
  let previous = "";
  /** @param {KeyboardEvent} event */
  function onKey(event) {
    const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const place =
      previous === "g" &&
      Object.values(PLACES)
        .flat()
        .find((each) => each.key === event.key);
    const search = document.querySelector("input[type=search]");
    previous = event.key;
    if (place) go(place.path);
    else if (event.key === "?") showShortcuts();
    else if (event.key === "/" && search instanceof HTMLElement) (event.preventDefault(), search.focus());
  }
  addEventListener("keydown", onKey, { signal });
}

/**
 * Fills the document, and returns the element for pages.
 * @param {{name: string, title: string}[]} plugins @param {() => void} redraw @param {AbortSignal} signal
 */
export function drawFrame(plugins, redraw, signal) {
  const { id, name, role } = session.identity;
  const groups = {
    ...PLACES,
    Plugins: plugins.map(({ name, title }) => ({ path: `/plugins/${name}`, title, icon: "plugin" })),
  };
  const nav = h("nav", { "aria-label": "Pages" });
  /** @type {Health | undefined} */
  let health;

  /** @param {Place} place */
  function entry(place) {
    const current = `${address().path}/`.startsWith(`${place.path}/`);
    const count = place.count && health?.[place.count];
    const counted = !!count && h("span", { class: "count" }, count < 1000 ? number(count) : "999+");
    return (
      may(place.role ?? "viewer") &&
      h("a", { href: href(place.path), "aria-current": current && "page" }, icon(place.icon), place.title, counted)
    );
  }
  const drawNav = () =>
    patch(
      nav,
      Object.entries(groups).map(([name, places]) => places.length > 0 && [h("p", null, name), places.map(entry)]),
    );
  /** @param {boolean} open */
  const unfold = (open) => (menu.ariaExpanded = String(side.classList.toggle("unfolded", open)));
  const menu = h(
    "button",
    { class: "button menu", "aria-expanded": "false", onclick: () => unfold(menu.ariaExpanded !== "true") },
    icon("menu"),
    "Menu",
  );
  const foot = h(
    "footer",
    null,
    preference("zone", "Show times in", { "": "Local time", utc: "UTC" }, redraw),
    preference("theme", "Theme", { "": "Auto", light: "Light", dark: "Dark" }, applyTheme),
    h("span", { class: "muted", "data-tip": id }, name ? `Signed in as ${name}, ${role}` : `Signed in as ${role}`),
    h("button", { class: "plain", onclick: showShortcuts }, "Shortcuts"),
    h("button", { class: "plain", onclick: signOutEverywhere }, "Sign out"),
  );
  const side = h("aside", null, h("header", null, brand(), menu), tenantChooser(), nav, foot);
  const main = h("main", { tabindex: -1, class: "stack" });
  const skip = h("button", { class: "button skip", onclick: () => main.focus() }, "Skip to the page");

  const banner = h("div", { class: "live" });
  watchStatus((status) => {
    health = status.health;
    drawNav();
    patch(banner, [
      status.stopped.map((cause) => notice("bad", h("strong", null, "The scheduler is not working. "), `${cause}.`)),
      status.flags_off.map((name) => notice("warn", "The flag ", code(name), " is off. ", FLAG_EFFECTS[name])),
    ]);
  }, signal);
  addEventListener("hashchange", () => (drawNav(), unfold(false)), { signal });
  listenForShortcuts(signal);
  drawNav();
  fillBody(
    skip,
    h("div", { class: "frame" }, side, h("div", { class: "content stack" }, banner, main)),
    toasts,
    tooltip,
  );
  return main;
}
