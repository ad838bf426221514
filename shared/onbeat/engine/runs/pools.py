"""Leases on units of named pools, and the queues for them."""

import math
from contextlib import suppress
from datetime import datetime, timedelta
from typing import cast

from onbeat.engine.core import alerts
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import BATCH, Transaction
from onbeat.model.agent import is_live
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.maintenance import Window
from onbeat.model.pool import (
    RATE_QUOTA,
    AgentQueue,
    Pool,
    Stripe,
    Throttle,
    Turn,
    Waiter,
    pool_name,
    split_pool_name,
    whole_name,
)
from onbeat.model.run import Run, Wait
from onbeat.model.task import StoredTask
from onbeat.model.tenant import FLAGS_KEY, Flags, Tenant
from onbeat.model.throttle import NamedThrottle, Rate
from onbeat.model.time import format_duration, format_instant
from onbeat.ports.store import Span
from onbeat.ports.timers import Wake
from onbeat.rules.runs import queueing

# The feed's topic for a pool in which a waiter may now be able to start.
FREED = "freed"
REVIEW_INTERVAL = timedelta(seconds=30)
# Long enough for agents to find a server that has just started.
NO_AGENT_AFTER = timedelta(seconds=10)
# Ranks start with a year, so this leaves out the pool's own row.
QUEUE = Span(low="0")
# The pools of many units in which a run may keep its place while it waits for another.
_KEPT_PLACES = ("pool", "throttle")

Source = Reader | Transaction


def load(source: Source, tenant: str, name: str) -> Pool:
    """Returns the named pool, or an empty pool if none is stored."""
    key = Pool.key_of(tenant, name)
    pool = source.get(Pool, key) or Pool.type_at(key)(tenant=tenant, name=name, holders={})
    if isinstance(pool, Throttle) and (rate := rate_of(source, pool)) and rate.per != pool.per:
        return pool.but(per=rate.per)
    return pool


def rate_of(source: Source, throttle: Pool) -> Rate | None:
    """Returns a throttle's rate as it now stands, or None if it has been removed."""
    name, own, _ = split_pool_name(throttle.name).subject.partition("/")
    if not own:
        named = source.get(NamedThrottle, NamedThrottle.key_of(throttle.tenant, name))
        return named.rate if named else None
    with suppress(Damaged, NewerFormat):
        stored = source.get(StoredTask, StoredTask.key_of(throttle.tenant, name))
        return stored.spec.throttle if stored and isinstance(stored.spec.throttle, Rate) else None
    return None


def turn_of(source: Source, tenant: str, task: str) -> Turn:
    """Returns the pool that enforces a task's overlap policy."""
    return cast(Turn, load(source, tenant, pool_name("turn", task)))


def capacity(source: Source, pool: Pool, now: datetime) -> float:
    """Returns how many units the pool has in all: zero for a closed gate, and infinity if there is no limit."""
    kind, subject = split_pool_name(pool.name)
    if kind == "agent":
        return 0
    if kind == "flag":
        return 0 if subject in (source.get(Flags, FLAGS_KEY) or Flags()).off else math.inf
    if kind == "maintenance":
        return 0 if (window := window_of(source, pool)) and now < window.end else math.inf
    # Where the task or tenant is gone or broken, every waiter is let through to a claim, which ends it.
    if kind == "throttle":
        return rate.limit if (rate := rate_of(source, pool)) else math.inf
    if kind in ("turn", "pause"):
        task = source.get(StoredTask, StoredTask.key_of(pool.tenant, subject.partition("/")[0]))
        if kind == "pause":
            return 0 if task and task.paused(now) else math.inf
        try:
            return (task and task.spec.turns) or math.inf
        except (Damaged, NewerFormat):
            return math.inf
    tenant = source.get(Tenant, Tenant.key_of(pool.tenant))
    return queueing.shared_capacity(pool.name, tenant.limits) if tenant and not tenant.deleted_at else math.inf


