"""A run: one slot, event or request, and every attempt at it. docs/reference/runs.md draws the states."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from operator import itemgetter
from typing import Literal, get_args

from pydantic import Field, JsonValue

from onbeat.model.delay import DELAY_QUEUE, Delay
from onbeat.model.document import Document
from onbeat.model.fan_out import FanOut, Shard
from onbeat.model.pipeline import Backfill, Joining
from onbeat.model.pool import PoolName, pool_name, split_pool_name
from onbeat.model.record import ALONE, KEPT_KEYS, Due, Key, Record, digest, stamp
from onbeat.model.task import INTERNAL_PREFIX, WEBHOOK_PREFIX
from onbeat.model.trace import Trace, span_id_of, trace_id_of

State = Literal[
    "scheduled",  # Pre-flight makes it. A claim moves it on, or an edit removes it.
    "waiting",  # Due. A claim starts it, or misses it after max_wait.
    "running",  # Its owner or a callback ends the attempt; the sweep does if they fall silent.
    "retrying",  # An attempt failed, or its call was refused. A claim starts the next.
    "succeeded",
    "failed",
    "cancelled",
    "skipped",
    "missed",
]
STATES: tuple[State, ...] = get_args(State)
FINAL_STATES: frozenset[State] = frozenset({"succeeded", "failed", "cancelled", "skipped", "missed"})

TriggeredBy = Literal["schedule", "event", "manual", "backfill", "delayed"]
# What brought a run to a worker: its first timer, the retry timer, the sweep, a freed pool, an operator, an event.
Cause = Literal["timer", "retry", "sweep", "release", "request", "event"]
Ending = Literal["succeeded", "failed", "timed_out", "cancelled", "lost"]
Breach = Literal["start", "finish"]

WAKE_QUEUE = "wake"
MAX_KEPT_ATTEMPTS = 100
MAX_KEPT_GENERATIONS = 20

RUN_ID = re.compile(r"[0-9]{8}T[0-9]{9}-(?P<task>[a-z2-7]{16})(-[a-z2-7]{10})?")


@lru_cache(maxsize=16_384)
def _task_digest(tenant: str, task: str) -> str:
    return digest(tenant, task)


def run_id(tenant: str, task: str, at: datetime, unique: str | None = None) -> str:
    """The id of a slot's run, or with `unique`, of a run that something else caused at that time.

    Ids sort by time and hold the task's digest, so the id alone finds the row. The task's revision is no part of it.
    """
    return f"{stamp(at)}-{_task_digest(tenant, task)}" + (f"-{digest(unique, length=10)}" if unique else "")


def run_partition(tenant: str, task: str) -> str:
    return f"run#{tenant}#{_task_digest(tenant, task)}"


def run_list(tenant: str, state: State, *, dismissed: bool = False) -> str:
    # Scheduled and running share a list, which spares every claim two index writes.
    shelf = "dismissed" if dismissed else "live" if state in ("scheduled", "running") else state
    return f"runs#{tenant}#{shelf}"


def joining_list(tenant: str) -> str:
    """Runs that wait for their parents are no backlog, so nothing that watches the other waiting runs reads them."""
    return f"runs#{tenant}#joining"


def later_list(tenant: str) -> str:
    """Delayed runs that have no timer yet. There may be millions, so they are not among `run_lists` of a state."""
    return f"runs#{tenant}#later"


def called_off_list(tenant: str) -> str:
    """Delayed runs that were cancelled before they were due. Their ids may be years ahead."""
    return f"runs#{tenant}#called-off"


def run_lists(tenant: str, *states: State) -> list[str]:
    """Every list that holds runs in these states, or with no states, any runs."""
    names = {run_list(tenant, state) for state in states or STATES}
    names |= {joining_list(tenant)} if "waiting" in (states or STATES) else set()
    apart = run_list(tenant, "failed", dismissed=True), later_list(tenant), called_off_list(tenant)
    return sorted(names if states else {*names, *apart})


def key_queue(tenant: str, key: str) -> str:
    """The time index has no other use for a final run, so it lists those of each key."""
    return f"key#{tenant}#{digest(key)}"


def handle_through(role: str, tenant: str, arn: str) -> str:
    """The handle of work that was begun as a role, and must be followed as that role. Since format 2."""
    return f"{arn} {role} {tenant}"


def arn_in(handle: str) -> str:
    """What AWS calls the work."""
    return handle.partition(" ")[0]


@lru_cache(maxsize=KEPT_KEYS)
def instant_in(run_id: str) -> datetime:
    """The time in a run's id: its slot, or when it was made."""
    return datetime.fromisoformat(f"{run_id[:15]}.{run_id[15:18]}Z")


def is_slot(run_id: str) -> bool:
    """Whether it is the id of a slot's run, which has no digest of a cause."""
    return run_id.count("-") == 1


class Attempt(Document):
    generation: int = 1
    number: int = 1
    started_at: datetime
    finished_at: datetime | None = None
    outcome: Ending | None = None
    status: int | None = None
    error: str | None = None
    fence: int
    owner: str
    woken_by: Cause = "timer"
    waited_for: str | None = None
    # Of the callback token, if the attempt has one.
    token_hash: str | None = None


