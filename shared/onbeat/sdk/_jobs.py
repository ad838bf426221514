"""A plugin's definitions: its jobs, routes and console pages."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_json

from onbeat.model.access import ROLES, Role
from onbeat.model.document import MAX_FAULTS, field_path, wording_of
from onbeat.model.errors import BadPlugin, Fault, Invalid
from onbeat.model.json import read_json
from onbeat.model.names import check_kind
from onbeat.model.task import INTERNAL_LABEL
from onbeat.model.time import format_duration, parse_duration
from onbeat.model.trigger import Trigger

F = TypeVar("F", bound=Callable[..., Any])

MANAGED_BY = "sdk"
_NOT_OPTIONS = ("name", "target", "trigger", "managed_by")


@dataclass(frozen=True)
class Definition:
    kind: str
    function: Callable[..., Any]
    per_tenant: bool
    document: dict[str, Any]
    # None for a function that takes no params.
    params_type: TypeAdapter[Any] | None
    activated_by: str | None = None
    # Both are filled in when the plugin is loaded. `source` is `module:attribute`.
    package: str = ""
    source: str = ""

    def params_schema(self) -> dict[str, Any] | None:
        return self.params_type.json_schema() if self.params_type else None

    def check_params(self, params: Mapping[str, JsonValue]) -> object:
        """Returns them as the function takes them."""
        if self.params_type is None:
            if params:
                raise Invalid(f"params.{next(iter(params))[:128]}", f"must be empty: {self.kind} takes no params")
            return None
        try:
            return self.params_type.validate_json(to_json(params))
        except ValidationError as error:
            details = error.errors()[:MAX_FAULTS]
            first, *more = [Fault(field_path(("params", *each["loc"])), wording_of(each)) for each in details]
            raise Invalid(*first, more=more) from None


@dataclass(frozen=True)
class RouteDefinition:
    method: str
    path: str
    role: Role
    status: int
    function: Callable[..., Any]
    # The name in the path that may hold slashes.
    spanning: str | None


@dataclass(frozen=True)
class PageDefinition:
    name: str
    title: str
    script: Traversable


class Jobs:
    """Name one by an entry point in the group `onbeat.jobs`, or with `onbeat serve --jobs module:attribute`.

    With `activated_by`, the name of a collection in `ctx.store`, its jobs become tasks in a tenant only once that
    collection is written to there, or one of them is triggered or paused.
    """

    def __init__(self, *, activated_by: str | None = None) -> None:
        if activated_by is not None and not re.fullmatch(r"[\w.-]{1,100}", activated_by):
            raise BadPlugin(f"activated_by is {activated_by!r}; it must be what comes before the first / of a key")
        self._activated_by = activated_by
        self._definitions: dict[str, Definition] = {}
        self._routes: list[RouteDefinition] = []
        self._pages: list[PageDefinition] = []

    def job(self, kind: str, *, per_tenant: bool = False, **options: Any) -> Callable[[F], F]:
        """`add_job` as a decorator."""
        return lambda function: self.add_job(function, kind, per_tenant=per_tenant, **options)

    def add_job(self, function: F, kind: str, *, per_tenant: bool = False, internal: bool = False, **options: Any) -> F:
        """Defines a job: a sync or async function of a `JobContext` and, if it wants them, its annotated params.

        The options are a task's fields (`timeout`, `retry`, `overlap`, `mutex`...) and its trigger's (`cron`, `every`,
        `timezone`, `event`, `after`...). A job is single-flight unless `overlap` says otherwise. An `internal` one is a
        step of the plugin's own work, which the console and the CLI keep apart from users' tasks.
        """
        try:
            check_kind(kind)
        except (ValueError, TypeError) as error:
            raise BadPlugin(f"the kind {kind!r} {error if isinstance(kind, str) else 'must be text'}") from None
        if kind in self._definitions:
            raise BadPlugin(f"the kind {kind} is defined twice")
        document = _document(function, kind, options)
        if internal and isinstance(labels := document.get("labels") or {}, dict):
            document["labels"] = labels | {INTERNAL_LABEL: "true"}
        params_type = _params_type(function, kind)
        self._definitions[kind] = Definition(kind, function, per_tenant, document, params_type, self._activated_by)
        return function

    def route(
        self, method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"], path: str, *, role: Role, status: int = 200
    ) -> Callable[[F], F]:
        """Adds a route to the API, open to keys of `role` and above.

        The function takes a `RouteContext`, then any of: each `{name}` in the path, `query`, and `body`. The last two
        are annotated with pydantic models, which validate them. One name may be written `{name:path}`, and may then
        hold slashes.
        """
        if role not in ROLES:
            raise BadPlugin(f"the route {method} {path} has the role {role!r}; the roles are {', '.join(ROLES)}")
        plain, spanning = path.replace(":path}", "}", 1), re.search(r"\{(\w+):path\}", path)
        if not re.fullmatch(r"/[a-z0-9][a-z0-9.-]*(/([a-z0-9.-]+|\{[a-z_]+\}))*", plain):
            raise BadPlugin(f"the path {path!r} must be like /things, /things/{{name}} or /things/{{name:path}}")

        def declare(function: F) -> F:
            self._routes.append(
                RouteDefinition(method, plain, role, status, function, spanning[1] if spanning else None)
            )
            return function

        return declare

    def add_page(self, name: str, title: str, script: Traversable | str) -> None:
        """Adds a page to the console. `script` is the file of an ES module, as in docs/reference/console.md."""
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", name):
            raise BadPlugin(f"the page {name!r} must be named with 1 to 40 of a-z 0-9 -")
        self._pages.append(PageDefinition(name, title, Path(script) if isinstance(script, str) else script))


def _document(function: Callable[..., Any], kind: str, options: dict[str, Any]) -> dict[str, Any]:
    if refused := [name for name in options if name in _NOT_OPTIONS]:
        raise BadPlugin(f"the job {kind} cannot set {refused[0]}")
    try:
        given = read_json(to_json(_spelled_out(options), by_alias=True))
    except (ValueError, Invalid) as error:
        raise BadPlugin(f"the job {kind} has an option that is not JSON: {error}") from None
    assert isinstance(given, dict)
    trigger = {name: given.pop(name) for name in list(given) if name in Trigger.model_fields}
    summary = (inspect.getdoc(function) or "").partition("\n\n")[0].replace("\n", " ")[:500]
    # An event job that is single-flight queues, where skipping would drop events.
    overlap = "queue" if trigger.get("event") or trigger.get("after") else "skip"
    own = {"name": kind, "target": {"job": kind}, "trigger": trigger or None, "managed_by": MANAGED_BY}
    return {"description": summary or None, "overlap": overlap, **given, **own}


def _spelled_out(value: Any) -> Any:
    """With timedeltas as durations, since pydantic would write a long one in years."""
    if isinstance(value, dict):
        return {name: _spelled_out(inner) for name, inner in value.items()}
    return format_duration(parse_duration(value)) if isinstance(value, timedelta) else value


def _params_type(function: Callable[..., Any], kind: str) -> TypeAdapter[Any] | None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadPlugin(f"the job {kind} is a generator, so calling it would run nothing")
    parameters = list(inspect.signature(function).parameters.values())
    taken = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)][:2]
    unfilled = [p for p in parameters if p not in taken and p.default is p.empty]
    if not taken or any(each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in unfilled):
        raise BadPlugin(f"the job {kind} must take (ctx) or (ctx, params)")
    if len(taken) == 1:
        return None
    try:
        annotation = taken[1].annotation
        if isinstance(annotation, str):
            annotation = typing.get_type_hints(function, include_extras=True)[taken[1].name]
        return TypeAdapter(dict[str, Any] if annotation is taken[1].empty else annotation)
    except Exception as error:
        raise BadPlugin(f"the params of the job {kind} have a type that pydantic cannot use: {error}") from None