def window_of(source: Source, gate: Pool) -> Window | None:
    """Returns the maintenance window of this gate, unless it has been removed or is long past."""
    tenant = source.get(Tenant, Tenant.key_of(gate.tenant))
    return next((window for window in (tenant.maintenance if tenant else ()) if window.gate == gate.name), None)


def has_room(txn: Transaction, pool: Pool, size: float, units: int, rank: str, at: datetime | None = None) -> bool:
    """Whether `units` are free after counting the waiters ahead, so that a run that needs many cannot starve."""

    def units_ahead(most: int) -> int:
        first = txn.query(Waiter, pool.key.partition, QUEUE, limit=most)
        return sum(waiter.units for waiter in first if waiter.rank < rank)

    return queueing.has_room(pool.name, size - pool.used(at or txn.now), units, pool.waiting, units_ahead)


def room_at(txn: Transaction, throttle: Pool, rank: str) -> datetime | None:
    """Returns when a full throttle next frees units, if that makes room for the waiter of this rank."""
    at = _next_free(throttle, txn.now)
    return at if at and has_room(txn, throttle, capacity(txn, throttle, at), 1, rank, at) else None


def _next_free(pool: Pool, now: datetime) -> datetime | None:
    return next((at for at, _ in pool.frees(now)), None) if isinstance(pool, Throttle) else None


def take(txn: Transaction, pool: Pool, run_id: str, units: int, fence: int | None = None) -> None:
    """Makes the run a holder of `units` of the pool. For the rate quota or a throttle, it counts a start."""
    if isinstance(pool, Throttle):
        save(txn, pool.started(txn.now))
    elif isinstance(pool, Stripe) and pool.minute:
        save(txn, pool.but(size=pool.size - units))
    elif pool.name == RATE_QUOTA:
        used = pool.used(txn.now)
        save(
            txn, pool.but(minute=pool.minute if used else txn.now.replace(second=0, microsecond=0), starts=used + units)
        )
    else:
        save(txn, pool.but(holders={**pool.holders, run_id: units}, fence=fence or pool.fence))


def release(txn: Transaction, tenant: str, name: str, run_id: str) -> None:
    """Frees the units that the run holds in the pool, if it holds any."""
    pool = load(txn, tenant, name)
    if run_id in pool.holders:
        holders = dict(pool.holders)
        del holders[run_id]
        save(txn, pool.but(holders=holders), freed=True)
    elif isinstance(pool, Stripe):
        # The quota has taken its stripes' holders back, perhaps since it was read.
        release(txn, tenant, whole_name(name), run_id)
        txn.check(Pool.key_of(tenant, whole_name(name)))


def requeue(txn: Transaction, run: Run, wait: Wait | None, units: dict[str, int] | None = None) -> Run:
    """Moves the run from its current queues to those of `wait`, and returns it for the caller to save."""
    before, after, units = _places(run.wait), _places(wait), units or {}
    for name, rank in sorted(before - after):
        pool = load(txn, run.tenant, name)
        txn.delete(Waiter.key_of(run.tenant, name, rank))
        save(txn, pool.but(waiting=max(pool.waiting - 1, 0)), freed=True)
    for name, rank in sorted(after - before):
        pool = load(txn, run.tenant, name)
        txn.put(Waiter(tenant=run.tenant, pool=name, rank=rank, run_id=run.id, units=units.get(name, 1)))
        save(txn, pool.but(waiting=pool.waiting + 1))
    for name, rank in sorted(after & before):
        # An edit may have changed how many units the run needs. The runs behind it leave room for the number in its
        # waiter record, so that record must be updated.
        place = txn.get(Waiter, Waiter.key_of(run.tenant, name, rank))
        if place and place.units != units.get(name, 1):
            txn.put(place.but(units=units.get(name, 1)))
            save(txn, load(txn, run.tenant, name), freed=True)
        elif after - before and (pool := load(txn, run.tenant, name)).kind in _KEPT_PLACES and pool.waiting > BATCH:
            # The run may have been woken as part of a batch, which now has room for another waiter.
            save(txn, pool, freed=True)
    if change := bool(wait and wait.counted) - bool(run.wait and run.wait.counted):
        turn = cast(Turn, load(txn, run.tenant, run.turn))
        backlog = max(turn.backlog + change, 0)
        ranked_to, key = (turn.ranked_to, run.key_value if run.turn_key else None) if backlog else (None, None)
        save(txn, turn.but(backlog=backlog, ranked_to=ranked_to, key_value=key))
    return run if wait == run.wait else run.but(wait=wait)


