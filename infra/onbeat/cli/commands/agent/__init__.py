"""`onbeat agent`, which runs a queue's commands on this host, and `onbeat agents`, which lists those that do."""

import os
import re
import socket
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect
from onbeat.cli.options import MONITORING, SERVER, Json, Tenant


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=SERVER)(agent)
    app.command(rich_help_panel=MONITORING)(agents)


def _repeated(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{help} May be repeated.")


def agent(
    queues: Annotated[list[str], _repeated("--queue", "NAME", "A queue to serve.")],
    allow: Annotated[
        list[str] | None,
        _repeated("--allow", "GLOB", "Commands that may run. A star stands for plain words; '*' alone allows all."),
    ] = None,
    allow_exact: Annotated[
        list[str] | None, _repeated("--allow-exact", "COMMAND", "One command that may run. Its stars are its own.")
    ] = None,
    allow_env: Annotated[
        list[str] | None,
        _repeated("--allow-env", "NAME[=GLOB]", "A variable that tasks may set. SHELL covers shell, and PWD cwd."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="The most commands at once.")] = 4,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="A name of its own. By default, the host's name and the process id."
        ),
    ] = None,
    tenant: Tenant = None,
) -> None:
    """Run a queue's commands on this host. It makes only outbound requests."""
    from onbeat.cli.commands.agent.loop import Agent
    from onbeat.model.agent import MAX_QUEUES
    from onbeat.model.names import NAME_PATTERN
    from onbeat.rules.safety.allowlist import HostRules

    host = re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname()).lstrip(".-")[:100] or "host"
    name = f"{host}:{os.getpid()}" if name is None else name
    for option, value in (("--name", name), *(("--queue", queue) for queue in queues)):
        if not re.fullmatch(NAME_PATTERN, value):
            raise typer.BadParameter(f"{value!r} must be 1 to 128 of A-Z a-z 0-9 . _ : -", param_hint=option)
    if len(queues) > MAX_QUEUES:
        raise typer.BadParameter(f"an agent serves at most {MAX_QUEUES} queues", param_hint="--queue")
    if not any([*(allow or ()), *(allow_exact or ())]):
        raise typer.BadParameter("is required: say which commands may run, or '*' for any", param_hint="--allow")
    for rule in allow_env or ():
        if not re.match(r"[A-Za-z_]\w*(=|$)", rule, re.ASCII):
            raise typer.BadParameter(f"write NAME or NAME=GLOB, not {rule!r}", param_hint="--allow-env")
    rules = HostRules(allow or (), allow_exact or (), allow_env or ())
    Agent(connect(tenant), name, queues, rules, concurrency).run()


def agents(as_json: Json = False, tenant: Tenant = None) -> None:
    """List the agents that were seen in the last hour."""
    client = connect(tenant)
    found = list(client.items("/agents"))
    if as_json:
        output.print_json(found)
        return
    rows = (
        (
            each["name"],
            ", ".join(each["queues"]),
            "silent" if not each["live"] else "draining" if each["draining"] else "live",
            f"{each['running']} of {each['concurrency']}",
            each["version"],
            output.when(each["last_seen"]),
        )
        for each in found
    )
    output.table(("name", "queues", "state", "running", "version", "last seen"), rows, "No agents.")
    for queue in client.get("/agents", {"limit": 1})["queues"]:
        if queue["waiting"] and not queue["live"]:
            output.warn(
                f"The queue {queue['name']} has no live agent, and {output.counted(queue['waiting'], 'run')} waiting."
            )
