"""A task's runs in the order of their `as_of`, and the instants for which a task owes a run."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, Reader, pages, past, walk
from onbeat.engine.events.followers import Followers
from onbeat.model.pipeline import RunAtInstant, instant_partition
from onbeat.model.record import stamp
from onbeat.model.run import Run, instant_in, run_partition
from onbeat.model.task import Task
from onbeat.ports.store import Span
from onbeat.rules.schedule.periods import period_of

# A deadline takes in this many of each step's latest runs, which is a day of one a minute.
MAX_OWED = 1500


def newest_first(
    engine: Engine, tenant: str, task: str, first: datetime | None, last: datetime | None, page: int = 100
) -> Iterator[tuple[datetime, Run | None]]:
    """Yields the runs whose `as_of` is from `first` to `last`, each with it. Planned runs and shards are left out.

    It also yields instants with None, which say how far it has looked, so that a caller can stop early.
    """
    span = Span(stamp(first) if first else None, stamp(last) + LAST if last else None, descending=True)

    def by_id() -> Iterator[tuple[datetime, Run | None]]:
        # Only delayed runs lie further ahead, perhaps in their millions.
        near = past(span, stamp(engine.clock.now() + engine.settings.reach) + LAST)
        for run in walk(engine.store, Run, run_partition(tenant, task), near, page=page):
            yield instant_in(run.id), None if run.works_for else run

    def filed() -> Iterator[tuple[datetime, Run | None]]:
        for reader, keys in pages(engine.store, instant_partition(tenant, task), span, page):
            entries = reader.many(RunAtInstant, keys)
            runs = Reader(engine.store).many(Run, (Run.key_of(tenant, entry.run_id) for entry in entries))
            found = {(run.works_for, run.id): run for run in runs}
            yield from ((entry.as_of, found.get((entry.as_of, entry.run_id))) for entry in entries)

    for as_of, run in heapq.merge(by_id(), filed(), key=lambda each: each[0], reverse=True):
        planned = run and run.state == "scheduled" and run.slot and run.fire_at > engine.clock.now()
        yield as_of, None if run is None or run.shard or planned else run


def followers_of(engine: Engine, run: Run) -> list[Run]:
    """Returns, for each task that runs after this run's, the latest run that followed it or is waiting for it."""
    found = []
    for stored in Followers(engine, run.tenant, listed=False).tasks_after(run.task):
        task = stored.spec
        per = task.joins.per if task.joins else None
        # A join by key has the earliest of its parents' instants.
        first, last = (None, run.as_of) if per == "key" else period_of(run.as_of, per or "slot", task.zone_name)
        for _, each in itertools.islice(newest_first(engine, run.tenant, task.name, first, last), MAX_OWED):
            awaiting = each and each.awaits_parents and (per != "key" or each.key_value == run.key_value)
            if each and (awaiting or (each.upstream or {}).get(run.task) == run.id):
                found.append(each)
                break
    return found


class Owed(NamedTuple):
    """An instant for which a task should have a run that succeeds."""

    as_of: datetime
    run: Run | None
    # The run, of this task or one above it, that failed or was missed, and must be retried first.
    stalled_by: Run | None

    @property
    def is_met(self) -> bool:
        """Whether its run has succeeded."""
        return self.run is not None and self.run.state == "succeeded"


class Obligations:
    """What tasks owe for the instants of one period. A task owes what its own trigger or all its parents began."""

    def __init__(
        self, engine: Engine, tenant: str, tasks: Mapping[str, Task], period: tuple[datetime, datetime], since: datetime
    ) -> None:
        """Backfills owe nothing. Nor do runs that were skipped or cancelled, or were due before `since`."""
        self._engine, self._tenant, self._tasks, self._period, self._since = engine, tenant, tasks, period, since
        self._known: dict[str, list[Owed]] = {}

    def of(self, name: str) -> list[Owed]:
        """Returns what the task owes, oldest first."""
        if name not in self._known:
            # This ends a cycle of single parents.
            self._known[name] = []
            self._known[name] = self._find(self._tasks[name]) if name in self._tasks else []
        return self._known[name]

    def _find(self, task: Task) -> list[Owed]:
        timed = task.trigger is not None and task.trigger.timed
        inherited = self._from_parents(task)
        owed = {} if timed else dict(inherited)
        found = itertools.islice(newest_first(self._engine, self._tenant, task.name, *self._period, MAX_OWED), MAX_OWED)
        # Of an instant's several runs, a success counts, or else the latest.
        runs = sorted(filter(None, (run for _, run in found)), key=lambda run: (run.state == "succeeded", run.fire_at))
        for group, run in {_group(task, run.as_of): run for run in runs}.items():
            backfilled = run.step_of is not None or run.triggered_by == "backfill"
            # A parent that owes nothing, being paused for example, is why such a join has not started.
            begun_in_part = run.join is not None and run.upstream is None and not timed
            excused = backfilled or begun_in_part or run.fire_at < self._since
            if run.state in ("skipped", "cancelled") or (group not in owed and excused):
                owed.pop(group, None)
                continue
            above = inherited.get(group) if run.awaits_parents else None
            stalled_by = run if run.state in ("failed", "missed") else above and above.stalled_by
            owed[group] = Owed(min(run.as_of, above.as_of) if above and not timed else run.as_of, run, stalled_by)
        return sorted(owed.values(), key=lambda each: each.as_of)

    def _from_parents(self, task: Task) -> dict[datetime, Owed]:
        groups: dict[datetime, dict[str, Owed]] = defaultdict(dict)
        for parent in task.parents:
            # Of a parent's several runs in one period, the first that can still succeed counts.
            for each in sorted(self.of(parent), key=lambda each: each.stalled_by is not None):
                groups[_group(task, each.as_of)].setdefault(parent, each)
        owed, patient = {}, task.joins is not None and task.joins.on_timeout == "run"
        for group, parents in groups.items():
            if len(parents) == len(task.parents) or patient:
                stalled_by = None if patient else next(filter(None, (p.stalled_by for p in parents.values())), None)
                owed[group] = Owed(min(each.as_of for each in parents.values()), None, stalled_by)
        return owed


def _group(task: Task, as_of: datetime) -> datetime:
    per = task.joins.per if task.joins else None
    return as_of if per is None or per == "key" else period_of(as_of, per, task.zone_name)[0]
