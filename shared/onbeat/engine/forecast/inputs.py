"""Reads a forecast's inputs: tasks, their measured durations, and the runs that are in progress."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import LAST, PAGE, Reader, batches
from onbeat.engine.core.task_stats import stats_of_each
from onbeat.engine.events.followers import Followers
from onbeat.engine.runs import quota_stripes
from onbeat.model.errors import Damaged
from onbeat.model.event import MAX_CHAIN
from onbeat.model.names import KEY_MARK
from onbeat.model.pipeline import JoinState
from onbeat.model.pool import Pool, Throttle, whole_name
from onbeat.model.record import Key, stamp
from onbeat.model.run import Run, instant_in, is_slot, joining_list, later_list, run_lists, run_partition
from onbeat.model.task import INTERNAL_PREFIX, PLAN_QUEUE, Cursor, StoredTask
from onbeat.model.tenant import TaskCount
from onbeat.model.throttle import NamedThrottle
from onbeat.ports.store import Span
from onbeat.rules.forecast.profile import Profile, profile_of
from onbeat.rules.forecast.scene import Arrived, Ongoing, Scene
from onbeat.rules.keys import keyed_mutex
from onbeat.rules.schedule.cron.zone import MINUTE, NEVER, to_datetime, to_millis

# This many runs of each state are read, oldest first.
MAX_OPEN_RUNS = 20_000
# The same for delayed runs that have no timer yet, soonest first.
MAX_DELAYED_RUNS = 10_000


def profiles_of(engine: Engine, tasks: Iterable[StoredTask]) -> dict[str, Profile]:
    """Returns the tasks' profiles by name. An unreadable task is left out, because pre-flight will pause it."""
    profiles = {}
    for batch in batches(tasks, PAGE):
        reader = Reader(engine.store)
        known = stats_of_each(reader, [(task.tenant, task.name) for task in batch])
        learned = {stats.task: stats.durations for stats in known}
        shared = {
            task.name: NamedThrottle.key_of(task.tenant, name)
            for task in batch
            if isinstance(name := task.document.get("throttle"), str)
        }
        rates = {each.key: each.rate for each in reader.many(NamedThrottle, set(shared.values()))}
        for task in batch:
            try:
                rate = rates.get(shared[task.name]) if task.name in shared else None
                profiles[task.name] = profile_of(task, learned.get(task.name, ()), rate)
            except Damaged as error:
                log("forecast.unreadable", logging.WARNING, tenant=task.tenant, task=task.name, error=str(error))
    return profiles


def task_count(reader: Reader, tenant: str) -> int:
    """Returns the number of tasks that the tenant has registered."""
    return (reader.get(TaskCount, TaskCount.key_of(tenant)) or TaskCount(tenant=tenant)).tasks


def open_runs(
    engine: Engine, tenant: str, only: Collection[str] | None = None, most: int = MAX_OPEN_RUNS, *, joining: bool = True
) -> list[Run]:
    """Returns the runs that are not final. `only` limits them to these tasks, and `joining` takes in open joins.

    A task's coming slots are known from its timetable, so only the first of those that are planned is read.
    """
    lists = [
        name for name in run_lists(tenant, "running", "waiting", "retrying") if joining or name != joining_list(tenant)
    ]
    keys = list(dict.fromkeys(entry.key for name in lists for entry in engine.store.listed(name, limit=most)))
    ahead = stamp(engine.clock.now() + timedelta(seconds=1))
    first_ahead = {key.partition: key for key in reversed(keys) if key.sort > ahead and is_slot(key.sort)}
    keys = [key for key in keys if key.sort <= ahead or not is_slot(key.sort) or first_ahead[key.partition] == key]
    return _read(engine, tenant, keys, only)


