"""Routes for alerts and their runbooks."""

from datetime import datetime
from functools import cache
from importlib.resources import files

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Content, Items, Paging, Request, Routes, items_of
from onbeat.engine.core import actors, alerts
from onbeat.engine.monitoring.health import TenantHealth
from onbeat.model.alert import Alert, AlertKind, AlertState, console_link
from onbeat.model.document import Document
from onbeat.model.names import DEFAULT_TENANT, Name, TenantName
from onbeat.rules import alerting

routes = Routes()


class AlertView(BaseModel):
    id: str
    tenant: str
    kind: AlertKind
    subject: str = Field(description="The task or tenant that the alert is about")
    state: AlertState
    task: str | None = Field(description="The subject, if that is a task")
    labels: dict[str, str] = Field(description="The task's labels when the alert fired")
    message: str = Field(description="What is wrong. It is kept up to date while the alert is open")
    link: str = Field(description="A link to the console's page for the task, or for alerts")
    runbook: str = Field(description="A link to the runbook, which can be read without a key")
    fired_at: datetime
    resolved_at: datetime | None
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    acknowledged_by_name: str | None


class AlertQuery(Paging):
    state: AlertState | None = Field(None, description="An acknowledged alert is open until it resolves")
    kind: AlertKind | None = None


@routes.add("GET", "/alerts", "viewer")
def list_alerts(request: Request, query: AlertQuery) -> Items[AlertView]:
    """List alerts, newest first."""
    page = alerts.list_alerts(request.engine, request.tenant, query.state, query.kind, query.limit, query.cursor)
    return items_of(page, alert_views(request, page.items))


@routes.add("POST", "/alerts/{id}/ack", "operator")
def acknowledge_alert(request: Request, id: Name) -> AlertView:
    """Acknowledge an alert. It stays open until its cause has gone."""
    return alert_views(request, [alerts.acknowledge(request.engine, request.actor, id)])[0]


class RunbookQuery(Document, extra="ignore"):
    task: Name | None = Field(None, description="The task to name in the commands, and to link to")
    tenant: TenantName = DEFAULT_TENANT


@routes.add("GET", "/runbooks/{kind}", "anyone")
def get_runbook(request: Request, kind: AlertKind, query: RunbookQuery) -> Content:
    """Get the runbook that says what to do about an alert of this kind."""
    text, url, tenant = _runbooks()[kind], request.engine.settings.public_url, query.tenant
    if task := query.task:
        pages = {
            "The task, and why each slot did or did not run": console_link(url, tenant, f"/tasks/{task}"),
            "Its runs": console_link(url, tenant, "/runs", task=task),
            "Its dead letters": console_link(url, tenant, "/dead-letters", task=task),
            "Its revisions": console_link(url, tenant, f"/tasks/{task}/revisions"),
        }
        text = text.replace("task in `subject`", "task `TASK`").replace("TASK", task).rstrip() + "\n\n"
        text += "".join(f"- {title}: {link}\n" for title, link in pages.items())
    # As plain text, which every browser shows. Some save Markdown to a file instead.
    return Content(text, "text/plain; charset=utf-8")


@cache
def _runbooks() -> dict[str, str]:
    sections = files("onbeat.model").joinpath("runbooks.md").read_text("utf-8").split("\n## ")[1:]
    return {section.partition("\n")[0]: f"# {section}" for section in sections}


def alert_views(request: Request, found: list[Alert]) -> list[AlertView]:
    engine, views = request.engine, []
    names = actors.names_of(engine, (alert.acknowledged_by for alert in found))
    for alert in found:
        if alert.kind == "dead_letters" and alert.state == "open":
            # The list may have changed since the monitor's last check, and the operator sees both at once.
            count = TenantHealth(engine, alert.tenant, engine.clock.now()).dead_letters()
            alert = alert.but(message=alerting.dead_letters(count).message)
        views.append(
            AlertView(**alert.shown(engine.settings.public_url), acknowledged_by_name=names.get(alert.acknowledged_by))
        )
    return views
