"""Backing up a data folder, and restoring into another."""

import gzip
import random
import sqlite3
import stat
import threading
from collections import Counter
from contextlib import closing

import pytest

from onbeat.adapters.local.blobs import FolderBlobs
from onbeat.cli.commands.backup import archive
from onbeat.cli.commands.backup.folder import FolderDestination
from onbeat.engine.background.sweep import recover
from onbeat.engine.tenants.secrets import signing_keys
from onbeat.local.folder import CannotStart, DataFolder
from onbeat.local.options import GRACE
from onbeat.ports.store import Key, Put
from tests.compatibility.story import play
from tests.support.world import HANG

EVERY_SLOT = {"trigger": {"every": "1m"}, "misfire": "all", "overlap": "queue"}


@pytest.fixture
def source(open_folder):
    play(world := open_folder("old"))
    return world


def test_everything_arrives_and_the_backup_is_left_as_it_was(offline, source, contents, tmp_path):
    source.engine.blobs.put("lasting/default/large", large := random.Random(1).randbytes(2 * archive.PART_BYTES + 1))
    source.engine.blobs.put("lasting/default/empty", b"")
    source.engine.secrets.put("default", "Mixed.Case", "päss\r\nword")
    saved = offline("backup", "b", "--data", "old", "--json").json
    written = (tmp_path / "b").read_bytes()
    restored = offline("restore", "b", "--data", "new", "--json").json

    assert contents("new") == contents("old")
    assert FolderBlobs(tmp_path / "new/blobs").get("lasting/default/large") == large
    assert (tmp_path / "b").read_bytes() == written
    assert saved["runs"] == restored["runs"] == sum(row[0].startswith("run#") for row in contents("old")[0]) > 20
    assert (saved["tenants"], saved["bytes"]) == (2, len(written))
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("b", "new", "new/onbeat.db")]
    assert modes == [0o600, 0o700, 0o600]


@pytest.mark.parametrize("resume", [False, True])
def test_no_run_starts_until_dispatch_is_turned_on_and_other_flags_stay(offline, open_folder, resume):
    old = open_folder("old")
    old.register("job", **EVERY_SLOT)
    old.request("PUT", "/flags/retries", {"enabled": False})
    old.request("PUT", "/flags/dispatch", {"enabled": not resume})
    offline("backup", "b", "--data", "old")
    said = offline("restore", "b", "--data", "new", *["--resume"] * resume).out
    new = open_folder("new", old)
    new.run_for("2m")

    assert bool(new.targets.flights) == resume == ("flags set dispatch on" not in said)
    off = {flag["name"] for flag in new.request("GET", "/flags").json["items"] if not flag["enabled"]}
    assert off == ({"retries"} if resume else {"retries", "dispatch"})


def test_a_cut_over_loses_and_doubles_no_slot(offline, open_folder):
    """The source goes on planning and holding runs after the backup, and the move takes a quarter of an hour."""
    old = open_folder("old")
    old.register("every-slot", **EVERY_SLOT)
    old.register("usual", trigger={"every": "1m"})
    old.run_for("5m1s")
    old.request("PUT", "/flags/dispatch", {"enabled": False})
    old.run_for("2m")
    offline("backup", "b", "--data", "old")
    old.run_for("13m")
    offline("restore", "b", "--data", "new")
    recover((new := open_folder("new", old)).engine)
    new.run_for("1m")
    new.request("PUT", "/flags/dispatch", {"enabled": True})
    new.run_for("2m")

    def called(task):
        return [flight.call.payload["slot"] for world in (old, new) for flight in world.targets.of(task)]

    assert called("every-slot") == [f"2030-01-07T00:{minute:02}:00Z" for minute in range(1, 24)]
    assert len(called("usual")) == len(set(called("usual"))) < 23
    assert sum(run.slots for run in new.runs("usual")) == 23
    new.request("POST", "/tasks/usual/backfill", {"from": "2030-01-07T00:05:00Z", "to": new.now.isoformat()})
    new.settle()
    assert sorted(called("usual")) == called("every-slot")


def test_a_quota_that_a_stack_has_spread_over_stripes_is_whole_on_one_machine(offline, open_folder):
    old = open_folder("old", stripes=4, striped_from=5)
    old.request("PUT", "/tenants/acme", {"max_concurrent_runs": 40, "allowed_targets": ["https://target.example"]})
    old.register("sync", "acme", overlap="allow", retry={"max_attempts": 1})
    old.targets.behave("sync", HANG)

    def start(world, count):
        for _ in range(count):
            world.request("POST", "/tasks/sync/trigger", headers={"Onbeat-Tenant": "acme"})
            world.run_for("1s")

    start(old, 12)
    assert old.engine.store.query("pool#acme#quota:max_concurrent_runs/0", limit=1)
    offline("backup", "b", "--data", "old")
    offline("restore", "b", "--data", "new", "--resume")
    recover((new := open_folder("new", old)).engine)
    new.targets.behave("sync", HANG)
    new.settle()
    start(new, 42)
    assert Counter(new.states(tenant="acme")) == {"failed": 12, "running": 40, "waiting": 2}


