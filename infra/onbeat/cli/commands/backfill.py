"""`onbeat backfill`: runs the past slots of a task, or of a pipeline."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.commands.following import show_started
from onbeat.cli.options import RUNS, DryRun, Json, TaskName, Tenant, Wait, instant
from onbeat.cli.output import counted


class OnFailure(StrEnum):
    stop = "stop"
    continue_ = "continue"


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=RUNS)(backfill)


def backfill(
    task: TaskName,
    start: Annotated[str, typer.Option("--from", metavar="TIME", help="An instant, a date (UTC), or a time ago.")],
    end: Annotated[
        str, typer.Option("--to", metavar="TIME", help="The end, inclusive; a date includes its whole day.")
    ] = "now",
    pipeline: Annotated[
        bool, typer.Option("--pipeline", help="Take each instant through every step of the task's pipeline, in order.")
    ] = False,
    parallel: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="With --pipeline: how many instants at a time. 1 by default.")
    ] = None,
    on_failure: Annotated[OnFailure | None, typer.Option(help="With --pipeline. It stops by default.")] = None,
    wait: Wait = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Run a task's past slots that have not run."""
    period: dict[str, Any] = {"from": instant(start, "--from"), "to": instant(end, "--to", end_of_day=True)}
    options = {"parallel": parallel, "on_failure": on_failure}
    if pipeline:
        body = period | {name: value for name, value in options.items() if value}
        path = f"/pipelines/{segment(task)}/backfill"
        if dry_run:
            _show_plan(connect(tenant).post(f"{path}/dry-run", body, changes=False), as_json=as_json)
        else:
            show_started(connect(tenant).post(path, body), tenant, wait=wait, as_json=as_json)
        return
    for name in (name for name, value in (options | {"wait": wait}).items() if value):
        raise typer.BadParameter("needs --pipeline", param_hint=f"--{name.replace('_', '-')}")
    body = period | {"dry_run": dry_run}
    done = connect(tenant).post(f"/tasks/{segment(task)}/backfill", body, changes=not dry_run)
    if as_json:
        output.print_json(done)
    else:
        runs, slots = counted(len(done["runs"]), "run"), counted(done["slots"], "slot")
        output.say(f"{'Would queue' if dry_run else 'Queued'} {runs} for the {slots} in that period.")


def _show_plan(plan: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        output.print_json(plan)
    else:
        output.say(f"Would take {counted(plan['instants'], 'instant')} through {', '.join(plan['tasks'])}.")
