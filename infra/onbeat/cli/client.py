"""The API as the commands call it: finds the server, retries what is safe to retry, and words what goes wrong."""

import itertools
import json
import os
import random
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import sleep
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from urllib3 import exceptions

from onbeat.adapters.http.plain import client_for
from onbeat.cli import output
from onbeat.cli.output import Failure
from onbeat.model.errors import Fault

DEFAULT_DATA = ".onbeat"
MAX_TRIES = 6
# Waits double from this: about 0.2, 0.4, 0.8, 1.6 and 3.2 s.
FIRST_WAIT_SECONDS = 0.2
# A request quota is per minute, so a longer Retry-After is not worth sitting through.
MAX_WAIT_SECONDS = 61
MAX_PAGE = 500
TIMEOUT = urllib3.Timeout(connect=10, read=120)

_PASSING = (429, 502, 503, 504)

Query = Mapping[str, Any]


class Unreachable(Failure):
    """No answer came."""

    # Whether the connection was refused, as it is while no server listens.
    refused = False


class Refused(Failure):
    """The server answered with a problem."""

    def __init__(self, status: int, detail: str, faults: tuple[Fault, ...] = ()) -> None:
        super().__init__(detail)
        self.status, self.faults = status, faults


def segment(name: str) -> str:
    """A user's word as one step of a path."""
    if name in ("", ".", ".."):
        raise Failure(f"{name!r} is not a name.")
    return quote(name, safe=":", errors="replace")


def encoded(body: object) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeError:
        raise Failure("An argument is not valid UTF-8.") from None


class Client:
    """Methods return the reply's JSON, or raise `Refused` or `Unreachable`. A query's `None` values are dropped."""

    def __init__(self, url: str, token: str, tenant: str | None = None) -> None:
        self.url, self.tenant, self._token = url.rstrip("/"), tenant, token
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "onbeat-cli"}
        if tenant:
            self._headers["Onbeat-Tenant"] = tenant
        self._pool, self._max_tries = http_client(url), MAX_TRIES

    def single_try(self, seconds: float, token: str | None = None) -> "Client":
        """Returns a client that sends each request once, and waits this long. `token` replaces the key."""
        client = Client(self.url, token or self._token, None if token else self.tenant)
        client._pool, client._max_tries = http_client(self.url, urllib3.Timeout(total=seconds)), 1
        return client

    def acting_in(self, tenant: str | None) -> "Client":
        """Returns a client with the same key for another tenant, or with None, for the key's own."""
        return Client(self.url, self._token, tenant)

    def get(self, path: str, query: Query | None = None) -> Any:
        return self._json(self.request("GET", path, query=query))

    def post(self, path: str, body: object = None, query: Query | None = None, *, changes: bool = True) -> Any:
        """With an `Idempotency-Key`, unless the request `changes` nothing and so has no reply worth storing."""
        headers = {"Idempotency-Key": str(uuid.uuid4())} if changes else {}
        return self._json(self.request("POST", path, body, query, headers))

    def put(self, path: str, body: object = None) -> Any:
        return self.send("PUT", path, body)

    def send(self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None) -> Any:
        return self._json(self.request(method, path, body, None, headers))

    def delete(self, path: str, query: Query | None = None, headers: Mapping[str, str] | None = None) -> None:
        self.request("DELETE", path, None, query, headers)

    def items(self, path: str, query: Query | None = None, limit: int = 0) -> Iterator[Any]:
        """A list's items across its pages: all of them, or the first `limit`."""
        seen, cursor = 0, None
        while True:
            size = min(limit - seen, MAX_PAGE) if limit else MAX_PAGE
            page = self.get(path, {**(query or {}), "limit": size, "cursor": cursor})
            yield from page["items"]
            seen, cursor = seen + len(page["items"]), page["next_cursor"]
            if not cursor or 0 < limit <= seen:
                return

    def batches(self, send: Callable[[str, object], Any], path: str, body: Mapping[str, Any]) -> Iterator[Any]:
        """The replies of a bulk action, which is sent again with each `next_cursor`. `send` is `put` or `post`."""
        yield (reply := send(path, body))
        while reply["next_cursor"]:
            yield (reply := send(path, {**body, "cursor": reply["next_cursor"]}))

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """The whole response, for one that is not JSON. A POST is sent again with the headers that it first had."""
        given = {name: _in_query(value) for name, value in (query or {}).items() if value is not None}
        url = self.url + path + (f"?{urlencode(given, doseq=True, errors='replace')}" if given else "")
        data = body if body is None or isinstance(body, bytes) else encoded(body)
        media_type = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        sent = {**self._headers, **({"Content-Type": media_type} if data else {}), **(headers or {})}
        # Whether an earlier try may have taken effect.
        unsure = False
        for tries in itertools.count(1):
            wait = FIRST_WAIT_SECONDS * 2 ** (tries - 1) * random.uniform(0.75, 1.25)
            try:
                response = self._pool.request(method, url, body=data, headers=sent, redirect=False)
            except exceptions.HTTPError as error:
                dropped = isinstance(error, exceptions.ProtocolError)
                if not (dropped or unsure) or tries == self._max_tries:
                    maybe = method != "GET" and (unsure or dropped or isinstance(error, exceptions.ReadTimeoutError))
                    unreachable = self._unreachable(error, maybe_done=maybe)
                    unreachable.refused = isinstance(error.__cause__, ConnectionRefusedError)
                    raise unreachable from None
                unsure = True
            else:
                if response.status < 300 or (unsure and method == "DELETE" and response.status == 404):
                    return response
                refusal = self._refusal(response)
                first_try_goes_on = unsure and response.status == 409 and "Idempotency-Key" in str(refusal)
                asked = response.headers.get("Retry-After", "")
                wait = max(wait, int(asked) if asked.isdecimal() else 0)
                if (
                    not (response.status in _PASSING or first_try_goes_on)
                    or tries == self._max_tries
                    or wait > MAX_WAIT_SECONDS
                ):
                    raise refusal
                unsure = unsure or response.status > 500
                if wait > 4:
                    output.note(f"{str(refusal).rstrip('.')}; trying again in {wait:.0f} s.")
            sleep(wait)
        raise AssertionError

    def _json(self, response: urllib3.BaseHTTPResponse) -> Any:
        try:
            return json.loads(response.data) if response.data else None
        except ValueError:
            raise Failure(f"{self.url} did not answer with JSON; is it Onbeat's URL?") from None

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> Refused:
        try:
            problem = json.loads(response.data)
            faults = tuple(Fault(each["field"], each["message"]) for each in problem.get("errors", ()))
            return Refused(response.status, str(problem["detail"]), faults)
        except (ValueError, LookupError, TypeError, AttributeError):
            moved = f", a redirect to {response.headers['Location']}" if "Location" in response.headers else ""
            doubt = "; is it Onbeat's URL?" if response.status < 429 else "."
            return Refused(response.status, f"{self.url} answered {response.status}{moved}{doubt}")

    def _unreachable(self, error: exceptions.HTTPError, *, maybe_done: bool) -> Unreachable:
        if maybe_done:
            return Unreachable(f"The connection to {self.url} was lost, so the change may or may not have been made.")
        if isinstance(error, exceptions.NewConnectionError):
            why = getattr(error.__cause__, "strerror", None) or "no connection"
        elif isinstance(error, exceptions.TimeoutError):
            why = "no answer in time"
        else:
            why = "the connection was dropped" if isinstance(error, exceptions.ProtocolError) else str(error)
        return Unreachable(
            f"Cannot reach Onbeat at {self.url} ({why}); check that it is running and that ONBEAT_URL is right."
        )


