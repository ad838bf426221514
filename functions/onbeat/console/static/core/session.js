// Who is signed in. The credential lives in this tab's sessionStorage, and is never written to localStorage.

/** The API's root, which may be under a path prefix. */
export const BASE = new URL("./", document.baseURI);

/** What the names of this console's entries in sessionStorage start with. */
export const STORAGE_NAME = `onbeat:${BASE.pathname}`;
const GRANT = `${STORAGE_NAME} grant`;
const ROLES = ["viewer", "operator", "admin", "platform"];

/** @typedef {{provider: Json, subject: string, id_token?: string, refresh_token?: string}} Grant */

export const session = {
  token: sessionStorage.getItem(STORAGE_NAME) ?? "",
  /** What renews the token, after single sign-on. @type {Grant | null} */
  grant: JSON.parse(sessionStorage.getItem(GRANT) ?? "null"),
  /** @type {Identity} */
  identity: { id: "", tenant: "", role: "viewer", tenants: [] },
  /** The quota that this credential's requests count for, if any. @type {number | null} */
  requestsPerMinute: null,
  /** The tenant that the address names. It is empty only until the credential's own is known. */
  chosenTenant: "",
};

/** @param {Role} role */
export const may = (role) => ROLES.indexOf(session.identity.role) >= ROLES.indexOf(role);

/** @param {string} token @param {Grant | null} [grant] */
export function keepToken(token, grant = null) {
  Object.assign(session, { token, grant });
  for (const [name, text] of Object.entries({ [STORAGE_NAME]: token, [GRANT]: grant && JSON.stringify(grant) })) {
    if (text) sessionStorage.setItem(name, text);
    else sessionStorage.removeItem(name);
  }
}

/** @param {string} [reason] Shown on the sign-in page. */
export function endSession(reason = "") {
  keepToken("");
  session.identity.id = "";
  dispatchEvent(new CustomEvent("onbeat:signed-out", { detail: reason }));
}

/** Drops the drafts too, and the address, whose tenant may not be the next user's. */
function leave() {
  for (const name of Object.keys(sessionStorage))
    if (name.startsWith(`${STORAGE_NAME} `)) sessionStorage.removeItem(name);
  history.replaceState(null, "", `${BASE}#/`);
  endSession();
}

const tabs = new BroadcastChannel(STORAGE_NAME);
tabs.addEventListener("message", ({ data }) => {
  const { token, grant, identity } = session;
  if (!token || !identity.id) return;
  if (data.who) tabs.postMessage({ offer: identity });
  // A refresh token may be good for one use only, so the other tab does without.
  if (data.ask === identity.id)
    tabs.postMessage({ of: identity.id, token, grant: grant && { ...grant, refresh_token: undefined } });
  if (data.signOut === identity.id) leave();
});

/** Signs this user out of every tab. Tabs of other users stay. */
export function signOut() {
  tabs.postMessage({ signOut: session.identity.id });
  leave();
}

/** Asks the other tabs who is signed in there. @param {(identity: Identity) => void} hear @param {AbortSignal} signal */
export function findSignedIn(hear, signal) {
  tabs.addEventListener("message", ({ data }) => data.offer && hear(data.offer), { signal });
  tabs.postMessage({ who: true });
}

/** Takes that user's credential from their tab. @param {string} id @param {() => void} then @param {AbortSignal} signal */
export function continueAs(id, then, signal) {
  /** @param {MessageEvent} event */
  function take({ data }) {
    if (data.of !== id || session.token) return;
    keepToken(data.token, data.grant);
    then();
  }
  tabs.addEventListener("message", take, { signal });
  tabs.postMessage({ ask: id });
}
