"""`onbeat report`."""

import csv
import math
import sys
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect
from onbeat.cli.options import MONITORING, Json, Since, Tenant, Until, instant

# The most that the API lists.
MAX_TASKS = 5000
# No task's name starts with a bracket.
TOTAL = "(total)"

_COUNTS = (
    "runs",
    "on_time",
    "late",
    "missed",
    "succeeded",
    "failed",
    "skipped",
    "cancelled",
    "in_progress",
    "breaches",
)
_RATES = ("on_time_rate", "success_rate")
_PERCENTILES = ("p50", "p95", "p99", "max")
# Programs may read the columns before these by their places.
_LAST = ("overran", "finish_rate")
_TARGET_NAMES = {"on_time_rate": "on time", "success_rate": "success", "lateness_p95": "p95", "finish_rate": "finish"}

Figures = dict[str, Any]


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=MONITORING)(report)


def report(
    since: Since = None,
    until: Until = None,
    task: Annotated[str | None, typer.Option("--task", metavar="NAME", help="Only this task.")] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV: a row for each task, then the total.")] = False,
    tenant: Tenant = None,
) -> None:
    """Show on-time and success rates and lateness against their targets. By default, of the last 24 hours."""
    if as_json and as_csv:
        raise typer.BadParameter("cannot be used with --json", param_hint="--csv")
    period = {"since": instant(since, "--since"), "until": instant(until, "--until", end_of_day=True)}
    # Only JSON shows the series, and the longest buckets are the quickest to add up.
    query = {**period, "task": task, "limit": MAX_TASKS, "bucket": None if as_json else "3650d"}
    reply = connect(tenant).get("/reports/sla", query)
    rows = [*reply["tasks"], {**reply["totals"], "task": TOTAL}]
    if as_json:
        output.print_json(reply)
    elif as_csv:
        write_csv(rows)
    else:
        _print_table(reply, rows)
    for note in reply["notes"]:
        output.warn(note)


def write_csv(rows: list[Figures]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("task", *_COUNTS, *_RATES, *(f"lateness_{name}" for name in _PERCENTILES), *_LAST))
    for row in rows:
        figures = (*(row[name] for name in (*_COUNTS, *_RATES)), *(row["lateness"][name] for name in _PERCENTILES))
        writer.writerow(map(_inert, (row["task"], *figures, *(row[name] for name in _LAST))))


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = output.safe(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _print_table(reply: dict[str, Any], rows: list[Figures]) -> None:
    targets = reply["targets"]
    output.say(
        f"{output.when(reply['covered_since'])} to {output.when(reply['covered_until'])}. Targets: "
        f"{targets['on_time_rate']:.0%} on time, {targets['success_rate']:.0%} success, "
        f"p95 lateness under {targets['lateness_p95']:.0f}s."
    )
    headings = ("task", "runs", "on time", "success", "late", "missed", "failed", "overran", *_PERCENTILES, "targets")
    output.table(headings, map(_line, rows if reply["tasks"] else ()), "No runs in this period.")


def _line(row: Figures) -> list[object]:
    # Rounded down, so that a rate which misses its target is not shown as meeting it.
    rates = (None if row[name] is None else f"{math.floor(round(row[name] * 1000, 6)) / 10}%" for name in _RATES)
    lateness = (None if (seconds := row["lateness"][name]) is None else f"{seconds:.2f}s" for name in _PERCENTILES)
    unmet = [words for name, words in _TARGET_NAMES.items() if row["met"].get(name) is False]
    verdict = f"not met: {', '.join(unmet)}" if unmet else "met" if any(row["met"].values()) else None
    return [
        row["task"],
        row["runs"],
        *rates,
        row["late"],
        row["missed"],
        row["failed"],
        row["overran"],
        *lateness,
        verdict,
    ]
