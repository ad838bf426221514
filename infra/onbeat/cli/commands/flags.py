"""`onbeat flags`: the platform's switches."""

import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import Client, connect, segment
from onbeat.cli.options import ADMINISTRATION, Json, add_group
from onbeat.model.listing import first_few

DISPATCH_IS_OFF = "The flag dispatch is off, so no run starts. `onbeat flags set dispatch on` turns it on."
POLL_SECONDS = 1.0


class Position(StrEnum):
    on = "on"
    off = "off"


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "flags", "List the platform's switches, or set one.", ADMINISTRATION)
    group.command("list")(list_flags)
    group.command("set")(set_flag)


def list_flags(as_json: Json = False) -> None:
    """List the flags, which apply to all tenants."""
    flags = connect().get("/flags")["items"]
    if as_json:
        output.print_json(flags)
    else:
        output.table(("flag", "state"), ((flag["name"], "on" if flag["enabled"] else "off") for flag in flags))


def set_flag(
    name: Annotated[str, typer.Argument(metavar="FLAG", help="dispatch, sla-monitor or retries.")],
    position: Annotated[Position, typer.Argument(metavar="on|off")],
    wait: Annotated[
        bool, typer.Option("--wait", help="With `dispatch off`: return once no attempt is running, in any tenant.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Turn a flag on or off, for all tenants."""
    if wait and (name, position) != ("dispatch", Position.off):
        raise typer.BadParameter("can be given only with `dispatch off`", param_hint="--wait")
    flag = connect().put(f"/flags/{segment(name)}", {"enabled": position == Position.on})
    if as_json:
        output.print_json(flag)
    else:
        output.say(f"{flag['name']} is {position}")
    if wait:
        _wait_for_attempts(connect())


def warn_if_dispatch_is_off(client: Client) -> None:
    """The command has done its work by now, so flags that cannot be read must not make it fail or wait."""
    with suppress(output.Failure):
        flags = client.single_try(5).get("/flags")["items"]
        if any(flag["name"] == "dispatch" and not flag["enabled"] for flag in flags):
            output.warn(DISPATCH_IS_OFF)


def _wait_for_attempts(client: Client) -> None:
    """It looks twice, since a list may lag behind an attempt that has just started, or that was claimed ahead."""
    tenants, quiet, told = [tenant["name"] for tenant in client.items("/tenants")], 0, None
    while True:
        running = [name for tenant in tenants for name in _running_tasks(client.acting_in(tenant))]
        if (quiet := 0 if running else quiet + 1) == 2:
            output.note("No attempt is running, in any tenant.")
            return
        if running and running != told:
            told, named = running, first_few(sorted(set(running)))
            output.note(f"Waiting for {output.counted(len(running), 'attempt')} of {named}.")
        time.sleep(POLL_SECONDS)


def _running_tasks(client: Client) -> Iterator[str]:
    """A fan-out or a pipeline's backfill is `running` with no open attempt, and does not count."""
    for run in client.items("/runs", {"state": "running"}):
        if any(attempt["finished_at"] is None for attempt in run["attempts"]):
            yield f"{run['tenant']}/{run['task']}"
