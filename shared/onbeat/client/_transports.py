"""Carries plans out: with urllib3 on the caller's thread, or with aiohttp on its event loop."""

from collections.abc import AsyncIterator, Callable, Iterator
from time import sleep
from typing import TYPE_CHECKING, Any, TypeVar

import urllib3
from urllib3 import exceptions

from onbeat.adapters.http.plain import client_for, proxy_for
from onbeat.client._exchange import NoAnswer, Plan, Response, Send

if TYPE_CHECKING:
    import aiohttp

CONNECT_SECONDS = 10
KEPT_CONNECTIONS = 16

T = TypeVar("T")
# Gives the plan for the page at a cursor: its items, and the next cursor.
Pages = Callable[[str | None], Plan[tuple[list[T], str | None]]]


class Blocking:
    def __init__(self, url: str, timeout: float) -> None:
        limits = urllib3.Timeout(connect=min(CONNECT_SECONDS, timeout), total=timeout)
        self._pool = client_for(url, limits, KEPT_CONNECTIONS)

    def run(self, plan: Plan[T]) -> T:
        answer: Any = None
        while True:
            try:
                step = plan.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Send):
                answer = self._send(step)
            else:
                answer = None
                sleep(step.seconds)

    def walk(self, pages: Pages[T]) -> Iterator[T]:
        cursor = None
        while True:
            items, cursor = self.run(pages(cursor))
            yield from items
            if not cursor:
                return

    def close(self) -> None:
        self._pool.clear()

    def _send(self, send: Send) -> Response | NoAnswer:
        try:
            reply = self._pool.request(send.method, send.url, body=send.data, headers=send.headers, redirect=False)
        except exceptions.NewConnectionError as error:
            return NoAnswer(getattr(error.__cause__, "strerror", None) or "no connection", False, error)
        except exceptions.TimeoutError as error:
            return NoAnswer("no answer in time", isinstance(error, exceptions.ReadTimeoutError), error)
        except exceptions.ProtocolError as error:
            return NoAnswer("the connection was dropped", True, error)
        except exceptions.HTTPError as error:
            return NoAnswer(str(error), False, error)
        return Response(reply.status, reply.headers, reply.data)


class Awaiting:
    """asyncio and aiohttp are imported on first use, so that plain programs and the command line start sooner."""

    def __init__(self, url: str, timeout: float) -> None:
        self._timeout, self._proxy = timeout, proxy_for(url)
        self._session: aiohttp.ClientSession | None = None

    async def run(self, plan: Plan[T]) -> T:
        import asyncio

        answer: Any = None
        while True:
            try:
                step = plan.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            answer = await (self._send(step) if isinstance(step, Send) else asyncio.sleep(step.seconds))

    async def walk(self, pages: Pages[T]) -> AsyncIterator[T]:
        cursor = None
        while True:
            items, cursor = await self.run(pages(cursor))
            for item in items:
                yield item
            if not cursor:
                return

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def _send(self, send: Send) -> Response | NoAnswer:
        import aiohttp
        import yarl

        limits = aiohttp.ClientTimeout(total=self._timeout, sock_connect=CONNECT_SECONDS)
        self._session = self._session or aiohttp.ClientSession(timeout=limits, cookie_jar=aiohttp.DummyCookieJar())
        url, proxy = yarl.URL(send.url, encoded=True), self._proxy and self._proxy.url
        try:
            async with self._session.request(
                send.method, url, data=send.data, headers=send.headers, allow_redirects=False, proxy=proxy or None
            ) as reply:
                return Response(reply.status, reply.headers, await reply.read())
        except aiohttp.ClientConnectorError as error:
            return NoAnswer(error.strerror or "no connection", False, error)
        except TimeoutError as error:
            return NoAnswer("no answer in time", not isinstance(error, aiohttp.ConnectionTimeoutError), error)
        except aiohttp.ClientError as error:
            return NoAnswer("the connection was dropped", True, error)
