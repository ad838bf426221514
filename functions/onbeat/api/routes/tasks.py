"""Routes for tasks."""

import itertools
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, JsonValue, StrictBool

from onbeat.api.http.routing import Answer, Cursor, Items, Paging, Request, Routes, cursor_of, items_of
from onbeat.api.routes.throttles import put_for_jobs_too
from onbeat.api.routes.views import RunView, TaskView, describe, run_view, task_views
from onbeat.engine.core import task_queries
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.forecast import on_register
from onbeat.engine.operations import previews, run_commands
from onbeat.engine.pipelines import graph
from onbeat.engine.tasks import pauses, register, validation
from onbeat.engine.tasks.throttles import check_room
from onbeat.model.document import MAX_FAULTS, Document
from onbeat.model.errors import Conflict, Damaged, Fault, Invalid, NotFound, OnbeatError
from onbeat.model.names import KeyValue, Name, Note
from onbeat.model.task import Params, StoredTask, Task
from onbeat.model.throttle import MAX_THROTTLES, NamedThrottle, Rate
from onbeat.model.time import Instant
from onbeat.rules.forecast.report import ForecastConflict
from onbeat.rules.safety.redaction import redact_task
from onbeat.rules.schedule.timetable import MOMENT, Timetable

MAX_APPLIED_TASKS = 500
MAX_BULK_TASKS = 500

# A warning names this many followers, and counts the rest.
MAX_NAMED = 20

routes = Routes()


@routes.add("POST", "/internal/tasks/register", "admin", 201, 200, reads=Task)
@routes.add("POST", "/tasks", "admin", 201, 200, reads=Task)
def register_task(request: Request) -> Answer[TaskView]:
    """Create a task (201), or replace the one of that name (200).

    Sending the same document again changes nothing. With `If-Match`, the task is replaced only at that revision.
    """
    engine, revision = request.engine, if_match(request)
    proposals = raise_first(validation.review_each(engine, request.tenant, [request.json]))
    (done,) = raise_first(register.register_each(engine, request.actor, proposals, if_revision=revision))
    warnings = done.warnings + on_register.foresee(engine, request.tenant, proposals).of(done.task.name)
    return shown_task(request, done.task, warnings, 201 if done.change == "create" else 200)


class Apply(Document):
    tasks: list[JsonValue] = Field(max_length=MAX_APPLIED_TASKS, description="Tasks, as POST /tasks takes them")
    throttles: dict[Name, Rate] = Field(
        default_factory=dict, max_length=MAX_THROTTLES, description="Named throttles to create or change first"
    )
    dry_run: StrictBool = False


class Applied(BaseModel):
    name: str
    change: validation.Effect
    changed: list[str] = Field(
        description="The fields that differ, including those in which only a secret value differs"
    )
    before: dict[str, Any] | None
    after: dict[str, Any]
    warnings: list[str]


class AppliedThrottle(BaseModel):
    name: str
    change: validation.Effect
    before: Rate | None
    after: Rate


class AppliedPage(Items[Applied]):
    throttles: list[AppliedThrottle]


@routes.add("POST", "/tasks/apply", "admin")
def apply_tasks(request: Request, body: Apply) -> AppliedPage:
    """Register many tasks. All are checked before any is changed."""
    reviewed = validation.review_each(request.engine, request.tenant, body.tasks, declared=body.throttles)
    faults = [
        Fault(f"tasks[{index}].{field}".rstrip("."), message)
        for index, result in enumerate(reviewed)
        if isinstance(result, OnbeatError)
        for field, message in result.faults
    ]
    if faults:
        raise Invalid(*faults[0], more=faults[1 : 5 * MAX_FAULTS])
    proposals = raise_first(reviewed)
    throttles = _apply_throttles(request, body)
    if not body.dry_run:
        raise_first(register.register_each(request.engine, request.actor, [p for p in proposals if p.change != "none"]))
    foreseen = on_register.foresee(request.engine, request.tenant, proposals)
    applied = [
        Applied(
            name=proposal.task.name,
            change=proposal.change,
            changed=register.changed_fields(proposal.current, proposal) if proposal.current else [],
            before=redact_task(proposal.current.document) if proposal.current else None,
            after=redact_task(proposal.document),
            warnings=proposal.warnings + foreseen.of(proposal.task.name),
        )
        for proposal in proposals
    ]
    return AppliedPage(items=applied, next_cursor=None, throttles=throttles)


