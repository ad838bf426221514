"""Pools. Overlap, mutexes, resources, quotas, pauses and flags all make a run wait in the same way."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple, cast

from pydantic import Field

from onbeat.model.agent import LISTED_FOR
from onbeat.model.record import ALONE, KEPT_KEYS, Due, Key, Record
from onbeat.model.throttle import counted_for
from onbeat.model.time import EPOCH, MAX_CLOCK_LEAD, counts_now

Kind = Literal[
    "turn",  # One for each task: its overlap policy.
    "mutex",
    "pool",  # One of the tenant's weighted resources.
    "quota",
    "throttle",  # A start uses a unit for a time, however long its run lasts.
    "pause",  # A gate: it has no units while the task is paused, and any number otherwise.
    "flag",  # A gate likewise.
    "maintenance",  # A gate likewise, for one window.
    "agent",  # A queue of commands. It has no units: only an agent that asks takes a run out of it.
]

CONCURRENCY_QUOTA = "quota:max_concurrent_runs"
RATE_QUOTA = "quota:runs_per_minute"

# Among a quota's holders, the units that it has lent to its stripes.
LENT = "stripes"

REVIEW_QUEUE = "review"
FENCE_FLOORS = 32
_MILLISECOND = timedelta(milliseconds=1)


class PoolName(NamedTuple):
    """The two parts of a pool's stored name, such as `mutex:db`."""

    kind: Kind
    subject: str

    @property
    def is_gate(self) -> bool:
        """Whether it is a pause, a flag or a maintenance window. Time at a gate does not count for `max_wait`."""
        return self.kind in ("pause", "flag", "maintenance")

    @property
    def is_lock(self) -> bool:
        """Whether it is a mutex or a resource pool, which tasks name and contend for."""
        return self.kind in ("mutex", "pool")

    @property
    def is_keyed(self) -> bool:
        """Whether it is a task's turn or own throttle for one value of a key, such as `turn:sync/DIGEST`."""
        return self.kind in ("turn", "throttle") and "/" in self.subject

    @property
    def is_weighted(self) -> bool:
        """Whether a run may need more than one unit of it."""
        return self.kind == "pool"

    @property
    def shown(self) -> str:
        return f"{self.kind} {self.subject}"


def pool_name(kind: Kind, subject: str) -> str:
    return f"{kind}:{subject}"


@lru_cache(maxsize=4096)
def split_pool_name(name: str) -> PoolName:
    kind, _, subject = name.partition(":")
    return PoolName(cast(Kind, kind), subject)


def stripe_name(quota: str, number: int) -> str:
    return f"{quota}/{number}"


def whole_name(name: str) -> str:
    """Returns the name of a stripe's quota, or of any other pool, its own."""
    return name.partition("/")[0] if split_pool_name(name).kind == "quota" else name


def pool_list(tenant: str) -> str:
    return f"pools#{tenant}"


def keyed_list(tenant: str) -> str:
    """The pools of single keys in which runs wait, those with the longest queues first."""
    return f"keyed#{tenant}"


