"""`onbeat next`: when a task would fire. It stores nothing."""

from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from onbeat.cli import output
from onbeat.cli.client import Refused, connect
from onbeat.cli.files.documents import BadInput
from onbeat.cli.files.task_files import TaskFiles
from onbeat.cli.options import TASKS, Json, Tenant, instant
from onbeat.cli.output import Failure


def add_commands(app: typer.Typer) -> None:
    app.command("next", rich_help_panel=TASKS)(preview)


def preview(
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Task files, as for apply.")] = None,
    cron: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="A cron expression, in quotes.")] = None,
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="Its zone; by default, UTC.")] = None,
    dialect: Annotated[str | None, typer.Option(metavar="NAME", help="seconds, quartz or aws.")] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=500, help="How many times to show.")] = 5,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="Start from this instant, or date (UTC).")] = None,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Show when tasks in files, or a cron expression, would fire, with warnings and conflicts."""
    trigger = {"cron": cron, "timezone": timezone, "dialect": dialect}
    trigger = {name: value for name, value in trigger.items() if value is not None}
    if trigger if files else cron is None:
        raise typer.BadParameter("give either files or --cron; --timezone and --dialect need --cron")
    query = {"count": count, "after": instant(after, "--after", ahead=True)}
    if files:
        previews = _of_files(files, query, tenant)
    else:
        previews = [
            ({"trigger": trigger}, connect(tenant).post("/tasks/dry-run", {"trigger": trigger}, query, changes=False))
        ]
    if as_json:
        output.print_json(
            [{"name": task.get("name"), **shown} for task, shown in previews] if files else previews[0][1]
        )
        return
    for index, (task, shown) in enumerate(previews):
        if index:
            output.say()
        _show(task, shown)


def _of_files(files: list[str], query: dict[str, Any], tenant: str | None) -> list[tuple[dict[str, Any], Any]]:
    read = TaskFiles(files)
    if not (read.tasks or read.faults):
        raise Failure(f"There is no task in {', '.join(read.empty)}.")
    previews, client = [], None
    for task in read.tasks:
        client = client or connect(tenant)
        # A throttle that the files declare may not be on the server yet, and it moves no slot.
        sent = task.value | {"throttle": None} if str(task.value.get("throttle")) in read.throttles else task.value
        try:
            previews.append((task.value, client.post("/tasks/dry-run", sent, query, changes=False)))
        except Refused as refusal:
            if not refusal.faults:
                raise
            read.faults += [task.fault(*fault) for fault in refusal.faults]
    if read.faults:
        raise BadInput(read.faults)
    return previews


def _show(task: dict[str, Any], shown: dict[str, Any]) -> None:
    output.say(": ".join(filter(None, (task.get("name"), shown["description"]))))
    zone = _zone_of(task.get("trigger") or {})
    for time in shown["next"]:
        local = datetime.fromisoformat(time).astimezone(zone)
        output.say(
            f"  {output.when(time)}  {local:%a}" + (f" {local:%Y-%m-%d %H:%M:%S %Z}" if zone.key != "UTC" else "")
        )
    for warning in shown["warnings"]:
        output.say(f"Warning: {warning}", "yellow")
    for conflict in shown["conflicts"]:
        output.say(f"Conflict: {conflict['summary']}", "red")
        output.say(f"  Suggestion: {conflict['suggestion']}")


def _zone_of(trigger: dict[str, Any]) -> ZoneInfo:
    from onbeat.model.document import validate
    from onbeat.model.errors import Invalid
    from onbeat.model.trigger import Trigger

    try:
        return ZoneInfo(validate(Trigger, trigger).zone_name)
    except Invalid:
        # No trigger, or one that only a newer server reads. The times in UTC are right all the same.
        return ZoneInfo("UTC")
