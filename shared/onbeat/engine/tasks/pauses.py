"""Pausing and resuming tasks. A pause is stored apart from the task's document, so no update lifts it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime

from onbeat.engine.core import alerts, audit, task_history
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.task_queries import require_task
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.runs import pools
from onbeat.engine.tasks import rescheduling
from onbeat.model.access import Actor
from onbeat.model.alert import OpenAlert
from onbeat.model.errors import Damaged, Invalid
from onbeat.model.pool import Pool, Turn, pool_name
from onbeat.model.task import Cursor, Pause, StoredTask
from onbeat.model.time import format_instant, format_optional
from onbeat.rules.schedule.schedule import schedule_of
from onbeat.rules.schedule.timetable import MOMENT


def pause_each(
    engine: Engine,
    actor: Actor,
    names: Sequence[str],
    reason: str | None = None,
    until: datetime | None = None,
    *,
    replace: bool = False,
) -> list[StoredTask | Exception]:
    """Pauses tasks until `until`, or until they are resumed. Returns the stored task or an error for each.

    A task whose pause lasts longer keeps it, unless `replace` is set.
    """
    if until and until <= engine.clock.now():
        raise Invalid("until", "must be in the future")

    def change(txn: Transaction, old: StoredTask, follow_up: rescheduling.FollowUp) -> StoredTask:
        if old.pause and old.pause.outlasts(until) and not replace:
            return old
        return pause(txn, actor, old, follow_up, reason, until)

    return _change_each(engine, actor, names, change)


def last_slot_warning(stored: StoredTask, now: datetime) -> str | None:
    """Says so if the task's pause takes, or has taken, all the slots that it had left."""
    with suppress(Damaged, Invalid):
        if stored.pause is None or (trigger := stored.spec.trigger) is None or not trigger.timed:
            return None
        schedule = schedule_of(trigger)
        first = schedule.next_after(stored.pause.since)
        # Of a pause with no end, only a task with one slot is warned.
        end = stored.pause.until - MOMENT if stored.pause.until else first
        if first is None or end is None or first > end or schedule.next_after(max(end, now)):
            return None
        at, advice = format_instant(first), "To run it, trigger it or give it a new time."
        if first <= now:
            return (
                f"{stored.name} was due at {at}, during its pause, and has no slot left, so it will not run. {advice}"
            )
        return f"{stored.name} is due at {at}, during its pause, so it will not run unless it is resumed first."
    return None


def pause(
    txn: Transaction,
    actor: Actor,
    old: StoredTask,
    follow_up: rescheduling.FollowUp,
    reason: str | None,
    until: datetime | None = None,
) -> StoredTask:
    """The step of `pause_each`."""
    present = old.pause if old.paused(txn.now) else None
    if present and (present.reason, present.until) == (reason or present.reason, until):
        return old
    since, reason = (present.since, reason or present.reason) if present else (txn.now, reason)
    stored = old.but(pause=Pause(by=actor.id, reason=reason, since=since, until=until))
    with suppress(Damaged, Invalid):
        rescheduling.rewind(txn, old, stored, follow_up)
    follow_up.note(txn, old.name, old, withdraw=True, disturb=True)
    task_history.keep_pause(txn, old)
    audit.record(txn, actor, "task.pause", old.name, reason=reason, until=format_optional(until))
    return _put(txn, stored)


def _put(txn: Transaction, stored: StoredTask) -> StoredTask:
    txn.put(stored)
    rescheduling.fence_claims(txn, stored)
    pools.recheck(txn, stored.tenant, pool_name("pause", stored.name))
    return stored


def resume_each(
    engine: Engine, actor: Actor, names: Sequence[str], reason: str | None = None
) -> list[StoredTask | Exception]:
    """Resumes tasks, whose schedules then count from now. A task that is still broken gets an error instead."""

    def change(txn: Transaction, old: StoredTask, follow_up: rescheduling.FollowUp) -> StoredTask:
        if not old.pause or not old.paused(txn.now):
            return old
        stored = old.but(pause=old.pause.but(until=txn.now))
        rescheduling.rewind(txn, old, stored, follow_up)
        alerts.resolve(txn, actor.tenant, "broken_task", old.name)
        audit.record(txn, actor, "task.resume", old.name, reason=reason)
        return _put(txn, stored)

    return _change_each(engine, actor, names, change)


def _change_each(
    engine: Engine,
    actor: Actor,
    names: Sequence[str],
    change: Callable[[Transaction, StoredTask, rescheduling.FollowUp], StoredTask],
) -> list[StoredTask | Exception]:
    tenant = actor.tenant
    follow_up = rescheduling.FollowUp(engine, tenant)

    def step(txn: Transaction, name: str) -> StoredTask:
        return change(txn, require_task(txn, tenant, name), follow_up)

    def prefetch(reader: Reader, batch: list[str]) -> None:
        keys = []
        for name in batch:
            keys += [StoredTask.key_of(tenant, name), Cursor.key_of(tenant, name)]
            keys += [Turn.key_for(tenant, name), Pool.key_of(tenant, pool_name("pause", name))]
            keys.append(OpenAlert.key_of(tenant, "broken_task", name))
        reader.fetch(keys)

    results = transact_each(engine, names, step, prefetch=prefetch)
    follow_up.run()
    return results
