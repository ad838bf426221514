"""Plugins' routes and console pages, as routes of the API like any other."""

import asyncio
import functools
import inspect
import re
import typing
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from onbeat.api.http.routing import Answer, Content, Items, Paging, Request, Route, items_of
from onbeat.api.routes.resources import ROUTES
from onbeat.api.routes.views import RunView, run_view
from onbeat.engine.core.paging import page_of
from onbeat.engine.core.reader import Reader
from onbeat.engine.operations.plugin_host import EngineHost
from onbeat.engine.runs import queries
from onbeat.model.errors import BadPlugin, NotFound
from onbeat.sdk import Response, RouteContext, RunStatus
from onbeat.sdk._jobs import RouteDefinition
from onbeat.sdk._plugins import Plugins

# First path segments that are Onbeat's, though not among ROUTES.
_RESERVED = ("auth", "console", "demo", "metrics", "openapi.json", "plugins", "runbooks")


class _Anything(BaseModel, extra="allow", title="Body"):
    """The route parses the request's body itself."""


class PageView(BaseModel):
    name: str
    title: str
    script: str


def plugin_routes(plugins: Plugins) -> list[Route]:
    """Raises `BadPlugin` for a route that another has, or whose function does not fit its path."""
    ours = {*_RESERVED, *(route.path.split("/")[1] for route in ROUTES)}
    owners: dict[tuple[str, str], str] = {}
    routes = []
    for definition, package in plugins.routes:
        named = f"The route {definition.method} {definition.path} of {package}"
        place = definition.method, re.sub(r"\{\w+\}", "{}", definition.path)
        if definition.path.split("/")[1] in ours:
            raise BadPlugin(f"{named} is under a path that is reserved for Onbeat.")
        if place in owners:
            raise BadPlugin(f"{named} is also defined by {owners[place]}.")
        owners[place] = package
        try:
            routes.append(_adapted(definition))
        except (NameError, TypeError) as error:
            raise BadPlugin(f"{named} is not valid: {error}.") from None
    return [*routes, *_page_routes(plugins)]


def _adapted(definition: RouteDefinition) -> Route:
    function = definition.function
    hints = typing.get_type_hints(function, include_extras=True)
    in_path = set(re.findall(r"\{(\w+)\}", definition.path))
    _, *taken = list(inspect.signature(function).parameters) or [""]
    if set(taken) - {"query", "body"} != in_path:
        raise TypeError("its function must take the context, each name in the path, and at most query and body")
    for part in {"query", "body"} & {*taken}:
        if not (isinstance(hints.get(part), type) and issubclass(hints[part], BaseModel)):
            raise TypeError(f"its {part} must be annotated with a pydantic model")

    def call(request: Request, **arguments: Any) -> Answer[Any]:
        actor = request.actor
        assert actor.role != "agent", "no plugin's route is open to agents"
        host = EngineHost(request.engine, actor, origin=request.origin)
        context = RouteContext(
            host,
            request.engine.clock,
            actor.tenant,
            actor=actor.id,
            role=actor.role,
            data=request.data,
            header=request.header,
        )
        returned = function(context, **arguments)
        if inspect.iscoroutine(returned):
            returned = asyncio.run(returned)
        if definition.method != "GET" and definition.role != "viewer" and not context._audited:
            host.audit(f"{definition.method} {definition.path}", request.event.path, {})
        return _answer(request, returned if isinstance(returned, Response) else Response(returned))

    functools.update_wrapper(call, function, assigned=("__name__", "__doc__"), updated=())
    returns = hints.get("return", Any)
    call.__annotations__ = {
        **{name: hints.get(name, str) for name in taken},
        "return": RunView
        if returns is RunStatus
        else Any
        if Response in (returns, *typing.get_args(returns))
        else returns,
    }
    return Route(
        definition.method,
        definition.path,
        definition.role,
        call,
        (definition.status,),
        reads=None if "body" in hints or definition.method == "GET" else _Anything,
        spanning=definition.spanning,
    )


def _answer(request: Request, response: Response) -> Answer[Any]:
    body, headers = response.body, dict(response.headers)
    if any(re.search(r"[\x00-\x1f\x7f]", text) for pair in headers.items() for text in pair):
        raise ValueError("a plugin's route set a header that holds a control character")
    if response.media_type:
        body = Content(body or "", response.media_type)
    elif isinstance(body, RunStatus):
        headers = {"Location": f"/runs/{body.id}", **headers} if request.event.http_method == "POST" else headers
        body = run_view(request.engine, queries.require_run(Reader(request.engine.store), request.tenant, body.id))
    return Answer(body, response.status, headers)


def _page_routes(plugins: Plugins) -> Iterable[Route]:
    def list_plugin_pages(request: Request, query: Paging) -> Items[PageView]:
        """List the pages that plugins add to the console."""
        views = [
            PageView(name=name, title=plugins.pages[name].title, script=f"/plugins/{name}/page.js")
            for name in sorted(plugins.pages)
            if name > (query.cursor or "")
        ]
        page = page_of(((view.name, view) for view in views), query.limit)
        return items_of(page, page.items)

    def get_plugin_page(request: Request, name: str) -> Content:
        """A plugin page's script. Like the console's own, it holds no data."""
        if name not in plugins.pages:
            raise NotFound("There is no such page")
        return Content(plugins.pages[name].script.read_text("utf-8"), "text/javascript; charset=utf-8")

    yield Route("GET", "/plugins", "viewer", list_plugin_pages)
    yield Route("GET", "/plugins/{name}/page.js", "anyone", get_plugin_page)
