"""A predicted run, and the pools that it queues for."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from onbeat.model.run import Breach
from onbeat.rules.forecast.profile import Profile
from onbeat.rules.runs import queueing
from onbeat.rules.schedule.cron.zone import NEVER

MAX_BLAMED = 20

Outcome = Literal["runs", "skipped", "missed", "replaced"]
# As `queueing.rank`: the time that priority has moved, then the parts of the run's id, then a number that is its own.
Rank = tuple[int, int, str, int]


@dataclass(slots=True, eq=False)
class Jam:
    """One stretch during which a pool has a queue."""

    pool: str
    at: int
    # The tasks that held the pool when it began.
    holders: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Predicted:
    profile: Profile
    # Its `as_of`.
    origin: int
    due: int
    chain: tuple[str, ...] = ()
    start: int | None = None
    # When it becomes final.
    end: int | None = None
    outcome: Outcome = "runs"
    # What stopped it, in order.
    jams: tuple[Jam, ...] = ()
    # Whether it was due before the prediction began, and whether it had already had an attempt.
    ongoing: bool = False
    begun: bool = False
    has_turn: bool = False
    # Whether it is a fan-out that is waiting for its shards.
    fanned_out: bool = False
    holds: tuple[tuple["Queue", int], ...] = ()
    places: tuple["Queue", ...] = ()
    rank: Rank | None = None
    # Set if the run exists already.
    id: str | None = None
    # The parent's run whose end made it due.
    cause: "Predicted | None" = None
    # Whether it is part of a backfill. Otherwise, the instant of its task's `finish_by`, if that is still to come.
    excused: bool = False
    deadline: int | None = None
    key: str | None = None
    delayed: bool = False
    # The maintenance window that held it, or the run that it was skipped for, and when that window ends.
    held_by: str | None = None
    held_until: int = 0

    @property
    def waits_for(self) -> str | None:
        return self.held_by or (self.jams[-1].pool if self.jams else None)

    @property
    def wait(self) -> int:
        return (self.start or self.end or self.due) - self.due

    @property
    def breaches(self) -> tuple[Breach, ...]:
        """As `deadlines.new_breaches` will find them."""
        if self.outcome == "missed" and not self.begun:
            return ("start",)
        late: tuple[Breach, ...] = ("start",) if not self.begun and self.wait > self.profile.start_within else ()
        return (*late, "finish") if self.end and self.end > self.must("finish") else late

    def must(self, breach: Breach) -> int:
        """By when it must start, or finish."""
        if breach == "start":
            return self.due + self.profile.start_within
        within = self.profile.finish_within
        return min(self.deadline or NEVER, self.due + within if within else NEVER)


@dataclass(slots=True, eq=False)
class Queue:
    """A pool with its holders and waiters."""

    name: str
    size: float
    used: int = 0
    holders: dict[Predicted, None] = field(default_factory=dict)
    # Each is a rank, its units and its run, in order.
    waiters: list[tuple[Any, ...]] = field(default_factory=list)
    jam: Jam | None = None
    # For a throttle: until when each start counts, and how many starts that is, soonest first.
    counting: deque[tuple[int, int]] | None = None

    def has_room(self, units: int, rank: Rank) -> bool:
        def units_ahead(most: int) -> int:
            return sum([waiter[1] for waiter in self.waiters[: min(most, bisect_left(self.waiters, (rank,)))]])

        return queueing.has_room(self.name, self.size - self.used, units, len(self.waiters), units_ahead)

    def next_in_line(self) -> Iterator[Predicted]:
        return queueing.next_in_line(self.size, self.used, (waiter[1:] for waiter in self.waiters))

    def jammed(self, now: int) -> Jam:
        """The jam that a run joins if it is stopped here now."""
        if self.jam is None or not (self.waiters or self.jam.at == now):
            self.jam = Jam(self.name, now, tuple(run.profile.name for run in islice(self.holders, MAX_BLAMED)))
        return self.jam
