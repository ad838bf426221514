"""The scheduler's threads: one for each thing that is a Lambda function on AWS."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from onbeat.engine.background.passes import Pass, run_passes
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.local.health import LocalHealth

# How much longer than its period a pass may take to come round before it counts as stalled.
STALL_SECONDS = 30.0
# A pass that failed is tried again this soon, so that a lasting fault shows within seconds and a passing one clears.
AFTER_FAILURE_SECONDS = 1.0, 5.0
JOIN_SECONDS = 10.0


class Threads:
    def __init__(self, health: LocalHealth, in_burst: Callable[[], bool]) -> None:
        self._health, self._in_burst = health, in_burst
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def repeat(self, name: str, action: Callable[[], object], seconds: float = 0, patience: float = 0) -> None:
        """Calls `action` for ever, with that long between calls, and reports how each one ends."""

        def once() -> None:
            try:
                action()
            except Exception as error:
                log(f"{name}.failed", logging.ERROR, exception=error)
                self._health.note(name, error)
                raise
            self._health.note(name, None)

        self._health.expect(name, 2 * seconds + patience + STALL_SECONDS)
        self._start(name, once, seconds, patience)

    def repeat_passes(
        self, engine: Engine, passes: list[Pass], seconds: float, patience: float, first_in: float = 0
    ) -> None:
        """Runs one group of passes for ever. After a failure, only those that failed are tried again early."""
        failed: list[Pass] = []
        due_at = 0.0

        def once() -> None:
            nonlocal failed, due_at
            chosen = failed if failed and time.monotonic() < due_at else passes
            due_at = time.monotonic() + seconds if chosen is passes else due_at
            failed, errors = [], []
            for each in chosen:
                try:
                    run_passes(engine, [each])
                except Exception as error:
                    failed.append(each)
                    errors.append(error)
            if errors:
                raise errors[0]

        for each in passes:
            self._health.expect(each.name, 2 * seconds + patience + STALL_SECONDS)
        self._start(passes[0].group, once, seconds, patience, first_in)

    def give_way(self, patience: float) -> None:
        """The threads share one core, so work that can wait does, for a bounded time, while a burst starts."""
        deadline = time.monotonic() + patience
        while self._in_burst() and time.monotonic() < deadline and not self.stopping.wait(0.05):
            pass

    def join(self) -> bool:
        """Waits for the threads to end, once `stopping` is set. Returns False if one has stalled."""
        deadline = time.monotonic() + JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _start(self, name: str, once: Callable[[], None], seconds: float, patience: float, first_in: float = 0) -> None:
        def loop() -> None:
            least, most = AFTER_FAILURE_SECONDS
            if first_in and not self.stopping.wait(first_in):
                self.give_way(patience)
            while not self.stopping.is_set():
                pause = min(max(seconds, least), most)
                with suppress(Exception):
                    once()
                    pause = seconds
                if pause:
                    self.stopping.wait(pause)
                    self.give_way(patience)

        self._threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self._threads[-1].start()
