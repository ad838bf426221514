"""Reading the store's SQLite file. Any number of processes may do so while one writes.

Python gives up its interpreter lock for every row that SQLite steps through, and a busy process is slow to hand it
back. So a read returns all its rows as one JSON value, and a write sends hundreds of rows in one statement.
"""

import json
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from onbeat.model.errors import Unavailable
from onbeat.model.time import EPOCH
from onbeat.ports.store import EVERYTHING, Item, Key, Listed, Span

ROWS_PER_STATEMENT = 250
DUE_PAGE = 500
# Each connection holds two files open. Further readers wait for one of these.
MAX_CONNECTIONS = 8

# CROSS JOIN fixes the order of the loops, so that the planner cannot choose to scan the items.
BY_KEYS = "FROM (VALUES {rows}) CROSS JOIN items ON pk = column1 AND sk = column2"

Row = tuple[Any, ...]
T = TypeVar("T")


class SqliteReads:
    """The reading half of the Store port."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self._idle: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        self._unopened = threading.Semaphore(MAX_CONNECTIONS)
        self._closed = False

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        rows = self._read(lambda db: find(db, "pk, sk, body, revision", list(dict.fromkeys(keys))))
        return {(key := Key(pk, sk)): Item(key, body, revision) for pk, sk, body, revision in rows}

    def query(self, partition: str, span: Span = EVERYTHING, *, limit: int) -> list[Item]:
        rows = self._range("sk, body, revision", "pk", "sk", partition, span, limit)
        return [Item(Key(partition, sk), body, revision) for sk, body, revision in rows]

    def listed(self, name: str, span: Span = EVERYTHING, *, limit: int) -> list[Listed]:
        rows = self._range("position, pk, sk", "list", "position", name, span, limit)
        return [Listed(Key(pk, sk), position) for position, pk, sk in rows]

    def due(self, queue: str, until: datetime) -> Iterator[Key]:
        source = f"""FROM items WHERE queue = ? AND due_at <= ? AND (due_at, pk, sk) > (?, ?, ?)
            ORDER BY due_at, pk, sk LIMIT {DUE_PAGE}"""
        after = [-(2**63), "", ""]
        while True:
            page = sorted(self._select("due_at, pk, sk", source, [queue, milliseconds(until), *after]))
            yield from (Key(pk, sk) for _, pk, sk in page)
            if len(page) < DUE_PAGE:
                return
            after = page[-1]

    def close(self) -> None:
        self._closed = True
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    def repair(self) -> bool:
        """Is called when SQLite finds the file damaged. Returns whether the statement is worth trying again."""
        return False

    def _range(self, columns: str, owner: str, order: str, name: str, span: Span, limit: int) -> list[list[Any]]:
        ends = {sign: end for sign, end in ((">=", span.low), ("<=", span.high)) if end is not None}
        within = "".join(f" AND {order} {sign} ?" for sign in ends)
        source = f"FROM items WHERE {owner} = ?{within} ORDER BY {order} {'DESC' if span.descending else 'ASC'} LIMIT ?"
        # Python orders strings by code point, which is also the order of their UTF-8 bytes.
        return sorted(self._select(columns, source, [name, *ends.values(), max(limit, 0)]), reverse=span.descending)

    def _select(self, columns: str, source: str, values: Sequence[object]) -> list[list[Any]]:
        return self._read(lambda db: select(db, columns, source, values))

    def _read(self, statement: Callable[[sqlite3.Connection], T]) -> T:
        """Runs it on a connection that no other thread is using. In WAL mode, that never waits for the writer."""
        if self._closed:
            raise Unavailable(f"The store at {self.path} is closed")
        with self._answering():
            db = self._take_connection()
            try:
                return self._repairing(lambda: statement(db))
            finally:
                self._idle.put(db)
                if self._closed:
                    SqliteReads.close(self)

    def _repairing(self, statement: Callable[[], T]) -> T:
        try:
            return statement()
        except sqlite3.DatabaseError as error:
            if error_code(error) != sqlite3.SQLITE_CORRUPT or not self.repair():
                raise
        return statement()

    def _take_connection(self) -> sqlite3.Connection:
        while True:
            if self._idle.empty() and self._unopened.acquire(blocking=False):
                try:
                    return self._connect()
                except sqlite3.Error:
                    self._unopened.release()
                    raise
            with suppress(queue.Empty):
                return self._idle.get(timeout=0.1)
            if self._closed:
                raise Unavailable(f"The store at {self.path} is closed")

    def _connect(self, mode: str = "rw") -> sqlite3.Connection:
        address = f"{self.path.as_uri()}?mode={mode}"
        db = sqlite3.connect(address, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
        # Bytes that were garbled on disk then spoil one record, and not every record that is read with it.
        db.text_factory = lambda data: data.decode(errors="replace")
        # Every write empties a reader's cache, so a larger one would only hold memory. Damage is for the first read
        # to find and repair.
        with suppress(sqlite3.DatabaseError):
            db.execute("PRAGMA cache_size = -512")
        return db

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"The store at {self.path} cannot be used: {error}") from error


def error_code(error: sqlite3.Error) -> int:
    """Returns SQLite's primary result code, or 0 for an error of the Python module's own."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def find(db: sqlite3.Connection, columns: str, keys: Sequence[Row]) -> list[list[Any]]:
    """Returns these columns of the items that exist, in no promised order."""
    return [row for source, values in filled(BY_KEYS, keys) for row in select(db, columns, source, values)]


def select(db: sqlite3.Connection, columns: str, source: str, values: Sequence[object]) -> list[list[Any]]:
    """Returns the rows, in no promised order."""
    sql = f"SELECT json_group_array(json_array({columns})) FROM (SELECT {columns} {source})"
    rows: list[list[Any]] = json.loads(db.execute(sql, values).fetchone()[0])
    return rows


def filled(statement: str, rows: Sequence[Row]) -> Iterator[tuple[str, list[object]]]:
    """Yields the statement and its values, once for each run of rows that `{rows}` can hold."""
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        some = rows[start : start + ROWS_PER_STATEMENT]
        marks = f"({','.join('?' * len(some[0]))})"
        yield statement.format(rows=",".join([marks] * len(some))), list(chain.from_iterable(some))


def milliseconds(instant: datetime) -> int:
    return (instant - EPOCH) // _MILLISECOND


_MILLISECOND = timedelta(milliseconds=1)
