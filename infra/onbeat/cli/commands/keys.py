"""`onbeat keys`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from onbeat.cli import output
from onbeat.cli.client import Client, connect, segment
from onbeat.cli.options import ADMINISTRATION, Json, Tenant, add_group
from onbeat.cli.output import Failure


class Role(StrEnum):
    viewer = "viewer"
    operator = "operator"
    admin = "admin"
    platform = "platform"
    agent = "agent"


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "keys", "List, create or revoke API keys.", ADMINISTRATION)
    group.command("list")(list_keys)
    group.command("create")(create_key)
    group.command("revoke")(revoke_key)


def list_keys(as_json: Json = False, tenant: Tenant = None) -> None:
    """List the tenant's keys."""
    client = connect(tenant)
    keys = list(client.items(_path(client)))
    if as_json:
        output.print_json(keys)
    else:
        rows = ((k["id"], _role(k), output.when(k["created_at"]), k["created_by"], k["description"]) for k in keys)
        output.table(("id", "role", "created", "by", "description"), rows, "No keys.")


def create_key(
    role: Annotated[Role, typer.Option(help="What the key may do.")],
    queues: Annotated[
        list[str] | None, typer.Option("--queue", metavar="NAME", help="For the role agent: a queue. May be repeated.")
    ] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")] = None,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Create a key, and print it this once."""
    client = connect(tenant)
    key = client.post(
        _path(client), {"role": role, "description": description} | ({"queues": queues} if queues else {})
    )
    if key["key"] is None:
        raise Failure(f"The key {key['id']} was made, but the reply that held it was lost; revoke it and try again.")
    if as_json:
        output.print_json(key)
    else:
        output.note(f"Created the {role} key {key['id']} of the tenant {key['tenant']}. It is shown only this once.")
        output.say(key["key"])


def revoke_key(
    id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, as `onbeat keys` shows it.")],
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Revoke a key. It stops working at once."""
    client = connect(tenant)
    client.delete(f"{_path(client)}/{segment(id)}")
    output.deleted([id], as_json=as_json)


def _role(key: dict[str, Any]) -> str:
    return f"agent of {', '.join(key['queues'])}" if key.get("queues") else str(key["role"])


def _path(client: Client) -> str:
    return f"/tenants/{client.tenant or client.get('/whoami')['tenant']}/keys"
