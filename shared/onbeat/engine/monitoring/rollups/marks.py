"""The change feed's part in roll-ups: it marks the runs that change late, and has a busy tenant counted soon."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine, Settings
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, raise_first, transact_each
from onbeat.engine.runs import lifecycle
from onbeat.engine.runs.run_times import far_times
from onbeat.engine.tenants.tenants import find_tenant
from onbeat.model.record import Record
from onbeat.model.rollup import KEPT_FOR, Recount, RollupDue
from onbeat.model.run import Run, instant_in
from onbeat.model.tenant import Tenant
from onbeat.rules.runs.sla import judge
from onbeat.rules.schedule.timetable import fraction

# One run in this many has its tenant counted, so a report seldom has many more runs than this to read singly.
HURRIED_BY = 200


def settling(settings: Settings) -> timedelta:
    """Returns how far the pass stays behind the clock. The margin is for an index that lags, and clocks that differ."""
    return settings.prompt + settings.grace


def kept_until(settings: Settings, at: datetime) -> datetime:
    return at + max(KEPT_FOR, settings.retention)


def recount(settings: Settings, run: Run, now: datetime) -> Recount:
    return Recount(tenant=run.tenant, run_id=run.id, expires_at=kept_until(settings, now))


def mark_changes(engine: Engine, changes: Sequence[tuple[Run, tuple[str, ...]]]) -> None:
    """Stores what reports and lists need to find these changes. Most need nothing."""
    now, settings = engine.clock.now(), engine.settings
    records: list[tuple[str, Record]] = []
    hurried = set()
    for run, topics in changes:
        if lifecycle.UPDATED in topics or lifecycle.FAR in topics:
            records += ((run.tenant, each) for each in far_times(settings, run, now))
        if not any(
            topic in (lifecycle.UPDATED, lifecycle.DISMISSED) or topic.startswith(lifecycle.BREACHED)
            for topic in topics
        ):
            continue
        # The feed's own time is used, because a commit may land long after the time that it records.
        if now - instant_in(run.id) > settings.prompt and judge(run):
            records.append((run.tenant, recount(settings, run, now)))
        if run.state != "running" and fraction(run.id) < 1 / HURRIED_BY:
            hurried.add(run.tenant)
    store_each(engine, list({record.key: (tenant, record) for tenant, record in records}.values()))
    raise_first(transact_each(engine, sorted(hurried), _hurry))


def store_each(engine: Engine, records: Sequence[tuple[str, Record]]) -> None:
    """Overwrites each record, unless its tenant has been deleted."""

    def step(txn: Transaction, each: tuple[str, Record]) -> None:
        if find_tenant(txn, each[0]):
            txn.overwrite(each[1])

    def prefetch(reader: Reader, batch: list[tuple[str, Record]]) -> None:
        reader.fetch(key for tenant, record in batch for key in (Tenant.key_of(tenant), record.key))

    raise_first(transact_each(engine, records, step, prefetch=prefetch))


def _hurry(txn: Transaction, tenant: str) -> None:
    at = txn.now + settling(txn.engine.settings)
    (due,) = txn.stored.many(RollupDue, [RollupDue.key_of(tenant)]) or [RollupDue(tenant=tenant, at=at)]
    if not due.hurried and find_tenant(txn, tenant):
        txn.put(due.but(at=min(due.at, at), hurried=True))
