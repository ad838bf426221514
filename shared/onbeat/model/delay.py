"""Delayed runs, and the rows that lead from a key to its runs that have not started."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.record import Due, Key, Record
from onbeat.model.tenant import TaskCount
from onbeat.model.time import Duration, Instant, duration_between

# The time index's queues for delayed runs that have no timer yet, and for `Cleanup`.
DELAY_QUEUE = "delay"
CLEANUP_QUEUE = "cleanup"


class DueTime(Document):
    """When a delayed run is due, as users write it."""

    at: Instant | None = Field(None, description="When the run is due. A time that has passed means at once")
    delay: Duration | None = Field(None, description="Instead of at: how long from now")

    @model_validator(mode="after")
    def _one_time(self) -> Self:
        if (self.at is None) == (self.delay is None):
            raise Invalid(
                "at", "is required, unless delay is given" if self.at is None else "cannot be given with delay"
            )
        return self

    def due_at(self, now: datetime) -> datetime:
        return self.at or now + (self.delay or timedelta(0))


class When(DueTime):
    """The same, with how late the run may start."""

    expires_after: Annotated[Duration, duration_between("1s", "3660d")] | None = Field(
        None, description="The run is missed if it has not started this long after it is due. By default, never"
    )


class Delay(Document):
    """What a delayed run has that others lack."""

    made_at: datetime
    # Whether its timer has been set. Until then it is in no list or queue that workers and monitors read.
    armed: bool = False
    # It is missed if it has not started by then.
    until: datetime | None = None


def unstarted_partition(tenant: str, task: str) -> str:
    return f"unstarted#{tenant}#{task}"


def pending_list(tenant: str, task: str) -> str:
    return f"pending#{tenant}#{task}"


class Unstarted(Record):
    """Leads from a key to one of its runs that has not started, if that run is delayed or an event may cancel it.

    A key's first row has its digest as the sort key, and counts the others, which follow it. So most keys take one
    read, and whoever adds or removes a row writes the first.
    """

    tenant: str
    task: str
    digest: str
    # None in a first row whose own run has started, while other rows are left.
    run_id: str | None = None
    delayed: bool = True
    first: bool = True
    others: int = 0

    @staticmethod
    def key_of(tenant: str, task: str, digest: str, other: str | None = None) -> Key:
        return Key(unstarted_partition(tenant, task), f"{digest}#{other}" if other else digest)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task, self.digest, None if self.first else self.run_id)

    @property
    def listing(self) -> Key | None:
        return Key(pending_list(self.tenant, self.task), self.run_id) if self.run_id and self.delayed else None


class DelayedCount(Record):
    """One of the rows whose sum is a tenant's number of pending delayed runs. A row by itself may be negative."""

    tenant: str
    number: int
    runs: int = 0

    @staticmethod
    def key_of(tenant: str, number: int) -> Key:
        return Key(TaskCount.key_of(tenant).partition, f"delayed#{number:02}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.number)


def cleanup_partition(tenant: str) -> str:
    return f"cleanup#{tenant}"


class Cleanup(Record):
    """Work that is owed for a task: to delete it once it has finished, or to cancel its delayed runs once deleted."""

    tenant: str
    task: str
    once: Literal["finished", "deleted"]
    at: datetime
    # For a deleted task, the last pending run that has been dealt with.
    after: str | None = None

    @staticmethod
    def key_of(tenant: str, task: str, once: str) -> Key:
        return Key(cleanup_partition(tenant), f"{task}#{once}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task, self.once)

    @property
    def due(self) -> Due:
        return Due(CLEANUP_QUEUE, self.at)
