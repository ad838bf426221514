"""Pre-flight: each tick turns the slots within the horizon into `scheduled` runs.

A task's new rows and its cursor are written in one commit. So two planners cannot both plan a slot, a plan fails if an
edit moves the cursor at the same time, and a stretch of missed slots is never counted twice. Timers are set after the
commit; if the process dies first, the sweep finds the rows.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import zip_longest
from types import MappingProxyType
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.sharing import due_here
from onbeat.engine.core.transaction import BATCH, Transaction, raise_if_all_failed, transact_each
from onbeat.engine.runs import lifecycle
from onbeat.engine.runs.quarantine import quarantine_task
from onbeat.engine.tasks.missed_slots import record_missed
from onbeat.model.errors import TRANSIENT
from onbeat.model.record import Key
from onbeat.model.run import Run, run_id
from onbeat.model.task import PLAN_QUEUE, Cursor, StoredTask
from onbeat.model.time import LAST_INSTANT
from onbeat.ports.timers import Wake
from onbeat.rules.runs import misfire
from onbeat.rules.schedule.timetable import MOMENT, Firing, Timetable

MAX_ROWS_PER_COMMIT = 90
# These bound the work that backlogs take from a tick. The rest follows at the next ticks.
MAX_COMMITS_PER_TASK = 5
# A batch is closed once it has this many rows, so that the tasks in it get their timers soon.
ROWS_PER_BATCH = 300
# A frequent task is planned beyond the horizon, as far as timers reach, so that its slots share a write of its cursor.
# A tick plans at most this many such rows, or as many as it has tasks, so that they never double its work.
SPARE_ROWS = 1000
MAX_SPARE_ROWS_PER_TASK = 15
SLOWEST_PACE = timedelta(milliseconds=20)
# This is more than come due between two ticks, so a task always catches up.
LEAST_LATE_ROWS = 3
MAX_COPIED_BYTES = 2048
# A slot that is this late when it is planned is part of a backlog.
BEHIND = timedelta(seconds=1)
BACKLOG = "backlog"


class Terms(NamedTuple):
    """How a tick plans its tasks."""

    # About how many runs it may create beyond the horizon.
    spare_rows: int = 0
    # How long to allow for each task.
    pace: timedelta = timedelta(0)
    # By tenant, how many late slots each of its tasks may have planned, if there is a limit.
    late_rows: Mapping[str, int] = MappingProxyType({})
    # The tenants whose tasks are copied to their cursors.
    copied: frozenset[str] = frozenset()


_AT_ONCE = Terms()


def preflight(engine: Engine) -> int:
    """Plans every task whose next slot is within the horizon, or past. Returns how many tasks that was.

    Tenants take turns. Within each, the tasks that are furthest behind go last, so that they make no other late. It
    stops after half the horizon, so that the next tick comes back to those that are on time before they are due.
    """
    now, horizon = engine.clock.now(), engine.settings.horizon
    by_tenant: dict[str, list[Key]] = defaultdict(list)
    for key in due_here(engine, "preflight", PLAN_QUEUE, now + horizon):
        by_tenant[Cursor.names_in(key)[0]].append(key)
    cursors = [key for turn in zip_longest(*map(reversed, by_tenant.values())) for key in turn if key]
    until, settings = now + horizon / 2, engine.settings
    share = (settings.catch_up_rows or 0) // (len(by_tenant) or 1)
    terms = Terms(
        spare_rows=max(len(cursors), SPARE_ROWS),
        pace=_pace(engine, cursors, until),
        late_rows={
            name: max(share // len(own), LEAST_LATE_ROWS) for name, own in by_tenant.items() if settings.catch_up_rows
        },
        copied=frozenset(name for name, own in by_tenant.items() if len(own) >= (settings.copied_from or math.inf)),
    )
    raise_if_all_failed(plan(engine, cursors, until, terms))
    return len(cursors)


def _pace(engine: Engine, cursors: list[Key], until: datetime) -> timedelta:
    """Returns how long to allow for each task. That is no time at all if any has a slot by `until`."""
    spread = engine.settings.planning_spread
    if not spread or len(cursors) <= 2 * BATCH or next(engine.store.due(PLAN_QUEUE, until), None):
        return timedelta(0)
    return min(spread / len(cursors), SLOWEST_PACE)


def plan(
    engine: Engine, cursors: Sequence[Key], until: datetime = LAST_INSTANT, terms: Terms = _AT_ONCE
) -> list[Exception | None]:
    """Creates the runs within the horizon for these cursors' tasks, in order, and stops at `until`.

    A task whose planning raises an error is quarantined, unless the error is transient. Returns those errors, with None
    for each other commit.
    """
    queue, commits, outcomes = deque(cursors), Counter[Key](), list[Exception | None]()
    began, spare_rows, pace = engine.clock.now(), terms.spare_rows, terms.pace
    while queue and engine.clock.now() < until:
        if pace and (early := began + pace * (len(cursors) - len(queue)) - engine.clock.now()) > timedelta(0):
            engine.clock.sleep(early.total_seconds())
        keys = [queue.popleft() for _ in range(min(len(queue), BATCH))]
        results, spare = _plan_batch(engine, keys, MAX_SPARE_ROWS_PER_TASK if spare_rows > 0 else 0, terms)
        spare_rows -= spare
        queue.extendleft(reversed([key for key, result in zip(keys, results, strict=True) if result is None]))
        for key, result in zip(keys, results, strict=True):
            if isinstance(result, Exception):
                quarantine_task(engine, *Cursor.names_in(key), result)
            outcomes.append(result if isinstance(result, TRANSIENT) else None)
            commits[key] += result is True
            if result is True and commits[key] < MAX_COMMITS_PER_TASK:
                queue.append(key)
    return outcomes


def _plan_batch(
    engine: Engine, keys: list[Key], most_spare: int, terms: Terms
) -> tuple[list[bool | Exception | None], int]:
    """Returns for each task whether it has more slots within the horizon, or None if the batch was closed before it.

    It also returns how many rows were beyond the horizon.
    """
    rows: dict[Key, int] = {}
    spare: dict[Key, int] = {}

    def step(txn: Transaction, key: Key) -> bool | None:
        if key not in rows and sum(rows.values()) >= ROWS_PER_BATCH:
            return None
        rows[key], spare[key], unfinished = _plan(txn, key, most_spare, terms)
        return unfinished

    return transact_each(engine, keys, step, prefetch=_prefetch), sum(spare.values())


def point_cursor(txn: Transaction, tenant: str, task: str, firing: Firing | None) -> Cursor:
    """Sets the task's cursor to `firing`, and returns the cursor. None means that the task has no further slot."""
    cursor = Cursor(tenant=tenant, task=task, slot=firing and firing.slot, fire_at=firing and firing.fire_at)
    txn.put(cursor)
    return cursor


