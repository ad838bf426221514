"""What a task was before: its revisions, its pauses, and the scheduler's outages. They outlive the task."""

from datetime import datetime
from typing import Literal

from onbeat.model.record import Key, Record, stamp
from onbeat.model.task import Pause, StoredTask

KEPT_REVISIONS = 100
OUTAGE_PARTITION = "outage"
Action = Literal["create", "update", "rollback", "delete"]


def history_partition(tenant: str) -> str:
    return f"history#{tenant}"


class Revision(Record):
    """One change of a task. What it made of the task is the next one's `before`, or else the task itself."""

    tenant: str
    task: str
    revision: int
    at: datetime
    # None for a change that a release without revisions made.
    actor: str | None
    action: Action
    before: StoredTask | None = None
    # The revision that a rollback went back to.
    restored: int | None = None
    expires_at: datetime

    @staticmethod
    def key_of(tenant: str, task: str, revision: int) -> Key:
        return Key(history_partition(tenant), f"{task} r{revision:012}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task, self.revision)

    @property
    def expiry(self) -> datetime:
        return self.expires_at


class LastRevision(Record):
    """That of a deleted task. A task that takes its name goes on from there."""

    tenant: str
    task: str
    revision: int
    # For a task that was paused, and went only because its file or its plugin did.
    pause: Pause | None = None

    @staticmethod
    def key_of(tenant: str, task: str) -> Key:
        return Key(history_partition(tenant), task)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task)


class PastPause(Record):
    """A pause that the task's own record no longer has. It is filed by its end."""

    tenant: str
    task: str
    pause: Pause
    ended_at: datetime
    expires_at: datetime

    @staticmethod
    def key_of(tenant: str, task: str, ended_at: datetime) -> Key:
        return Key(history_partition(tenant), f"{task} p{stamp(ended_at)}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task, self.ended_at)

    @property
    def expiry(self) -> datetime:
        return self.expires_at


class Outage(Record):
    """A time in which the scheduler did not tick. It is filed by its end."""

    # A tick was seen then, and there may have been others in the next `MARK_INTERVAL`.
    since: datetime
    until: datetime
    expires_at: datetime

    @property
    def key(self) -> Key:
        return Key(OUTAGE_PARTITION, stamp(self.until))

    @property
    def expiry(self) -> datetime:
        return self.expires_at
