"""Brings back what was stored while the clock was ahead, so that tasks fire again and no slot that ran is repeated.

A slot that ran keeps its run, which pre-flight then passes over. Every other slot that is now in the future is planned
again. Each step is safe to repeat.
"""

import itertools
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, PAGE, Reader, batches, walk, walk_list
from onbeat.engine.core.task_queries import every_task
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.monitoring.rollups import counting
from onbeat.engine.runs import lifecycle, pools
from onbeat.engine.tasks import deadline_rows
from onbeat.engine.tasks.preflight import point_cursor
from onbeat.engine.tasks.rescheduling import fence_claims
from onbeat.engine.tenants.tenants import every_tenant, keyed_pools, listed_pools
from onbeat.model.clock_mark import ClockMark
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.pipeline import Deadline, deadline_partition
from onbeat.model.pool import pool_name
from onbeat.model.record import Key, stamp
from onbeat.model.run import Run, run_list, run_lists, run_partition
from onbeat.model.task import Cursor, StoredTask
from onbeat.model.time import LAST_INSTANT
from onbeat.ports.store import Span
from onbeat.ports.timers import Wake
from onbeat.rules.clock import SET_BACK, was_shown
from onbeat.rules.runs.deadlines import ready_at, wake_at
from onbeat.rules.schedule.timetable import MOMENT, Timetable

# How many of a task's latest runs are read to find a stretch of missed slots that reaches into the future.
RUNS_BEFORE = 20
# The same for a tenant's latest missed runs, which lead to the tasks that have no schedule any more.
MISSED_BEFORE = 1000


def turn_back(engine: Engine, mark: ClockMark | None) -> int:
    """Returns how many tasks and runs it changed.

    `mark` is as the clock left it while it was ahead. It is None when this is done a second time, to be sure.
    """
    return sum(_tenant(engine, tenant.name, mark) for tenant in every_tenant(engine))


def _tenant(engine: Engine, tenant: str, mark: ClockMark | None) -> int:
    # Listed before any write, since a run may move to another list.
    lists = run_lists(tenant, "running", "waiting", "retrying")
    keys = [key for name in lists for key in walk_list(engine.store, name)]
    changed = _count(transact_each(engine, keys, _run, prefetch=Reader.fetch))
    untimed = _with_dropped_slots(engine, tenant)
    for tasks in batches(every_task(engine, tenant), PAGE):
        cursors = Reader(engine.store).many(Cursor, (Cursor.key_of(tenant, task.name) for task in tasks))
        timed = [run_partition(tenant, cursor.task) for cursor in cursors]
        untimed.difference_update(timed)
        changed += _bring_slots_back(engine, timed)
        changed += _count(transact_each(engine, tasks, lambda txn, task: _task(txn, task, mark)))
    # A task that was deleted, or has lost its schedule, may be given one again before those slots come.
    changed += _bring_slots_back(engine, sorted(untimed))
    deadlines = [row.key for row in walk(engine.store, Deadline, deadline_partition(tenant))]
    changed += _count(transact_each(engine, deadlines, deadline_rows.turn_back, prefetch=Reader.fetch))
    counting.turn_back(engine, tenant)
    queues = [pool.name for pool in (*listed_pools(engine, tenant), *keyed_pools(engine, tenant)) if pool.waiting]
    _count(transact_each(engine, queues, lambda txn, name: pools.recheck(txn, tenant, name)))
    return changed


def _with_dropped_slots(engine: Engine, tenant: str) -> set[str]:
    """Returns the partitions whose runs may have dropped a slot that is in the future, even those of deleted tasks."""
    edge, keys = stamp(engine.clock.now()), list[Key]()
    missed = [run_list(tenant, "missed"), run_list(tenant, "missed", dismissed=True)]
    for name in (*missed, run_list(tenant, "skipped"), run_list(tenant, "cancelled")):
        keys += walk_list(engine.store, name, Span(low=edge))
    for name in missed:
        keys += itertools.islice(walk_list(engine.store, name, Span(high=edge, descending=True)), MISSED_BEFORE)
    return {key.partition for key in keys}


def _bring_slots_back(engine: Engine, partitions: list[str]) -> int:
    unrun = [key for partition in partitions for key in _ended_unrun(engine, partition)]
    return _count(transact_each(engine, unrun, _run, prefetch=Reader.fetch))


