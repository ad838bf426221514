"""Writes the files of a stored format, once, when that format is new: `python -m tests.compatibility.record_format`.

The same story is played on SQLite and on DynamoDB. What the API then said of it is kept beside each, and so is a backup
of the data folder.
"""

import json
import os
import tempfile
from pathlib import Path
from shutil import copytree

import tests.conftest  # noqa: F401 (dummy AWS keys)
from onbeat.adapters.local.sqlite import SqliteStore
from onbeat.cli.main import run
from onbeat.model.record import FORMAT_VERSION
from tests.compatibility.story import play
from tests.support.ministack import Ministack
from tests.support.stores import DynamoUnderTest, SqliteUnderTest
from tests.support.world import World

PASSPHRASE = "not a real passphrase"


def main():
    folder = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    folder.mkdir()
    local, aws = folder / "data", folder / "dynamodb"
    subject = SqliteUnderTest(SqliteStore(local / "onbeat.db"))
    (folder / "data.json").write_text(json.dumps(play(World(subject.store, subject.drain, local))))
    subject.store.close()

    os.environ["ONBEAT_BACKUP_PASSPHRASE"] = PASSPHRASE
    with tempfile.TemporaryDirectory() as scratch:
        assert run(["backup", str(folder / "backup.gz"), "--data", str(copytree(local, Path(scratch, "data")))]) == 0

    with tempfile.TemporaryDirectory() as scratch, Ministack(Path(scratch)) as emulator:
        table = DynamoUnderTest(emulator.client("dynamodb"), emulator.client("dynamodbstreams"))
        (folder / "dynamodb.json").write_text(json.dumps(play(World(table.store, table.drain, aws))))
        pages = table.client.get_paginator("scan").paginate(TableName=table.table)
        (aws / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for page in pages for item in page["Items"]))
        table.store.close()


if __name__ == "__main__":
    main()
