"""Prepares a claimed attempt's call, and starts it at once or when its time comes."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader
from onbeat.engine.execution import calls
from onbeat.engine.execution.claim import Claim
from onbeat.engine.execution.claiming_ahead import MAX_LEAD
from onbeat.engine.execution.owned_attempts import OwnedAttempt
from onbeat.engine.execution.pending_wakes import PendingWakes
from onbeat.engine.runs.metrics import TRIGGER_LATENCY
from onbeat.model.errors import TRANSIENT, OnbeatError, Unavailable
from onbeat.model.record import Key
from onbeat.model.run import Run
from onbeat.model.time import LAST_INSTANT
from onbeat.ports.targets import Call, Outcome
from onbeat.ports.timers import Wake

Done = Callable[[Outcome], None]
Launch = Callable[[], None]


def prepared(engine: Engine, claim: Claim, attempt: OwnedAttempt, done: Done) -> Launch:
    """Returns the function that starts the call. It raises nothing, and sees to it that `done` is called once."""
    try:
        call, attempt.secrets = calls.prepare(engine, claim)
        attempt.emits = calls.emission(engine, claim.run, call)
    except TRANSIENT as error:
        return partial(done, Outcome("failed", error=f"Onbeat could not prepare the call: {error}", refused=True))
    except Exception as error:
        return partial(done, _failure(attempt, error))
    return partial(_start, engine, call, attempt, done)


def _start(engine: Engine, call: Call, attempt: OwnedAttempt, done: Done) -> None:
    if engine.clock.now() >= attempt.lease_expires_at:
        # The process stalled since the claim, and the run may have a new owner by now.
        attempt.stop("lost")
    if attempt.stopped:
        done(Outcome("stopped"))
        return
    try:
        attempt.flight = engine.targets.start(call, done)
    except Exception as error:
        done(_failure(attempt, error))


def _failure(attempt: OwnedAttempt, error: Exception) -> Outcome:
    if isinstance(error, OnbeatError):
        return Outcome("failed", error=str(error), retryable=isinstance(error, TRANSIENT))
    log("call.crashed", logging.ERROR, exception=error, tenant=attempt.run.tenant, run_id=attempt.run.id)
    return Outcome("failed", error=f"Onbeat could not make the call: {type(error).__name__}")


class HeldCalls:
    """The calls of runs that were claimed ahead, until they are due. Tenants take turns, as they do for claims."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._times = PendingWakes()
        self._held: dict[tuple[str, str], tuple[OwnedAttempt, Launch]] = {}

    def holds(self, wake: Wake) -> bool:
        """Whether a call of the wake's run is held."""
        return (wake.tenant, wake.run_id) in self._held

    def add(self, wake: Wake, attempt: OwnedAttempt, launch: Launch) -> None:
        """Holds a call until its attempt's time."""
        attempt.held = True
        self._held[wake.tenant, wake.run_id] = attempt, launch
        self._times.add([wake._replace(at=attempt.run.attempts[-1].started_at)])

    def turn_back(self, now: datetime) -> None:
        """Makes the calls due at once whose times are from a clock that has since been set back."""
        wakes = self._times.take(LAST_INSTANT, len(self._held), _always)
        self._times.add(wake._replace(at=now) if wake.at > now + MAX_LEAD else wake for wake in wakes)

    def next_at(self) -> datetime | None:
        """Returns when the next call is due."""
        return self._times.next_at(_always) if self._held else None

    def launch(self, now: datetime, most: int) -> int:
        """Starts up to `most` calls that are due, and returns how many."""
        if not self._held or not (wakes := self._times.take(now, most, _always)):
            return 0
        due = [self._held.pop((wake.tenant, wake.run_id)) for wake in wakes]
        cancelled = self._cancelled([attempt.run.key for attempt, _ in due])
        for attempt, launch in due:
            attempt.begin(self._engine.clock.now())
            if attempt.run.key in cancelled:
                attempt.stop("cancelled")
            launch()
        for run in (attempt.run for attempt, _ in due):
            late = run.attempts[-1].started_at - run.fire_at
            self._engine.metrics.observe(TRIGGER_LATENCY, run.tenant, late.total_seconds())
        return len(due)

    def _cancelled(self, keys: list[Key]) -> set[Key]:
        """The change feed tells of a cancel too, but in a burst it may do so after the call."""
        reader = Reader(self._engine.store)
        with suppress(Unavailable):
            reader.fetch(keys)
            likely = (key for key in keys if reader.mentions(key, ['"cancel_reason"']))
            return {run.key for run in reader.many(Run, likely) if run.cancel_reason}
        return set()


def _always(*_: object) -> bool:
    return True