def _ended_unrun(engine: Engine, partition: str) -> list[Key]:
    """Returns one task's final runs that stand for a slot in the future at which nothing was attempted."""
    now = engine.clock.now()
    edge = stamp(now) + LAST
    before = Reader(engine.store).query(Run, partition, Span(high=edge, descending=True), limit=RUNS_BEFORE)
    later = walk(engine.store, Run, partition, Span(low=edge, descending=True))
    # The latest come first, so that the cursor never goes back over a stretch that is still there.
    return [run.key for runs in (later, before) for run in runs if run.final and _is_unrun(run, now)]


def _is_unrun(run: Run, now: datetime) -> bool:
    if run.state == "cancelled" and run.finished_at and run.finished_at < run.fire_at:
        # An operator has cancelled it in advance, which holds whatever the clock says.
        return False
    slot = run.last_slot or run.slot
    return slot is not None and slot > now and not run.attempts


def _task(txn: Transaction, listed: StoredTask, mark: ClockMark | None) -> bool:
    cursor, before = _cursor_and_task(txn, listed.tenant, listed.name)
    if before is None:
        return False
    stored = before.but(**{name: min(getattr(before, name), txn.now) for name in _TASK_TIMES})
    if pause := before.pause:
        # A pause that was lifted while the clock was ahead ended at a time that has not come yet.
        lifted = mark and pause.until and pause.until > txn.now and was_shown(mark, txn.now, pause.until)
        stored = stored.but(pause=pause.but(since=min(pause.since, txn.now), until=txn.now if lifted else pause.until))
    if changed := any(getattr(stored, name) != getattr(before, name) for name in (*_TASK_TIMES, "pause")):
        txn.put(stored)
        fence_claims(txn, stored)
        pools.recheck(txn, stored.tenant, pool_name("pause", stored.name))
    return _rewind(txn, cursor, stored, txn.now) or changed


def _cursor_and_task(txn: Transaction, tenant: str, name: str) -> tuple[Cursor | None, StoredTask | None]:
    # The cursor is read first, so that the task is at least as new.
    return txn.get(Cursor, Cursor.key_of(tenant, name)), txn.get(StoredTask, StoredTask.key_of(tenant, name))


def _rewind(txn: Transaction, cursor: Cursor | None, stored: StoredTask, start: datetime) -> bool:
    """Moves the cursor back to the first firing after `start`, and returns whether it was further on."""
    with suppress(Damaged):
        if cursor and (firing := Timetable(stored).after(start)) and firing.slot < (cursor.slot or LAST_INSTANT):
            point_cursor(txn, stored.tenant, stored.name, firing)
            return True
    return False


def _run(txn: Transaction, key: Key) -> bool:
    if (run := txn.get(Run, key)) is None:
        return False
    if _is_unrun(run, txn.now):
        turned = _unrun(txn, run)
    elif run.final:
        return False
    elif run.pending_delay and run.fire_at > txn.now:
        turned = _delayed_again(txn, run)
    else:
        turned = _under_way(txn, run)
    if turned is None:
        return True
    # Its timer may have gone off while the clock was ahead. The sweep sets one for a run that is further off.
    if (at := ready_at(turned)) and at <= txn.now + txn.engine.settings.reach:
        txn.wake(Wake(run.tenant, run.id, at, "sweep"))
    settings = txn.engine.settings
    due = wake_at(turned.but(wake_at=None), txn.now, horizon=settings.horizon, grace=settings.grace)
    if changed := turned != run or bool(due and run.wake_at and due < run.wake_at):
        lifecycle.save(txn, turned.but(wake_at=None))
    return changed


