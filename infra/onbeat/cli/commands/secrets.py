"""`onbeat secrets`. A value is never an argument, where the shell's history and `ps` would show it."""

import json
import sys
from typing import Annotated

import typer

from onbeat.cli import output
from onbeat.cli.client import connect, segment
from onbeat.cli.options import ADMINISTRATION, Json, Tenant, add_group
from onbeat.cli.output import Failure

# Well over the server's limit, which it states itself.
MAX_READ_BYTES = 65_536

SecretName = Annotated[str, typer.Argument(metavar="NAME", help="The secret's name.")]


def add_commands(app: typer.Typer) -> None:
    group = add_group(app, "secrets", "List, set or delete secrets, or rotate the signing key.", ADMINISTRATION)
    group.command("list")(list_secrets)
    # A value given by mistake is taken in, so that the usual complaint does not print it.
    group.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(set_secret)
    group.command("delete")(delete_secret)
    group.command("rotate-signing-key")(rotate_signing_key)


def list_secrets(
    usage: Annotated[bool, typer.Option("--usage", help="Show who uses each, and those that are missing.")] = False,
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List the names of the tenant's secrets."""
    secrets = list(connect(tenant).items("/secret-usage" if usage else "/secrets"))
    if as_json:
        output.print_json(secrets)
    elif usage:
        rows = (
            (s["name"], "set" if s["exists"] else "missing", s["user_count"], ", ".join(s["used_by"])) for s in secrets
        )
        output.table(("name", "state", "users", "used by"), rows, "No secrets.")
    else:
        output.table(("name",), ((secret["name"],) for secret in secrets), "No secrets.")


def set_secret(context: typer.Context, name: SecretName, as_json: Json = False, tenant: Tenant = None) -> None:
    """Set a secret. Its value comes from standard input, or from a prompt."""
    if context.args or "=" in name:
        raise typer.BadParameter("give only the name; the secret itself comes from standard input or a prompt")
    client = connect(tenant)
    value = typer.prompt(f"Value of {output.safe(name)}", hide_input=True, err=True) if sys.stdin.isatty() else _piped()
    secret = client.put(f"/secrets/{segment(name)}", {"value": value})
    if as_json:
        output.print_json(secret)
    else:
        output.say(f"set {name}")


def _piped() -> str:
    """Less the one line ending that `echo` and editors add."""
    data = sys.stdin.buffer.read(MAX_READ_BYTES + 1)
    if len(data) > MAX_READ_BYTES:
        raise Failure(f"The value is over {MAX_READ_BYTES} bytes, which is too long for a secret.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise Failure("The value is not UTF-8 text; encode it first, with base64 for example.") from None
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")


def delete_secret(name: SecretName, as_json: Json = False, tenant: Tenant = None) -> None:
    """Delete a secret."""
    if warning := connect(tenant).request("DELETE", f"/secrets/{segment(name)}").headers.get("Onbeat-Warning"):
        output.warn(warning)
    output.deleted([name], as_json=as_json)


def rotate_signing_key(
    overlap: Annotated[
        str, typer.Option(metavar="DURATION", help="How long calls are also signed with the old key.")
    ] = "1d",
    as_json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Make a new key for signing HTTP calls, and print it this once."""
    rotated = connect(tenant).post("/signing-key/rotate", {"overlap": overlap})
    if rotated["key"] is None:
        raise Failure("The key was rotated, but the reply that held the new one was lost; rotate it again.")
    if as_json:
        output.print_json(rotated)
    else:
        output.note(
            f"Calls are also signed with the old key until {output.when(rotated['previous_until'])}. The new one is:"
        )
        output.say(rotated["key"])