def _places(wait: Wait | None) -> set[tuple[str, str]]:
    return {(name, wait.rank) for name in wait.pools} if wait else set()


def save(txn: Transaction, pool: Pool, *, freed: bool = False) -> None:
    """Stages the pool with its next review time, or deletes it if it is kept only while in use.

    `freed` has the change feed wake the waiters that now fit.
    """
    if isinstance(pool, AgentQueue):
        pool, freed = _without_stale_alert(txn, pool), False
        if not pool.waiting and not pool.seen_at:
            txn.delete(pool.key)
            return
    # A key's throttle is kept until its last start has stopped counting, and its review then deletes it.
    counts_until = max(pool.frees(txn.now), default=(None,))[0] if isinstance(pool, Throttle) else None
    unused = pool.is_keyed and not pool.holders and not counts_until
    if not pool.queued and (unused or split_pool_name(pool.name).is_gate):
        txn.delete(pool.key)
        return
    if not pool.waiting:
        review_at = counts_until if pool.is_keyed else None
    elif pool.review_at and counts_until:
        review_at = min(pool.review_at, _next_review(txn, pool))
    else:
        review_at = pool.review_at or _next_review(txn, pool)
    if review_at != pool.review_at:
        pool = pool.but(review_at=review_at)
    txn.put(pool, *([FREED] if freed and pool.waiting else []))


def _without_stale_alert(txn: Transaction, queue: AgentQueue) -> AgentQueue:
    if not queue.alerted or (queue.waiting and not is_live(queue.seen_at, txn.now)):
        return queue
    alerts.resolve(txn, queue.tenant, "no_agent", split_pool_name(queue.name).subject)
    return queue.but(alerted=False)


def recheck(txn: Transaction, tenant: str, name: str) -> None:
    """Has the change feed check the pool's waiters again, in case its size changed or a wake was lost."""
    if (pool := load(txn, tenant, name)).waiting or pool.review_at:
        save(txn, pool.but(review_at=None), freed=True)


def _next_review(txn: Transaction, pool: Pool) -> datetime:
    """Returns when to review the pool: after `REVIEW_INTERVAL`, or sooner if units come free without a write."""
    times = [txn.now + REVIEW_INTERVAL]
    if pool.name == RATE_QUOTA:
        times.append(txn.now.replace(second=0, microsecond=0) + timedelta(minutes=1))
    elif isinstance(pool, AgentQueue) and not pool.alerted and not is_live(pool.seen_at, txn.now):
        times.append(txn.now + NO_AGENT_AFTER)
    elif pool.kind == "pause":
        task = txn.get(StoredTask, StoredTask.key_of(pool.tenant, split_pool_name(pool.name)[1]))
        if task and task.pause and task.pause.until and task.pause.until > txn.now:
            times.append(task.pause.until)
    elif pool.kind == "maintenance":
        if (window := window_of(txn, pool)) and window.end > txn.now:
            times.append(window.end)
    elif (free_at := _next_free(pool, txn.now)) and free_at > txn.now + txn.engine.settings.reach:
        # A timer can be set then.
        times.append(free_at - txn.engine.settings.reach)
    return min(times)


