"""Changes that might clear a conflict, the least drastic first. `remedies` finds out whether they do."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from onbeat.model.pool import split_pool_name
from onbeat.rules.forecast.bookings import Booking, Bookings
from onbeat.rules.forecast.conflicts import Conflict
from onbeat.rules.forecast.firings import FiringMillis
from onbeat.rules.forecast.profile import Profile
from onbeat.rules.forecast.retiming import Patch, retimed, shifted, thinned
from onbeat.rules.forecast.scene import Scene
from onbeat.rules.forecast.wording import listed, named, spoken
from onbeat.rules.schedule.cron.zone import DAY, HOUR, MINUTE, NEVER, SECOND

MAX_MOVED = 20
# Beyond this, making a pool larger is less trouble than moving tasks.
MAX_MOVED_FOR_POOL = 6

# Round numbers, in the order in which they are tried. Parts of a minute come last, since plain cron cannot say them.
SHIFTS = (
    *range(0, 15 * MINUTE, MINUTE),
    *range(15 * MINUTE, 12 * HOUR + 1, 5 * MINUTE),
    *range(5 * SECOND, MINUTE, 5 * SECOND),
)
INTERVALS = (
    *(seconds * SECOND for seconds in (2, 5, 10, 15, 30)),
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 15, 20, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12)),
    *(days * DAY for days in (1, 2, 7)),
)


class TaskPatch(NamedTuple):
    # None is the tenant.
    task: str | None
    # A JSON merge patch.
    patch: Patch


@dataclass
class Proposal:
    text: str
    changes: list[TaskPatch] = field(default_factory=list)
    # The changed tasks, as they would be.
    edits: list[Profile] = field(default_factory=list)
    # Where they would then run.
    bookings: dict[str, list[Booking]] = field(default_factory=dict)
    # The pool to make larger. How much larger is read from the prediction that has no limit on it.
    grows: str | None = None


class _Move(NamedTuple):
    profile: Profile
    patch: Patch
    phrase: str
    bookings: list[Booking]


@dataclass
class Proposer:
    scene: Scene
    bookings: Bookings
    # Tasks to move rather than others, such as the one being registered.
    preferred: Collection[str]
    max_work: int
    # What accepted proposals have booked, by task. Later ones keep clear of it, so that all can be applied together.
    _promised: dict[str, list[Booking]] = field(default_factory=dict)

    def proposals(self, conflict: Conflict) -> Iterator[Proposal]:
        if conflict.kind not in ("overlap", "throttle"):
            yield from self._shifts(conflict)
        if conflict.kind == "mutex":
            yield from self._in_sequence(conflict)
        if conflict.kind in ("mutex", "overlap"):
            yield from self._longer_intervals(conflict)

    def last_resort(self, conflict: Conflict) -> Proposal:
        """What removes the wait by removing the limit."""
        stopped = [self.scene.profiles[name] for name in conflict.stopped]
        if conflict.kind == "overlap":
            (profile,) = stopped
            text = f"let runs of `{profile.name}` overlap (overlap: allow, no max_concurrency), or make them shorter"
            change = TaskPatch(profile.name, {"overlap": "allow", "max_concurrency": None})
            return Proposal(text, [change], [replace(profile, overlap="allow", turns=None)])
        if conflict.kind != "mutex":
            return Proposal("", grows=conflict.pool)
        proposal = Proposal(
            f"take mutex {split_pool_name(conflict.pool)[1]} off {named(list(conflict.stopped))} if that is safe, "
            "or else accept the wait: no shift or longer interval was found that clears it"
        )
        for profile in stopped:
            demands = {pool: units for pool, units in profile.demands.items() if pool != conflict.pool}
            mutexes = [name for kind, name in map(split_pool_name, demands) if kind == "mutex"]
            proposal.changes.append(TaskPatch(profile.name, {"mutex": [*mutexes]}))
            proposal.edits.append(replace(profile, demands=demands))
        # Half of a list of changes would not clear it, so a long one is left to the text.
        return proposal if len(stopped) <= MAX_MOVED else replace(proposal, changes=[])

    def accept(self, proposal: Proposal) -> None:
        for name, made in proposal.bookings.items():
            self.bookings.add(made)
            self._promised.setdefault(name, []).extend(made)

    def _shifts(self, conflict: Conflict) -> Iterator[Proposal]:
        most = MAX_MOVED if conflict.kind == "mutex" else MAX_MOVED_FOR_POOL
        preferred = [name for name in conflict.tasks if name in self.preferred]
        choices = (preferred if len(preferred) < len(conflict.tasks) else [], conflict.stopped, conflict.holders)
        tried: list[set[Profile]] = []
        for names in (*choices, conflict.tasks):
            roots = self._roots(names) if len(names) <= 2 * most else []
            if 0 < len(roots) <= most and set(roots) not in tried:
                tried.append(set(roots))
                # The waiters go back first, on time if they can: where they are booked now, they are late.
                waiters = self._roots(conflict.stopped) if len(conflict.stopped) <= most else []
                yield from self._arranged([*(root for root in waiters if root not in roots), *roots][-most:], 0)

    def _longer_intervals(self, conflict: Conflict) -> Iterator[Proposal]:
        roots = self._roots(conflict.tasks) if len(conflict.tasks) <= MAX_MOVED else []
        shortest = min((_gap(self.scene.firings[root.name]) for root in roots), default=NEVER)
        for interval in INTERVALS:
            if interval > shortest:
                yield from self._arranged(roots, interval)

    def _in_sequence(self, conflict: Conflict) -> Iterator[Proposal]:
        """Tasks that follow the same one always come due together, wherever that one is moved."""
        first, *rest = (self.scene.profiles[name] for name in conflict.tasks)
        if (
            first.after
            and not first.join
            and 0 < len(rest) <= MAX_MOVED
            and all(other.parents == first.parents for other in rest)
        ):
            pairs = list(pairwise([first, *rest]))
            text = listed([f"`{later.name}` after `{earlier.name}`" for earlier, later in pairs])
            yield Proposal(
                f"run {text}, instead of after `{first.after}`",
                [TaskPatch(later.name, {"trigger": {"after": earlier.name}}) for earlier, later in pairs],
                [replace(later, parents=(earlier.name,), join=None) for earlier, later in pairs],
            )

    def _roots(self, names: Collection[str]) -> list[Profile]:
        """The most frequent first, since they are the hardest to fit."""
        roots = dict.fromkeys(self.scene.root_of(name) for name in names)
        firings = self.scene.firings
        return sorted((root for root in roots if root and firings[root.name]), key=lambda r: _gap(firings[r.name]))

    def _arranged(self, roots: Sequence[Profile], interval: int) -> Iterator[Proposal]:
        """Takes the tasks out of their pools, and puts each back at the first place where it fits."""
        if self.bookings.work > self.max_work:
            return
        before = [b for root in roots for b in (*self.bookings.predicted(root), *self._promised.get(root.name, ()))]
        self.bookings.add(before, -1)
        moves = []
        for root in roots:
            if (move := self._placed(root, interval)) is None:
                break
            moves.append(move)
        self.bookings.add((made for move in moves for made in move.bookings), -1)
        self.bookings.add(before)
        if len(moves) == len(roots) and (changed := [move for move in moves if move.patch]):
            yield Proposal(
                listed([move.phrase for move in changed], "change {} more tasks"),
                [TaskPatch(move.profile.name, {"trigger": move.patch}) for move in changed],
                [move.profile for move in changed],
                {move.profile.name: move.bookings for move in changed},
            )

    def _placed(self, root: Profile, interval: int) -> _Move | None:
        scene, bookings = self.scene, self.bookings
        assert root.trigger is not None
        base, firings = root, scene.firings[root.name]
        slower: Patch = {}
        if _gap(firings) < interval:
            slower = thinned(root.trigger, interval) or {}
            if not slower or (thin := retimed(root, slower, scene.now)) is None:
                return None
            base, firings = thin, scene.firings_of(thin)
        if not firings or not base.trigger or not bookings.fit_together(list(bookings.wanted(base, firings[:20]))):
            return None
        gap = _gap(firings)
        for shift in SHIFTS:
            if shift >= gap or shift > scene.edge - scene.until or bookings.work > self.max_work:
                continue
            # A moved slot has another jitter, so only a task without any can be judged before its trigger is rewritten.
            if not base.jitter and not bookings.fits(bookings.wanted(base, firings, shift)):
                continue
            later = shifted(base.trigger, firings[0][0], shift) if shift else {}
            moved = retimed(base, later, scene.now) if shift else base
            if moved is None or later is None:
                continue
            moved_firings = scene.firings_of(moved)
            bookings.work += 20 + len(moved_firings)
            if moved_firings and bookings.try_to_add(made := list(bookings.wanted(moved, moved_firings))):
                return _Move(moved, slower | later, _phrase(root.name, gap if slower else 0, interval, shift), made)
        return None


def _gap(firings: Sequence[FiringMillis]) -> int:
    return min((later[0] - firing[0] for firing, later in pairwise(firings[:2000])), default=NEVER)


def _phrase(name: str, gap: int, interval: int, shift: int) -> str:
    if not gap:
        return f"start `{name}` {spoken(shift)} later"
    every = spoken(interval if gap == NEVER else gap)
    every = every.removeprefix("1 ") if every.count(" ") == 1 else every
    return f"run `{name}` only every {every}" + (f", starting {spoken(shift)} later" if shift else "")
