"""When each alert fires and resolves. The gap between the two thresholds is what keeps it from flapping."""

from datetime import timedelta
from typing import NamedTuple

from onbeat.model.json import clip
from onbeat.model.time import format_duration

WINDOW = timedelta(minutes=5)
BREACHES_IN_A_ROW = 3
BACKLOG_FIRES, BACKLOG_RESOLVES = timedelta(seconds=300), timedelta(seconds=150)
# Counting the dead letters stops here.
MAX_DEAD_LETTERS = 1000
MAX_ERROR_BYTES = 300


class Share(NamedTuple):
    part: int = 0
    whole: int = 0

    @property
    def rate(self) -> float:
        return self.part / self.whole if self.whole else 0.0


class Finding(NamedTuple):
    """If neither `fires` nor `resolves`, the alert stays as it is."""

    fires: bool
    resolves: bool
    message: str


def scheduling_failures(failed: Share) -> Finding:
    message = f"{failed.part} of {failed.whole} runs ({failed.rate:.1%}) failed or were missed in the last 5 minutes"
    return Finding(failed.whole >= 10 and failed.part >= 3 and failed.rate > 0.05, failed.rate <= 0.025, message)


def lock_contention(waited: Share, worst: str | None) -> Finding:
    message = (
        f"{waited.part} of {waited.whole} runs ({waited.rate:.0%}) that need a mutex or pool found it taken "
        f"in the last 5 minutes, most often {worst}"
    )
    return Finding(waited.whole >= 10 and waited.rate > 0.7, waited.rate <= 0.5, message)


def backlog(runs: int, age: timedelta, oldest: str | None) -> Finding:
    waited = format_duration(timedelta(seconds=int(age.total_seconds())))
    message = f"{_runs(runs)} due and not started; one of task {oldest} has waited {waited}"
    return Finding(age > BACKLOG_FIRES, age <= BACKLOG_RESOLVES, message)


def dead_letters(runs: int) -> Finding:
    if not runs:
        return Finding(False, True, "No run is on the dead-letter list any more")
    message = f"{'At least ' if runs >= MAX_DEAD_LETTERS else ''}{_runs(runs)} on the dead-letter list"
    return Finding(True, False, message)


def sla_breaches(task: str, in_a_row: int) -> Finding:
    message = f"Task {task} has breached its SLA {in_a_row} times in a row"
    return Finding(in_a_row >= BREACHES_IN_A_ROW, in_a_row == 0, message)


def task_failing(task: str, in_a_row: int, error: str | None, *, paused: bool) -> str:
    times = "once" if in_a_row == 1 else f"{in_a_row} times in a row"
    message = f"Task {task} has failed or been missed {times}{', and is paused' if paused else ''}"
    return f"{message}: {clip(error, MAX_ERROR_BYTES)}" if error else message


def _runs(count: int) -> str:
    return "1 run is" if count == 1 else f"{count} runs are"
