"""`onbeat pools`: which runs hold each pool, and which wait for it."""

from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import connect
from onbeat.cli.options import MONITORING, Json, Tenant


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=MONITORING)(pools)


def pools(
    keys: Annotated[
        bool, typer.Option("--keys", help="List the keys that have the most runs waiting instead.")
    ] = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List pools, mutexes, throttles and quotas, with who holds them and who waits."""
    if keys:
        _busiest_keys(tenant, as_json=as_json)
        return
    listed = list(connect(tenant).items("/pools"))
    if as_json:
        output.print_json(listed)
        return
    rows = (
        (
            pool["name"],
            pool["used"],
            pool["capacity"],
            pool["waiting"],
            _tasks(pool["holders"]),
            _tasks(pool["waiters"]),
        )
        for pool in listed
    )
    output.table(("pool", "used", "capacity", "waiting", "held by", "next in line"), rows, "No pools.")


def _busiest_keys(tenant: str | None, *, as_json: bool) -> None:
    busy = connect(tenant).get("/pools/keys")
    if as_json:
        output.print_json(busy)
        return
    rows = ((each["task"], each["key"], each["waiting"]) for each in busy["items"])
    output.table(("task", "key", "waiting"), rows, "No key has a run waiting.")
    if busy["more"]:
        output.note("Other keys have runs waiting too" + ("." if busy["exact"] else ", and some may have more."))


def _tasks(shares: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(share["task"] or share["run_id"] for share in shares))
    return ", ".join(names[:3] + ["..."] * (len(names) > 3))
