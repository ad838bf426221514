"""What a run does when it comes due while others of its task are in progress."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from onbeat.model.policy import Overlap
from onbeat.model.run import Run
from onbeat.model.task import Task

Action = Literal["start", "queue", "skip", "replace"]


def settle_overlap(policy: Overlap, *, busy: bool, catching_up: bool = False, outdated: bool = False) -> Action:
    """`busy`: the task has no turn free. `outdated`: the run in progress is newer than this one."""
    if not busy:
        return "start"
    if catching_up or policy in ("queue", "allow"):
        return "queue"
    return "replace" if policy == "replace" and not outdated else "skip"


def is_hung(task: Task, rival: Run, durations: Sequence[float], now: datetime) -> bool:
    """Whether a run has been in progress for far longer than its task's runs should be.

    That is past its finish deadline if it has one. Otherwise it is longer than `start_within`, and twice as long as
    both `expected_duration` and each of the recent `durations`.
    """
    if rival.finish_by:
        return now > rival.finish_by
    usual = max(task.expected_duration or timedelta(0), timedelta(seconds=max(durations, default=0)))
    return now - rival.fire_at > max(task.sla.start_within, 2 * usual)
