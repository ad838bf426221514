import sqlite3
from contextlib import closing

import pytest

from onbeat.adapters.local.sqlite import SqliteStore
from tests.support.stores import SqliteUnderTest
from tests.support.world import World


@pytest.fixture(autouse=True)
def passphrase(monkeypatch):
    monkeypatch.setenv("ONBEAT_BACKUP_PASSPHRASE", "correct horse")


@pytest.fixture
def open_folder(tmp_path):
    """Opens a data folder as a `World`, which goes on from the time and the key of another if it is given one."""
    opened = []

    def world(name, after=None, **settings):
        opened.append(subject := SqliteUnderTest(SqliteStore(tmp_path / name / "onbeat.db", durable=False)))
        then = {"now": after.now, "token": after.token} if after else {}
        return World(subject.store, subject.drain, tmp_path / name, **then, **settings)

    yield world
    for subject in opened:
        subject.store.close()


@pytest.fixture
def contents(tmp_path):
    """Everything in a data folder but its rows' revisions, the flags, and the rows that a restore makes afresh."""

    def read(name):
        query = "SELECT pk, sk, queue, due_at, list, position, (expires_at + 999) / 1000, body FROM items ORDER BY 1, 2"
        with closing(sqlite3.connect(tmp_path / name / "onbeat.db")) as db:
            rows = [row for row in db.execute(query) if not row[0].startswith(("flags", "run-time#"))]
        files = (file for kind in ("blobs", "secrets") for file in (tmp_path / name / kind).rglob("*"))
        return rows, {file.relative_to(tmp_path / name): file.read_bytes() for file in files if file.is_file()}

    return read


@pytest.fixture
def leave_unread_change():
    """Has the task `first` succeed, and leaves that in the change feed, so that `then` has not followed it yet."""

    def leave(world):
        world.register("first")
        world.register("then", trigger={"after": "first"})
        world.request("POST", "/tasks/first/trigger")
        for _ in range(3):
            world.worker.step()
            world.targets.land()
        assert (world.states("first"), world.states("then")) == (["succeeded"], [])

    return leave
