// Single sign-on: the authorization code flow with PKCE, renewing its token, and signing out at the provider.

import { BASE, keepToken, session, signOut } from "./session.js";

const PENDING = "onbeat:oidc";
const LAST_RETURN = "onbeat:oidc-renewed";
// A token that is refused this soon after the provider gave it has not expired, so another would be refused too.
const MIN_LIFETIME_MS = 10_000;

/** @param {Uint8Array} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/** @param {string} token @returns {Json} Unverified: the API verifies the token on each request. */
function claimsOf(token) {
  try {
    return JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
  } catch {
    return {};
  }
}

/** Leaves for the provider. @param {Json} provider @param {string} [subject] To renew that user's token, unprompted. */
export async function beginSignIn(provider, subject) {
  if (!isSecureContext) throw new Error("Single sign-on needs the console to be served over https.");
  const pending = { state: random(), nonce: random(), verifier: random(), hash: location.hash, provider, subject };
  sessionStorage.setItem(PENDING, JSON.stringify(pending));
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(pending.verifier));
  const url = new URL(provider.authorization_endpoint);
  const asked = {
    response_type: "code",
    client_id: provider.client_id,
    redirect_uri: BASE.href,
    scope: provider.scopes.join(" "),
    state: pending.state,
    nonce: pending.nonce,
    code_challenge: base64url(new Uint8Array(digest)),
    code_challenge_method: "S256",
    ...(subject && { prompt: "none" }),
    ...(provider.audience !== provider.client_id && { audience: provider.audience }),
  };
  for (const [name, value] of Object.entries(asked)) url.searchParams.set(name, value);
  location.assign(url);
}

const WORKER_URL = `${BASE}console/core/token-worker.js`;
const policy = /** @type {Json} */ (window).trustedTypes?.createPolicy("onbeat-worker", {
  createScriptURL: () => WORKER_URL,
});

class Refused extends Error {}

/** @param {Json} grant @returns {Promise<Json>} */
function exchange(grant) {
  const worker = new Worker(policy?.createScriptURL("") ?? WORKER_URL);
  worker.postMessage(grant);
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) =>
      data.error ? reject(new (data.refused ? Refused : Error)(data.error)) : resolve(data.tokens);
    worker.onerror = () => reject(new Error("The sign-in could not be finished. Try again."));
  }).finally(() => worker.terminate());
}

/** @param {Json} tokens @param {Json} provider @param {Partial<import("./session.js").Grant>} before */
function keepTokens(tokens, provider, before) {
  const identity = claimsOf(tokens.id_token ?? "");
  // An ID token is addressed to the client. Where the API is another audience, the access token is the one for it.
  const token = ([identity.aud].flat().includes(provider.audience) ? tokens.id_token : tokens.access_token) ?? "";
  const subject = identity.sub ?? claimsOf(token).sub;
  if (before.subject && subject !== before.subject)
    throw new Refused("Someone else is now signed in at the provider. Sign in again.");
  const { id_token = before.id_token, refresh_token = before.refresh_token } = tokens;
  keepToken(token, { provider, subject, id_token, refresh_token });
}

/** Trades the code in the address for a token, if the provider has just sent the user back. */
export async function finishSignIn() {
  const reply = new URLSearchParams(location.search);
  if (!reply.has("code") && !reply.has("error")) return;
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? "{}");
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", BASE.href + (pending.hash ?? ""));
  if (reply.get("state") !== pending.state) throw new Error("That sign-in did not start in this tab. Try again.");
  if (reply.has("error") && pending.subject) throw new Error("Your session has ended. Sign in again.");
  if (reply.has("error"))
    throw new Error(`The provider refused: ${reply.get("error_description") ?? reply.get("error")}`);
  const tokens = await exchange({
    grant_type: "authorization_code",
    code: reply.get("code"),
    redirect_uri: BASE.href,
    code_verifier: pending.verifier,
  });
  if (tokens.id_token && claimsOf(tokens.id_token).nonce !== pending.nonce)
    throw new Error("The provider's token is for another sign-in.");
  keepTokens(tokens, pending.provider, { subject: pending.subject });
  if (pending.subject) sessionStorage.setItem(LAST_RETURN, String(Date.now()));
}

/** @type {Promise<boolean> | undefined} */
let renewal;

/** Returns whether there is a newer token than the refused one. Throws if the provider cannot be reached. @param {string} refused */
export async function renewToken(refused) {
  if (session.token !== refused) return !!session.token;
  return (renewal ??= renew().finally(() => (renewal = undefined)));
}

async function renew() {
  const { grant } = session;
  if (!grant) return false;
  if (grant.refresh_token) {
    try {
      const tokens = await exchange({ grant_type: "refresh_token", refresh_token: grant.refresh_token });
      // The user may have signed out meanwhile.
      if (session.grant !== grant) return false;
      keepTokens(tokens, grant.provider, grant);
      return true;
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
    }
  }
  if (session.grant !== grant || Date.now() - Number(sessionStorage.getItem(LAST_RETURN)) < MIN_LIFETIME_MS)
    return false;
  // The provider's own session may still stand. The page comes back to the same address, with its draft.
  keepToken("");
  await beginSignIn(grant.provider, grant.subject);
  return /** @type {Promise<boolean>} */ (new Promise(() => {}));
}

/** Signs out here, and at the provider if it has an endpoint for that. */
export function signOutEverywhere() {
  const { grant } = session;
  signOut();
  if (!grant?.provider.end_session_endpoint) return;
  const url = new URL(grant.provider.end_session_endpoint);
  const asked = {
    client_id: grant.provider.client_id,
    post_logout_redirect_uri: BASE.href,
    // Cognito's name for the same.
    logout_uri: BASE.href,
    ...(grant.id_token && { id_token_hint: grant.id_token }),
  };
  for (const [name, value] of Object.entries(asked)) url.searchParams.set(name, value);
  location.assign(url);
}
