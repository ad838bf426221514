"""Delayed runs, keys and throttles."""

import bisect
import json
import math
import sqlite3
import tempfile
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from benchmarks.peers.booking import DAY, sleep_until, task_names
from benchmarks.peers.clients import Answer, send_all
from benchmarks.peers.contenders import ONBEAT_SETTINGS, Onbeat, instant, serving
from benchmarks.peers.machine import peak_mb
from benchmarks.peers.receiver import Receiver
from benchmarks.peers.report import Report, lateness_figures
from benchmarks.peers.restate import CLIENTS, restate

SINGLE_PUTS, BULK_PUTS, BULK = 5000, 50_000, 1000
PATIENCE_SECONDS = 1800
LONE_RUNS, LONE_GAP = 200, 0.25
THROTTLE_LIMIT, THROTTLED_RUNS = 10, 300


def delayed(options: Namespace, receiver: Receiver, report: Report) -> None:
    """Putting delayed runs, beside Restate's delayed sends"""
    report.note(f"{SINGLE_PUTS:,} requests from {CLIENTS} clients, each for one run a day ahead; {ONBEAT_SETTINGS}")
    report.note(f"then {BULK_PUTS:,} runs from 2 clients, {BULK:,} to a request")
    names = [name for name in ("onbeat", "restate") if name == "onbeat" or name in (options.only or [name])]
    report.take_turns(names, options.repeat, lambda name: (_ours if name == "onbeat" else _restates)(receiver))
    ours = report.figures["onbeat"]
    if theirs := report.figures.get("restate"):
        report.target("single PUTs a second", ours["single"], "at least", theirs["single"] / 2)
    report.target("runs a second in bulk", ours["bulk"], "at least", 10_000)


def pending(options: Namespace, receiver: Receiver, report: Report) -> None:
    """A server that holds a million delayed runs"""
    report.note(f"{options.pending:,} runs, put in bulk, due evenly over 30 days from an hour ahead")
    with tempfile.TemporaryDirectory() as scratch:
        with serving(Path(scratch)) as server:
            server.call("PUT", "/tenants/default", {"max_delayed_runs": options.pending + LONE_RUNS})
            _add_task(server, receiver, "remind")
            rate = _put_in_bulk(server, "remind", options.pending, time.time() + 3600, 30 * DAY)
            memory = [peak_mb(server.pid)]
        size, began = sum(file.stat().st_size for file in Path(scratch).glob("*.db*")), time.monotonic()
        with serving(Path(scratch)) as server:
            server.call("GET", "/tasks/remind/delayed")
            restart = time.monotonic() - began
            late = _lone_runs(server, receiver)
            memory.append(peak_mb(server.pid))
            began = time.monotonic()
            server.call("GET", "/forecast")
            forecast = time.monotonic() - began
            memory.append(peak_mb(server.pid))
    report.row("filling", per_second=rate, peak_mb=memory[0], file_mb=size / 1e6)
    report.row("after kill -9", restart_seconds=restart, peak_mb=memory[1], **late)
    report.row("a day's forecast", seconds=forecast, peak_mb=memory[2])
    report.target("peak resident MB", max(memory), "under", 250)
    report.target("seconds to restart", restart, "under", 5)
    report.target(f"p99 in ms of {LONE_RUNS} lone delayed runs", late["p99_ms"], "under", 50)


def throttle(options: Namespace, receiver: Receiver, report: Report) -> None:
    """Three tasks that share a throttle of 10 a second"""
    report.note(f"{THROTTLED_RUNS} runs come due at once, and calls are timed at the receiver")
    report.take_turns(["onbeat"], options.repeat, lambda _: _throttled(receiver))
    rounds = report.series["onbeat"]
    report.target("most calls in any second", max(each["most"] for each in rounds), "at most", THROTTLE_LIMIT)
    report.target("calls a second", min(each["per_second"] for each in rounds), "at least", 0.9 * THROTTLE_LIMIT)


def keys(options: Namespace, receiver: Receiver, report: Report) -> None:
    """What 100,000 keys leave behind"""
    report.note(f"{options.keys:,} keys run once each, as delayed runs with a keyed mutex, a throttle and max_queued")
    own = {"mutex": ["customer:{key}"], "throttle": {"limit": 1, "per": "1s"}, "max_queued": 10, "overlap": "queue"}
    with tempfile.TemporaryDirectory() as scratch, serving(Path(scratch)) as server:
        _add_task(server, receiver, "sync", key="params.customer", **own)
        began = time.time()
        _put_in_bulk(server, "sync", options.keys, began, 0)
        found = receiver.collect(lambda call: json.loads(call.body)["key"], options.keys, PATIENCE_SECONDS)
        report.row("onbeat", per_second=len(found.first) / (time.time() - began), **found.faults)
        deadline = time.time() + 300
        while (left := _rows_of_keys(Path(scratch))) and time.time() < deadline:
            time.sleep(5)
        report.row("rows", **_rows(Path(scratch)))
    report.target("rows left for a key, but its run", left, "at most", 0)
    report.target("lost or doubled", sum(found.faults.values()), "at most", 0)


