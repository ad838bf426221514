"""`onbeat tenants`."""

import uuid
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import Client, Refused, connect, segment
from onbeat.cli.files.documents import BadInput
from onbeat.cli.files.reading import read_object
from onbeat.cli.options import ADMINISTRATION, Json, add_group, pairs

TenantName = Annotated[str, typer.Argument(metavar="TENANT", help="The tenant's name.")]
Quota = Annotated[str | None, typer.Option(metavar="N|none", help="A quota, or none for no limit.")]

_HEALTH = ("tasks", "waiting", "retrying", "dead_letters", "open_alerts")


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "tenants", "List, show, create, change or delete tenants.", ADMINISTRATION)
    group.command("list")(list_tenants)
    group.command("show")(show_tenant)
    group.command("set")(set_tenant)
    group.command("create", hidden=True)(set_tenant)
    group.command("delete")(delete_tenant)


def list_tenants(as_json: Json = False) -> None:
    """List tenants, each with its health."""
    tenants = list(connect().items("/tenants"))
    if as_json:
        output.print_json(tenants)
    else:
        rows = ((tenant["name"], *(tenant["health"][count] for count in _HEALTH)) for tenant in tenants)
        output.table(("name", *(count.replace("_", " ") for count in _HEALTH)), rows)


def show_tenant(name: TenantName, as_json: Json = False) -> None:
    """Show a tenant's limits and health."""
    _show(connect().get(f"/tenants/{segment(name)}"), as_json=as_json)


def set_tenant(
    name: TenantName,
    max_tasks: Quota = None,
    max_delayed_runs: Quota = None,
    max_concurrent_runs: Quota = None,
    runs_per_minute: Quota = None,
    requests_per_minute: Quota = None,
    pool: Annotated[
        list[str] | None, typer.Option(metavar="NAME=UNITS", help="Add or resize a pool; none removes it. Repeatable.")
    ] = None,
    allow_target: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Add to the targets that it may call. Repeatable.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--file", metavar="FILE", help="Any of its fields, as YAML or JSON; - is stdin.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Create a tenant, or change it. What is not given keeps its value."""
    quotas = {
        "max_tasks": max_tasks,
        "max_delayed_runs": max_delayed_runs,
        "max_concurrent_runs": max_concurrent_runs,
        "runs_per_minute": runs_per_minute,
        "requests_per_minute": requests_per_minute,
    }
    given: dict[str, Any] = {
        field: _number(text, f"--{field.replace('_', '-')}") for field, text in quotas.items() if text is not None
    }
    sizes = {each: _number(text, "--pool") for each, text in pairs(pool, "--pool").items()}
    document = None if file is None else read_object(file)
    written = document.value if document else {}
    client, path = connect(), f"/tenants/{segment(name)}"
    present, unchanged = _present(client, path) if sizes or allow_target else ({}, {})
    base = present | written
    if sizes and isinstance(pools := base.get("pools", {}), dict):
        given["pools"] = {each: units for each, units in (pools | sizes).items() if units is not None}
    if allow_target and isinstance(globs := base.get("allowed_targets", []), list):
        given["allowed_targets"] = globs + [glob for glob in dict.fromkeys(allow_target) if glob not in globs]
    try:
        _show(client.send("PUT", path, written | given, unchanged), as_json=as_json)
    except Refused as refusal:
        if document and refusal.faults and not given:
            raise BadInput((document.fault(*fault) for fault in refusal.faults), "Nothing was changed.") from None
        raise


def delete_tenant(
    name: TenantName,
    force: Annotated[bool, typer.Option("--force", help="Delete it even if it has tasks.")] = False,
    as_json: Json = False,
) -> None:
    """Delete a tenant, with its keys, secrets and history."""
    connect().delete(f"/tenants/{segment(name)}", {"force": force})
    output.deleted([name], as_json=as_json)


def _present(client: Client, path: str) -> tuple[Any, dict[str, str]]:
    """Returns the tenant as it stands, and the headers of a change that is made only if it still does."""
    once = {"Idempotency-Key": str(uuid.uuid4())}
    try:
        reply = client.request("GET", path)
    except Refused as refusal:
        if refusal.status == 404:
            return {}, once | {"If-None-Match": "*"}
        raise
    return reply.json(), once | {"If-Match": reply.headers["ETag"]}


def _number(text: str, option: str) -> int | None:
    if text.lower() == "none":
        return None
    if not (text.isdecimal() and len(text) < 20):
        raise typer.BadParameter(f"must be a whole number or none, not {text!r}", param_hint=option)
    return int(text)


def _show(tenant: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        output.print_json(tenant)
        return
    fields = {"name": tenant["name"]} | tenant | tenant["health"] | {"created_at": output.when(tenant["created_at"])}
    output.details((name, "none" if value is None else value) for name, value in fields.items() if name != "health")
