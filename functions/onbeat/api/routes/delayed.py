"""Routes for a task's delayed runs."""

import builtins
from collections import Counter
from datetime import datetime
from functools import partial
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.api.routes.runs import RunId
from onbeat.api.routes.views import RunView, run_view, run_views
from onbeat.engine.core.context import Engine
from onbeat.engine.core.together import together
from onbeat.engine.operations import delayed_runs
from onbeat.engine.operations.delayed_runs import Placed, Put
from onbeat.model.delay import DueTime, When
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.names import KeyValue, Name
from onbeat.model.task import Params

MAX_BULK_ITEMS = 1000

routes = Routes()


class Delaying(When):
    params: Params | None = Field(None, description="Params for this run, which override the task's own")


@routes.add("PUT", "/tasks/{id}/delayed/{key}", "operator", 201, 200, spanning="key", remembered=True)
def put_delayed(request: Request, id: Name, key: KeyValue, body: Delaying) -> Answer[RunView]:
    """Put a delayed run (201), or replace the key's pending one (200).

    The same key and `at` never make a second run. If that run has started, the answer is 200 with it.
    """
    engine, tenant = request.engine, request.tenant
    put = _put_of(request, key, body, _now(request))
    return together((_put_each, builtins.id(engine), tenant, id), put, partial(_put_each, engine, tenant, id))


def _put_each(engine: Engine, tenant: str, task: str, puts: list[Put]) -> list[Answer[RunView] | Exception]:
    results = delayed_runs.put_each(engine, tenant, task, puts)
    views = iter(run_views(engine, [result.run for result in results if isinstance(result, Placed)]))
    return [
        Answer(next(views), 201 if each.change == "created" else 200, {"Location": f"/runs/{each.run.id}"})
        if isinstance(each, Placed)
        else each
        for each in results
    ]


class Moving(DueTime):
    run_id: RunId | None = Field(None, description="The run to move, if not the key's soonest")


@routes.add("PATCH", "/tasks/{id}/delayed/{key}", "operator", spanning="key")
def move_delayed(request: Request, id: Name, key: KeyValue, body: Moving) -> RunView:
    """Move a pending run to another time. It keeps its params and its event, and gets a new id."""
    to = Put(request.actor, key, body.due_at(_now(request)), field="at" if body.at else "delay")
    return run_view(request.engine, delayed_runs.move(request.engine, id, to, body.run_id))


@routes.add("GET", "/tasks/{id}/delayed/{key}", "viewer", spanning="key")
def get_delayed(request: Request, id: Name, key: KeyValue) -> RunView:
    """Get a key's pending run. 409 if it has just started, and 404 if there is none."""
    return run_view(request.engine, delayed_runs.pending_run(request.engine, request.tenant, id, key))


@routes.add("DELETE", "/tasks/{id}/delayed/{key}", "operator", 204, spanning="key")
def cancel_delayed(request: Request, id: Name, key: KeyValue) -> None:
    """Cancel a key's pending runs, which then never start. 409 if one has just started, and 404 if there is none."""
    delayed_runs.cancel(request.engine, request.actor, id, key)


class DelayedQuery(Paging):
    search: Annotated[str, Field(max_length=256)] | None = Field(
        None, description="Only runs whose key contains this, in any case"
    )


@routes.add("GET", "/tasks/{id}/delayed", "viewer")
def list_delayed(request: Request, id: Name, query: DelayedQuery) -> Items[RunView]:
    """List a task's pending delayed runs, soonest first."""
    page = delayed_runs.list_pending(request.engine, request.tenant, id, query.search, query.limit, query.cursor)
    return items_of(page, run_views(request.engine, page.items))


class KeyedDelaying(Delaying):
    key: KeyValue


class DelayedChanges(Document):
    put: list[KeyedDelaying] = Field(default_factory=list, max_length=MAX_BULK_ITEMS)
    delete: list[KeyValue] = Field(default_factory=list, max_length=MAX_BULK_ITEMS)

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if (count := len(self.put) + len(self.delete)) > MAX_BULK_ITEMS:
            raise Invalid("delete", f"makes {count} items with put; the limit is {MAX_BULK_ITEMS} in all")
        return self


class DelayedChanged(BaseModel):
    created: int
    replaced: int
    unchanged: int = Field(description="Runs that were pending as asked for, or that had started")
    runs: list[str] = Field(description="The id of each put's run, in order")
    cancelled: int
    not_pending: list[str] = Field(description="The keys to delete that had no pending run")


@routes.add("POST", "/tasks/{id}/delayed", "operator")
def change_delayed(request: Request, id: Name, body: DelayedChanges) -> DelayedChanged:
    """Put and cancel up to 1,000 delayed runs. All are checked before any is changed."""
    now = _now(request)
    puts = [_put_of(request, item.key, item, now) for item in body.put]
    placed, cancelled = delayed_runs.change_all(request.engine, request.actor, id, puts, body.delete)
    changes, gone = Counter(each.change for each in placed), set(cancelled)
    return DelayedChanged(
        created=changes["created"],
        replaced=changes["replaced"],
        unchanged=changes["unchanged"],
        runs=[each.run.id for each in placed],
        cancelled=len(gone),
        not_pending=[key for key in body.delete if key not in gone],
    )


def _now(request: Request) -> datetime:
    """With an `Idempotency-Key`, a repeat counts its delay from the same time, and so names the same run."""
    return request.origin.at if request.origin else request.engine.clock.now()


def _put_of(request: Request, key: str, given: Delaying, now: datetime) -> Put:
    return Put(request.actor, key, given.due_at(now), given.params, given.expires_after, "at" if given.at else "delay")
