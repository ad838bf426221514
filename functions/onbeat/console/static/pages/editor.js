import { go } from "../core/address.js";
import { api, ApiError, messageOf } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { ago, time, zoneName } from "../core/format.js";
import { pageSignal } from "../core/live.js";
import { may } from "../core/session.js";
import { toast } from "../ui/actions.js";
import { conflictEntry } from "../ui/conflicts.js";
import { badge, card, empty, header, linkButton, muted, notice, row, stack, table } from "../ui/parts.js";
import { taskForm } from "../ui/task-form.js";

const TYPING_MS = 400;

/** @param {CallPreview} call */
function requestOf({ kind, to, method, headers, body, missing, error }) {
  const lines = [`${method ?? kind} ${to}`, ...Object.entries(headers ?? {}).map((pair) => pair.join(": "))];
  return card(
    "Request",
    stack(
      error ? notice("warn", `A run would fail: ${error}`) : h("pre", { tabindex: 0 }, lines.join("\n")),
      body !== null && h("pre", { tabindex: 0 }, body),
      missing.length > 0 && muted(`Shown as written: ${missing.join(", ")}. A run that has no such value fails.`),
    ),
  );
}

/** @param {{description: string, next: string[], conflicts: Conflict[], warnings: string[], request: CallPreview | null}} result */
function previewOf({ description, next, conflicts, warnings, request }) {
  /** @type {Column<string>[]} */
  const layout = [
    { title: `Next runs, in ${zoneName()}`, cell: time },
    { title: "", cell: (at) => muted(ago(at)), align: "right" },
  ];
  return [
    card("Preview", [
      stack(
        h("p", { class: "lead" }, description),
        warnings.map((warning) => notice("warn", warning.replaceAll("`", ""))),
      ),
      next.length > 0 && table(layout, next),
    ]),
    request && requestOf(request),
    card(
      "Conflicts",
      conflicts.length ? conflicts.map((conflict) => conflictEntry(conflict)) : row(badge("None forecast", "good")),
    ),
  ];
}

/** POST /tasks would replace a task of the same name. @param {string} name */
async function refuseIfTaken(name) {
  // A name that the list refuses is left for the save to explain.
  const page = await api
    .get("/tasks", { prefix: name, limit: 1 })
    .catch((error) => (error.status === 422 ? null : Promise.reject(error)));
  const message = "a task of this name exists already";
  if (page?.items[0]?.name === name) throw new ApiError(409, `name: ${message}`, [{ field: "name", message }]);
}

/** @param {string} name Empty for a new task. */
export default async function (name) {
  if (!may("admin")) return card(null, empty("Not allowed", "Making and editing tasks needs the role admin."));
  const signal = pageSignal();
  /** @type {Task | null} */
  const task = name ? await api.get(`/tasks/${encodeURIComponent(name)}`) : null;
  const form = taskForm(task);
  // With its revision, the server keeps the stored value of each [redacted].
  const draft = () => /** @type {Json} */ ({ ...form.read(), ...(task && { revision: task.revision }) });
  const preview = h("div", { class: "stack preview", "aria-live": "polite" });
  const problem = h("div", { role: "alert" });
  let [timer, turn] = [0, 0];

  /** @param {unknown} error */
  function complaint(error) {
    const faults = error instanceof ApiError ? error.errors : [];
    form.blame(faults);
    const stale = error instanceof ApiError && error.status === 412;
    return notice(
      "bad",
      stale ? "Someone else has changed this task since you opened it. Reload to see their version." : messageOf(error),
    );
  }

  async function check() {
    const mine = (turn += 1);
    try {
      const result = await api.request("POST", "/tasks/dry-run", { body: draft(), signal });
      if (mine !== turn) return;
      form.blame([]);
      patch(preview, previewOf(result));
    } catch (error) {
      if (mine === turn) patch(preview, card("Preview", complaint(error)));
    }
  }

  function oninput() {
    form.arrange();
    patch(problem, null);
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_MS);
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (save.ariaBusy) return;
    save.ariaBusy = "true";
    try {
      const body = draft();
      if (!task) await refuseIfTaken(body.name);
      const saved = await api.request("POST", "/tasks", {
        body,
        headers: task ? { "If-Match": `"${task.revision}"` } : {},
      });
      toast(`Saved ${saved.name}.`);
      go(`/tasks/${saved.name}`);
    } catch (error) {
      patch(problem, complaint(error));
    }
    save.ariaBusy = null;
  }

  const save = h("button", { class: "button primary" }, task ? "Save changes" : "Create task");
  const owned =
    task?.managed_by && notice("warn", `${task.managed_by} manages this task, and may undo changes made here.`);
  form.arrange();
  check();
  return [
    header(task ? `Edit ${task.name}` : "New task", "Empty fields take the tenant's defaults."),
    owned,
    h(
      "div",
      { class: "editor" },
      h(
        "form",
        { class: "stack", oninput, onsubmit },
        form.sections,
        problem,
        row(save, linkButton("Cancel", task ? `/tasks/${name}` : "/tasks")),
      ),
      preview,
    ),
  ];
}
