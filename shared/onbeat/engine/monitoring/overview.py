"""What an operator's first screen needs to know of a tenant's runs. It says so where it has not seen them all."""

import itertools
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, Reader, batches, walk_list
from onbeat.engine.runs import run_times
from onbeat.engine.runs.queries import RunFilter
from onbeat.model.record import stamp
from onbeat.model.run import Run, State, run_list
from onbeat.ports.store import Span

OVERDUE_AFTER = timedelta(seconds=5)
# Of the runs that are running or planned for the past. A run that waits or retries is behind by its state alone.
MAX_EXAMINED = 500
MAX_DEAD_LETTERS_EXAMINED = 3000


class Behind(NamedTuple):
    """The runs that are late or held up: those past a deadline first, then the oldest."""

    runs: list[Run]
    # Whether every run that might be late was looked at, or enough were found.
    complete: bool


def behind(engine: Engine, tenant: str, most: int) -> Behind:
    """Returns up to `most` runs that wait, retry, are overdue for a worker, or are running past a deadline."""
    now, reader = engine.clock.now(), Reader(engine.store)
    held: tuple[State, ...] = ("waiting", "retrying")
    keys = [each.key for state in held for each in engine.store.listed(run_list(tenant, state), limit=most)]
    runs = [run for run in reader.many(Run, keys) if _is_behind(run, now)]
    live = walk_list(engine.store, run_list(tenant, "running"), Span(high=stamp(now) + LAST))
    late: list[Run] = []
    for batch in batches(itertools.islice(live, MAX_EXAMINED), 100):
        late += (run for run in reader.many(Run, batch) if _is_behind(run, now))
        if len(late) >= most:
            break
    worst = sorted({run.id: run for run in (*runs, *late)}.values(), key=lambda run: (not run.breaches, run.fire_at))
    return Behind(worst[:most], complete=len(late) >= most or next(live, None) is None)


def latest_dead_letters(engine: Engine, tenant: str, most: int) -> list[Run]:
    """Returns up to `most` dead letters, those that failed last first."""
    if not most:
        return []
    found = run_times.latest_first(engine, tenant, RunFilter(states=("failed",)), "finished", most + 1)
    return list(itertools.islice((run for _, run in itertools.islice(found, MAX_DEAD_LETTERS_EXAMINED) if run), most))


def _is_behind(run: Run, now: datetime) -> bool:
    if run.state == "running":
        return "finish" in run.breaches or bool(run.finish_by and run.finish_by < now)
    if run.state == "scheduled":
        return now - run.fire_at > OVERDUE_AFTER
    return not run.final