class Stopping(Document):
    """How an attempt will end, once its service has taken the request to stop its work."""

    ending: Ending
    error: str | None = None
    tries: int = 1


class Lease(Document):
    """The present attempt's hold on the run, and through the run on its pools."""

    length: timedelta
    # None while nobody owes a heartbeat: the work goes on elsewhere and has not sent one.
    expires_at: datetime | None = None
    timeout_at: datetime
    pools: tuple[str, ...] = ()
    # Whether the target has sent a heartbeat of its own.
    reporting: bool = False
    # Whether the worker has let go, leaving the end to a callback or to polling `handle`.
    detached: bool = False
    handle: str | None = None
    poll_at: datetime | None = None
    # Whether an event has said that the work has ended, which its service has yet to confirm. Since format 2.
    end_announced: bool = False
    # While it is set, `poll_at` is when to ask again. Since format 2.
    stopping: Stopping | None = None
    # Whether an agent holds it. An agent starts nothing until its first heartbeat has been answered. Since format 2.
    agent: bool = False

    @property
    def is_newer(self) -> bool:
        """Whether a reader of format 1 would misread it."""
        return bool(
            self.stopping or self.end_announced or self.agent or (self.handle and arn_in(self.handle) != self.handle)
        )


class Refusals(Document):
    """The calls in a row that were refused before they did anything. They are not attempts."""

    count: int = 0
    # The sum of the backoffs after them, which max_wait bounds.
    waited: timedelta = timedelta(0)


class Wait(Document):
    """The queues that a run stands in."""

    since: datetime
    # None while it is held by a pause or a flag, which max_wait does not count.
    until: datetime | None = None
    rank: str
    # The last of these is what stops it now.
    pools: tuple[str, ...]
    # Whether it is in the `backlog` of the run's turn. Since format 2.
    counted: bool = False

    @property
    def blocker(self) -> PoolName:
        """The pool that stops the run now."""
        return split_pool_name(self.pools[-1])


class Progress(Document):
    done: int = Field(0, ge=0, le=2**53)
    failed: int = Field(0, ge=0, le=2**53)
    total: int | None = Field(None, ge=0, le=2**53)


class Generation(Document):
    """How an earlier generation of a reopened run ended."""

    number: int
    state: State
    reason: str | None = None
    fire_at: datetime
    started_at: datetime | None = None
    finished_at: datetime
    start_by: datetime | None = None
    breaches: tuple[Breach, ...] = ()


_SINCE_FORMAT_2 = itemgetter(
    *("dropped_for", "refusals", "works_for", "key_value", "turn_key", "upstream", "join", "step_of", "backfill"),
    *("kept_result", "delay", "unstarted", "trace"),
)
_NOTHING_NEW = (None,) * 13