def connect(tenant: str | None = None) -> Client:
    """The server at ONBEAT_URL, or else the one that is running on the data folder."""
    url, token = (os.environ.get(name, "").strip() for name in ("ONBEAT_URL", "ONBEAT_TOKEN"))
    tenant = os.environ.get("ONBEAT_TENANT") or None if tenant is None else tenant
    if tenant is not None and not re.fullmatch(r"[a-z0-9-]+", tenant):
        raise Failure(f"{tenant!r} is not a tenant's name, which is made of a-z, 0-9 and -.")
    if url:
        _check_url(url)
    if not (url and token):
        url, token = _from_folder(url, token)
    if not re.fullmatch(r"[!-~]+", token):
        raise Failure("The key contains a space or another character that is not allowed; check ONBEAT_TOKEN.")
    return Client(url, token, tenant)


def _from_folder(url: str, token: str) -> tuple[str, str]:
    from onbeat.local.folder import running_server

    folder = Path(os.environ.get("ONBEAT_DATA") or DEFAULT_DATA).expanduser()
    server = running_server(folder)
    if url and not (server and _same_server(url, server.url)):
        raise Failure(f"Set ONBEAT_TOKEN to a key for {url}, since that is not the server of the data folder {folder}.")
    if not server:
        raise Unreachable(
            f"No Onbeat server is running on {folder}; start one with `onbeat serve`, or set ONBEAT_DATA or ONBEAT_URL."
        )
    # The server's own spelling of its URL, since `localhost` may lead to another listener on the other IP version.
    return server.url, token or server.token


def _same_server(url: str, own: str) -> bool:
    spelt = url.lower().rstrip("/")
    return own in (spelt, *(spelt.replace("//localhost:", f"//{host}:", 1) for host in ("127.0.0.1", "[::1]")))


def _check_url(url: str) -> None:
    try:
        parts = urllib3.util.parse_url(url)
        valid = parts.scheme in ("http", "https") and parts.host and not (parts.auth or parts.query or parts.fragment)
    except ValueError:
        valid = False
    if not valid:
        raise Failure("ONBEAT_URL must be an http:// or https:// URL with no user or query, such as http://host:8080.")


def http_client(url: str, timeout: urllib3.Timeout | None = None) -> urllib3.PoolManager:
    """Returns a client for the URL's host, with the commands' timeouts. It sends no key."""
    try:
        return client_for(url, timeout or TIMEOUT)
    except ValueError as error:
        raise Failure(f"{error}.") from None


def _in_query(value: object) -> object:
    return json.dumps(value) if isinstance(value, bool) else value
