"""A scene of some tasks and of all that can delay them, and from it, when unfinished runs are expected to finish."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.task_queries import every_task
from onbeat.engine.forecast import inputs, neighbours
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.run import Run
from onbeat.model.task import StoredTask
from onbeat.model.tenant import Limits
from onbeat.rules.forecast.profile import Profile
from onbeat.rules.forecast.queues import Predicted
from onbeat.rules.forecast.scene import Allowance, Scene, TooManyRuns, set_scene
from onbeat.rules.forecast.simulation import Prediction, predict
from onbeat.rules.schedule.cron.zone import to_datetime, to_millis

MAX_TASKS = 2000
MAX_OPEN_RUNS = 2000
ALLOWANCE = Allowance(runs=30_000, rapid_runs=5000)
# How far the runs that have yet to come due are taken into account for a run that is waiting.
AHEAD = timedelta(hours=12)


def scene_around(engine: Engine, tenant: str, names: Collection[str], until: datetime) -> Scene:
    """Returns these tasks with those that share a pipeline, a pool or a tight quota with them, as they stand now.

    If those have too many runs, it takes their schedules into account only as far ahead as it can.
    """
    reader, now = Reader(engine.store), to_millis(engine.clock.now())
    limits, windows = (found := require_tenant(reader, tenant)).limits, found.maintenance
    own = reader.many(StoredTask, (StoredTask.key_of(tenant, name) for name in names))
    profiles = inputs.profiles_of(engine, (*own, *_others(engine, tenant, own, limits)))
    scene, length = None, max(to_millis(until) - now, 1)
    while scene is None:
        with suppress(TooManyRuns):
            scene = set_scene(tenant, limits, profiles, range(now, now + length), ALLOWANCE, now + length + length // 4)
        length //= 2
    scene = replace(scene, windows=windows)
    return inputs.under_way(engine, tenant, scene, inputs.open_runs(engine, tenant, profiles, MAX_OPEN_RUNS))


def _others(engine: Engine, tenant: str, own: list[StoredTask], limits: Limits) -> list[StoredTask]:
    count = inputs.task_count(Reader(engine.store), tenant)
    # A quota links every task, but is unlikely to be used up by fewer tasks than it has units.
    if any(
        size is not None and size < count <= MAX_TASKS for size in (limits.max_concurrent_runs, limits.runs_per_minute)
    ):
        return list(every_task(engine, tenant))
    return neighbours.neighbours(engine, tenant, own, MAX_TASKS).tasks


def expected_finishes(engine: Engine, runs: Sequence[Run], *, through_queues: bool) -> dict[str, datetime]:
    """Returns, by id, when each of one tenant's unfinished runs is expected to finish, if it is.

    A run that waits needs a forecast, which is made only with `through_queues`.
    """
    unfinished = [run for run in runs if not (run.final or run.internal)]
    if not unfinished:
        return {}
    tenant, now = unfinished[0].tenant, engine.clock.now()
    names = {run.task for run in unfinished}
    if through_queues and any(run.wait or run.awaits_parents for run in unfinished):
        scene = scene_around(engine, tenant, names, now + AHEAD)
        prediction, profiles = predict(scene), scene.profiles
    else:
        stored = Reader(engine.store).many(StoredTask, (StoredTask.key_of(tenant, name) for name in names))
        prediction, profiles = {}, inputs.profiles_of(engine, stored)
    return finishes_in(prediction, [(run, profiles[run.task]) for run in unfinished if run.task in profiles], now)


def finishes_in(prediction: Prediction, runs: Sequence[tuple[Run, Profile]], now: datetime) -> dict[str, datetime]:
    """Returns, by id, when the runs end in the prediction. One that waits for nothing need not be in it."""
    by_id = {each.id: each for name in {run.task for run, _ in runs} for each in prediction.get(name, ()) if each.id}
    ends = {}
    for run, profile in runs:
        if found := by_id.get(run.id) or (run.awaits_parents and _joined(prediction, run, profile)):
            end = found.end if found.outcome == "runs" else None
        else:
            end = None if run.wait or run.awaits_parents else _by_itself(run, profile, to_millis(now))
        if end:
            ends[run.id] = to_datetime(end)
    return ends


def _joined(prediction: Prediction, run: Run, profile: Profile) -> Predicted | None:
    group = profile.group_of(to_millis(run.as_of))
    return next(
        (each for each in prediction.get(run.task, ()) if not each.id and profile.group_of(each.origin) == group), None
    )


def _by_itself(run: Run, profile: Profile, now: int) -> int:
    if run.lease:
        began = to_millis(run.attempts[-1].started_at)
        return min(began + profile.duration.having_lasted(now - began, 0), max(to_millis(run.lease.timeout_at), now))
    return max(to_millis(run.next_attempt_at or run.fire_at), now) + profile.duration.usual
