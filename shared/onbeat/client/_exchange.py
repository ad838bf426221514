"""One request with its retries, written once for both clients.

A `Plan` is a generator that does no input or output. It yields a `Send` or a `Sleep`, and its client carries that out.
"""

import itertools
import json
import random
import re
import uuid
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from urllib3.util import parse_url

from onbeat.client._errors import ApiError, ClientError, ConnectionFailed, FieldProblem, Problem

# Waits double from this: about 0.2, 0.4, 0.8, 1.6 and 3.2 s.
FIRST_WAIT_SECONDS = 0.2
LONGEST_BACKOFF_SECONDS = 10
# A request quota is per minute, so a longer Retry-After is not worth sitting through.
MAX_WAIT_SECONDS = 61
_PASSING = (429, 502, 503, 504)

T = TypeVar("T")


@dataclass(frozen=True)
class Response:
    status: int
    # Looked up without regard to case.
    headers: Mapping[str, str]
    data: bytes

    def json(self) -> Any:
        """Returns the body, or None if it is empty."""
        try:
            return json.loads(self.data) if self.data else None
        except ValueError:
            raise ClientError("The server did not answer with JSON; is it Onbeat's URL?") from None


class Send(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    data: bytes | None


class Sleep(NamedTuple):
    seconds: float


class NoAnswer(NamedTuple):
    """What a `Send` gives in place of a `Response`."""

    reason: str
    # Whether the server may have received the request.
    sent: bool
    cause: BaseException


Plan = Generator[Send | Sleep, Any, T]


def segment(name: str) -> str:
    """Returns a user's word as one step of a path."""
    if not isinstance(name, str):
        raise ValueError(f"a name or a key must be text, not {type(name).__name__}")
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not a name")
    return quote(name, safe=":")


def seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def encoded(body: object) -> bytes:
    return json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode()


def _plain(value: object) -> str | float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, datetime):
        raise ValueError(f"{type(value).__name__} cannot be sent as JSON")
    if value.tzinfo is None:
        raise ValueError(f"{value.isoformat()} has no time zone")
    return value.isoformat()


def _in_query(value: object) -> object:
    return json.dumps(value) if isinstance(value, bool) else _plain(value) if isinstance(value, datetime) else value


def check_url(url: str) -> None:
    try:
        parts = parse_url(url)
        valid = parts.scheme in ("http", "https") and parts.host and not (parts.auth or parts.query or parts.fragment)
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("must be an http:// or https:// URL with no user or query, such as http://host:8080")


class Exchange:
    """Makes the plans for one server and one credential."""

    def __init__(
        self, url: str, token: str | Callable[[], str], tenant: str | None, retries: int, headers: Mapping[str, str]
    ) -> None:
        try:
            check_url(url)
        except ValueError as error:
            raise ValueError(f"url {error}") from None
        if retries < 0:
            raise ValueError("retries must not be negative")
        if tenant == "":
            raise ValueError("tenant is empty; leave it out to act in the token's own")
        self.url, self._token, self._retries = parse_url(url).url.rstrip("/"), token, retries
        self._headers = {"User-Agent": "onbeat-client", **headers, **({"Onbeat-Tenant": tenant} if tenant else {})}
        # The command line replaces these two. Someone is waiting there, and would rather be told.
        self.tries_again: Callable[[NoAnswer], bool] = lambda failure: True
        self.on_wait: Callable[[ApiError, float], None] = lambda refusal, seconds: None

    def change(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str | None] | None = None,
        key: str | None = None,
    ) -> Plan[Response]:
        """The same as `request`, with an `Idempotency-Key` that every try shares."""
        return self.request(method, path, body, query, {**(headers or {}), "Idempotency-Key": key or str(uuid.uuid4())})

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> Plan[Response]:
        """Returns a response that succeeded, or raises. The `None` values of `query` and `headers` are left out."""
        send = self._send(method, path, body, query or {}, headers or {})
        # Whether an earlier try may have taken effect.
        unsure = False
        for tries in itertools.count():
            wait = min(FIRST_WAIT_SECONDS * 2 ** min(tries, 16), LONGEST_BACKOFF_SECONDS) * random.uniform(0.75, 1.25)
            answer: Response | NoAnswer = yield send
            if isinstance(answer, NoAnswer):
                if tries == self._retries or not (unsure or self.tries_again(answer)):
                    maybe_done = method != "GET" and (unsure or answer.sent)
                    raise ConnectionFailed(self.url, answer.reason, maybe_done=maybe_done) from answer.cause
                unsure |= answer.sent
            elif answer.status < 300 or (unsure and method == "DELETE" and answer.status == 404):
                return answer
            else:
                refusal = self._refusal(answer)
                first_try_goes_on = unsure and answer.status == 409 and "Idempotency-Key" in str(refusal)
                wait = max(wait, refusal.retry_after or 0)
                passing = answer.status in _PASSING or first_try_goes_on
                if not passing or tries == self._retries or wait > MAX_WAIT_SECONDS:
                    raise refusal
                unsure |= answer.status > 500
                self.on_wait(refusal, wait)
            yield Sleep(wait)
        raise AssertionError

    def _send(
        self, method: str, path: str, body: object, query: Mapping[str, Any], headers: Mapping[str, str | None]
    ) -> Send:
        if not path.startswith("/"):
            raise ValueError("path must start with /")
        if not isinstance(token := self._token() if callable(self._token) else self._token, str):
            raise ValueError(f"token must be text, or a plain function that returns text, not {type(token).__name__}")
        # A token that was read from a file ends with a line break.
        sent = {**self._headers, "Authorization": f"Bearer {token.strip()}"}
        data = body if body is None or isinstance(body, bytes) else encoded(body)
        if data:
            sent["Content-Type"] = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        sent |= {name: value for name, value in headers.items() if value is not None}
        # The HTTP libraries would refuse it too, but with the value in their message.
        if bad := [name for name, value in sent.items() if not re.fullmatch(r"[ -~]*", value)]:
            raise ValueError(f"the header {bad[0]} may hold only printable ASCII")
        given = {name: _in_query(value) for name, value in query.items() if value is not None}
        asked = urlencode(given, doseq=True)
        return Send(method, self.url + path + (f"?{asked}" if asked else ""), sent, data)

    def _refusal(self, response: Response) -> ApiError:
        status, asked = response.status, response.headers.get("Retry-After", "")
        try:
            said = json.loads(response.data)
            errors = tuple(FieldProblem(each["field"], each["message"]) for each in said.get("errors", ()))
            problem = Problem(
                status, str(said["detail"]), said.get("title", ""), said.get("type", Problem.type), errors
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            moved = f", a redirect to {response.headers['Location']}" if "Location" in response.headers else ""
            doubt = "; is it Onbeat's URL?" if status < 429 else "."
            problem = Problem(status, f"{self.url} answered {status}{moved}{doubt}")
        return ApiError(problem, int(asked[:9]) if asked.isdecimal() else None)
