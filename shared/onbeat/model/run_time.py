"""Finds runs by when they started or finished. Their ids, and so the lists of runs, go by slot."""

from datetime import datetime
from typing import Literal

from onbeat.model.record import Key, Record, stamp
from onbeat.model.run import FINAL_STATES, State

Moment = Literal["started", "finished"]


def time_partition(tenant: str, state: State | None) -> str:
    """Holds the runs that finished in this state, or with None, those that started."""
    return f"run-time#{tenant}#{state or 'started'}"


def time_partitions(tenant: str) -> list[str]:
    return [time_partition(tenant, state) for state in (None, *sorted(FINAL_STATES))]


class RunTime(Record):
    """Leads from a start or a finish to its run. Only a time that is far from the one in the run's id has one."""

    tenant: str
    run_id: str
    at: datetime
    finished_as: State | None = None
    expires_at: datetime

    @property
    def key(self) -> Key:
        return Key(time_partition(self.tenant, self.finished_as), f"{stamp(self.at)}#{self.run_id}")

    @property
    def expiry(self) -> datetime:
        return self.expires_at
