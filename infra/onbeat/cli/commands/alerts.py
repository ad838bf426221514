"""`onbeat alerts`."""

from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import MONITORING, Json, Limit, Tenant, add_group


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "alerts", "List or acknowledge alerts.", MONITORING)
    group.command("list")(list_alerts)
    group.command("ack")(acknowledge)


def list_alerts(
    state: Annotated[str, typer.Option("--state", metavar="STATE", help="open, resolved or all.")] = "open",
    kind: Annotated[
        str | None, typer.Option("--kind", metavar="KIND", help="The kind of alert, such as backlog.")
    ] = None,
    limit: Limit = 50,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List alerts, newest first."""
    query = {"state": None if state == "all" else state, "kind": kind}
    found = list(connect(tenant).items("/alerts", query, limit and limit + 1))
    alerts = found[: limit or None]
    output.note_more(len(alerts), len(found))
    if as_json:
        output.print_json(alerts)
        return
    rows = ((a["id"], a["kind"], _standing(a), output.when(a["fired_at"]), a["message"]) for a in alerts)
    empty = "No alerts." if state == "all" else f"No {state} alerts."
    output.table(("id", "kind", "state", "fired", "message"), rows, empty)
    for runbook in dict.fromkeys(alert["runbook"] for alert in alerts if alert["state"] == "open"):
        output.note(f"Runbook: {runbook}")


def acknowledge(
    id: Annotated[str, typer.Argument(metavar="ID", help="The alert's id, as `onbeat alerts` shows it.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Acknowledge an alert. It stays open until its cause has gone."""
    alert = connect(tenant).post(f"/alerts/{segment(id)}/ack")
    if as_json:
        output.print_json(alert)
    else:
        by = output.actor(alert, "acknowledged_by")
        output.say(f"The {alert['kind']} alert of {alert['subject']} is acknowledged by {by}.")


def _standing(alert: dict[str, Any]) -> str:
    return "acknowledged" if alert["state"] == "open" and alert["acknowledged_at"] else str(alert["state"])