def delayed_runs(
    engine: Engine,
    tenant: str,
    until: datetime,
    only: Collection[str] | None = None,
    most: int = MAX_DELAYED_RUNS,
    *,
    since: datetime | None = None,
) -> list[Run]:
    """Returns the soonest delayed runs that are due by `until`, of those that `open_runs` leaves out."""
    listed = engine.store.listed(
        later_list(tenant), Span(stamp(since) if since else None, stamp(until) + LAST), limit=most
    )
    return [run for run in _read(engine, tenant, [entry.key for entry in listed], only) if run.is_later]


def _read(engine: Engine, tenant: str, keys: list[Key], only: Collection[str] | None) -> list[Run]:
    if only is not None and keys:
        partitions = {run_partition(tenant, name) for name in only}
        keys = [key for key in keys if key.partition in partitions]
    runs = (run for batch in batches(keys, PAGE) for run in Reader(engine.store).many(Run, batch))
    return [run for run in runs if not run.final and not run.internal]


def tasks_due(engine: Engine, until: datetime, most: int) -> dict[str, list[str]]:
    """Returns, by tenant, up to `most` tasks whose next unplanned slot fires by `until`, soonest first."""
    names: dict[str, list[str]] = defaultdict(list)
    for key in engine.store.due(PLAN_QUEUE, until):
        tenant, task = Cursor.names_in(key)
        if len(names[tenant]) < most and not task.startswith(INTERNAL_PREFIX):
            names[tenant].append(task)
    return names


def with_followers(engine: Engine, tenant: str, names: Iterable[str]) -> list[StoredTask]:
    """Returns these tasks, and all that run `after` them, down to the end of each chain."""
    found = dict.fromkeys(names)
    followers, newest = Followers(engine, tenant), list(found)
    for _ in range(MAX_CHAIN):
        newest = [name for parent in newest for name in followers.of(parent) if name not in found]
        found |= dict.fromkeys(newest)
    keys = (StoredTask.key_of(tenant, name) for name in found)
    return [task for batch in batches(keys, PAGE) for task in Reader(engine.store).many(StoredTask, batch)]


def under_way(engine: Engine, tenant: str, scene: Scene, runs: Sequence[Run]) -> Scene:
    """Returns the scene with these runs added as in progress."""
    # A run goes on holding its pools after its task is deleted.
    gone = {run.task: Profile(run.task) for run in runs if run.lease and run.task not in scene.profiles}
    profiles = {**scene.profiles, **gone}
    found = (_ongoing(run, profiles, scene) for run in runs if run.task in profiles)
    ongoing = [run for run in found if run]
    # The starts so far matter only to a run that may start before the minute ends.
    minute_ends = scene.now // MINUTE * MINUTE + MINUTE
    soon = bool(ongoing) or any(slot < minute_ends for own in scene.firings.values() for slot, _ in own[:1])
    limited = scene.limits.runs_per_minute is not None and soon
    return replace(
        scene,
        profiles=profiles,
        firings={**scene.firings, **{name: [] for name in gone}},
        ongoing=ongoing,
        arrived=_arrived(engine, tenant, scene, runs),
        recent=_recent_starts(engine, tenant, profiles, runs),
        starts=_starts_this_minute(engine, tenant) if limited else 0,
    )


