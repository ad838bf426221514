"""The route that serves the console's first page."""

from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Request, Routes
from onbeat.api.routes.alerts import AlertView, alert_views
from onbeat.api.routes.tenants import Health, health_of
from onbeat.api.routes.views import RunView, run_views
from onbeat.engine.core import alerts
from onbeat.engine.core.reader import Reader
from onbeat.engine.monitoring import overview
from onbeat.engine.monitoring.reports import ReportRequest, sla_report
from onbeat.engine.tenants.tenants import read_flags, require_tenant
from onbeat.model.document import Document
from onbeat.model.report import SlaReport
from onbeat.model.tenant import Flag
from onbeat.model.time import EPOCH, Duration, duration_between

SHOWN = 5
WORST_TASKS = 8
# With more runs than this that are not counted yet, the report ends where counting has got to.
MAX_UNCOUNTED = 2000
# As shares of `grace`, which is 5 s on one machine and 30 s on AWS, where each request is paid for.
REFRESH, REFRESH_REPORT = 0.6, 4

routes = Routes()


class OverviewQuery(Document):
    report: bool = Field(True, description="Whether to include the report, which changes slowly and costs the most")
    lists: bool = Field(True, description="Whether to fill in alerts, dead_letters and late")
    period: Annotated[Duration, duration_between("1m", "400d")] = timedelta(days=1)
    bucket: Annotated[Duration, duration_between("1m", "400d")] = timedelta(hours=1)


class Overview(BaseModel):
    health: Health
    flags_off: list[Flag]
    stopped: list[str] = Field(description="Why the scheduler is not working, as /ready gives it")
    alerts: list[AlertView] = Field(description=f"The {SHOWN} newest that are open")
    dead_letters: list[RunView] = Field(description=f"The {SHOWN} that failed last")
    late: list[RunView] = Field(description=f"Up to {SHOWN} runs that are late or held up, the worst first")
    late_complete: bool = Field(
        description=f"False if only the {overview.MAX_EXAMINED} oldest runs in progress were seen"
    )
    report: SlaReport | None = Field(description=f"Of whole buckets up to now, with the worst {WORST_TASKS} tasks")
    requests_per_minute: int | None = Field(
        description="The tenant's quota, if this credential's requests count for it"
    )
    refresh_seconds: float = Field(description="How long a page that stays open should wait before it asks again")
    refresh_report_seconds: float


@routes.add("GET", "/overview", "viewer")
def get_overview(request: Request, query: OverviewQuery) -> Overview:
    """Get a tenant's counts, open alerts, late runs, latest dead letters and report, in one request."""
    engine, tenant = request.engine, request.tenant
    health, report, most = health_of(engine, tenant), None, SHOWN * query.lists
    late = overview.behind(engine, tenant, most) if most else overview.Behind([], complete=False)
    opened = alerts.list_alerts(engine, tenant, "open", None, most, None).items if most and health.open_alerts else []
    failed = overview.latest_dead_letters(engine, tenant, min(health.dead_letters, most))
    limits = require_tenant(Reader(engine.store), tenant).limits
    if query.report:
        since = max(engine.clock.now() - query.period, EPOCH)
        since -= (since - EPOCH) % query.bucket
        report = sla_report(engine, tenant, ReportRequest(since, None, None, query.bucket, WORST_TASKS, MAX_UNCOUNTED))
    return Overview(
        health=health,
        flags_off=list(read_flags(engine).off),
        stopped=[trouble.cause for trouble in engine.health.troubles() if trouble.stops],
        alerts=alert_views(request, opened),
        dead_letters=run_views(engine, failed),
        late=run_views(engine, late.runs, {}),
        late_complete=late.complete,
        report=report,
        requests_per_minute=None if request.actor.may("platform") else limits.requests_per_minute,
        refresh_seconds=engine.settings.grace.total_seconds() * REFRESH,
        refresh_report_seconds=engine.settings.grace.total_seconds() * REFRESH_REPORT,
    )
