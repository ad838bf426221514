"""What one change of a run adds to its task's statistics. A change that is seen twice adds nothing more."""

import zlib
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from onbeat.model.record import stamp
from onbeat.model.run import Run
from onbeat.model.task_stats import TaskStats
from onbeat.model.time import MAX_CLOCK_LEAD

KEPT_DURATIONS = 24
KEPT_POSITIONS = 8
# Once a task is known to take less than this many seconds, one success in `SAMPLED` is enough to follow it.
BRIEF = 3.0
KNOWN_AFTER = 3
SAMPLED = 8


def position(run: Run) -> str:
    """Returns a text that orders the changes of a task's runs, and is the same when a change is replayed."""
    return stamp(run.changed_at or run.fire_at) + run.id


def learn(stats: TaskStats, run: Run, new_breaches: Collection[str]) -> TaskStats:
    """Returns the statistics after a change that moved the run to its state, or recorded these breaches, or both."""
    at = position(run)
    if run.state != "scheduled" and not run.called_off and run.id > (stats.last_run or ""):
        stats = stats.but(last_run=run.id)
    if run.state == "succeeded" and at > stats.timed and (attempt := run.attempts[-1]).finished_at:
        took = max((attempt.finished_at - attempt.started_at).total_seconds(), 0)
        stats = stats.but(durations=(*stats.durations, took)[-KEPT_DURATIONS:], timed=at)
    return _with_failures(_with_breaches(stats, run, new_breaches, at), run, at)


class _Streak(NamedTuple):
    """A count of bad runs in a row, with the positions of the latest of them and of the last good one."""

    length: int
    bad: tuple[str, ...]
    good: str

    def after_bad(self, at: str) -> "_Streak":
        if at <= self.good or at in self.bad or (len(self.bad) == KEPT_POSITIONS and at < self.bad[0]):
            return self
        return _Streak(self.length + 1, tuple(sorted((*self.bad, at))[-KEPT_POSITIONS:]), self.good)

    def after_good(self, at: str) -> "_Streak":
        if at <= self.good:
            return self
        later = tuple(each for each in self.bad if each > at)
        return _Streak(self.length if len(later) == KEPT_POSITIONS else len(later), later, at)


def _with_breaches(stats: TaskStats, run: Run, new_breaches: Collection[str], at: str) -> TaskStats:
    before = streak = _Streak(stats.breaches_in_a_row, stats.breached, stats.met)
    # A run counts once, however many deadlines it breaches. One that fails fast has not shown that they can be met.
    if new_breaches and len(new_breaches) == len(run.breaches):
        streak = before.after_bad(at)
    elif run.state == "succeeded" and run.start_by and not run.breaches:
        streak = before.after_good(at)
    return (
        stats if streak is before else stats.but(breaches_in_a_row=streak.length, breached=streak.bad, met=streak.good)
    )


def _with_failures(stats: TaskStats, run: Run, at: str) -> TaskStats:
    before = streak = _Streak(stats.failures_in_a_row, stats.failed, stats.succeeded)
    if is_failure(run):
        streak = before.after_bad(at)
    elif run.state == "succeeded" and not run.shard:
        streak = before.after_good(at)
    if streak is before:
        return stats
    stats = stats.but(failures_in_a_row=streak.length, failed=streak.bad, succeeded=streak.good)
    return stats.but(failures_paused_for=min(stats.failures_paused_for, streak.length))


def is_failure(run: Run) -> bool:
    """Whether it counts for `on_failure`. A shard's parent counts in its place, and a retried run counts once."""
    return run.state in ("failed", "missed") and run.generation == 1 and not run.shard


def adds_little(stats: TaskStats, run: Run) -> bool:
    """Whether a change is one more brief and punctual success, which is not worth a write of the statistics."""
    in_a_streak = stats.breaches_in_a_row or stats.failures_in_a_row
    if run.state != "succeeded" or run.breaches or in_a_streak or len(stats.durations) < KNOWN_AFTER:
        return False
    took = ((run.attempts[-1].finished_at or run.fire_at) - run.attempts[-1].started_at).total_seconds()
    return max(took, *stats.durations[-KNOWN_AFTER:]) < BRIEF and zlib.crc32(run.id.encode()) % SAMPLED != 0


def latest_run(now: datetime, *ids: str | None) -> str | None:
    """Returns the latest of these runs, but for any that was made while the clock was ahead."""
    edge = stamp(now + MAX_CLOCK_LEAD)
    return max((each for each in ids if each and each <= edge), default=None)


def without_the_future(stats: TaskStats, now: datetime) -> TaskStats:
    """Forgets the positions that a clock which was ahead has left, since they would hide every change until then."""
    edge = stamp(now + MAX_CLOCK_LEAD)
    if (
        max(stats.last_run or "", stats.timed, stats.met, stats.succeeded, *stats.breached[-1:], *stats.failed[-1:])
        <= edge
    ):
        return stats
    return stats.but(last_run=None, timed="", met="", breached=(), succeeded="", failed=())
