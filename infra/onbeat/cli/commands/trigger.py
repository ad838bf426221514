"""`onbeat trigger`: runs a task now."""

import json
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import Refused, connect, segment
from onbeat.cli.commands.flags import warn_if_dispatch_is_off
from onbeat.cli.commands.following import show_started
from onbeat.cli.commands.pipelines import trigger_pipeline
from onbeat.cli.files.reading import read_object
from onbeat.cli.options import RUNS, Json, TaskName, Tenant, Wait, instant, pairs
from onbeat.cli.output import Failure

Param = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="A param: JSON if it is that, else text. Repeatable."),
]
ParamsFile = Annotated[
    str | None, typer.Option("--params", metavar="FILE", help="Params from YAML or JSON, or - for stdin.")
]


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=RUNS)(trigger)


def trigger(
    task: TaskName,
    param: Param = None,
    params: ParamsFile = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="The customer or user that it is for.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Run even if the task is paused.")] = False,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The instant to work for: an instant, a date (UTC), or a time ago."),
    ] = None,
    pipeline: Annotated[
        bool, typer.Option("--pipeline", help="Start every first step of the task's pipeline.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the request that would be sent, redacted, and send nothing.")
    ] = False,
    wait: Wait = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Run a task now, or its whole pipeline."""
    when = {} if as_of is None else {"as_of": instant(as_of, "--as-of")}
    if dry_run and (pipeline or wait):
        raise typer.BadParameter(
            f"cannot be given with {'--pipeline' if pipeline else '--wait'}", param_hint="--dry-run"
        )
    if pipeline:
        for option, value in (("--param", param), ("--params", params), ("--force", force), ("--key", key)):
            if value:
                raise typer.BadParameter("cannot be given with --pipeline", param_hint=option)
        raise typer.Exit(trigger_pipeline(connect(tenant), task, when, wait=wait, as_json=as_json))
    body = {"params": given_params(param, params), "force": force, **when, **({} if key is None else {"key": key})}
    if dry_run:
        _show_call(connect(tenant).post(f"/tasks/{segment(task)}/preview", body, changes=False), as_json=as_json)
        return
    try:
        run = connect(tenant).post(f"/tasks/{segment(task)}/trigger", body)
    except Refused as refusal:
        if refusal.status == 423:
            raise Failure(f"The task {task} is paused; resume it, or add --force.") from None
        raise
    if not as_json:
        warn_if_dispatch_is_off(connect(tenant))
    show_started(run, tenant, wait=wait, as_json=as_json)


def _show_call(call: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        output.print_json(call)
    elif not call["error"]:
        output.say(f"{call['method'] or call['kind']} {call['to']}")
        for name, value in (call["headers"] or {}).items():
            output.say(f"{name}: {value}")
        for line in () if call["body"] is None else ("", *call["body"].split("\n")):
            output.say(line)
    for warning in call["warnings"]:
        output.warn(warning)
    if call["error"] or call["missing"]:
        raise Failure(f"The run would fail: {call['error'] or 'there is no value for ' + ', '.join(call['missing'])}.")


def given_params(param: list[str] | None, file: str | None) -> dict[str, Any]:
    """Returns the params of `--params`, with those of `--param` laid over them."""
    given = {name: _param_value(text) for name, text in pairs(param, "--param").items()}
    return dict({} if file is None else read_object(file).value) | given


def _param_value(text: str) -> Any:
    try:
        value = json.loads(text)
        spelt = json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    # As numbers, a version such as 1.10 and a hash such as 12e3 would lose their spelling.
    return text if isinstance(value, int | float) and spelt != text else value
