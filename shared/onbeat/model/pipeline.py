"""What pipelines store: the parents' runs that a join has seen, each instant's runs, deadlines and backfills."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from onbeat.model.document import Document
from onbeat.model.record import Due, Key, Record, stamp
from onbeat.model.trace import Trace

# A pipeline's backfill is a run of this name, which no task has.
BACKFILL_TASK = "_backfill"
DEADLINE_QUEUE = "deadline"


class ParentRun(Document):
    """How a parent's run ended."""

    run_id: str
    generation: int = 1
    state: str
    as_of: datetime
    at: datetime

    @property
    def position(self) -> tuple[datetime, str, int]:
        """Orders one parent's ends. It is the same when an event is replayed."""
        return self.at, self.run_id, self.generation


def join_partition(tenant: str, task: str) -> str:
    return f"join#{tenant}#{task}"


class JoinState(Record):
    """The parents' runs of one instant, period or key, and the run that joins them. Every arrival writes it."""

    tenant: str
    task: str
    group: str
    # By parent: its success, or until it has one, its latest other end.
    parents: dict[str, ParentRun] = Field(default_factory=dict)
    # The longest chain of tasks that led to any of them, and the event and the trace of the latest success.
    chain: tuple[str, ...] = ()
    event: str | None = None
    trace: Trace | None = None
    run_id: str | None = None
    # Set when the whole pipeline is triggered again. Ends before then do not count.
    since: datetime | None = None
    expires_at: datetime | None = None

    @staticmethod
    def key_of(tenant: str, task: str, group: str) -> Key:
        return Key(join_partition(tenant, task), group)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task, self.group)

    @property
    def expiry(self) -> datetime | None:
        return self.expires_at

    def success_of(self, parent: str) -> ParentRun | None:
        return found if (found := self.parents.get(parent)) and found.state == "succeeded" else None


class Joining(Document):
    """On a run that joins its parents."""

    group: str
    # Set while it waits for them.
    until: datetime | None = None
    # Whether a parent has succeeded again since it started, so that it must run again when it has ended.
    outdated: bool = False
    # Whether it stopped waiting and went on with what it had.
    timed_out: bool = False


def instant_partition(tenant: str, task: str) -> str:
    return f"instant#{tenant}#{task}"


class RunAtInstant(Record):
    """Finds a run by its `as_of`, where that is not the time in its id."""

    tenant: str
    task: str
    as_of: datetime
    run_id: str
    expires_at: datetime

    @staticmethod
    def key_of(tenant: str, task: str, as_of: datetime, run_id: str) -> Key:
        return Key(instant_partition(tenant, task), f"{stamp(as_of)}#{run_id}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task, self.as_of, self.run_id)

    @property
    def expiry(self) -> datetime:
        return self.expires_at


def deadline_partition(tenant: str) -> str:
    return f"deadline#{tenant}"


class Deadline(Record):
    """A task's next `finish_by`. It is there for the instants that have no run to carry the deadline."""

    tenant: str
    task: str
    at: datetime
    # When to ask the forecast about it next.
    look_at: datetime
    # Runs that were due before the task had a deadline owe nothing.
    since: datetime
    # The latest instants that breached with no run. A run that is made for one later does not announce it again.
    missed: tuple[datetime, ...] = ()

    @staticmethod
    def key_of(tenant: str, task: str) -> Key:
        return Key(deadline_partition(tenant), task)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task)

    @property
    def due(self) -> Due:
        return Due(DEADLINE_QUEUE, min(self.at, self.look_at))


class Round(Document):
    """One instant of a backfill: the first steps' slots from `first` to `last`, which a join may tie together."""

    first: datetime
    last: datetime
    # How many rounds of the backfill come before it.
    number: int


class Backfill(Document):
    """On the run of a pipeline's backfill."""

    # The task that names the pipeline.
    task: str
    start: datetime
    end: datetime
    parallel: int
    on_failure: Literal["stop", "continue"]
    # Rounds begin in order. This many have, and the next is the first from `next_from` on.
    begun: int = 0
    next_from: datetime
    active: tuple[Round, ...] = ()
    # The earliest round that did not succeed. A retry goes on from there.
    unfinished: Round | None = None
