"""Claims runs a moment before they are due, when many come due close together. Their calls still wait for their time.

A crowd's claims are then partly done by the time that it is due, and a steady stream's claims share their commits.
Only a slot's run that needs nothing scarce is claimed so. Every other run is left untouched until it is due.
"""

import threading
from bisect import bisect_right, insort
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter

from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.execution import calls
from onbeat.engine.execution.claim import Claim, Claimant, claim, prefetch, rank_of
from onbeat.engine.runs import lifecycle, pools, quota_stripes
from onbeat.model.run import Run, is_slot
from onbeat.model.target import UrlTarget
from onbeat.model.task import Task
from onbeat.ports.timers import Wake
from onbeat.rules.runs import queueing

# No run is claimed earlier than this. A pause or an edit that comes within it may be too late for the slot.
MAX_LEAD = timedelta(milliseconds=500)
# Runs that would need less of a lead than this are claimed when they are due.
MIN_LEAD = timedelta(milliseconds=20)
# How often the runs ahead are counted, if the worker has nothing else to do.
RECOUNT = timedelta(milliseconds=50)
# A rate quota counts one minute at a time. A claim may begin the next only if the present one has this much left, which
# is more than a machine can start within `MAX_LEAD`.
SPARE_STARTS = 5000

_at = attrgetter("at")


def _order(wake: Wake) -> tuple[datetime, int]:
    return wake.at, -wake.priority


class Lookahead:
    """A thread-safe queue of slots' first timers, until they are due or near enough to be claimed ahead.

    The lead is `per_run` for each timer within `MAX_LEAD`, which is about as long as claiming them takes.
    """

    def __init__(self, per_run: timedelta) -> None:
        self._per_run = per_run
        self._lock = threading.Lock()
        self._wakes: list[Wake] = []

    def __len__(self) -> int:
        return len(self._wakes)

    def keep(self, wakes: Iterable[Wake]) -> list[Wake]:
        """Queues the slots' first timers, and returns the other wakes."""
        others = []
        with self._lock:
            for wake in wakes:
                if self._per_run and wake.cause == "timer" and is_slot(wake.run_id):
                    insort(self._wakes, wake, key=_order)
                else:
                    others.append(wake)
        return others

    def take_due(self, now: datetime) -> list[Wake]:
        """Removes and returns every wake that is due."""
        with self._lock:
            return self._take(self._count(now))

    def take_early(self, now: datetime, most: int) -> list[Wake]:
        """Once the first wake is within the lead, removes and returns up to `most` of those within twice the lead."""
        with self._lock:
            if not self._wakes or self._wakes[0].at > now + (lead := self._lead(now)):
                return []
            return self._take(min(most, self._count(now + min(2 * lead, MAX_LEAD))))

    def next_at(self, now: datetime, *, early: bool) -> datetime | None:
        """Returns when there may next be something to take: something due, or with `early`, anything."""
        with self._lock:
            if not self._wakes or not early:
                return self._wakes[0].at if self._wakes else None
            at, within = self._wakes[0].at - self._lead(now), self._count(now + MAX_LEAD)
            if within == len(self._wakes):
                return at
            return min(at, max(self._wakes[within].at - MAX_LEAD, now + RECOUNT))

    def _lead(self, now: datetime) -> timedelta:
        lead = self._per_run * self._count(now + MAX_LEAD)
        return min(lead, MAX_LEAD) if lead >= MIN_LEAD else timedelta(0)

    def _count(self, until: datetime) -> int:
        return bisect_right(self._wakes, until, key=_at)

    def _take(self, count: int) -> list[Wake]:
        taken, self._wakes[:count] = self._wakes[:count], []
        return taken


class _NotYet(Exception):
    """The run must wait until it is due. Raising this discards what the step has staged."""


def claim_ahead(engine: Engine, wakes: Sequence[Wake], claimant: Claimant) -> dict[Wake, Claim]:
    """Claims the runs that can start at their `fire_at`, as of that time. It changes nothing about the others."""
    suited = {(run.tenant, run.id) for run, task in calls.planned(engine, wakes) if _suits(task)}
    wakes = [wake for wake in dict.fromkeys(wakes) if (wake.tenant, wake.run_id) in suited]
    results = transact_each(
        engine, wakes, lambda txn, wake: _claim(txn, wake, claimant), prefetch=prefetch, order=rank_of, wait=False
    )
    return {wake: result for wake, result in zip(wakes, results, strict=True) if isinstance(result, Claim)}


def _suits(task: Task) -> bool:
    """Whether it takes nothing from another run, and has another attempt if a crash loses this one."""
    contends = task.mutex or task.resources or task.throttle or task.joins or task.overlap == "replace"
    return not contends and task.retry.max_attempts > 1 and isinstance(task.target, UrlTarget)


def _claim(txn: Transaction, wake: Wake, claimant: Claimant) -> Claim:
    run, now = txn.get(Run, Run.key_of(wake.tenant, wake.run_id)), txn.now
    if run is None or run.state != "scheduled" or run.fire_at > now + MAX_LEAD:
        raise _NotYet
    txn.now = max(now, run.fire_at)
    # If the claim is in the next minute, this is the last that is known of the present one.
    begun = quota_stripes.rate_quota(txn, run.tenant, now).starts if txn.now.minute != now.minute else None
    claimed = claim(txn, wake, claimant)
    if not isinstance(claimed, Claim) or not _suits(claimed.task):
        raise _NotYet
    if begun is not None and (limit := claimed.limits.runs_per_minute) is not None:
        if limit - begun < SPARE_STARTS:
            raise _NotYet
        # A claim in the present minute would otherwise move this start to a row that is about to be reset.
        quota_stripes.move_count(txn, run.tenant)
    # The last of a quota goes by priority, among all the runs that are due.
    for name in queueing.quota_demands(claimed.limits):
        if 2 * pools.load(txn, run.tenant, name).used(txn.now) > queueing.shared_capacity(name, claimed.limits):
            raise _NotYet
    txn.put(claimed.run, lifecycle.AHEAD)
    return claimed
