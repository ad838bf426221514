"""Throttles: limits on how many runs start in any window of time."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Discriminator, Field, StrictInt, Tag

from onbeat.model.document import HIDDEN_TAG, Document
from onbeat.model.names import Name
from onbeat.model.record import Key, Record, digest
from onbeat.model.time import Duration, duration_between

MAX_THROTTLES = 1000
# A start counts for a little longer than `per`, because calls take different times to arrive.
MARGIN_SHARE, MAX_MARGIN = 0.06, timedelta(seconds=2)


class Rate(Document):
    """No window of length `per` holds more than `limit` starts."""

    limit: Annotated[StrictInt, Field(ge=1, le=1_000_000)]
    per: Annotated[Duration, duration_between("100ms", "31d")]


def margin(per: timedelta) -> timedelta:
    """Returns for how much longer than `per` a start counts."""
    return min(per * MARGIN_SHARE, MAX_MARGIN)


def counted_for(per: timedelta) -> int:
    """Returns for how many milliseconds a start counts against a throttle."""
    return (per + margin(per)) // timedelta(milliseconds=1)


# A task's throttle: the name of one that tasks share, or a rate of its own.
Throttling = Annotated[
    Annotated[Name, Tag(f"{HIDDEN_TAG}name")] | Annotated[Rate, Tag(f"{HIDDEN_TAG}rate")],
    Discriminator(lambda value: f"{HIDDEN_TAG}{'name' if isinstance(value, str) else 'rate'}"),
]


def throttle_partition(tenant: str) -> str:
    return f"throttle#{tenant}"


class NamedThrottle(Record):
    """A task that begins to use it writes it too, so that it cannot be deleted at the same time."""

    tenant: str
    name: str
    rate: Rate
    updated_at: datetime

    @property
    def version(self) -> str:
        return digest(self.updated_at.isoformat(), self.rate.model_dump_json())

    @staticmethod
    def key_of(tenant: str, name: str) -> Key:
        return Key(throttle_partition(tenant), name)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.name)
