"""One GET behind the address guard, with its whole body."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import aiohttp

from onbeat.adapters.http.connector import AddressRefused, GuardedConnector
from onbeat.adapters.http.network import SystemNetwork
from onbeat.adapters.http.sessions import Broken, new_session
from onbeat.model.errors import Invalid, TooLarge, Unavailable
from onbeat.rules.requests import USER_AGENT

Reply = tuple[int, dict[str, str], bytes]


def download(url: str, headers: Mapping[str, str], max_bytes: int, timeout: timedelta, *, allow_private: bool) -> Reply:
    async def get() -> Reply:
        sent = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity", **headers}
        async with (
            asyncio.timeout(timeout.total_seconds()),
            new_session(GuardedConnector(SystemNetwork(), None, allow_private=allow_private)) as session,
            session.get(url, headers=sent, allow_redirects=False) as response,
        ):
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if max(len(body), response.content_length or 0) > max_bytes:
                    raise TooLarge("url", f"answers with more than {max_bytes} bytes")
            return response.status, {name.lower(): value for name, value in response.headers.items()}, bytes(body)

    try:
        # On a thread of its own, since the caller's may have a loop running.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, get()).result()
    except AddressRefused as refusal:
        raise Invalid("url", str(refusal)) from None
    except (aiohttp.InvalidURL, UnicodeError):
        raise Invalid("url", "has a host that is not a valid name") from None
    except Broken as broken:
        raise Unavailable(f"The URL could not be fetched: {broken}") from None
    except (OSError, aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        why = "the reply did not finish in time" if isinstance(error, TimeoutError) else "the reply was cut short"
        raise Unavailable(f"The URL could not be fetched: {why}") from None
