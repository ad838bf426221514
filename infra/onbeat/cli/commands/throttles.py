"""`onbeat throttles`: rates that tasks share."""

from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import TASKS, Json, Tenant, add_group

ThrottleName = Annotated[str, typer.Argument(metavar="NAME", help="The throttle's name.")]

_COLUMNS = ("name", "limit", "per", "used", "waiting")


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "throttles", "List, set or delete the throttles that tasks share.", TASKS)
    group.command("list")(list_throttles)
    group.command("set")(set_throttle)
    group.command("delete")(delete_throttle)


def list_throttles(as_json: Json = False, tenant: Tenant = None) -> None:
    """List the named throttles, with how many runs wait for each."""
    throttles = list(connect(tenant).items("/throttles"))
    if as_json:
        output.print_json(throttles)
    else:
        output.table(_COLUMNS, ([each[column] for column in _COLUMNS] for each in throttles), "No throttles.")


def set_throttle(
    name: ThrottleName,
    limit: Annotated[int, typer.Option(metavar="N", help="The most runs that start in any window.")],
    per: Annotated[str, typer.Option(metavar="DURATION", help="The window's length, such as 1s.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Create a throttle, or change it."""
    throttle = connect(tenant).put(f"/throttles/{segment(name)}", {"limit": limit, "per": per})
    if as_json:
        output.print_json(throttle)
    else:
        output.say(f"{name} allows {throttle['limit']} in {throttle['per']}")


def delete_throttle(name: ThrottleName, as_json: Json = False, tenant: Tenant = None) -> None:
    """Delete a throttle that no task uses."""
    connect(tenant).delete(f"/throttles/{segment(name)}")
    output.deleted([name], as_json=as_json)
