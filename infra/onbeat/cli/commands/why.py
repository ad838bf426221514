"""`onbeat why`."""

from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.commands.flags import warn_if_dispatch_is_off
from onbeat.cli.options import MONITORING, Json, TaskName, Tenant, instant


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=MONITORING)(why)


def why(
    name: TaskName,
    time: Annotated[
        str | None,
        typer.Argument(metavar="[TIME]", help="An instant, a time ago such as 2h, or a date (UTC) for its last slot."),
    ] = None,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Say what became of a task's last slot at or before a time, and why. By default, the time is now."""
    found = connect(tenant).get(f"/tasks/{segment(name)}/explain", {"at": instant(time, "TIME", end_of_day=True)})
    if as_json:
        output.print_json(found)
        return
    run = found["run"]
    output.details({**found, "at": output.when(found["at"]), "run": run and run["id"]}.items())
    warn_if_dispatch_is_off(connect(tenant))