def _prefetch(reader: Reader, cursors: list[Key]) -> None:
    # Cursors are read first, so that each task is at least as new as its cursor.
    copied = {cursor.key for cursor in reader.many(Cursor, cursors) if cursor.task_copy}
    reader.fetch(StoredTask.key_of(*Cursor.names_in(key)) for key in cursors if key not in copied)


def _plan(txn: Transaction, key: Key, most_spare: int, terms: Terms) -> tuple[int, int, bool]:
    """Plans one commit's worth of a task's slots.

    Returns how many were within the horizon, how many were beyond it, and whether more remain within it.
    """
    edge = txn.now + txn.engine.settings.horizon
    cursor = txn.get(Cursor, key)
    if cursor is None or cursor.slot is None or cursor.fire_at is None or cursor.fire_at > edge:
        return 0, 0, False
    stored = cursor.task_copy or txn.get(StoredTask, StoredTask.key_of(cursor.tenant, cursor.task))
    if stored is None:
        txn.delete(key)
        return 0, 0, False
    task, timetable = stored.spec, Timetable(stored)

    def is_missed(firing: Firing, following: Firing | None) -> bool:
        return misfire.is_missed(task, firing.fire_at, following and following.fire_at, txn.now)

    firing, more_missed = timetable.after(cursor.slot - MOMENT), False
    if firing and misfire.is_late(task, firing.fire_at, txn.now):
        firing, more_missed = record_missed(txn, stored, firing, is_missed, lambda n: misfire.missed_reason(task, n))
    planned, rationed, ration = 0, False, terms.late_rows.get(stored.tenant)
    while firing and firing.fire_at <= edge and planned < MAX_ROWS_PER_COMMIT and not more_missed:
        if rationed := planned == ration and misfire.is_late(task, firing.fire_at, txn.now):
            break
        _schedule(txn, stored, firing)
        firing, planned = timetable.after(firing.slot), planned + 1
    spare, reach = 0, txn.now + txn.engine.settings.reach
    while firing and edge < firing.fire_at <= reach and spare < min(most_spare, MAX_ROWS_PER_COMMIT - planned):
        _schedule(txn, stored, firing)
        firing, spare = timetable.after(firing.slot), spare + 1
    moved = point_cursor(txn, stored.tenant, stored.name, firing)
    if firing and (cursor.task_copy or (stored.tenant in terms.copied and len(stored.encode()) <= MAX_COPIED_BYTES)):
        txn.put(moved.but(task_copy=stored))
    return planned, spare, firing is not None and firing.fire_at <= edge and not rationed


def _schedule(txn: Transaction, stored: StoredTask, firing: Firing) -> None:
    identity = run_id(stored.tenant, stored.name, firing.slot)
    # There is a row only if an edit has rewound the cursor, or a backfill came first.
    existing = txn.get_unlikely(Run, Run.key_of(stored.tenant, identity))
    # A run that has breached its SLA keeps its time, because a new row would announce the breach a second time.
    if existing and (existing.state != "scheduled" or existing.fire_at == firing.fire_at or existing.breaches):
        return
    run = Run(id=identity, tenant=stored.tenant, task=stored.name, slot=firing.slot, fire_at=firing.fire_at)
    lifecycle.save(txn, lifecycle.with_deadlines(txn, run, stored.spec), new=existing is None)
    # A backlog that need not run in order takes turns with the tenant's other runs, as a key does.
    behind = run.fire_at < txn.now - BEHIND and not stored.spec.turns
    txn.wake(Wake(run.tenant, run.id, run.fire_at, "timer", BACKLOG if behind else None, stored.spec.priority))
