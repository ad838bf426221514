"""Finds, filters, lists and counts runs."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.core.paging import Page, page_of, page_of_partition
from onbeat.engine.core.reader import LAST, Reader, batches, past, walk, walk_list
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import pools, unstarted
from onbeat.model.errors import NotFound
from onbeat.model.pool import Pool
from onbeat.model.record import Key, stamp
from onbeat.model.run import (
    FINAL_STATES,
    RUN_ID,
    STATES,
    Run,
    State,
    called_off_list,
    key_queue,
    later_list,
    run_list,
    run_lists,
    run_partition,
)
from onbeat.model.time import EPOCH, LAST_INSTANT
from onbeat.ports.store import Span


@dataclass(frozen=True)
class RunFilter:
    """The conditions that a run must meet to be listed."""

    task: str | None = None
    # None means every state but `scheduled`.
    states: tuple[State, ...] | None = None
    # Both are inclusive, and go by the run's slot, or by when it was asked for if it has none.
    since: datetime | None = None
    until: datetime | None = None
    # Asking for `failed` gives the dead-letter list. This gives the failed runs that were taken off it instead,
    # or with None, both.
    dismissed: bool | None = False
    jobs_only: bool = False
    key: str | None = None
    # Text that the task's name holds, in any case.
    search: str = ""

    def keeps(self, run: Run) -> bool:
        """Whether the run matches all but the task and the times, which the caller applies."""
        if (self.jobs_only and not run.job) or self.key not in (None, run.key_value):
            return False
        if self.search and self.search.casefold() not in run.task.casefold():
            return False
        if self.states is None:
            return run.state != "scheduled" and (run.dismissed or not self.dismissed)
        return run.state in self.states and self.dismissed in (None, run.dismissed)

    @property
    def is_common(self) -> bool:
        """Whether most of a task's runs match. Runs in rarer states are found faster in the tenant's lists."""
        return self.key is None and (
            self.states is None or bool({"succeeded", "scheduled", "running"} & {*self.states})
        )

    @property
    def span(self) -> Span:
        """Returns the range of run ids from `since` to `until`, newest first."""
        return Span(stamp(self.since or EPOCH), stamp(self.until or LAST_INSTANT) + LAST, descending=True)


def require_run(source: Reader | Transaction, tenant: str, run_id: str) -> Run:
    """Returns the run, or raises `NotFound` if the id is unknown or malformed."""
    run = source.get(Run, Run.key_of(tenant, run_id)) if RUN_ID.fullmatch(run_id) else None
    if run is None:
        raise NotFound(f"There is no run {run_id}")
    return run


def list_runs(engine: Engine, tenant: str, wanted: RunFilter, limit: int, after: str | None = None) -> Page[Run]:
    """Returns a page of the tenant's matching runs, newest first."""
    if wanted.task and wanted.is_common:
        partition, span = run_partition(tenant, wanted.task), span_of_task(engine, tenant, wanted)
        return page_of_partition(engine.store, Run, partition, span, limit=limit, after=after, keep=wanted.keeps)
    found = _from_lists(engine, tenant, wanted, past(wanted.span, after), limit + 1)
    return page_of((each for each in found if each[0] != after), limit)


def candidates(
    engine: Engine, tenant: str, wanted: RunFilter, span: Span, page: int
) -> Iterator[tuple[str, Run | None]]:
    """Yields the ids in a descending span, each with its run, or with None if the filter leaves that out."""
    if wanted.task and wanted.is_common:
        runs = walk(engine.store, Run, run_partition(tenant, wanted.task), span, page=page)
        return ((run.id, run if wanted.keeps(run) else None) for run in runs)
    return _from_lists(engine, tenant, wanted, span, page)


def span_of_task(engine: Engine, tenant: str, wanted: RunFilter) -> Span:
    """Returns the range of a task's own runs to read. Delayed runs lie ahead of now, perhaps in their millions."""
    if {"scheduled", "cancelled"} & {*(wanted.states or ())} or not unstarted.ever_delayed(
        Reader(engine.store), tenant
    ):
        return wanted.span
    return past(wanted.span, stamp(engine.clock.now() + timedelta(seconds=1)) + LAST)


