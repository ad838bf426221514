"""`onbeat tasks`: list, show, export and delete."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.commands import task_history
from onbeat.cli.commands.flags import warn_if_dispatch_is_off
from onbeat.cli.files.documents import yaml_lines
from onbeat.cli.options import TASKS, Json, Labels, Limit, TaskName, Tenant, add_group
from onbeat.cli.output import when

Yaml = Annotated[bool, typer.Option("--yaml", help="Print YAML that `onbeat apply` takes.")]

_FIRST = ("name", "description", "trigger", "target", "params")


class TaskState(StrEnum):
    active = "active"
    paused = "paused"


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "tasks", "List, show, export, delete or roll back tasks.", TASKS)
    group.command("list")(list_tasks)
    group.command("show")(show_task)
    group.command("delete")(delete_tasks)
    group.command("history")(task_history.history)
    group.command("rollback")(task_history.rollback)


def list_tasks(
    label: Labels = None,
    state: Annotated[TaskState | None, typer.Option(help="Only tasks in this state.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only tasks managed by this name.")] = None,
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Only names that start with this.")] = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only names or descriptions that hold this, in any case.")
    ] = None,
    failing: Annotated[bool, typer.Option("--failing", help="Only tasks that have dead letters.")] = False,
    internal: Annotated[bool, typer.Option("--internal", help="List plugins' internal steps instead.")] = False,
    finished: Annotated[
        bool | None, typer.Option("--finished/--unfinished", help="Only tasks that have no slot left, or the others.")
    ] = None,
    limit: Limit = 0,
    as_yaml: Yaml = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List tasks by name, each with its last run."""
    _check_format(as_yaml, as_json)
    query = {"label": label, "state": state, "managed_by": owner, "prefix": prefix, "finished": finished}
    query |= {"search": search, "failing": failing or None}
    # A step that fails, or that is asked for by name or label, is not kept apart.
    query["internal"] = internal or (None if failing or prefix or label or owner else False)
    tasks = list(connect(tenant).items("/tasks", query, limit))
    if as_json:
        output.print_json(tasks)
    elif as_yaml:
        own = [task for task in tasks if not _is_defined_in_code(task)]
        used = sorted({name for task in own if isinstance(name := task.get("throttle"), str)})
        rates = {name: connect(tenant).get(f"/throttles/{segment(name)}") for name in used}
        throttles = {name: {"limit": rate["limit"], "per": rate["per"]} for name, rate in rates.items()}
        _export(({"throttles": throttles} if throttles else {}) | {"tasks": [as_written(task) for task in own]})
        if jobs := len(tasks) - len(own):
            output.note(f"Left out {output.counted(jobs, 'job')}, which only a plugin's code can change.")
    else:
        rows = (
            (t["name"], _state(t), when(t["next_run_at"]), (t["last_run"] or {}).get("state"), t["schedule"])
            for t in tasks
        )
        output.table(("name", "state", "next run", "last run", "schedule"), rows, "No tasks.")
        warn_if_dispatch_is_off(connect(tenant))


def show_task(name: TaskName, as_yaml: Yaml = False, as_json: Json = False, tenant: Tenant = None) -> None:
    """Show a task."""
    _check_format(as_yaml, as_json)
    task = connect(tenant).get(f"/tasks/{segment(name)}")
    if as_json:
        output.print_json(task)
    elif as_yaml:
        _export(as_written(task))
    else:
        last, pause = task["last_run"], task["pause"]
        until = f" until {when(pause['until'])}" if pause and pause["until"] else ""
        why = f": {pause['reason']}" if pause and pause["reason"] else ""
        output.details(
            {
                "state": _state(task),
                "pause": pause and f"by {output.actor(pause, 'by')} since {when(pause['since'])}{until}{why}",
                "schedule": task["schedule"],
                "next run": when(task["next_run_at"]),
                "last run": last and f"{last['id']} {last['state']}",
                "revision": f"{task['revision']}, of {when(task['updated_at'])}",
            }.items()
        )
        output.say()
        for line in yaml_lines(as_written(task)):
            output.say(line)
        for warning in task["warnings"]:
            output.warn(warning)


def delete_tasks(
    names: Annotated[list[str], typer.Argument(metavar="TASK...", help="The tasks' names.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Delete tasks. Their history stays."""
    client, paths = connect(tenant), {name: f"/tasks/{segment(name)}" for name in names}
    # So that a misspelt name stops the command before it has deleted anything.
    for path in list(paths.values())[1:]:
        client.get(path)
    for path in paths.values():
        if warning := client.request("DELETE", path).headers.get("Onbeat-Warning"):
            output.warn(warning)
    output.deleted(list(paths), as_json=as_json)


def as_written(task: dict[str, Any]) -> dict[str, Any]:
    """The document without its status and its empty fields. Defaults stay, since a tenant's may change."""
    from onbeat.rules.defaults import READ_ONLY_FIELDS

    def filled(value: object) -> bool:
        return value is not False and value not in (None, [], {})

    kept = {name: value for name, value in task.items() if name not in READ_ONLY_FIELDS and filled(value)}
    if isinstance(target := kept.get("target"), dict):
        kept["target"] = {name: value for name, value in target.items() if value is not None}
    return {name: kept[name] for name in _FIRST if name in kept} | kept


def _state(task: dict[str, Any]) -> str:
    return "finished" if task["finished"] else str(task["state"])


def _is_defined_in_code(task: dict[str, Any]) -> bool:
    return bool(task["managed_by"] == "sdk" and task["target"].get("job") == task["name"])


def _export(value: object) -> None:
    lines = yaml_lines(value)
    print("\n".join(lines))
    if any("[redacted]" in line for line in lines):
        output.warn(
            "Secret values are shown as [redacted]. You can apply this output to the same tasks, but not to new ones."
        )


def _check_format(as_yaml: bool, as_json: bool) -> None:
    if as_yaml and as_json:
        raise typer.BadParameter("cannot be given with --json", param_hint="--yaml")
