"""How a run counts towards the SLA rates, for reports and gauges alike."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import accumulate, pairwise, product
from typing import Literal, NamedTuple

from onbeat.model.report import Figures, Lateness
from onbeat.model.rollup import Stretch, Sums
from onbeat.model.run import Run

Start = Literal["on_time", "late"]
End = Literal["succeeded", "failed", "missed", "skipped", "cancelled", "in_progress"]


class Verdict(NamedTuple):
    # None for a run that was missed, was excused by a pause, was dropped in time, or still has time.
    start: Start | None
    end: End
    breached_start: bool
    breached_finish: bool


_STARTS: tuple[Start | None, ...] = (None, "on_time", "late")
_ENDS: tuple[End, ...] = ("succeeded", "failed", "missed", "skipped", "cancelled", "in_progress")
# Roll-ups store a verdict as its place in this list, so the order is part of the stored format.
VERDICTS = [Verdict(*parts) for parts in product(_STARTS, _ENDS, (False, True), (False, True))]
_CODES = {verdict: code for code, verdict in enumerate(VERDICTS)}
NO_LATENESS = -1


class Judgement(NamedTuple):
    # The place of its verdict in `VERDICTS`.
    code: int
    # From fire_at to the first attempt, in milliseconds.
    lateness: int = NO_LATENESS


def judge(run: Run) -> Judgement | None:
    """By its first generation, which no retry or backfill rewrites. None for a run that no SLA covers, or not yet."""
    first = run.earlier[0] if run.earlier else run
    late = "start" in first.breaches
    # A backfill that reopens a missed slot takes over the run, whose first generation had a deadline.
    promised = late or first.start_by is not None
    if run.internal or (run.triggered_by == "backfill" and not promised) or (first.state == "scheduled" and not late):
        return None

    def code(start: Start | None, end: End) -> int:
        return _CODES[Verdict(start, end, late, "finish" in first.breaches)]

    end: End
    match first.state:
        case "missed" if first.started_at is None:
            return Judgement(code(None, "missed"))
        case "missed":
            # It began, and its retry waited too long.
            end = "failed"
        case "succeeded" | "failed" | "skipped" | "cancelled":
            end = first.state
        case _:
            end = "in_progress"
    if first.started_at is None or not promised:
        return Judgement(code("late" if late else None, end))
    lateness = max((first.started_at - first.fire_at) // timedelta(milliseconds=1), 0)
    return Judgement(code("late" if late else "on_time", end), lateness)


def slots_before(stretch: Stretch, instant: datetime) -> int:
    """How many slots of a missed stretch are before the instant. Only its ends are stored: they are spread evenly."""
    steps = -((stretch.slot - instant) * (stretch.slots - 1) // (stretch.last_slot - stretch.slot))
    return min(max(steps, 0), stretch.slots)


def _bin_starts() -> Iterator[int]:
    start = 0
    while start < 10**13:
        yield start
        decade = 10 ** (len(str(start)) - 1)
        start += max(decade // (20 if start < 2 * decade else 10 if start < 5 * decade else 5), 1)


# The histogram of lateness, in milliseconds. Its bins are part of the stored format. They begin at round numbers, so a
# percentile stays on its side of a target such as 60 seconds. A bin's middle is within 2.5% of all its values.
_BIN_STARTS = list(_bin_starts())
BIN_MIDDLES = [(start + end) // 2 for start, end in pairwise(_BIN_STARTS)]


def bin_of(milliseconds: int) -> int:
    return min(bisect_right(_BIN_STARTS, milliseconds), len(BIN_MIDDLES)) - 1


@dataclass(slots=True)
class Tally:
    """Counts runs by the code of their verdict, and by their lateness: exactly if they come singly, or else by bin."""

    codes: dict[int, int] = field(default_factory=dict)
    exact: list[int] = field(default_factory=list)
    bins: list[int] = field(default_factory=list)
    latest: int = NO_LATENESS

    def add(self, code: int, lateness: int = NO_LATENESS, slots: int = 1) -> None:
        self.codes[code] = self.codes.get(code, 0) + slots
        if lateness != NO_LATENESS:
            self.exact.append(lateness)

    def merge(self, sums: Sums) -> None:
        codes, numbers, counts, latest = sums
        for code, runs in codes.items():
            self.codes[code] = self.codes.get(code, 0) + runs
        bins = self.bins
        if latest > self.latest:
            self.latest = latest
            bins += [0] * (bin_of(latest) + 1 - len(bins))
        for number, runs in zip(numbers, counts, strict=True):
            bins[number] += runs

    def absorb(self, other: "Tally") -> None:
        self.merge((other.codes, list(range(len(other.bins))), other.bins, other.latest))
        self.exact += other.exact

    def binned(self) -> Sums:
        """Returns sums whose size does not grow with the number of runs."""
        bins = Counter(map(bin_of, self.exact)) + Counter(dict(enumerate(self.bins)))
        return self.codes, list(bins), list(bins.values()), max([self.latest, *self.exact])

    def figures(self) -> Figures:
        counts = Counter[str]()
        for code, runs in self.codes.items():
            verdict = VERDICTS[code]
            for name in filter(None, ("runs", verdict.start, verdict.end)):
                counts[name] += runs
            counts["breaches"] += runs * (verdict.breached_start + verdict.breached_finish)
            counts["overran"] += runs * verdict.breached_finish
        due, ended = counts["on_time"] + counts["late"] + counts["missed"], counts["succeeded"] + counts["failed"]
        return Figures(
            **counts,
            on_time_rate=counts["on_time"] / due if due else None,
            success_rate=counts["succeeded"] / ended if ended else None,
            finish_rate=1 - counts["overran"] / counts["runs"] if counts["runs"] else None,
            lateness=self._percentiles(),
        )

    def _percentiles(self) -> Lateness:
        counts = Counter(self.exact)
        counts.update({middle: runs for middle, runs in zip(BIN_MIDDLES, self.bins, strict=False) if runs})
        if not (values := sorted(counts)):
            return Lateness(p50=None, p95=None, p99=None, max=None)
        ranks, latest = list(accumulate(map(counts.__getitem__, values))), max([self.latest, *self.exact])

        def nearest_rank(percent: int) -> float:
            return min(values[bisect_left(ranks, math.ceil(ranks[-1] * percent / 100))], latest) / 1000

        return Lateness(p50=nearest_rank(50), p95=nearest_rank(95), p99=nearest_rank(99), max=latest / 1000)
