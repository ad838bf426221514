"""A tenant's forecast: what will run, which runs will conflict, and what changes would resolve the conflicts."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.task_queries import every_task
from onbeat.engine.forecast import inputs
from onbeat.engine.forecast.stalls import stalled
from onbeat.engine.tenants.tenants import read_flags, require_tenant
from onbeat.model.errors import Invalid
from onbeat.model.maintenance import Window
from onbeat.model.run import Run
from onbeat.model.task import StoredTask
from onbeat.rules.forecast.conflicts import Conflict, find_conflicts
from onbeat.rules.forecast.maintenance import Displaced, displaced, holding
from onbeat.rules.forecast.miss_report import by_task, deadline_conflicts
from onbeat.rules.forecast.misses import late_for_finish_by, too_slow
from onbeat.rules.forecast.queues import Predicted
from onbeat.rules.forecast.remedies import find_remedies
from onbeat.rules.forecast.report import ForecastConflict, report
from onbeat.rules.forecast.scene import Allowance, Scene, set_scene
from onbeat.rules.forecast.simulation import Prediction, predict
from onbeat.rules.forecast.wording import instant, named
from onbeat.rules.schedule.cron.zone import to_millis

MAX_HOURS = 168
MAX_TASKS = 25_000
MAX_CONFLICTS = 100
ALLOWANCE = Allowance(runs=300_000, rapid_runs=100_000)
# Checking single suggestions may simulate `EFFORT` runs less the forecast's own, and at least `LEAST_EFFORT`.
EFFORT = 150_000
LEAST_EFFORT = 20_000
# A window's forecast takes in this long on each side, for the runs that would reach into it and those that queue after.
AROUND_WINDOW = timedelta(hours=12)


class Forecast(NamedTuple):
    """The predicted runs of a period, with the worst conflicts and notes on the forecast's limits."""

    scene: Scene
    prediction: Prediction
    # The names of the tasks that were asked about, in order.
    chosen: list[str]
    conflicts: list[ForecastConflict]
    conflict_count: int
    notes: list[str]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses garbage collection, because each full collection would stall every thread.

    A forecast makes many small objects and few cycles.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_collector_paused()
def forecast(engine: Engine, tenant: str, length: timedelta, wanted: Callable[[StoredTask], bool]) -> Forecast:
    """Forecasts the coming `length` of time. Every task is simulated, and `wanted` chooses which are reported."""
    chosen = set()

    def note(task: StoredTask) -> None:
        if wanted(task):
            chosen.add(task.name)

    scene, delayed = _whole_scene(engine, tenant, engine.clock.now(), length, note)
    prediction = predict(scene)
    conflicts = [found for found in find_conflicts(prediction, scene.until) if not chosen.isdisjoint(found.tasks)]
    shown = worst(conflicts, MAX_CONFLICTS)
    effort = max(EFFORT - sum(map(len, prediction.values())), LEAST_EFFORT)
    reports = list(map(report, shown, find_remedies(scene, prediction, shown, effort)))
    late = (
        *stalled(engine, tenant, scene, prediction),
        *late_for_finish_by(scene, prediction),
        *too_slow(scene, prediction),
    )
    missed = [own for own in by_task(late) if not chosen.isdisjoint(scene.above([own[0].task]))]
    reports = merged(reports, deadline_conflicts(scene, missed[:MAX_CONFLICTS], effort))
    names = sorted(chosen & scene.profiles.keys())
    notes = list(_notes(scene, names))
    if len(delayed) >= inputs.MAX_DELAYED_RUNS:
        end = instant(to_millis(delayed[-1].fire_at))
        notes.append(
            f"Delayed runs are too many to follow. Those after the first {len(delayed)}, from {end}, are left out."
        )
    if "dispatch" in read_flags(engine).off:
        notes.append("The flag dispatch is off, so no run starts. The forecast is for when it is on.")
    return Forecast(scene, prediction, names, reports, len(conflicts) + len(missed), notes)


class Displacement(NamedTuple):
    runs: list[Displaced]
    notes: list[str]


@_collector_paused()
def displacement(engine: Engine, tenant: str, window: Window) -> Displacement:
    """Forecasts the time around a maintenance window with and without it, and returns the runs that fare worse."""
    since = max(engine.clock.now(), window.start - AROUND_WINDOW)
    until, notes = min(window.end + AROUND_WINDOW, since + timedelta(hours=MAX_HOURS)), []
    while True:
        try:
            scene, _ = _whole_scene(engine, tenant, since, until - since, lambda _: None)
            break
        except Invalid:
            if until - since < timedelta(minutes=2):
                return Displacement([], ["The tenant has too many runs to forecast what the window displaces."])
            since = min(max(since, window.start - (until - since) / 8), until)
            until -= (until - since) / 2
    if until < window.end + AROUND_WINDOW:
        notes.append(f"Only the runs that are due by {instant(to_millis(until))} are forecast.")
    if scene.cut_short:
        notes.append(f"Runs of {named(scene.cut_short)} are too many to follow, and the later ones are left out.")
    others = [each for each in scene.windows if each.id != window.id]
    without, within = (predict(replace(scene, windows=windows)) for windows in (others, [*others, window]))
    held = [
        each for each in scene.profiles.values() if holding([window], Predicted(each, 0, 0), to_millis(window.start))
    ]
    if unforeseen := [each.name for each in held if not scene.root_of(each.name)]:
        notes.append(f"It also holds runs of {named(unforeseen)}, which no schedule predicts.")
    if not held and not any(run.held_by == window.gate for runs in within.values() for run in runs):
        notes.append(f"No task that the forecast knows of would be held by maintenance of {window.shown}.")
    return Displacement(displaced(without, within, scene.until), notes)


