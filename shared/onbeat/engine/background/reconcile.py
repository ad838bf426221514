"""Reconciliation: repairs what no crash should be able to cause, but a fault, a restore or a stray write can.

The sweep deals with what is late. This deals with what is inconsistent. Each step is bounded, and safe to repeat.
"""

import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import suppress

from onbeat.engine.background.sweep import awaits_event, poll
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import LAST, Reader, walk, walk_list
from onbeat.engine.core.sharing import owned_here
from onbeat.engine.core.task_queries import is_finished
from onbeat.engine.core.transaction import Transaction, transact, transact_each
from onbeat.engine.runs import pools
from onbeat.engine.runs.quarantine import quarantine_task
from onbeat.engine.tasks import finished
from onbeat.engine.tasks.preflight import plan, point_cursor
from onbeat.engine.tenants.tenants import every_tenant, keyed_pools, listed_pools
from onbeat.model.errors import Damaged, Unavailable
from onbeat.model.pool import LENT, Pool, Waiter, whole_name
from onbeat.model.record import ALONE, Key, Record, stamp
from onbeat.model.run import RUN_ID, Run, run_list
from onbeat.model.task import PLAN_QUEUE, Cursor, Finished, StoredTask, task_partition
from onbeat.model.tenant import Tenant
from onbeat.ports.store import Span
from onbeat.ports.timers import Wake
from onbeat.rules.schedule.timetable import Timetable

# Tasks are checked in rotation, so that a pass costs the same however many there are.
TASKS_PER_PASS = 1000
MAX_POLLED_RUNS = 1000
# This limit is for each tenant, oldest run first. A run that has lost its place eventually becomes the oldest.
MAX_CHECKED_WAITERS = 200
# For each tenant, the keys with the longest queues.
MAX_CHECKED_KEYS = 200
_REPAIRS_PER_COMMIT = 50
# Many tenants take turns too, about this many in a pass. But each has its turn at least every sixth pass.
TENANTS_PER_PASS = 20
MAX_TURNS = 6
PASS_SECONDS = 300


class Rotation(Record):
    """The last task that was checked."""

    tenant: str = ""
    task: str = ""

    @property
    def key(self) -> Key:
        """Returns the fixed key of the only rotation record."""
        return Key("rotation", ALONE)


def repair_cursors(engine: Engine) -> int:
    """Plans the tasks that pre-flight has left overdue, and restores lost cursors. Returns how many of both."""
    overdue = list(itertools.islice(engine.store.due(PLAN_QUEUE, engine.clock.now()), TASKS_PER_PASS))
    plan(engine, overdue, engine.clock.now() + engine.settings.horizon / 8)

    before = Reader(engine.store).get(Rotation, Rotation().key) or Rotation()
    tasks = list(itertools.islice(_tasks_after(engine, before), TASKS_PER_PASS))
    cursors = {cursor.key: cursor for cursor in Reader(engine.store).many(Cursor, map(_cursor_key, tasks))}
    suspects = [task for task in tasks if not (cursor := cursors.get(_cursor_key(task))) or cursor.slot is None]
    results = transact_each(engine, suspects, repair_cursor, prefetch=_prefetch_cursors)
    for task, result in zip(suspects, results, strict=True):
        if result is True:
            log("reconcile.cursor", logging.WARNING, tenant=task.tenant, task=task.name)
        elif isinstance(result, Exception) and not isinstance(result, Unavailable):
            quarantine_task(engine, task.tenant, task.name, result)

    ended = [task for task in suspects if not task.definition and is_finished(task, engine.clock.now())]
    transact_each(engine, ended, lambda txn, task: finished.note(txn, task.tenant, task.name), prefetch=_prefetch_ended)

    after = Rotation(tenant=tasks[-1].tenant, task=tasks[-1].name) if len(tasks) == TASKS_PER_PASS else Rotation()
    if after != before:
        transact(engine, lambda txn: txn.overwrite(after))
    return len(overdue) + results.count(True)


