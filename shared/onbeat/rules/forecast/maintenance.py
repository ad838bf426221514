"""Maintenance windows in a prediction, and what one of them displaces."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from onbeat.model.maintenance import Window, with_key_filled
from onbeat.model.pool import split_pool_name
from onbeat.model.run import Breach
from onbeat.rules.forecast.queues import Outcome, Predicted
from onbeat.rules.schedule.cron.zone import MILLISECOND, SECOND, to_datetime


def holding(windows: Sequence[Window], run: Predicted, now: int) -> Window | None:
    """Returns the window that keeps the run from starting now, as the engine's claim would find it."""
    profile, at = run.profile, to_datetime(now)
    for window in windows:
        if at < window.end and window.holds(at, profile.duration.roomy * MILLISECOND):
            needs = [split_pool_name(name) for name in profile.demands]
            mutexes = with_key_filled([each.subject for each in needs if each.kind == "mutex"], run.key)
            if window.concerns(mutexes, [each.subject for each in needs if each.kind == "pool"], profile.labels):
                return window
    return None


class Displaced(BaseModel):
    """A run that a window delays or drops, directly or by way of another run."""

    task: str
    fire_at: datetime = Field(description="When it is due without the window")
    start: datetime | None = Field(description="When it starts with the window, or null if it never does")
    delay_seconds: float | None = Field(description="How much later that is than without the window")
    outcome: Outcome
    breaches: list[Breach] = Field(description="The deadlines that it breaks only because of the window")


def displaced(without: dict[str, list[Predicted]], within: dict[str, list[Predicted]], until: int) -> list[Displaced]:
    """Compares two predictions. Returns the runs due by `until` that fare worse in the second, earliest first."""
    found = []
    for task, runs in without.items():
        others = defaultdict(list)
        for run in reversed(within.get(task, ())):
            others[run.origin, run.id].append(run)
        for run in runs:
            twins = others[run.origin, run.id]
            other = twins.pop() if twins else None
            if run.start is None or run.due > until:
                continue
            # A follower has no twin if its parent never runs.
            start, outcome = (other.start, other.outcome) if other else (None, "skipped")
            if start is None or start > run.start or (outcome != "runs" and outcome != run.outcome):
                found.append(
                    Displaced(
                        task=task,
                        fire_at=to_datetime(run.due),
                        start=to_datetime(start) if start else None,
                        delay_seconds=(start - run.start) / SECOND if start else None,
                        outcome=outcome,
                        breaches=[each for each in (other.breaches if other else ()) if each not in run.breaches],
                    )
                )
    return sorted(found, key=lambda each: (each.fire_at, each.task))
