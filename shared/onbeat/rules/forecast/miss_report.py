"""A deadline that will be missed, as users are given it: as a conflict, and as the event `task.sla.at_risk`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from pydantic import JsonValue

from onbeat.model.pool import split_pool_name
from onbeat.model.trigger import format_clock
from onbeat.rules.forecast.conflicts import shown
from onbeat.rules.forecast.miss_remedies import remedy_for_miss
from onbeat.rules.forecast.misses import Miss
from onbeat.rules.forecast.queues import Predicted
from onbeat.rules.forecast.remedies import Remedy
from onbeat.rules.forecast.report import (
    MAX_TASKS,
    MAX_TIMES,
    ForecastBreach,
    ForecastConflict,
    PathStep,
    suggested_changes,
)
from onbeat.rules.forecast.scene import Scene
from onbeat.rules.forecast.wording import instant, named, spoken
from onbeat.rules.schedule.cron.zone import SECOND, to_datetime

# From this chance on, a summary says that the deadline will be missed, rather than that it may be.
LIKELY = 0.8


def by_task(misses: Iterable[Miss]) -> list[list[Miss]]:
    """Each task's misses, earliest first, with the task whose deadline comes first at the front."""
    ordered = sorted(misses, key=lambda miss: (miss.task, miss.deadline, miss.as_of))
    return sorted((list(own) for _, own in groupby(ordered, lambda miss: miss.task)), key=lambda own: own[0].deadline)


def deadline_conflicts(scene: Scene, groups: Sequence[Sequence[Miss]], effort: int) -> Iterator[ForecastConflict]:
    """`effort` is about how many runs may be played again in all, to check suggestions."""
    cost = 4 * (len(scene.ongoing) + sum(1 + len(firings) for firings in scene.firings.values()))
    for number, misses in enumerate(groups):
        yield _conflict(scene, misses, remedy_for_miss(scene, misses[0], check=number * cost <= effort))


def at_risk(
    scene: Scene, tenant: str, miss: Miss, chance: float, remedy: Remedy, labels: Mapping[str, str]
) -> dict[str, JsonValue]:
    """The detail of the event. Its schema is in events/schemas."""
    shown = _conflict(scene, [miss], remedy).model_dump(mode="json")
    return {
        "tenant": tenant,
        "task": miss.task,
        "labels": dict(labels),
        "run_id": miss.run.id if miss.run and miss.run.profile.name == miss.task else None,
        "deadline": shown["at"],
        "chance": round(chance, 2),
        "summary": _summary(scene, miss, "will" if chance >= LIKELY else "may"),
        **{name: shown[name] for name in ("as_of", "expected_finish", "path", "suggestion", "changes", "checked")},
    }


def steps_of(path: Sequence[Predicted]) -> list[PathStep]:
    return [
        PathStep(
            task=run.profile.name,
            run_id=run.id,
            fire_at=to_datetime(run.due),
            start=to_datetime(run.start) if run.start else None,
            end=to_datetime(run.end) if run.start and run.end else None,
            waits_for=run.waits_for,
            behind=list(dict.fromkeys(run.jams[-1].holders)) if run.jams else [],
            wait_seconds=run.wait / SECOND,
            duration_seconds=_length(run) / SECOND,
        )
        for run in path
    ]


def _conflict(scene: Scene, misses: Sequence[Miss], remedy: Remedy) -> ForecastConflict:
    first = misses[0]
    steps = [PathStep(task=first.stall.task, run_id=first.stall.run_id)] if first.stall else steps_of(first.path)
    tasks = list(dict.fromkeys((*(step.task for step in steps), first.task)))
    again = f"; it happens {len(misses)} times" if len(misses) > 1 else ""
    deadline = to_datetime(first.deadline)
    return ForecastConflict(
        kind="deadline",
        pool=first.task,
        tasks=tasks[-MAX_TASKS:],
        waiting=[first.task],
        task_count=len(tasks),
        at=deadline,
        count=len(misses),
        times=[to_datetime(miss.deadline) for miss in misses[:MAX_TIMES]],
        runs=len(misses),
        lost_runs=0,
        longest_wait_seconds=max(step.wait_seconds for step in steps),
        breaches=[ForecastBreach(task=first.task, breach=first.breach, runs=len(misses), at=deadline)],
        summary=_summary(scene, first, "would") + again,
        suggestion=remedy.suggestion,
        changes=suggested_changes(remedy),
        checked=remedy.checked,
        as_of=to_datetime(first.as_of),
        expected_finish=to_datetime(first.expected_finish) if first.expected_finish else None,
        path=steps,
    )


def _summary(scene: Scene, miss: Miss, modal: str) -> str:
    profile, path = scene.profiles[miss.task], miss.path
    by_clock = profile.finish_by is not None and miss.deadline == profile.deadline_for(miss.as_of)
    what = (
        f"{format_clock(profile.finish_by)} {profile.zone_name}" if by_clock and profile.finish_by is not None else ""
    )
    text = f"`{miss.task}` {modal} miss {what or 'sla.finish_within'} for {instant(miss.as_of)}"
    if miss.stall:
        return f"{text}, because `{miss.stall.task}` {'has failed' if miss.stall.state == 'failed' else 'was missed'}"
    if miss.expected_finish is None:
        return f"{text}, because {_wait(path[-1])}, and then gives up"
    path = path if by_clock else path[-1:]
    longest, waiter = max(path, key=_length), max(path, key=lambda run: run.wait * bool(run.waits_for))
    causes = [_wait(waiter)] if waiter.waits_for and waiter.wait >= SECOND else []
    causes.append(f"`{longest.profile.name}` takes {spoken(_length(longest))}")
    late = spoken(miss.expected_finish - miss.deadline)
    return f"{text} by {late}, ending at {instant(miss.expected_finish)}: {', and '.join(causes)}"


def _wait(run: Predicted) -> str:
    text = f"`{run.profile.name}` waits {spoken(run.wait)}"
    if run.held_by:
        return f"{text} for maintenance"
    if not run.jams:
        return text
    if split_pool_name(run.jams[-1].pool).kind == "turn":
        return f"{text} for its own earlier run"
    holders = list(dict.fromkeys(run.jams[-1].holders))
    return f"{text} for {shown(run.jams[-1].pool)}" + (f" behind {named(holders)}" if holders else "")


def _length(run: Predicted) -> int:
    return run.end - run.start if run.start and run.end else 0
