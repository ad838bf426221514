"""Routes for a task's past: its revisions, and what became of its slots."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, JsonValue, StrictInt

from onbeat.api.http.conditions import if_match
from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.api.routes.tasks import shown_task
from onbeat.api.routes.views import RunView, TaskView, run_view
from onbeat.engine.core import actors
from onbeat.engine.core.paging import page_of
from onbeat.engine.monitoring import explanation
from onbeat.engine.operations import revisions
from onbeat.model.document import Document
from onbeat.model.names import Name
from onbeat.model.task_history import Action
from onbeat.model.time import Instant

routes = Routes()


class ChangeView(BaseModel, from_attributes=True):
    field: str = Field(description="A path, such as trigger.cron")
    before: JsonValue
    after: JsonValue


class RevisionView(BaseModel):
    revision: int
    at: datetime
    action: Action
    actor: str | None = Field(description="null if that is not on record, as for a change by an older release")
    actor_name: str | None
    restored: int | None = Field(description="For a rollback, the revision that it went back to")
    changes: list[ChangeView] = Field(description="With secrets redacted")


@routes.add("GET", "/tasks/{id}/revisions", "viewer")
def list_revisions(request: Request, id: Name, query: Paging) -> Items[RevisionView]:
    """List the last 100 revisions of a task, newest first. The task may have been deleted."""
    found = (
        (f"{each.change.revision:012}", each) for each in revisions.kept_versions(request.engine, request.tenant, id)
    )
    page = page_of((each for each in found if not query.cursor or each[0] < query.cursor), query.limit)
    names = actors.names_of(request.engine, (each.change.actor for each in page.items))
    views = [
        RevisionView(
            **dict(each.change),
            actor_name=names.get(each.change.actor),
            changes=[ChangeView.model_validate(change) for change in revisions.changes_in(each)],
        )
        for each in page.items
    ]
    return items_of(page, views)


class Rollback(Document):
    revision: Annotated[StrictInt, Field(ge=1, lt=10**12)]


@routes.add("POST", "/tasks/{id}/rollback", "admin", 200, 201)
def roll_back_task(request: Request, id: Name, body: Rollback) -> Answer[TaskView]:
    """Make a task as a revision left it, in a new revision. A deleted task is created again (201)."""
    done = revisions.roll_back(request.engine, request.actor, id, body.revision, if_match(request))
    return shown_task(request, done.task, done.warnings, 201 if done.change == "create" else 200)


class ExplainQuery(Document):
    at: Instant | None = Field(None, description="By default, now")


class Explained(BaseModel):
    at: datetime = Field(description="The slot, or the time that was asked about if there is none")
    outcome: explanation.Outcome = Field(description="The state of the slot's run, or why it has none")
    reason: str
    run: RunView | None


@routes.add("GET", "/tasks/{id}/explain", "viewer")
def explain_slot(request: Request, id: Name, query: ExplainQuery) -> Explained:
    """Say what became of the last slot at or before a time, and why, by the task as it then stood."""
    at, outcome, reason, run = explanation.explain(
        request.engine, request.tenant, id, query.at or request.engine.clock.now()
    )
    return Explained(at=at, outcome=outcome, reason=reason, run=run and run_view(request.engine, run))