def _apply_throttles(request: Request, body: Apply) -> list[AppliedThrottle]:
    reader, applied = Reader(request.engine.store), []
    if body.throttles:
        check_room(reader, request.tenant, body.throttles)
    for name, rate in body.throttles.items():
        old = reader.get(NamedThrottle, NamedThrottle.key_of(request.tenant, name))
        change: validation.Effect = "create" if old is None else "none" if old.rate == rate else "update"
        if change != "none" and not body.dry_run:
            put_for_jobs_too(request, name, rate)
        applied.append(AppliedThrottle(name=name, change=change, before=old.rate if old else None, after=rate))
    return applied


class DryRunQuery(Document):
    after: Instant | None = Field(None, description="By default, now")
    count: int = Field(5, ge=1, le=500)


class CallPreview(BaseModel, from_attributes=True):
    """A call as it would be made, with secrets redacted."""

    kind: str
    to: str = Field(description="The URL, the ARNs, the job or the command")
    method: str | None
    headers: dict[str, str] | None
    body: str | None = Field(description="A request's body, or the payload that another kind of target gets")
    missing: list[str] = Field(description="Paths that have no value here, and are shown as written")
    error: str | None = Field(description="Why the call could not be made")


class DryRun(BaseModel):
    description: str
    next: list[datetime]
    conflicts: list[ForecastConflict]
    warnings: list[str]
    request: CallPreview | None = Field(
        description="The call of the next slot, or of a manual run. null with no target"
    )


# So that an editor can preview a trigger before the rest is written.
_STAND_INS: dict[str, JsonValue] = {"name": "dry-run", "target": {"url": "https://example.com/"}}


@routes.add("POST", "/tasks/dry-run", "viewer", reads=Task)
def dry_run_task(request: Request, query: DryRunQuery) -> DryRun:
    """Check a task and show when it would fire. Nothing is stored, and `name` and `target` may be left out."""
    after = query.after or request.engine.clock.now()
    (proposal,) = raise_first(
        validation.review_each(request.engine, request.tenant, [_STAND_INS | request.json], after)
    )
    draft = proposal.as_stored(request.tenant, after)
    firings = list(itertools.islice(Timetable(draft).starting_at(after + MOMENT), query.count))
    slot = firings[0].slot if firings else None
    # As they were sent, since the draft has stored values in place of each [redacted].
    sent = draft.but(document=draft.document | {part: request.json.get(part) or {} for part in ("target", "params")})
    call = previews.preview(request.engine, sent, slot or after, slot=slot) if "target" in request.json else None
    foreseen = on_register.foresee(request.engine, request.tenant, [proposal], after)
    return DryRun(
        description=describe(draft),
        next=[firing.fire_at for firing in firings],
        conflicts=foreseen.conflicts,
        warnings=proposal.warnings + foreseen.caveats.get(draft.name, []),
        request=CallPreview.model_validate(call) if call else None,
    )


Label = Annotated[str, Field(min_length=1, max_length=400)]


def labels_in(written: Iterable[str]) -> dict[str, str | None]:
    pairs = (re.split("[=:]", label, maxsplit=1) for label in written)
    return {name: next(iter(value), None) for name, *value in pairs}


class TaskQuery(Paging):
    label: tuple[Label, ...] = Field((), description="Only tasks with all these labels: name=value, or a name alone")
    state: Literal["active", "paused"] | None = None
    managed_by: Name | None = None
    prefix: Name | None = Field(None, description="Only tasks whose names start with this")
    finished: bool | None = Field(None, description="Only tasks that have no slot left, or only the others")


@routes.add("GET", "/tasks", "viewer")
def list_tasks(request: Request, query: TaskQuery) -> Items[TaskView]:
    """List tasks by name, each with its last run."""
    wanted = task_queries.TaskFilter(
        labels_in(query.label), query.state, query.managed_by, query.prefix or "", query.finished
    )
    page = task_queries.list_tasks(request.engine, request.tenant, wanted, query.limit, query.cursor)
    return items_of(page, task_views(request.engine, page.items))


