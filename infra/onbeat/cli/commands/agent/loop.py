"""Asks the server for commands, keeps asking while it is away, and drains on a signal."""

import queue
import signal
import threading
from contextlib import suppress
from importlib import metadata
from typing import Any

from onbeat.cli.client import Client, segment
from onbeat.cli.commands.agent.attempt import Attempt
from onbeat.cli.commands.agent.contact import backoff, is_passing, note
from onbeat.cli.output import Failure, counted
from onbeat.rules.safety.allowlist import HostRules

HOLD_SECONDS = 10
# API Gateway answers within 30 s.
REQUEST_SECONDS = 35


class Agent:
    def __init__(self, client: Client, name: str, queues: list[str], rules: HostRules, concurrency: int) -> None:
        self._client, self._name, self._rules = client, name, rules
        self._path = f"/agents/{segment(name)}"
        self._about: dict[str, Any] = {
            "queues": queues,
            "concurrency": concurrency,
            "version": metadata.version("onbeat"),
        }
        self._attempts: set[Attempt] = set()
        self._lock = threading.Lock()
        self._draining = False
        # Set to ask again at once.
        self._changed = threading.Event()
        # For the main thread: a signal's number, an error that ends the agent, or None when an attempt has ended.
        self._news: queue.SimpleQueue[int | Exception | None] = queue.SimpleQueue()

    def run(self) -> None:
        """Serves until a signal or a refusal, and then until its commands have ended. A second signal stops them."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self._news.put(number))
        threading.Thread(target=self._keep_asking, name="asking", daemon=True).start()
        failure = None
        while not self._draining or self._running():
            news = self._news.get()
            if isinstance(news, int) and self._draining:
                note("Stopping the commands")
                for attempt in self._running():
                    attempt.abandon()
            elif news is not None:
                failure = news if isinstance(news, Exception) else failure
                with self._lock:
                    self._draining = True
                self._changed.set()
                if running := self._running():
                    note(f"Waiting for {counted(len(running), 'command')} to end; another signal stops them")
        if failure:
            raise failure
        with suppress(Failure):
            self._client.single_try(2).delete(self._path)
        note("Stopped")

    def _running(self) -> list[Attempt]:
        with self._lock:
            return list(self._attempts)

    def _keep_asking(self) -> None:
        client, failures, connected = self._client.single_try(REQUEST_SECONDS), 0, False
        while not self._draining or self._running():
            self._changed.clear()
            body = {**self._about, "running": [each.run_id for each in self._running()], "draining": self._draining}
            try:
                # The first request is not held, so that the agent can say at once that it has found the server.
                reply = client.post(f"{self._path}/claim", body | {"wait": HOLD_SECONDS * connected}, changes=False)
                for given in reply["attempts"]:
                    self._begin(given)
                pause = float(reply["ask_again_in"]) if connected else 0
            except Exception as error:
                if not is_passing(error):
                    self._news.put(error)
                    return
                if not failures:
                    note(f"{str(error).rstrip('.')}. Trying again")
                failures, connected = failures + 1, False
                pause = backoff(failures)
            else:
                if not connected:
                    note(f"Agent {self._name} is serving {', '.join(body['queues'])} for {client.url}")
                failures, connected = 0, True
            self._changed.wait(pause)

    def _begin(self, given: dict[str, Any]) -> None:
        attempt = Attempt(self._client, given, self._rules, self._name)
        with self._lock:
            # It has not been confirmed, so the server takes it back, and no attempt is used.
            if self._draining and not self._attempts:
                return
            self._attempts.add(attempt)
        threading.Thread(target=self._see_through, args=(attempt,), name="attempt", daemon=True).start()

    def _see_through(self, attempt: Attempt) -> None:
        try:
            attempt.run()
        finally:
            with self._lock:
                self._attempts.discard(attempt)
            self._changed.set()
            self._news.put(None)