def _whole_scene(
    engine: Engine, tenant: str, since: datetime, length: timedelta, note: Callable[[StoredTask], None]
) -> tuple[Scene, list[Run]]:
    """Returns a scene of all the tenant's tasks, each of which is shown to `note`, and its delayed runs."""
    reader, ahead = Reader(engine.store), since > engine.clock.now()
    found = require_tenant(reader, tenant)
    delayed = inputs.delayed_runs(engine, tenant, since + length, since=since if ahead else None)
    runs = delayed if ahead else [*inputs.open_runs(engine, tenant), *delayed]

    def noted(tasks: Iterable[StoredTask]) -> Iterator[StoredTask]:
        for task in tasks:
            note(task)
            yield task

    if inputs.task_count(reader, tenant) <= MAX_TASKS:
        tasks, edge = every_task(engine, tenant), None
    else:
        edge = since + length + length / 12
        tasks = iter(_due_by(engine, tenant, edge, runs))
    profiles, span = inputs.profiles_of(engine, noted(tasks)), range(to_millis(since), to_millis(since + length))
    scene = set_scene(tenant, found.limits, profiles, span, ALLOWANCE, to_millis(edge) if edge else None)
    return inputs.under_way(engine, tenant, replace(scene, windows=found.maintenance), runs), delayed


def worst(conflicts: Sequence[Conflict], most: int) -> list[Conflict]:
    """Returns the `most` worst conflicts, ranked by runs lost and then by longest wait. They stay in order of time."""
    kept = set(sorted(conflicts, key=lambda conflict: (-conflict.dropped, -conflict.longest_wait))[:most])
    return [conflict for conflict in conflicts if conflict in kept]


def merged(waits: Sequence[ForecastConflict], deadlines: Iterable[ForecastConflict]) -> list[ForecastConflict]:
    """Returns up to `MAX_CONFLICTS` of both kinds, in order of time. Missed deadlines are kept before waits."""
    kept = list(deadlines)
    worst_first = sorted(waits, key=lambda each: (-each.lost_runs, -each.longest_wait_seconds))
    left_out = {id(each) for each in worst_first[MAX_CONFLICTS - len(kept) :]}
    return sorted((*(each for each in waits if id(each) not in left_out), *kept), key=lambda each: each.at)


def _due_by(engine: Engine, tenant: str, edge: datetime, runs: Sequence[Run]) -> list[StoredTask]:
    names = inputs.tasks_due(engine, edge, MAX_TASKS + 1).get(tenant, [])
    if len(names) > MAX_TASKS:
        raise Invalid("hours", f"would cover more than {MAX_TASKS} tasks, which is the limit; ask for fewer")
    return inputs.with_followers(engine, tenant, [*names, *(run.task for run in runs)])


def _notes(scene: Scene, names: Sequence[str]) -> Iterator[str]:
    if scene.cut_short:
        end = min((scene.firings[name] or [(scene.now, 0)])[-1][0] for name in scene.cut_short)
        yield f"Runs of {named(scene.cut_short)} are too many to follow, and are left out after {instant(end)}."
    profiles = [scene.profiles[name] for name in names]
    sharing = [profile for profile in profiles if profile.demands or profile.throttle]
    timed = [p for p in profiles if p.demands or p.name in scene.bound_by_deadlines]
    if unknown := [p.name for p in timed if p.duration.basis == "assumed" and scene.root_of(p.name)]:
        yield f"With no history or expected_duration, runs of {named(unknown)} are taken to last 1 second."
    if unforeseen := [profile.name for profile in sharing if not scene.root_of(profile.name)]:
        yield f"Runs of {named(unforeseen)} take a mutex, pool or throttle, but no schedule here predicts them."
    known = [profile for profile in profiles if profile.duration.basis != "assumed"]
    if too_long := [profile.name for profile in known if profile.duration.usual > profile.timeout]:
        yield f"Runs of {named(too_long)} are expected to outlast their timeout. The forecast lets them finish."
    if too_slow := [p.name for p in known if p.finish_within and p.duration.usual > p.finish_within]:
        yield f"Runs of {named(too_slow)} are expected to outlast sla.finish_within, even when they do not wait."
