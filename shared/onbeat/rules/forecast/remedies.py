"""Finds each conflict's suggestion, and checks it by predicting again with the change made."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import Literal, NamedTuple

from onbeat.model.pool import CONCURRENCY_QUOTA, RATE_QUOTA, split_pool_name
from onbeat.model.task import MAX_POOL_UNITS
from onbeat.rules.forecast.bookings import Booking, Bookings, Usage
from onbeat.rules.forecast.conflicts import Conflict, kind_of, shown
from onbeat.rules.forecast.links import Links
from onbeat.rules.forecast.picture import Level
from onbeat.rules.forecast.proposals import Proposal, Proposer, TaskPatch
from onbeat.rules.forecast.scene import Scene
from onbeat.rules.forecast.simulation import Prediction, predict
from onbeat.rules.forecast.wording import instant, named
from onbeat.rules.runs.queueing import quota_demands, shared_capacity
from onbeat.rules.schedule.cron.zone import MINUTE, NEVER

MAX_TRIES = 4
# How many more bookings the search for shifts may look at, for each conflict.
SEARCH_EFFORT = 2000
# Up to this many runs, a tenant's quotas are taken into the search for a shift.
MAX_RUNS_BOOKED_IN_QUOTAS = 20_000
# A quota that is at least this full could be used up by moving a task.
TIGHT_QUOTA = 0.5

# With that change alone; or, where that would take too long, with all the suggestions made at once.
Checked = Literal["alone", "together"] | None


class Remedy(NamedTuple):
    suggestion: str
    changes: Sequence[TaskPatch]
    checked: Checked


def find_remedies(
    scene: Scene, prediction: Prediction, conflicts: Sequence[Conflict], effort: int, preferred: Collection[str] = ()
) -> list[Remedy]:
    """`effort` is how many runs may be played again for single checks. One check of all the rest comes on top."""
    if not conflicts:
        return []
    checker = _Checker(scene, prediction, effort)
    proposer = Proposer(
        scene, Bookings(scene, prediction, checker.booked), preferred, effort + SEARCH_EFFORT * len(conflicts)
    )
    by_conflict: dict[Conflict, tuple[Proposal, Remedy | None]] = {}
    for conflict in sorted(conflicts, key=lambda conflict: conflict.kind == "overlap"):
        # A run may overlap the next only because it waits, and then what clears the wait clears both.
        causes = [other for other in by_conflict if conflict.kind == "overlap" and conflict.tasks[0] in other.stopped]
        by_conflict[conflict] = _find(conflict, proposer, checker, [by_conflict[other][0] for other in causes])
    found = [by_conflict[conflict] for conflict in conflicts]
    if all(remedy for _, remedy in found):
        return [remedy for _, remedy in found if remedy]
    names = checker.bearing_on(name for conflict in conflicts for name in conflict.tasks)
    again = checker.replay([proposal for proposal, _ in found], names)
    return [
        remedy or remedy_from(scene, proposal, again, "together" if checker.is_gone(conflict, again) else None)
        for conflict, (proposal, remedy) in zip(conflicts, found, strict=True)
    ]


def _find(
    conflict: Conflict, proposer: Proposer, checker: "_Checker", likely: Sequence[Proposal]
) -> tuple[Proposal, Remedy | None]:
    """The remedy is None if the proposal has yet to be checked."""
    scene, names = proposer.scene, checker.bearing_on(conflict.tasks)
    if checker.is_passing(conflict, names):
        return Proposal(text := _passing(scene, conflict)), Remedy(text, (), "alone")
    for proposal in likely[:MAX_TRIES]:
        if checker.afford(names) and checker.is_gone(conflict, again := checker.replay([proposal], names)):
            return proposal, remedy_from(scene, proposal, again, "alone")
    for proposal in islice(proposer.proposals(conflict), MAX_TRIES):
        if not checker.afford(names):
            proposer.accept(proposal)
            return proposal, None
        again = checker.replay([proposal], names)
        if checker.is_gone(conflict, again) and checker.is_harmless(proposal, again):
            proposer.accept(proposal)
            return proposal, remedy_from(scene, proposal, again, "alone")
    proposal = proposer.last_resort(conflict)
    if not checker.afford(names):
        return proposal, None
    again = checker.replay([proposal], names)
    return proposal, remedy_from(scene, proposal, again, "alone" if checker.is_gone(conflict, again) else None)


class _Checker:
    def __init__(self, scene: Scene, prediction: Prediction, effort: int) -> None:
        self._scene, self._prediction, self._effort = scene, prediction, effort
        self._waits = _waits_in(prediction, prediction)
        self._runs = self._size(scene.profiles)
        used_up = {pool for _, pool in self._waits}
        small = self._runs <= MAX_RUNS_BOOKED_IN_QUOTAS
        # The quotas that the search for a shift keeps clear of.
        self.booked = {q: 1 for q in quota_demands(scene.limits) if small and (q in used_up or self._is_tight(q))}
        self._at_quota = {name for name, pool in self._waits if kind_of(pool) == "quota"}
        self._links = Links(scene.profiles)

    def afford(self, names: Collection[str]) -> bool:
        cost = self._runs if len(names) == len(self._scene.profiles) else self._size(names)
        if cost > self._effort:
            return False
        self._effort -= cost
        return True

    def bearing_on(self, tasks: Iterable[str]) -> Collection[str]:
        """The tasks that a check must take in. A quota that is used up links them all, unless the search avoids it."""
        if self._at_quota and not self.booked:
            return self._scene.profiles
        linked = self._links.around(tasks)
        return linked if self._at_quota.isdisjoint(linked) else self._scene.profiles

    def replay(self, proposals: Sequence[Proposal], names: Collection[str]) -> Prediction:
        scene = self._scene.only(names).edited(profile for proposal in proposals for profile in proposal.edits)
        unbounded = frozenset(proposal.grows for proposal in proposals if proposal.grows)
        # A change of schedule does nothing for runs that wait already, so it is judged without them.
        ongoing = [run for run in scene.ongoing if unbounded or run.state == "running"]
        return predict(replace(scene, unbounded=unbounded, ongoing=ongoing))

    def is_passing(self, conflict: Conflict, names: Collection[str]) -> bool:
        """Whether it is due only to the runs that are now in progress."""
        busy = {run.task for run in self._scene.ongoing}
        if conflict.kind in ("pool", "quota", "throttle") or busy.isdisjoint(conflict.tasks) or not self.afford(names):
            return False
        return self.is_gone(conflict, predict(replace(self._scene.only(names), ongoing=())))

    def is_gone(self, conflict: Conflict, again: Prediction) -> bool:
        waits = _waits_in(again, conflict.tasks)
        return not any(
            (name, conflict.pool) in waits and (name in conflict.stopped or (name, conflict.pool) not in self._waits)
            for name in conflict.tasks
        )

    def is_harmless(self, proposal: Proposal, again: Prediction) -> bool:
        """The changed tasks wait for nothing, and no other task waits for a pool that it did not wait for before."""
        edited = {profile.name for profile in proposal.edits}
        return all(wait in self._waits and wait[0] not in edited for wait in _waits_in(again, again))

    def _size(self, names: Iterable[str]) -> int:
        return sum(len(self._prediction[name]) + 1 for name in names)

    def _is_tight(self, quota: str) -> bool:
        size = shared_capacity(quota, self._scene.limits)
        return self._runs >= size and _peak(self._prediction, quota) >= size * TIGHT_QUOTA


def _waits_in(prediction: Prediction, names: Iterable[str]) -> set[tuple[str, str]]:
    return {(name, jam.pool) for name in names for run in prediction[name] for jam in run.jams}


def _peak(prediction: Prediction, pool: str) -> int:
    everyone = split_pool_name(pool)[0] == "quota"
    users = (runs for runs in prediction.values() if runs and (everyone or pool in runs[0].profile.demands))
    started = [run for runs in users for run in runs if run.start]
    if pool == RATE_QUOTA:
        return max(Counter((run.start or 0) // MINUTE for run in started).values(), default=0)
    starts, ends = [run.start or 0 for run in started], [run.end or 0 for run in started]
    if everyone:
        return Level(starts, ends).peak(0, NEVER)
    units = (run.profile.demands[pool] for run in started)
    return max(Usage(map(Booking, repeat(pool), starts, ends, units)).levels)


def remedy_from(scene: Scene, proposal: Proposal, again: Prediction, checked: Checked) -> Remedy:
    if proposal.grows is None:
        return Remedy(proposal.text, proposal.changes, checked)
    kind, name = split_pool_name(proposal.grows)
    if kind == "throttle":
        return Remedy(_for_throttle(again, proposal.grows), (), checked)
    size = int(shared_capacity(proposal.grows, scene.limits))
    needed = max(_peak(again, proposal.grows), size + 1)
    if kind == "pool" and needed > MAX_POOL_UNITS:
        return Remedy(f"split pool {name}: it needs {needed} units, and a pool has at most {MAX_POOL_UNITS}", (), None)
    if kind == "pool":
        text = f"enlarge pool {name} from {size} to {needed} units"
        return Remedy(text, [TaskPatch(None, {"pools": {name: needed}})], checked)
    if proposal.grows == CONCURRENCY_QUOTA and needed > MAX_POOL_UNITS:
        text = f"lift the tenant's {name}, since {needed} runs need it at once"
        return Remedy(text, [TaskPatch(None, {name: None})], checked)
    return Remedy(f"raise the tenant's {name} from {size} to {needed}", [TaskPatch(None, {name: needed})], checked)


def _for_throttle(unthrottled: Prediction, pool: str) -> str:
    """A throttle is there to protect what it calls, so raising it is never offered as a change to apply."""
    windows: dict[str | None, list[Booking]] = defaultdict(list)
    limit = 0
    for run in (run for runs in unthrottled.values() for run in runs):
        if run.start and (pace := run.profile.throttle) and pace.pool == pool:
            windows[run.key if pace.by_key else None].append(Booking(pool, run.start, run.start + pace.length, 1))
            limit = pace.limit
    needed = max((max(Usage(each).levels) for each in windows.values()), default=0)
    raising = f"raise {shown(pool)} from {limit} to {max(needed, limit + 1)}"
    return f"accept the wait, spread the runs out, or if the target can take it, {raising}"


def _passing(scene: Scene, conflict: Conflict) -> str:
    busy = {run.task for run in scene.ongoing}
    over = max(run.start or run.end or run.due for run in conflict.runs)
    return (
        f"wait for it to clear at about {instant(over)}, or cancel the runs of "
        f"{named([name for name in conflict.tasks if name in busy])} now in progress: the schedules do not collide"
    )
