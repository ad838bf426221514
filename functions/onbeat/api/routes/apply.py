"""The route that registers many tasks at once."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, JsonValue, StrictBool

from onbeat.api.http.routing import Items, Request, Routes
from onbeat.api.routes.throttles import put_for_jobs_too
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.forecast import on_register
from onbeat.engine.tasks import register, validation
from onbeat.engine.tasks.throttles import check_room
from onbeat.model.document import MAX_FAULTS, Document, validate
from onbeat.model.errors import Fault, Forbidden, Invalid, OnbeatError
from onbeat.model.names import Name
from onbeat.model.throttle import MAX_THROTTLES, NamedThrottle, Rate
from onbeat.rules.safety.redaction import redact_task

MAX_APPLIED_TASKS = 500

routes = Routes()


class Apply(Document):
    tasks: list[JsonValue] = Field(max_length=MAX_APPLIED_TASKS, description="Tasks, as POST /tasks takes them")
    throttles: dict[Name, Rate] = Field(
        default_factory=dict, max_length=MAX_THROTTLES, description="Named throttles to create or change first"
    )
    dry_run: StrictBool = False


class Applied(BaseModel):
    name: str
    change: validation.Effect
    changed: list[str] = Field(
        description="The fields that differ, including those in which only a secret value differs"
    )
    before: dict[str, Any] | None
    after: dict[str, Any]
    warnings: list[str]


class AppliedThrottle(BaseModel):
    name: str
    change: validation.Effect
    before: Rate | None
    after: Rate


class AppliedPage(Items[Applied]):
    throttles: list[AppliedThrottle]


@routes.add("POST", "/tasks/apply", "admin", reads=Apply, dry_run_access="viewer")
def apply_tasks(request: Request) -> AppliedPage:
    """Register many tasks. All are checked before any is changed.

    This needs the role admin, unless it is a dry run. A dry run by a lesser role does not compare secret values.
    """
    trusted = request.actor.may("admin")
    if not trusted and request.json.get("dry_run") is not True:
        raise Forbidden(f"This request needs the role admin, but the credential has the role {request.actor.role}")
    body = validate(Apply, request.json)
    reviewed = validation.review_each(request.engine, request.tenant, body.tasks, declared=body.throttles)
    faults = [
        Fault(f"tasks[{index}].{field}".rstrip("."), message)
        for index, result in enumerate(reviewed)
        if isinstance(result, OnbeatError)
        for field, message in result.faults
    ]
    if faults:
        raise Invalid(*faults[0], more=faults[1 : 5 * MAX_FAULTS])
    proposals = raise_first(reviewed)
    throttles = _apply_throttles(request, body)
    warnings = {proposal.task.name: proposal.warnings for proposal in proposals}
    if not body.dry_run:
        changing = [proposal for proposal in proposals if proposal.change != "none"]
        stored = raise_first(register.register_each(request.engine, request.actor, changing))
        warnings |= {done.task.name: done.warnings for done in stored}
    foreseen = on_register.foresee(request.engine, request.tenant, proposals)
    applied = [
        Applied(
            name=proposal.task.name,
            change=proposal.change,
            changed=register.changed_fields(proposal.current, proposal) if proposal.current else [],
            before=redact_task(proposal.current.document) if proposal.current else None,
            after=redact_task(proposal.document),
            warnings=warnings[proposal.task.name] + foreseen.of(proposal.task.name),
        )
        for proposal in (proposals if trusted else map(_without_secrets, proposals))
    ]
    return AppliedPage(items=applied, next_cursor=None, throttles=throttles)


def _without_secrets(proposal: validation.Proposal) -> validation.Proposal:
    """Whether a secret differs would confirm a guess at it."""
    current = proposal.current and proposal.current.but(document=redact_task(proposal.current.document))
    return replace(proposal, document=redact_task(proposal.document), current=current)


def _apply_throttles(request: Request, body: Apply) -> list[AppliedThrottle]:
    reader, applied = Reader(request.engine.store), []
    if body.throttles:
        check_room(reader, request.tenant, body.throttles)
    for name, rate in body.throttles.items():
        old = reader.get(NamedThrottle, NamedThrottle.key_of(request.tenant, name))
        change: validation.Effect = "create" if old is None else "none" if old.rate == rate else "update"
        if change != "none" and not body.dry_run:
            put_for_jobs_too(request, name, rate)
        applied.append(AppliedThrottle(name=name, change=change, before=old.rate if old else None, after=rate))
    return applied
