"""The OpenAPI document, made from the routes' annotations."""

import inspect
import re
import typing
from collections.abc import Iterator
from functools import cache
from http import HTTPStatus
from importlib import metadata
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from onbeat.api.http.auth import TENANT_HEADER
from onbeat.api.http.problems import MEDIA_TYPE, Problem
from onbeat.api.http.routing import Answer, Content, Request, Route

_REFERENCE = "#/components/schemas/{model}"
_RENAMED = {"Task": "TaskInput", "ShownTask": "Task", "PatternMatch": "Verdict", "QueueView": "AgentQueue"}


def version() -> str:
    try:
        return metadata.version("onbeat")
    except metadata.PackageNotFoundError:
        return "0"


def openapi_route(routes: list[Route]) -> Route:
    built = cache(lambda: openapi(routes))

    def get_openapi(request: Request) -> dict[str, Any]:
        """This document."""
        return built()

    return Route("GET", "/openapi.json", "anyone", get_openapi)


def openapi(routes: list[Route]) -> dict[str, Any]:
    wanted: list[tuple[Any, JsonSchemaMode, TypeAdapter[Any]]] = [("problem", "serialization", TypeAdapter(Problem))]
    for index, route in enumerate(routes):
        for part in ("query", "body"):
            if model := route.hints.get(part, route.reads if part == "body" else None):
                wanted.append(((index, part), "validation", TypeAdapter(model)))
        if (reply := _reply_type(route)) not in (type(None), Content):
            wanted.append(((index, "reply"), "serialization", TypeAdapter(reply)))
    by_key, shared = TypeAdapter.json_schemas(wanted, ref_template=_REFERENCE)
    schemas, definitions = {key: schema for (key, _), schema in by_key.items()}, shared["$defs"]

    paths: dict[str, dict[str, Any]] = {}
    for index, route in enumerate(routes):
        query = definitions[schemas[index, "query"]["$ref"].rpartition("/")[2]] if "query" in route.hints else {}
        operation = _operation(route, query, schemas.get((index, "reply")), schemas["problem"])
        if body := schemas.get((index, "body")):
            required = bool(definitions.get(body.get("$ref", "").rpartition("/")[2], {}).get("required"))
            operation["requestBody"] = {"required": required, "content": {"application/json": {"schema": body}}}
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    # Query models have become parameters.
    used = _used(paths, definitions)
    names = _readable_names({name: definitions[name] for name in sorted(used)})
    components = {new: _published(definitions[old], names) | {"title": new} for old, new in names.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Onbeat", "version": version()},
        "paths": _published(paths, names),
        "components": {"schemas": components, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
        yield schema["$ref"].rpartition("/")[2]
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _references(inner)


def _used(paths: dict[str, Any], definitions: dict[str, Any]) -> set[str]:
    used: set[str] = set()
    found = set(_references(paths))
    while found:
        used |= found
        found = {inner for name in found for inner in _references(definitions[name])} - used
    return used


def _readable_names(definitions: dict[str, Any]) -> dict[str, str]:
    """Generated clients make classes of these: `RunView` is `Run`, and `Items[RunView]` is `RunPage`."""

    def readable(name: str) -> str:
        if name.startswith("Items_"):
            return readable(next(_references(definitions[name]), "Item")) + "Page"
        # Pydantic tells two models of one name apart by their modules: `onbeat__api__tenants__Health`.
        words = re.split("__|-", _RENAMED.get(name, name).removesuffix("-Output"))
        return "".join(word[:1].upper() + word[1:] for word in words[-2:]).replace("_", "")

    names = {name: readable(name) for name in definitions}
    shorter = {old: new.replace("View", "") for old, new in names.items()}
    return {old: new if list(shorter.values()).count(new) == 1 else names[old] for old, new in shorter.items()}


def _published(schema: Any, names: dict[str, str]) -> Any:
    if isinstance(schema, list):
        return [_published(inner, names) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    renamed = {key: _published(inner, names) for key, inner in schema.items()}
    if isinstance(schema.get("$ref"), str):
        renamed["$ref"] = _REFERENCE.format(model=names[schema["$ref"].rpartition("/")[2]])
    if isinstance(schema.get("pattern"), str):
        renamed["pattern"] = _ecmascript(schema["pattern"])
    if "patternProperties" in schema:
        renamed["patternProperties"] = {_ecmascript(key): inner for key, inner in renamed["patternProperties"].items()}
    return renamed


def _reply_type(route: Route) -> Any:
    returned = route.hints.get("return", type(None))
    return typing.get_args(returned)[0] if typing.get_origin(returned) is Answer else returned


def _operation(route: Route, query: dict[str, Any], reply: object, problem: object) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(route.function) or "").partition("\n\n")
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": adapter.json_schema()}
        for name, adapter in route.path_types.items()
    ]
    for name, schema in query.get("properties", {}).items():
        # A parameter is left out, never null.
        options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
        schema = {**options[0], "description": schema.get("description", "")} if len(options) == 1 else schema
        parameters.append(
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
        )
    if route.access not in ("anyone", "callback"):
        headers = [TENANT_HEADER, "Idempotency-Key"] if route.takes_idempotency_key else [TENANT_HEADER]
        parameters += [{"name": name, "in": "header", "schema": {"type": "string"}} for name in headers]
    content: dict[str, Any] = {"content": {"application/json": {"schema": reply}}} if reply else {}
    if _reply_type(route) is Content or Content in typing.get_args(_reply_type(route)):
        content.setdefault("content", {})["*/*"] = {}
    responses = {str(status): {"description": HTTPStatus(status).phrase, **content} for status in route.statuses}
    responses.get("204", {}).pop("content", None)
    responses["default"] = {"description": "A problem", "content": {MEDIA_TYPE: {"schema": problem}}}
    internal = route.path.startswith("/internal/")
    return {
        "operationId": "internal_" * internal + route.function.__name__,
        "tags": [route.path.split("/")[1] or "console"],
        "summary": summary,
        "description": description,
        "x-access": route.access,
        "security": [] if route.access == "anyone" else [{"bearer": []}],
        "parameters": parameters,
        "responses": responses,
    }


def _ecmascript(pattern: str) -> str:
    """JSON Schema's patterns are ECMAScript's, which cannot read Python's named groups."""
    return re.sub(r"\(\?P<\w+>", "(", pattern)
