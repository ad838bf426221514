"""Routes that pause and resume tasks, singly and in bulk."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field, StrictBool

from onbeat.api.http.routing import Answer, Cursor, Request, Routes, cursor_of
from onbeat.api.routes.tasks import Label, followers_stop, shown_task
from onbeat.api.routes.views import TaskView
from onbeat.engine.core import task_queries
from onbeat.engine.core.paging import Page
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.operations import jobs
from onbeat.engine.tasks import pauses
from onbeat.model.document import Document
from onbeat.model.errors import Conflict, Damaged, Invalid, NotFound
from onbeat.model.names import Name, Note
from onbeat.model.task import StoredTask
from onbeat.model.time import Instant, format_instant

MAX_BULK_TASKS = 500

routes = Routes()


class Resuming(Document):
    reason: Note | None = None


class Pausing(Resuming):
    until: Instant | None = Field(None, description="When the task resumes automatically")
    replace: StrictBool = Field(False, description="Replace a pause that lasts longer, which otherwise stays")


@routes.add("PUT", "/internal/tasks/{id}/pause", "operator")
@routes.add("PUT", "/tasks/{id}/pause", "operator")
def pause_task(request: Request, id: Name, body: Pausing) -> Answer[TaskView]:
    """Pause a task. If it is paused for longer already, that pause stays, and a warning says so."""
    jobs.activate_for(request.engine, request.tenant, id)
    (task,) = raise_first(_pause(request, [id], body))
    warnings = _last_slots(request, [task]) + followers_stop(request, [id], "during the pause")
    if task.pause and task.pause.outlasts(body.until):
        end = format_instant(task.pause.until) if task.pause.until else "it is resumed"
        warnings.insert(0, f"The task was already paused until {end}, and stays so. Only replace shortens a pause.")
    return shown_task(request, task, warnings)


def _last_slots(request: Request, tasks: Iterable[StoredTask | Exception]) -> list[str]:
    now = request.engine.clock.now()
    return [said for task in tasks if isinstance(task, StoredTask) and (said := pauses.last_slot_warning(task, now))]


def _passed_last_slots(request: Request, before: Iterable[StoredTask]) -> list[str]:
    """For tasks that are being resumed, so that their pauses end now."""
    now = request.engine.clock.now()
    return _last_slots(
        request, (t.but(pause=t.pause.but(until=min(t.pause.until or now, now))) for t in before if t.pause)
    )


def _pause(request: Request, names: list[str], body: Pausing) -> list[StoredTask | Exception]:
    return pauses.pause_each(request.engine, request.actor, names, body.reason, body.until, replace=body.replace)


@routes.add("PUT", "/internal/tasks/{id}/resume", "operator")
@routes.add("PUT", "/tasks/{id}/resume", "operator")
def resume_task(request: Request, id: Name, body: Resuming) -> Answer[TaskView]:
    """Resume a task. Its schedule counts from now."""
    before = Reader(request.engine.store).many(StoredTask, [StoredTask.key_of(request.tenant, id)])
    (task,) = raise_first(pauses.resume_each(request.engine, request.actor, [id], body.reason))
    return shown_task(request, task, _passed_last_slots(request, before))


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
        default_factory=list,
        description="Which tasks lose their last slot, and which others stop because they follow these",
    )


@routes.add("PUT", "/internal/tasks/pause", "operator")
@routes.add("PUT", "/tasks/pause", "operator")
def pause_tasks(request: Request, body: BulkPausing) -> Selected:
    """Pause the tasks that have these labels, or all of them. A pause that would end sooner is lengthened."""
    now = request.engine.clock.now()

    def would_change(task: StoredTask) -> bool:
        if task.pause is None or not task.paused(now):
            return True
        return task.pause.until != body.until and (body.replace or not task.pause.outlasts(body.until))

    page = _select(request, body, None)
    names, after = [task.name for task in page.items if would_change(task)], page.after
    results = [] if body.dry_run else _pause(request, names, body)
    selected = _selected(names, results, after)
    selected.warnings = _last_slots(request, results) + followers_stop(request, selected.tasks, "during the pause")
    return selected


@routes.add("PUT", "/internal/tasks/resume", "operator")
@routes.add("PUT", "/tasks/resume", "operator")
def resume_tasks(request: Request, body: BulkResuming) -> Selected:
    """Resume the paused tasks that have these labels, or all of them."""
    page = _select(request, body, "paused")
    names, after = [task.name for task in page.items], page.after
    results = [] if body.dry_run else pauses.resume_each(request.engine, request.actor, names, body.reason)
    selected = _selected(names, results, after)
    selected.warnings = _passed_last_slots(request, page.items)
    return selected


def _select(request: Request, body: Selection, state: Literal["paused"] | None) -> Page[StoredTask]:
    if bool(body.labels) == body.all:
        raise Invalid("labels", "give either labels or all: true")
    wanted = task_queries.TaskFilter(body.labels, state)
    return task_queries.list_tasks(request.engine, request.tenant, wanted, MAX_BULK_TASKS, body.cursor)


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
