"""`onbeat maintenance`: list, create and end maintenance windows."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import MONITORING, DryRun, Json, Reason, Since, Tenant, add_group, instant, pairs
from onbeat.cli.output import counted, when

MAX_LISTED = 20


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "maintenance", "List, create or end maintenance windows.", MONITORING)
    group.command("list")(list_windows)
    group.command("create")(create_window)
    group.command("delete")(delete_window)


def list_windows(since: Since = None, as_json: Json = False, tenant: Tenant = None) -> None:
    """List the windows that have not ended, or with --since, those that ended after that too."""
    windows = list(connect(tenant).items("/maintenance", {"since": instant(since, "--since")}))
    if as_json:
        output.print_json(windows)
        return
    rows = (
        (
            w["id"],
            w["state"],
            _subject(w),
            when(w["from"]),
            when(w["to"]),
            w["waiting"],
            output.actor(w, "created_by"),
            w["reason"],
        )
        for w in windows
    )
    output.table(("id", "state", "holds", "from", "to", "waiting", "by", "reason"), rows, "No maintenance windows.")


def create_window(
    mutex: Annotated[str | None, typer.Option(metavar="NAME", help="Hold the runs that need this mutex.")] = None,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="Hold the runs that need this pool.")] = None,
    label: Annotated[
        list[str] | None,
        typer.Option("--label", "-l", metavar="NAME=VALUE", help="Hold the tasks with all these labels."),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="An instant, or a time ahead such as 2h. By default, now."),
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The end, like --from.")] = None,
    span: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="The length, in place of --to.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Hold runs for a time, and show which ones that displaces. They go on in order afterwards."""
    if (end is None) == (span is None):
        raise typer.BadParameter("give either --to or --for")
    begins = instant(start, "--from", ahead=True)
    ends = instant(end, "--to", ahead=True) if span is None else _after(begins, span)
    body = {"mutex": mutex, "pool": pool, "labels": pairs(label, "--label") or None, "from": begins, "to": ends}
    window = connect(tenant).post("/maintenance", body | {"reason": reason, "dry_run": dry_run}, changes=not dry_run)
    if as_json:
        output.print_json(window)
    else:
        _show_plan(window)
    for note in window["notes"]:
        output.warn(note)


def delete_window(
    id: Annotated[str, typer.Argument(metavar="ID", help="The window's id, as `onbeat maintenance` shows it.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """End a window now, or call it off. The runs that it holds go on."""
    connect(tenant).delete(f"/maintenance/{segment(id)}")
    output.deleted([id], as_json=as_json)


def _after(start: str | None, span: str) -> str:
    from onbeat.model.time import format_instant, parse_duration, parse_instant

    try:
        return format_instant((parse_instant(start) if start else datetime.now(UTC)) + parse_duration(span))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None


def _subject(window: dict[str, Any]) -> str:
    labels = ", ".join(f"{name}={value}" for name, value in (window["labels"] or {}).items())
    return labels or (f"mutex {window['mutex']}" if window["mutex"] else f"pool {window['pool']}")


def _show_plan(window: dict[str, Any]) -> None:
    opening = f"The window {window['id']} holds" if window["id"] else "The window would hold"
    output.say(f"{opening} {_subject(window)} from {when(window['from'])} to {when(window['to'])}.")
    count, shown = window["displaced_count"], window["displaced"][:MAX_LISTED]
    output.say(
        f"It displaces {counted(count, 'run')}: {window['lost_count']} will not run, "
        f"and {window['breach_count']} will break a deadline."
    )
    if shown:
        rows = (
            (r["task"], when(r["fire_at"]), when(r["start"]) or r["outcome"], ", ".join(r["breaches"])) for r in shown
        )
        output.table(("task", "due", "starts", "breaches"), rows)
    if count > len(shown):
        output.note(f"These are the first {len(shown)}; --json lists more.")
