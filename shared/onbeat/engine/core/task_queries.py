"""Finds, filters and lists tasks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic_core import to_json

from onbeat.engine.core.context import Engine
from onbeat.engine.core.paging import Page, page_of_partition
from onbeat.engine.core.reader import LAST, Reader, walk
from onbeat.engine.core.task_stats import stats_of_each
from onbeat.engine.core.transaction import Transaction
from onbeat.model.errors import NotFound, OnbeatError
from onbeat.model.pool import Turn
from onbeat.model.run import Run
from onbeat.model.task import StoredTask, task_partition
from onbeat.ports.store import Span
from onbeat.rules.runs.task_stats import latest_run
from onbeat.rules.schedule.timetable import Timetable


@dataclass(frozen=True)
class TaskFilter:
    """The conditions that a task must meet to be listed."""

    # A value of None matches any task that has the label.
    labels: Mapping[str, str | None] = field(default_factory=dict)
    state: Literal["active", "paused"] | None = None
    managed_by: str | None = None
    prefix: str = ""
    finished: bool | None = None
    # Text that its name or description holds, in any case.
    search: str = ""
    among: Collection[str] | None = None
    # Whether it is a step of a plugin's own work.
    internal: bool | None = None

    @property
    def span(self) -> Span:
        """Returns the range of task names that start with the prefix."""
        return Span(self.prefix, self.prefix + LAST) if self.prefix else Span()

    @property
    def sieve(self) -> list[str]:
        """Returns texts that every matching task's stored body contains, so that others need not be parsed."""
        fields = [*self.labels.items(), *([("managed_by", self.managed_by)] if self.managed_by else [])]
        texts = [
            f"{to_json(name).decode()}:{'' if value is None else to_json(value).decode()}" for name, value in fields
        ]
        return texts + ['"pause":'] * (self.state == "paused")

    def keeps(self, task: StoredTask, now: datetime) -> bool:
        """Whether the task matches all but the prefix, which is applied by `span`."""
        labels = task.document.get("labels") or {}
        return (
            all(name in labels and value in (None, labels[name]) for name, value in self.labels.items())
            and self.state in (None, "paused" if task.paused(now) else "active")
            and self.internal in (None, task.is_plugin_step)
            and (self.among is None or task.name in self.among)
            and (not self.search or self._is_found_in(task))
            and self.managed_by in (None, task.document.get("managed_by"))
            and (self.finished is None or self.finished == is_finished(task, now))
        )

    def _is_found_in(self, task: StoredTask) -> bool:
        return self.search.casefold() in f"{task.name}\n{task.document.get('description') or ''}".casefold()


def is_finished(stored: StoredTask, now: datetime) -> bool:
    """Whether the task has no slot left. A broken task has not finished."""
    with suppress(OnbeatError):
        return Timetable(stored).is_finished(now)
    return False


def require_task(source: Reader | Transaction, tenant: str, name: str) -> StoredTask:
    """Returns the named task, or raises `NotFound`."""
    if (stored := source.get(StoredTask, StoredTask.key_of(tenant, name))) is None:
        raise NotFound(f"There is no task {name}")
    return stored


def list_tasks(engine: Engine, tenant: str, wanted: TaskFilter, limit: int, after: str | None) -> Page[StoredTask]:
    """Returns a page of the tenant's matching tasks, ordered by name."""
    now = engine.clock.now()
    return page_of_partition(
        engine.store,
        StoredTask,
        task_partition(tenant),
        wanted.span,
        limit=limit,
        after=after,
        keep=lambda task: wanted.keeps(task, now),
        sieve=wanted.sieve,
    )


def every_task(engine: Engine, tenant: str) -> Iterator[StoredTask]:
    """Yields all of the tenant's tasks, ordered by name."""
    return walk(engine.store, StoredTask, task_partition(tenant))


def last_runs(engine: Engine, tasks: Sequence[StoredTask]) -> dict[str, Run]:
    """Returns each task's latest run that has come due, by task name."""
    reader = Reader(engine.store)
    turns = {turn.key: turn.last_run for turn in reader.many(Turn, (Turn.key_for(t.tenant, t.name) for t in tasks))}
    keys, now = [], engine.clock.now()
    for stats in stats_of_each(reader, [(task.tenant, task.name) for task in tasks]):
        if latest := latest_run(now, stats.last_run, turns.get(Turn.key_for(stats.tenant, stats.task))):
            keys.append(Run.key_of(stats.tenant, latest))
    runs = reader.many(Run, keys)
    return {run.task: run for run in runs}
