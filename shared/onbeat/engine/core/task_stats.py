"""Reads each task's statistics, and keeps them in step with the task's life."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.pool import Turn
from onbeat.model.task_stats import TaskStats


def stats_of(source: Reader | Transaction, tenant: str, task: str) -> TaskStats:
    """Returns the task's statistics. They start from those that format 1 kept on the turn, or from nothing."""
    with suppress(Damaged):
        if stats := source.get(TaskStats, TaskStats.key_of(tenant, task)):
            return stats
        if turn := source.get(Turn, Turn.key_for(tenant, task)):
            kept = {name: getattr(turn, name) for name in ("last_run", "durations", "breaches_in_a_row", "expires_at")}
            return TaskStats(tenant=tenant, task=task, **kept)
    return TaskStats(tenant=tenant, task=task)


def fetch_stats(reader: Reader, places: Sequence[tuple[str, str]]) -> None:
    """Reads ahead what `stats_of` needs for these (tenant, task) pairs."""
    reader.fetch(TaskStats.key_of(*place) for place in places)
    reader.fetch(Turn.key_for(*place) for place in places if not reader.revision(TaskStats.key_of(*place)))


def stats_of_each(reader: Reader, places: Sequence[tuple[str, str]]) -> list[TaskStats]:
    """Returns the statistics of these (tenant, task) pairs, less any that a newer release wrote."""
    fetch_stats(reader, places)
    found = []
    for place in places:
        with suppress(NewerFormat):
            found.append(stats_of(reader, *place))
    return found


def retire(txn: Transaction, tenant: str, task: str, expires_at: datetime) -> None:
    """Lets a deleted task's statistics expire with its history."""
    txn.put(stats_of(txn, tenant, task).but(expires_at=expires_at))


def revive(txn: Transaction, tenant: str, task: str) -> None:
    """Keeps the statistics of a task that is created again, but for its breaches and failures in a row."""
    stats = stats_of(txn, tenant, task).but(expires_at=None, breaches_in_a_row=0, breached=())
    txn.put(stats.but(failures_in_a_row=0, failed=(), failures_paused_for=0))
