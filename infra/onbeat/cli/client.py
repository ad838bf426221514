"""The API as the commands call it: finds the server, and gives `onbeat.client`'s replies as plain JSON to print."""

import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import urllib3

import onbeat.client
from onbeat.adapters.http.plain import client_for
from onbeat.cli import output
from onbeat.cli.output import Failure
from onbeat.client import ApiError, ConnectionFailed, Response, _exchange
from onbeat.model.errors import Fault

DEFAULT_DATA = ".onbeat"
MAX_PAGE = 500
TIMEOUT_SECONDS = 120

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
    try:
        return _exchange.segment(name)
    except UnicodeError:
        raise Failure("An argument is not valid UTF-8.") from None
    except ValueError as error:
        raise Failure(f"{error}.") from None


def encoded(body: object) -> bytes:
    try:
        return _exchange.encoded(body)
    except UnicodeError:
        raise Failure("An argument is not valid UTF-8.") from None
    except ValueError:
        raise Failure("A number is not finite, so it cannot be sent as JSON.") from None


class Client:
    """Methods return the reply's JSON, or raise `Refused` or `Unreachable`. A query's `None` values are dropped."""

    def __init__(
        self, url: str, token: str, tenant: str | None = None, *, timeout: float = TIMEOUT_SECONDS, retries: int = 5
    ) -> None:
        self.url, self.tenant, self._token = url.rstrip("/"), tenant, token
        try:
            self._api = onbeat.client.Client(
                url, token, tenant=tenant, timeout=timeout, retries=retries, headers={"User-Agent": "onbeat-cli"}
            )
        except ValueError as error:
            raise Failure(f"{error}.") from None
        # A server that is down or silent is reported at once, since someone is waiting.
        self._api._exchange.tries_again = lambda failure: isinstance(failure.cause, urllib3.exceptions.ProtocolError)
        self._api._exchange.on_wait = _note_wait

    def single_try(self, seconds: float, token: str | None = None) -> "Client":
        """Returns a client that sends each request once, and waits this long. `token` replaces the key."""
        return Client(self.url, token or self._token, None if token else self.tenant, timeout=seconds, retries=0)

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
    ) -> Response:
        """The whole response, for one that is not JSON. It has only the `Idempotency-Key` that `headers` give it."""
        if body is not None and not isinstance(body, bytes):
            body, headers = encoded(body), {"Content-Type": "application/json", **(headers or {})}
        try:
            return self._api._transport.run(self._api._exchange.request(method, path, body, query, headers))
        except ApiError as error:
            faults = tuple(Fault(each.field, each.message) for each in error.problem.errors)
            raise Refused(error.status, str(error), faults) from None
        except ConnectionFailed as error:
            hint = "" if error.maybe_done else "; check that it is running and that ONBEAT_URL is right"
            unreachable = Unreachable(f"{str(error).removesuffix('.')}{hint}.")
            unreachable.refused = isinstance(error.__cause__ and error.__cause__.__cause__, ConnectionRefusedError)
            raise unreachable from None
        except ValueError as error:
            raise Failure(f"The request cannot be sent: {error}.") from None

    def _json(self, response: Response) -> Any:
        try:
            return response.json()
        except onbeat.client.ClientError:
            raise Failure(f"{self.url} did not answer with JSON; is it Onbeat's URL?") from None


def _note_wait(refusal: ApiError, seconds: float) -> None:
    if seconds > 4:
        output.note(f"{str(refusal).rstrip('.')}; trying again in {seconds:.0f} s.")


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
        _exchange.check_url(url)
    except ValueError as error:
        raise Failure(f"ONBEAT_URL {error}.") from None


def http_client(url: str) -> urllib3.PoolManager:
    """Returns a client for the URL's host, with the commands' timeouts. It sends no key."""
    try:
        return client_for(url, urllib3.Timeout(connect=10, read=TIMEOUT_SECONDS))
    except ValueError as error:
        raise Failure(f"{error}.") from None
