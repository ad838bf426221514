"""OAuth 2 tokens by the client credentials grant (RFC 6749, section 4.4). All of it runs on the calls' event loop."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp

from onbeat.adapters.http import replies
from onbeat.adapters.http.connector import AddressRefused
from onbeat.adapters.http.sessions import Broken, read_body
from onbeat.ports.targets import CallFailed, OAuthClient, Outcome
from onbeat.rules.requests import FORM, USER_AGENT, basic_header

FETCH_SECONDS = 15
MAX_TOKEN_REPLY_BYTES = 65_536
# For a reply that does not say how long its token lasts.
ASSUMED_SECONDS = 300
# A token is replaced this long before it expires, or a tenth of its life before, whichever is less.
MARGIN_SECONDS = 60
# Beyond this many clients, those whose tokens have expired are forgotten.
TIDY_FROM = 256


@dataclass
class _Entry:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    token: str = field(default="", repr=False)
    # By the wall clock, which goes on while Lambda is frozen.
    good_until: float = 0
    failure: Outcome | None = None


class Tokens:
    def __init__(self, session: Callable[[bool], aiohttp.ClientSession], now: Callable[[], float]) -> None:
        """`session` returns one that may reach private addresses, or one that may not."""
        self._session, self._now = session, now
        self._entries: dict[OAuthClient, _Entry] = {}

    async def get(self, client: OAuthClient, refused: str | None = None) -> str:
        """Returns a token other than the one that was `refused`, if the provider gives one. Raises `CallFailed`.

        The calls that wait for one request share its token, or its failure.
        """
        if client not in self._entries and len(self._entries) >= TIDY_FROM:
            now = self._now()
            self._entries = {
                key: old for key, old in self._entries.items() if old.good_until > now or old.lock.locked()
            }
        entry = self._entries.setdefault(client, _Entry())
        if entry.token == refused and not entry.lock.locked():
            entry.good_until = 0
        failure = entry.failure
        async with entry.lock:
            if self._now() < entry.good_until:
                return entry.token
            if entry.failure is failure:
                try:
                    asked_at = self._now()
                    entry.token, seconds = await self._fetch(client)
                    entry.good_until, entry.failure = asked_at + seconds - min(seconds / 10, MARGIN_SECONDS), None
                except CallFailed as failed:
                    entry.failure = replace(failed.outcome, error=f"no OAuth token: {failed.outcome.error}")
            if entry.failure:
                raise CallFailed(entry.failure)
            return entry.token

    async def _fetch(self, client: OAuthClient) -> tuple[str, float]:
        headers = {
            "User-Agent": USER_AGENT,
            "Content-Type": FORM,
            "Accept": "application/json",
            "Accept-Encoding": "identity",
        }
        form = {"grant_type": "client_credentials", "scope": " ".join(client.scopes), "audience": client.audience}
        if client.in_body:
            form |= {"client_id": client.client_id, "client_secret": client.client_secret}
        else:
            headers["Authorization"] = basic_header(
                quote(client.client_id, safe=""), quote(client.client_secret, safe="")
            )
        data = urlencode({name: value for name, value in form.items() if value}).encode()
        session = self._session(client.allow_private)
        try:
            async with (
                asyncio.timeout(FETCH_SECONDS),
                session.post(client.token_url, data=data, headers=headers, allow_redirects=False) as response,
            ):
                body, _ = await read_body(response, MAX_TOKEN_REPLY_BYTES, to_the_end=response.status == 200)
        except (AddressRefused, Broken) as error:
            raise CallFailed(Outcome("failed", error=str(error), retryable=isinstance(error, Broken))) from None
        except TimeoutError:
            raise CallFailed(Outcome("failed", error=f"the token URL did not answer in {FETCH_SECONDS} s")) from None
        return _token_in(response, _object_in(body), [client.client_secret, headers.get("Authorization", "")[6:]])


def _object_in(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(body), dict):
            return value
    return {}


def _token_in(response: aiohttp.ClientResponse, said: dict[str, Any], sent: list[str]) -> tuple[str, float]:
    """Returns the token, and how many seconds it lasts. An error quotes only the reply's own error fields."""
    token, status = said.get("access_token"), response.status
    if status == 200 and isinstance(token, str) and re.fullmatch(r"[!-~]+", token):
        seconds = str(said.get("expires_in"))
        return token, float(seconds) if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", seconds) else ASSUMED_SECONDS
    reasons = (said.get(name) for name in ("error", "error_description"))
    reason = replies.excerpt(replies.without(sent, ": ".join(each for each in reasons if isinstance(each, str))))
    error = f"the token URL answered HTTP {status}" + (" without an access_token" if status == 200 else "")
    wait = replies.retry_after(response.headers.get("Retry-After"), datetime.now(UTC))
    retryable = replies.is_retryable(status)
    raise CallFailed(
        Outcome("failed", error=f"{error}: {reason}" if reason else error, retryable=retryable, retry_after=wait)
    )
