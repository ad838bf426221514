"""What one change of a run adds to its task's statistics. A change that is seen twice adds nothing more."""

import zlib
from collections.abc import Collection
from datetime import datetime

from onbeat.model.record import stamp
from onbeat.model.run import Run
from onbeat.model.task_stats import TaskStats
from onbeat.model.time import MAX_CLOCK_LEAD

KEPT_DURATIONS = 24
KEPT_BREACHES = 8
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
    if at <= stats.met:
        return stats
    # A run counts once, however many deadlines it breaches.
    if new_breaches and len(new_breaches) == len(run.breaches):
        return _breached(stats, at)
    return _met(stats, at) if run.state in ("succeeded", "failed") and run.start_by and not run.breaches else stats


def adds_little(stats: TaskStats, run: Run) -> bool:
    """Whether a change is one more brief and punctual success, which is not worth a write of the statistics."""
    if run.state != "succeeded" or run.breaches or stats.breaches_in_a_row or len(stats.durations) < KNOWN_AFTER:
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
    if max(stats.last_run or "", stats.timed, stats.met, *stats.breached[-1:]) <= edge:
        return stats
    return stats.but(last_run=None, timed="", met="", breached=())


def _breached(stats: TaskStats, at: str) -> TaskStats:
    if at in stats.breached or (len(stats.breached) == KEPT_BREACHES and at < stats.breached[0]):
        return stats
    latest = tuple(sorted((*stats.breached, at))[-KEPT_BREACHES:])
    return stats.but(breached=latest, breaches_in_a_row=stats.breaches_in_a_row + 1)


def _met(stats: TaskStats, at: str) -> TaskStats:
    later = tuple(each for each in stats.breached if each > at)
    in_a_row = stats.breaches_in_a_row if len(later) == KEPT_BREACHES else len(later)
    return stats.but(met=at, breached=later, breaches_in_a_row=in_a_row)
