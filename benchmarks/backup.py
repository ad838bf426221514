"""The time and memory that `onbeat backup` and `onbeat restore` take for a million runs, while the server runs."""

import argparse
import hashlib
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from onbeat.adapters.local.sqlite import SqliteStore
from tests.support.history import made_up_runs, put_runs
from tests.support.server import ONBEAT, Server

TARGET_MB = 300


def measured(folder, *arguments):
    """Returns the command's seconds, and its peak memory in MB.

    The kernel's own figure for a child includes the parent's memory at the fork, so the child's is read as it runs.
    """
    env, began, peak = os.environ | {"ONBEAT_BACKUP_PASSPHRASE": "benchmark"}, time.monotonic(), 0
    with subprocess.Popen([*ONBEAT, *arguments], cwd=folder, env=env) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) if "VmHWM:" in status else peak
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.monotonic() - began, peak * 1024 / 1e6


def runs_in(database):
    """Returns their number, and a digest of them with their index entries."""
    query = "SELECT pk, sk, list, position, expires_at, body FROM items WHERE pk LIKE 'run#%' ORDER BY pk, sk"
    digest, count = hashlib.sha256(), 0
    with closing(sqlite3.connect(database)) as db:
        for row in db.execute(query):
            digest.update(repr(row).encode())
            count += 1
    return count, digest.hexdigest()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    runs, now = parser.parse_args().runs, datetime.now(UTC)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with closing(SqliteStore(folder / "old/onbeat.db", durable=False)) as store:
            put_runs(store, made_up_runs(now - timedelta(days=30), now - timedelta(minutes=11), runs=runs, tasks=100))
        with Server(folder / "old"):
            figures = {"backup": measured(folder, "backup", "backup.gz", "--data", "old")}
        figures["restore"] = measured(folder, "restore", "backup.gz", "--data", "new")
        before, after = (runs_in(folder / each / "onbeat.db") for each in ("old", "new"))
        sizes = [(folder / each).stat().st_size / 1e6 for each in ("new/onbeat.db", "backup.gz")]
    print(f"{after[0]:,} runs, the same as before: {before == after}")
    print("The database has {:.0f} MB, and the backup {:.0f} MB".format(*sizes))
    for command, (seconds, megabytes) in figures.items():
        print(f"{command}: {seconds:.0f} s, at most {megabytes:.0f} MB")
    raise SystemExit(before != after or max(megabytes for _, megabytes in figures.values()) >= TARGET_MB)


if __name__ == "__main__":
    main()
