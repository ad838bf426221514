"""`onbeat dismiss`."""

import typer

from onbeat.cli.client import connect
from onbeat.cli.commands.run_selection import OneRun, Rate, act_on_runs, run_filter, show_outcome
from onbeat.cli.commands.runs import InState, OfKey, OfTask
from onbeat.cli.options import RUNS, DryRun, Json, Since, Tenant, Until, period


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=RUNS)(dismiss)


def dismiss(
    run: OneRun = None,
    task: OfTask = None,
    key: OfKey = None,
    state: InState = None,
    since: Since = None,
    until: Until = None,
    rate: Rate = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Take a failed run, or those that match a filter, off the dead-letter list."""
    wanted = run_filter(run, {"task": task, "key": key, "state": state, **period(since, until)}, rate, dry_run)
    if run is None:
        act_on_runs("dismiss", wanted, tenant, as_json=as_json)
    else:
        show_outcome(connect(tenant).post(f"/runs/{run}/dismiss"), "dismissed", as_json=as_json)