class Pool(Record):
    tenant: str
    name: str
    # Units by run id. A lease's expiry is on the run, so that a heartbeat writes one item however many pools it holds.
    holders: dict[str, int] = Field(default_factory=dict)
    # How many `Waiter` rows there are. Joining the queue writes this item, so a release cannot overlook a newcomer.
    waiting: int = 0
    fence: int = 0
    # While runs wait, the sweep looks at the pool then, in case the hint of a release was lost.
    review_at: datetime | None = None

    # The rate quota counts the starts in one clock minute.
    minute: datetime | None = None
    starts: int = 0
    # Whether it is a mutex that only keys have named. Since format 2.
    keyed: bool = False

    @classmethod
    def type_at(cls, key: Key) -> "type[Pool]":
        name = key.partition.split("#", 2)[2]
        special = _TYPES.get(split_pool_name(name).kind)
        return special or (Pool if whole_name(name) == name else Stripe)

    @staticmethod
    @lru_cache(maxsize=KEPT_KEYS)
    def key_of(tenant: str, name: str) -> Key:
        return Key(f"pool#{tenant}#{name}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.name)

    @property
    def kind(self) -> Kind:
        return split_pool_name(self.name)[0]

    @property
    def due(self) -> Due | None:
        return Due(REVIEW_QUEUE, self.review_at) if self.review_at else None

    @property
    def listing(self) -> Key | None:
        if not self.is_keyed:
            return Key(pool_list(self.tenant), self.name)
        # By powers of two, so that the entry seldom moves.
        return Key(keyed_list(self.tenant), f"{99 - self.queued.bit_length()}#{self.name}") if self.queued else None

    @property
    def format_version(self) -> int:
        return 2 if self.keyed or self.kind == "maintenance" else 1

    @property
    def is_keyed(self) -> bool:
        """Whether it is for one value of a key, and so is deleted when it is idle."""
        return self.keyed or split_pool_name(self.name).is_keyed

    @property
    def queued(self) -> int:
        return self.waiting

    def used(self, now: datetime) -> int:
        if self.name == RATE_QUOTA:
            # A later minute counts as this one, so that a worker whose clock is behind does not reset the count.
            return self.starts if self.minute and counts_now(self.minute, now) else 0
        return sum(self.holders.values())


class Turn(Pool):
    """A task's own pool. Its holders are the runs that the overlap policy has let in, and it counts its fences."""

    # The latest run that was claimed. A claim writes this record anyway, so that spares the change feed a write.
    last_run: str | None = None
    # Format 1 kept these two here. They are read only until the task has a `TaskStats`, which starts from them.
    durations: tuple[float, ...] = ()
    breaches_in_a_row: int = 0
    # Set when the task is deleted.
    expires_at: datetime | None = None
    # With a key or `max_queued`: how many of its runs wait in any queue, and the latest time in their ranks. Format 2.
    backlog: int = 0
    ranked_to: datetime | None = None
    key_value: str | None = None

    @staticmethod
    @lru_cache(maxsize=KEPT_KEYS)
    def key_for(tenant: str, task: str) -> Key:
        return Pool.key_of(tenant, pool_name("turn", task))

    @property
    def listing(self) -> Key | None:
        # There is a turn for every task, so only those with a queue are listed.
        return super().listing if self.waiting or self.is_keyed else None

    @property
    def format_version(self) -> int:
        return 2 if self.backlog or self.ranked_to or self.key_value is not None else 1

    @property
    def queued(self) -> int:
        return max(self.backlog, self.waiting)

    @property
    def expiry(self) -> datetime | None:
        return None if self.holders or self.waiting else self.expires_at


class Stripe(Pool):
    """A part of a busy quota, which runs take without writing the quota's own row. It never has a queue."""

    # The units that it has been lent. Those of the rate quota are used up, and are good for `minute` only.
    size: int = 0

    @property
    def format_version(self) -> int:
        return 2


class Throttle(Pool):
    """A throttle's recent starts. It has no holders."""

    per: timedelta = timedelta(0)
    # Oldest first: a time in milliseconds, and how many runs started at it or just before.
    recent: tuple[tuple[int, int], ...] = ()

    @property
    def format_version(self) -> int:
        return 2

    def frees(self, now: datetime) -> list[tuple[datetime, int]]:
        """Returns when the starts that count now stop counting, and how many do each time."""
        return [(EPOCH + (at + counted_for(self.per)) * _MILLISECOND, count) for at, count in self._counting(now)]

    def used(self, now: datetime) -> int:
        return sum(count for _, count in self._counting(now))

    def started(self, now: datetime) -> "Throttle":
        """Returns it with one more start. Times are rounded up to a hundredth of `per`, which bounds the row's size."""
        recent, step = self._counting(now), max(self.per // _MILLISECOND // 100, 1)
        at = -(-((now - EPOCH) // _MILLISECOND) // step) * step
        # A start by a slow clock counts at the time that others have reached.
        if recent and recent[-1][0] >= at:
            return self.but(recent=(*recent[:-1], (recent[-1][0], recent[-1][1] + 1)))
        return self.but(recent=(*recent, (at, 1)))

    def postponed(self, since: datetime, to: datetime) -> "Throttle":
        """Returns it with a start that was counted at `since` counted at `to` instead."""
        recent, earliest = list(self.recent), (since - EPOCH) // _MILLISECOND
        if (index := next((n for n, (at, _) in enumerate(recent) if at >= earliest), None)) is not None:
            at, count = recent[index]
            recent[index : index + 1] = [(at, count - 1)] * (count > 1)
            # A faster clock may have counted it later already.
            to = max(to, EPOCH + at * _MILLISECOND)
        return self.but(recent=tuple(recent)).started(to)

    def _counting(self, now: datetime) -> list[tuple[int, int]]:
        # Later ones were counted by a clock that has since been corrected.
        latest = (now + MAX_CLOCK_LEAD + self.per / 100 - EPOCH) // _MILLISECOND
        earliest = (now - EPOCH) // _MILLISECOND - counted_for(self.per)
        return [entry for entry in self.recent if earliest < entry[0] <= latest]


class AgentQueue(Pool):
    """The runs that lack nothing but an agent."""

    # When an agent last said that it serves the queue.
    seen_at: datetime | None = None
    # Whether the alert `no_agent` is open.
    alerted: bool = False

    @property
    def format_version(self) -> int:
        return 2

    @property
    def expiry(self) -> datetime | None:
        return self.seen_at + LISTED_FOR if self.seen_at and not self.waiting else None


_TYPES: dict[Kind, type[Pool]] = {"turn": Turn, "throttle": Throttle, "agent": AgentQueue}


class FenceFloor(Record):
    """The highest fence of the keyed mutexes whose names lead here. It outlives them, so their fences go on rising."""

    tenant: str
    number: int
    fence: int = 0

    @property
    def key(self) -> Key:
        return Key(f"fence#{self.tenant}#{self.number}", ALONE)


class Waiter(Record):
    """A place in a pool's queue. The rows sort by rank, after the pool's own."""

    tenant: str
    pool: str
    rank: str
    run_id: str
    units: int = 1

    @staticmethod
    def key_of(tenant: str, pool: str, rank: str) -> Key:
        return Key(Pool.key_of(tenant, pool).partition, rank)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.pool, self.rank)
