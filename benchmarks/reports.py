"""On `onbeat serve`: whether a report of a million runs is exact, and how soon it is answered.

The runs are stored as a release without roll-ups would have left them. The server counts them while it is killed again
and again, with real runs in progress, and with its feed replayed after each kill.
"""

import argparse
import json
import math
import random
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

from onbeat.adapters.local.sqlite import SqliteStore
from onbeat.model.rollup import RollupCursor
from onbeat.model.run import Run
from onbeat.model.time import format_instant
from onbeat.ports.store import Put
from tests.simulation.figures import count_of, counts_in
from tests.support.history import made_up_runs, put_runs
from tests.support.receiver import Receiver, Reply
from tests.support.server import Server, eventually

TARGET_MS = 200
PERIOD = timedelta(days=30)


def replay_feed(database, since):
    """Sends the feed each recent run's last change again, and a sample of the old ones. Returns how many."""
    query = "SELECT body, revision FROM items WHERE pk LIKE 'run#%' AND (sk >= ? OR abs(random()) % 2000 = 0)"
    with closing(sqlite3.connect(database)) as db:
        rows = [(Run.decode(body), revision) for body, revision in db.execute(query, [f"{since:%Y%m%dT%H%M%S}"])]
    puts = [
        Put(run.key, run.encode(), revision, run.due, run.listing, run.expiry, ("updated",))
        for run, revision in rows
        if run.final
    ]
    with closing(SqliteStore(database)) as store:
        store.commit_many([[put] for put in puts])
    return len(puts)


def stored_runs(database):
    with closing(sqlite3.connect(database)) as db:
        yield from (json.loads(body)["doc"] for (body,) in db.execute("SELECT body FROM items WHERE pk LIKE 'run#%'"))


def lateness_errors(database, reported):
    """Returns each percentile's relative error."""
    started = (row for row in stored_runs(database) if "started_at" in row)
    late = sorted(
        (datetime.fromisoformat(row["started_at"]) - datetime.fromisoformat(row["fire_at"])).total_seconds()
        for row in started
    )
    exact = {f"p{share}": late[math.ceil(len(late) * share / 100) - 1] for share in (50, 95, 99)} | {"max": late[-1]}
    return {name: abs(reported[name] / value - 1) for name, value in exact.items()}


def timed(server, path, rounds):
    took = []
    for _ in range(rounds):
        began = time.perf_counter()
        server.request("GET", path)
        took.append(1000 * (time.perf_counter() - began))
    assert server.request("GET", path).status == 200
    return took


def count_through_kills(server, receiver, whole, kills):
    """Returns how many changes were replayed."""
    began, replayed = datetime.now(UTC), 0
    url = receiver.answer("/live", lambda _: Reply(random.choice((200, 200, 500))))
    for number in range(5):
        task = {
            "name": f"live-{number}",
            "trigger": {"every": "1s"},
            "target": {"url": url},
            "sla": {"start_within": "2s"},
        }
        server.call("POST", "/tasks", task | {"retry": {"max_attempts": 2, "backoff": "12s"}, "overlap": "allow"})
    for _ in range(kills):
        time.sleep(random.uniform(3, 9))
        server.kill()
        replayed += replay_feed(server.folder / "onbeat.db", began)
        server.start()
    eventually(lambda: time.sleep(10) or not server.call("GET", whole)["partial"], 1800)
    return replayed


def recounted(database, before):
    """Whether the runs from before then that the replays marked are back in their ledgers and summaries."""
    with closing(sqlite3.connect(database)) as db:
        query = "SELECT 1 FROM items WHERE pk = 'rollup#default#recount' AND sk < ?"
        marked = db.execute(query, [f"{before:%Y%m%dT%H%M%S}"]).fetchone()
        (body,) = db.execute("SELECT body FROM items WHERE pk = 'rollup#default#cursor'").fetchone()
    stale = [start for starts in RollupCursor.decode(body).stale.values() for start in starts]
    return not marked and all(start > before - timedelta(days=1) for start in stale)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--kills", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=20)
    given = parser.parse_args()
    now = datetime.now(UTC).replace(microsecond=0)
    whole = "/reports/sla?" + urlencode({"since": format_instant(now - PERIOD), "limit": 5000})
    with tempfile.TemporaryDirectory() as folder, Receiver() as receiver:
        (data := Path(folder) / "data").mkdir(mode=0o700)
        with closing(SqliteStore(database := data / "onbeat.db", durable=False)) as store:
            put_runs(store, made_up_runs(now - PERIOD, now - timedelta(minutes=11), runs=given.runs, tasks=given.tasks))
        with Server(data) as server:
            began = time.monotonic()
            replayed = count_through_kills(server, receiver, whole, given.kills)
            took = time.monotonic() - began
            print(f"Counted in {took:.0f} s, through {given.kills} kills and {replayed:,} replayed changes")
            paths = {
                "30 days": whole,
                "30 days, one task": f"{whole}&task=task-1",
                "The last day": "/reports/sla",
                "The Overview": "/overview",
            }
            times = {"30 days, straight after the replays": timed(server, whole, given.rounds)}
            eventually(lambda: time.sleep(1) or recounted(database, now), 600)
            times |= {name: timed(server, path, given.rounds) for name, path in paths.items()}
            server.call("PUT", "/tasks/pause", {"all": True})
            time.sleep(20)
            report = server.call("GET", whole)
        exact = counts_in(report) == count_of(stored_runs(database)) and not report["partial"]
        errors = lateness_errors(database, report["totals"]["lateness"])
    print(f"{report['totals']['runs']:,} runs of {report['task_count']} tasks; every count is exact: {exact}")
    print("Errors of lateness: " + ", ".join(f"{name} {error:.2%}" for name, error in errors.items()))
    for name, took in times.items():
        print(f"{name}: median {median(took):.0f} ms, worst {max(took):.0f} ms")
    raise SystemExit(not exact or median(times["30 days"]) > TARGET_MS)


if __name__ == "__main__":
    main()
