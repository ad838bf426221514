"""A tenant's present health, from its stored runs. Counts come from the index, and the rest from bounded samples."""

import heapq
import itertools
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.monitoring.run_index import RunIndex, instant_of, newest_first
from onbeat.model.errors import Damaged
from onbeat.model.pool import split_pool_name
from onbeat.model.record import Key, stamp
from onbeat.model.run import Run, run_list, run_partition
from onbeat.model.task import StoredTask
from onbeat.model.watch import Setback, setback_partition
from onbeat.ports.store import EVERYTHING, Span
from onbeat.rules.alerting import MAX_DEAD_LETTERS, WINDOW, Share
from onbeat.rules.runs.deadlines import ready_at
from onbeat.rules.runs.sla import Tally, judge

SAMPLE = 200
# At either limit, the window is cut short to what has been seen.
MAX_ENTRIES = 50_000
MAX_SETBACKS = 5000
# How many tasks with waiting runs, and how many runs that may be overdue, are read for the backlog's age.
MAX_QUEUES = 50
MAX_OVERDUE = 50


class Rates(NamedTuple):
    """A tenant's on-time, failure and lock contention rates over the alerting window."""

    on_time: float
    failed: Share
    contended: Share
    most_contended: str | None


class Backlog(NamedTuple):
    """The runs that are due and have not started: their number, the longest wait, and the task that has it."""

    runs: int
    age: timedelta
    oldest_task: str | None
    # Whether it may grow without a change in the feed, because runs are held by a pause or are waiting to retry.
    may_grow: bool


class TenantHealth:
    """Measures one tenant's rates, backlog and dead letters at one time."""

    def __init__(self, engine: Engine, tenant: str, now: datetime) -> None:
        self._tenant, self._now, self._grace = tenant, now, engine.settings.grace
        self._reader, self._index = Reader(engine.store), RunIndex(engine, tenant)

    def rates(self) -> Rates:
        """Returns the rates over the alerting window. The on-time and contention rates come from a sample."""
        since = self._now - WINDOW
        span = newest_first(since, self._now)
        setbacks = self._reader.query(Setback, setback_partition(self._tenant), span, limit=MAX_SETBACKS)
        if len(setbacks) == MAX_SETBACKS:
            since = setbacks[-1].at
        lists = dict(itertools.islice(self._index.between(since, self._now, called_off=False), MAX_ENTRIES))
        if len(lists) == MAX_ENTRIES:
            since = instant_of(next(reversed(lists)))
        keys = list(self._index.of_tasks(lists))

        failures = {setback.run_id: setback.slots for setback in setbacks if setback.at >= since and setback.slots}
        sound = {run_list(self._tenant, state) for state in ("succeeded", "running", "waiting", "retrying")}
        others = sum(lists[key] in sound and key.sort not in failures for key in keys)
        failed = sum(failures.values())

        # The slot of a run that was missed or late just now may lie before the window.
        keys = list({*keys, *(Run.key_of(self._tenant, each.run_id) for each in setbacks if each.at >= since)})
        # Sampling by a hash of the id keeps successive samples alike, so that no rate jumps by chance.
        sample = self._reader.many(Run, heapq.nsmallest(SAMPLE, keys, key=lambda key: zlib.crc32(key.sort.encode())))
        tally = Tally()
        for run in sample:
            if judgement := judge(run):
                tally.add(*judgement, run.slots)
        on_time = tally.figures().on_time_rate
        return Rates(1.0 if on_time is None else on_time, Share(failed, failed + others), *self._contention(sample))

    def backlog(self) -> Backlog:
        """Returns the runs that are waiting or overdue, except for queues that a pause or maintenance holds."""
        queues: dict[str, list[Key]] = defaultdict(list)
        for key in self._index.of_state("waiting", EVERYTHING, most=MAX_ENTRIES):
            queues[key.partition].append(key)
        # Both ends of each queue are read, because a backfill's slots sort before those of runs that are really
        # delayed.
        ends = (key for keys in itertools.islice(queues.values(), MAX_QUEUES) for key in (keys[0], keys[-1]))
        waits: list[tuple[datetime, str]] = []
        waiting = bool(queues)
        for run in self._reader.many(Run, ends):
            if run.wait and run.wait.blocker.kind in ("pause", "maintenance"):
                queues.pop(run.key.partition, None)
            elif run.state == "waiting" and run.triggered_by != "backfill":
                waits.append((run.wait.since if run.wait else run.next_attempt_at or run.fire_at, run.task))
        waits = [(since, task) for since, task in waits if run_partition(self._tenant, task) in queues]

        # A run that no worker has reached is still `scheduled`, and shares a list with those that are running.
        due_by = self._now - self._grace
        live = self._reader.many(Run, self._index.of_state("scheduled", Span(high=stamp(due_by)), most=MAX_OVERDUE))
        retrying = self._reader.many(Run, self._index.of_state("retrying", EVERYTHING, most=MAX_OVERDUE))
        ready = ((ready_at(run), run.task) for run in (*live, *retrying) if run.state != "waiting")
        overdue = [(at, task) for at, task in ready if at and at <= due_by]
        since, task = min(waits + overdue, default=(self._now, None))
        count, age = sum(map(len, queues.values())) + len(overdue), max(self._now - since, timedelta(0))
        return Backlog(count, age, task, may_grow=waiting or bool(retrying))

    def dead_letters(self) -> int:
        """Returns the number of dead letters, counting no further than `MAX_DEAD_LETTERS`."""
        failed = self._index.of_state("failed", Span(descending=True), most=MAX_ENTRIES)
        return len(list(itertools.islice(failed, MAX_DEAD_LETTERS)))

    def _contention(self, sample: list[Run]) -> tuple[Share, str | None]:
        stopped = Counter(filter(None, map(_lock_that_stopped, sample)))
        if not stopped:
            return Share(), None
        unhindered = Counter(run.task for run in sample if run.attempts and not _lock_that_stopped(run))
        whole = stopped.total()
        for stored in self._reader.many(StoredTask, (StoredTask.key_of(self._tenant, task) for task in unhindered)):
            with suppress(Damaged):
                whole += unhindered[stored.name] if stored.spec.mutex or stored.spec.resources else 0
        return Share(stopped.total(), whole), stopped.most_common(1)[0][0]


def _lock_that_stopped(run: Run) -> str | None:
    waits = (*(run.wait.pools if run.wait else ()), *(attempt.waited_for for attempt in run.attempts))
    names = map(split_pool_name, filter(None, (run.dropped_for, *waits)))
    return next((name.shown for name in names if name.is_lock), None)
