"""The series for each task, which `GET /metrics?by=task` gives."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import PAGE, batches
from onbeat.engine.core.task_queries import TaskFilter, every_task
from onbeat.engine.monitoring.task_gauges import gauges_of
from onbeat.engine.runs.metrics import BY_STATE
from onbeat.model.errors import Invalid

MAX_TASKS = 5000
# Counting stops, and its memory is freed, once nobody has asked for this long.
COUNTED_SECONDS = 3600
# Tasks come and go, so a tenant's counts start again at this size. Prometheus takes that for a restart.
MAX_COUNTS = 200_000

# By counter's name and task.
Counts = Mapping[tuple[str, str], int]

_GAUGES = {
    "paused": ("task_paused", "1 while the task is paused"),
    "failures_in_a_row": ("task_consecutive_failures", "Runs in a row that failed or were missed"),
    "last_success": ("task_last_success_timestamp_seconds", "When a run last succeeded"),
    "duration": ("task_recent_duration_seconds", "How long a recent successful attempt took"),
    "next_run": ("task_next_run_timestamp_seconds", "When the next slot is due"),
}


class TaskCounters:
    """Counts a tenant's runs by task, from the first time that someone asks. It is in the scheduler's process."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._counts: dict[str, Counter[tuple[str, str]]] = {}
        self._asked_at: dict[str, float] = {}

    def add(self, name: str, tenant: str, task: str, value: int) -> None:
        with self._lock:
            if (counts := self._counts.get(tenant)) is not None:
                counts[name, task] += value
                if len(counts) > MAX_COUNTS or self._clock() - self._asked_at[tenant] > COUNTED_SECONDS:
                    del self._counts[tenant], self._asked_at[tenant]

    def read(self, tenant: str) -> Counts:
        with self._lock:
            self._asked_at[tenant] = self._clock()
            return dict(self._counts.setdefault(tenant, Counter()))


def task_series(engine: Engine, tenants: list[str], wanted: TaskFilter, counts_of: Callable[[str], Counts]) -> str:
    """Returns the series as text. It refuses too many tasks rather than leave some out."""
    now, labels = engine.clock.now(), ["tenant", "task"]
    found = (task for tenant in tenants for task in every_task(engine, tenant) if wanted.keeps(task, now))
    if len(tasks := list(itertools.islice(found, MAX_TASKS + 1))) > MAX_TASKS:
        raise Invalid("label", f"must narrow the request to at most {MAX_TASKS} tasks")
    runs = CounterMetricFamily("task_runs", "Runs that have reached this state", labels=[*labels, "state"])
    gauges = {field: GaugeMetricFamily(name, meaning, labels=labels) for field, (name, meaning) in _GAUGES.items()}
    for tenant, own in itertools.groupby(tasks, key=lambda task: task.tenant):
        counts = counts_of(tenant)
        for task in (each for page in batches(own, PAGE) for each in gauges_of(engine, page)):
            for state, name in BY_STATE.items():
                runs.add_metric([tenant, task.task, state], counts.get((name, task.task), 0))
            for field, family in gauges.items():
                if (value := getattr(task, field)) is not None:
                    family.add_metric([tenant, task.task], value.timestamp() if isinstance(value, datetime) else value)
    return generate_latest(_Families(runs, *gauges.values())).decode()


class _Families:
    def __init__(self, *families: Metric) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)
