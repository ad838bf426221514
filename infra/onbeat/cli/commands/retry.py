"""`onbeat retry`."""

import sys
from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import connect
from onbeat.cli.commands.following import show_started
from onbeat.cli.commands.run_selection import OneRun, Rate, act_on_runs, run_filter
from onbeat.cli.commands.runs import InState, OfKey, OfTask
from onbeat.cli.options import RUNS, DryRun, Json, Since, Tenant, Until, Wait, period


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=RUNS)(retry)


def retry(
    run: OneRun = None,
    task: OfTask = None,
    key: OfKey = None,
    state: InState = None,
    since: Since = None,
    until: Until = None,
    rate: Rate = None,
    dry_run: DryRun = False,
    wait: Wait = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before repeating work that succeeded.")] = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Run again a run that has ended, or the failed runs that match a filter."""
    wanted = run_filter(run, {"task": task, "key": key, "state": state, **period(since, until)}, rate, dry_run)
    if run is not None:
        client = connect(tenant)
        seen = client.get(f"/runs/{run}")
        if seen["state"] == "succeeded" and not yes:
            _confirm(f"The run {run} has succeeded, and will do its work a second time.")
        retried = client.post(f"/runs/{run}/retry", {"generation": seen["generation"]})
        show_started(retried, tenant, wait=wait, as_json=as_json)
    elif wait:
        raise typer.BadParameter("is for one run, not for a filter", param_hint="--wait")
    else:
        if state == "succeeded" and not (yes or dry_run):
            _confirm("These runs have succeeded, and will do their work a second time.")
        act_on_runs("retry", wanted, tenant, as_json=as_json)


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _confirm(warning: str) -> None:
    """Asks a person, and warns a script."""
    if not _is_interactive():
        output.warn(warning)
    elif not typer.confirm(f"{warning} Go on?", err=True):
        raise output.Failure("Nothing was retried.")
