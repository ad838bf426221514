"""`onbeat audit`: who changed what."""

from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import connect
from onbeat.cli.options import MONITORING, Json, Limit, Since, Tenant, Until, period


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=MONITORING)(audit)


def audit(
    action: Annotated[str | None, typer.Option(metavar="NAME", help="Only this action, such as task.pause.")] = None,
    subject: Annotated[str | None, typer.Option(metavar="NAME", help="Only changes to this task, run or key.")] = None,
    actor: Annotated[str | None, typer.Option(metavar="ID", help="Only changes by this actor.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List who changed what, newest first."""
    query = {"action": action, "subject": subject, "actor": actor, **period(since, until)}
    entries = list(connect(tenant).items("/audit", query, limit and limit + 1))
    shown = entries[: limit or None]
    if as_json:
        output.print_json(shown)
    else:
        rows = (
            (output.when(e["at"]), output.actor(e, "actor"), e["action"], e["subject"], e["detail"] or None)
            for e in shown
        )
        output.table(("at", "actor", "action", "subject", "detail"), rows, "No entries.")
    output.note_more(len(shown), len(entries))