def next_in_line(engine: Engine, tenant: str, name: str) -> list[Wake]:
    """Returns wakes for the waiters that the pool has room for. It is called again whenever a waiter leaves."""
    reader, now = Reader(engine.store), engine.clock.now()
    pool = load(reader, tenant, name)
    if not pool.waiting:
        return []
    size = capacity(reader, pool, now)
    if isinstance(pool, Throttle):
        return _next_at_throttle(reader, pool, size, now, now + engine.settings.reach)
    if (free := size - pool.used(now)) <= 0 and not split_pool_name(name).is_weighted:
        return []
    head = ((waiter.units, waiter.run_id) for waiter in _head_of_queue(reader, pool, max(free, 1)))
    return [Wake(tenant, run_id, now, "release") for run_id in queueing.next_in_line(size, pool.used(now), head)]


def _next_at_throttle(reader: Reader, pool: Throttle, size: float, now: datetime, reach: datetime) -> list[Wake]:
    """Returns wakes for the waiters that have room now, and for those that the next units to come free are for."""
    room = free = size - pool.used(now)
    free_at = now
    for at, count in pool.frees(now):
        if at > reach or room > max(free, 0):
            break
        free_at, room = at, room + count
    head = _head_of_queue(reader, pool, room) if room > 0 else []
    return [Wake(pool.tenant, each.run_id, now if n < free else free_at, "release") for n, each in enumerate(head)]


def _head_of_queue(reader: Reader, pool: Pool, free: float) -> list[Waiter]:
    """Returns a batch of the first waiters, and no more than there are free units."""
    head = reader.query(Waiter, pool.key.partition, QUEUE, limit=int(min(free, BATCH)))
    # A run that another pool blocks keeps its place in such a pool, so waking it may not shorten the queue. Runs
    # that are in a second queue therefore do not count towards the batch.
    while pool.kind in _KEPT_PLACES and BATCH <= len(head) < free:
        runs = reader.many(Run, (Run.key_of(pool.tenant, waiter.run_id) for waiter in head))
        limit = int(min(free, BATCH + sum(1 for run in runs if run.wait and len(run.wait.pools) > 1)))
        if limit <= len(head):
            break
        if len(head := reader.query(Waiter, pool.key.partition, QUEUE, limit=limit)) < limit:
            break
    return head


def describe_wait(source: Source, pool: Pool, verb: str = "waiting") -> str:
    """Returns a run's reason for waiting, which names the pool and who holds it."""
    kind, subject = split_pool_name(pool.name)
    if kind == "pause":
        return "held while the task is paused"
    if kind == "flag":
        return f"held while the flag {subject} is off"
    if kind == "maintenance":
        window = window_of(source, pool)
        return (
            f"held by maintenance of {window.shown}, until {format_instant(window.end)}"
            if window
            else "held by maintenance"
        )
    if kind == "agent":
        return f"{verb} for an agent of the queue {subject}"
    if kind == "throttle":
        rate, which = rate_of(source, pool), "its task's throttle" if pool.is_keyed else f"throttle {subject}"
        return f"{verb} for {which}" + (f", which allows {rate.limit} in {format_duration(rate.per)}" if rate else "")
    what = "its turn" if kind == "turn" else f"{kind} {subject}"
    if pool.name == RATE_QUOTA:
        return f"{verb} for {what}, used up for this minute"
    if (first := next(iter(pool.holders), None)) is None:
        return f"{verb} for {what}, behind other waiters" if pool.waiting > 1 else f"{verb} for {what}"
    holder = _first_holder(source, pool)
    others = f" and {len(pool.holders) - 1} more" if len(pool.holders) > 1 else ""
    return f"{verb} for {what}, held by {holder.task + ' ' if holder else ''}run {first}{others}"


def is_held_by_fan_out(source: Source, tenant: str, name: str) -> bool:
    """Whether the pool's first holder is a run that is waiting for its shards."""
    holder = _first_holder(source, load(source, tenant, name))
    return bool(holder and holder.open_fan_out)


def _first_holder(source: Source, pool: Pool) -> Run | None:
    try:
        return source.get(Run, Run.key_of(pool.tenant, next(iter(pool.holders)))) if pool.holders else None
    except (Damaged, NewerFormat):
        return None
