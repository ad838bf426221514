"""Routes for tasks."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, RootModel, StrictBool

from onbeat.api.http.conditions import etag, if_match, must_be_new
from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.api.routes.runs import MAX_COUNTED
from onbeat.api.routes.views import RunView, TaskView, run_view, task_views
from onbeat.engine.core import task_queries
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.forecast import on_register
from onbeat.engine.operations import jobs, run_commands
from onbeat.engine.pipelines import graph
from onbeat.engine.runs import queries
from onbeat.engine.tasks import patches, register, validation
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.listing import first_few
from onbeat.model.names import KeyValue, Name, Search
from onbeat.model.task import Params, StoredTask, Task
from onbeat.model.time import Instant

# A warning names this many followers, and counts the rest.
MAX_NAMED = 20

routes = Routes()


@routes.add("POST", "/internal/tasks/register", "admin", 201, 200, reads=Task)
@routes.add("POST", "/tasks", "admin", 201, 200, reads=Task)
def register_task(request: Request) -> Answer[TaskView]:
    """Create a task (201), or replace the one of that name (200).

    Sending the same document again changes nothing. With `If-Match`, the task is replaced only at that revision.
    With `If-None-Match: *`, it is only created.
    """
    engine, revision = request.engine, if_match(request)
    if must_be_new(request):
        if revision is not None:
            raise Invalid("If-None-Match", "cannot be given with If-Match")
        revision = register.NO_REVISION
    proposals = raise_first(validation.review_each(engine, request.tenant, [request.json]))
    done = register.register_one(engine, request.actor, proposals[0], if_revision=revision)
    warnings = done.warnings + on_register.foresee(engine, request.tenant, proposals).of(done.task.name)
    return shown_task(request, done.task, warnings, 201 if done.change == "create" else 200)


class Patching(Document):
    replace: tuple[Annotated[str, Field(max_length=128)], ...] = Field(
        (), description="Fields, such as params or target.input, whose values are replaced whole and may hold nulls"
    )


class TaskPatch(RootModel[dict[str, JsonValue]]):
    """A JSON merge patch of a task. null removes a field, which then takes its default."""


@routes.add("PATCH", "/tasks/{id}", "admin", reads=TaskPatch, remembered=True)
def patch_task(request: Request, id: Name, query: Patching) -> Answer[TaskView]:
    """Change some fields of a task. What the patch does not name stays exactly as it is. It takes `If-Match`."""
    engine = request.engine
    done, proposal = patches.patch_task(engine, request.actor, id, request.json, query.replace, if_match(request))
    return shown_task(
        request, done.task, done.warnings + on_register.foresee(engine, request.tenant, [proposal]).of(id)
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
    search: Search | None = Field(None, description="Only tasks whose names or descriptions hold this, in any case")
    failing: bool = Field(False, description="Only tasks that have runs on the dead-letter list")
    internal: bool | None = Field(None, description="Only plugins' internal steps, or only the other tasks")


@routes.add("GET", "/tasks", "viewer")
def list_tasks(request: Request, query: TaskQuery) -> Items[TaskView]:
    """List tasks by name, each with its last run."""
    among = queries.dead_letters_by_task(request.engine, request.tenant, MAX_COUNTED)[0] if query.failing else None
    wanted = task_queries.TaskFilter(
        labels_in(query.label),
        query.state,
        query.managed_by,
        query.prefix or "",
        query.finished,
        query.search or "",
        among,
        query.internal,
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


class TaskDeletion(Document):
    keep_pause: bool = Field(False, description="If the task is paused, it is paused again when it is created again")


@routes.add("DELETE", "/tasks/{id}", "admin", 204)
def delete_task(request: Request, id: Name, query: TaskDeletion) -> Answer[None]:
    """Delete a task. Its history stays. The header `Onbeat-Warning` says which tasks that run after it will stop."""
    warnings = followers_stop(request, [id], "unless it is registered again")
    register.delete_one(request.engine, request.actor, id, if_revision=if_match(request), keep_pause=query.keep_pause)
    return Answer(None, headers={"Onbeat-Warning": warnings[0]} if warnings else {})


def followers_stop(request: Request, names: list[str], until: str) -> list[str]:
    if not (stopped := graph.below(request.engine, request.tenant, names)):
        return []
    what = names[0] if len(names) == 1 else "them"
    return [f"These tasks run after {what}, and will stop {until}: {first_few(stopped, MAX_NAMED)}."]


class Triggering(Document):
    params: Params = Field(default_factory=dict, description="Params for this run, which override the task's own")
    force: StrictBool = Field(False, description="Run even if the task is paused")
    as_of: Instant | None = Field(None, description="The instant that the run works for. By default, now")
    key: KeyValue | None = Field(None, description="The run's key. By default, the one that the task's key leads to")


@routes.add("POST", "/tasks/{id}/trigger", "operator", 202)
def trigger_task(request: Request, id: Name, body: Triggering) -> Answer[RunView]:
    """Run a task now. 409 if its overlap policy forbids that; 423 if it is paused and the run is not forced."""
    jobs.activate_for(request.engine, request.tenant, id, body.params)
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
    headers = etag(task.revision) | ({"Location": f"/tasks/{task.name}"} if status == 201 else {})
    return Answer(task_views(request.engine, [task], warnings or ())[0], status, headers)
