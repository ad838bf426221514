"""The change feed's part in alerting: it marks tenants for the monitor, and fires single tasks' alerts at once."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from onbeat.engine.core import alerts
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.task_stats import fetch_stats, stats_of
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.monitoring import failing_tasks
from onbeat.engine.runs import lifecycle
from onbeat.engine.tasks.rescheduling import FollowUp
from onbeat.engine.tenants.tenants import find_tenant
from onbeat.model.alert import OpenAlert
from onbeat.model.errors import TRANSIENT, Damaged
from onbeat.model.pool import Turn
from onbeat.model.run import Run
from onbeat.model.watch import Setback, Watch
from onbeat.rules import alerting
from onbeat.rules.runs.task_stats import adds_little, is_failure, learn, position, without_the_future

MAX_BREACHING = 50
# A watch is renewed for this much longer than needed, so that a busy tenant's is renewed only once in this time.
RENEWAL = timedelta(minutes=5)


def note_changes(engine: Engine, changes: Sequence[tuple[Run, tuple[str, ...]]]) -> None:
    """Updates tasks' statistics and SLA alerts, records failed and late runs, and renews the tenants' watches."""
    by_task: dict[tuple[str, str], list[tuple[Run, list[str]]]] = defaultdict(list)
    ended: dict[str, list[Run]] = defaultdict(list)
    breached: dict[str, dict[str, None]] = defaultdict(dict)
    setbacks: list[Setback] = []
    for run, topics in changes:
        if breaches := [topic for topic in topics if topic.startswith(lifecycle.BREACHED)]:
            breached[run.tenant][run.task] = None
        # A claim has put a run that is running or retrying on its turn, which is all that there is to learn of it.
        if breaches or (lifecycle.UPDATED in topics and run.state not in ("running", "retrying")):
            by_task[run.tenant, run.task].append((run, breaches))
        # A run that has only started has no outcome yet. Skipping it saves a read for most runs.
        if (lifecycle.UPDATED in topics and run.state != "running") or lifecycle.DISMISSED in topics:
            ended[run.tenant].append(run)
        setbacks += filter(None, [_setback(run, topics)])
    streaks = [(tenant, task) for tenant, tasks in breached.items() for task in tasks]

    def renew(txn: Transaction, tenant: str) -> None:
        _renew(txn, tenant, ended[tenant], list(breached[tenant]))

    follow_ups = {tenant: FollowUp(engine, tenant) for tenant, _ in by_task}

    def count(txn: Transaction, place: tuple[str, str]) -> None:
        _learn(txn, *place, by_task[place], follow_ups[place[0]])

    # The watch is written last, so that the monitor finds the other records when it sees the watch.
    results = [
        *transact_each(engine, list(by_task), count, prefetch=fetch_stats),
        *transact_each(engine, setbacks, _file),
        *transact_each(engine, streaks, lambda txn, place: judge_streak(txn, *place), prefetch=prefetch_streaks),
        *transact_each(engine, sorted({*ended, *breached}), renew, prefetch=_prefetch_watches),
    ]
    for follow_up in follow_ups.values():
        follow_up.run()
    for result in results:
        if isinstance(result, TRANSIENT):
            raise result
        if isinstance(result, Exception):
            log("watch.failed", logging.ERROR, exception=result)


def judge_streak(txn: Transaction, tenant: str, task: str) -> int:
    """Fires or resolves the task's SLA alert. Returns its number of consecutive breaches."""
    stats = stats_of(txn, tenant, task)
    # Only a deleted task's statistics expire.
    in_a_row = 0 if stats.expires_at else stats.breaches_in_a_row
    alerts.apply(txn, tenant, "sla_breaches", task, alerting.sla_breaches(task, in_a_row))
    return in_a_row


def prefetch_streaks(reader: Reader, places: list[tuple[str, str]]) -> None:
    """Reads in one batch the statistics and alerts that `judge_streak` needs for these (tenant, task) pairs."""
    fetch_stats(reader, places)
    reader.fetch(OpenAlert.key_of(tenant, "sla_breaches", task) for tenant, task in places)


def _learn(txn: Transaction, tenant: str, task: str, changes: list[tuple[Run, list[str]]], follow_up: FollowUp) -> None:
    before = stats_of(txn, tenant, task)
    stats = without_the_future(before, txn.now)
    for run, breaches in sorted(changes, key=lambda change: position(change[0])):
        stats = learn(stats, run, breaches)
    if all(adds_little(before, run) for run, _ in changes):
        return
    if (
        stats.failures_in_a_row
        and stats.failed != before.failed
        and (failed := [r for r, _ in changes if is_failure(r)])
    ):
        stats = failing_tasks.after_failure(txn, stats, max(failed, key=position), follow_up)
    elif before.failures_in_a_row and not stats.failures_in_a_row:
        failing_tasks.after_success(txn, stats)
    # A record that is new must not outlive a tenant that is being erased. It is erased with the task's turn, which has
    # been read already, so the tenant's own row is seldom needed.
    if stats is not before and (before.timed or txn.get(Turn, Turn.key_for(tenant, task)) or find_tenant(txn, tenant)):
        txn.put(stats)


def _setback(run: Run, topics: tuple[str, ...]) -> Setback | None:
    failed = lifecycle.UPDATED in topics and run.state in ("failed", "missed")
    if not (failed or lifecycle.BREACHED + "start" in topics) or run.generation > 1 or run.triggered_by == "backfill":
        return None
    at, slots = run.changed_at or run.fire_at, run.slots if failed else 0
    return Setback(tenant=run.tenant, run_id=run.id, at=at, slots=slots, expires_at=at + 2 * alerting.WINDOW)


def _file(txn: Transaction, setback: Setback) -> None:
    # A run may be late and then fail within one millisecond.
    filed = txn.get_unlikely(Setback, setback.key)
    if find_tenant(txn, setback.tenant) and (filed is None or filed.slots < setback.slots):
        txn.put(setback)


def _prefetch_watches(reader: Reader, tenants: list[str]) -> None:
    reader.fetch(map(Watch.key_of, tenants))


def _renew(txn: Transaction, tenant: str, runs: list[Run], breached: list[str]) -> None:
    try:
        before = txn.get(Watch, Watch.key_of(tenant))
    except Damaged:
        before = None
    watch = before or Watch(tenant=tenant, active_until=txn.now)
    if watch.active_until <= txn.now + alerting.WINDOW:
        watch = watch.but(active_until=txn.now + alerting.WINDOW + max(RENEWAL, txn.engine.settings.calm_checks))
    # A run of a later generation may have left the dead-letter list.
    if breached or any(run.state in ("failed", "missed") or run.task in watch.breaching or run.earlier for run in runs):
        # A full list is left until the next check, or a wide outage would rewrite it for every batch.
        newcomers = [] if watch.stirred and len(watch.breaching) == MAX_BREACHING else breached
        watch = watch.but(stirred=True, breaching=tuple(dict.fromkeys((*watch.breaching, *newcomers)))[-MAX_BREACHING:])
    elif any(run.wait for run in runs):
        watch = watch.but(unsettled=True)
    if watch != before and find_tenant(txn, tenant):
        txn.put(watch)
