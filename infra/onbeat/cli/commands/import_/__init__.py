"""`onbeat import`: turns crontabs, Kubernetes CronJobs and EventBridge schedules into a task file."""

import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.files.documents import BadInput
from onbeat.cli.files.reading import read_text, source_name
from onbeat.cli.options import TASKS, pairs
from onbeat.cli.output import Failure, counted


class Format(StrEnum):
    CRONTAB = "crontab"
    SYSTEM_CRONTAB = "system-crontab"
    SUPERCRONIC = "supercronic"
    SECONDS_CRONTAB = "seconds-crontab"
    CLOUDFORMATION = "cloudformation"
    KUBERNETES = "kubernetes"
    EVENTBRIDGE = "eventbridge"
    SERVERLESS = "serverless"


def add_commands(app: typer.Typer) -> None:
    app.command("import", rich_help_panel=TASKS)(import_files)


def _for_serverless(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="For templates and serverless.yml")


def import_files(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The files to read, or - for stdin.")],
    target_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Have every task call this URL, with what it ran as params.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="QUEUE", help="Have an agent of this queue run a crontab's commands.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The zone of the machine or cluster that ran the schedules.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="What the files are. By default, this is detected from their content.")
    ] = None,
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="Start every name with this, such as web1-.")] = "",
    strict: Annotated[bool, typer.Option("--strict", help="Fail, with no tasks, if a schedule is left out.")] = False,
    stage: Annotated[str | None, _for_serverless("--stage", "NAME", "The stage that is deployed.")] = None,
    region: Annotated[str | None, _for_serverless("--region", "NAME", "The AWS region.")] = None,
    account: Annotated[str | None, _for_serverless("--account", "ID", "The AWS account, for functions' ARNs.")] = None,
    variables: Annotated[
        list[str] | None, _for_serverless("--var", "NAME=VALUE", "A parameter, or such as env:RATE=5. Repeatable.")
    ] = None,
) -> None:
    """Print crontabs, CronJobs, or EventBridge schedules and their templates as task YAML. Needs no server."""
    from onbeat.cli.commands.import_.agent_command import agent_command
    from onbeat.cli.commands.import_.convert import convert
    from onbeat.cli.commands.import_.drafts import Options
    from onbeat.cli.commands.import_.listing import task_file, warnings_of

    _check_options(target_url, timezone, prefix, account)
    _check_agent(agent, target_url)
    options = Options(format, target_url, timezone, prefix, stage, region, account, pairs(variables, "--var"), agent)
    texts, unread = [], []
    for file in dict.fromkeys(files):
        try:
            texts.append((source_name(file), read_text(file)))
        except BadInput as error:
            unread += error.located
    findings = convert(texts, options, datetime.now(UTC), unread)
    for warning in warnings_of(findings):
        output.warn(warning)
    left_out = len(set(findings.left_out))
    if not findings.drafts:
        where = source_name(files[0]) if len(files) == 1 else "these files"
        raise Failure(f"Nothing in {where} can be imported." if left_out else f"There is no schedule in {where}.")
    if strict and left_out:
        raise Failure(f"{left_out} left out, so with --strict no task is printed.")
    command = agent_command(agent, findings.drafts) if agent else []
    if agent and not command:
        raise Failure("--agent is for crontabs, and no task here comes from one.")
    # As bytes, since a task file is UTF-8 whatever the terminal's encoding is.
    typer.echo(task_file(findings).encode(), nl=False)
    output.note(f"Imported {counted(len(findings.drafts), 'task')}" + (f"; {left_out} left out." if left_out else "."))
    if command:
        output.note(f"Make a key with `onbeat keys create --role agent --queue {agent}`.")
        output.note("Then run this on the host, with ONBEAT_URL and that key in ONBEAT_TOKEN:")
    for line in command:
        # A tab is spelt out like any control character, so the shell must be told to put it back.
        output.note(line.replace("\t", "'\"$(printf '\\t')\"'"))


def _check_agent(queue: str | None, url: str | None) -> None:
    from onbeat.model.names import NAME_PATTERN

    if queue is not None and url is not None:
        raise typer.BadParameter("cannot be given with --target-url", param_hint="--agent")
    if queue is not None and not re.fullmatch(NAME_PATTERN, queue):
        raise typer.BadParameter("must be 1 to 128 of A-Z a-z 0-9 . _ : -", param_hint="--agent")


def _check_options(url: str | None, timezone: str | None, prefix: str, account: str | None) -> None:
    from onbeat.model.document import validate
    from onbeat.model.errors import Invalid
    from onbeat.model.target import UrlTarget
    from onbeat.rules.schedule.cron.zone import zone_named

    try:
        if url is not None:
            validate(UrlTarget, {"url": url})
        if timezone is not None:
            zone_named(timezone)
    except Invalid as error:
        raise typer.BadParameter(error.faults[0].message, param_hint="--target-url") from None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timezone") from None
    if not re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9._:-]{0,39})?", prefix):
        message = "must be up to 40 of A-Z a-z 0-9 . _ : -, and start with a letter or digit"
        raise typer.BadParameter(message, param_hint="--prefix")
    if account is not None and not re.fullmatch("[0-9]{12}", account):
        raise typer.BadParameter("must be 12 digits", param_hint="--account")
