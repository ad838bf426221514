"""Deletes the tasks that ask for it once they have finished, and cancels the delayed runs of deleted tasks."""

import itertools
import logging
from contextlib import suppress

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader, past, walk_positions
from onbeat.engine.core.transaction import Transaction, raise_first, raise_if_all_failed, transact, transact_each
from onbeat.engine.execution.claim import outlived_its_task, withdraw
from onbeat.engine.runs import pools
from onbeat.engine.runs.quarantine import SYSTEM
from onbeat.engine.runs.unstarted import NO_KEY
from onbeat.engine.tasks import register
from onbeat.model.access import Actor
from onbeat.model.delay import CLEANUP_QUEUE, Cleanup, Unstarted, pending_list
from onbeat.model.errors import NotFound, Stale
from onbeat.model.record import Key
from onbeat.model.run import Run, run_partition
from onbeat.model.task import Cursor, StoredTask
from onbeat.ports.store import EVERYTHING, Span
from onbeat.rules.schedule.timetable import Timetable

TASKS_PER_PASS = 200
CANCELS_PER_PASS = 2000
# A finished task is deleted once this many of its latest runs are final, and no run waits for its turn.
RECENT_RUNS = 200


def clean_up(engine: Engine) -> int:
    """Does what is owed for the tasks that are due for it, and returns how many it looked at."""
    now, outcomes = engine.clock.now(), list[Exception | None]()
    keys = itertools.islice(engine.store.due(CLEANUP_QUEUE, now), TASKS_PER_PASS)
    for owed in (owed for owed in Reader(engine.store).many(Cleanup, keys) if owed.at <= now):
        if engine.clock.now() - now > engine.settings.horizon / 8:
            break
        try:
            (_delete_if_done if owed.once == "finished" else _cancel_delayed)(engine, owed)
            outcomes.append(None)
        except Exception as error:
            log("cleanup.failed", logging.ERROR, exception=error, tenant=owed.tenant, task=owed.task)
            outcomes.append(error)
    raise_if_all_failed(outcomes)
    return len(outcomes)


def _delete_if_done(engine: Engine, owed: Cleanup) -> None:
    reader, settings = Reader(engine.store), engine.settings
    # The cursor is read before the runs, since it moves on in the commit that makes the last one.
    stored = reader.get(StoredTask, StoredTask.key_of(owed.tenant, owed.task))
    cursor = reader.get(Cursor, Cursor.key_of(owed.tenant, owed.task))
    if stored is None or not stored.spec.delete_when_finished:
        return _put_off(engine, owed, None)
    runs = reader.query(Run, run_partition(owed.tenant, owed.task), Span(descending=True), limit=RECENT_RUNS)
    busy = (cursor and cursor.slot) or pools.turn_of(reader, owed.tenant, owed.task).queued
    if busy or not all(run.final for run in runs) or not Timetable(stored).is_finished(engine.clock.now()):
        return _put_off(engine, owed, owed.but(at=engine.clock.now() + settings.grace))
    with suppress(NotFound, Stale):
        actor = Actor(SYSTEM, "platform", owed.tenant)
        raise_first(register.delete_each(engine, actor, [owed.task], if_revision=stored.revision))
    return None


def _cancel_delayed(engine: Engine, owed: Cleanup) -> None:
    def step(txn: Transaction, key: Key) -> None:
        stored = txn.get(StoredTask, StoredTask.key_of(owed.tenant, owed.task))
        if (run := txn.get(Run, key)) and run.pending_delay and (stored is None or outlived_its_task(run, stored)):
            withdraw(txn, run)

    def prefetch(reader: Reader, keys: list[Key]) -> None:
        reader.fetch(Unstarted.key_of(run.tenant, run.task, run.turn_key or NO_KEY) for run in reader.many(Run, keys))

    listed = walk_positions(engine.store, pending_list(owed.tenant, owed.task), past(EVERYTHING, owed.after))
    ids = list(itertools.islice(listed, CANCELS_PER_PASS))
    raise_first(transact_each(engine, [Run.key_of(owed.tenant, each) for each in ids], step, prefetch=prefetch))
    _put_off(engine, owed, owed.but(after=ids[-1], at=engine.clock.now()) if len(ids) == CANCELS_PER_PASS else None)


def _put_off(engine: Engine, owed: Cleanup, rest: Cleanup | None) -> None:
    """Replaces what was owed by what is left of it, unless a change to the task has replaced it meanwhile."""

    def step(txn: Transaction) -> None:
        if txn.get(Cleanup, owed.key) != owed:
            return
        if rest:
            txn.put(rest)
        else:
            txn.delete(owed.key)

    transact(engine, step)
