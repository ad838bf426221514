// Who is signed in. The credential lives in this tab's sessionStorage, and is never written to localStorage.

/** The API's root, which may be under a path prefix. */
export const BASE = new URL("./", document.baseURI);

const NAME = `onbeat:${BASE.pathname}`;
const ROLES = ["viewer", "operator", "admin", "platform"];
const HANDOVER_MS = 10_000;

export const session = {
  token: sessionStorage.getItem(NAME) ?? "",
  /** @type {Identity} */
  identity: { id: "", tenant: "", role: "viewer", tenants: [] },
  /** The quota that this credential's requests count for, if any. @type {number | null} */
  requestsPerMinute: null,
  /** The tenant that the address names, if any. */
  chosenTenant: "",
};

/** @param {Role} role */
export const may = (role) => ROLES.indexOf(session.identity.role) >= ROLES.indexOf(role);

/** @param {string} token */
export function keepToken(token) {
  session.token = token;
  if (token) sessionStorage.setItem(NAME, token);
  else sessionStorage.removeItem(NAME);
}

/** @param {string} [reason] Shown on the sign-in page. */
export function endSession(reason = "") {
  keepToken("");
  dispatchEvent(new CustomEvent("onbeat:signed-out", { detail: reason }));
}

const tabs = new BroadcastChannel(NAME);
tabs.addEventListener("message", ({ data }) => {
  if (data.ask && session.token) tabs.postMessage({ token: session.token });
  if (data.signOut && session.token) endSession();
});

export function signOut() {
  tabs.postMessage({ signOut: true });
  endSession();
}

/** A link opened in a new tab takes the credential of a tab that is signed in. @param {() => void} borrowed */
export function borrowToken(borrowed) {
  /** @param {MessageEvent} event */
  function take({ data }) {
    if (!data.token || session.token) return;
    keepToken(data.token);
    borrowed();
  }
  tabs.addEventListener("message", take, { signal: AbortSignal.timeout(HANDOVER_MS) });
  tabs.postMessage({ ask: true });
}
