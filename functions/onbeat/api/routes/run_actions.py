"""Routes that retry, cancel and dismiss runs, singly and in bulk."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, StrictBool, StrictInt

from onbeat.api.http.routing import Answer, Cursor, Request, Routes, cursor_of
from onbeat.api.routes.runs import RunId, Searching
from onbeat.api.routes.views import RunView, run_view
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.operations import bulk, run_commands
from onbeat.engine.runs import queries
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.names import KeyValue, Note
from onbeat.model.run import Run
from onbeat.model.time import parse_instant

Generation = Annotated[StrictInt, Field(ge=1, le=10**9)]

routes = Routes()


class Seen(Document):
    generation: Generation | None = Field(None, description="409 if the run has been reopened since this generation")


def _act(request: Request, id: str, seen: Seen, action: Callable[[Transaction], Run]) -> RunView:
    def step(txn: Transaction) -> Run:
        run_commands.check_generation(txn, request.tenant, id, seen.generation)
        return action(txn)

    return run_view(request.engine, transact(request.engine, step))


@routes.add("POST", "/runs/{id}/retry", "operator", 202)
def retry_run(request: Request, id: RunId, body: Seen) -> Answer[RunView]:
    """Reopen a final run as a new generation, with the task as it now stands."""
    run = _act(request, id, body, lambda txn: run_commands.retry(txn, request.actor, id))
    return Answer(run, headers={"Location": f"/runs/{run.id}"})


class Cancelling(Seen):
    reason: Note | None = None


@routes.add("POST", "/runs/{id}/cancel", "operator", 202)
def cancel_run(request: Request, id: RunId, body: Cancelling) -> RunView:
    """Cancel a run. A run in the state `running` keeps that state until its worker has stopped the call."""
    return _act(request, id, body, lambda txn: run_commands.cancel(txn, request.actor, id, body.reason))


@routes.add("POST", "/runs/{id}/dismiss", "operator", 202)
def dismiss_run(request: Request, id: RunId, body: Seen) -> RunView:
    """Take a failed run off the dead-letter list."""
    return _act(request, id, body, lambda txn: run_commands.dismiss(txn, request.actor, id))


class Bulk(Searching):
    ids: list[RunId] | None = Field(
        None, max_length=bulk.MAX_IDS, description="Act on these runs and no others. Of the filters, it takes state"
    )
    generations: dict[RunId, Generation] = Field(
        default_factory=dict,
        max_length=bulk.MAX_IDS,
        description="With ids: a run that has been reopened since this generation is passed over",
    )
    key: KeyValue | None = Field(None, description="Only the runs that have this key")
    dry_run: StrictBool = False
    per_second: float | None = Field(
        None, ge=0.01, le=10_000, description="How many runs to act on each second. The default is all at once"
    )
    limit: Annotated[StrictInt, Field(ge=1, le=bulk.MAX_RUNS)] = bulk.MAX_RUNS
    cursor: Cursor | None = None
    reason: Note | None = None


class PassedOver(BaseModel):
    id: str
    reason: str


class BulkDone(BaseModel):
    matched: int
    runs: list[str] = Field(description="The runs that were acted on, or in a dry run would be")
    generations: dict[str, int] = Field(description="The generation at which each of those was found")
    passed_over: list[PassedOver] = Field(description="The other runs that matched, or were named")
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


def _wanted(action: bulk.Action, body: Bulk) -> queries.RunFilter | bulk.Named:
    filters = [name for name in ("task", "search", "key", "since", "until") if getattr(body, name)]
    if body.state and body.state not in bulk.APPLIES_TO[action]:
        raise Invalid("state", f"must be one of {', '.join(bulk.APPLIES_TO[action])}")
    if not body.generations.keys() <= set(body.ids or ()):
        raise Invalid("generations", "names a run that is not in ids")
    if body.ids is not None:
        if filters:
            raise Invalid(filters[0], "cannot be given with ids")
        return bulk.Named(body.ids, body.generations, (body.state,) if body.state else bulk.NAMED_STATES[action])
    if not (filters or body.state):
        raise Invalid(
            "state",
            "give ids, or at least one of task, key, state, since and until, to avoid acting on every run by mistake",
        )
    states = (body.state,) if body.state else bulk.USUAL_STATES[action]
    return queries.RunFilter(body.task, states, body.since, body.until, key=body.key, search=body.search or "")


def _in_bulk(request: Request, action: bulk.Action, body: Bulk) -> BulkDone:
    done = bulk.act_on_each(
        request.engine,
        request.actor,
        action,
        _wanted(action, body),
        limit=body.limit,
        per_second=body.per_second,
        dry_run=body.dry_run,
        position=_position(body.cursor) if body.cursor else None,
        reason=body.reason,
    )
    position = f"{done.position.after} {done.position.not_before.isoformat()}" if done.position else None
    return BulkDone(
        matched=done.matched,
        runs=done.run_ids,
        generations=done.generations,
        passed_over=[PassedOver(id=run_id, reason=reason) for run_id, reason in done.passed_over.items()],
        dry_run=body.dry_run,
        next_cursor=cursor_of(position),
    )


def _position(cursor: str) -> bulk.Position:
    after, _, instant = cursor.partition(" ")
    try:
        not_before: datetime = parse_instant(instant)
    except ValueError:
        raise Invalid("cursor", "is not a cursor that this route gave") from None
    return bulk.Position(after, not_before)
