"""Notices that the clock has jumped. History does not age by a jump forward, and a jump back stops no task."""

import itertools
import logging
from contextlib import suppress
from datetime import datetime

from onbeat.engine.background.turning_back import turn_back
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader, walk_list
from onbeat.engine.core.task_queries import every_task
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.tenants.tenants import every_tenant, find_tenant
from onbeat.model.clock_mark import CLOCK_KEY, ClockMark
from onbeat.model.errors import ClockBehind, Damaged
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.run import STATES, Run, run_lists
from onbeat.model.task_history import Outage
from onbeat.model.time import format_duration, format_instant
from onbeat.ports.store import Span
from onbeat.rules.clock import LEAP, MARK_INTERVAL, is_set_back, moved, trusted

CLOCK_JUMPS = "task.scheduler.clock_jump_total"
# Planning waits while a first mark is inferred, so only this many tenants are looked at.
MAX_INSPECTED_TENANTS = 50


def check_clock(engine: Engine) -> int:
    """Compares the clock with the mark, and turns back what is ahead of it. Returns how many records that changed.

    The mark goes back only once that is done, so the next tick goes on after a crash.
    """
    reader = Reader(engine.store)
    stored = _mark(reader)
    mark, now = stored or _inferred_mark(engine, reader), engine.clock.now()
    if stored and not is_set_back(stored, now) and now - stored.seen_at < MARK_INTERVAL:
        return 0
    changed = 0
    if is_set_back(mark, now):
        _refuse_if_forgotten(engine, reader, mark, now)
        changed = turn_back(engine, mark)
        log("clock.set_back", logging.WARNING, by=format_duration(mark.seen_at - now), changed=changed)
        engine.metrics.count(CLOCK_JUMPS, DEFAULT_TENANT)
    elif now - mark.seen_at > LEAP:
        log("clock.leapt", logging.WARNING, by=format_duration(now - mark.seen_at))
    elif mark.recheck_at and mark.recheck_at <= now:
        changed = turn_back(engine, None)

    def step(txn: Transaction) -> None:
        # Another tick may have moved it meanwhile, and knows better. The clock is not read again, because a correction
        # since `now` has not been acted on.
        if _mark(txn) == stored:
            txn.put(moved(mark, now))
            if stored and now - stored.seen_at > MARK_INTERVAL + engine.settings.horizon / 2:
                txn.overwrite(Outage(since=stored.seen_at, until=now, expires_at=now + engine.settings.retention))

    transact(engine, step)
    return changed


def trusted_time(engine: Engine) -> datetime:
    """Returns the time by which history is purged: now, less the recent gaps that may have been jumps of the clock."""
    mark, now = _mark(Reader(engine.store)), engine.clock.now()
    return trusted(moved(mark, now)) if mark else now


def _mark(source: Reader | Transaction) -> ClockMark | None:
    with suppress(Damaged):
        return source.get(ClockMark, CLOCK_KEY)
    return None


def _inferred_mark(engine: Engine, reader: Reader) -> ClockMark:
    """Returns a mark for a store that has none. Its tasks and newest runs show whether the clock has been ahead."""
    times: list[datetime] = []
    for tenant in itertools.islice(every_tenant(engine), MAX_INSPECTED_TENANTS):
        times += (task.updated_at for task in every_task(engine, tenant.name))
        for name in run_lists(tenant.name, *STATES):
            newest = itertools.islice(walk_list(engine.store, name, Span(descending=True)), 1)
            times += (run.changed_at for run in reader.many(Run, newest) if run.changed_at)
    latest = max([engine.clock.now(), *times])
    return ClockMark(seen_at=latest, believed=latest)


def _refuse_if_forgotten(engine: Engine, reader: Reader, mark: ClockMark, now: datetime) -> None:
    """Only a slot's run shows that it has run. If runs from now on may have been purged, no slot is safe to repeat."""
    purged_until, first = mark.believed - engine.settings.retention, find_tenant(reader, DEFAULT_TENANT)
    # A mark that is already before that time was let through with a longer retention.
    if now < purged_until <= mark.seen_at and first and first.created_at < purged_until:
        days = (mark.believed - now).days + 1
        raise ClockBehind(
            f"the clock says {format_instant(now)}, but has said {format_instant(mark.seen_at)}. History does not "
            "reach back that far, so schedules wait until the clock is right. If it is right, set retention to at "
            f"least {days}d for one start"
        )
