"""Simulates the AWS stack under AWS's limits, and reports its cost and lateness. It uses no network."""

import argparse
import gc
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.cost import delayed, report, stack, workloads
from benchmarks.cost.agent import idle_agent_month
from benchmarks.cost.limits import Limits
from benchmarks.cost.overview import open_overview_month
from benchmarks.cost.workloads import COST_CASES, LOAD_CASES

PAGE = Path(__file__).parents[2] / "docs/reference/cost.md"
PRICED = COST_CASES | delayed.DELAYED_CASES
CASES = PRICED | LOAD_CASES


def _play(name, case, seed):
    print(f"Simulating {name}", file=sys.stderr)
    return (workloads.load if name in LOAD_CASES else workloads.cost if name in COST_CASES else delayed.cost)(
        case, seed
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--size", type=float, default=1, help="scales the named cases, or with none the load cases")
    parser.add_argument("--options", type=json.loads, default={}, help="""the stack's, as in '{"shards": 64}'""")
    parser.add_argument("--limits", type=json.loads, default={}, help="""AWS's, as in '{"concurrency": 10}'""")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="how many cases to play at once")
    parser.add_argument("--write", action="store_true", help="also replace the tables in docs/reference/cost.md")
    given = parser.parse_args()
    if unknown := [name for name in given.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}")
    if unknown := [name for name in given.limits if not hasattr(Limits, name)]:
        parser.error(f"there is no limit {unknown[0]}")
    if not 0 < given.size < float("inf"):
        parser.error("--size must be a number above 0")
    if given.write and (given.cases or given.options or given.limits):
        parser.error("--write takes every case, with its own options and limits")
    # A large case holds millions of objects, which the collector would otherwise walk again and again.
    gc.set_threshold(200_000, 20, 100)
    if not given.write:
        stack.cache_folder = PAGE.parents[2] / ".cost_cache"
    cases = {}
    for name in given.cases or CASES:
        case = CASES[name].scaled(given.size if given.cases or name in LOAD_CASES else 1)
        cases[name] = replace(case, options=case.options | given.options, limits=replace(case.limits, **given.limits))
    with ProcessPoolExecutor(given.jobs) as pool:
        playing = {name: pool.submit(_play, name, case, given.seed) for name, case in cases.items()}
    costs, loads = ({n: playing[n].result() for n in cases if n in kind} for kind in (PRICED, LOAD_CASES))
    if given.cases:
        tables = {
            f"{name}: {title}": table
            for name, result in (costs | loads).items()
            for title, table in report.details(result).items()
        }
        tables["targets"] = report.targets(costs, loads)
    else:
        tables = report.tables(costs, loads) | {"groups": report.steps_by_meter(costs["groups"])}
        tables["idle"] = report.idle_table(report.idle_month(given.options, given.seed))
        tables["agent"] = report.idle_table(idle_agent_month(given.options, given.seed), report.AGENT_TARGET)
        tables["overview"] = report.idle_table(open_overview_month(given.options, given.seed), report.OVERVIEW_TARGET)
    print("Everything here is simulated. Nothing has run on AWS.\n")
    for name, table in tables.items():
        print(f"{name}\n\n{table}\n")
    if given.write:
        PAGE.write_text(report.filled(PAGE.read_text(), tables))


if __name__ == "__main__":
    # The order of a set of strings decides the order of some requests, and so must be seeded too.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    main()
