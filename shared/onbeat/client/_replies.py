"""The API's replies as typed objects. A field that a newer server adds is ignored."""

from dataclasses import dataclass, fields
from datetime import datetime
from functools import cache
from typing import Any, Literal, TypeVar, cast

from onbeat.client._errors import ClientError

RunState = Literal[
    "scheduled", "waiting", "running", "retrying", "succeeded", "failed", "cancelled", "skipped", "missed"
]

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Attempt:
    generation: int
    number: int
    started_at: datetime
    finished_at: datetime | None
    outcome: str | None
    # The HTTP status of the target's reply.
    status: int | None
    error: str | None
    fence: int
    owner: str
    waited_for: str | None


@dataclass(frozen=True, kw_only=True)
class Progress:
    done: int
    failed: int
    total: int | None


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    tenant: str
    task: str
    triggered_by: str
    state: RunState
    reason: str | None
    slot: datetime | None
    slots: int
    as_of: datetime
    key: str | None
    fire_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    next_attempt_at: datetime | None
    generation: int
    attempt: int
    attempts: tuple[Attempt, ...]
    idempotency_key: str
    trace_id: str
    params: dict[str, Any] | None
    parent: str | None
    upstream: dict[str, str] | None
    progress: Progress | None
    result: Any
    error: str | None
    breaches: tuple[str, ...]
    dismissed: bool

    @property
    def final(self) -> bool:
        return self.state not in ("scheduled", "waiting", "running", "retrying")


@dataclass(frozen=True, kw_only=True)
class Pause:
    by: str
    reason: str | None
    until: datetime | None


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    tenant: str
    revision: int
    created_at: datetime
    updated_at: datetime
    state: Literal["active", "paused"]
    pause: Pause | None
    # The trigger, in English.
    schedule: str
    next_run_at: datetime | None
    finished: bool
    last_run: Run | None
    warnings: tuple[str, ...]
    # The task as `apply` takes it, with its defaults filled in and its secret values redacted.
    document: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Applied:
    name: str
    change: Literal["create", "update", "none"]
    # The fields that differ.
    changed: tuple[str, ...]
    before: dict[str, Any] | None
    after: dict[str, Any]
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Backfilled:
    slots: int
    # The ids of the runs, for the slots that had not run.
    runs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Published:
    id: str
    # The ids of the runs, one for each task whose pattern matches.
    runs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class LogLine:
    position: str
    at: datetime
    level: str
    source: str
    attempt: int | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Alert:
    id: str
    tenant: str
    kind: str
    subject: str
    state: str
    task: str | None
    labels: dict[str, str]
    message: str
    link: str
    runbook: str
    fired_at: datetime
    resolved_at: datetime | None
    acknowledged_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Page:
    items: list[Any]
    next_cursor: str | None


_STATUS = {"id", *(field.name for field in fields(Task))} - {"name"}


def parse(kind: type[T], reply: Any) -> T:
    if kind is Task and isinstance(reply, dict):
        reply = reply | {"document": {name: value for name, value in reply.items() if name not in _STATUS}}
    try:
        parsed: T = _adapter(cast(type, kind)).validate_python(reply)
    except ValueError as error:
        raise ClientError(f"The server's reply is not a {kind.__name__}; is it Onbeat's URL?") from error
    return parsed


@cache
def _adapter(kind: type) -> Any:
    # The command line uses this package without these classes, and pydantic would slow its every start.
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
