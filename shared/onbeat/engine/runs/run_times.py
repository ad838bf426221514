"""Lists runs by when they started or finished.

Most runs do both soon after the time in their ids, so the lists of runs have them nearly in order. The change feed
files the others by their times.
"""

import heapq
from bisect import insort
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine, Settings
from onbeat.engine.core.paging import Page, page_of
from onbeat.engine.core.reader import LAST, Reader, pages, past
from onbeat.engine.runs import queries
from onbeat.model.errors import Invalid
from onbeat.model.record import stamp
from onbeat.model.run import FINAL_STATES, Run, State, instant_in, run_partition
from onbeat.model.run_time import Moment, RunTime, time_partition
from onbeat.model.time import EPOCH, format_duration
from onbeat.ports.store import Span

MAX_UNSORTED = 20_000
Candidates = Iterator[tuple[str, Run | None]]


def far_times(settings: Settings, run: Run, now: datetime) -> Iterator[RunTime]:
    """Yields the records that are needed to find the run as it stands."""
    for at, state in ((run.started_at, None), (run.finished_at, run.state)):
        if at and not _is_near(settings, run, at):
            kept_until = run.expires_at or now + settings.retention
            yield RunTime(tenant=run.tenant, run_id=run.id, at=at, finished_as=state, expires_at=kept_until)


def list_runs(
    engine: Engine, tenant: str, wanted: queries.RunFilter, by: Moment, limit: int, after: str | None
) -> Page[Run]:
    """Returns a page of the matching runs that have started, or finished, the latest first."""
    return page_of(latest_first(engine, tenant, wanted, by, limit + 1, after), limit)


def latest_first(
    engine: Engine, tenant: str, wanted: queries.RunFilter, by: Moment, page: int, after: str | None = None
) -> Candidates:
    """Yields positions, each with its run, or with None if the filter leaves that out."""
    span = past(wanted.span, after)
    states: Sequence[State | None] = (
        [None] if by == "started" else sorted(FINAL_STATES & {*(wanted.states or FINAL_STATES)})
    )
    sources = [_far(engine, tenant, wanted, state, span, page) for state in states]
    merged = heapq.merge(
        _near(engine, tenant, wanted, by, span, page), *sources, key=lambda each: each[0], reverse=True
    )
    return (each for each in merged if each[0] != after and (span.low or "") <= each[0] <= (span.high or LAST))


def _is_near(settings: Settings, run: Run, at: datetime) -> bool:
    return timedelta(0) <= at - instant_in(run.id) <= settings.prompt


def _position(run: Run, at: datetime) -> str:
    return f"{stamp(at)}#{run.id}"


def _near(engine: Engine, tenant: str, wanted: queries.RunFilter, by: Moment, span: Span, page: int) -> Candidates:
    prompt, unsorted = engine.settings.prompt, list[tuple[str, Run]]()
    ids = Span(stamp(max((wanted.since or EPOCH) - prompt, EPOCH)), f"{(span.high or '')[:18]}{LAST}", descending=True)
    ids = past(ids, stamp(engine.clock.now() + prompt))
    for identity, run in queries.candidates(engine, tenant, wanted, ids, page):
        # No run that is still to come has a later position.
        edge = f"{stamp(instant_in(identity) + prompt)}#{identity}"
        while unsorted and unsorted[-1][0] > edge:
            yield unsorted.pop()
        at = run and (run.started_at if by == "started" else run.finished_at)
        if run and at and _is_near(engine.settings, run, at):
            insort(unsorted, (_position(run, at), run), key=lambda each: each[0])
        else:
            yield f"{edge}!", None
        if len(unsorted) > MAX_UNSORTED:
            within = f"{MAX_UNSORTED} runs within {format_duration(prompt)}"
            raise Invalid("by", f"cannot sort more than {within}; give a task or a state, or list by slot")
    yield from reversed(unsorted)


def _far(
    engine: Engine, tenant: str, wanted: queries.RunFilter, state: State | None, span: Span, page: int
) -> Candidates:
    only = wanted.task and run_partition(tenant, wanted.task)
    for _, found in pages(engine.store, time_partition(tenant, state), span, page):
        keys = {each.sort: Run.key_of(tenant, each.sort.partition("#")[2]) for each in found}
        runs = Reader(engine.store).many(Run, (key for key in keys.values() if only in (None, key.partition)))
        # A run that has been reopened since has other times.
        times = ((run, run.finished_at if state else run.started_at) for run in runs if state in (None, run.state))
        kept = {_position(run, at): run for run, at in times if at and wanted.keeps(run)}
        yield from ((position, kept.get(position)) for position in keys)
