"""Maintenance windows. Each is a gate, which holds the runs that need what is being worked on."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import Field, model_validator

from onbeat.model.document import Document, is_none
from onbeat.model.errors import Invalid
from onbeat.model.names import KEY_MARK, LabelName, MutexName, Name
from onbeat.model.pool import pool_name
from onbeat.model.record import Key, Record

# Of those that have not ended.
MAX_WINDOWS = 20
LONGEST_WINDOW = timedelta(days=30)
FURTHEST_START = timedelta(days=366)
# For this long after a window or a pause, a run that comes due stays behind those that were held.
DRAINING = timedelta(minutes=10)


def with_key_filled(mutexes: Collection[str], key: str | None) -> set[str]:
    """Returns the names by which a window may mean a run's mutexes."""
    return {*mutexes, *(name.replace(KEY_MARK, key or "") for name in mutexes)}


class Subject(Document):
    """What is being worked on: one of a mutex, a resource pool, or the tasks that have some labels."""

    mutex: MutexName | None = Field(None, description="As tasks write it, or with a key filled in", exclude_if=is_none)
    pool: Name | None = Field(None, exclude_if=is_none)
    labels: (
        Annotated[dict[LabelName, Annotated[str, Field(max_length=256)]], Field(min_length=1, max_length=5)] | None
    ) = Field(None, description="A task must have all of them", exclude_if=is_none)

    @model_validator(mode="after")
    def _only_one(self) -> Self:
        given = [name for name in ("mutex", "pool", "labels") if getattr(self, name) is not None]
        if len(given) != 1:
            raise Invalid(given[-1] if given else "mutex", "give exactly one of mutex, pool and labels")
        return self

    def concerns(self, mutexes: Collection[str], pools: Collection[str], labels: Mapping[str, str]) -> bool:
        """Whether it holds a run that needs these, of a task that has these labels."""
        return self.labels.items() <= labels.items() if self.labels else self.mutex in mutexes or self.pool in pools

    @property
    def shown(self) -> str:
        if self.labels:
            return "the tasks labelled " + ", ".join(f"{name}={value}" for name, value in self.labels.items())
        return f"mutex {self.mutex}" if self.mutex else f"pool {self.pool}"


class Window(Subject):
    """What a claim needs to know of a window. The tenant's record has those that are not long past."""

    id: str
    start: datetime
    end: datetime

    @property
    def gate(self) -> str:
        return pool_name("maintenance", self.id)

    def holds(self, now: datetime, expected: timedelta) -> bool:
        """Whether a run that would start now, and last that long, must wait."""
        return now < self.end and (self.start <= now or self.start < now + expected)


def maintenance_partition(tenant: str) -> str:
    return f"maintenance#{tenant}"


class Maintenance(Record):
    """A window, with who asked for it and why. It is kept after its end, to explain the runs that it held."""

    tenant: str
    window: Window
    reason: str | None = None
    created_at: datetime
    created_by: str
    ended_by: str | None = None
    expires_at: datetime

    @staticmethod
    def key_of(tenant: str, id: str) -> Key:
        return Key(maintenance_partition(tenant), id)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.window.id)

    @property
    def expiry(self) -> datetime:
        return self.expires_at
