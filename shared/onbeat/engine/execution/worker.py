"""A worker claims runs as they come due, calls their targets, keeps their leases alive and records how they end.

All of that happens in `step`, on one thread, in batches. The calls themselves run in the background, so a slow
target delays nothing. `onbeat serve` steps one worker for ever; a Lambda invocation steps one until it is idle.
"""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.transaction import BATCH
from onbeat.engine.events.followers import is_followed
from onbeat.engine.execution import attempts, calls, hand_over, late_starts, launching
from onbeat.engine.execution.capacity import Capacity
from onbeat.engine.execution.claim import Claim, Claimant, ClaimResult, ForJobWorker, NoTime, TooEarly, claim_each
from onbeat.engine.execution.claiming_ahead import Lookahead, claim_ahead
from onbeat.engine.execution.finished_calls import FinishedCalls
from onbeat.engine.execution.owned_attempts import STORE_RETRY, OwnedAttempt, OwnedAttempts
from onbeat.engine.execution.pacing import Pacing, deadline
from onbeat.engine.execution.pending_wakes import PendingWakes
from onbeat.engine.execution.put_back import PutBack
from onbeat.engine.runs import pools
from onbeat.engine.runs.quarantine import quarantine_run
from onbeat.model.errors import TRANSIENT, Contended, OnbeatError, Unavailable
from onbeat.model.pool import split_pool_name
from onbeat.model.run import Run
from onbeat.model.time import EPOCH, LAST_INSTANT
from onbeat.ports.targets import Outcome
from onbeat.ports.timers import Wake

# A wake that is at most this early is treated as clock skew and kept. An earlier wake is stale, because the run has
# another timer.
MAX_SKEW = timedelta(seconds=5)
# More freed pools than this are quicker to hand over in a batch of claims, which reads ahead.
MAX_HAND_OVERS = 10
# In a full batch, the tenants with no more wakes than this go first, in a commit of their own.
FEW_WAKES = 3
# Runs that come due meanwhile wait for a batch of claims ahead, so it is a small one.
MAX_AHEAD = BATCH // 2


