"""A task as users write it, and as it is stored."""

import json
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from operator import not_
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, StrictBool, StrictInt, ValidationError, model_validator

from onbeat.model.document import Document, is_none, validate
from onbeat.model.errors import Damaged, Invalid, NewerFormat
from onbeat.model.names import KEY_MARK, LabelName, MutexName, Name, Note
from onbeat.model.policy import Policy
from onbeat.model.record import ALONE, KEPT_KEYS, Due, Key, Record, refuse_unknown_fields
from onbeat.model.target import FIELDS_SINCE_FORMAT_2, FORMAT_MARK, KINDS, SECRET_MARK, AgentTarget, JobTarget, Target
from onbeat.model.throttle import Throttling
from onbeat.model.time import Duration, duration_between
from onbeat.model.trigger import Join, Trigger

MAX_PARAMS_BYTES = 32_768
MAX_TASK_BYTES = 131_072
MAX_POOL_UNITS = 5000
# A run takes all its leases in one commit, which holds 100 writes.
MAX_POOLS_PER_KIND = 10
# Lambda allows 15 minutes, and the last of them is kept for recording the outcome.
MAX_AWAITED_TIMEOUT = timedelta(minutes=14)

# Tasks that Onbeat runs for itself, such as webhook deliveries, have names that users' cannot.
INTERNAL_PREFIX = "_"
WEBHOOK_PREFIX = f"{INTERNAL_PREFIX}webhook:"
# How every webhook is delivered, whichever release made it. The 19 waits, of 5 s at first, add up to three days or so.
DELIVERY_POLICY: dict[str, Any] = {
    "retry": {"max_attempts": 20, "backoff": "5s", "max_backoff": "12h"},
    "max_wait": "3d",
    "timeout": "15s",
}
PLAN_QUEUE = "plan"
_FIELDS_SINCE_FORMAT_2 = frozenset(("key", "max_queued", "throttle", "delete_when_finished", "on_failure"))


