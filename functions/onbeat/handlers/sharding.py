"""How many shards the indexes have. The table holds the numbers, and they only ever rise, even through a rollback.

Nothing may be written to a shard that a reader does not look at. So writers use only numbers that have been recorded,
whatever their own settings say. Readers of the time index fetch its number again each time that they look. Readers of
lists do so each minute, and writers wait longer than that before they use a higher number.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from onbeat.adapters.aws.dynamodb import DynamoStore
from onbeat.adapters.aws.dynamodb_items import Shards
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.model.errors import Unavailable
from onbeat.model.record import ALONE, Key, Record
from onbeat.ports.clock import Clock
from onbeat.ports.store import Commit, CommitResult

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

SHARDING_KEY, LISTS_KEY = Key("sharding", ALONE), Key("sharding", "lists")
LIST_READERS_REREAD_AFTER, LIST_WRITERS_WAIT = timedelta(minutes=1), timedelta(minutes=2)
# An older number is safe to write with, so this only bounds how long a rise takes to reach a warm writer.
WRITERS_REREAD_AFTER = timedelta(minutes=1)
RESTORING = "A restore is under way, or did not finish"


class Sharding(Record):
    """The most shards that the table has been deployed with."""

    shards: int
    # While `onbeat restore` fills the table, no function may plan or write. Every function reads this record anyway.
    restoring: bool = False

    @property
    def format_version(self) -> int:
        return 2 if self.restoring else 1

    @property
    def key(self) -> Key:
        return SHARDING_KEY


class ListSharding(Record):
    """By tenant, the most shards that its lists have been deployed with, and what writers use until `since`."""

    shards: dict[str, int]
    before: dict[str, int]
    since: datetime

    @property
    def key(self) -> Key:
        return LISTS_KEY

    def written(self, now: datetime) -> dict[str, int]:
        return self.shards if now >= self.since else self.before


class ShardedStore(DynamoStore):
    """A store that follows the recorded number of shards. It uses `initial` only while the table has no record."""

    def __init__(self, client: "DynamoDBClient", table: str, initial: int, clock: Clock) -> None:
        super().__init__(client, table, initial, clock=clock)
        self._read_at = clock.now()
        self._lists: ListSharding | None = None
        self._part = slice(None)
        self.recorded = self._restoring = False
        self._reread()

    @property
    def shards(self) -> int:
        return self._shards.due

    def part(self, number: int, parts: int) -> "ShardedStore":
        """Returns the same store, in which `due` sees only one part of the shards."""
        view = copy.copy(self)
        view._part = slice(number, None, parts)
        return view

    def due(self, queue: str, until: datetime) -> Iterator[Key]:
        self._reread()
        if self._restoring:
            raise Unavailable(RESTORING)
        return self._due(queue, until, range(self.shards)[self._part])

    def is_restoring(self) -> bool:
        """Whether a restore is under way. Its start may take a minute to be seen, and its end is seen at once."""
        if not self.recorded or self._restoring or self._clock.now() - self._read_at >= WRITERS_REREAD_AFTER:
            try:
                self._reread()
            except Unavailable:
                self._read_at = self._clock.now()
        return self._restoring

    def commit_many(self, commits: Sequence[Commit]) -> list[CommitResult]:
        if self.is_restoring():
            raise Unavailable(RESTORING)
        if self._lists:
            self._shards = self._shards._replace(lists=self._lists.written(self._clock.now()))
        return super().commit_many(commits)

    def _shards_read(self) -> Shards:
        if self._clock.now() - self._read_at >= LIST_READERS_REREAD_AFTER or self._stale:
            self._reread()
        return Shards(self.shards, self._lists.shards if self._lists else {})

    def _reread(self) -> None:
        reader, began, self._stale = Reader(self), self._clock.now(), True
        reader.fetch([SHARDING_KEY, LISTS_KEY])
        if found := reader.get(Sharding, SHARDING_KEY):
            self._shards, self.recorded = self._shards._replace(due=found.shards), True
            self._restoring = found.restoring
        self._lists, self._read_at, self._stale = reader.get(ListSharding, LISTS_KEY), began, False


def record_list_shards(engine: Engine, wanted: Mapping[str, int]) -> None:
    """Raises the number of shards of each of these tenants' lists."""

    def step(txn: Transaction) -> None:
        old = txn.get(ListSharding, LISTS_KEY) or ListSharding(shards={}, before={}, since=txn.now)
        if raised := {tenant: count for tenant, count in wanted.items() if count > old.shards.get(tenant, 1)}:
            since = txn.now + LIST_WRITERS_WAIT
            txn.put(ListSharding(shards=old.shards | raised, before=old.written(txn.now), since=since))

    transact(engine, step)


def record_shards(engine: Engine, wanted: int, *, first_only: bool = False) -> None:
    """Raises the number of shards to `wanted`. With `first_only`, it leaves any recorded number as it is."""

    def step(txn: Transaction) -> None:
        recorded = txn.get(Sharding, SHARDING_KEY)
        if recorded is None or (recorded.shards < wanted and not first_only):
            txn.put(Sharding(shards=wanted))

    transact(engine, step)
