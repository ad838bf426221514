"""The API: takes an HTTP API event, as Lambda gets it, and returns the response. It may be called from many threads."""

import hashlib
import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2

from onbeat.api.http.auth import Doorkeeper, TokenVerifier
from onbeat.api.http.openapi import openapi_route
from onbeat.api.http.problems import problem, problem_for
from onbeat.api.http.responses import Response, response_of
from onbeat.api.http.router import Router
from onbeat.api.http.routing import Answer, Request, Route
from onbeat.api.routes.resources import ROUTES
from onbeat.engine.core.context import Engine
from onbeat.engine.operations import idempotency
from onbeat.model.errors import Invalid, Unavailable

MAX_IDEMPOTENCY_KEY = 255
# A larger reply does not fit an item. Its request is run again, which for the routes that have one is harmless.
MAX_REMEMBERED_BYTES = 180_000


class Api:
    def __init__(self, engine: Engine, verify_token: TokenVerifier | None = None, more: Iterable[Route] = ()) -> None:
        self._engine = engine
        # Set it to have the requests that are waiting for news answer now.
        self.closing = threading.Event()
        self._doorkeeper = Doorkeeper(engine, verify_token)
        self.routes = [*ROUTES, self._doorkeeper.route(), *more]
        self.routes.append(openapi_route(self.routes))
        self._router = Router(self.routes)

    def resolve(self, event: Mapping[str, Any], context: Any = None) -> dict[str, Any]:
        """Answers one request. An error in a route becomes a problem, and is not raised."""
        request = Request(self._engine, _event_of(event), self.closing)
        path = request.event.path
        found = self._router.match(request.event.http_method.upper(), path)
        return (self._serve(request, *found) if found else self._not_found(path)).for_gateway()

    def _serve(self, request: Request, route: Route, in_path: dict[str, str]) -> Response:
        try:
            if route.access != "anyone" and route.access != "callback":
                request.caller = self._doorkeeper.admit(request, route.dry_run_access or route.access)
            key = request.header("idempotency-key") if route.takes_idempotency_key else None
            return self._once(route, request, in_path, key) if key else _call(route, request, in_path)
        except Exception as error:
            return response_of(problem_for(error))

    def _once(self, route: Route, request: Request, in_path: dict[str, str], key: str) -> Response:
        """A repeat of a request that succeeded gets the same reply, and changes nothing."""
        if len(key) > MAX_IDEMPOTENCY_KEY or not key.isascii():
            raise Invalid("Idempotency-Key", f"must be at most {MAX_IDEMPOTENCY_KEY} ASCII characters")
        asked = json.dumps([request.event.path, request.event.get("rawQueryString")]).encode() + request.data
        begun = idempotency.begin(self._engine, request.actor, key, hashlib.sha256(asked).hexdigest())
        if reply := begun.reply:
            return Response(reply.status, body=reply.body, headers={**reply.headers, "Idempotent-Replayed": "true"})
        request.origin = begun.origin
        try:
            response = _call(route, request, in_path)
        except Exception as error:
            with suppress(Unavailable):
                idempotency.end(self._engine, begun, None, forget=not isinstance(error, Unavailable))
            raise
        if isinstance(body := response.body, bytes):
            # Only text is remembered, so a repeat is run again, with the same origin.
            with suppress(Unavailable):
                idempotency.end(self._engine, begun, None)
            return response
        if route.shown_once:
            body = json.dumps(json.loads(body) | dict.fromkeys(route.shown_once))
        reply = idempotency.Reply(status=response.status_code, body=body, headers=response.headers)
        with suppress(Unavailable):
            idempotency.end(self._engine, begun, reply if len(body.encode()) <= MAX_REMEMBERED_BYTES else None)
        return response

    def _not_found(self, path: str) -> Response:
        if methods := ", ".join(self._router.methods_for(path)):
            return response_of(problem(405, f"This path takes {methods}", Allow=methods))
        return response_of(problem(404, "There is no such route. /openapi.json lists them."))


def _event_of(event: Mapping[str, Any]) -> APIGatewayProxyEventV2:
    """Routes see HEAD as GET. The gateway drops the body of the response."""
    about = event["requestContext"]
    if about["http"]["method"] == "HEAD":
        event = {**event, "requestContext": {**about, "http": {**about["http"], "method": "GET"}}}
    return APIGatewayProxyEventV2(dict(event))


def _call(route: Route, request: Request, in_path: dict[str, str]) -> Response:
    result = route.function(request, **route.arguments(request, in_path))
    return response_of(result if isinstance(result, Answer) else Answer(result), route.statuses[0])
