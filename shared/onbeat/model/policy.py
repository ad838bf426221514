"""The part of a task that has defaults: how it is timed out, retried and queued."""

from importlib.resources import files
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, StrictInt, TypeAdapter

from onbeat.model.document import Document, is_none
from onbeat.model.names import Name
from onbeat.model.time import Duration, duration_between
from onbeat.model.trigger import TimeOfDay

PACKAGED: dict[str, Any] = yaml.safe_load(files("onbeat.model").joinpath("default_policy.yaml").read_text("utf-8"))
_DEFAULTS = PACKAGED["defaults"]

MAX_ATTEMPTS = 100

MAX_PRIORITY = 1000

Overlap = Literal["skip", "queue", "replace", "allow"]
Misfire = Literal["latest", "all", "skip"]


def _packaged(value: Any, description: str) -> Any:
    return Field(value, validate_default=True, description=description)


class Retry(Document):
    max_attempts: Annotated[StrictInt, Field(ge=1, le=MAX_ATTEMPTS)] = _packaged(
        _DEFAULTS["retry"]["max_attempts"], "The most attempts that a run makes, including the first"
    )
    backoff: Annotated[Duration, duration_between("0s", "7d")] = _packaged(
        _DEFAULTS["retry"]["backoff"], "The wait before the second attempt; it doubles for each one after"
    )
    max_backoff: Annotated[Duration, duration_between("0s", "7d")] = _packaged(
        _DEFAULTS["retry"]["max_backoff"], "The longest wait between two attempts"
    )


class Sla(Document):
    name: Name | None = Field(None, alias="class", description="The SLA class that the deadlines come from")
    start_within: Annotated[Duration, duration_between("1s", "30d")] = _packaged(
        _DEFAULTS["sla"]["start_within"], "How soon after fire_at a run must start. Later slots follow misfire"
    )
    finish_within: Annotated[Duration, duration_between("1s", "365d")] | None = Field(
        None, description="How soon after fire_at a run must finish"
    )
    finish_by: TimeOfDay | None = Field(
        None,
        description="A run must have finished by the first such time after its as_of, in the trigger's zone",
        exclude_if=is_none,
    )


_InARow = Annotated[StrictInt, Field(ge=1, le=1000)]


class OnFailure(Document):
    """Counts the runs in a row that failed or were missed."""

    alert_after: _InARow | None = Field(None, description="After this many, the alert task_failing fires")
    pause_after: _InARow | None = Field(None, description="After this many, the task is paused and that alert fires")


class Policy(Document):
    timeout: Annotated[Duration, duration_between("100ms", "30d")] = _packaged(
        _DEFAULTS["timeout"], "The time limit for each attempt"
    )
    lease: Annotated[Duration, duration_between("1s", "1d")] = _packaged(
        _DEFAULTS["lease"], "An attempt is lost if it sends no heartbeat for this long"
    )
    jitter: Annotated[Duration, duration_between("0s", "1d")] = _packaged(
        _DEFAULTS["jitter"], "Each run fires up to this long after its slot"
    )
    overlap: Overlap = _packaged(_DEFAULTS["overlap"], "What a run does while an earlier one is in progress")
    misfire: Misfire = _packaged(
        _DEFAULTS["misfire"], "Which slots still run when they are more than sla.start_within late"
    )
    retry: Retry = Retry()
    priority: Annotated[StrictInt, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = _packaged(
        _DEFAULTS["priority"], "Each point puts a waiting run ahead by one minute of waiting"
    )
    max_wait: Annotated[Duration, duration_between("0s", "30d")] = _packaged(
        _DEFAULTS["max_wait"],
        "How long a run may wait for a pool or an earlier run before it is missed. 0s skips it at once",
    )
    sla: Sla = Field(Sla(), description="Deadlines, or the name of an SLA class")
    on_failure: OnFailure | None = Field(None, description="What follows from failures in a row", exclude_if=is_none)


PACKAGED_SLA_CLASSES = TypeAdapter(dict[str, Sla]).validate_python(PACKAGED["sla_classes"])
