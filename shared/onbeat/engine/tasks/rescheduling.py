"""Updates a task's planned runs when the task is edited, paused, resumed or deleted.

The commit that changes the task also moves its cursor. The rest is cleanup, which is done afterwards. If the process
dies first, the worker that claims each run makes the same decision.
"""

import itertools
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import LAST, Reader, walk_list
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.execution import claim
from onbeat.engine.runs import joins, pools
from onbeat.engine.tasks.missed_slots import record_missed
from onbeat.engine.tasks.preflight import plan, point_cursor
from onbeat.engine.tasks.validation import first_instant
from onbeat.model.errors import Damaged, Invalid, Unavailable
from onbeat.model.record import Key, stamp
from onbeat.model.run import Run, run_lists, run_partition
from onbeat.model.task import Cursor, Pause, StoredTask
from onbeat.model.time import MAX_CLOCK_LEAD
from onbeat.ports.store import Span
from onbeat.ports.timers import Wake
from onbeat.rules.schedule.timetable import MOMENT, Firing, Timetable

# This exceeds the number of runs that are planned at once, even for a task that fires every second.
MAX_PLANNED_ROWS = 400
MAX_RECHECKED_RUNS = 1000
# This many deletions fit in the commit that changes the task.
MAX_REMOVED_ROWS = 60


def fence_claims(txn: Transaction, stored: StoredTask) -> None:
    """Writes the task's turn and cursor, which fails any claim or plan that read the task before this commit."""
    pools.save(txn, pools.turn_of(txn, stored.tenant, stored.name), freed=True)
    _drop_copy(txn, stored)


def _drop_copy(txn: Transaction, stored: StoredTask) -> None:
    """Writes the cursor without its copy of the task. That also fails a plan that is about to store a copy."""
    with suppress(Damaged):
        if txn.engine.settings.copied_from and (cursor := txn.get(Cursor, Cursor.key_of(stored.tenant, stored.name))):
            txn.put(cursor.but(task_copy=None))


def rewind(txn: Transaction, old: StoredTask | None, new: StoredTask, follow_up: "FollowUp") -> None:
    """Points the cursor at the first firing after now. A slot that is past and not yet planned is kept or recorded."""
    cursor = None
    with suppress(Damaged):
        cursor = txn.get(Cursor, Cursor.key_of(new.tenant, new.name))
    timetable = Timetable(new)
    retriggered = old is None or old.document.get("trigger") != new.document["trigger"]
    start = first_instant(new.spec, txn.now) if retriggered else txn.now
    if not retriggered and (coming := next(timetable.upcoming(txn.now), None)):
        # Its slot may be past, if jitter puts its firing later.
        start = min(start, coming.slot - MOMENT)
    if old and cursor and cursor.slot and cursor.fire_at and cursor.slot <= txn.now:
        behind = Firing(cursor.slot, cursor.fire_at)
        kept = _kept_by_new_trigger(txn, old, new, behind) if retriggered else _kept_by_same(txn, old, new, behind)
        start = kept or start
    if old:
        with suppress(Damaged, Invalid):
            _remove_withdrawn(txn, old, new)
    if timetable.schedule or cursor:
        cursor = point_cursor(txn, new.tenant, new.name, timetable.after(start))
        if cursor.fire_at and cursor.fire_at <= txn.now + txn.engine.settings.horizon:
            follow_up.plan(txn, cursor.key)


def _kept_by_same(txn: Transaction, old: StoredTask, new: StoredTask, behind: Firing) -> datetime:
    """Returns the time after which planning continues, when the cursor is behind and the trigger is unchanged."""
    if (pause := _replaced_pause(old, new)) and (until := pause.until) and behind.fire_at < until:
        # Only the latest pause is stored, so the cursor must get past this one while it is still known.
        why = "the task was paused again before the scheduler had caught up with it"
        following, _ = record_missed(txn, old, behind, lambda firing, _: firing.fire_at < until, lambda _: why)
        return following.slot - MOMENT if following else txn.now
    return behind.slot - MOMENT


def _kept_by_new_trigger(txn: Transaction, old: StoredTask, new: StoredTask, behind: Firing) -> datetime | None:
    """Records past firings as missed, and returns the time after which planning continues, or None for the default.

    A past slot whose jitter has not yet elapsed is kept, if both the old and the new trigger have it.
    """
    coming: Firing | None = behind
    if behind.fire_at <= txn.now:
        coming, why = None, "the schedule was changed before the scheduler had caught up with it"
        with suppress(Damaged, Invalid):
            coming, _ = record_missed(txn, old, behind, lambda firing, _: firing.fire_at <= txn.now, lambda _: why)
    if coming and coming.slot <= txn.now < coming.fire_at and Timetable(new).stands(*coming):
        return coming.slot - MOMENT
    return None


