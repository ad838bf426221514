"""The attempts that a worker owns: their timeouts, their leases, and how each one's call comes to an end."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.execution import attempts, calls
from onbeat.engine.execution.claim import Claim, call_timeout
from onbeat.engine.execution.claiming_ahead import MAX_LEAD
from onbeat.engine.runs.lifecycle import End, failure
from onbeat.model.event import StoredEvent
from onbeat.model.run import Ending, Run
from onbeat.model.time import format_duration
from onbeat.ports.targets import Flight, Outcome

# How often a worker reads its runs to learn of a cancel, in case no interrupt arrives sooner.
WATCH_INTERVAL = timedelta(seconds=5)
STORE_RETRY = timedelta(seconds=1)


@dataclass(eq=False)
class OwnedAttempt:
    """One attempt, from its claim until its end has been recorded."""

    run: Run
    # Whether its task's overlap policy limits how many of its runs are in progress.
    exclusive: bool
    timeout: timedelta
    timeout_at: datetime
    lease_length: timedelta
    lease_expires_at: datetime
    heartbeat_at: datetime
    may_leave_turn: bool = False
    unlabelled: bool = False
    # Whether it was claimed ahead, and its call is still to be made.
    held: bool = False
    # Whether another task is to start as soon as it has succeeded.
    followed: bool = False
    secrets: list[str] = field(default_factory=list)
    emits: StoredEvent | None = None
    flight: Flight | None = None
    # Why the worker stopped the call, if it did.
    stopped: Ending | None = None
    # How the call ended, and when.
    finished: tuple[Outcome, datetime] | None = None

    @property
    def pools(self) -> list[str]:
        """Returns the names of the pools that its end may free."""
        leased = self.run.lease.pools if self.run.lease else ()
        return [*leased, *([self.run.turn] if self.exclusive else [])]

    def begin(self, now: datetime) -> None:
        """Notes that its held call starts now. Its next heartbeat or its end stores that time."""
        claimed = self.run.attempts[-1]
        now, self.held = max(now, claimed.started_at), False
        self.timeout_at += now - claimed.started_at
        self.run = self.run.but(started_at=now, attempts=(*self.run.attempts[:-1], claimed.but(started_at=now)))

    def stop(self, why: Ending) -> None:
        """Stops the call, or keeps it from starting, unless it has been stopped already."""
        if not self.stopped:
            self.stopped = why
            if self.flight:
                self.flight.stop()

    def end(self, now: datetime) -> End:
        """Returns how the attempt ended. A call that succeeded before it could be stopped counts as a success."""
        assert self.finished is not None
        outcome, at = self.finished[0], min(self.finished[1], now)
        if outcome.kind in ("succeeded", "accepted"):
            safe = calls.sanitise(outcome, self.secrets)
            return End("succeeded", safe, at, self.emits, self.may_leave_turn, self.unlabelled)
        if outcome.refused:
            return End("failed", calls.sanitise(outcome, self.secrets), at)
        if self.stopped == "cancelled":
            return End("cancelled", Outcome("stopped"), at)
        if self.stopped == "timed_out":
            return failure("timed_out", f"timed out after {format_duration(self.timeout)}", at)
        if self.stopped or outcome.kind == "stopped":
            return failure("lost", "the worker shut down or lost its lease before the target answered", at)
        return End("failed", calls.sanitise(outcome, self.secrets), at)


class OwnedAttempts:
    """For use on the worker's thread."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._attempts: dict[OwnedAttempt, None] = {}
        # When a timeout or a heartbeat is next due.
        self.next_at: datetime | None = None

    def __len__(self) -> int:
        return len(self._attempts)

    def add(self, claim: Claim) -> OwnedAttempt:
        """Takes on the attempt that a claim has begun."""
        started, timeout, lease = claim.run.attempts[-1].started_at, call_timeout(claim.task), claim.task.lease
        exclusive = claim.task.turns is not None
        times = timeout, started + timeout, lease, started + lease, started + _beat(lease)
        self._attempts[attempt := OwnedAttempt(claim.run, exclusive, *times)] = None
        attempt.may_leave_turn = claim.task.overlap in ("skip", "replace")
        attempt.unlabelled = not (claim.task.labels or claim.run.internal)
        self.next_at = min(attempt.timeout_at, attempt.heartbeat_at, self.next_at or attempt.timeout_at)
        return attempt

    def remove(self, attempt: OwnedAttempt) -> None:
        """Forgets an attempt whose end has been recorded, or never will be."""
        self._attempts.pop(attempt, None)
        if not self._attempts:
            self.next_at = None

    def turn_back(self, by: timedelta, now: datetime) -> None:
        """Moves every deadline along with a clock that has gone back, and has the leases renewed at once."""
        for attempt in self._attempts:
            if attempt.held and attempt.run.fire_at <= now + MAX_LEAD:
                # It was claimed after the clock had gone back.
                continue
            attempt.timeout_at -= by
            attempt.lease_expires_at -= by
            attempt.heartbeat_at = self.next_at = now

    def renew(self, interrupted: Collection[str], *, abandoning: bool) -> None:
        """Enforces timeouts, renews leases, and stops the calls of runs that are cancelled or lost."""
        now = self._engine.clock.now()
        if not (interrupted or abandoning or (self.next_at and self.next_at <= now)):
            return
        calling = [attempt for attempt in self._attempts if not attempt.finished]
        for attempt in calling:
            if abandoning or (attempt.timeout_at <= now and not attempt.held):
                attempt.stop("lost" if abandoning else "timed_out")
        # Heartbeats that are nearly due are sent too, so that they stay in batches.
        due = [a for a in calling if a.heartbeat_at <= now + _beat(a.lease_length) / 5 or a.run.id in interrupted]
        for attempt, renewal in zip(due, attempts.heartbeat_each(self._engine, [a.run for a in due]), strict=True):
            attempt.heartbeat_at = now + _beat(attempt.lease_length)
            if isinstance(renewal, attempts.Renewal):
                attempt.lease_expires_at = renewal.expires_at
                if renewal.cancelled:
                    attempt.stop("cancelled")
            elif renewal is None or attempt.lease_expires_at <= now:
                attempt.stop("lost")
            else:
                attempt.heartbeat_at = min(
                    now + STORE_RETRY, now + _beat(attempt.lease_length), attempt.lease_expires_at
                )
        times = (a.heartbeat_at if a.stopped else min(a.heartbeat_at, a.timeout_at) for a in calling)
        self.next_at = min(times, default=None)


def _beat(lease: timedelta) -> timedelta:
    return min(lease / attempts.RENEWALS_PER_LEASE, WATCH_INTERVAL)
