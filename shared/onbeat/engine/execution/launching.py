"""Prepares a claimed attempt's call, and starts it at once or when its time comes."""

import logging
from collections.abc import Callable
from datetime import datetime
from functools import partial

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.execution import calls
from onbeat.engine.execution.claim import Claim
from onbeat.engine.execution.owned_attempts import OwnedAttempt
from onbeat.engine.execution.pending_wakes import PendingWakes
from onbeat.model.errors import TRANSIENT, OnbeatError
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

    def __init__(self) -> None:
        self._times = PendingWakes()
        self._launches: dict[tuple[str, str], Launch] = {}

    def __len__(self) -> int:
        return len(self._launches)

    def holds(self, wake: Wake) -> bool:
        """Whether a call of the wake's run is held."""
        return (wake.tenant, wake.run_id) in self._launches

    def add(self, wake: Wake, launch: Launch) -> None:
        """Holds a call until the wake's time."""
        self._launches[wake.tenant, wake.run_id] = launch
        self._times.add([wake])

    def next_at(self) -> datetime | None:
        """Returns when the next call is due."""
        return self._times.next_at(_always) if self._launches else None

    def launch(self, now: datetime, most: int) -> int:
        """Starts up to `most` calls that are due, and returns how many."""
        due = self._times.take(now, most, _always) if self._launches else []
        for wake in due:
            self._launches.pop((wake.tenant, wake.run_id))()
        return len(due)


def _always(*_: object) -> bool:
    return True