def _ongoing(run: Run, profiles: Mapping[str, Profile], scene: Scene) -> Ongoing | None:
    fire_at, pause = to_millis(run.fire_at), profiles[run.task].pause
    if run.state == "scheduled" and run.slot and (fire_at > scene.now or fire_at in pause):
        # The forecast gets this run from the task's timetable, if the slot is still in it.
        return None
    if run.shard and not run.lease:
        # A shard's parent decides when the shard may start.
        return None
    origin, has_turn = to_millis(run.as_of), run.has_turn and not run.shard
    known = Ongoing(run.task, "waiting", origin, fire_at, fire_at, None, has_turn, bool(run.attempt), (), run.chain)
    known = known._replace(id=run.id, excused=run.step_of is not None or run.triggered_by == "backfill")
    # A follower without `key` shows its parent's key, but takes its turns as a run with none does.
    known = known._replace(key=run.key_value if run.turn_key else None, delayed=run.pending_delay is not None)
    if run.awaits_parents or (run.state == "scheduled" and run.slot and profiles[run.task].join):
        # Without a slot, the prediction makes it when its last parent ends.
        return known._replace(state="joining") if run.slot and profiles[run.task].join else None
    if run.lease:
        since, until = to_millis(run.attempts[-1].started_at), to_millis(run.lease.timeout_at)
        written = {keyed_mutex(name, run.key_value): name for name in profiles[run.task].demands if KEY_MARK in name}
        holds = tuple(written.get(name, name) for name in map(whole_name, run.lease.pools))
        fanned_out = run.open_fan_out is not None
        return known._replace(state="running", since=since, until=until, holds=holds, fanned_out=fanned_out)
    ready_at = max(to_millis(run.next_attempt_at or run.fire_at), scene.now)
    if ready_at in pause and not run.forced:
        ready_at = pause.stop
    if ready_at >= scene.edge:
        return None
    last_chance = run.wait.until if run.wait else run.start_before
    gives_up_at = to_millis(last_chance) if last_chance else None
    known = known._replace(ranked_at=to_millis(instant_in(run.wait.rank))) if run.wait and run.wait.counted else known
    return known._replace(state="coming" if run.state == "scheduled" else "waiting", since=ready_at, until=gives_up_at)


def _arrived(engine: Engine, tenant: str, scene: Scene, runs: Sequence[Run]) -> dict[tuple[str, int], Arrived]:
    """Reads the joins that the runs in progress will come to, and those of the present period."""
    if not (joining := [each for each in scene.profiles.values() if each.join and each.join.per != "key"]):
        return {}
    instants: dict[str, set[int]] = defaultdict(set)
    for run in runs:
        instants[run.task].add(to_millis(run.as_of))
    groups = {}
    for profile in joining:
        per = profile.join and profile.join.per
        coming = {as_of for name in scene.above([profile.name]) for as_of in instants.get(name, ())}
        for group in map(profile.group_of, coming if per == "slot" else {*coming, scene.now}):
            groups[JoinState.key_of(tenant, profile.name, f"{per}#{stamp(to_datetime(group))}")] = group
    waiting = {run.id: to_millis(run.join.until) for run in runs if run.join and run.join.until}
    arrived = {}
    for state in Reader(engine.store).many(JoinState, groups):
        ends = {name: end for name in state.parents if (end := state.success_of(name))}
        origin = min((to_millis(end.as_of) for end in ends.values()), default=NEVER)
        arrived[state.task, groups[state.key]] = Arrived(frozenset(ends), origin, waiting.get(state.run_id or ""))
    return arrived


def _recent_starts(
    engine: Engine, tenant: str, profiles: Mapping[str, Profile], runs: Sequence[Run]
) -> dict[tuple[str, str | None], list[tuple[int, int]]]:
    """Reads the shared throttles, and those of the keys that wait for theirs."""
    places: dict[str, tuple[str, str | None]] = {
        p.pool: (p.pool, None) for each in profiles.values() if (p := each.throttle)
    }
    for run in runs:
        if (
            run.wait
            and run.wait.blocker.kind == "throttle"
            and run.task in profiles
            and (pace := profiles[run.task].throttle)
        ):
            places.setdefault(run.wait.pools[-1], (pace.pool, run.key_value))
    found, now = Reader(engine.store).many(Pool, (Pool.key_of(tenant, name) for name in places)), engine.clock.now()
    return {
        places[pool.name]: [(to_millis(at), starts) for at, starts in pool.frees(now)]
        for pool in found
        if isinstance(pool, Throttle)
    }


def _starts_this_minute(engine: Engine, tenant: str) -> int:
    now = engine.clock.now()
    return quota_stripes.rate_quota(Reader(engine.store), tenant, now).starts
