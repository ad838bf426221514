import { api, messageOf } from "../core/api.js";
import { fillBody, h, patch } from "../core/dom.js";
import { brand } from "../core/frame.js";
import { rest } from "../core/live.js";
import { beginSignIn } from "../core/oidc.js";
import { continueAs, findSignedIn, keepToken } from "../core/session.js";
import { field, input } from "../ui/actions.js";
import { code, notice } from "../ui/parts.js";

const RETRY_SECONDS = 3;

/** A button for each user who is signed in in another tab. @param {() => void} enter @param {AbortSignal} signal */
function otherTabs(enter, signal) {
  const box = h("div", { class: "stack", hidden: true });
  const offered = new Set();
  findSignedIn(({ id, name, role, tenant }) => {
    if (offered.has(id)) return;
    offered.add(id);
    const onclick = () => continueAs(id, enter, signal);
    const label = `Continue as ${name ? `${name}, ` : ""}${role} in ${tenant}`;
    box.append(h("button", { type: "button", class: "button wraps", onclick }, label));
    box.hidden = false;
  }, signal);
  return box;
}

/** @param {string} reason Why the user is here, if it is not the first time. @param {() => void} enter @param {AbortSignal} signal */
export function drawSignIn(reason, enter, signal) {
  const problem = h("div", { role: "alert" }, reason && notice("bad", reason));
  /** @param {unknown} error */
  const complain = (error) => patch(problem, notice("bad", messageOf(error)));
  const key = input({
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "A key cannot contain spaces or accented letters",
  });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    keepToken(key.value.trim());
    enter();
  }
  const provider = h("div", { class: "stack" });
  const hint = [code("onbeat serve"), " keeps its key in the file ", code("token"), " of its data folder."];
  const form = h(
    "form",
    { class: "card stack", onsubmit },
    h("h1", null, "Sign in"),
    problem,
    otherTabs(enter, signal),
    provider,
    field("API key", key, hint),
    h("button", { class: "button primary" }, "Sign in"),
  );
  document.title = "Sign in · Onbeat";
  fillBody(h("main", { class: "sign-in stack" }, brand(), form));
  key.focus();
  async function offerProvider() {
    const config = await api.get("/auth/config").catch(complain);
    if (signal.aborted) return;
    if (!config) return void rest(RETRY_SECONDS, signal).then(() => signal.aborted || offerProvider());
    patch(problem, reason && notice("bad", reason));
    const { oidc } = config;
    if (!oidc?.authorization_endpoint || !oidc.token_endpoint) return;
    const onclick = () => beginSignIn(oidc).catch(complain);
    provider.append(
      h("button", { type: "button", class: "button", onclick }, `Continue with ${new URL(oidc.issuer).host}`),
      h("p", { class: "or" }, "or"),
    );
  }
  offerProvider();
}
