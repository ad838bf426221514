"""`onbeat runs`: list and show."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import RUNS, Json, Limit, Since, Tenant, Until, add_group, period
from onbeat.cli.output import Failure, elapsed, when

_RUN_ID = re.compile(r"[0-9]{8}T[0-9]{9}-[a-z2-7]{16}(-[a-z2-7]{10})?")


class RunState(StrEnum):
    scheduled = "scheduled"
    waiting = "waiting"
    running = "running"
    retrying = "retrying"
    succeeded = "succeeded"
    failed = "failed"
    cancelled = "cancelled"
    skipped = "skipped"
    missed = "missed"


class Order(StrEnum):
    slot = "slot"
    started = "started"
    finished = "finished"


OfTask = Annotated[str | None, typer.Option("--task", metavar="NAME", help="Only this task's runs.")]
OfKey = Annotated[str | None, typer.Option("--key", metavar="KEY", help="Only the runs that have this key.")]
InState = Annotated[RunState | None, typer.Option("--state", metavar="STATE", help=f"One of {', '.join(RunState)}.")]
RunOrTask = Annotated[str, typer.Argument(metavar="RUN|TASK", help="A run's id, or a task for its latest run.")]


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "runs", "List runs, or show one with its attempts.", RUNS)
    group.command("list")(list_runs)
    group.command("show")(show_run)


def list_runs(
    task: OfTask = None,
    key: OfKey = None,
    state: InState = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        Order | None, typer.Option(help="The time to sort by, and that --since and --until mean. By default, the slot.")
    ] = None,
    dismissed: Annotated[bool, typer.Option("--dismissed", help="The failed runs that were dismissed.")] = False,
    with_dismissed: Annotated[
        bool, typer.Option("--with-dismissed", help="With --state failed, the dismissed runs too.")
    ] = False,
    limit: Limit = 50,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List runs, newest first. --state failed is the dead-letter list.

    --since alone also takes in the runs of earlier slots that have started since then, such as a backfill's.
    """
    which = "any" if with_dismissed else dismissed or None
    query = {"task": task, "key": key, "state": state, "dismissed": which, **period(since, until)}
    # One more than is shown, to know whether there are more.
    client, most = connect(tenant), limit and limit + 1
    runs = list(client.items("/runs", query | {"by": by}, most))
    if since and not (until or by):
        found = {run["id"]: run for run in (*runs, *client.items("/runs", query | {"by": "started"}, most))}
        runs = sorted(found.values(), key=_last_activity, reverse=True)
    shown = runs[: limit or None]
    if as_json:
        output.print_json(shown)
    else:
        keyed = any(run["key"] is not None for run in shown)
        rows = (
            (
                *(
                    run["id"],
                    run["task"],
                    *([run["key"]] * keyed),
                    run["state"],
                    when(run["slot"] or run["fire_at"]),
                    when(run["started_at"]),
                    run["attempt"],
                ),
                *(elapsed(run["started_at"], run["finished_at"]), remark(run)),
            )
            for run in shown
        )
        output.table(
            ("id", "task", *(["key"] * keyed), "state", "due", "started", "attempts", "took", "note"), rows, "No runs."
        )
    output.note_more(len(shown), len(runs))


def _last_activity(run: dict[str, Any]) -> tuple[datetime, str]:
    return datetime.fromisoformat(run["started_at"] or run["slot"] or run["fire_at"]), run["id"]


def show_run(name: RunOrTask, as_json: Json = False, tenant: Tenant = None) -> None:
    """Show a run, with its attempts."""
    run = find_run(name, tenant)
    if as_json:
        output.print_json(run)
        return
    output.details(
        {
            **{field: run[field] for field in ("id", "task", "state", "reason", "error")},
            "cancelling": run["cancel_reason"],
            "dismissed": run["dismissed"] or None,
            "triggered by": run["triggered_by"],
            "as of": run["as_of"],
            "key": run["key"],
            "after": ", ".join(f"{task} ({id})" for task, id in (run["upstream"] or {}).items()),
            "slot": run["slot"],
            "slots": f"{run['slots']}, to {run['last_slot']}" if run["slots"] > 1 else None,
            "due": run["fire_at"],
            "missed unless started by": run["start_before"],
            "started": run["started_at"],
            "finished": run["finished_at"],
            "expected finish": run["expected_finish"],
            "must finish by": run["finish_by"],
            "next attempt": run["next_attempt_at"],
            "SLA breaches": ", ".join(run["breaches"]),
            "progress": progress_of(run),
            **{field: run[field] for field in ("params", "result", "generation")},
            "trace id": run["trace_id"],
        }.items()
    )
    if run["attempts"]:
        output.say()
        rows = (
            (
                *(each["generation"], each["number"], when(each["started_at"])),
                *(elapsed(each["started_at"], each["finished_at"]), each["outcome"], each["status"], each["error"]),
            )
            for each in run["attempts"]
        )
        output.table(("generation", "attempt", "started", "took", "outcome", "status", "error"), rows)


def is_run_id(name: str) -> bool:
    return bool(_RUN_ID.fullmatch(name))


def find_run(name: str, tenant: str | None) -> dict[str, Any]:
    """The run of that id, or the latest of the task of that name, which may have been deleted since."""
    client = connect(tenant)
    run: dict[str, Any]
    if is_run_id(name):
        run = client.get(f"/runs/{name}")
    else:
        path = f"/tasks/{segment(name)}"
        run = next(client.items("/runs", {"task": name}, 1), {}) or client.get(path)["last_run"]
    if not run:
        raise Failure(f"The task {name} has not run yet.")
    return run


def progress_of(run: dict[str, Any]) -> str | None:
    if not (progress := run["progress"]):
        return None
    total = "" if progress["total"] is None else f" of {progress['total']}"
    if total and progress["done"] > progress["total"]:
        total = f" (expected {progress['total']})"
    return f"{progress['done']}{total} done" + (f", {progress['failed']} failed" if progress["failed"] else "")


def remark(run: dict[str, Any]) -> str | None:
    """The one thing that best explains the run's state."""
    if run["state"] in ("running", "succeeded"):
        return progress_of(run)
    text: str | None = (run["state"] in ("failed", "retrying") and run["error"]) or run["reason"]
    return text