def _small(params: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if params and (size := len(json.dumps(params, ensure_ascii=False).encode())) > MAX_PARAMS_BYTES:
        raise ValueError(f"is {size} bytes as JSON; the limit is {MAX_PARAMS_BYTES}")
    return params


Params = Annotated[dict[str, JsonValue], AfterValidator(_small)]
Units = Annotated[StrictInt, Field(ge=1, le=MAX_POOL_UNITS)]


class Task(Policy):
    """Only `name` and `target` are required."""

    name: Name = Field(description="The task's id, which is unique within the tenant")
    description: Note | None = None
    trigger: Trigger | None = Field(
        None, description="What starts the task. Without a trigger, it runs only when triggered by hand"
    )
    target: Target
    params: Params = Field(default_factory=dict)
    key: Annotated[str, Field(max_length=256)] | None = Field(
        None,
        description="A path under event or params. Overlap and max_concurrency apply to each of its values by itself",
        exclude_if=is_none,
    )
    mutex: tuple[MutexName, ...] = Field(
        (),
        max_length=MAX_POOLS_PER_KIND,
        description="The mutexes that a run needs. Only one run holds each at a time. {key} stands for the run's key",
    )
    resources: dict[Name, Units] = Field(
        default_factory=dict,
        max_length=MAX_POOLS_PER_KIND,
        description="How many units a run needs from each of the tenant's pools",
    )
    max_concurrency: Units | None = Field(
        None, description="With overlap: allow, the most runs in progress at once. Further runs queue"
    )
    max_queued: Annotated[StrictInt, Field(ge=0, le=10**9)] | None = Field(
        None, description="The most runs of one key that may wait. One more is skipped", exclude_if=is_none
    )
    throttle: Throttling | None = Field(
        None,
        description="The name of a throttle that tasks share, or a rate that is this task's own, for each key",
        exclude_if=is_none,
    )
    expected_duration: Annotated[Duration, duration_between("0s", "30d")] | None = Field(
        None, description="How long the forecast expects a run to take, until the task has a history"
    )
    labels: dict[LabelName, Annotated[str, Field(max_length=256)]] = Field(default_factory=dict, max_length=50)
    managed_by: Name | None = Field(
        None, description="The task's owner. `apply --prune` deletes only the tasks of its own owner"
    )
    delete_when_finished: StrictBool = Field(
        False,
        description="Whether the task is deleted once it has no slot left, and its runs are final",
        exclude_if=not_,
    )
    paused: StrictBool = Field(False, description="Whether the task is created paused. Updates ignore this field")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.max_concurrency and self.overlap != "allow":
            raise Invalid("max_concurrency", "needs overlap: allow; the other policies run one at a time")
        if self.trigger and self.trigger.cancel_on is not None and self.key is None:
            raise Invalid("trigger.cancel_on", "needs key, which says whose runs an event cancels")
        if self.delete_when_finished and not (self.trigger and self.trigger.timed):
            raise Invalid("delete_when_finished", "needs a trigger with cron, every or at; no other task finishes")
        target = self.target
        if target.awaited and target.hosted and target.completion == "reply" and self.timeout > MAX_AWAITED_TIMEOUT:
            way = "fan it out" if self.is_job else "give the target completion: callback"
            raise Invalid("timeout", f"may be at most 14m; for longer work, {way}")
        return self

    @property
    def is_job(self) -> bool:
        return isinstance(self.target, JobTarget)

    @property
    def agent_queue(self) -> str | None:
        return self.target.agent if isinstance(self.target, AgentTarget) else None

    @property
    def parents(self) -> tuple[str, ...]:
        """The tasks that it runs after."""
        return self.trigger.parents if self.trigger else ()

    @property
    def joins(self) -> Join | None:
        return self.trigger.joins if self.trigger else None

    @property
    def zone_name(self) -> str:
        return self.trigger.zone_name if self.trigger else "UTC"

    @property
    def turns(self) -> int | None:
        """How many of its runs may be in progress at once. None is any number."""
        return self.max_concurrency if self.overlap == "allow" else 1


class Pause(Document):
    by: str
    reason: str | None = None
    since: datetime
    until: datetime | None = None

    def covers(self, instant: datetime) -> bool:
        return self.since <= instant and (self.until is None or instant < self.until)

    def in_force(self, now: datetime) -> bool:
        # Not `covers`: a pause made on a machine whose clock is ahead has begun all the same.
        return self.until is None or now < self.until

    def outlasts(self, until: datetime | None) -> bool:
        """Whether it ends later than a pause until that time, where None is until the task is resumed."""
        return until is not None and (self.until is None or self.until > until)


# On a job that is a step of its plugin's own work.
INTERNAL_LABEL = "onbeat/internal"


def task_partition(tenant: str, *, internal: bool = False) -> str:
    return f"{'internal' if internal else 'task'}#{tenant}"


def definition_list(tenant: str) -> str:
    return f"definitions#{tenant}"


def _refuse_newer(document: dict[str, Any], subject: str) -> None:
    """Raises `NewerFormat` if a task's document has a field, or a kind of target, that this release does not know."""
    if isinstance(target := document.get("target"), dict) and target and target.keys().isdisjoint(KINDS):
        raise NewerFormat(f"{subject} has a kind of target from a newer Onbeat; upgrade to read it") from None
    try:
        with suppress(Invalid):
            Task.model_validate(document)
    except ValidationError as error:
        refuse_unknown_fields(error, subject)


def _is_newer(target: dict[str, Any]) -> bool:
    """Whether a reader of format 1 would refuse the target, or send its templates as they are written."""
    text = json.dumps(target["input"]) if target.get("input") else ""
    return not FIELDS_SINCE_FORMAT_2.isdisjoint(target) or any(
        f'{{"{mark}": ' in text for mark in (FORMAT_MARK, SECRET_MARK)
    )


class StoredTask(Record):
    seldom_changes = True

    tenant: str
    name: str
    # The task with every default filled in. It is parsed only on use, so that a task whose document has gone bad can
    # still be listed, paused, replaced and deleted.
    document: dict[str, Any]
    revision: int = 1
    created_at: datetime
    updated_at: datetime
    # When the trigger last changed. A run that was due by then belongs to the schedule before.
    scheduled_since: datetime
    # The latest pause. It stays after it has ended, to tell which slots fell within it.
    pause: Pause | None = None
    # For an event task, where its subscriptions are filed: a shape, then each set of values.
    subscribed: tuple[str, ...] = ()
    # Whether a plugin's job defines it. The platform installed that, so it needs no allowed_targets and uses no quota.
    definition: bool = False

    @staticmethod
    @lru_cache(maxsize=KEPT_KEYS)
    def key_of(tenant: str, name: str) -> Key:
        return Key(task_partition(tenant, internal=name.startswith(INTERNAL_PREFIX)), name)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.name)

    @property
    def listing(self) -> Key | None:
        return Key(definition_list(self.tenant), self.name) if self.definition else None

    @property
    def format_version(self) -> int:
        trigger, sla, target = (
            part if isinstance(part := self.document.get(name), dict) else {} for name in ("trigger", "sla", "target")
        )
        given = {name for name, value in trigger.items() if value is not None}
        joins = isinstance(trigger.get("after"), list) or (given & {"event", "after"} and given & {"cron", "timezone"})
        mutex = self.document.get("mutex")
        keyed = isinstance(mutex, list) and any(KEY_MARK in str(name) for name in mutex)
        newer: object = self.document.keys() & _FIELDS_SINCE_FORMAT_2 or given & {"delay", "cancel_on", "local_time"}
        # Such a webhook has params, which say where its events go.
        newer = newer or (self.name.startswith(WEBHOOK_PREFIX) and self.document.get("params"))
        return 2 if joins or keyed or newer or "finish_by" in sla or _is_newer(target) else 1

    @cached_property
    def spec(self) -> Task:
        """The parsed document. Raises `NewerFormat` or `Damaged`, as `decode` does for the record."""
        try:
            return validate(
                Task, self.document | DELIVERY_POLICY if self.name.startswith(WEBHOOK_PREFIX) else self.document
            )
        except Invalid as error:
            _refuse_newer(self.document, f"The stored task {self.name}")
            raise Damaged(f"The stored task {self.name} is not valid: {error}", StoredTask) from None

    def knowing(self, spec: Task) -> Self:
        """This record, told what its `document` parses to. A copy with a new document must be told."""
        self.__dict__["spec"] = spec
        return self

    @property
    def is_plugin_step(self) -> bool:
        return self.definition and INTERNAL_LABEL in (self.document.get("labels") or ())

    def paused(self, now: datetime) -> bool:
        return self.pause is not None and self.pause.in_force(now)


