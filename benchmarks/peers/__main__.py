"""Measures Onbeat against its targets, beside Restate, APScheduler, DBOS and a bare loop of POSTs. Linux only.

Each has a process of its own, and they take turns at one receiver on loopback. Lateness is from the due instant to the
call's arrival there. Data folders are made in TMPDIR. The exit code is 1 if a case could not be measured; a missed
target is a result, and does not change it. When Restate takes part, everything runs in a network namespace that has
only loopback.
"""

import argparse
import json
import os
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.peers import namespace
from benchmarks.peers.agents import agent
from benchmarks.peers.bursts import burst, burst10k, register
from benchmarks.peers.contenders import CONTENDERS, add_checkout_flag, use_checkout
from benchmarks.peers.customers import delayed, keys, pending, throttle
from benchmarks.peers.large import large
from benchmarks.peers.machine import describe, hardware
from benchmarks.peers.paced import paced
from benchmarks.peers.receiver import receiving
from benchmarks.peers.recurring import quiet, steady
from benchmarks.peers.report import Report
from benchmarks.peers.seeding import read_manifest
from benchmarks.peers.table import ROUNDS, table
from benchmarks.peers.throughput import events, mutex

CASES = {case.__name__: case for case in (table, burst, paced, events, mutex, burst10k, quiet, large, register, steady)}
CASES |= {case.__name__: case for case in (delayed, pending, throttle, keys, agent)}
# The table has the rest.
DEFAULT_CASES = [name for name in CASES if name not in ("paced", "events", "mutex")]
# Each flag's default, its least value, and its meaning.
SIZES = {
    "--repeat": (ROUNDS, 1, "the cases that have rounds: report the median of this many"),
    "--tasks": (1000, 2, "burst, mutex, register: how many tasks; burst10k takes ten times as many"),
    "--paced-seconds": (30, 1, "paced: how long"),
    "--events": (3000, 1, "events: how many"),
    "--slots": (100, 1, "quiet, agent: how many slots"),
    "--stored-tasks": (100_000, 1, "large: how many tasks"),
    "--stored-runs": (1_000_000, 1, "large: how many runs"),
    "--idle-seconds": (300, 1, "large: the idle window"),
    "--pending": (1_000_000, 1, "pending: how many delayed runs"),
    "--keys": (100_000, 1, "keys: how many"),
    "--steady-seconds": (600, 4, "steady: how long"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default, all")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too, after each case")
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="whom to run; repeatable")
    add_checkout_flag(parser)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="large: seed this folder, or reuse it")
    parser.add_argument(
        "--seed-only", action="store_true", help="large: seed the folder of --keep, and measure nothing"
    )
    for flag, (default, _, meaning) in SIZES.items():
        parser.add_argument(flag, type=int, default=default, metavar="N", help=f"{meaning} (default {default:,})")
    options = parser.parse_intermixed_args()
    options.cases = options.cases or DEFAULT_CASES
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    for flag, (_, least, _) in SIZES.items():
        if getattr(options, flag[2:].replace("-", "_")) < least:
            parser.error(f"{flag} must be at least {least}")
    if options.seed_only and not options.keep:
        parser.error("--seed-only needs --keep")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    return options


def main() -> int:
    options = parse()
    with_restate = (
        "restate" in options.only if options.only else {"table", "burst", "paced", "delayed"} & set(options.cases)
    )
    if with_restate:
        namespace.enter()
    use_checkout(options.checkout)
    machine = hardware()
    # As an interrupt, so that the servers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(describe(machine), flush=True)
    reports: dict[str, Report] = {}
    # A kept folder's tasks call the port that they were seeded with.
    kept = read_manifest(options.keep)
    with receiving(kept.port if kept else 0) as receiver:
        for name in options.cases:
            print(f"\n{name}: {CASES[name].__doc__}", flush=True)
            reports[name] = report = Report()
            began, load = time.monotonic(), os.getloadavg()[0]
            receiver.take()
            report.attempt(CASES[name], options, receiver, report)
            report.note(f"took {time.monotonic() - began:.0f} s; the load average before it was {load:.2f}")
            if options.json:
                cases = {case: asdict(each) for case, each in reports.items()}
                options.json.write_text(
                    json.dumps({"args": sys.argv[1:], "machine": machine, "cases": cases}, indent=1)
                )
    return int(any(report.error for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
