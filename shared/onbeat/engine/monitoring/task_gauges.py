"""Each task's present condition, read from the store. So the figures outlive a restart, and go with their task."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, Reader
from onbeat.engine.core.task_queries import last_runs
from onbeat.engine.core.task_stats import stats_of_each
from onbeat.model.errors import OnbeatError
from onbeat.model.record import stamp
from onbeat.model.run import Run, instant_in, run_partition
from onbeat.model.task import StoredTask
from onbeat.model.task_stats import TaskStats
from onbeat.ports.store import Span
from onbeat.rules.schedule.timetable import Timetable

# The statistics do not record every brief success, so the latest is also looked for among this many runs.
RECENT_RUNS = 10


class TaskGauges(NamedTuple):
    tenant: str
    task: str
    paused: bool
    failures_in_a_row: int
    last_success: datetime | None
    # Of a recent successful attempt, in seconds.
    duration: float | None
    next_run: datetime | None


def gauges_of(engine: Engine, tasks: Sequence[StoredTask]) -> Iterator[TaskGauges]:
    """Yields the gauges of some tasks of one tenant."""
    reader, now, latest = Reader(engine.store), engine.clock.now(), last_runs(engine, tasks)
    by_name = {task.name: task for task in tasks}
    for stats in stats_of_each(reader, [(task.tenant, task.name) for task in tasks]):
        task, next_run = by_name[stats.task], None
        with suppress(OnbeatError):
            next_run = next((firing.fire_at for firing in Timetable(task).upcoming(now)), None)
        success = _last_success(engine, stats, latest.get(task.name))
        duration = stats.durations[-1] if stats.durations else None
        yield TaskGauges(task.tenant, task.name, task.paused(now), stats.failures_in_a_row, success, duration, next_run)


def _last_success(engine: Engine, stats: TaskStats, latest: Run | None) -> datetime | None:
    recent = [latest] if latest else []
    if latest and latest.state != "succeeded":
        past = Span(high=stamp(engine.clock.now()) + LAST, descending=True)
        recent = Reader(engine.store).query(Run, run_partition(stats.tenant, stats.task), past, limit=RECENT_RUNS)
    times = [run.finished_at for run in recent if run.state == "succeeded" and run.finished_at]
    return max([*times, *([instant_in(stats.succeeded)] if stats.succeeded else [])], default=None)
