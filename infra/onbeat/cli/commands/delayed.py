"""`onbeat delayed`: a task's runs for later, one for each key."""

import uuid
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.commands.trigger import Param, ParamsFile, given_params
from onbeat.cli.options import RUNS, Json, Limit, TaskName, Tenant, instant
from onbeat.cli.output import when

Key = Annotated[str, typer.Argument(metavar="KEY", help="Who or what the run is for, such as a user's id.")]
At = Annotated[str | None, typer.Option("--at", metavar="TIME", help="When it is due: an instant, or a date (UTC).")]
In = Annotated[str | None, typer.Option("--in", "--delay", metavar="DURATION", help="Instead of --at, such as 3d.")]


def add_commands(app: typer.Typer) -> None:
    group = typer.Typer(help="Put, list, move or cancel a task's delayed runs.", no_args_is_help=True)
    app.add_typer(group, name="delayed", rich_help_panel=RUNS)
    for name, command in (("put", put), ("list", list_pending), ("move", move), ("cancel", cancel)):
        group.command(name)(command)


def put(
    task: TaskName,
    key: Key,
    at: At = None,
    delay: In = None,
    param: Param = None,
    params: ParamsFile = None,
    expires_after: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Give up if it has not started this long after it is due.")
    ] = None,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Run a task later, in place of the key's pending run."""
    body = _due(at, delay) | {"params": given_params(param, params), "expires_after": expires_after}
    run = connect(tenant).send("PUT", _path(task, key), body, {"Idempotency-Key": str(uuid.uuid4())})
    _show(run, as_json=as_json)


def move(
    task: TaskName, key: Key, at: At = None, delay: In = None, as_json: Json = False, tenant: Tenant = None
) -> None:
    """Give the key's pending run another time. It keeps its params."""
    body = _due(at, delay)
    _show(connect(tenant).send("PATCH", _path(task, key), body), as_json=as_json)


def cancel(task: TaskName, key: Key, as_json: Json = False, tenant: Tenant = None) -> None:
    """Cancel the key's pending runs. It fails if there is none, or if the run has started."""
    connect(tenant).delete(_path(task, key))
    if as_json:
        output.print_json({"cancelled": [key]})
    else:
        output.say(f"cancelled {key}")


def list_pending(
    task: TaskName,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Only keys that contain this.")] = None,
    limit: Limit = 50,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List a task's pending delayed runs, soonest first."""
    runs = list(connect(tenant).items(f"/tasks/{segment(task)}/delayed", {"search": search}, limit and limit + 1))
    shown = runs[: limit or None]
    if as_json:
        output.print_json(shown)
    else:
        rows = ((run["key"], when(run["fire_at"]), run["state"], run["id"], run["reason"]) for run in shown)
        output.table(("key", "due", "state", "id", "note"), rows, "No delayed runs.")
    output.note_more(len(shown), len(runs))


def _path(task: str, key: str) -> str:
    return f"/tasks/{segment(task)}/delayed/{segment(key)}"


def _due(at: str | None, delay: str | None) -> dict[str, Any]:
    if (at is None) == (delay is None):
        raise typer.BadParameter("give either --at or --in")
    return {"delay": delay} if at is None else {"at": instant(at, "--at", ahead=True)}


def _show(run: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        output.print_json(run)
    elif run["attempts"] or run["finished_at"]:
        output.say(f"{run['id']} was due at {when(run['fire_at'])}, and is {run['state']}; it does not run again")
    else:
        output.say(f"{run['id']} is due at {when(run['fire_at'])}")
