"""The Health port on AWS. Each pass runs in a function of its own, so each leaves word of itself in the table."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from onbeat.engine.background.passes import PASSES, Group
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import walk
from onbeat.engine.core.transaction import Transaction, raise_first, transact, transact_each
from onbeat.engine.monitoring.scheduler_health import error_text, trouble_of
from onbeat.handlers.sharding import RESTORING, ShardedStore
from onbeat.model.errors import Damaged
from onbeat.model.record import Key, Record
from onbeat.ports.health import Trouble

PARTITION = "passes"
# A pass that succeeds again writes its row no more often than this, since each write is paid for.
RENEWED_AFTER = timedelta(seconds=100)
# Two ticks can be two minutes apart, and reconciliation comes every five.
ALLOWED_SILENCE: dict[Group, timedelta] = {
    "tick": timedelta(minutes=5),
    "sweep": timedelta(minutes=5),
    "monitor": timedelta(minutes=5),
    "reconcile": timedelta(minutes=16),
}

# These run only when they have work, so their silence means nothing, and their failures count only for this long.
ON_DEMAND, FAILURES_COUNT_FOR = ("feed", "executor", "job runner"), timedelta(minutes=5)
# A part of a pass that was shared out is likewise.
_PART = " part "


def part_name(name: str, number: int) -> str:
    return f"{name}{_PART}{number}"


def _on_demand(name: str) -> bool:
    return name in ON_DEMAND or _PART in name


class PassStatus(Record):
    name: str
    ended_at: datetime
    failures: int = 0
    error: str = ""

    @property
    def key(self) -> Key:
        return Key(PARTITION, self.name)

    def counts_at(self, now: datetime) -> bool:
        return not _on_demand(self.name) or abs(now - self.ended_at) <= FAILURES_COUNT_FOR


class StoredHealth:
    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine
        self._failed_here: set[str] = set()

    @contextmanager
    def watching(self, part: str) -> Iterator[None]:
        """Notes how one of `ON_DEMAND` ends. A success costs no read, unless the part last failed in this process."""
        try:
            yield
        except Exception as error:
            self._failed_here.add(part)
            self.note(part, error)
            raise
        if part in self._failed_here:
            self._failed_here.discard(part)
            self.note(part, None)

    def note(self, part: str, error: Exception | None) -> None:
        def step(txn: Transaction) -> None:
            status = PassStatus(name=part, ended_at=txn.now, error=error_text(error))
            before = None
            with suppress(Damaged):
                before = txn.get(PassStatus, status.key)
            if error:
                txn.put(status.but(failures=before.failures + 1 if before and before.counts_at(txn.now) else 1))
            elif before is None or before.failures or abs(txn.now - before.ended_at) >= RENEWED_AFTER:
                txn.put(status)

        try:
            transact(self._engine(), step)
        except Exception as failure:
            # The row then grows old, which is reported as a stall.
            log("health.unrecorded", logging.WARNING, part=part, error=str(failure))

    def troubles(self) -> list[Trouble]:
        engine, allowed = self._engine(), {each.name: ALLOWED_SILENCE[each.group] for each in PASSES}
        if isinstance(engine.store, ShardedStore) and engine.store.is_restoring():
            return [Trouble("restore", RESTORING)]
        now, rows = engine.clock.now(), list(walk(engine.store, PassStatus, PARTITION))
        allowed |= {row.name: FAILURES_COUNT_FOR for row in rows if _on_demand(row.name)}
        known = (row for row in rows if row.name in allowed and row.counts_at(now))
        return [t for r in known for t in trouble_of(r.name, r.failures, r.error, now - r.ended_at, allowed[r.name])]


def expect_passes(engine: Engine) -> None:
    """Gives each pass a row at a deploy, so that one which never runs at all is reported too."""

    def step(txn: Transaction, name: str) -> None:
        if txn.get(PassStatus, (status := PassStatus(name=name, ended_at=txn.now)).key) is None:
            txn.put(status)

    raise_first(transact_each(engine, [each.name for each in PASSES], step))
