"""The route for SLA reports."""

from typing import Annotated

from pydantic import Field

from onbeat.api.http.routing import Request, Routes
from onbeat.engine.monitoring.reports import ReportRequest, sla_report
from onbeat.model.document import Document
from onbeat.model.names import Name
from onbeat.model.report import SlaReport
from onbeat.model.time import Duration, Instant, duration_between

routes = Routes()


class ReportQuery(Document):
    since: Instant | None = Field(
        None, description="The earliest slot or request time to count. The default is a day before until"
    )
    until: Instant | None = Field(None, description="The latest slot or request time to count. The default is now")
    task: Name | None = None
    bucket: Annotated[Duration, duration_between("1s", "3650d")] | None = Field(
        None, description="The length of each bucket of the series. The default gives up to about 100 buckets"
    )
    limit: int = Field(1000, ge=0, le=5000, description="How many tasks to list")


@routes.add("GET", "/reports/sla", "viewer")
def get_sla_report(request: Request, query: ReportQuery) -> SlaReport:
    """On-time and success rates and lateness: in all, by task and over time."""
    asked = ReportRequest(query.since, query.until, query.task, query.bucket, query.limit)
    return sla_report(request.engine, request.tenant, asked)