class Run(Record):
    id: str
    tenant: str
    task: str
    triggered_by: TriggeredBy = "schedule"
    state: State = "scheduled"
    reason: str | None = None
    slot: datetime | None = None
    fire_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    # A missed row may stand for a stretch of slots, from `slot` to `last_slot`.
    slots: int = 1
    last_slot: datetime | None = None
    generation: int = 1
    earlier: tuple[Generation, ...] = ()
    # Attempts begun in this generation.
    attempt: int = 0
    attempts: tuple[Attempt, ...] = ()
    next_attempt_at: datetime | None = None
    # Raised by each change that is published. With the id, it names the change's events.
    revision: int = 0
    changed_at: datetime | None = None

    # Laid over the task's params.
    params: dict[str, JsonValue] | None = None
    params_hash: str | None = None
    # The id of the stored event that caused the run.
    event: str | None = None
    # The tasks whose runs led to this one, oldest first.
    chain: tuple[str, ...] = ()
    # From here to `kept_result`, the fields are since format 2. This is `as_of`, where it is not the time in the id.
    works_for: datetime | None = None
    # What users see as its `key`, and its digest if overlap goes by key.
    key_value: str | None = None
    turn_key: str | None = None
    # By task, the ids of the runs that it followed.
    upstream: dict[str, str] | None = None
    join: Joining | None = None
    # The `idempotency_key` of the pipeline's backfill that it is a step of.
    step_of: str | None = None
    backfill: Backfill | None = None
    delay: Delay | None = None
    # Set while an `Unstarted` row leads to it.
    unstarted: Literal[True] | None = None
    # The trace that it continues. Without one, it begins its own.
    trace: Trace | None = None
    # The result of its latest success, for its followers, while it is run again.
    kept_result: JsonValue = None
    # Whether the loop guard skipped it. Its events start no task, or the guard would itself loop.
    looped: bool = False
    # Whether it was asked to run despite a pause.
    forced: bool = False
    # Whether its target is a job. It is set when the run comes due.
    job: bool = False
    fan_out: FanOut | None = None
    shard: Shard | None = None

    progress: Progress | None = None
    result: JsonValue = None
    error: str | None = None
    log_lines: int = 0
    dismissed: bool = False

    # Whether overlap has let it in. It keeps its turn until it is final.
    has_turn: bool = False
    wait: Wait | None = None
    lease: Lease | None = None
    # The mutex or resource pool for want of which the run was skipped or missed. Since format 2.
    dropped_for: str | None = None
    # Kept until an attempt ends in some other way. Since format 2.
    refusals: Refusals | None = None
    # Set on a running run, for its owner to act on.
    cancel_reason: str | None = None

    start_by: datetime | None = None
    finish_by: datetime | None = None
    breaches: tuple[Breach, ...] = ()

    wake_at: datetime | None = None
    expires_at: datetime | None = None

    @staticmethod
    @lru_cache(maxsize=KEPT_KEYS)
    def key_of(tenant: str, id: str) -> Key:
        return Key(f"run#{tenant}#{id[19:35]}", id)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.id)

    @property
    def due(self) -> Due | None:
        if self.wake_at:
            return Due(WAKE_QUEUE, self.wake_at)
        if self.final:
            return None if self.key_value is None else Due(key_queue(self.tenant, self.key_value), instant_in(self.id))
        return Due(DELAY_QUEUE, self.fire_at) if self.is_later else None

    @property
    def listing(self) -> Key:
        if self.awaits_parents:
            return Key(joining_list(self.tenant), self.id)
        if self.is_later:
            return Key(later_list(self.tenant), self.id)
        if self.called_off:
            return Key(called_off_list(self.tenant), self.id)
        return Key(run_list(self.tenant, self.state, dismissed=self.dismissed), self.id)

    @property
    def expiry(self) -> datetime | None:
        return self.expires_at

    @property
    def format_version(self) -> int:
        newer = (self.lease and self.lease.is_newer) or (
            self.wait and (self.wait.counted or self.wait.blocker.kind in ("agent", "maintenance"))
        )
        return 2 if newer or self.triggered_by == "delayed" or _SINCE_FORMAT_2(self.__dict__) != _NOTHING_NEW else 1

    @property
    def pending_delay(self) -> Delay | None:
        """Its delay, until it starts or ends."""
        return self.delay if self.unstarted else None

    @property
    def start_before(self) -> datetime | None:
        return self.delay.until if self.delay else None

    @property
    def called_off(self) -> bool:
        """Whether it is a delayed run that was cancelled before it was due."""
        return bool(self.delay and self.state == "cancelled" and self.finished_at and self.finished_at < self.fire_at)

    @property
    def is_later(self) -> bool:
        """Whether it is a delayed run that has no timer yet."""
        return self.delay is not None and not self.delay.armed and self.state == "scheduled"

    @property
    def final(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def internal(self) -> bool:
        """Onbeat's own runs publish no events, and stand outside quotas, flags and SLA rates."""
        return self.task.startswith(INTERNAL_PREFIX)

    @property
    def is_delivery(self) -> bool:
        """Whether it delivers an event to a webhook."""
        return self.task.startswith(WEBHOOK_PREFIX)

    @property
    def open_fan_out(self) -> FanOut | None:
        """Its fan-out, from when the job returns until the last shard has ended."""
        return self.fan_out if self.lease and self.lease.detached else None

    @property
    def open_backfill(self) -> Backfill | None:
        return self.backfill if self.lease else None

    @property
    def awaits_parents(self) -> bool:
        return self.join is not None and self.join.until is not None

    @property
    def as_of(self) -> datetime:
        """The instant that it works for."""
        return self.works_for or self.slot or instant_in(self.id)

    @property
    def turn(self) -> str:
        """The name of the pool in which its overlap policy is applied."""
        return pool_name("turn", f"{self.task}/{self.turn_key}" if self.turn_key else self.task)

    @property
    def parent(self) -> str | None:
        return self.shard.parent if self.shard else None

    @property
    def idempotency_key(self) -> str:
        return f"{self.id}-g{self.generation}"

    @property
    def trace_id(self) -> str:
        return self.trace.id if self.trace else trace_id_of(self.id)

    def span(self, part: int | str = "run") -> Trace:
        """Returns the place in the trace of what this run causes, or with a number, of what that attempt causes."""
        return (self.trace or Trace(id=self.trace_id)).under(span_id_of(self.idempotency_key, part))

    def running(self, generation: int, attempt: int) -> bool:
        """Whether that attempt is running. A refused call's number is used again, so a worker also compares fences."""
        return self.state == "running" and (self.generation, self.attempt) == (generation, attempt)


class Handle(Record):
    """Leads from work that goes on elsewhere, such as an ECS task, back to its run."""

    handle: str
    tenant: str
    run_id: str
    expires_at: datetime

    @staticmethod
    def key_of(handle: str) -> Key:
        return Key(f"handle#{digest(arn_in(handle), length=32)}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.handle)

    @property
    def run_key(self) -> Key:
        return Run.key_of(self.tenant, self.run_id)

    @property
    def expiry(self) -> datetime:
        return self.expires_at
