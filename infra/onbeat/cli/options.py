"""Options, help panels and ways of reading a value that several commands share."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# For `rich_help_panel`, in the order in which the help shows them. Any others follow by name.
SERVER, TASKS, RUNS, MONITORING, ADMINISTRATION = PANELS = ("Server", "Tasks", "Runs", "Monitoring", "Administration")

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Tenant = Annotated[
    str | None,
    typer.Option("--tenant", metavar="NAME", help="Act in this tenant, with a platform key. Or set ONBEAT_TENANT."),
]
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and change nothing.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the run to end, and exit 0 only if it succeeded.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=0, metavar="N", help="Show at most this many; 0 is all.")]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", "-l", metavar="NAME[=VALUE]", help="Only tasks with this label. May be repeated."),
]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the audit log.")]
Since = Annotated[
    str | None, typer.Option("--since", metavar="TIME", help="An instant, a date (UTC), or a time ago such as 2h.")
]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="The end of the period, like --since.")]


class _Listing(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        elif "show" in self.commands and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["show", *args]
        return super().parse_args(ctx, args)


def add_group(app: typer.Typer, name: str, help: str, panel: str) -> typer.Typer:
    """A noun with verbs under it. The noun alone runs `list`, and with only a name after it, `show`."""
    group = typer.Typer(cls=_Listing, help=help)
    app.add_typer(group, name=name, rich_help_panel=panel)
    return group


def instant(text: str | None, option: str, *, ahead: bool = False, end_of_day: bool = False) -> str | None:
    """RFC 3339 for an instant, `now`, a date in UTC, or a duration: that long ago, or with `ahead`, from now."""
    if text is None:
        return None
    from onbeat.model.time import format_instant, parse_duration, parse_instant

    text, now = text.strip(), datetime.now(UTC)
    try:
        if text.lower() == "now":
            return format_instant(now)
        if text[4:5] == "-":
            time_of_day = "T23:59:59.999Z" if end_of_day else "T00:00:00Z"
            return format_instant(parse_instant(text + time_of_day if len(text) == 10 else text))
        # 2030 or 20300131 would otherwise pass for a number of seconds.
        if text.isdigit():
            raise ValueError("needs a unit, such as 90s or 2h, or write a date as 2030-01-31")
        span = parse_duration(text.removesuffix(" ago") if not ahead else text)
        return format_instant(now + span if ahead else now - span)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def period(since: str | None, until: str | None) -> dict[str, str | None]:
    """`--since` and `--until` as the API takes them. A date takes in its whole day."""
    return {"since": instant(since, "--since"), "until": instant(until, "--until", end_of_day=True)}


def pairs(written: Iterable[str] | None, option: str) -> dict[str, str]:
    """The values of a repeated `NAME=VALUE` option."""
    found: dict[str, str] = {}
    for text in written or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"write NAME=VALUE, not {text!r}", param_hint=option)
        if name in found:
            raise typer.BadParameter(f"{name} is given twice", param_hint=option)
        found[name] = value
    return found