def free_orphans(engine: Engine) -> int:
    """Removes holders and waiters that their runs do not record, and restores runs' lost places in queues.

    Returns the number of repairs.
    """
    tenants = _tenants_in_turn(engine, "leases")
    listed = [pool for tenant in tenants for pool in listed_pools(engine, tenant.name)]
    listed += [
        pool for tenant in tenants for pool in itertools.islice(keyed_pools(engine, tenant.name), MAX_CHECKED_KEYS)
    ]
    busy = [pool for pool in listed if pool.holders or pool.waiting]
    count = 0
    for pool in busy:
        (freed,) = transact_each(engine, [pool], _free_orphans, prefetch=_prefetch_pool)
        if isinstance(freed, Exception):
            log("reconcile.failed", logging.ERROR, exception=freed, tenant=pool.tenant, pool=pool.name)
        elif freed:
            log("reconcile.orphans", logging.WARNING, tenant=pool.tenant, pool=pool.name, freed=freed)
            count += freed
    return count + sum(_restore_places(engine, tenant.name) for tenant in tenants)


def poll_executions(engine: Engine) -> int:
    """Polls detached runs and fan-outs, in case their events and scheduled polls were lost.

    Work that announces its end is left to the sweep's rare polls. Returns how many it ended or repaired.
    """
    due = Span(high=stamp(engine.clock.now()) + LAST)
    count = 0
    for tenant in _tenants_in_turn(engine, "executions"):
        keys = itertools.islice(walk_list(engine.store, run_list(tenant.name, "running"), due), MAX_POLLED_RUNS)
        count += sum(poll(engine, run) for run in Reader(engine.store).many(Run, keys) if not awaits_event(engine, run))
    return count


def _tenants_in_turn(engine: Engine, name: str) -> list[Tenant]:
    tenants = list(every_tenant(engine))
    turns = min(math.ceil(len(tenants) / TENANTS_PER_PASS), MAX_TURNS) or 1
    turn = int(engine.clock.now().timestamp()) // PASS_SECONDS % turns
    return owned_here(engine, name, tenants[turn::turns], lambda tenant: tenant.name)


def _tasks_after(engine: Engine, last: Rotation) -> Iterator[StoredTask]:
    for tenant in every_tenant(engine):
        if tenant.name >= last.tenant:
            span = Span(low=last.task + " ") if tenant.name == last.tenant else Span()
            yield from walk(engine.store, StoredTask, task_partition(tenant.name), span)


def _cursor_key(task: StoredTask) -> Key:
    return Cursor.key_of(task.tenant, task.name)


def _prefetch_cursors(reader: Reader, tasks: list[StoredTask]) -> None:
    reader.fetch(map(_cursor_key, tasks))
    reader.fetch(task.key for task in tasks)


def _prefetch_ended(reader: Reader, tasks: list[StoredTask]) -> None:
    reader.fetch(
        key for task in tasks for key in (_cursor_key(task), task.key, Finished.key_of(task.tenant, task.name))
    )


def repair_cursor(txn: Transaction, listed: StoredTask) -> bool:
    """Gives the task a cursor at its next firing, if it should have one and has not. Returns whether it did."""
    with suppress(Damaged):
        if (cursor := txn.get(Cursor, _cursor_key(listed))) and cursor.slot:
            return False
    stored = txn.get(StoredTask, listed.key)
    if stored is None or (stored.pause and stored.pause.until is None):
        return False
    # A cursor with no slot is right for a task whose last slots are planned already.
    timetable = Timetable(stored)
    if timetable.after(txn.now + txn.engine.settings.reach) is None:
        return False
    point_cursor(txn, stored.tenant, stored.name, timetable.after(txn.now))
    txn.check(stored.key)
    return True


