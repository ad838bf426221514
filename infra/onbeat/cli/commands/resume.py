"""`onbeat resume`."""

import typer

from onbeat.cli.client import connect
from onbeat.cli.commands.task_selection import All, OneTask, act_on_tasks, task_selection
from onbeat.cli.options import TASKS, DryRun, Json, Labels, Reason, Tenant


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=TASKS)(resume)


def resume(
    task: OneTask = None,
    label: Labels = None,
    every: All = False,
    reason: Reason = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Resume a task, those with a label, or all. Schedules count from now, and runs that the pause held start."""
    body = {"reason": reason} | task_selection(task, label, every=every, dry_run=dry_run)
    act_on_tasks(connect(tenant), "resume", task, body, as_json=as_json)
