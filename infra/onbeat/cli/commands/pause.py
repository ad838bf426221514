"""`onbeat pause`."""

from typing import Annotated

import typer

from onbeat.cli.client import connect
from onbeat.cli.commands.task_selection import All, OneTask, act_on_tasks, task_selection
from onbeat.cli.options import TASKS, DryRun, Json, Labels, Reason, Tenant, instant


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=TASKS)(pause)


def pause(
    task: OneTask = None,
    label: Labels = None,
    every: All = False,
    reason: Reason = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Resume at this instant, or date (UTC).")] = None,
    span: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Resume after this long.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Shorten a pause that would last longer.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Pause a task, those with a label, or all. Runs that are running go on."""
    if until is not None and span is not None:
        raise typer.BadParameter("cannot be given with --until", param_hint="--for")
    end = instant(until, "--until", ahead=True) or instant(span, "--for", ahead=True)
    body = {"reason": reason, "until": end, "replace": replace} | task_selection(
        task, label, every=every, dry_run=dry_run
    )
    act_on_tasks(connect(tenant), "pause", task, body, as_json=as_json)
