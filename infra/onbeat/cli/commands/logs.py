"""`onbeat logs`."""

from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect
from onbeat.cli.commands import following
from onbeat.cli.commands.runs import RunOrTask, find_run
from onbeat.cli.options import RUNS, Tenant

_COLOURS = {"warning": "yellow", "error": "red"}


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=RUNS)(logs)


def logs(
    name: RunOrTask,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON; with --follow, one object on each line.")
    ] = False,
    tenant: Tenant = None,
) -> None:
    """Print a run's log."""
    run = find_run(name, tenant)
    if follow:
        for event, data in following.follow(run["id"], tenant):
            if event == "log" and as_json:
                output.print_json(data, one_line=True)
            elif event == "log":
                _print(data)
            elif event == "end":
                run = data
    elif as_json:
        output.print_json(list(connect(tenant).items(f"/runs/{run['id']}/logs")))
    else:
        for line in connect(tenant).items(f"/runs/{run['id']}/logs"):
            _print(line)
    if not as_json:
        output.note(f"{run['id']} {following.status_of(run)}")


def _print(line: dict[str, Any]) -> None:
    """A message's later lines are indented, so that none can pass for an entry of its own."""
    opening = f"{output.when(line['at'])} {line['level']:<7} {line['source']:<6} "
    for text in line["message"].rstrip("\n").split("\n"):
        output.say_coloured(opening + text.expandtabs(4), _COLOURS.get(line["level"]))
        opening = " " * len(opening)
