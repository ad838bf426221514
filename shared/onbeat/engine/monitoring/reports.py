"""The SLA report: the roll-ups of a period, and the runs that they do not have yet."""

import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import PAGE, Reader, batches, pages, walk
from onbeat.engine.monitoring.rollups import ledgers
from onbeat.engine.monitoring.rollups.counting import cursor_of
from onbeat.engine.monitoring.rollups.ledgers import HOUR
from onbeat.engine.monitoring.rollups.totals import MAX_SINGLY, TooFine, Totals
from onbeat.engine.monitoring.run_index import RunIndex, instant_of, newest_first
from onbeat.engine.tenants.tenants import find_tenant
from onbeat.model.errors import Invalid
from onbeat.model.record import Key, stamp
from onbeat.model.report import Bucket, SlaReport, TaskFigures
from onbeat.model.rollup import KEPT_FOR, Stretch, rollup_partition
from onbeat.model.run import Run, instant_in, is_slot, run_partition
from onbeat.model.time import EPOCH, format_duration, format_instant, parse_duration
from onbeat.ports.store import Span
from onbeat.rules.runs.sla import judge
from onbeat.rules.schedule.timetable import MOMENT

USUAL_PERIOD = timedelta(days=1)
# How many runs that are not in the roll-ups yet one report reads.
MAX_RUNS = 20_000
# With more than that, roll-ups that are no further behind than this are reported by themselves.
NEARLY_CURRENT = timedelta(minutes=10)
# How far back along the missed runs that are not counted yet to look for a stretch that reaches into the period.
MAX_EARLIER_MISSES = 2000
MAX_BUCKETS, USUAL_BUCKETS = 1000, 100
_BUCKETS = [parse_duration(size) for size in ("10s", "1m", "5m", "15m", "1h", "6h", "1d", "7d", "30d", "3650d")]


class ReportRequest(NamedTuple):
    since: datetime | None = None
    until: datetime | None = None
    task: str | None = None
    bucket: timedelta | None = None
    most_tasks: int = 1000
    # Fewer than `MAX_RUNS`, for a caller that would sooner have figures that are a minute old.
    most_uncounted: int | None = None


def sla_report(engine: Engine, tenant: str, asked: ReportRequest) -> SlaReport:
    """Returns a period's SLA figures in total, by task and over time. The default period is the last day."""
    now = engine.clock.now()
    if asked.since and asked.since > (asked.until or now):
        raise Invalid("since", "must not be after until" if asked.until else "must not be in the future")
    until = asked.until or now
    since = asked.since or max(until - USUAL_PERIOD, EPOCH)
    bucket = asked.bucket or next(size for size in _BUCKETS if until - since <= size * USUAL_BUCKETS)
    if until - since > bucket * MAX_BUCKETS:
        raise Invalid("bucket", f"is too short: the period may hold at most {MAX_BUCKETS} buckets")
    reading = _Reading(engine, tenant, asked, since, until)
    try:
        totals = reading.totals(bucket)
    except TooFine:
        if asked.bucket:
            unit = "hours" if asked.task else "minutes"
            raise Invalid("bucket", f"must be whole {unit} for a period with over {MAX_SINGLY} runs") from None
        totals = reading.totals(bucket := HOUR)
    rows = sorted((TaskFigures(task=name, **dict(each.figures())) for name, each in totals.tasks.items()), key=_worst)
    notes = reading.notes(now)
    if len(rows) > asked.most_tasks:
        notes.append(
            f"Only the worst {asked.most_tasks} of {len(rows)} tasks are listed. The totals are of all of them."
        )
    numbers = range(totals.number_of(reading.since), totals.number_of(reading.until) + 1)
    return SlaReport(
        since=since,
        until=until,
        partial=reading.partial,
        covered_since=reading.since,
        covered_until=reading.until,
        notes=notes,
        totals=totals.total.figures(),
        task_count=len(rows),
        tasks=rows[: asked.most_tasks],
        bucket=bucket,
        series=[Bucket(start=EPOCH + number * bucket, **dict(totals.buckets[number].figures())) for number in numbers],
    )


def _worst(row: TaskFigures) -> tuple[float, str]:
    return min(1 if rate is None else rate for rate in (row.on_time_rate, row.success_rate, row.finish_rate)), row.task


class _Reading:
    """Finds what a period is made of. `since` and `until` close in if too many of its runs are not counted yet."""

    def __init__(self, engine: Engine, tenant: str, asked: ReportRequest, since: datetime, until: datetime) -> None:
        self._engine, self._tenant, self._task, self._asked = engine, tenant, asked.task, (since, until)
        self._index, self.since, self.until, self._cut = RunIndex(engine, tenant), since, until, False
        # The cursor is read first, then the marks, then the roll-ups. So a pass that goes on meanwhile hides no run.
        self._cursor = cursor_of(Reader(engine.store), tenant)
        self._counted_until = self._cursor.until if self._cursor else EPOCH
        marked = list(itertools.islice(self._marked(), MAX_RUNS + 1))
        self._marks_left, self._recounted = len(marked) > MAX_RUNS, {key.sort for key in marked}
        self._keys = dict.fromkeys(
            (*marked, *self._uncounted(asked.most_uncounted or MAX_RUNS), *self._earlier_stretches())
        )

    @property
    def partial(self) -> bool:
        return self._marks_left or self._cut or self.until != self._asked[1]

    def totals(self, bucket: timedelta) -> Totals:
        totals, period = Totals(self._engine, self._tenant, bucket, self._task), (self.since, self.until + MOMENT)
        totals.add_counted((self.since, min(period[1], self._counted_until)), self._recounted)
        partition = rollup_partition(self._tenant, "stretch")
        stored = walk(self._engine.store, Stretch, partition, Span(low=stamp(self.since)))
        stretches = {each.run_id: each for each in stored}
        for batch in batches(self._keys, PAGE):
            for run in Reader(self._engine.store).many(Run, batch):
                if (judgement := judge(run)) is None:
                    continue
                if stretch := ledgers.stretch_of(self._engine, run, judgement):
                    stretches[run.id] = stretch
                elif self.since <= (at := instant_in(run.id)) <= self.until:
                    totals.add_run(run.task, at, judgement)
        for stretch in stretches.values():
            totals.add_stretch(stretch, period)
        return totals

    def notes(self, now: datetime) -> list[str]:
        notes, (since, until), retention = [], self._asked, self._engine.settings.retention
        if self._cut:
            notes.append(
                f"This report is partial: older runs are still being counted, and it reaches back only to "
                f"{format_instant(self.since)}. Ask again in a few minutes."
            )
        if self.until < until:
            notes.append(f"This report ends at {format_instant(self.until)}. Later runs are still being counted.")
        if self._marks_left:
            notes.append("This report is partial: many runs have ended late, and some are counted as they were before.")
        kept_for, tenant = max(KEPT_FOR, retention), find_tenant(Reader(self._engine.store), self._tenant)
        # Runs that had expired when counting began are in no roll-up.
        begins = (self._cursor.began_at if self._cursor else now) - retention - timedelta(minutes=1)
        if tenant and max(since, tenant.created_at if self._cursor else since, now - kept_for) < begins:
            notes.append(f"Runs are kept for {format_duration(retention)}, so older ones may be gone.")
        elif since < now - kept_for:
            notes.append(f"Figures are kept for {format_duration(kept_for)}, so older ones are gone.")
        return notes

    def _own(self, keys: Iterable[Key]) -> Iterator[Key]:
        only = self._task and run_partition(self._tenant, self._task)
        return (key for key in keys if only in (None, key.partition))

    def _marked(self) -> Iterator[Key]:
        """Yields the runs that the roll-ups may have wrong. One before the period may be a stretch that reaches it."""
        span = Span(high=stamp(min(self._counted_until, self.until + MOMENT)), descending=True)
        found = pages(self._engine.store, rollup_partition(self._tenant, "recount"), span, PAGE)
        ids = (key.sort for _, keys in found for key in keys)
        return self._own(
            Run.key_of(self._tenant, each) for each in ids if each > stamp(self.since) or not is_slot(each)
        )

    def _uncounted(self, most: int) -> list[Key]:
        start = max(self.since, self._counted_until)
        if start > self.until:
            return []
        keys: Iterator[Key]
        if self._task:
            found = pages(
                self._engine.store, run_partition(self._tenant, self._task), newest_first(start, self.until), PAGE
            )
            keys = (key for _, some in found for key in some)
        else:
            keys = self._index.of_tasks(key for key, _ in self._index.between(start, self.until))
        newest = list(itertools.islice(keys, most))
        if (left_out := next(keys, None)) is None:
            return newest
        if self.since < start and self.until - start <= NEARLY_CURRENT:
            self.until = start - MOMENT
            return []
        self.since, self._cut = instant_of(left_out), True
        return newest

    def _earlier_stretches(self) -> Iterator[Key]:
        span = Span(stamp(self._counted_until), stamp(self.since), descending=True)
        missed = self._index.of_state("missed", span, most=MAX_EARLIER_MISSES)
        return self._own(key for key in missed if not is_slot(key.sort))
