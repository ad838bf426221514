"""The deadlines that a prediction misses, and the path of steps and waits that leads to each."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from onbeat.model.run import Breach
from onbeat.rules.forecast.queues import Predicted
from onbeat.rules.forecast.scene import Scene
from onbeat.rules.forecast.simulation import Prediction, predict


class Stall(NamedTuple):
    """A run that has failed or was missed, so that nothing below it runs until it is retried."""

    task: str
    run_id: str
    state: str


class Miss(NamedTuple):
    task: str
    as_of: int
    deadline: int
    # The task's own run, or the run above it that will be missed. It is None after a stall.
    run: Predicted | None
    breach: Breach = "finish"
    stall: Stall | None = None

    @property
    def expected_finish(self) -> int | None:
        run = self.run
        return run.end if run and run.profile.name == self.task and run.outcome == "runs" else None

    @property
    def path(self) -> list[Predicted]:
        """The runs that are still to end, each of which makes the next one due."""
        return path_to(self.run)


def path_to(run: Predicted | None) -> list[Predicted]:
    path = []
    while run:
        path.append(run)
        run = run.cause
    return path[::-1]


def late_for_finish_by(scene: Scene, prediction: Prediction) -> Iterator[Miss]:
    """Of the instants up to `scene.until`."""
    bound = scene.bound_by_deadlines
    dropped = [run for name in sorted(bound) for run in prediction[name] if run.outcome == "missed" and not run.excused]
    for name in sorted(bound):
        if (profile := scene.profiles[name]).finish_by is None:
            continue
        runs = [run for run in prediction[name] if run.origin <= scene.until]
        for run in runs:
            if run.deadline and run.outcome == "runs" and run.end and run.end > run.deadline:
                yield Miss(name, run.origin, run.deadline, run)
        above, made = scene.above([name]) if dropped else set(), {run.origin for run in runs if run.outcome != "missed"}
        for run in dropped:
            deadline = profile.deadline_for(run.origin) or 0
            if (
                run.profile.name in above
                and run.origin <= scene.until
                and run.origin not in made
                and deadline > scene.now
            ):
                made.add(run.origin)
                yield Miss(name, run.origin, deadline, run)


def too_slow(scene: Scene, prediction: Prediction) -> Iterator[Miss]:
    """The runs that outlast `finish_within` without any wait. One that waits is in the conflict that it waits in."""
    for name, runs in prediction.items():
        if within := scene.profiles[name].finish_within:
            for run in runs:
                if (
                    run.due <= scene.until
                    and not (run.jams or run.held_by or run.excused)
                    and (run.end or 0) > run.due + within > scene.now
                ):
                    yield Miss(name, run.origin, run.due + within, run)


class Odds(NamedTuple):
    chance: float
    # From the middle one of the draws that miss.
    miss: Miss


class Draws:
    """Plays a scene again and again with durations drawn at random. The same scene gives the same odds."""

    def __init__(self, scene: Scene, *, at_random: bool) -> None:
        self._scene, self._luck = scene, random.Random(scene.now).gauss if at_random else None
        self._made, self._misses = 0, dict[tuple[str, int], list[Miss]]()

    def odds_after(self, count: int) -> list[Odds]:
        """Draws until it has made `count` in all."""
        while self._made < count:
            self._made += 1
            late = late_for_finish_by(self._scene, predict(self._scene, self._luck))
            for instant, miss in {(miss.task, miss.as_of): miss for miss in late}.items():
                self._misses.setdefault(instant, []).append(miss)
        ordered = (sorted(own, key=lambda miss: miss.expected_finish or miss.deadline) for own in self._misses.values())
        return [Odds(len(misses) / self._made, misses[len(misses) // 2]) for misses in ordered]
