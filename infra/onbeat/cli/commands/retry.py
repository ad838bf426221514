"""`onbeat retry`."""

import typer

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
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Run again a run that has ended, or the failed runs that match a filter."""
    wanted = run_filter(run, {"task": task, "key": key, "state": state, **period(since, until)}, rate, dry_run)
    if run is not None:
        show_started(connect(tenant).post(f"/runs/{run}/retry"), tenant, wait=wait, as_json=as_json)
    elif wait:
        raise typer.BadParameter("is for one run, not for a filter", param_hint="--wait")
    else:
        act_on_runs("retry", wanted, tenant, as_json=as_json)
