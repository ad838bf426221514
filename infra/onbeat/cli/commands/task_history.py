"""`onbeat tasks history` and `onbeat tasks rollback`."""

import json
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import Json, Limit, TaskName, Tenant

_DONE = {"create": "created", "update": "changed", "delete": "deleted"}


def history(name: TaskName, limit: Limit = 10, as_json: Json = False, tenant: Tenant = None) -> None:
    """List a task's revisions, newest first, with what each one changed. The task may have been deleted."""
    found = list(connect(tenant).items(f"/tasks/{segment(name)}/revisions", limit=limit and limit + 1))
    shown = found[: limit or None]
    if as_json:
        output.print_json(shown)
    for revision in () if as_json else shown:
        done = _DONE.get(revision["action"]) or f"rolled back to revision {revision['restored']}"
        by = f" by {output.actor(revision, 'actor')}" if revision["actor"] else "; by whom is not on record"
        output.say(f"Revision {revision['revision']}, {output.when(revision['at'])}: {done}{by}")
        for change in revision["changes"] if revision["action"] in ("update", "rollback") else ():
            output.say(f"  {change['field']}: {_value(change['before'])} -> {_value(change['after'])}")
    output.note_more(len(shown), len(found))


def rollback(
    name: TaskName,
    revision: Annotated[int, typer.Argument(metavar="REVISION", min=1, help="As `onbeat tasks history` shows it.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Make a task as a revision left it. That is a new revision, and it brings a deleted task back."""
    task = connect(tenant).post(f"/tasks/{segment(name)}/rollback", {"revision": revision})
    for warning in task["warnings"]:
        output.warn(warning)
    if as_json:
        output.print_json(task)
    else:
        output.say(f"{name} is as revision {revision} left it, and is now at revision {task['revision']}.")


def _value(value: Any) -> str:
    return "(none)" if value is None else json.dumps(value, ensure_ascii=False)
