"""Sessions that send each request once, and say why a connection failed without quoting the URL."""

import asyncio
import errno
import os
import socket
import ssl

import aiohttp

from onbeat.adapters.http import replies
from onbeat.adapters.http.connector import GuardedConnector
from onbeat.ports.targets import MAX_REPLY_BYTES

_MAX_REPLY_HEADER_BYTES = 32_768
# A read takes up to 256 KB. Resting after each keeps an endless reply from taking a core from the other calls.
_REST_SECONDS = 0.005


class Broken(Exception):
    """The connection failed. The text says how."""


def new_session(connector: GuardedConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
        auto_decompress=False,
        # The engine keeps the time, and stops the call.
        timeout=aiohttp.ClientTimeout(total=None),
        read_bufsize=MAX_REPLY_BYTES,
        max_field_size=_MAX_REPLY_HEADER_BYTES,
        middlewares=(_only_once,),
    )


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    # aiohttp sends a GET, PUT or DELETE again if it sees one of its own connection errors, so it is shown none.
    try:
        return await send(request)
    except (OSError, aiohttp.ClientError) as error:
        raise Broken(_describe(error, request.url.host)) from None


def _describe(error: Exception, host: str | None) -> str:
    """Never the error's own text, which may quote the URL."""
    match error:
        case socket.gaierror():
            return f"the host {host} was not found"
        case ssl.SSLCertVerificationError():
            return f"TLS certificate refused: {replies.excerpt(error.verify_message).rstrip('.')}"
        case ssl.SSLError():
            return f"TLS failed: {(error.reason or 'no reason given').lower().replace('_', ' ')}"
        case aiohttp.ClientResponseError():
            return "the reply is not valid HTTP"
        case OSError(errno=int(code)) if code in errno.errorcode:
            return os.strerror(code).lower()
        case aiohttp.ClientError() | ConnectionError():
            return "connection closed before a reply"
        case _:
            return "could not connect"


async def read_body(response: aiohttp.ClientResponse, most: int, *, to_the_end: bool) -> tuple[bytes, bool]:
    """Returns the first `most` bytes of the body, and whether that is all of it.

    With `to_the_end`, the rest is read and dropped, and a body that breaks off raises `Broken`.
    """
    body, complete = b"", False
    try:
        while len(body) < most and (more := await response.content.read(most - len(body))):
            body += more
        complete = to_the_end or response.content.at_eof()
        while to_the_end and await response.content.readany():
            complete = False
            await asyncio.sleep(_REST_SECONDS)
    except (OSError, aiohttp.ClientError, aiohttp.http.HttpProcessingError):
        if to_the_end:
            raise Broken(f"connection closed in the middle of the reply (HTTP {response.status})") from None
    return body, complete
