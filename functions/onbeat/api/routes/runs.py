"""Routes for runs."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StrictBool, StrictInt

from onbeat.api.http.routing import Answer, Cursor, Items, Paging, Request, Routes, cursor_of, items_of
from onbeat.api.routes.views import RunView, forecast_views, run_view, run_views
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import transact
from onbeat.engine.operations import bulk, run_commands
from onbeat.engine.pipelines.instants import followers_of
from onbeat.engine.runs import queries, run_logs, run_times
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.logs import LogLine
from onbeat.model.names import NAME_PATTERN, KeyValue, Note
from onbeat.model.run import RUN_ID, State
from onbeat.model.time import Instant, parse_instant

RunId = Annotated[str, Field(pattern=f"^{RUN_ID.pattern}$")]

routes = Routes()


class Which(Document):
    # Onbeat's own tasks, such as webhooks, have runs too.
    task: Annotated[str, Field(pattern=f"^_?{NAME_PATTERN}$")] | None = None
    state: State | None = None
    since: Instant | None = Field(None, description="Only runs whose slot or request time is at or after this")
    until: Instant | None = None


class RunQuery(Which, Paging):
    by: Literal["slot", "started", "finished"] = Field(
        "slot", description="The time that orders the list, and that since and until mean. A run without it is left out"
    )
    key: KeyValue | None = Field(None, description="Only the runs that have this key")
    dismissed: bool = Field(False, description="List the failed runs that were taken off the dead-letter list")


@routes.add("GET", "/runs", "viewer")
def list_runs(request: Request, query: RunQuery) -> Items[RunView]:
    """List runs, newest first.

    `state=failed` is the dead-letter list. Planned runs are listed only with `state=scheduled`.
    """
    states = (query.state,) if query.state else None
    wanted = queries.RunFilter(query.task, states, query.since, query.until, query.dismissed, key=query.key)
    if query.by == "slot":
        page = queries.list_runs(request.engine, request.tenant, wanted, query.limit, query.cursor)
    else:
        page = run_times.list_runs(request.engine, request.tenant, wanted, query.by, query.limit, query.cursor)
    return items_of(page, forecast_views(request.engine, page.items))


@routes.add("GET", "/runs/{id}", "viewer")
def get_run(request: Request, id: RunId) -> RunView:
    """Get a run, with its attempts."""
    return forecast_views(request.engine, [queries.require_run(Reader(request.engine.store), request.tenant, id)])[0]


class Followed(BaseModel):
    runs: dict[str, RunView] = Field(description="By task")


@routes.add("GET", "/runs/{id}/followers", "viewer")
def get_followers(request: Request, id: RunId) -> Followed:
    """List the runs that this run started, or that are waiting for it."""
    runs = followers_of(request.engine, queries.require_run(Reader(request.engine.store), request.tenant, id))
    return Followed(runs={view.task: view for view in run_views(request.engine, runs)})


class LogQuery(Paging):
    after: Annotated[str, Field(pattern=r"^[0-9.]{1,32}$")] | None = Field(
        None, description="To follow the log, send the position of the last line that you read"
    )


@routes.add("GET", "/runs/{id}/logs", "viewer")
def get_logs(request: Request, id: RunId, query: LogQuery) -> Items[LogLine]:
    """Get a run's log, oldest line first."""
    run = queries.require_run(Reader(request.engine.store), request.tenant, id)
    page = run_logs.read(request.engine, run, query.limit, query.cursor or query.after)
    return items_of(page, page.items)


@routes.add("POST", "/runs/{id}/retry", "operator", 202)
def retry_run(request: Request, id: RunId) -> Answer[RunView]:
    """Reopen a final run as a new generation, with the task as it now stands."""
    run = transact(request.engine, lambda txn: run_commands.retry(txn, request.actor, id))
    return Answer(run_view(request.engine, run), headers={"Location": f"/runs/{run.id}"})


class Cancelling(Document):
    reason: Note | None = None


@routes.add("POST", "/runs/{id}/cancel", "operator", 202)
def cancel_run(request: Request, id: RunId, body: Cancelling) -> RunView:
    """Cancel a run. A run in the state `running` keeps that state until its worker has stopped the call."""
    run = transact(request.engine, lambda txn: run_commands.cancel(txn, request.actor, id, body.reason))
    return run_view(request.engine, run)


@routes.add("POST", "/runs/{id}/dismiss", "operator", 202)
def dismiss_run(request: Request, id: RunId) -> RunView:
    """Take a failed run off the dead-letter list."""
    return run_view(request.engine, transact(request.engine, lambda txn: run_commands.dismiss(txn, request.actor, id)))


class Bulk(Which):
    key: KeyValue | None = Field(None, description="Only the runs that have this key")
    dry_run: StrictBool = False
    per_second: float | None = Field(
        None, ge=0.01, le=10_000, description="How many runs to act on each second. The default is all at once"
    )
    limit: Annotated[StrictInt, Field(ge=1, le=bulk.MAX_RUNS)] = bulk.MAX_RUNS
    cursor: Cursor | None = None
    reason: Note | None = None


class BulkDone(BaseModel):
    matched: int
    runs: list[str] = Field(description="The runs that were acted on, or in a dry run would be")
    dry_run: bool
    next_cursor: str | None = Field(description="Send this as cursor to continue with the remaining runs")


@routes.add("POST", "/runs/retry", "operator", 202)
def retry_runs(request: Request, body: Bulk) -> BulkDone:
    """Retry the runs that match: by default, the dead letters."""
    return _in_bulk(request, "retry", body)


@routes.add("POST", "/runs/cancel", "operator", 202)
def cancel_runs(request: Request, body: Bulk) -> BulkDone:
    """Cancel the runs that match: by default, those that wait, retry or run."""
    return _in_bulk(request, "cancel", body)


@routes.add("POST", "/runs/dismiss", "operator", 202)
def dismiss_runs(request: Request, body: Bulk) -> BulkDone:
    """Take the failed runs that match off the dead-letter list."""
    return _in_bulk(request, "dismiss", body)


def _in_bulk(request: Request, action: bulk.Action, body: Bulk) -> BulkDone:
    if not (body.task or body.key or body.state or body.since or body.until):
        raise Invalid(
            "state", "give at least one of task, key, state, since and until, to avoid acting on every run by mistake"
        )
    if body.state and body.state not in bulk.APPLIES_TO[action]:
        raise Invalid("state", f"must be one of {', '.join(bulk.APPLIES_TO[action])}")
    states = (body.state,) if body.state else bulk.USUAL_STATES[action]
    done = bulk.act_on_each(
        request.engine,
        request.actor,
        action,
        queries.RunFilter(body.task, states, body.since, body.until, key=body.key),
        limit=body.limit,
        per_second=body.per_second,
        dry_run=body.dry_run,
        position=_position(body.cursor) if body.cursor else None,
        reason=body.reason,
    )
    position = f"{done.position.after} {done.position.not_before.isoformat()}" if done.position else None
    return BulkDone(matched=done.matched, runs=done.run_ids, dry_run=body.dry_run, next_cursor=cursor_of(position))


def _position(cursor: str) -> bulk.Position:
    after, _, instant = cursor.partition(" ")
    try:
        not_before: datetime = parse_instant(instant)
    except ValueError:
        raise Invalid("cursor", "is not a cursor that this route gave") from None
    return bulk.Position(after, not_before)
