"""Routes for publishing events and trying patterns."""

import uuid
from typing import Annotated

from pydantic import BaseModel, Field, JsonValue

from onbeat.api.http.routing import Request, Routes
from onbeat.engine.events.intake import Arrival, receive_one
from onbeat.model.document import Document
from onbeat.model.errors import Invalid, TooLarge
from onbeat.model.event import MAX_EVENT_BYTES, Event, is_reserved_source
from onbeat.model.time import Instant
from onbeat.rules.patterns import compile_pattern

routes = Routes()

_Text = Annotated[str, Field(min_length=1, max_length=256)]


class Publishing(Document):
    source: _Text
    detail_type: _Text = Field(alias="detail-type")
    detail: dict[str, JsonValue] = Field(default_factory=dict)
    id: _Text | None = Field(None, description="A repeat of an event's source and id starts no further runs")
    time: Instant | None = None
    resources: tuple[Annotated[str, Field(max_length=2048)], ...] = Field((), max_length=100)


class Published(BaseModel):
    id: str
    runs: list[str] = Field(description="The ids of the runs, one for each task whose pattern matches")


@routes.add("POST", "/events", "operator", 202)
def publish_event(request: Request, body: Publishing) -> Published:
    """Publish an event to the tenant's tasks."""
    _check_size(request, MAX_EVENT_BYTES)
    if is_reserved_source(body.source):
        raise Invalid("source", "is reserved: onbeat and aws.* cannot be published")
    identity = body.id or str(uuid.UUID(request.origin.nonce) if request.origin else uuid.uuid4())
    event = Event(
        id=identity,
        source=body.source,
        detail_type=body.detail_type,
        time=body.time or request.engine.clock.now(),
        resources=body.resources,
        detail=body.detail,
    )
    arrival = Arrival(request.tenant, event, actor=request.actor, undated=body.time is None, trace=request.actor.trace)
    runs = receive_one(request.engine, arrival)
    return Published(id=identity, runs=runs)


class Trial(Document):
    pattern: JsonValue
    event: dict[str, JsonValue]


class PatternMatch(BaseModel):
    matches: bool


@routes.add("POST", "/events/test", "viewer")
def test_pattern(request: Request, body: Trial) -> PatternMatch:
    """Say whether a pattern matches an event."""
    pattern = compile_pattern(body.pattern)
    # With room for the pattern.
    _check_size(request, MAX_EVENT_BYTES + 16_384)
    return PatternMatch(matches=pattern.matches(body.event))


def _check_size(request: Request, limit: int) -> None:
    if len(request.data) > limit:
        raise TooLarge("body", f"is {len(request.data)} bytes; the limit for an event is {MAX_EVENT_BYTES}")
