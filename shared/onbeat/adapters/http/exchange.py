"""One request and its reply."""

import asyncio
import html
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import aiohttp
from standardwebhooks import Webhook
from yarl import URL

from onbeat.adapters.aws.roles import Roles, sign
from onbeat.adapters.http import replies
from onbeat.adapters.http.connector import AddressRefused
from onbeat.adapters.http.oauth import Tokens
from onbeat.adapters.http.sessions import Broken, read_body
from onbeat.model.errors import Invalid
from onbeat.model.request import check_header_value
from onbeat.model.target import UrlTarget
from onbeat.ports.targets import MAX_REPLY_BYTES, Call, CallFailed, Outcome
from onbeat.rules import requests
from onbeat.rules.safety.redaction import looks_secret, redact


class Credentials(NamedTuple):
    """Where calls get what their `auth` needs."""

    tokens: Tokens
    roles: Roles


async def exchange(session: aiohttp.ClientSession, credentials: Credentials, call: Call, target: UrlTarget) -> Outcome:
    for name, value in call.headers.items():
        try:
            check_header_value(value)
        except ValueError as error:
            return Outcome("failed", error=f"the header {name} {error}", retryable=False)
    try:
        body = requests.body_of(target, call.headers, call.payload)
        if call.oauth:
            token = await credentials.tokens.get(call.oauth)
            outcome = await _send(session, call, target, body, {"Authorization": f"Bearer {token}"})
            if outcome.status != HTTPStatus.UNAUTHORIZED:
                return outcome
            token = await credentials.tokens.get(call.oauth, refused=token)
            return await _send(session, call, target, body, {"Authorization": f"Bearer {token}"})
        signature = {}
        if target.auth and (sigv4 := target.auth.sigv4):
            keys = await asyncio.to_thread(credentials.roles.assume, sigv4.role_arn, call.tenant)
            signature = sign(
                keys, sigv4, target.method, str(URL(_url(call, target))), _headers(call, target, body), body
            )
        return await _send(session, call, target, body, signature)
    except CallFailed as failed:
        return failed.outcome
    except (AddressRefused, Invalid) as refusal:
        return Outcome("failed", error=str(refusal), retryable=False)
    except Broken as broken:
        return Outcome("failed", error=str(broken))
    except (aiohttp.InvalidURL, UnicodeError):
        return Outcome("failed", error="the URL's host is not a valid name", retryable=False)


async def _send(
    session: aiohttp.ClientSession, call: Call, target: UrlTarget, body: bytes | None, auth: dict[str, str]
) -> Outcome:
    url, headers = _url(call, target), _headers(call, target, body) | auth
    async with session.request(target.method, url, data=body, headers=headers, allow_redirects=False) as response:
        # A target may stop its work when the caller hangs up, so a success is heard out. A failure is settled already.
        data, complete = await read_body(response, MAX_REPLY_BYTES, to_the_end=200 <= response.status < 300)
        if response.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate"):
            data, complete = replies.inflated(data)
        return _outcome(call, target, auth, response, data, complete)


def _url(call: Call, target: UrlTarget) -> str | URL:
    return target.url if call.url is None else exact_url(call.url)


def exact_url(escaped: str) -> URL:
    """The client would undo some escapes, such as the one that keeps a value's ";" from meaning anything."""
    parts = urlsplit(escaped)
    return URL(f"{URL(escaped).origin()}{parts.path}{parts.query and '?'}{parts.query}", encoded=True)


def _headers(call: Call, target: UrlTarget, body: bytes | None) -> dict[str, str]:
    headers = requests.with_usual_headers(target, call.headers, has_body=body is not None)
    headers |= {"Idempotency-Key": call.idempotency_key, "traceparent": call.traceparent}
    if call.signing_keys:
        # The real time, whatever clock the engine runs on: the receiver compares it with its own.
        now = datetime.now(UTC)
        signed = (body or b"").decode()
        headers["webhook-id"] = call.idempotency_key
        headers["webhook-timestamp"] = str(int(now.timestamp()))
        headers["webhook-signature"] = " ".join(
            Webhook(key).sign(call.idempotency_key, now, signed) for key in call.signing_keys
        )
    return headers


def _outcome(
    call: Call, target: UrlTarget, auth: dict[str, str], response: aiohttp.ClientResponse, body: bytes, complete: bool
) -> Outcome:
    status = response.status
    text = replies.text_of(body, complete=complete, charset=None if body.isascii() else response.charset)
    # A header that the target does not spell out comes from a secret, or from `auth`.
    secrets = [value for name, value in call.headers.items() if not isinstance(target.headers.get(name), str)]
    secrets += [value for name, value in auth.items() if looks_secret(name)]
    if 200 <= status < 300:
        result = replies.result_of(replies.without(_credentials(secrets), text), complete=complete)
        return Outcome("succeeded", result=result, status=status)
    sent = [*_credentials([*secrets, *call.headers.values()]), *_query_parts(target.url)]
    sent += [] if call.url else [response.url.raw_query_string]
    if 300 <= status < 400:
        place = replies.excerpt(replies.without(sent, _shown_location(response.headers.get("Location", ""))))
        said = "redirects are not followed" + (place and f"; its Location is {place}")
    else:
        said = replies.excerpt(replies.without(sent, text))
    retryable = replies.is_retryable(status)
    return Outcome(
        "failed",
        error=f"HTTP {status}: {said}" if said else f"HTTP {status}",
        status=status,
        retryable=retryable,
        retry_after=replies.retry_after(response.headers.get("Retry-After"), datetime.now(UTC)) if retryable else None,
    )


def _shown_location(location: str) -> str:
    # `redact` knows a URL by its scheme, which a Location may lack.
    return redact(location) if "://" in location[:40] else redact(f"x://{location}").removeprefix("x://")


def _credentials(values: Iterable[str]) -> Iterator[str]:
    """Each header value, and what follows a scheme such as `Bearer`."""
    for value in values:
        yield from (value, value.partition(" ")[2])


def _query_parts(url: str) -> Iterator[str]:
    query = urlsplit(url).query
    yield from (query, unquote(query), html.escape(query))
    yield from (pair.partition("=")[2] for pair in query.split("&"))
    yield from (value for _, value in parse_qsl(query))
