"""Roll-ups: what reports are made from, kept long after the runs. docs/reference/monitoring.md describes them.

A `Ledger` has one short entry for each run, under the run's id, so counting a run twice changes nothing. A `Summary`
adds up the ledgers of an hour or a day. It only saves work: without one, a report reads what it was made from.
"""

from datetime import datetime, timedelta
from typing import Literal

from onbeat.model.record import ALONE, Key, Record, stamp

KEPT_FOR = timedelta(days=400)
DUE_PARTITION = "rollups-due"

Level = Literal["day", "hour"]
# Each level's length, and that of the parts for which its summaries have totals. The longest comes first.
LEVELS: dict[Level, tuple[timedelta, timedelta]] = {
    "day": (timedelta(days=1), timedelta(hours=1)),
    "hour": (timedelta(hours=1), timedelta(minutes=1)),
}

# Milliseconds into the hour, what follows the task's digest in the id, the verdict's code, and the lateness or -1.
Entry = tuple[int, str, int, int]
# Runs by the code of their verdict; the bins of a histogram of lateness, and the runs in each; the greatest lateness.
Sums = tuple[dict[int, int], list[int], list[int], int]


def rollup_partition(tenant: str, kind: str) -> str:
    return f"rollup#{tenant}#{kind}"


def rollup_partitions(tenant: str) -> list[str]:
    kinds = ("ledger", "stretch", "recount", *LEVELS, *(f"{level}-tasks" for level in LEVELS), "cursor")
    return [rollup_partition(tenant, kind) for kind in kinds]


class _Kept(Record):
    tenant: str
    expires_at: datetime

    @property
    def expiry(self) -> datetime:
        return self.expires_at


class Ledger(_Kept):
    """The runs of one hour that come after the ledger before it, up to the id `last`."""

    last: str
    # By task.
    entries: dict[str, list[Entry]]

    @property
    def key(self) -> Key:
        return Key(rollup_partition(self.tenant, "ledger"), self.last)


class Stretch(_Kept):
    """A run that stands for many missed slots. It may span years, so it is in no ledger, and is filed by its end."""

    run_id: str
    task: str
    slot: datetime
    last_slot: datetime
    slots: int
    code: int

    @property
    def key(self) -> Key:
        return Key(rollup_partition(self.tenant, "stretch"), f"{stamp(self.last_slot)}#{self.run_id}")


class Recount(_Kept):
    """Says that a run changed so long after the time in its id that a ledger may have it as it was, or not at all."""

    run_id: str

    @property
    def key(self) -> Key:
        return Key(rollup_partition(self.tenant, "recount"), self.run_id)


class Summary(_Kept):
    level: Level
    start: datetime
    # The `version` of the cursor at which it was made.
    version: int
    total: Sums
    # By their number within the hour or day.
    parts: dict[int, Sums]
    pages: int

    @staticmethod
    def key_of(tenant: str, level: Level, start: datetime) -> Key:
        return Key(rollup_partition(tenant, level), stamp(start))

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.level, self.start)

    @property
    def page_keys(self) -> list[Key]:
        return [SummaryPage.key_of(self.tenant, self.level, self.start, number) for number in range(self.pages)]


class SummaryPage(_Kept):
    """Some of a summary's tasks."""

    level: Level
    start: datetime
    number: int
    version: int
    tasks: dict[str, Sums]

    @staticmethod
    def key_of(tenant: str, level: Level, start: datetime, number: int) -> Key:
        return Key(rollup_partition(tenant, f"{level}-tasks"), f"{stamp(start)}#{number}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.level, self.start, self.number)


class RollupCursor(Record):
    """How far a tenant's runs have been counted. Each commit of a ledger writes it, and that of a summary checks it."""

    tenant: str
    began_at: datetime
    # Every run whose id has an earlier time is in a ledger, or has a `Recount`.
    until: datetime
    # The id from which counting goes on, where it stopped among the runs of one instant.
    after: str | None = None
    version: int = 0
    # The starts of the hours and days whose summaries are still to be made.
    stale: dict[Level, tuple[datetime, ...]]

    @staticmethod
    def key_of(tenant: str) -> Key:
        return Key(rollup_partition(tenant, "cursor"), ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant)


class RollupDue(Record):
    """When a tenant's runs are next counted."""

    tenant: str
    at: datetime
    # Whether the change feed has asked for it since it was last done.
    hurried: bool = False

    @staticmethod
    def key_of(tenant: str) -> Key:
        return Key(DUE_PARTITION, tenant)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant)
