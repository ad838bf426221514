"""Agents: processes on users' own hosts, which ask for the commands that are due."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from onbeat.model.names import Name
from onbeat.model.record import Key, Record

MAX_QUEUES = 20
MAX_CONCURRENCY = 100
# An agent asks at least every 15 s, and that is recorded this often.
RECORDED_EVERY = timedelta(seconds=20)
# It is live for this long after that, and listed for this long.
LIVE_FOR = timedelta(seconds=60)
LISTED_FOR = timedelta(hours=1)

Queues = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_QUEUES)]


def is_live(last_seen: datetime | None, now: datetime) -> bool:
    return last_seen is not None and abs(now - last_seen) < LIVE_FOR


def agent_partition(tenant: str) -> str:
    return f"agent#{tenant}"


class Agent(Record):
    tenant: str
    name: str
    queues: tuple[str, ...]
    version: str
    concurrency: int
    # Those that it had when it was last seen. Some may have ended since.
    runs: tuple[str, ...] = ()
    draining: bool = False
    last_seen: datetime

    @staticmethod
    def key_of(tenant: str, name: str) -> Key:
        return Key(agent_partition(tenant), name)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.name)

    @property
    def expiry(self) -> datetime:
        return self.last_seen + LISTED_FOR

    @property
    def format_version(self) -> int:
        return 2

    @property
    def owner(self) -> str:
        """What its attempts call it."""
        return f"agent:{self.name}"
