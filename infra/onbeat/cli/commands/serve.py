"""`onbeat serve`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import DEFAULT_DATA
from onbeat.cli.commands.flags import DISPATCH_IS_OFF
from onbeat.cli.options import SERVER


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=SERVER)(serve)


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
    data: Annotated[Path, typer.Option(envvar="ONBEAT_DATA", help="The data folder.")] = Path(DEFAULT_DATA),
    config: Annotated[str | None, typer.Option(metavar="FILE", help="A YAML file of settings.")] = None,
    jobs: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:ATTR", help="Python jobs to load, besides installed plugins.")
    ] = None,
    allow_commands: Annotated[
        bool, typer.Option("--allow-commands", help="Let tasks run commands on this machine, as your user.")
    ] = False,
    demo: Annotated[bool, typer.Option("--demo", help="Add a few tasks that really run.")] = False,
) -> None:
    """Run the scheduler, its API and its console on this machine."""
    if not host.strip():
        # To the socket library, no address is every address.
        raise typer.BadParameter("is empty; write 0.0.0.0 to listen on every address", param_hint="--host")
    from onbeat.cli.files.config import read_config

    settings, data = read_config(config), data.expanduser()
    from onbeat.local import server
    from onbeat.local.options import Options

    options = Options(
        host=host,
        port=port,
        data=data,
        config=settings,
        demo=demo,
        jobs=tuple(jobs or ()),
        allow_commands=allow_commands,
    )
    server.serve(options, lambda url, dispatching: _banner(url, data, demo=demo, dispatching=dispatching))


def _banner(url: str, data: Path, *, demo: bool, dispatching: bool) -> None:
    """On standard error, which leaves standard output to the log."""
    from onbeat.local.folder import TOKEN_FILE

    elsewhere = os.path.abspath(data) != os.path.abspath(DEFAULT_DATA)
    tries = ["onbeat tasks", "onbeat logs demo-flaky-sync"] if demo else ["onbeat apply tasks.yaml", "onbeat runs"]
    output.note(f"Onbeat is serving at {url}", "green")
    # The link holds a platform key. What is not a terminal is usually a log, which more people read and for longer.
    key = f"#key={(data / TOKEN_FILE).read_text().strip()}" if sys.stderr.isatty() else ""
    output.note(f"  Console: {url}/{key}")
    output.note(f"  Your key is in {data / TOKEN_FILE}. Ctrl-C stops the server.")
    output.note("  Try, in another terminal:")
    for command in [f"export ONBEAT_DATA={shlex.quote(os.path.abspath(data))}"] * elsewhere + tries:
        output.note(f"    {command}")
    if not dispatching:
        output.warn(DISPATCH_IS_OFF)