@routes.add("GET", "/tasks/{id}", "viewer")
def get_task(request: Request, id: Name) -> Answer[TaskView]:
    """Get a task. Its `ETag` is its revision."""
    return shown_task(request, task_queries.require_task(Reader(request.engine.store), request.tenant, id))


class TaskFollowers(BaseModel):
    followers: list[str] = Field(description="The nearest come first")


@routes.add("GET", "/tasks/{id}/followers", "viewer")
def get_task_followers(request: Request, id: Name) -> TaskFollowers:
    """List the tasks that run after a task, directly or not, and that would stop if it were paused or deleted."""
    task_queries.require_task(Reader(request.engine.store), request.tenant, id)
    return TaskFollowers(followers=graph.below(request.engine, request.tenant, [id]))


@routes.add("DELETE", "/tasks/{id}", "admin", 204)
def delete_task(request: Request, id: Name) -> Answer[None]:
    """Delete a task. Its history stays. The header `Onbeat-Warning` says which tasks that run after it will stop."""
    warnings = _followers_stop(request, [id], "unless it is registered again")
    raise_first(register.delete_each(request.engine, request.actor, [id], if_revision=if_match(request)))
    return Answer(None, headers={"Onbeat-Warning": warnings[0]} if warnings else {})


def _followers_stop(request: Request, names: list[str], until: str) -> list[str]:
    if not (stopped := graph.below(request.engine, request.tenant, names)):
        return []
    more = f" and {len(stopped) - MAX_NAMED} more" if len(stopped) > MAX_NAMED else ""
    what = names[0] if len(names) == 1 else "them"
    return [f"These tasks run after {what}, and will stop {until}: {', '.join(stopped[:MAX_NAMED])}{more}."]


class Resuming(Document):
    reason: Note | None = None


class Pausing(Resuming):
    until: Instant | None = Field(None, description="When the task resumes automatically")


@routes.add("PUT", "/internal/tasks/{id}/pause", "operator")
@routes.add("PUT", "/tasks/{id}/pause", "operator")
def pause_task(request: Request, id: Name, body: Pausing) -> Answer[TaskView]:
    """Pause a task."""
    (task,) = raise_first(pauses.pause_each(request.engine, request.actor, [id], body.reason, body.until))
    return shown_task(request, task, _followers_stop(request, [id], "during the pause"))


@routes.add("PUT", "/internal/tasks/{id}/resume", "operator")
@routes.add("PUT", "/tasks/{id}/resume", "operator")
def resume_task(request: Request, id: Name, body: Resuming) -> Answer[TaskView]:
    """Resume a task. Its schedule counts from now."""
    (task,) = raise_first(pauses.resume_each(request.engine, request.actor, [id], body.reason))
    return shown_task(request, task)


class Selection(Document):
    labels: dict[Label, Label | None] = Field(
        default_factory=dict,
        max_length=50,
        description="The labels that a task must have. A value of null matches any value",
    )
    all: StrictBool = Field(False, description="Act on every task of the tenant")
    dry_run: StrictBool = False
    cursor: Cursor | None = None


class BulkPausing(Selection, Pausing):
    pass


class BulkResuming(Selection, Resuming):
    pass


class Selected(BaseModel):
    tasks: list[str] = Field(description="The tasks that were changed, or in a dry run would be")
    skipped: dict[str, str] = Field(description="The tasks that could not be changed, and why")
    next_cursor: str | None = Field(description="Send this as cursor to continue with the remaining tasks")
    warnings: list[str] = Field(
        default_factory=list, description="Which other tasks will stop, since they follow these"
    )


@routes.add("PUT", "/internal/tasks/pause", "operator")
@routes.add("PUT", "/tasks/pause", "operator")
def pause_tasks(request: Request, body: BulkPausing) -> Selected:
    """Pause the active tasks that have these labels, or all of them."""
    names, after = _select(request, body, "active")
    results = [] if body.dry_run else pauses.pause_each(request.engine, request.actor, names, body.reason, body.until)
    selected = _selected(names, results, after)
    selected.warnings = _followers_stop(request, selected.tasks, "during the pause")
    return selected


@routes.add("PUT", "/internal/tasks/resume", "operator")
@routes.add("PUT", "/tasks/resume", "operator")
def resume_tasks(request: Request, body: BulkResuming) -> Selected:
    """Resume the paused tasks that have these labels, or all of them."""
    names, after = _select(request, body, "paused")
    return _selected(
        names, [] if body.dry_run else pauses.resume_each(request.engine, request.actor, names, body.reason), after
    )


