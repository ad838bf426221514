"""What is wrong with a backup or a destination is said before anything is written."""

import gzip
import json
import random
import signal
import sqlite3
from contextlib import closing

import pytest

from onbeat.cli.commands.backup import archive
from onbeat.cli.commands.backup.folder import FolderSource
from onbeat.local.folder import DataFolder
from onbeat.model.record import FORMAT_VERSION


@pytest.fixture(autouse=True)
def quick_key(monkeypatch):
    """The real cost of a guess is a third of a second, and these tests make hundreds."""
    scrypt = archive.Scrypt
    monkeypatch.setattr(archive, "Scrypt", lambda salt, **options: scrypt(salt, **options | {"n": 2}))


@pytest.fixture
def good(offline, open_folder, tmp_path):
    world = open_folder("old")
    world.register("job", trigger={"every": "1m"})
    world.engine.blobs.put("lasting/default/a", b"hello")
    offline("backup", "good", "--data", "old")
    return (tmp_path / "good").read_bytes()


@pytest.fixture
def refusal(offline, tmp_path):
    def said(data):
        (tmp_path / "bad").write_bytes(data)
        error = offline("restore", "bad", "--data", "new", code=1).err
        assert not (tmp_path / "new").exists()
        return error

    return said


def edited(data, change):
    lines = gzip.decompress(data).splitlines(keepends=True)
    return gzip.compress(b"".join(change(lines)))


def replaced(data, old, new):
    assert old in gzip.decompress(data)
    return gzip.compress(gzip.decompress(data).replace(old, new, 1))


def test_a_backup_that_is_cut_anywhere_or_has_a_wrong_bit_is_refused(good, refusal):
    chance = random.Random(0)
    for length in (10, len(good) - 1, len(good) - 8, *chance.sample(range(10, len(good)), 8)):
        assert "cut short" in refusal(good[:length])
    # The first ten bytes are gzip's own header, some of which mean nothing.
    for place in (len(good) - 1, len(good) - 6, *chance.sample(range(10, len(good) - 9), 12)):
        flipped = good[:place] + bytes([good[place] ^ 1 << chance.randrange(8)]) + good[place + 1 :]
        assert "Error: " in refusal(flipped)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda data: b"", "is not a backup"),
        (lambda data: b"name: job\n", "is not a backup"),
        (lambda data: gzip.compress(b"name: job\n"), "is not a backup"),
        (lambda data: gzip.compress(b"\0" * 10**7), "line 1 is over the limit"),
        (lambda data: data + data, "is damaged"),
        (lambda data: edited(data, lambda lines: lines[:-1]), "cut short"),
        (lambda data: edited(data, lambda lines: lines[:-2] + lines[-1:]), "does not hold what its last line lists"),
        (
            lambda data: edited(data, lambda lines: [lines[0], b"[" * 10**5 + b"\n", *lines[1:]]),
            "line 2 cannot be read",
        ),
        (
            lambda data: replaced(data, b'"onbeat_backup":1', b'"onbeat_backup":2'),
            "from a newer Onbeat: it has layout 2",
        ),
        (lambda data: replaced(data, rb"{\"v\":1", rb"{\"v\":99"), "from a newer Onbeat: it has format 99"),
        (lambda data: replaced(data, b"lasting/default/a", b"lasting/../../a"), "cannot be read"),
        (lambda data: replaced(data, b'"lasting/default/a', b'"/tmp/a'), "cannot be read"),
        (lambda data: replaced(data, b'["secret","gAAAA', b'["secret","gAAAB'), "line 2 cannot be read"),
        (lambda data: replaced(data, b'["tenant","default"', b'["tenant",""'), "cannot be read"),
        (lambda data: replaced(data, b'["tenant","default",null', b'["tenant","default","q"'), "cannot be read"),
    ],
)
def test_so_is_one_that_is_not_a_backup_has_been_edited_or_is_newer(good, refusal, spoil, said):
    assert said in refusal(spoil(good))


def test_a_wrong_or_missing_passphrase_is_refused(good, refusal, monkeypatch):
    monkeypatch.setenv("ONBEAT_BACKUP_PASSPHRASE", "correct horse ")
    assert "is not the passphrase" in refusal(good)
    monkeypatch.delenv("ONBEAT_BACKUP_PASSPHRASE")
    assert "Set ONBEAT_BACKUP_PASSPHRASE" in refusal(good)


def test_a_destination_that_holds_data_or_is_in_use_is_left_alone(good, offline, contents, tmp_path):
    before = contents("old")
    assert "holds data (onbeat.db)" in offline("restore", "good", "--data", "old", code=1).err
    assert contents("old") == before
    (tmp_path / "theirs/secrets").mkdir(parents=True)
    assert "holds data (secrets)" in offline("restore", "good", "--data", "theirs", code=1).err
    with closing(DataFolder(tmp_path / "starting")):
        assert "is using" in offline("restore", "good", "--data", "starting", code=1).err


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_destination_that_cannot_be_a_folder_is_refused(good, offline, flags):
    for folder in ("good", "good/within"):
        assert "is not a folder" in offline("restore", "good", "--data", folder, *flags, code=1).err
    assert "is empty" in offline("restore", "good", "--data", "", *flags, code=64).err


def test_a_passphrase_is_the_same_however_its_accents_are_composed(good, offline, monkeypatch):
    monkeypatch.setenv("ONBEAT_BACKUP_PASSPHRASE", "p\u00e4ss")
    offline("backup", "b", "--data", "old")
    monkeypatch.setenv("ONBEAT_BACKUP_PASSPHRASE", "pa\u0308ss")
    assert offline("restore", "b", "--data", "new", "--json").json["secrets"] > 0


def test_a_backup_that_is_terminated_leaves_no_file(good, offline, tmp_path, monkeypatch):
    monkeypatch.setattr(FolderSource, "count", lambda _: signal.raise_signal(signal.SIGTERM))
    offline("backup", "b", "--data", "old", code=130)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["good", "old"]


def test_a_dry_run_checks_and_writes_nothing(good, offline, tmp_path):
    assert "Would restore 1 tenant, 1 task, 4 runs" in offline("restore", "good", "--data", "new", "--dry-run").out
    assert not (tmp_path / "new").exists()


def test_a_backup_replaces_no_file_and_leaves_none_when_it_fails(good, offline, tmp_path, monkeypatch):
    assert "replaces nothing" in offline("backup", "good", "--data", "old", code=1).err
    assert "standard output" in offline("backup", "-", "--data", "old", code=1).err
    assert "cannot be written" in offline("backup", "nowhere/b", "--data", "old", code=1).err
    assert "no Onbeat data in .onbeat" in offline("backup", "b", code=1).err
    assert "There is no file b" in offline("restore", "b", code=1).err
    offline("backup", "b", "--data", "old", "--stack", "Onbeat", code=64)
    with closing(sqlite3.connect(tmp_path / "old/onbeat.db")) as db:
        db.execute("DROP TABLE changes")
        assert "no such table" in offline("backup", "b", "--data", "old", code=1).err
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
        assert "the release that wrote it" in offline("backup", "b", "--data", "old", code=1).err
    monkeypatch.setenv("ONBEAT_URL", "https://onbeat.example")
    assert "does not use ONBEAT_URL" in offline("backup", "b", code=1).err
    assert sorted(each.name for each in tmp_path.iterdir()) == ["good", "old"]
    assert json.loads(gzip.decompress(good).splitlines()[0])["source"] == "the data folder old"
