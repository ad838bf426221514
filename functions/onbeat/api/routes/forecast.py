"""The route for the conflict forecast."""

from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Cursor, Request, Routes, cursor_of
from onbeat.api.routes.tasks import Label, labels_in
from onbeat.engine.core import task_queries
from onbeat.engine.core.reader import Reader
from onbeat.engine.forecast import on_request
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.document import Document
from onbeat.model.names import Name, Search
from onbeat.model.task import StoredTask
from onbeat.rules.forecast import picture
from onbeat.rules.forecast.profile import Basis
from onbeat.rules.forecast.queues import Outcome, Predicted
from onbeat.rules.forecast.report import ForecastConflict
from onbeat.rules.schedule.cron.zone import SECOND, to_datetime

MAX_BARS = 10_000
MAX_BARS_PER_LANE = 500

routes = Routes()


class ForecastQuery(Document):
    hours: float = Field(24, ge=0.01, le=on_request.MAX_HOURS)
    task: tuple[Name, ...] = Field((), description="Show only these tasks")
    label: tuple[Label, ...] = Field((), description="Only tasks with all these labels: name=value, or a name alone")
    prefix: Name | None = Field(None, description="Only tasks whose names start with this")
    search: Search | None = Field(None, description="Only tasks whose names or descriptions hold this, in any case")
    internal: bool | None = Field(None, description="Only plugins' internal steps, or only the other tasks")
    conflicting: bool = Field(False, description="Show only the tasks that are in a conflict on the timeline")
    limit: int = Field(50, ge=0, le=500, description="How many lanes")
    cursor: Cursor | None = Field(None, description="The next_cursor of the previous page of the timeline")


class LoadStep(BaseModel):
    at: datetime
    runs: int = Field(description="How many runs come due in this step")
    running: int = Field(description="The most runs that are running at once")
    waiting: int = Field(description="The most runs that are waiting at once")


class ForecastRun(BaseModel):
    fire_at: datetime
    start: datetime | None = Field(description="When the run starts, or null if it never does")
    end: datetime
    runs: int = Field(description="How many runs this entry stands for. It is above 1 if the task has too many to list")
    waits_for: str | None = Field(description="Such as mutex:billing-db")
    outcome: Outcome
    breaches_sla: bool


class ForecastLane(BaseModel):
    task: str
    duration_seconds: float
    duration_from: Basis
    run_count: int
    runs: list[ForecastRun]


class ForecastView(BaseModel):
    since: datetime
    until: datetime
    step_seconds: int = Field(description="The length of each step of load")
    load: list[LoadStep] = Field(description="The load of the whole tenant. The filters do not apply to it")
    conflicts: list[ForecastConflict] = Field(
        description=f"The {on_request.MAX_CONFLICTS} worst conflicts, earliest first"
    )
    conflict_count: int
    timeline: list[ForecastLane] = Field(
        description="One row (a lane) for each task that has a run in the period, sorted by name"
    )
    next_cursor: str | None
    revisions: dict[str, int] = Field(description="Those of the tasks that the suggestions change, for If-Match")
    tenant_version: str = Field(description="For If-Match, with a suggestion that changes the tenant")
    notes: list[str] = Field(description="What the forecast had to assume or leave out")


@routes.add("GET", "/forecast", "viewer")
def get_forecast(request: Request, query: ForecastQuery) -> ForecastView:
    """Predict the coming runs and their conflicts, each with a suggestion.

    The filters choose which tasks' conflicts and lanes are shown. Every task takes part in the prediction.
    """
    engine, now = request.engine, request.engine.clock.now()
    for name in query.task:
        task_queries.require_task(Reader(engine.store), request.tenant, name)
    labelled, prefix = task_queries.TaskFilter(labels_in(query.label), search=query.search or ""), query.prefix or ""
    revisions, tenant_version = {}, require_tenant(Reader(engine.store), request.tenant).version

    def wanted(task: StoredTask) -> bool:
        revisions[task.name] = task.revision
        named = task.name.startswith(prefix) and (not query.task or task.name in query.task)
        named = named and query.internal in (None, task.is_plugin_step)
        return named and (not (query.label or query.search) or labelled.keeps(task, now))

    made = on_request.forecast(engine, request.tenant, timedelta(hours=query.hours), wanted)
    lanes, after = _lanes(made, query)
    return ForecastView(
        since=to_datetime(made.scene.now),
        until=to_datetime(made.scene.until),
        step_seconds=picture.step_for(made.scene) // SECOND,
        load=[
            LoadStep(at=to_datetime(step.at), runs=step.due, running=step.running, waiting=step.waiting)
            for step in picture.load_of(made.scene, made.prediction)
        ],
        conflicts=made.conflicts,
        conflict_count=made.conflict_count,
        timeline=lanes,
        next_cursor=cursor_of(after),
        revisions={
            change.task: revisions[change.task] for each in made.conflicts for change in each.changes if change.task
        },
        tenant_version=tenant_version,
        notes=made.notes,
    )


def _lanes(made: on_request.Forecast, query: ForecastQuery) -> tuple[list[ForecastLane], str | None]:
    names = sorted({name for c in made.conflicts for name in c.tasks}) if query.conflicting else made.chosen
    page: dict[str, list[Predicted]] = {}
    more = False
    for name in names:
        if name > (query.cursor or "") and (runs := [r for r in made.prediction[name] if r.due <= made.scene.until]):
            if more := len(page) == query.limit:
                break
            page[name] = runs
    bars = min(MAX_BARS // (len(page) or 1), MAX_BARS_PER_LANE)
    return [_lane(runs, bars) for runs in page.values()], max(page, default=None) if more else None


def _lane(runs: list[Predicted], bars: int) -> ForecastLane:
    profile = runs[0].profile
    return ForecastLane(
        task=profile.name,
        duration_seconds=profile.duration.usual / SECOND,
        duration_from=profile.duration.basis,
        run_count=len(runs),
        runs=[
            ForecastRun(
                fire_at=to_datetime(bar.due),
                start=to_datetime(bar.start) if bar.start else None,
                end=to_datetime(bar.end),
                runs=bar.runs,
                waits_for=bar.waits_for,
                outcome=bar.outcome,
                breaches_sla=bar.breaches,
            )
            for bar in picture.bars_of(runs, bars)
        ],
    )
