"""Carries HTTP calls on one event loop, where a call that hangs costs a socket and no thread."""

import asyncio
import logging
import selectors
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from aiohttp import ClientSession

from onbeat.adapters.aws.roles import Roles
from onbeat.adapters.http.connector import GuardedConnector, system_tls
from onbeat.adapters.http.exchange import Credentials, exchange
from onbeat.adapters.http.network import Network, SystemNetwork
from onbeat.adapters.http.oauth import Tokens
from onbeat.adapters.http.sessions import new_session
from onbeat.adapters.open_files import raise_open_files
from onbeat.model.target import UrlTarget
from onbeat.ports.targets import Call, Flight, Outcome

_log = logging.getLogger(__name__)


class _Flight:
    def __init__(self, loop: asyncio.AbstractEventLoop, call: Call, done: Callable[[Outcome], None]) -> None:
        self.call = call
        self._loop = loop
        self._done = done
        self._task: asyncio.Task[Outcome] | None = None

    def stop(self) -> None:
        # A loop that is closed has landed all its flights.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._cancel)

    def take_off(self, session: ClientSession, credentials: Credentials) -> asyncio.Task[Outcome]:
        assert isinstance(self.call.target, UrlTarget)
        self._task = self._loop.create_task(exchange(session, credentials, self.call, self.call.target))
        # A callback, since a task that is cancelled before its first step runs no `finally`.
        self._task.add_done_callback(self._land)
        return self._task

    def _cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _land(self, task: asyncio.Task[Outcome]) -> None:
        if task.cancelled():
            self._done(Outcome("stopped"))
        elif (error := task.exception()) is not None:
            # Only its class: the text may quote the URL or a header.
            failure = f"the call could not be made ({type(error).__name__})"
            _log.error(failure, extra={"action": "call_crashed", "run_id": self.call.run_id})
            self._done(Outcome("failed", error=failure))
        else:
            self._done(task.result())


class _Selector(selectors.DefaultSelector):
    """Tells those who have asked when the loop has done all that it can without waiting."""

    def __init__(self) -> None:
        super().__init__()
        self.watchers: list[threading.Event] = []

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.watchers and timeout != 0:
            if ready := super().select(0):
                return ready
            while self.watchers:
                self.watchers.pop().set()
        return super().select(timeout)


class HttpTargets:
    """Calls `url` targets. Every `done` runs on the loop's thread, so it must hand slow work to another."""

    def __init__(
        self,
        *,
        network: Network | None = None,
        tls: ssl.SSLContext | None = None,
        roles: Roles | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        raise_open_files()
        self._network = network or SystemNetwork()
        self._tls = tls
        self._credentials = Credentials(Tokens(self._session, now), roles or Roles())
        self._sessions: dict[bool, ClientSession] = {}
        self._tasks: set[asyncio.Task[Outcome]] = set()
        self._lock = threading.Lock()
        self._boarding: list[_Flight] = []
        self._closed = False
        self._closing = asyncio.Event()
        self._selector = _Selector()
        self._loop = asyncio.SelectorEventLoop(self._selector)
        self._thread = threading.Thread(target=self._run, name="onbeat-http", daemon=True)
        self._thread.start()

    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        if not isinstance(call.target, UrlTarget):
            raise TypeError(f"a {call.target.kind} target is not called over HTTP")
        flight = _Flight(self._loop, call, done)
        with self._lock:
            if not self._closed:
                # One wake-up serves a whole burst. It is queued under the lock, so it comes before any `stop`.
                if not self._boarding:
                    self._loop.call_soon_threadsafe(self._take_off)
                self._boarding.append(flight)
                return flight
        done(Outcome("failed", error="Onbeat is shutting down"))
        return flight

    def warm(self) -> None:
        """Loads the CA bundle and builds the session, on the loop's thread so that neither is done twice."""
        with self._lock:
            if not self._closed:
                self._loop.call_soon_threadsafe(lambda: (self._tls or system_tls(), self._session(False)))

    def catch_up(self, longest: float) -> None:
        """Waits until the calls that have been started are sent, or are waiting for the network.

        The loop gives up the interpreter at each socket call, and a busy thread keeps it for 5 ms before handing it
        back. So a caller that does not pause starves it, and the calls of a burst all go out at its end, each on a new
        connection.
        """
        rested = threading.Event()
        with self._lock:
            if self._closed:
                return
            self._loop.call_soon_threadsafe(self._selector.watchers.append, rested)
        rested.wait(longest)

    def close(self) -> None:
        """Stops the calls that are in the air, and returns when each has been answered."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            self._loop.close()

    async def _serve(self) -> None:
        await self._closing.wait()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        for session in self._sessions.values():
            await session.close()

    def _take_off(self) -> None:
        with self._lock:
            flights, self._boarding = self._boarding, []
        for flight in flights:
            task = flight.take_off(self._session(flight.call.allow_private), self._credentials)
            # The loop holds its tasks weakly.
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _session(self, allow_private: bool) -> ClientSession:
        if allow_private not in self._sessions:
            connector = GuardedConnector(self._network, self._tls, allow_private=allow_private)
            self._sessions[allow_private] = new_session(connector)
        return self._sessions[allow_private]
