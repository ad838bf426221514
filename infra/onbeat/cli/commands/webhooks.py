"""`onbeat webhooks`."""

import sys
from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import MONITORING, Json, Tenant, add_group, pairs

WebhookId = Annotated[str, typer.Argument(metavar="ID", help="The webhook's id, as `onbeat webhooks` shows it.")]


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "webhooks", "List, create, test or delete webhooks.", MONITORING)
    group.command("list")(list_webhooks)
    group.command("create")(create_webhook)
    group.command("test")(try_webhook)
    group.command("delete")(delete_webhook)


def list_webhooks(as_json: Json = False, tenant: Tenant = None) -> None:
    """List webhooks. `onbeat runs --task _webhook:ID` lists one's deliveries."""
    hooks = list(connect(tenant).items("/webhooks"))
    if as_json:
        output.print_json(hooks)
        return
    rows = ((hook["id"], hook["format"], hook["url"], ", ".join(hook["events"]), hook["match"]) for hook in hooks)
    output.table(("id", "format", "url", "events", "match"), rows, "No webhooks.")
    for hook in hooks:
        if hook["failing"]:
            output.warn(f"Deliveries to the webhook {hook['id']} fail; `onbeat runs --task {hook['task']}` says why.")
        if hook["disabled_at"]:
            output.warn(f"The webhook {hook['id']} is disabled: it answered 410 at {output.when(hook['disabled_at'])}.")


def create_webhook(
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="An http or mailto URL, or - to read a secret one from standard input."),
    ] = None,
    events: Annotated[
        list[str] | None,
        typer.Option(
            "--event",
            metavar="GLOB",
            help="Such as 'alert.*'. May be repeated. By default: alerts, breaches, failures and forecast conflicts.",
        ),
    ] = None,
    format: Annotated[str, typer.Option("--format", metavar="FORMAT", help="json, slack or pagerduty.")] = "json",
    label: Annotated[
        list[str] | None,
        typer.Option("--label", "-l", metavar="NAME=VALUE", help="Only the events of tasks with all these labels."),
    ] = None,
    match: Annotated[str | None, typer.Option(metavar="JSON", help="Only the events that match this pattern.")] = None,
    routing_key: Annotated[
        str | None, typer.Option(metavar="SECRET", help="For pagerduty, the name of the secret that holds the key.")
    ] = None,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Create a webhook, and print its signing secret this once."""
    body = {
        "url": sys.stdin.readline().strip() if url == "-" else url,
        "format": format,
        "events": events or None,
        "match": _pattern(label, match),
        "routing_key": routing_key and {"secret": routing_key},
    }
    hook = connect(tenant).post("/webhooks", {name: value for name, value in body.items() if value is not None})
    if hook["secret"] is None:
        raise output.Failure(f"The webhook {hook['id']} was made, but its secret was lost; delete it and try again.")
    for warning in hook["warnings"]:
        output.warn(warning)
    if as_json:
        output.print_json(hook)
    elif hook["format"] in ("mail", "pagerduty"):
        output.say(f"Created the webhook {hook['id']}. Try it with `onbeat webhooks test {hook['id']}`.")
    else:
        output.note(f"Created the webhook {hook['id']}. Its signing secret is shown only this once.")
        output.say(hook["secret"])


def _pattern(labels: list[str] | None, match: str | None) -> object:
    if labels and match is not None:
        raise typer.BadParameter("cannot be given with --label", param_hint="--match")
    if labels:
        return {"detail": {"labels": {name: [value] for name, value in pairs(labels, "--label").items()}}}
    from onbeat.model.json import read_json

    return None if match is None else read_json(match.encode(errors="replace"), "--match")


def try_webhook(id: WebhookId, as_json: Json = False, tenant: Tenant = None) -> None:
    """Send a sample alert, and exit 0 only if the receiver took it."""
    tested = connect(tenant).post(f"/webhooks/{segment(id)}/test")
    if as_json:
        output.print_json(tested)
    if not tested["ok"]:
        raise output.Failure(f"The sample was not delivered: {tested['error']}")
    if not as_json:
        output.details({"delivered": tested["run"]["id"], "status": tested["status"], "reply": tested["reply"]}.items())


def delete_webhook(
    id: WebhookId,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Delete a webhook. Deliveries that wait or retry are cancelled."""
    connect(tenant).delete(f"/webhooks/{segment(id)}")
    output.deleted([id], as_json=as_json)
