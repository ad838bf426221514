"""`onbeat webhooks`."""

import sys
from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import MONITORING, Json, Tenant, add_group


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "webhooks", "List, create or delete webhooks.", MONITORING)
    group.command("list")(list_webhooks)
    group.command("create")(create_webhook)
    group.command("delete")(delete_webhook)


def list_webhooks(as_json: Json = False, tenant: Tenant = None) -> None:
    """List webhooks. `onbeat runs --task _webhook:ID` lists one's deliveries."""
    hooks = list(connect(tenant).items("/webhooks"))
    if as_json:
        output.print_json(hooks)
        return
    rows = ((hook["id"], hook["format"], hook["url"], ", ".join(hook["events"])) for hook in hooks)
    output.table(("id", "format", "url", "events"), rows, "No webhooks.")
    for hook in hooks:
        if hook["disabled_at"]:
            output.warn(f"The webhook {hook['id']} is disabled: it answered 410 at {output.when(hook['disabled_at'])}.")


def create_webhook(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="The URL, or - to read it from standard input, if it is a secret.")
    ],
    events: Annotated[
        list[str] | None,
        typer.Option(
            "--event",
            metavar="GLOB",
            help="Such as 'alert.*'. May be repeated. By default: alerts, breaches, failures and forecast conflicts.",
        ),
    ] = None,
    format: Annotated[str, typer.Option("--format", metavar="FORMAT", help="json or slack.")] = "json",
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Create a webhook, and print its signing secret this once."""
    body = {"url": sys.stdin.readline().strip() if url == "-" else url, "format": format}
    hook = connect(tenant).post("/webhooks", {**body, "events": events} if events else body)
    if hook["secret"] is None:
        raise output.Failure(f"The webhook {hook['id']} was made, but its secret was lost; delete it and try again.")
    for warning in hook["warnings"]:
        output.warn(warning)
    if as_json:
        output.print_json(hook)
    else:
        output.note(f"Created the webhook {hook['id']}. Its signing secret is shown only this once.")
        output.say(hook["secret"])


def delete_webhook(
    id: Annotated[str, typer.Argument(metavar="ID", help="The webhook's id, as `onbeat webhooks` shows it.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Delete a webhook. Deliveries that wait or retry are cancelled."""
    connect(tenant).delete(f"/webhooks/{segment(id)}")
    output.deleted([id], as_json=as_json)
