"""`onbeat cancel`."""

import typer

from onbeat.cli.client import connect
from onbeat.cli.commands.run_selection import OneRun, Rate, act_on_runs, run_filter, show_outcome
from onbeat.cli.commands.runs import InState, OfKey, OfTask
from onbeat.cli.options import RUNS, DryRun, Json, Reason, Since, Tenant, Until, period


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=RUNS)(cancel)


def cancel(
    run: OneRun = None,
    task: OfTask = None,
    key: OfKey = None,
    state: InState = None,
    since: Since = None,
    until: Until = None,
    reason: Reason = None,
    rate: Rate = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Cancel a run, or the waiting, retrying and running ones that match a filter."""
    wanted = run_filter(run, {"task": task, "key": key, "state": state, **period(since, until)}, rate, dry_run)
    if run is None:
        act_on_runs("cancel", wanted | {"reason": reason}, tenant, as_json=as_json)
        return
    shown = connect(tenant).post(f"/runs/{run}/cancel", {"reason": reason})
    show_outcome(shown, "is being stopped" if shown["state"] == "running" else shown["state"], as_json=as_json)
