"""A data folder as one end of a backup."""

import itertools
import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from onbeat.adapters.local.blobs import FolderBlobs
from onbeat.adapters.local.secrets import FileSecrets, every_secret
from onbeat.adapters.local.sqlite_reads import Row as Values
from onbeat.adapters.local.sqlite_writes import SCHEMA
from onbeat.cli.commands.backup.entries import Row, Secret
from onbeat.cli.output import Failure
from onbeat.engine.core.context import Settings
from onbeat.engine.core.reader import batches
from onbeat.local.folder import DATABASE, RESTORING, DataFolder
from onbeat.local.options import GRACE, HORIZON
from onbeat.model.record import FORMAT_VERSION, Key, format_of
from onbeat.ports.blobs import Blobs
from onbeat.ports.store import Change

_COLUMNS = "pk, sk, queue, due_at, list, position, expires_at, body"
_FOLDERS = ("blobs", "secrets")


@contextmanager
def _using(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise Failure(
            f"The data folder {folder} cannot be used: {getattr(error, 'strerror', None) or error}."
        ) from None


class FolderSource:
    """The rows and the change feed are read in one transaction, which a running server does not wait for."""

    is_snapshot = True

    def __init__(self, folder: Path) -> None:
        self.name, self._folder = f"the data folder {folder}", folder
        self.blobs: Blobs = FolderBlobs(folder / "blobs")
        with _using(folder):
            if not (database := folder.absolute() / DATABASE).is_file():
                raise Failure(f"There is no Onbeat data in {folder}. Give --data the server's folder, or give --stack.")
            self._db = sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=10, isolation_level=None)
            self._db.text_factory = lambda data: data.decode(errors="replace")
            self._db.execute("BEGIN")
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise Failure(f"{database} is in format {version}. Back it up with the release that wrote it.")

    def count(self) -> int:
        with _using(self._folder):
            return int(self._db.execute("SELECT count(*) FROM items").fetchone()[0])

    def rows(self) -> Iterator[Row | Change]:
        with _using(self._folder):
            yield from map(Row._make, self._db.execute(f"SELECT {_COLUMNS} FROM items"))
            for *key, body, topics in self._db.execute("SELECT pk, sk, body, topics FROM changes ORDER BY sequence"):
                yield Change(Key(*key), body, tuple(json.loads(topics)))

    def secrets(self) -> Iterator[Secret]:
        with _using(self._folder):
            yield from itertools.starmap(Secret, every_secret(self._folder / "secrets"))

    def close(self) -> None:
        self._db.close()


class FolderDestination:
    """The database is built under another name, at which no server starts, and is renamed when all else is there."""

    settings, runs_commands = Settings("", HORIZON, GRACE), True

    def __init__(self, folder: Path) -> None:
        self.name, self._folder = f"the data folder {folder}", folder
        self.blobs: Blobs = FolderBlobs(folder / "blobs")
        self._secrets, self._draft = FileSecrets(folder / "secrets"), folder / RESTORING
        self._revisions, self._format = map("restored{:x}".format, itertools.count()), 1

    def check_empty(self) -> None:
        with _using(self._folder):
            nearest = next(filter(Path.exists, (self._folder, *self._folder.absolute().parents)))
            if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
                raise Failure(f"{self._folder} cannot be used: {nearest} is not a folder that you can write to.")
            # A log that has lost its database would be applied to the new one.
            names = (DATABASE, f"{DATABASE}-wal", *(() if self._draft.exists() else _FOLDERS))
            if found := next((name for name in names if (self._folder / name).exists()), None):
                raise Failure(f"{self._folder} holds data ({found}). Restore into a new folder, or move this one away.")

    @contextmanager
    def restoring(self) -> Iterator[None]:
        with closing(DataFolder(self._folder, restoring=True)), _using(self._folder):
            # A server may have come and gone while the backup was being checked.
            self.check_empty()
            os.close(os.open(self._draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600))
            for left in filter(Path.exists, (self._folder / name for name in _FOLDERS)):
                shutil.rmtree(left)
            with closing(sqlite3.connect(self._draft, isolation_level=None)) as self._db:
                # No journal, since a draft that is not finished is thrown away.
                self._db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; BEGIN")
                indexes = [statement for statement in SCHEMA if "INDEX" in statement]
                for statement in (each for each in SCHEMA if each not in indexes):
                    self._db.execute(statement)
                yield
                for statement in (*indexes, f"PRAGMA user_version = {self._format}", "COMMIT"):
                    self._db.execute(statement)
            self._draft.rename(self._folder / DATABASE)
            os.fsync(descriptor := os.open(self._folder, os.O_RDONLY))
            os.close(descriptor)

    def put_rows(self, rows: Iterable[Row], topics: tuple[str, ...] = ()) -> None:
        for batch in batches(rows, 200):
            values: list[Values] = [(*row, next(self._revisions)) for row in batch]
            self._db.executemany(f"INSERT INTO items ({_COLUMNS}, revision) VALUES (?,?,?,?,?,?,?,?,?)", values)
            self._format = max(self._format, *(format_of(row.body) for row in batch))
            if topics:
                values = [(row.partition, row.sort, json.dumps(topics), row.body) for row in batch]
                self._db.executemany("INSERT INTO changes (pk, sk, topics, body) VALUES (?,?,?,?)", values)

    def put_secret(self, secret: Secret) -> None:
        self._secrets.put(*secret)
