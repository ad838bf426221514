"""The store: conditional writes of opaque items. It knows nothing of tasks.

Both adapters enforce DynamoDB's limits, so that what works on one machine deploys.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import NamedTuple, Protocol

from onbeat.model.errors import TooLarge
from onbeat.model.record import Due as Due
from onbeat.model.record import Key as Key

# DynamoDB allows 400 KB with keys and attribute names; the difference is kept for those.
MAX_BODY_BYTES = 390_000
MAX_KEY_BYTES = 1024
MAX_COMMIT_WRITES = 100
MAX_COMMIT_BYTES = 3_500_000


class Item(NamedTuple):
    key: Key
    body: str
    # Opaque, and never the same for two writes, even after a delete. It is also the nonce by which an adapter
    # recognises its own write when the reply to it was lost.
    revision: str


class Listed(NamedTuple):
    """An entry of the list index: the item's key, and its position within the list."""

    key: Key
    position: str


class Change(NamedTuple):
    """A write that named topics, as the change feed delivers it: at least once, in order for each key."""

    key: Key
    body: str
    topics: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Put:
    """Replaces the whole item, index entries included, if its revision is `expected`. None expects no item."""

    key: Key
    body: str
    expected: str | None
    due: Due | None = None
    # The list that holds this item, and its position there. Positions are unique within a list.
    listing: Key | None = None
    # The item is removed some time after this, perhaps days, and can be read until then.
    expires_at: datetime | None = None
    # With any topic, this write also enters the change feed, atomically.
    topics: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Delete:
    key: Key
    expected: str


@dataclass(frozen=True, slots=True)
class Check:
    """Writes nothing, but fails the commit unless the item's revision is `expected`. None expects no item."""

    key: Key
    expected: str | None


Write = Put | Delete | Check
Commit = Sequence[Write]


class CommitResult(Enum):
    COMMITTED = "committed"
    # A condition failed, and nothing was written.
    CONFLICT = "conflict"
    # The store gave no answer, even when asked again: the commit may or may not have happened.
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Span:
    """A range of sort keys or positions, in the order of their UTF-8 bytes. Both ends are inclusive."""

    low: str | None = None
    high: str | None = None
    descending: bool = False


EVERYTHING = Span()


class Store(Protocol):
    """Safe to share between threads. A read that cannot be answered raises `Unavailable`."""

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        """The items that exist, each strongly consistent. Any number of keys; repeats are allowed."""

    def query(self, partition: str, span: Span = EVERYTHING, *, limit: int) -> list[Item]:
        """A range of one partition, strongly consistent. Fewer than `limit` items means that there are no more."""

    def listed(self, name: str, span: Span = EVERYTHING, *, limit: int) -> list[Listed]:
        """A range of one list. The index may lag, so read the items before you trust it."""

    def due(self, queue: str, until: datetime) -> Iterator[Key]:
        """Every key due at or before `until`, earliest first, fetched in pages. The index may lag.

        The caller may write while it iterates.
        """

    def commit_many(self, commits: Sequence[Commit]) -> list[CommitResult]:
        """Applies each commit atomically and independently of the others, in no promised order."""


def check_limits(commit: Commit) -> None:
    """Refuses what DynamoDB would refuse. Adapters call this on every commit before they write any."""
    if not 0 < len(commit) <= MAX_COMMIT_WRITES:
        raise TooLarge("commit", f"must hold 1 to {MAX_COMMIT_WRITES} writes, not {len(commit)}")
    if len({write.key for write in commit}) < len(commit):
        raise ValueError("a commit may name an item only once")
    total = 0
    for write in commit:
        parts: tuple[str, ...] = write.key
        if isinstance(write, Put):
            parts += write.listing or ()
            size = len(write.body.encode())
            total += size
            if size > MAX_BODY_BYTES:
                raise TooLarge("document", f"is {size} bytes; the limit is {MAX_BODY_BYTES}")
        # Most keys are so short that all their parts together are within the limit.
        if not all(parts) or (len("".join(parts).encode()) > MAX_KEY_BYTES < max(len(part.encode()) for part in parts)):
            raise TooLarge("key", f"each part must be 1 to {MAX_KEY_BYTES} bytes")
    if total > MAX_COMMIT_BYTES:
        raise TooLarge("commit", f"is {total} bytes; the limit is {MAX_COMMIT_BYTES}")