class Cursor(Record):
    """A timed task's next unplanned slot. It is apart from the task, so that planning writes only a small item."""

    tenant: str
    task: str
    slot: datetime | None = None
    fire_at: datetime | None = None
    # In a very busy tenant, the task as planning last read it. Every change to the task removes it. Since format 2.
    task_copy: StoredTask | None = None

    @property
    def format_version(self) -> int:
        return 2 if self.task_copy else 1

    @staticmethod
    def key_of(tenant: str, task: str) -> Key:
        return Key(f"cursor#{tenant}#{task}", ALONE)

    @staticmethod
    def names_in(key: Key) -> tuple[str, str]:
        _, tenant, task = key.partition.split("#")
        return tenant, task

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task)

    @property
    def due(self) -> Due | None:
        return Due(PLAN_QUEUE, self.fire_at) if self.fire_at else None

    @property
    def listing(self) -> Key | None:
        return None if self.slot else Key(ended_list(self.tenant), self.task)


def ended_list(tenant: str) -> str:
    """The cursors that have no slot, and whose tasks may therefore have finished."""
    return f"ended#{tenant}"


class UnlistedCursor(Cursor):
    """The cursor of a task that is known to have finished. It is stored as any other is."""

    @property
    def listing(self) -> None:
        return None


def finished_partition(tenant: str) -> str:
    return f"finished#{tenant}"


class Finished(Record):
    """Says that a task has no slot left, and has been taken out of the count for `max_tasks`."""

    tenant: str
    task: str

    @staticmethod
    def key_of(tenant: str, task: str) -> Key:
        return Key(finished_partition(tenant), task)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task)
