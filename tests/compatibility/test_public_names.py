"""The public routes, commands, flags and names. A line of the snapshot is a promise: add lines, and remove none.

To add the new ones: `python -m tests.compatibility.test_public_names`.
"""

import inspect
import re
from pathlib import Path
from typing import get_origin

import typer.main

import onbeat.cdk
import onbeat.client
import onbeat.sdk
import onbeat.testing
from onbeat.api.http.openapi import openapi
from onbeat.api.routes.plugins import plugin_routes
from onbeat.api.routes.resources import ROUTES
from onbeat.cli.main import build_app
from onbeat.client._methods import Call, Listing, Resource
from onbeat.local.config import Config
from onbeat.local.metrics import PrometheusMetrics
from onbeat.sdk._plugins import load_plugins

SNAPSHOT = Path(__file__).with_name("public-names.txt")


def routes():
    document = openapi([*ROUTES, *plugin_routes(load_plugins()), PrometheusMetrics().route()])
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"route {method.upper()} {path} ({operation['x-access']})"
            yield from (
                f"route {method.upper()} {path} ?{p['name']}" for p in operation["parameters"] if p["in"] == "query"
            )
    for name, schema in document["components"]["schemas"].items():
        yield from (f"field {name}.{field}" for field in schema.get("properties", ()))


def commands(command=None, name="onbeat"):
    command = command or typer.main.get_command(build_app())
    yield f"command {name}"
    for parameter in command.params:
        yield from (f"command {name} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for inner, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {inner}")


def signature(name, function):
    """A parameter that may be given by position is pinned to it."""
    yield f"python {name}"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else f"{position}: "
        if parameter.name != "self":
            yield f"python {name}({place}{parameter.name}{'' if parameter.default is parameter.empty else '='})"


def members(kind, full, *, with_constructor):
    for ours in (base for base in getattr(kind, "__mro__", ()) if base.__module__.startswith("onbeat.")):
        for field, annotation in inspect.get_annotations(ours).items():
            if not field.startswith("_"):
                yield f"python {full}.{field}"
                if Resource in getattr(resource := get_origin(annotation), "__mro__", ()):
                    yield from members(resource, f"{full}.{field}", with_constructor=False)
        for member, value in vars(ours).items():
            public = not member.startswith(("_", "model_")) or (member == "__init__" and with_constructor)
            if public and isinstance(value, Call | Listing):
                yield from signature(f"{full}.{member}", value.__wrapped__)
            elif public and inspect.isfunction(value) and ours is not Resource:
                yield from signature(f"{full}.{member}", value)
            elif public and isinstance(value, property):
                yield f"python {full}.{member}"


def python_names():
    # Onbeat makes these, so their constructors are private.
    handed_out = ("Context", "JobContext", "RouteContext", "Store", "Blobs", "Transaction")
    for module in (onbeat.sdk, onbeat.testing, onbeat.cdk, onbeat.client):
        for name in module.__all__:
            thing, full = getattr(module, name), f"{module.__name__}.{name}"
            yield from signature(full, thing) if inspect.isfunction(thing) else [f"python {full}"]
            made_by_users = name.endswith("Client") if module is onbeat.client else name not in handed_out
            yield from members(thing, full, with_constructor=made_by_users)


def public_names():
    return {*routes(), *commands(), *python_names(), *(f"setting {name}" for name in Config.model_fields)}


def to_promise(names):
    """Leaves out private arguments, and what the client's errors inherit from the server's."""
    return {name for name in names if not re.search(r"\(_|^python onbeat\.client\.\w+\.faults$", name)}


def test_nothing_public_has_gone_and_everything_new_is_written_down():
    promised, present = set(SNAPSHOT.read_text().splitlines()), public_names()
    assert sorted(promised - present) == [], "programs that use these would break"
    assert sorted(to_promise(present) - promised) == [], (
        "if these are meant to be public for good, add them to the snapshot"
    )


if __name__ == "__main__":
    known = set(SNAPSHOT.read_text().splitlines()) if SNAPSHOT.exists() else set()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(known | to_promise(public_names()))))