def _unrun(txn: Transaction, run: Run) -> Run | None:
    """Returns the run as it is when just planned, or removes it and returns None."""
    assert run.slot is not None
    cursor, stored = _cursor_and_task(txn, run.tenant, run.task)
    pools.requeue(txn, run, None)
    if run.has_turn:
        pools.release(txn, run.tenant, run.turn, run.id)
    if run.state == "scheduled" and not run.breaches:
        return run
    # The run of a single slot is kept, so that its later events have new revisions, and so new ids.
    if stored and not run.last_slot:
        with suppress(Damaged):
            fire_at = Timetable(stored).firing(run.slot).fire_at
            kept = {name: getattr(run, name) for name in ("id", "tenant", "task", "slot", "generation", "revision")}
            return lifecycle.with_deadlines(txn, Run(**kept, fire_at=fire_at), stored.spec)
    txn.delete(run.key)
    if stored:
        # The slots of a stretch that are past by the right clock are judged again, as after an outage.
        _rewind(txn, cursor, stored, min(max(run.slot - MOMENT, stored.scheduled_since), txn.now))
    return None


def _delayed_again(txn: Transaction, run: Run) -> Run:
    """Returns a delayed run that has not started as it was before it came due. It keeps its time."""
    if run.has_turn:
        pools.release(txn, run.tenant, run.turn, run.id)
    cleared = dict.fromkeys(("reason", "start_by", "finish_by", "changed_at", "next_attempt_at"))
    return pools.requeue(txn, run, None).but(state="scheduled", has_turn=False, **cleared)


def _under_way(txn: Transaction, run: Run) -> Run:
    """Returns the run with its times moved back along with the clock, so that it holds nothing for ever."""
    now = txn.now
    if (by := _lead(txn, run)) > SET_BACK:
        # A key's runs keep their places, or they would race each other for new ones and start out of order.
        kept = _moved(run.wait, now, by, "since", "until") if run.wait and run.turn_key else None
        run = _moved(run.but(wait=kept) if kept else pools.requeue(txn, run, None), now, by, *_RUN_TIMES)
        if run.join:
            run = run.but(join=_moved(run.join, now, by, "until"))
        if run.lease:
            lease = _moved(run.lease, now, by, *([] if run.open_fan_out or run.backfill else ["timeout_at"]))
            run = run.but(lease=lease, attempts=(*run.attempts[:-1], _moved(run.attempts[-1], now, by, "started_at")))
    # These change without a change of state, so they may be ahead when nothing else is.
    if run.lease:
        run = run.but(lease=_capped(run.lease, expires_at=now + run.lease.length, poll_at=now))
    return run.but(fan_out=_capped(run.fan_out, next_launch_at=now, next_start_at=now)) if run.fan_out else run


def _lead(txn: Transaction, run: Run) -> timedelta:
    """Returns how far ahead the run's last change was. That change is then taken to have happened now."""
    times = [run.changed_at, run.wait.since if run.wait else None]
    if run.state == "scheduled" and not run.slot and not run.delay:
        # A debounced run is due a window after its last event. A shard's claim keeps to its parent's rate.
        stored = txn.get(StoredTask, StoredTask.key_of(run.tenant, run.task))
        debounce = stored and stored.spec.trigger and stored.spec.trigger.debounce
        times.append(run.fire_at - debounce.window if debounce else run.fire_at)
    elif run.lease:
        times.append(run.attempts[-1].started_at)
    elif run.attempts and (ended := run.attempts[-1].finished_at) and ended <= (run.next_attempt_at or txn.now):
        # An attempt never ends before it began, even if the clock is corrected in between.
        times.append(ended)
    return max(filter(None, times), default=txn.now) - txn.now


def _moved(document: Any, now: datetime, by: timedelta, *names: str) -> Any:
    """Returns it with these times moved back. A time that is past stays, and no other is moved into the past."""
    times = {name: getattr(document, name) for name in names}
    return document.but(**{name: max(at - by, now) for name, at in times.items() if at and at > now})


def _capped(document: Any, **latest: datetime) -> Any:
    """Returns it with each of these times brought back to its latest, if it is well beyond that."""
    return document.but(**{name: at for name, at in latest.items() if (getattr(document, name) or at) > at + SET_BACK})


_RUN_TIMES = ("fire_at", "next_attempt_at", "start_by", "finish_by", "started_at", "changed_at")
_TASK_TIMES = ("created_at", "updated_at", "scheduled_since")


def _count(results: list[Any]) -> int:
    """One record that cannot be read does not stop the rest. Any other error has the next tick begin again."""
    for result in results:
        if isinstance(result, Exception) and not isinstance(result, (Damaged, NewerFormat)):
            raise result
    return results.count(True)
