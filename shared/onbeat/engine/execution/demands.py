"""What an attempt takes as it starts: mutexes, resources, quotas, a start of its throttle, and a fence."""

import zlib
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import admission, lifecycle, pools, quota_stripes
from onbeat.model.names import KEY_MARK
from onbeat.model.pool import CONCURRENCY_QUOTA, FENCE_FLOORS, RATE_QUOTA, FenceFloor, Pool, split_pool_name, whole_name
from onbeat.model.record import Key
from onbeat.model.run import Run
from onbeat.model.task import Task
from onbeat.model.tenant import Limits
from onbeat.model.throttle import NamedThrottle
from onbeat.rules.keys import keyed_mutexes, throttle_of
from onbeat.rules.runs import queueing
from onbeat.rules.runs.task_stats import latest_run


class Demands(NamedTuple):
    """The pools that have room for a run."""

    # Units by the name of a pool, or of a quota's stripe.
    units: dict[str, int]
    # Those that are its key's mutexes.
    keyed: list[str]
    throttle: str | None = None
    # Whether the start is counted on the concurrency quota's row.
    counted_beside: bool = False
    # The throttle's window.
    per: timedelta | None = None

    @property
    def held(self) -> tuple[str, ...]:
        """The pools that the attempt's end releases."""
        return tuple(name for name in self.units if whole_name(name) != RATE_QUOTA)


def _locks(run: Run, task: Task) -> tuple[dict[str, int], list[str]]:
    if not task.mutex and not task.resources:
        return {}, []
    shared = queueing.demands([name for name in task.mutex if KEY_MARK not in name], task.resources)
    keyed = [name for name in keyed_mutexes(task, run.key_value) if name not in shared]
    return shared | dict.fromkeys(keyed, 1), keyed


def keys_read(run: Run, task: Task) -> Iterator[Key]:
    """Yields the keys of what `if_free` and `take` read, besides the quotas."""
    locks, keyed = _locks(run, task)
    yield from (Pool.key_of(run.tenant, name) for name in (*locks, throttle_of(task, run.key_value)) if name)
    yield from (_floor(run.tenant, name).key for name in keyed)
    if isinstance(task.throttle, str):
        yield NamedThrottle.key_of(run.tenant, task.throttle)


def if_free(txn: Transaction, run: Run, task: Task, limits: Limits, worker: str) -> Demands | None:
    """Returns what the run needs, if all of it is free. Otherwise it queues or ends the run, and returns None."""
    (locks, keyed), throttle = _locks(run, task), throttle_of(task, run.key_value)
    quotas = {} if run.internal else queueing.quota_demands(limits)
    if not locks and not quotas and not throttle:
        return Demands({}, [])
    rank = admission.fair_rank(txn, run, task)
    rate = pools.rate_of(txn, pools.load(txn, run.tenant, throttle)) if throttle else None
    if throttle and not rate:
        lifecycle.close(txn, run.but(error=f"there is no throttle {task.throttle}"), "failed", "its throttle is gone")
        return None

    def size_of(name: str) -> float:
        return rate.limit if rate and name == throttle else queueing.shared_capacity(name, limits)

    rows, beside = {}, False
    for name in quotas:
        size = int(size_of(name))
        beside = (
            name == RATE_QUOTA and CONCURRENCY_QUOTA in quotas and quota_stripes.counts_beside(txn, run.tenant, size)
        )
        if not beside:
            rows[quota_stripes.row_to_take(txn, run.tenant, name, size, worker)] = 1
    found = queueing.blocked(
        locks,
        # A stripe is chosen only if it has room.
        {name: units for name, units in quotas.items() if name in rows},
        run.wait.pools if run.wait else (),
        size_of=size_of,
        fits=lambda name, units: pools.has_room(txn, pools.load(txn, run.tenant, name), size_of(name), units, rank),
        is_held_by_fan_out=lambda name: pools.is_held_by_fan_out(txn, run.tenant, name),
        throttle=throttle,
        keyed=keyed,
    )
    if found is None:
        return Demands(locks | rows, keyed, throttle, beside, rate.per if rate else None)
    if isinstance(found, queueing.NeverFits):
        error = f"the run needs {found.units} of {split_pool_name(found.pool).shown}, which now has {found.size}"
        lifecycle.close(txn, run.but(error=error), "failed", "it needs more units than the pool has")
    elif admission.wait_for(txn, run, task, found.queues, locks).wait and throttle in found.by:
        # No write frees a throttle's units, so the run that is next sets its own timer.
        at = pools.room_at(txn, pools.load(txn, run.tenant, found.by[-1]), rank)
        if at and at <= txn.now + txn.engine.settings.reach:
            txn.wake(lifecycle.wake_for(run, at, "release"))
    return None


def take(txn: Transaction, run: Run, demands: Demands) -> int:
    """Takes it all for a run that stands in no queue, writes the task's turn, and returns the attempt's fence."""
    turn = pools.turn_of(txn, run.tenant, run.task)
    wanted = [pools.load(txn, run.tenant, name) for name in demands.units]
    # A mutex that has no fence of its own may have been a key's, and have been deleted since.
    floors = {
        pool.name: txn.get(FenceFloor, (floor := _floor(run.tenant, pool.name)).key) or floor
        for pool in wanted
        if pool.kind == "mutex" and (pool.keyed or not pool.fence)
    }
    fence = 1 + max([pool.fence for pool in (turn, *wanted)] + [floor.fence for floor in floors.values()])
    pools.save(txn, turn.but(fence=fence, last_run=latest_run(txn.now, turn.last_run, run.id) or run.id))
    for pool in wanted:
        keyed = pool.name in floors and pool.name in demands.keyed
        if keyed:
            txn.put(floors[pool.name].but(fence=fence))
        elif pool.name in floors:
            txn.check(floors[pool.name].key)
        pool = pool if keyed == pool.keyed else pool.but(keyed=keyed)
        pools.take(txn, pool, run.id, demands.units[pool.name], fence if pool.kind == "mutex" else None)
    if demands.throttle:
        pools.take(txn, pools.load(txn, run.tenant, demands.throttle), run.id, 1)
    if demands.counted_beside:
        quota_stripes.count_beside(txn, run.tenant)
    return fence


def _floor(tenant: str, mutex: str) -> FenceFloor:
    return FenceFloor(tenant=tenant, number=zlib.crc32(mutex.encode()) % FENCE_FLOORS)