def _add_task(server: Onbeat, receiver: Receiver, name: str, **fields: object) -> None:
    server.apply([{"name": name, "target": {"url": f"{receiver.url}/{name}"}, **fields}])


def _rate(answers: Sequence[Answer], count: int) -> float:
    if refused := [answer for answer in answers if answer.status not in (200, 201)]:
        raise SystemExit(f"A request was answered with {refused[0].status}: {refused[0].body!r}")
    return count / (max(answer.sent + answer.seconds for answer in answers) - min(answer.sent for answer in answers))


def _put_in_bulk(server: Onbeat, task: str, count: int, first: float, spread: float) -> float:
    def request(number: int) -> bytes:
        own = range(number * BULK, min((number + 1) * BULK, count))
        runs = [{"key": f"user-{n}", "at": instant(first + spread * n / count)} for n in own]
        return server.encoded("POST", f"/tasks/{task}/delayed", {"put": runs})

    until = time.time() + PATIENCE_SECONDS
    return _rate(send_all(server.port, request, math.ceil(count / BULK), clients=2, until=until), count)


def _ours(receiver: Receiver) -> dict[str, float]:
    with serving() as server:
        _add_task(server, receiver, "remind")

        def request(number: int) -> bytes:
            return server.encoded("PUT", f"/tasks/remind/delayed/single-{number}", {"delay": "1d"})

        answers = send_all(server.port, request, SINGLE_PUTS, clients=CLIENTS, until=time.time() + PATIENCE_SECONDS)
        bulk = _put_in_bulk(server, "remind", BULK_PUTS, time.time() + DAY, DAY)
    return {"single": _rate(answers, len(answers)), "bulk": bulk}


def _restates(receiver: Receiver) -> dict[str, float]:
    with restate(receiver.url) as server:
        began = time.time()
        server.add(task_names(SINGLE_PUTS), began + DAY)
        return {"single": SINGLE_PUTS / (time.time() - began)}


def _lone_runs(server: Onbeat, receiver: Receiver) -> dict[str, float]:
    first = math.ceil(time.time()) + 3
    dues = {f"lone-{number}": first + number * LONE_GAP for number in range(LONE_RUNS)}
    server.call("POST", "/tasks/remind/delayed", {"put": [{"key": key, "at": instant(at)} for key, at in dues.items()]})
    sleep_until(max(dues.values()))
    found = receiver.collect(lambda call: json.loads(call.body)["key"], LONE_RUNS)
    if any(found.faults.values()):
        raise SystemExit(f"Some lone runs were lost or doubled: {found.faults}")
    return lateness_figures([call.at - dues[key] for key, call in found.first.items()])


def _throttled(receiver: Receiver) -> dict[str, float]:
    with serving() as server:
        server.call("PUT", "/throttles/partner", {"limit": THROTTLE_LIMIT, "per": "1s"})
        due = time.time() + 2
        for name in "abc":
            _add_task(server, receiver, name, throttle="partner")
            _put_in_bulk(server, name, THROTTLED_RUNS // 3, due, 0)
        found = receiver.collect(lambda call: json.loads(call.body)["run_id"], THROTTLED_RUNS, PATIENCE_SECONDS)
    times = sorted(call.at for call in found.first.values())
    return {
        "most": max(bisect.bisect_right(times, at + 1) - index for index, at in enumerate(times)),
        # The first window's calls did not wait.
        "per_second": (len(times) - THROTTLE_LIMIT) / (times[-1] - times[0]),
    } | found.faults


def _rows(folder: Path) -> Counter[str]:
    """Counts the rows of each kind."""
    with closing(sqlite3.connect(f"file:{next(folder.glob('*.db'))}?mode=ro", uri=True)) as database:
        return Counter(partition.partition("#")[0] for (partition,) in database.execute("SELECT pk FROM items"))


def _rows_of_keys(folder: Path) -> int:
    """Counts the rows other than runs that name a key or its digest."""
    with closing(sqlite3.connect(f"file:{next(folder.glob('*.db'))}?mode=ro", uri=True)) as database:
        rows = database.execute("SELECT pk || ' ' || sk || ' ' || body FROM items WHERE pk NOT LIKE 'run#%'")
        return sum(any(mark in row for mark in ("user-", ":sync/", "unstarted#")) for (row,) in rows)
