"""The store in one SQLite file."""

import json
import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from onbeat.adapters.local.sqlite_reads import SqliteReads, milliseconds
from onbeat.adapters.local.sqlite_writes import SCHEMA, Preparer, Submission, Writing
from onbeat.model.errors import NewerFormat, Unavailable
from onbeat.model.record import FORMAT_VERSION
from onbeat.ports.store import Change, Commit, CommitResult, Key

# The newest format that this release opens. A file's `user_version` is the highest format of the items in it.
FORMAT = FORMAT_VERSION

T = TypeVar("T")
_log = logging.getLogger(__name__)


class SqliteStore(SqliteReads):
    """`on_change` is called after a commit that fed the change feed. `durable=False` skips the fsync, for tests."""

    def __init__(self, path: Path | str, *, on_change: Callable[[], None] | None = None, durable: bool = True) -> None:
        super().__init__(path)
        self._on_change = on_change
        self._prepare = Preparer()
        self._write_lock = threading.Lock()
        self._turn = threading.Condition()
        self._waiting: list[Submission] = []
        self._leading = False
        with self._answering():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            # Read-only, because closing a writable connection would fold a newer release's log into its file.
            logged = Path(f"{self.path}-wal").exists()
            with closing(self._connect("ro" if logged else "rw")) as probe:
                new = self._is_new(probe)
            self._writer = self._connect()
            if new:
                # It can be chosen only before the first write. It lets the file shrink after a purge.
                self._writer.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._writer.executescript(f"""
                PRAGMA journal_mode = WAL; PRAGMA synchronous = {"FULL" if durable else "OFF"}; PRAGMA fullfsync = ON;
                PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 33554432""")
            with self._transaction() as db:
                for statement in SCHEMA if self._is_new(db) else ():
                    db.execute(statement)

    def commit_many(self, commits: Sequence[Commit]) -> list[CommitResult]:
        return self.submit([Submission(self._prepare(commits), threading.get_ident())])[0] if commits else []

    def submit(self, submissions: list[Submission]) -> list[list[CommitResult]]:
        """Writes them. Calls that arrive during one fsync share the next: the first thread to wake writes them all."""
        with self._turn:
            self._waiting += submissions
            self._turn.wait_for(lambda: submissions[0].results is not None or not self._leading)
            if leads := submissions[0].results is None:
                group, self._waiting, self._leading = self._waiting, [], True
        if leads:
            self._lead(group)
        return [member.results or [] for member in submissions]

    def changes(self, limit: int, after: int = 0) -> list[tuple[int, Change]]:
        """Returns the oldest changes that are not yet acknowledged, each with its sequence number."""
        source = "FROM changes WHERE sequence > ? ORDER BY sequence LIMIT ?"
        rows = sorted(self._select("sequence, pk, sk, topics, body", source, [after, max(limit, 0)]))
        return [(number, Change(Key(pk, sk), body, tuple(json.loads(topics)))) for number, pk, sk, topics, body in rows]

    def acknowledge(self, sequence: int) -> None:
        """Drops that change and all before it."""
        self._write(lambda db: db.execute("DELETE FROM changes WHERE sequence <= ?", [sequence]))

    def purge(self, now: datetime, limit: int) -> int:
        """Removes up to `limit` expired items, and returns how many."""
        expired = "SELECT rowid FROM items WHERE expires_at <= ? ORDER BY expires_at LIMIT ?"
        values = [milliseconds(now), max(limit, 0)]
        return self._write(lambda db: db.execute(f"DELETE FROM items WHERE rowid IN ({expired})", values).rowcount)

    def close(self) -> None:
        super().close()
        with self._write_lock:
            self._writer.close()

    def _lead(self, group: list[Submission]) -> None:
        results = [[CommitResult.UNKNOWN] * len(member.commits) for member in group]
        try:
            writing, results = self._repairing(lambda: self._apply(group))
        except sqlite3.Error as error:
            self._failed(error)
        else:
            self._written(writing)
        finally:
            with self._turn:
                for member, own in zip(group, results, strict=True):
                    member.results = own
                self._leading = False
                self._turn.notify_all()

    def _apply(self, group: list[Submission]) -> tuple[Writing, list[list[CommitResult]]]:
        with self._transaction() as db:
            writing = Writing.begin(db, group)
            results = [self._decide(writing, member) for member in group]
            self._store(writing, db)
        return writing, results

    def _decide(self, writing: Writing, member: Submission) -> list[CommitResult]:
        return list(map(writing.decide, member.commits))

    def _store(self, writing: Writing, db: sqlite3.Connection) -> None:
        writing.end(db)

    def _written(self, writing: Writing) -> None:
        if self._on_change and writing.topics:
            self._on_change()

    def _failed(self, error: sqlite3.Error) -> None:
        _log.error("Could not write to %s: %s", self.path, error, extra={"action": "store_write_failed"})

    def _write(self, statement: Callable[[sqlite3.Connection], T]) -> T:
        def once() -> T:
            with self._transaction() as db:
                return statement(db)

        with self._answering():
            return self._repairing(once)

    def _is_new(self, db: sqlite3.Connection) -> bool:
        probe = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        version, tables = db.execute(probe).fetchone()
        if version > FORMAT:
            raise NewerFormat(
                f"{self.path} is in format {version}, but this release reads only up to {FORMAT}; upgrade Onbeat"
            )
        if tables and not version:
            raise Unavailable(f"The store at {self.path} cannot be used: it is another program's database")
        return not version

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._write_lock, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer
