"""Adds up the roll-ups of a period, from the largest summaries that fit it."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, batches, walk
from onbeat.engine.monitoring.rollups import ledgers
from onbeat.engine.monitoring.rollups.ledgers import hour_of, start_of
from onbeat.model.record import stamp
from onbeat.model.rollup import LEVELS, Level, Stretch, Summary, SummaryPage, rollup_partition
from onbeat.model.run import instant_in
from onbeat.model.time import EPOCH
from onbeat.ports.store import Span
from onbeat.rules.runs.sla import Judgement, Tally, slots_before
from onbeat.rules.schedule.timetable import MOMENT

# How many runs are read singly because the buckets are too short for their summaries.
MAX_SINGLY = 500_000
# From a start up to an end that is not included.
Period = tuple[datetime, datetime]


class TooFine(Exception):
    """The buckets are too short for so many runs."""


class Totals:
    """Tallies by task and by bucket. With `task`, they are of that task alone."""

    def __init__(self, engine: Engine, tenant: str, bucket: timedelta, task: str | None = None) -> None:
        self._engine, self._tenant, self._bucket, self._task = engine, tenant, bucket, task
        self.tasks: dict[str, Tally] = defaultdict(Tally)
        # By the bucket's number since 1970.
        self.buckets: dict[int, Tally] = defaultdict(Tally)
        self._singly = 0

    @property
    def total(self) -> Tally:
        total = Tally()
        for tally in self.buckets.values():
            total.absorb(tally)
        return total

    def number_of(self, at: datetime) -> int:
        return (at - EPOCH) // self._bucket

    def add_run(self, task: str, at: datetime, judgement: Judgement, slots: int = 1) -> None:
        if self._task in (None, task):
            self.tasks[task].add(*judgement, slots)
            self.buckets[self.number_of(at)].add(*judgement, slots)

    def add_stretch(self, stretch: Stretch, period: Period) -> None:
        """Adds the slots that the stretch has in the period."""
        start, end = max(period[0], stretch.slot), min(period[1], stretch.last_slot + MOMENT)
        while start < end and self._task in (None, stretch.task):
            cut = min(start_of(start, self._bucket) + self._bucket, end)
            if slots := slots_before(stretch, cut) - slots_before(stretch, start):
                self.add_run(stretch.task, start, Judgement(stretch.code), slots)
            start = cut

    def add_counted(self, period: Period, left_out: Collection[str] = ()) -> None:
        """Adds the runs that the ledgers have in the period, but for those with these ids."""
        rest = [period] if period[0] < period[1] else []
        for level, (length, _) in LEVELS.items():
            outdated = {start_of(instant_in(identity), length) for identity in left_out}
            rest = [gap for each in rest for gap in self._add_summaries(level, each, outdated)]
        if self._singly > MAX_SINGLY:
            raise TooFine
        for each in rest:
            self._add_ledgers(each, left_out)

    def _add_summaries(self, level: Level, period: Period, outdated: Collection[datetime]) -> Iterator[Period]:
        """Adds the summaries of this level that lie within the period, and yields the parts that they leave."""
        (start, end), (length, part) = period, LEVELS[level]
        whole = not self._bucket % length
        usable = whole or not (self._task or self._bucket % part)
        if end - start >= length and (usable or level == "hour"):
            span = Span(stamp(start), stamp(end - length))
            found = walk(self._engine.store, Summary, rollup_partition(self._tenant, level), span, page=100)
            for some in batches((each for each in found if each.start not in outdated), 32):
                if not usable:
                    self._singly += sum(sum(each.total[0].values()) for each in some)
                    continue
                reader = Reader(self._engine.store)
                reader.fetch(key for each in some for key in each.page_keys)
                for summary in some:
                    if self._add_summary(summary, reader.many(SummaryPage, summary.page_keys), whole=whole):
                        yield from [(start, summary.start)] * (start < summary.start)
                        start = summary.start + length
        yield from [(start, end)] * (start < end)

    def _add_summary(self, summary: Summary, pages: list[SummaryPage], *, whole: bool) -> bool:
        """Adds it, unless it is being made again or is damaged. `whole` says that it lies within one bucket."""
        if [page.version for page in pages] != [summary.version] * summary.pages:
            return False
        for page in pages:
            for task, sums in page.tasks.items():
                if self._task in (None, task):
                    self.tasks[task].merge(sums)
                if self._task == task:
                    self.buckets[self.number_of(summary.start)].merge(sums)
        for number, sums in () if self._task else {0: summary.total}.items() if whole else summary.parts.items():
            self.buckets[self.number_of(summary.start + number * LEVELS[summary.level][1])].merge(sums)
        return True

    def _add_ledgers(self, period: Period, left_out: Collection[str]) -> None:
        width, changed = self._bucket // MOMENT, {(instant_in(identity) - EPOCH) // MOMENT for identity in left_out}
        low, high = (-((EPOCH - edge) // MOMENT) for edge in period)
        for ledger in ledgers.between(self._engine, self._tenant, *period):
            hour = hour_of(ledger.last)
            base = (hour - EPOCH) // MOMENT
            for task, entries in ledger.entries.items():
                for entry in entries if self._task in (None, task) else ():
                    at = base + entry[0]
                    if at in changed and ledgers.id_of(self._tenant, hour, task, entry) in left_out:
                        continue
                    if low <= at < high:
                        self.tasks[task].add(entry[2], entry[3])
                        self.buckets[at // width].add(entry[2], entry[3])
