"""How a route is declared, and what its function is given.

A route's function takes the `Request` first. Its other parameters are filled in by name: those in the path, `query` and
`body`. Their annotations validate them, and with the return annotation they make up the OpenAPI document.
"""

import base64
import binascii
import re
import threading
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Annotated, Any, Generic, Literal, TypeVar
from urllib.parse import parse_qsl, unquote

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2
from pydantic import BaseModel, BeforeValidator, Field, JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_json

from onbeat.engine.core.context import Engine
from onbeat.engine.core.paging import Page
from onbeat.engine.operations.run_commands import Origin
from onbeat.model.access import Actor, KeyRole
from onbeat.model.document import Document, validate
from onbeat.model.errors import Invalid, NotFound, Unreadable
from onbeat.model.json import read_json

# A role, or no key at all, or a callback's token, which the route checks for itself.
Access = KeyRole | Literal["anyone", "callback"]

MAX_QUERY_PAIRS = 100
# Lambda returns 6 MB, within which the body is escaped as JSON once more. That can treble it.
MAX_PAGE_BYTES = 1_900_000
_OFFSET_WITHOUT_PLUS = re.compile(r"^(\d{4}-\d\d-\d\dT[\d:.]+) (\d\d:?\d\d)$")

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Request:
    engine: Engine
    event: APIGatewayProxyEventV2
    closing: threading.Event
    caller: Actor | None = None
    # A key has one, and a provider's token may have several.
    own_tenants: list[str] = field(default_factory=list)
    # Set for a POST with an `Idempotency-Key`.
    origin: Origin | None = None

    @property
    def actor(self) -> Actor:
        assert self.caller is not None, "the route is open to anyone"
        return self.caller

    @property
    def tenant(self) -> str:
        return self.actor.tenant

    def header(self, name: str) -> str | None:
        return self._headers.get(name.lower())

    @cached_property
    def _headers(self) -> dict[str, str]:
        # The event's own `headers` property builds a new dictionary each time that it is read.
        return {name.lower(): value for name, value in (self.event.get("headers") or {}).items()}

    @property
    def bearer(self) -> str:
        scheme, _, token = (self.header("authorization") or "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    @cached_property
    def data(self) -> bytes:
        body = self.event.body or ""
        try:
            return base64.b64decode(body) if self.event.get("isBase64Encoded") else body.encode()
        except (binascii.Error, UnicodeError):
            raise Unreadable("body", "is not UTF-8") from None

    @cached_property
    def json(self) -> dict[str, JsonValue]:
        """An empty body reads as an empty object."""
        value = read_json(self.data) if self.data.strip() else {}
        if not isinstance(value, dict):
            raise Invalid("body", "must be a JSON object")
        return value


@dataclass(frozen=True)
class Answer(Generic[T]):
    """For a route that sets a status or headers. Others return their body."""

    body: T
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Content:
    """A body that is not JSON."""

    data: str | bytes
    media_type: str


@dataclass(frozen=True)
class Route:
    method: str
    # Such as `/tasks/{name}`.
    path: str
    access: Access
    function: Callable[..., Any]
    # The usual one first.
    statuses: tuple[int, ...] = (200,)
    # The shape of the body, for a route that reads `request.json` itself.
    reads: type[BaseModel] | None = None
    # Fields of the reply that are shown once, and so are not kept for a repeat of the request.
    shown_once: tuple[str, ...] = ()
    # The name in the path whose value may hold slashes. Escaping them is no way out: API Gateway decodes the path.
    spanning: str | None = None
    # Whether it takes an `Idempotency-Key`, as every POST does.
    remembered: bool = False
    # A lesser role that may make a dry run. The route itself refuses that role anything else.
    dry_run_access: KeyRole | None = None

    @property
    def takes_idempotency_key(self) -> bool:
        # An agent's reply holds secrets, which must not be stored.
        return (self.method == "POST" or self.remembered) and self.access not in ("anyone", "callback", "agent")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the path, with a group for each of its names."""

        def group(name: re.Match[str]) -> str:
            return f"(?P<{name[1]}>{'.+' if name[1] == self.spanning else '[^/]+'})"

        return re.compile(re.sub(r"\\\{(\w+)\\\}", group, re.escape(self.path)))

    @cached_property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @cached_property
    def path_types(self) -> dict[str, TypeAdapter[Any]]:
        return {name: TypeAdapter(hint) for name, hint in self.hints.items() if f"{{{name}}}" in self.path}

    def arguments(self, request: Request, in_path: Mapping[str, str]) -> dict[str, Any]:
        arguments = {name: self._path_value(name, unquote(value)) for name, value in in_path.items()}
        raw_query = request.event.get("rawQueryString") or ""
        # A route that takes nothing refuses `dry_run` rather than act on it. Probes and browsers add what they like.
        strict = self.access != "anyone"
        if "query" in self.hints:
            arguments["query"] = _query(self.hints["query"], raw_query)
        elif strict and raw_query:
            _query(Document, raw_query)
        if "body" in self.hints:
            arguments["body"] = validate(self.hints["body"], request.json)
        elif strict and not self.reads and request.data:
            validate(Document, request.json)
        return arguments

    def _path_value(self, name: str, value: str) -> Any:
        try:
            return self.path_types[name].validate_python(value)
        except ValidationError as error:
            # Where the request would create the thing, say what is wrong with its name.
            if self.method == "PUT" and self.path.endswith(f"{{{name}}}"):
                raise Invalid(name, error.errors()[0]["msg"].removeprefix("Value error, ")) from None
            raise NotFound(f"There is nothing named {value[:128]!r}") from None


class Routes(list[Route]):
    def add(self, method: str, path: str, access: Access, *statuses: int, **options: Any) -> Callable[[F], F]:
        def declare(function: F) -> F:
            self.append(Route(method, path, access, function, statuses or (200,), **options))
            return function

        return declare


def _query(model: type[BaseModel], raw: str) -> BaseModel:
    """An unknown parameter is refused: a misspelt filter would otherwise match everything."""
    try:
        pairs = parse_qsl(raw, keep_blank_values=True, max_num_fields=MAX_QUERY_PAIRS, errors="strict")
    except ValueError:
        raise Unreadable("query", f"must be UTF-8, with at most {MAX_QUERY_PAIRS} parameters") from None
    values: dict[str, Any] = {}
    for name, value in pairs:
        known = model.model_fields.get(name)
        if known and not value:
            # As a form sends a field that was left empty.
            continue
        if known and typing.get_origin(known.annotation) is tuple:
            values.setdefault(name, []).append(value)
        elif name in values:
            raise Invalid(name, "is given twice")
        else:
            # The + of an offset arrives as a space unless it was percent-encoded.
            values[name] = _OFFSET_WITHOUT_PLUS.sub(r"\1+\2", value)
    return validate(model, values)


def _position(cursor: object) -> object:
    try:
        position = base64.urlsafe_b64decode(f"{cursor}==").decode("ascii")
    except ValueError:
        position = ""
    if not (0 < len(position) <= 300 and position.isprintable() and cursor_of(position) == cursor):
        raise ValueError("is not a cursor that this list returned")
    return position


def cursor_of(position: str | None) -> str | None:
    return position and base64.urlsafe_b64encode(position.encode()).decode().rstrip("=")


# Arrives as a cursor, and is a position by the time a route sees it.
Cursor = Annotated[str, BeforeValidator(_position)]


class Paging(Document):
    limit: int = Field(50, ge=1, le=500)
    cursor: Cursor | None = Field(None, description="The next_cursor of the page before")


class Items(BaseModel, Generic[T]):
    """A page. It may be short, or empty, and still have a next one."""

    items: list[T]
    next_cursor: str | None


def items_of(page: Page[Any], items: list[T]) -> Items[T]:
    """`items` are the views of the page's own, in order."""
    sizes = accumulate(len(to_json(item)) for item in items)
    count = max(sum(1 for _ in takewhile(lambda size: size <= MAX_PAGE_BYTES, sizes)), 1)
    if count < len(page.positions):
        return Items.model_construct(items=items[:count], next_cursor=cursor_of(page.positions[count - 1]))
    return Items.model_construct(items=items, next_cursor=cursor_of(page.after))