def test_what_the_change_feed_had_not_come_to_is_acted_on_once(offline, open_folder, leave_unread_change):
    old = open_folder("old")
    leave_unread_change(old)
    offline("backup", "b", "--data", "old")
    offline("restore", "b", "--data", "new", "--resume")
    new = open_folder("new", old)
    new.run_for("1m")

    assert [flight.call.task for flight in new.targets.flights] == ["then"]
    assert (new.engine.store.query("kept", limit=1), new.poison, new.request("GET", "/alerts").json["items"]) == (
        [],
    ) * 3


def test_a_backup_is_of_one_instant_while_another_thread_writes(offline, open_folder, tmp_path):
    store, stop = open_folder("old").engine.store, threading.Event()
    keys = [Key(f"data#default#{number}", "n") for number in range(20)]
    for number, key in enumerate(keys):
        # The rows that change together lie far apart in the file.
        store.commit_many(
            [[Put(key, "0", None)], *([Put(Key(f"log#{number}", f"{n}"), "x" * 500, None)] for n in range(300))]
        )

    def count_up():
        while not stop.is_set():
            found = store.get_many(keys)
            store.commit_many([[Put(key, str(int(item.body) + 1), item.revision) for key, item in found.items()]])

    (writer := threading.Thread(target=count_up)).start()
    try:
        offline("backup", "b", "--data", "old")
    finally:
        stop.set()
        writer.join()
    offline("restore", "b", "--data", "new")
    with closing(sqlite3.connect(tmp_path / "new/onbeat.db")) as db:
        ((seen,),) = db.execute("SELECT DISTINCT body FROM items WHERE sk = 'n'")
    assert 0 < int(seen) < int(store.get_many(keys)[keys[0]].body)


def test_secrets_are_encrypted_or_left_out(offline, source, open_folder, tmp_path, monkeypatch):
    offline("backup", "with", "--data", "old")
    monkeypatch.delenv("ONBEAT_BACKUP_PASSPHRASE")
    assert "--no-secrets" in offline("backup", "refused", "--data", "old", code=1).err
    offline("backup", "without", "--data", "old", "--no-secrets")
    for name, flags in (("with", ["--no-secrets"]), ("without", [])):
        text = gzip.decompress((tmp_path / name).read_bytes())
        assert b"not-a-real-secret" not in text
        assert b"whsec_" not in text
        assert "new signing key" in offline("restore", name, "--data", f"new-{name}", *flags).err
        new = open_folder(f"new-{name}", source)
        assert new.request("GET", "/secrets").json["items"] == []
        assert signing_keys(new.engine, "billing") not in ((), signing_keys(source.engine, "billing"))
    assert not (tmp_path / "refused").exists()


def test_an_interrupted_restore_starts_no_server_and_can_be_run_again(offline, source, contents, tmp_path, monkeypatch):
    source.engine.secrets.put("default", "only-in-the-first", "x")
    offline("backup", "first", "--data", "old")
    source.engine.secrets.delete("default", "only-in-the-first")
    offline("backup", "second", "--data", "old")
    put_rows = FolderDestination.put_rows

    def then_fail(self, rows, topics=()):
        put_rows(self, rows, topics)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(FolderDestination, "put_rows", then_fail)
        assert "No space left" in offline("restore", "first", "--data", "new", code=1).err
    with pytest.raises(CannotStart, match="did not finish"):
        DataFolder(tmp_path / "new")
    offline("restore", "second", "--data", "new")
    DataFolder(tmp_path / "new").close()
    assert contents("new") == contents("old")


def test_a_run_that_was_late_is_listed_by_its_end_though_the_runtimes_file_such_runs_differently(offline, open_folder):
    """`World` has the stack's timing, under which a run that ends within a minute needs no row of its own."""
    old = open_folder("old")
    old.register("job")
    old.targets.behave("job", takes="30s")
    old.request("POST", "/tasks/job/trigger")
    old.run_for("1m")
    offline("backup", "b", "--data", "old")
    offline("restore", "b", "--data", "new")
    new = open_folder("new", old, grace=GRACE)
    assert [run["task"] for run in new.request("GET", "/runs", by="finished").json["items"]] == ["job"]
