"""The clock, the targets and the metrics of a test."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, cast

from onbeat.ports.host import Host
from onbeat.ports.targets import Call, Outcome
from onbeat.sdk._attempt import attempt_job
from onbeat.sdk._jobs import Definition
from onbeat.sdk._journal import Journal


class FakeClock:
    def __init__(self, now: datetime) -> None:
        self.time = now

    def now(self) -> datetime:
        return self.time

    def sleep(self, seconds: float) -> None:
        self.time += timedelta(milliseconds=round(seconds * 1000))


class RecordedMetrics:
    def __init__(self) -> None:
        # By name and tenant, every value in order.
        self.values: defaultdict[tuple[str, str], list[float]] = defaultdict(list)

    def count(self, name: str, tenant: str, value: float = 1, task: str | None = None) -> None:
        self.values[name, tenant].append(value)

    def observe(self, name: str, tenant: str, seconds: float) -> None:
        self.count(name, tenant, seconds)

    def gauge(self, name: str, tenant: str, value: float) -> None:
        self.count(name, tenant, value)


class SteppedJob:
    """An attempt on a thread that runs only while the test's thread waits for it, so a test is repeatable.

    It is also the job's clock: `ctx.sleep` hands control back until the fake time has come or the attempt is stopped.
    """

    def __init__(
        self, job: Definition, call: Call, host: Host, clock: FakeClock, done: Callable[[Outcome], None]
    ) -> None:
        self._clock, self._journal = clock, Journal(host, clock)
        self._stop = threading.Event()
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        # None once it has ended.
        self.wake_at: datetime | None = clock.now()

        def attempt() -> None:
            self._go.acquire()
            try:
                envelope = cast(Mapping[str, Any], call.payload)
                outcome = attempt_job(job, envelope, host, self, self._journal, self._stop)
                self._journal.send()
                done(outcome)
            finally:
                self.wake_at = None
                self._paused.release()

        threading.Thread(target=attempt, name=call.task, daemon=True).start()

    def resume(self) -> None:
        self._go.release()
        self._paused.acquire()

    def stop(self) -> None:
        self._stop.set()
        self.wake_at = self.wake_at and self._clock.now()

    def now(self) -> datetime:
        return self._clock.now()

    def sleep(self, seconds: float) -> None:
        if not self._stop.is_set():
            self._journal.send()
            self.wake_at = self._clock.now() + timedelta(milliseconds=round(seconds * 1000))
            self._paused.release()
            self._go.acquire()
