"""Everything that one prediction starts from."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from onbeat.model.errors import Invalid
from onbeat.model.event import MAX_CHAIN
from onbeat.model.maintenance import Window
from onbeat.model.tenant import Limits
from onbeat.rules.forecast.firings import FiringMillis, Firings
from onbeat.rules.forecast.profile import Profile
from onbeat.rules.schedule.cron.zone import DAY, HOUR, MINUTE

# The prediction goes on past its end, so that a suggestion cannot clear a conflict by pushing it out of sight. It
# takes the longest of these tails that adds few runs, and otherwise a twelfth of its own length.
TAILS = (DAY, 6 * HOUR, HOUR)
MAX_TAIL_RUNS = 3000


class Ongoing(NamedTuple):
    """A run that exists already, and that no timetable will produce again."""

    task: str
    # `coming` has yet to meet its overlap policy; `waiting` has met it; `joining` is a slot that lacks a parent.
    state: Literal["coming", "waiting", "running", "joining"]
    # Its `as_of`.
    origin: int
    fire_at: int
    # When it may next be claimed, or when its attempt began.
    since: int
    # When it is missed, or times out.
    until: int | None = None
    has_turn: bool = False
    # Whether it has had an attempt, which settles its start deadline.
    begun: bool = False
    holds: tuple[str, ...] = ()
    chain: tuple[str, ...] = ()
    # Whether it is a fan-out that is waiting for its shards.
    fanned_out: bool = False
    id: str | None = None
    # Whether it is a backfill's, which has no deadline.
    excused: bool = False
    key: str | None = None
    # Whether it is a delayed run, which `max_wait` does not end.
    delayed: bool = False
    # The time that it is ranked by in queues, if it waits.
    ranked_at: int | None = None


class Arrived(NamedTuple):
    """The parents that had succeeded, for one of a task's joins, before the prediction began."""

    parents: frozenset[str]
    # The earliest of their `as_of`.
    origin: int
    # When a run that is waiting gives up, or None if there is none.
    until: int | None = None


class Allowance(NamedTuple):
    """How many runs a prediction may hold."""

    runs: int
    # Shared by the tasks that fire more than once a minute, for their runs beyond that rate.
    rapid_runs: int


class TooManyRuns(Invalid):
    def __init__(self, allowance: Allowance) -> None:
        super().__init__("hours", f"would cover more than {allowance.runs} runs, which is the limit; ask for fewer")


@dataclass(frozen=True)
class Scene:
    now: int
    # Conflicts are reported up to `until`, and runs are played up to `edge`.
    until: int
    edge: int
    limits: Limits
    profiles: Mapping[str, Profile]
    firings: Mapping[str, Sequence[FiringMillis]]
    source: Firings
    ongoing: Sequence[Ongoing] = ()
    # By task and group.
    arrived: Mapping[tuple[str, int], Arrived] = field(default_factory=dict)
    # Runs begun in this clock minute, which the rate quota has counted.
    starts: int = 0
    # By throttle and key, when each recent start stops counting, and how many then do.
    recent: Mapping[tuple[str, str | None], Sequence[tuple[int, int]]] = field(default_factory=dict)
    windows: Sequence[Window] = ()
    # The rapid tasks whose firings stop short of `until`.
    cut_short: Sequence[str] = ()
    # Pools to play as though they had no limit.
    unbounded: frozenset[str] = field(default_factory=frozenset)
    # How many standard deviations longer than usual every run takes.
    caution: float = 0.0

    @cached_property
    def followers(self) -> dict[str, list[Profile]]:
        return followers_in(self.profiles.values())

    @cached_property
    def dependants(self) -> dict[str, list[Profile]]:
        """By task, all the tasks that have it among their parents. `followers` has each under its first alone."""
        dependants = defaultdict(list)
        for profile in self.profiles.values():
            for parent in profile.parents:
                dependants[parent].append(profile)
        return dict(dependants)

    @cached_property
    def bound_by_deadlines(self) -> set[str]:
        """The tasks with a `finish_by`, and all those above them."""
        return self.above(name for name, profile in self.profiles.items() if profile.finish_by is not None)

    def above(self, names: Iterable[str]) -> set[str]:
        """These tasks, and all in the scene that they run after."""
        found, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in found and name in self.profiles:
                found.add(name)
                pending += self.profiles[name].parents
        return found

    def below(self, names: Iterable[str]) -> set[str]:
        """These tasks, and all in the scene that run after them."""
        found, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in found and name in self.profiles:
                found.add(name)
                pending += (profile.name for profile in self.dependants.get(name, ()))
        return found

    def root_of(self, name: str) -> Profile | None:
        """The timed task that starts this one, directly or down a chain."""
        profile = self.profiles.get(name)
        for _ in range(MAX_CHAIN):
            if profile is None or profile.schedule:
                return profile
            profile = self.profiles.get(profile.after or "")
        return None

    def only(self, names: Collection[str]) -> "Scene":
        profiles = {name: self.profiles[name] for name in names}
        return replace(self, profiles=profiles, ongoing=[run for run in self.ongoing if run.task in profiles])

    def edited(self, edits: Iterable[Profile]) -> "Scene":
        profiles = {profile.name: profile for profile in edits}
        firings = {name: self.firings_of(profile) for name, profile in profiles.items()}
        return replace(self, profiles={**self.profiles, **profiles}, firings={**self.firings, **firings})

    def firings_of(self, edited: Profile) -> list[FiringMillis]:
        # No edit makes a task more frequent, but a shift may bring in one slot more.
        return self.source.of(edited, self.edge, len(self.firings[edited.name]) + 2)


def followers_in(profiles: Iterable[Profile]) -> dict[str, list[Profile]]:
    followers = defaultdict(list)
    for profile in profiles:
        if profile.after:
            followers[profile.after].append(profile)
    return dict(followers)


def set_scene(
    tenant: str,
    limits: Limits,
    profiles: Mapping[str, Profile],
    span: range,
    allowance: Allowance,
    edge: int | None = None,
) -> Scene:
    """A scene with nothing in progress. Raises `TooManyRuns` as soon as the count passes the allowance."""
    now, until = span.start, span.stop
    source, followers = Firings(tenant, now, until + TAILS[0]), followers_in(profiles.values())
    steady = (until - now) // MINUTE + 1
    total, rapid = 0, {}
    for profile in profiles.values():
        count = source.count(profile, until, steady + 1)
        weight = _chain_size(followers, profile.name, MAX_CHAIN) if count else 0
        if count > steady:
            rapid[profile.name] = weight
        if (total := total + min(count, steady) * weight) > allowance.runs:
            raise TooManyRuns(allowance)
    extra = allowance.rapid_runs // (sum(rapid.values()) or 1)
    counts = {name: source.count(profiles[name], until, steady + extra + 1) for name in rapid}
    total += sum(counts.values())
    if edge is None:
        affordable = (tail for tail in TAILS if total * tail <= MAX_TAIL_RUNS * (until - now))
        edge = until + max(next(affordable, 0), min((until - now) // 12, TAILS[0]))
    most = (edge - now) // MINUTE + 1 + extra
    firings = {name: source.of(profile, edge, most) for name, profile in profiles.items()}
    cut_short = [name for name in rapid if source.count(profiles[name], until, most + 1) > most]
    return Scene(now, until, edge, limits, profiles, firings, source, cut_short=cut_short)


def _chain_size(followers: Mapping[str, list[Profile]], name: str, depth: int) -> int:
    if depth == 1 or name not in followers:
        return 1
    return 1 + sum(_chain_size(followers, follower.name, depth - 1) for follower in followers[name])