def _replaced_pause(old: StoredTask, new: StoredTask) -> Pause | None:
    return old.pause if old.pause and new.pause and new.pause.since != old.pause.since else None


def _remove_withdrawn(txn: Transaction, old: StoredTask, new: StoredTask) -> None:
    """Deletes planned runs that an earlier change withdrew but did not clean up.

    This change overwrites the pause or schedule time that marks them as withdrawn, so they would otherwise run.
    """
    if pause := _replaced_pause(old, new):
        start, end = pause.since, pause.until or txn.now
    elif old.created_at != old.scheduled_since != new.scheduled_since:
        start, end = old.scheduled_since, old.scheduled_since + txn.engine.settings.reach
    else:
        return
    before, after = Timetable(old), Timetable(new)
    span = Span(stamp(start - old.spec.jitter), stamp(end) + LAST)
    rows = txn.query(Run, run_partition(old.tenant, old.name), span, limit=MAX_PLANNED_ROWS)
    revived = (
        run
        for run in rows
        if run.state == "scheduled" and run.slot and run.fire_at <= txn.now
        if not before.stands(run.slot, run.fire_at) and after.stands(run.slot, run.fire_at)
    )
    for run in itertools.islice(revived, MAX_REMOVED_ROWS):
        txn.delete(run.key)


class FollowUp:
    """Collects the cleanup that a batch of task changes needs, to be done after they commit."""

    def __init__(self, engine: Engine, tenant: str) -> None:
        self._engine, self._tenant = engine, tenant
        self._cursors: list[Key] = []
        # By task, how far back a planned run's slot may lie.
        self._withdraw: dict[str, timedelta] = {}
        self._disturb: set[str] = set()

    def plan(self, txn: Transaction, cursor: Key) -> None:
        """Marks the cursor to be planned, if the transaction commits."""
        txn.afterwards(lambda: self._cursors.append(cursor))

    def note(self, txn: Transaction, name: str, old: StoredTask | None, *, withdraw: bool, disturb: bool) -> None:
        """Marks the task's runs to be rechecked, if the transaction commits.

        `withdraw` selects its planned runs, and `disturb` selects those that are waiting or retrying.
        """
        jitter = timedelta(0)
        with suppress(Damaged):
            jitter = old.spec.jitter if old else jitter
        if withdraw:
            txn.afterwards(lambda: self._withdraw.update({name: jitter}))
        if disturb:
            txn.afterwards(lambda: self._disturb.add(run_partition(self._tenant, name)))

    def recheck(self, names: Iterable[str]) -> None:
        """Marks the waiting runs of other tasks to be rechecked."""
        self._disturb.update(run_partition(self._tenant, name) for name in names)

    def run(self) -> None:
        """Rechecks the marked runs and plans the marked cursors.

        If a service is unavailable, it logs that and stops.
        """
        try:
            keys = [*self._planned(), *itertools.islice(self._waiting(), MAX_RECHECKED_RUNS)]
            transact_each(self._engine, keys, _reconsider, prefetch=Reader.fetch)
            plan(self._engine, self._cursors)
        except Unavailable as error:
            log("reschedule.unfinished", logging.WARNING, tenant=self._tenant, error=str(error))

    def _planned(self) -> Iterator[Key]:
        reader, now, settings = Reader(self._engine.store), self._engine.clock.now(), self._engine.settings
        for name, jitter in self._withdraw.items():
            # Delayed runs may lie further ahead, in their millions.
            span = Span(stamp(now - jitter - settings.grace), stamp(now + settings.reach + MAX_CLOCK_LEAD) + LAST, True)
            runs = reader.query(Run, run_partition(self._tenant, name), span, limit=MAX_PLANNED_ROWS)
            yield from (run.key for run in runs if run.state == "scheduled" and not run.delay)

    def _waiting(self) -> Iterator[Key]:
        for name in run_lists(self._tenant, "waiting", "retrying") if self._disturb else ():
            yield from (key for key in walk_list(self._engine.store, name) if key.partition in self._disturb)


def _reconsider(txn: Transaction, key: Key) -> None:
    run = txn.get(Run, key)
    if run is None or run.final or run.state == "running":
        return
    stored = txn.get(StoredTask, task_key := StoredTask.key_of(run.tenant, run.task))
    if stored is None:
        claim.withdraw(txn, run)
    elif run.awaits_parents:
        joins.reconsider(txn, run, stored)
    elif run.wait:
        txn.wake(Wake(run.tenant, run.id, txn.now, "request"))
    elif run.state == "scheduled" and run.slot and not Timetable(stored).stands(run.slot, run.fire_at):
        txn.delete(key)
    # The task must be unchanged at commit. If it were changed back meanwhile, its planner would rely on this row.
    txn.check(task_key)