def every_run(engine: Engine, tenant: str, wanted: RunFilter) -> Iterator[Run]:
    """Yields all of the tenant's matching runs, newest first."""
    page: Page[Run] = list_runs(engine, tenant, wanted, 500)
    yield from page.items
    while page.after:
        page = list_runs(engine, tenant, wanted, 500, page.after)
        yield from page.items


def count_runs(engine: Engine, tenant: str, state: State, most: int) -> int:
    """Counts the runs in a state, up to `most`.

    It reads only the index, so it cannot count `scheduled` or `running` runs, which share a list.
    """
    return len(engine.store.listed(run_list(tenant, state), limit=most))


def dead_letters_by_task(engine: Engine, tenant: str, most: int) -> tuple[dict[str, int], bool]:
    """Counts each task's dead letters, among the newest `most`. Returns the counts, and whether there were no more."""
    listed = walk_list(engine.store, run_list(tenant, "failed"), Span(descending=True), page=1000)
    keys = list(itertools.islice(listed, most + 1))
    counts = Counter(key.partition for key in keys[:most])
    # A key names its task only by a digest.
    samples = Reader(engine.store).many(Run, {key.partition: key for key in reversed(keys[:most])}.values())
    return {run.task: counts[run.key.partition] for run in samples}, len(keys) <= most


def explained(engine: Engine, runs: Sequence[Run]) -> list[Run]:
    """Returns the runs, with each waiting run's reason naming the pool's current holder.

    The stored reason dates from when the run began to wait.
    """
    reader = Reader(engine.store)
    reader.fetch(Pool.key_of(run.tenant, run.wait.pools[-1]) for run in runs if run.wait)
    return [
        run.but(reason=pools.describe_wait(reader, pools.load(reader, run.tenant, run.wait.pools[-1])))
        if run.wait
        else run
        for run in runs
    ]


def _from_lists(
    engine: Engine, tenant: str, wanted: RunFilter, span: Span, page: int
) -> Iterator[tuple[str, Run | None]]:
    lists = _lists(engine, tenant, wanted, span, page)
    # A run that is moving between two lists may be in both.
    keys: Iterator[Key] = (key for key, _ in itertools.groupby(heapq.merge(*lists, key=lambda k: k.sort, reverse=True)))
    only = wanted.task and run_partition(tenant, wanted.task)
    for batch in batches(keys, page):
        runs = Reader(engine.store).many(Run, (key for key in batch if only in (None, key.partition)))
        kept = {run.id: run for run in runs if wanted.keeps(run)}
        yield from ((key.sort, kept.get(key.sort)) for key in batch)


def _lists(engine: Engine, tenant: str, wanted: RunFilter, span: Span, page: int) -> list[Iterator[Key]]:
    """Returns the keys of each list that may hold matching runs, newest first."""
    states, due = wanted.states or STATES, past(span, stamp(engine.clock.now()) + LAST)
    planned = "scheduled" in (wanted.states or ())
    if wanted.key is not None:
        states = tuple(state for state in states if state not in FINAL_STATES)
    spans = dict.fromkeys(run_lists(tenant, *states) if states and not wanted.dismissed else (), span)
    if planned:
        spans[later_list(tenant)] = span
    elif run_list(tenant, "running") in spans:
        # This skips the planned runs, which are later than now.
        spans[run_list(tenant, "running")] = due
    both = wanted.states is None or (wanted.dismissed is None and "failed" in states)
    if wanted.key is None and (wanted.dismissed or both):
        spans[run_list(tenant, "failed", dismissed=True)] = span
    if "cancelled" in states and not wanted.dismissed:
        spans[called_off_list(tenant)] = span if wanted.states else due
    lists = [walk_list(engine.store, name, within, page=page) for name, within in sorted(spans.items())]
    if wanted.key is not None and FINAL_STATES.intersection(wanted.states or STATES):
        final = engine.store.due(key_queue(tenant, wanted.key), wanted.until or LAST_INSTANT)
        within_span = (key for key in final if (span.low or "") <= key.sort <= (span.high or key.sort))
        lists.append(iter(sorted(within_span, key=lambda key: key.sort, reverse=True)))
    return lists
