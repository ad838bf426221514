"""Routes that read runs."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from onbeat.api.http.routing import Items, Paging, Request, Routes, items_of
from onbeat.api.routes.views import RunView, forecast_views, run_views
from onbeat.engine.core.reader import Reader
from onbeat.engine.pipelines.instants import followers_of
from onbeat.engine.runs import queries, run_logs, run_times
from onbeat.model.document import Document
from onbeat.model.logs import LogLine
from onbeat.model.names import NAME_PATTERN, KeyValue, Search
from onbeat.model.run import RUN_ID, State
from onbeat.model.time import Instant

RunId = Annotated[str, Field(pattern=f"^{RUN_ID.pattern}$")]

MAX_COUNTED = 20_000

routes = Routes()


def _switch_or_any(value: object) -> object:
    try:
        return value if value == "any" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("must be true, false or any") from None


class Which(Document):
    # Onbeat's own tasks, such as webhooks, have runs too.
    task: Annotated[str, Field(pattern=f"^_?{NAME_PATTERN}$")] | None = None
    state: State | None = None
    since: Instant | None = Field(None, description="Only runs whose slot or request time is at or after this")
    until: Instant | None = None


class Searching(Which):
    search: Search | None = Field(None, description="Only the runs of tasks whose names hold this, in any case")


class RunQuery(Searching, Paging):
    by: Literal["slot", "started", "finished"] = Field(
        "slot", description="The time that orders the list, and that since and until mean. A run without it is left out"
    )
    key: KeyValue | None = Field(None, description="Only the runs that have this key")
    dismissed: Annotated[bool | Literal["any"], BeforeValidator(_switch_or_any)] = Field(
        False, description="List the failed runs that were taken off the dead-letter list. With any, list both kinds"
    )


@routes.add("GET", "/runs", "viewer")
def list_runs(request: Request, query: RunQuery) -> Items[RunView]:
    """List runs, newest first.

    `state=failed` is the dead-letter list. Planned runs are listed only with `state=scheduled`.
    """
    states = (query.state,) if query.state else None
    dismissed = None if query.dismissed == "any" else query.dismissed
    wanted = queries.RunFilter(
        query.task, states, query.since, query.until, dismissed, key=query.key, search=query.search or ""
    )
    if query.by == "slot":
        page = queries.list_runs(request.engine, request.tenant, wanted, query.limit, query.cursor)
    else:
        page = run_times.list_runs(request.engine, request.tenant, wanted, query.by, query.limit, query.cursor)
    return items_of(page, forecast_views(request.engine, page.items))


class FailingTasks(BaseModel):
    tasks: dict[str, int] = Field(description="How many dead letters each task has, the most first")
    complete: bool = Field(description=f"False if only the newest {MAX_COUNTED} dead letters were counted")


@routes.add("GET", "/runs/failing", "viewer")
def list_failing_tasks(request: Request) -> FailingTasks:
    """List the tasks that have runs on the dead-letter list."""
    counts, complete = queries.dead_letters_by_task(request.engine, request.tenant, MAX_COUNTED)
    return FailingTasks(tasks=dict(sorted(counts.items(), key=lambda each: (-each[1], each[0]))), complete=complete)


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