def _restore_places(engine: Engine, tenant: str) -> int:
    # A retry that a pause or a flag holds is in a queue too.
    lists = (walk_list(engine.store, run_list(tenant, state)) for state in ("waiting", "retrying"))
    keys = [key for listed in lists for key in itertools.islice(listed, MAX_CHECKED_WAITERS)]
    results = transact_each(engine, keys, _restore_run, prefetch=_prefetch_places)
    for key, result in zip(keys, results, strict=True):
        if isinstance(result, Exception):
            log("reconcile.failed", logging.ERROR, exception=result, tenant=tenant, run_id=key.sort)
        elif result:
            log("reconcile.place", logging.WARNING, tenant=tenant, run_id=key.sort)
    return results.count(True)


def _places_of(run: Run | None) -> list[Waiter]:
    if run is None or run.wait is None:
        return []
    return [Waiter(tenant=run.tenant, pool=name, rank=run.wait.rank, run_id=run.id) for name in run.wait.pools]


def _prefetch_places(reader: Reader, keys: list[Key]) -> None:
    reader.fetch([place.key for run in reader.many(Run, keys) for place in _places_of(run)])


def _restore_run(txn: Transaction, key: Key) -> bool:
    lost = [place for place in _places_of(txn.get(Run, key)) if txn.get(Waiter, place.key) is None]
    for place in lost:
        txn.put(place)
        pool = pools.load(txn, place.tenant, place.pool)
        pools.save(txn, pool.but(waiting=pool.waiting + 1), freed=True)
    if lost:
        # The place only seems lost if the run left the queue after it was read.
        txn.check(key)
        # The run's next claim corrects the number of units that it waits for.
        txn.wake(Wake(lost[0].tenant, lost[0].run_id, txn.now, "sweep"))
    return bool(lost)


def _prefetch_pool(reader: Reader, listed: list[Pool]) -> None:
    # The pool is read before its runs. A run that takes or releases units after this read changes the pool too, so the
    # commit conflicts.
    for pool in reader.many(Pool, [pool.key for pool in listed]):
        waiters = reader.query(Waiter, pool.key.partition, pools.QUEUE, limit=2 * _REPAIRS_PER_COMMIT)
        run_ids = [*pool.holders, *(waiter.run_id for waiter in waiters)]
        reader.fetch(Run.key_of(pool.tenant, run_id) for run_id in run_ids)


def _free_orphans(txn: Transaction, listed: Pool) -> int:
    pool = pools.load(txn, listed.tenant, listed.name)

    def run_of(run_id: str) -> Run | None:
        try:
            return txn.get(Run, Run.key_of(pool.tenant, run_id)) if RUN_ID.fullmatch(run_id) else None
        except Damaged:
            return None

    def holds(run: Run | None) -> bool:
        leased = run.lease.pools if run and run.lease else ()
        return bool(run and run.has_turn) if pool.kind == "turn" else pool.name in (*leased, *map(whole_name, leased))

    def waits(run: Run | None, rank: str) -> bool:
        return bool(run and run.wait and pool.name in run.wait.pools and run.wait.rank == rank)

    holders = {run_id: units for run_id, units in pool.holders.items() if run_id == LENT or holds(run_of(run_id))}
    # Only the head of the queue is checked. An orphan further back blocks nothing until it reaches the head.
    head = txn.query(Waiter, pool.key.partition, pools.QUEUE, limit=_REPAIRS_PER_COMMIT)
    strays = [waiter for waiter in head if not waits(run_of(waiter.run_id), waiter.rank)]
    waiting = (len(head) if len(head) < _REPAIRS_PER_COMMIT else max(pool.waiting, len(head))) - len(strays)
    repairs = len(pool.holders) - len(holders) + (len(strays) or waiting != pool.waiting)
    if repairs:
        for waiter in strays:
            txn.delete(waiter.key)
        pools.save(txn, pool.but(holders=holders, waiting=waiting), freed=True)
    return repairs