class Triggering(Document):
    params: Params = Field(default_factory=dict, description="Params for this run, which override the task's own")
    force: StrictBool = Field(False, description="Run even if the task is paused")
    as_of: Instant | None = Field(None, description="The instant that the run works for. By default, now")
    key: KeyValue | None = Field(None, description="The run's key. By default, the one that the task's key leads to")


@routes.add("POST", "/tasks/{id}/trigger", "operator", 202)
def trigger_task(request: Request, id: Name, body: Triggering) -> Answer[RunView]:
    """Run a task now. 409 if its overlap policy forbids that; 423 if it is paused and the run is not forced."""
    run = run_commands.trigger(
        request.engine,
        request.actor,
        id,
        body.params,
        force=body.force,
        as_of=body.as_of,
        key=body.key,
        origin=request.origin,
    )
    return Answer(run_view(request.engine, run), headers={"Location": f"/runs/{run.id}"})


class Previewed(CallPreview):
    warnings: list[str]


@routes.add("POST", "/tasks/{id}/preview", "viewer")
def preview_task(request: Request, id: Name, body: Triggering) -> Previewed:
    """Show the call that the same request to `trigger` would make. Nothing is stored or sent."""
    engine = request.engine
    stored, now = task_queries.require_task(Reader(engine.store), request.tenant, id), engine.clock.now()
    call = previews.preview(engine, stored, body.as_of or now, body.params, body.key)
    warnings = validation.secret_warnings(engine, request.tenant, stored.spec)
    paused = ["The task is paused, so it runs only if the run is forced."] * (stored.paused(now) and not body.force)
    return Previewed(**dict(CallPreview.model_validate(call)), warnings=warnings + paused)


class Backfill(Document):
    start: Instant = Field(alias="from")
    end: Instant = Field(
        alias="to", description="The end of the period, inclusive. Slots in the future are not backfilled"
    )
    dry_run: StrictBool = False


class Backfilled(BaseModel):
    slots: int = Field(description="How many slots the period holds")
    runs: list[str] = Field(description="The runs for the slots that had not run")


@routes.add("POST", "/tasks/{id}/backfill", "operator", 202)
def backfill_task(request: Request, id: Name, body: Backfill) -> Backfilled:
    """Queue a run for each slot of a period that has not run."""
    done = run_commands.backfill(request.engine, request.actor, id, body.start, body.end, dry_run=body.dry_run)
    return Backfilled(slots=done.slots, runs=done.run_ids)


def shown_task(
    request: Request, task: StoredTask, warnings: list[str] | None = None, status: int = 200
) -> Answer[TaskView]:
    headers = {"ETag": f'"{task.revision}"'} | ({"Location": f"/tasks/{task.name}"} if status == 201 else {})
    return Answer(task_views(request.engine, [task], warnings or ())[0], status, headers)


def if_match(request: Request) -> int | None:
    if (header := request.header("if-match")) is None:
        return None
    if header.strip() == "*":
        return register.ANY_REVISION
    if revision := re.fullmatch(r'(?:W/)?"?([0-9]{1,12})"?', header.strip()):
        return int(revision[1])
    raise Invalid("If-Match", 'must be a revision, such as "3"')


def _select(request: Request, body: Selection, state: Literal["active", "paused"]) -> tuple[list[str], str | None]:
    if bool(body.labels) == body.all:
        raise Invalid("labels", "give either labels or all: true")
    wanted = task_queries.TaskFilter(body.labels, state)
    page = task_queries.list_tasks(request.engine, request.tenant, wanted, MAX_BULK_TASKS, body.cursor)
    return [task.name for task in page.items], page.after


def _selected(names: list[str], results: list[StoredTask | Exception], after: str | None) -> Selected:
    skipped = {}
    for name, result in zip(names, results, strict=False):
        if isinstance(result, NotFound | Conflict | Invalid | Damaged):
            skipped[name] = str(result)
        elif isinstance(result, Exception):
            raise result
    return Selected(
        tasks=[name for name in names if name not in skipped], skipped=skipped, next_cursor=cursor_of(after)
    )