class Worker:
    """Claims due runs and manages their calls. Its caller drives it with `step` and `wait`."""

    def __init__(
        self,
        engine: Engine,
        name: str,
        *,
        capacity: int,
        extra: int = 0,
        until: datetime | None = None,
        hand_over_jobs: Callable[[Sequence[Wake]], None] | None = None,
        pacing: Pacing | None = None,
        wakes_waiters: bool = False,
        claims_next: bool = False,
        lead_per_run: timedelta = timedelta(0),
        hurry_feed: Callable[[], None] | None = None,
    ) -> None:
        """Creates a worker that makes at most `capacity` calls at once, none of which can outlast `until`.

        `Capacity` explains `extra`. With `hand_over_jobs` it runs no jobs: they need processes, of which there are
        far fewer than connections. With `wakes_waiters` it sends the wakes for the pools that it frees, ahead of the
        change feed. That is for one machine, where a repeated wake costs next to nothing. With `claims_next` it claims
        a freed pool's first waiter in the commit that frees it. With `lead_per_run` it claims ahead, as `Lookahead`
        explains. With `hurry_feed`, outside a burst, it records at once the end of a run that others follow, and then
        calls that.
        """
        self._engine, self._hand_over_jobs, self._pacing = engine, hand_over_jobs, pacing or Pacing()
        self._claimant = Claimant(name, until, runs_jobs=hand_over_jobs is None)
        self._wakes_waiters, self._claims_next, self._hurry_feed = wakes_waiters, claims_next, hurry_feed
        self._capacity = Capacity(capacity, extra)
        self._wakes, self._lookahead, self._held = PendingWakes(), Lookahead(lead_per_run), launching.HeldCalls(engine)
        self._attempts = OwnedAttempts(engine)
        self._finished: FinishedCalls[OwnedAttempt] = FinishedCalls()
        self._put_back = PutBack(name)
        # Finished calls whose ends could not be recorded, each with when to try again.
        self._unrecorded: list[tuple[datetime, OwnedAttempt]] = []
        self._interrupts: deque[str] = deque()
        self._news = threading.Event()
        self._stepped_at = EPOCH
        self._abandoning = False

    # These four may be called from any thread.

    def offer(self, wakes: Sequence[Wake]) -> None:
        """Queues wakes, so that the worker tries to claim each run when it is due."""
        self._wakes.add(self._lookahead.keep(wakes))
        self._news.set()

    def interrupt(self, run_id: str) -> None:
        """Makes the worker reread this run now, if it holds it, and stop the call if the run was cancelled or lost."""
        self._interrupts.append(run_id)
        self._news.set()

    def stop_claiming(self) -> None:
        """Stops the worker from claiming more runs. Calls in progress continue."""
        self._capacity.close()
        self._news.set()

    def abandon(self) -> None:
        """Stops every call, and records each attempt as lost."""
        self._abandoning = True
        self.stop_claiming()

    @property
    def in_flight(self) -> int:
        """Returns how many attempts the worker has started and not yet recorded as ended."""
        return len(self._attempts)

    @property
    def idle(self) -> bool:
        """Whether the worker has no attempts, and no wakes that it will still act on."""
        return not self._attempts and not (self._capacity.limit and (self._wakes or self._lookahead))

    @property
    def in_burst(self) -> bool:
        """Whether the worker took a full batch of wakes just now."""
        return self._pacing.in_burst(self._engine.clock.now())

    def step(self) -> None:
        """Does one round of work: enforces timeouts, renews leases, records finished calls and claims due runs."""
        self._news.clear()
        self._follow_clock()
        interrupted = {self._interrupts.popleft() for _ in range(len(self._interrupts))}
        self._attempts.renew(interrupted, abandoning=self._abandoning)
        now = self._engine.clock.now()
        size = self._pacing.next_size(now)
        launched = self._held.launch(now, size)
        self._wakes.add(self._lookahead.take_due(now))
        # While a crowd's held calls go out, a few claims are enough to give every tenant its turn.
        wakes = self._wakes.take(now, size // 4 if launched == size else size, self._capacity.allows)
        if full := len(wakes) + launched >= size:
            self._pacing.note_full_batch(now)
        counts = Counter(wake.tenant for wake in wakes) if full else {}
        if 0 < len(few := [wake for wake in wakes if counts and counts[wake.tenant] <= FEW_WAKES]) <= size // 4:
            wakes = [wake for wake in wakes if counts[wake.tenant] > FEW_WAKES]
            self._record_ends(few, now, others=0)
            self._claim(few, now)
        self._record_ends(wakes, now, others=2 * size)
        self._claim(wakes, now)
        if not full:
            self._claim_ahead(min(size, MAX_AHEAD))

    def next_at(self) -> datetime | None:
        """Returns when `step` next has something to do, unless a call ends or a wake arrives first."""
        now = self._engine.clock.now()
        if self._interrupts or now < self._stepped_at - MAX_SKEW:
            return now
        times = [
            self._attempts.next_at,
            self._wakes.next_at(self._capacity.allows),
            self._lookahead.next_at(now, early=self._room_ahead > 0),
            self._held.next_at(),
            *(at for at, _ in self._unrecorded),
        ]
        if first := self._finished.first_deadline():
            times.append(min(first, max(self._ends_wait_until(now, claiming=False), now)))
        return min(filter(None, times), default=None)

    def wait(self, longest: float = 1.0) -> None:
        """Blocks until `step` has work, or for `longest` seconds, so that a jump of the clock is noticed."""
        at = self.next_at()
        seconds = min((at - self._engine.clock.now()).total_seconds(), longest) if at else longest
        if seconds > 0:
            self._news.wait(seconds)

    def _follow_clock(self) -> None:
        now, before = self._engine.clock.now(), self._stepped_at
        if now < before - MAX_SKEW:
            self._attempts.turn_back(before - now, now)
            self._held.turn_back(now)
            self._unrecorded = [(now, attempt) for _, attempt in self._unrecorded]
        self._stepped_at = now

    def _claim(self, taken: list[Wake], now: datetime) -> None:
        wakes = []
        for wake in taken:
            if until := self._put_back.until(_task_of(wake), now):
                self._wakes.add([wake._replace(at=until)])
            else:
                wakes.append(wake)
        if wakes:
            results = claim_each(self._engine, wakes, self._claimant)
            self._act_on(list(zip(wakes, results, strict=True)), now)

    @property
    def _room_ahead(self) -> int:
        """Returns how many more runs may be claimed ahead. Half of the capacity is kept for the runs that are due."""
        return self._capacity.limit // 2 - self._capacity.used

    def _claim_ahead(self, size: int) -> None:
        self._held.launch(now := self._engine.clock.now(), size)
        if not (wakes := self._lookahead.take_early(now, max(min(size, self._room_ahead), 0))):
            return
        if len(wakes) == size:
            self._pacing.note_full_batch(now)
        claims = {}
        # Whatever goes wrong here goes wrong again when the run is due, and is reported then.
        with suppress(OnbeatError):
            claims = claim_ahead(self._engine, [wake for wake in wakes if not self._held.holds(wake)], self._claimant)
        self._wakes.add(wake for wake in wakes if wake not in claims)
        calls.read_secrets(self._engine, ((each.run, each.task) for each in claims.values()))
        for wake, claim in claims.items():
            self._held.add(wake, *self._prepare(claim))

    def _act_on(self, results: Sequence[tuple[Wake, ClaimResult | Exception]], now: datetime) -> None:
        jobs, lost, throttles = [], [], {}
        calls.read_secrets(self._engine, ((each.run, each.task) for _, each in results if isinstance(each, Claim)))
        for wake, result in results:
            if isinstance(result, Claim):
                self._put_back.won(_task_of(wake))
                _, launch = self._prepare(result)
                launch()
                if (waited := result.run.attempts[-1].waited_for) and split_pool_name(waited).kind == "throttle":
                    throttles[wake.tenant, waited] = True
            elif isinstance(result, ForJobWorker):
                jobs.append(wake)
            elif isinstance(result, TooEarly) and result.due_at - now <= MAX_SKEW:
                self._wakes.add([wake._replace(at=result.due_at)])
            elif isinstance(result, Contended):
                lost.append(wake)
            elif isinstance(result, (NoTime, *TRANSIENT)):
                _leave_to_the_sweep(wake, result)
            elif isinstance(result, Exception):
                quarantine_run(self._engine, wake.tenant, wake.run_id, result)
        late_starts.recount(self._engine, (each for _, each in results if isinstance(each, Claim)))
        if throttles and self._wakes_waiters:
            self._wake_waiters(throttles)
        waits = self._put_back.lost(map(_task_of, lost), self._engine.clock.now()) if lost else {}
        for wake in lost:
            if until := waits.get(_task_of(wake)):
                self._wakes.add([wake._replace(at=until)])
            else:
                _leave_to_the_sweep(wake, "too many conflicts")
        try:
            if jobs and self._hand_over_jobs:
                self._hand_over_jobs(jobs)
        except Unavailable as error:
            log("jobs.unavailable", logging.WARNING, runs=len(jobs), error=str(error))

    def _prepare(self, claim: Claim) -> tuple[OwnedAttempt, launching.Launch]:
        attempt, run = self._attempts.add(claim), claim.run
        self._capacity.add(run.tenant, 1)
        if self._hurry_feed and not self.in_burst:
            with suppress(OnbeatError):
                attempt.followed = is_followed(self._engine, run.tenant, run.task)

        def done(outcome: Outcome) -> None:
            attempt.finished = outcome, (at := self._engine.clock.now())
            # A run that had to wait probably has others behind it.
            queued = run.attempts[-1].waited_for is not None
            awaited = queued or attempt.followed or bool(run.lease and run.lease.pools)
            first = self._queue_end(
                attempt, deadline(at, attempt.lease_expires_at, attempt.lease_length, awaited=awaited)
            )
            self._capacity.add(run.tenant, -1)
            # An end that joins others needs no round of its own, unless the worker is now idle or was short of room.
            if first or awaited or not self._capacity.used or self._room_ahead <= 1:
                self._news.set()

        return attempt, launching.prepared(self._engine, claim, attempt, done)

    def _queue_end(self, attempt: OwnedAttempt, by: datetime) -> bool:
        # Only under an overlap limit does the next claim of its task depend on it.
        return self._finished.add(attempt, attempt.run.key.partition if attempt.exclusive else "", by)

    def _ends_wait_until(self, now: datetime, *, claiming: bool) -> datetime:
        capacity = self._capacity
        if not capacity.limit:
            return now
        return self._pacing.delays_until(now, busy=claiming or capacity.used > 0, room=capacity.limit - capacity.used)

    def _record_ends(self, claiming: list[Wake], now: datetime, *, others: int) -> None:
        """Records the ends that these claims depend on, and up to this many others."""
        if self._unrecorded:
            for attempt in (attempt for at, attempt in self._unrecorded if at <= now):
                self._queue_end(attempt, now)
            self._unrecorded = [(at, attempt) for at, attempt in self._unrecorded if at > now]
        if not self._finished:
            return
        due_by = now if now < self._ends_wait_until(now, claiming=bool(claiming)) else LAST_INSTANT
        if not (ended := self._finished.take(map(_task_of, claiming), due_by, others)):
            return
        if not self._finished:
            self._pacing.note_recorded(now)
        ends = [(attempt.run, attempt.end(now)) for attempt in ended]
        freed = list(dict.fromkeys((attempt.run.tenant, name) for attempt in ended for name in attempt.pools))
        room = self._capacity.limit - self._capacity.used - BATCH * bool(claiming)
        if self._claims_next and 0 < len(freed) <= min(room, MAX_HAND_OVERS):
            results, claimed = hand_over.finish_and_claim(self._engine, ends, freed, self._claimant)
        else:
            results, claimed = attempts.finish_each(self._engine, ends), []
        lost = [
            each.run.key.partition for each, result in zip(ended, results, strict=True) if isinstance(result, Contended)
        ]
        # The task's claims wait too, or they would find this run still in progress.
        waits = self._put_back.lost(lost, self._engine.clock.now()) if lost else {}
        for attempt, result in zip(ended, results, strict=True):
            if isinstance(result, TRANSIENT) and now < attempt.lease_expires_at + attempt.lease_length:
                self._unrecorded.append((waits.get(attempt.run.key.partition, now + STORE_RETRY), attempt))
                continue
            self._attempts.remove(attempt)
            if isinstance(result, Exception):
                log("attempt.unrecorded", logging.ERROR, exception=result, run_id=attempt.run.id)
        if self._hurry_feed and any(attempt.followed for attempt in ended):
            self._hurry_feed()
        if claimed:
            self._act_on(claimed, now)
        if self._wakes_waiters:
            # A mutex or a turn that has just been taken again has room for nobody, and its call is about to go out.
            taken = {place for _, each in claimed if isinstance(each, Claim) for place in hand_over.held_alone(each)}
            self._wake_waiters(place for place in freed if place not in taken)

    def _wake_waiters(self, freed: Iterable[tuple[str, str]]) -> None:
        # Whatever goes wrong here, the change feed does the same again, and reports it.
        with suppress(OnbeatError):
            if wakes := [wake for place in freed for wake in pools.next_in_line(self._engine, *place)]:
                self._engine.timers.arm(wakes)


def _task_of(wake: Wake) -> str:
    """Returns a name for the wake's task, which its run's id is enough to find."""
    return Run.key_of(wake.tenant, wake.run_id).partition


def _leave_to_the_sweep(wake: Wake, cause: object) -> None:
    """The row is unchanged, or holds a lease that will expire. The sweep handles both cases."""
    log("claim.left", logging.WARNING, tenant=wake.tenant, run_id=wake.run_id, cause=repr(cause))
