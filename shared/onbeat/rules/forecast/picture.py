"""A prediction made small enough to draw."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from onbeat.rules.forecast.queues import Outcome, Predicted
from onbeat.rules.forecast.scene import Scene
from onbeat.rules.forecast.simulation import Prediction
from onbeat.rules.schedule.cron.zone import HOUR, MINUTE

STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR)
MAX_STEPS = 120


class Load(NamedTuple):
    at: int
    due: int
    # The most at any one instant.
    running: int
    waiting: int


class Bar(NamedTuple):
    """One run, or several in a row."""

    due: int
    start: int | None
    end: int
    runs: int
    waits_for: str | None
    outcome: Outcome
    breaches: bool


def step_for(scene: Scene) -> int:
    return next((step for step in STEPS if scene.until - scene.now <= step * MAX_STEPS), STEPS[-1])


def load_of(scene: Scene, prediction: Prediction) -> list[Load]:
    runs = [run for task in prediction.values() for run in task if run.due <= scene.until]
    due = sorted([run.due for run in runs if not run.ongoing])
    started = [run for run in runs if run.start]
    running = Level([run.start or 0 for run in started], [run.end or 0 for run in started])
    stopped = [run for run in runs if run.jams or run.held_by]
    waiting = Level([run.due for run in stopped], [run.start or run.end or 0 for run in stopped])
    step = step_for(scene)
    return [
        Load(
            at,
            bisect_left(due, at + step) - bisect_left(due, at),
            running.peak(max(at, scene.now), at + step),
            waiting.peak(max(at, scene.now), at + step),
        )
        for at in range(scene.now - scene.now % step, scene.until + 1, step)
    ]


def bars_of(runs: Sequence[Predicted], most: int) -> list[Bar]:
    """With more runs than bars, each bar stands for several, and shows the worst that befalls them."""
    ordered = sorted(runs, key=lambda run: run.due)
    size = max(-(-len(ordered) // most), 1)
    return [_bar(ordered[index : index + size]) for index in range(0, len(ordered), size)]


def _bar(runs: Sequence[Predicted]) -> Bar:
    return Bar(
        due=runs[0].due,
        start=next((run.start for run in runs if run.start), None),
        end=max(run.end or run.due for run in runs),
        runs=len(runs),
        waits_for=next((run.waits_for for run in runs if run.waits_for), None),
        outcome=next((run.outcome for run in runs if run.outcome != "runs"), "runs"),
        breaches=any(run.breaches for run in runs),
    )


class Level:
    """How many of some spans cover an instant."""

    def __init__(self, starts: list[int], ends: list[int]) -> None:
        self._starts, self._ends = sorted(starts), sorted(ends)

    def peak(self, low: int, high: int) -> int:
        starts, ends = self._starts, self._ends
        rises = {low, *starts[bisect_left(starts, low) : bisect_left(starts, high)]}
        return max(bisect_right(starts, at) - bisect_right(ends, at) for at in rises)
