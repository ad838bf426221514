import { go } from "../core/address.js";
import { api, ApiError, isPassing, messageOf, readForEdit } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { draftOf } from "../core/drafts.js";
import { pageSignal } from "../core/live.js";
import { may, session } from "../core/session.js";
import { previewOf } from "../editor/preview.js";
import { taskForm } from "../editor/task-form.js";
import { toast } from "../ui/actions.js";
import { card, empty, header, link, linkButton, notice, row } from "../ui/parts.js";
import { isJob } from "../ui/task-actions.js";

const TYPING_MS = 400;
const RETRY_MS = 5000;

/** @typedef {{edits: import("../editor/task-form.js").Edits, revision?: number, created_at?: string}} Draft */

/** Names for a control to suggest. It works without them. @param {string} id @param {Promise<string[]>} loading */
function suggestions(id, loading) {
  const list = h("datalist", { id });
  loading.then(
    (names) => list.append(...names.map((value) => h("option", { value }))),
    () => {},
  );
  return list;
}

/** Says what has become of the task since the draft was begun. @param {Task | null} task @param {Draft} draft @param {string[]} clashes */
function newsOf(task, draft, clashes) {
  if (!task || task.revision === draft.revision) return "Your unsaved changes are back. ";
  return [
    task.created_at === draft.created_at
      ? "This task has been changed since you began. "
      : "This task has been deleted and made again since you began. ",
    "The form shows it as it is now, with your unsaved changes on top. ",
    clashes.length > 0 && h("strong", null, `Saving replaces the newer ${clashes.join(", ")}. `),
    link("See what changed", `/tasks/${task.name}/revisions`),
  ];
}

/** @param {string} name Empty for a new task. */
export default async function (name) {
  if (!may("admin")) return card(null, empty("Not allowed", "Making and editing tasks needs the role admin."));
  const [signal, path] = [pageSignal(), `/tasks/${encodeURIComponent(name)}`];
  /** @type {ReturnType<typeof draftOf<Draft>>} */
  const drafts = draftOf(`task ${name}`);
  /** @returns {Promise<Task | null>} */
  const load = async () => (name ? (await readForEdit(path)).value : null);
  let [task, { classes }] = await Promise.all([load(), api.get("/sla-classes")]);
  if (task && isJob(task))
    return card(
      null,
      empty("A job cannot be edited", "Only its plugin's code can change it.", linkButton("The job", path)),
    );

  const sections = h("div", { class: "stack" });
  const preview = h("div", { class: "stack preview", "aria-live": "polite" });
  const [restored, problem] = [h("div", { role: "status" }), h("div", { role: "alert" })];
  /** @type {ReturnType<typeof taskForm>} */
  let form;
  let [timer, turn] = [0, 0];

  function keepDraft() {
    const edits = form.edits();
    drafts.keep(Object.keys(edits).length ? { edits, revision: task?.revision, created_at: task?.created_at } : null);
  }

  /** Shows the task with the draft on top, and returns a notice of that. */
  function show() {
    form = taskForm(task, classes);
    sections.replaceChildren(...form.sections);
    const draft = drafts.read();
    const news = draft && newsOf(task, draft, form.restore(draft.edits));
    const onclick = () => (drafts.keep(null), patch(restored, null), patch(problem, null), show());
    form.arrange();
    check();
    const discard = h("button", { type: "button", class: "plain", onclick }, "Discard my changes");
    return news && notice(draft.revision === task?.revision ? "info" : "warn", news, discard);
  }

  /** @param {unknown} error */
  function complaint(error) {
    form.blame(error instanceof ApiError ? error.errors : []);
    return notice("bad", messageOf(error));
  }

  /** @param {boolean} dry */
  function submit(dry) {
    const only = dry ? "/dry-run" : "";
    if (!task) {
      /** @type {Record<string, string>} */
      const headers = dry ? {} : { "If-None-Match": "*" };
      return api.request("POST", `/tasks${only}`, { body: form.read(), headers, ...(dry && { signal }) });
    }
    const { patch: body, replace } = form.patch();
    const options = dry ? { signal } : { headers: { "If-Match": `"${task.revision}"` } };
    return api.request(dry ? "POST" : "PATCH", path + only, { body, query: { replace }, ...options });
  }

  async function check() {
    clearTimeout(timer);
    const mine = (turn += 1);
    try {
      const result = await submit(true);
      if (mine !== turn) return;
      form.blame([]);
      patch(preview, previewOf(result));
    } catch (error) {
      if (mine !== turn || signal.aborted) return;
      patch(preview, card("Preview", complaint(error)));
      if (isPassing(error)) timer = setTimeout(check, RETRY_MS);
    }
  }

  function oninput() {
    form.arrange();
    keepDraft();
    patch(problem, null);
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || check(), TYPING_MS);
  }

  /** @param {unknown} error */
  async function explain(error) {
    const status = error instanceof ApiError && error.status;
    if (task && status === 404) return notice("bad", "This task has been deleted. Nothing was saved.");
    if (!task || status !== 412) return complaint(error);
    task = await load();
    patch(restored, null);
    return [notice("bad", "Nothing was saved. Look the form over, and save again."), show()];
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (save.ariaBusy) return;
    save.ariaBusy = "true";
    try {
      const saved = await submit(false);
      drafts.keep(null);
      toast(`Saved ${saved.name}.`);
      for (const warning of saved.warnings) toast(warning.replaceAll("`", ""), "warn");
      if (!signal.aborted) go(`/tasks/${saved.name}`);
    } catch (error) {
      if (signal.aborted) toast(`The task was not saved. ${messageOf(error)}`, "bad");
      else patch(problem, await explain(error).catch(complaint));
    }
    save.ariaBusy = null;
  }

  const save = h("button", { class: "button primary" }, task ? "Save changes" : "Create task");
  const cancel = linkButton("Cancel", task ? `/tasks/${name}` : "/tasks");
  cancel.addEventListener("click", () => drafts.keep(null));
  patch(restored, show());
  return [
    header(task ? `Edit ${task.name}` : "New task", "Empty fields take the tenant's defaults."),
    task?.managed_by && notice("warn", `${task.managed_by} manages this task, and may undo changes made here.`),
    restored,
    h(
      "div",
      { class: "editor" },
      h(
        "form",
        { class: "stack", oninput, onsubmit },
        sections,
        h("div", { class: "stack saving" }, problem, row(save, cancel)),
      ),
      preview,
    ),
    suggestions(
      "secret-names",
      api.get("/secrets").then((page) => page.items.map((/** @type {Json} */ each) => each.name)),
    ),
    suggestions(
      "pool-names",
      api.get(`/tenants/${session.identity.tenant}`).then(({ pools }) => Object.keys(pools)),
    ),
  ];
}
