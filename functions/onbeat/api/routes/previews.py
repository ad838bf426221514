"""Routes that show what a task, an edit or a trigger would do, and change nothing."""

import itertools
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field, JsonValue

from onbeat.api.http.routing import Request, Routes
from onbeat.api.routes.tasks import Patching, TaskPatch, Triggering
from onbeat.api.routes.views import describe
from onbeat.engine.core import task_queries
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.forecast import on_register
from onbeat.engine.operations import previews
from onbeat.engine.tasks import validation
from onbeat.model.document import Document
from onbeat.model.names import Name
from onbeat.model.task import Task
from onbeat.model.time import Instant
from onbeat.rules.edits import Edit
from onbeat.rules.forecast.report import ForecastConflict
from onbeat.rules.schedule.timetable import MOMENT, Timetable

routes = Routes()


class DryRunQuery(Document):
    after: Instant | None = Field(None, description="By default, now")
    count: int = Field(5, ge=1, le=500)


class CallPreview(BaseModel, from_attributes=True):
    """A call as it would be made, with secrets redacted."""

    kind: str
    to: str = Field(description="The URL, the ARNs, the job or the command")
    method: str | None
    headers: dict[str, str] | None
    body: str | None = Field(description="A request's body, or the payload that another kind of target gets")
    missing: list[str] = Field(description="Paths that have no value here, and are shown as written")
    error: str | None = Field(description="Why the call could not be made")


class DryRun(BaseModel):
    description: str
    next: list[datetime]
    conflicts: list[ForecastConflict]
    warnings: list[str]
    request: CallPreview | None = Field(
        description="The call of the next slot, or of a manual run. null with no target"
    )


# So that an editor can preview a trigger before the rest is written.
_STAND_INS: dict[str, JsonValue] = {"name": "dry-run", "target": {"url": "https://example.com/"}}


@routes.add("POST", "/tasks/dry-run", "viewer", reads=Task)
def dry_run_task(request: Request, query: DryRunQuery) -> DryRun:
    """Check a task and show when it would fire. Nothing is stored, and `name` and `target` may be left out."""
    return _dry_run(request, query, _STAND_INS | request.json, with_call="target" in request.json)


class PatchQuery(DryRunQuery, Patching):
    pass


@routes.add("POST", "/tasks/{id}/dry-run", "viewer", reads=TaskPatch)
def dry_run_patch(request: Request, id: Name, query: PatchQuery) -> DryRun:
    """Check a patch, and show when the task would then fire. Nothing is stored."""
    stored = task_queries.require_task(Reader(request.engine.store), request.tenant, id)
    return _dry_run(request, query, Edit(stored.document, request.json, query.replace), with_call=True)


def _dry_run(request: Request, query: DryRunQuery, given: dict[str, Any] | Edit, *, with_call: bool) -> DryRun:
    after, written = query.after or request.engine.clock.now(), given.document if isinstance(given, Edit) else given
    (proposal,) = raise_first(validation.review_each(request.engine, request.tenant, [given], after))
    draft = proposal.as_stored(request.tenant, after)
    firings = list(itertools.islice(Timetable(draft).starting_at(after + MOMENT), query.count))
    slot = firings[0].slot if firings else None
    # As they were sent, since the draft has stored values in place of each [redacted].
    sent = draft.but(document=draft.document | {part: written.get(part) or {} for part in ("target", "params")})
    call = previews.preview(request.engine, sent, slot or after, slot=slot) if with_call else None
    foreseen = on_register.foresee(request.engine, request.tenant, [proposal], after)
    return DryRun(
        description=describe(draft),
        next=[firing.fire_at for firing in firings],
        conflicts=foreseen.conflicts,
        warnings=proposal.warnings + foreseen.caveats.get(draft.name, []),
        request=CallPreview.model_validate(call) if call else None,
    )


class Previewed(CallPreview):
    warnings: list[str]


@routes.add("POST", "/tasks/{id}/preview", "viewer")
def preview_task(request: Request, id: Name, body: Triggering) -> Previewed:
    """Show the call that the same request to `trigger` would make. Nothing is stored or sent."""
    engine = request.engine
    stored, now = task_queries.require_task(Reader(engine.store), request.tenant, id), engine.clock.now()
    call = previews.preview(engine, stored, body.as_of or now, body.params, body.key)
    warnings = validation.secret_warnings(engine, request.tenant, stored.spec)
    paused = ["The task is paused, so it runs only if the run is forced."] * (stored.paused(now) and not body.force)
    return Previewed(**dict(CallPreview.model_validate(call)), warnings=warnings + paused)
