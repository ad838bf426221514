"""The store as `onbeat serve` has it. This process makes every write, so it can cache, and let rivals take turns."""

import sqlite3
import time
from collections.abc import Callable, Sequence, Set
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from onbeat.adapters.local.item_cache import ItemCache
from onbeat.adapters.local.repairs import LOST, Repairs
from onbeat.adapters.local.salvage import Salvaged, salvage
from onbeat.adapters.local.sqlite import SqliteStore
from onbeat.adapters.local.sqlite_writes import BODY, REVISION, SCHEMA, PlainKey, Submission, Writing
from onbeat.model.errors import Unavailable
from onbeat.ports.store import Change, CommitResult, Item, Key

# How long a caller that lost a race has to read again and commit, while others are refused the items that it lost on.
RESERVED_SECONDS = 0.1
# A failed write counts as the state of the store for this long, since small writes may succeed on a full disk.
FAILURE_SECONDS = 5.0
ROWS_PER_CHECKPOINT = 500
PAGES_PER_SHRINK = 500
# Free pages that are kept for new rows.
SPARE_PAGES = 256

_INCREMENTAL = 2


class ServerStore(SqliteStore):
    """`on_topics` is given the topics of each transaction that fed the change feed. Call `tend` about once a second."""

    def __init__(self, path: Path, on_topics: Callable[[Set[str]], None], *, durable: bool = True) -> None:
        super().__init__(path, durable=durable)
        self._on_topics = on_topics
        self._cache = ItemCache()
        self._reserved: dict[PlainKey, tuple[object, float]] = {}
        self._acknowledged = self._dropped = self._rows_logged = 0
        self._failure: tuple[float, str] | None = None
        self.repairs = Repairs(self.path, self._rebuild, self._lost_keys)
        self._data_version = self._pragma("data_version")

    @property
    def failure(self) -> str | None:
        """Why the store cannot be used, if it has just failed or is damaged beyond repair."""
        if self.repairs.refusal:
            return "the data file is damaged, and could not be repaired"
        at, cause = self._failure or (float("-inf"), None)
        return cause if time.monotonic() - at < FAILURE_SECONDS else None

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        found = self._cache.get_many(keys, super().get_many)
        if self.repairs.hides_losses and any(item.body == LOST for item in found.values()):
            raise Unavailable("The data file is being repaired")
        return found

    def changes(self, limit: int, after: int = 0) -> list[tuple[int, Change]]:
        return super().changes(limit, max(after, self._acknowledged))

    def acknowledge(self, sequence: int) -> None:
        """Takes effect at once, and reaches the disk at the next `tend`. A crash before then replays the changes."""
        self._acknowledged = max(sequence, self._acknowledged)

    def purge(self, now: datetime, limit: int) -> int:
        if removed := super().purge(now, limit):
            self._cache.clear()
        return removed

    def tend(self) -> None:
        """Does the upkeep that would otherwise delay a commit."""
        if self.repairs.refusal:
            self.repair()
        if (acknowledged := self._acknowledged) > self._dropped:
            super().acknowledge(acknowledged)
            self._dropped = acknowledged
        if (version := self._pragma("data_version")) != self._data_version:
            # Some other program has written to the file.
            self._data_version = version
            self._cache.clear()
        if self._rows_logged >= ROWS_PER_CHECKPOINT:
            self._checkpoint()

    def shrink(self) -> bool:
        """Gives some of the file's free pages back to the disk. Returns whether there are more to give."""
        if self._pragma("auto_vacuum") != _INCREMENTAL or (free := self._pragma("freelist_count") - SPARE_PAGES) <= 0:
            return False

        def give_back() -> None:
            with self._write_lock:
                self._writer.executescript(f"PRAGMA incremental_vacuum({min(free, PAGES_PER_SHRINK)})")

        with self._answering():
            self._repairing(give_back)
        self._rows_logged += ROWS_PER_CHECKPOINT
        return free > PAGES_PER_SHRINK

    def convert(self) -> None:
        """Rewrites a file that cannot shrink by itself, if a quarter of it is free. It blocks every write meanwhile."""
        if self._pragma("auto_vacuum") != _INCREMENTAL and 4 * self._pragma("freelist_count") > self._pragma(
            "page_count"
        ):
            # It needs room for a copy. Without that the file stays as it is.
            with suppress(sqlite3.Error), self._write_lock:
                self._writer.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

    def repair(self) -> bool:
        return self.repairs.repair()

    def close(self) -> None:
        if not self._closed:
            with suppress(Unavailable):
                super().acknowledge(self._acknowledged)
        super().close()

    def _decide(self, writing: Writing, member: Submission) -> list[CommitResult]:
        """Without reservations, a request could lose every race to a worker that writes one item each millisecond."""
        now = time.monotonic()
        if self._reserved:
            self._reserved = {key: by for key, by in self._reserved.items() if by[0] != member.caller and by[1] > now}
        others, results = set(self._reserved), []
        for commit in member.commits:
            if others and any(write[0] in others for write in commit):
                results.append(CommitResult.CONFLICT)
                continue
            results.append(writing.decide(commit))
            if results[-1] is CommitResult.CONFLICT:
                for key in writing.changed(commit):
                    self._reserved[key] = member.caller, now + RESERVED_SECONDS
        return results

    def _store(self, writing: Writing, db: sqlite3.Connection) -> None:
        self._cache.writing(writing.rows)
        super()._store(writing, db)

    def _written(self, writing: Writing) -> None:
        keyed = ((Key(*key), row) for key, row in writing.rows.items())
        self._cache.written((key, Item(key, row[BODY], row[REVISION]) if row else None) for key, row in keyed)
        self._rows_logged += len(writing.rows)
        if writing.topics:
            self._on_topics(writing.topics)

    def _failed(self, error: sqlite3.Error) -> None:
        if self.failure is None:
            super()._failed(error)
        self._failure = time.monotonic(), str(error)
        self._cache.written(())

    def _rebuild(self) -> Salvaged:
        with self._write_lock:
            salvaged = salvage(self.path, SCHEMA, LOST)
            self._cache.clear()
        return salvaged

    def _lost_keys(self) -> list[Key]:
        return sorted(Key(*row) for row in self._select("pk, sk", "FROM items WHERE body = ?", [LOST]))

    def _checkpoint(self) -> None:
        """Copies the log into the file beside the writer. The log starts again only once all of it has been copied."""
        self._rows_logged = 0
        with self._answering(), closing(self._connect()) as db:
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        with self._answering(), self._write_lock:
            self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _pragma(self, name: str) -> int:
        with self._answering(), self._write_lock:
            return int(self._writer.execute(f"PRAGMA {name}").fetchone()[0])
