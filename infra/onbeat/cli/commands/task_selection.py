"""What `pause` and `resume` share: they act on one task, on those with a label, or on all."""

import re
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import Client, segment
from onbeat.cli.output import Failure, counted, when

OneTask = Annotated[str | None, typer.Argument(metavar="[TASK]", help="The task's name.")]
All = Annotated[bool, typer.Option("--all", help="Every task of the tenant.")]


def task_selection(task: str | None, labels: list[str] | None, *, every: bool, dry_run: bool) -> dict[str, Any]:
    """Checks that the tasks are chosen in exactly one way, and returns the request's fields for it."""
    if (task is not None) + bool(labels) + every != 1:
        raise typer.BadParameter("give one of TASK, --label and --all")
    if task is not None:
        if dry_run:
            raise typer.BadParameter("is for --label and --all", param_hint="--dry-run")
        return {}
    wanted: dict[str, str | None] = {}
    for name, *value in (re.split("[=:]", label, maxsplit=1) for label in labels or ()):
        if name in wanted:
            raise typer.BadParameter(f"{name} is given twice, and a task must have every label", param_hint="--label")
        wanted[name] = value[0] if value else None
    return {"labels": wanted, "all": every, "dry_run": dry_run}


def act_on_tasks(client: Client, verb: str, name: str | None, body: dict[str, Any], *, as_json: bool) -> None:
    """Pauses or resumes the named task, or else those that `body` selects, and prints the result."""
    until = f" until {when(body['until'])}" if body.get("until") else ""
    if name is not None:
        task = client.put(f"/tasks/{segment(name)}/{verb}", body)
        if as_json:
            output.print_json(task)
        else:
            # The pause that stands may be an earlier, longer one.
            until = f" until {when(task['pause']['until'])}" if task["pause"] and task["pause"]["until"] else ""
            upcoming = f"; its next run is at {when(task['next_run_at'])}" if task["next_run_at"] else ""
            output.say(f"{verb}d {name}{until}{upcoming}")
        for warning in task["warnings"]:
            output.warn(warning)
        return
    pages = list(client.batches(client.put, f"/tasks/{verb}", body))
    names = [name for page in pages for name in page["tasks"]]
    skipped = {name: why for page in pages for name, why in page["skipped"].items()}
    if as_json:
        output.print_json({"tasks": names, "skipped": skipped})
    else:
        for each in names:
            output.say(each)
        done = f"Would {verb}" if body["dry_run"] else f"{verb.title()}d"
        output.say(f"{done} {counted(len(names), 'task')}{until}.")
    for warning in (warning for page in pages for warning in page.get("warnings", ())):
        output.warn(warning)
    if skipped:
        raise Failure(f"{counted(len(skipped), 'task')} could not be {verb}d.", map(": ".join, skipped.items()))
