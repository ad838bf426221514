"""Which pools a run needs, whether they have room, and who goes first. The engine and the forecast both decide here."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

from onbeat.model.pool import CONCURRENCY_QUOTA, RATE_QUOTA, pool_name, split_pool_name
from onbeat.model.record import stamp
from onbeat.model.tenant import Limits

# One point of priority is worth this much waiting, so a waiter of low priority is overtaken only for a bounded time.
PRIORITY_STEP = timedelta(minutes=1)
# Each run of a key that is waiting already puts a new one back by this much, so a backlog yields to the other keys.
BACKLOG_STEP = timedelta(minutes=10)

T = TypeVar("T")


class Blocked(NamedTuple):
    """The run must wait. It takes no units of any pool meanwhile."""

    # The pools that have no room for it.
    by: tuple[str, ...]
    # The pools in whose queues it stands. The last is one of those that have no room.
    queues: tuple[str, ...]


class NeverFits(NamedTuple):
    """The run needs more units than this pool has, so no wait would help."""

    pool: str
    units: int
    size: float


def rank(priority: int, fire_at: datetime, run_id: str) -> str:
    """Returns a run's place in any queue; lower goes first.

    All waiters age alike, so the order never changes and is the same in every pool. That rules out deadlock: the first
    waiter of all is first in each of its queues, and waits only for holders.
    """
    return f"{stamp(fire_at - priority * PRIORITY_STEP)}#{run_id}"


def ranked_at(fire_at: datetime, backlog: int, ranked_to: datetime | None) -> datetime:
    """Returns the time that a keyed run is ranked by. It is after that of every run of its key that is waiting."""
    return max(fire_at + backlog * BACKLOG_STEP, ranked_to + timedelta(milliseconds=1) if ranked_to else fire_at)


def demands(mutex: Iterable[str], resources: Mapping[str, int]) -> dict[str, int]:
    """Returns the units that an attempt holds, by pool, from a task's `mutex` and `resources`."""
    mutexes = {pool_name("mutex", name): 1 for name in mutex}
    return mutexes | {pool_name("pool", name): int(units) for name, units in resources.items()}


def quota_demands(limits: Limits) -> dict[str, int]:
    """Returns one unit of each quota that the tenant has."""
    return {name: 1 for name in (CONCURRENCY_QUOTA, RATE_QUOTA) if shared_capacity(name, limits) < math.inf}


def shared_capacity(name: str, limits: Limits) -> float:
    """Returns the size of a mutex, a resource pool or a quota. A pool that the tenant does not have has no units."""
    kind, subject = split_pool_name(name)
    if kind == "quota":
        quota = limits.max_concurrent_runs if name == CONCURRENCY_QUOTA else limits.runs_per_minute
        return math.inf if quota is None else quota
    return 1 if kind == "mutex" else limits.pools.get(subject, 0)


def has_room(name: str, free: float, units: int, waiting: int, units_ahead: Callable[[int], int]) -> bool:
    """Whether `units` are left once every waiter ahead has its own, so that a heavy waiter never starves.

    `units_ahead(n)` adds up the units of those among the first n waiters that rank before the run. It may cost a read.
    """
    spare = free - units
    if spare < 0 or spare == math.inf or not waiting:
        return spare >= 0
    if waiting <= spare and not split_pool_name(name).is_weighted:
        return True
    return units_ahead(min(int(spare) + 1, waiting)) <= spare


def blocked(
    needs: Mapping[str, int],
    quotas: Mapping[str, int],
    standing_in: Collection[str],
    *,
    size_of: Callable[[str], float],
    fits: Callable[[str, int], bool],
    is_held_by_fan_out: Callable[[str], bool],
    throttle: str | None = None,
    keyed: Collection[str] = (),
) -> Blocked | NeverFits | None:
    """Decides which pools block a run that has its turn. Returns None if the run may start.

    `keyed` are the needs that only runs of its own key have.
    """
    lacking = [name for name, units in needs.items() if not fits(name, units)]
    for name in lacking:
        if needs[name] > size_of(name):
            return NeverFits(name, needs[name], size_of(name))
    own = [name for name in lacking if name in keyed]
    # A run that waits for its key or a throttle reserves nothing that other keys need.
    if own := own or ([throttle] if throttle and not lacking and not fits(throttle, 1) else []):
        return Blocked(tuple(own), (*(name for name in standing_in if name in keyed and name not in own), *own))
    # A run queues for a quota only while nothing else stops it. Otherwise, runs that are stuck behind a mutex would
    # reserve the whole tenant's quota.
    lacking = lacking or [name for name, units in quotas.items() if not fits(name, units)][:1]
    if not lacking:
        return None
    # A fan-out holds its mutexes until its shards have ended, so a run that waits for one reserves nothing they need.
    if held := tuple(name for name in lacking if split_pool_name(name).kind == "mutex" and is_held_by_fan_out(name)):
        return Blocked(held, held)
    # A run that needs two pools keeps its place in both, or it could starve.
    kept = [name for name in standing_in if (name in needs or name == throttle) and name not in lacking]
    return Blocked(tuple(lacking), (*kept, *lacking))


def next_in_line(size: float, used: int, waiters: Iterable[tuple[int, T]]) -> Iterator[T]:
    """Yields the waiters to wake, given each one with its units, in order."""
    free = size - used
    for units, waiter in waiters:
        # A waiter that no longer fits the pool at all is woken too, so that its claim can fail it.
        if units <= size and (free := free - units) < 0:
            return
        yield waiter
