"""Deleting a tenant. Its keys and tasks stop at once; what it stored is removed in bounded passes."""

import itertools
from collections.abc import Iterator
from datetime import timedelta
from functools import cache

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import PAGE, Reader, walk, walk_list
from onbeat.engine.core.transaction import Transaction, raise_first, transact, transact_each
from onbeat.engine.monitoring.monitor import clear_gauges
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.access import Actor, audit_partition, key_list, name_list
from onbeat.model.agent import agent_partition
from onbeat.model.alert import alert_partition, open_alert_partition
from onbeat.model.data import collection_partition, data_partition
from onbeat.model.delay import cleanup_partition, unstarted_partition
from onbeat.model.errors import Conflict
from onbeat.model.event import Shapes, Subscription, event_list
from onbeat.model.logs import log_partition
from onbeat.model.maintenance import maintenance_partition
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.pipeline import deadline_partition, instant_partition, join_partition
from onbeat.model.pool import FENCE_FLOORS, FenceFloor, Pool, Turn, keyed_list, pool_list
from onbeat.model.precondition import UNCONDITIONAL, Precondition
from onbeat.model.record import Key
from onbeat.model.rollup import RollupDue, rollup_partitions
from onbeat.model.run import Run, run_lists
from onbeat.model.run_time import time_partitions
from onbeat.model.task import Cursor, finished_partition, task_partition
from onbeat.model.task_history import history_partition
from onbeat.model.tenant import TENANT_PARTITION, TaskCount, Tenant
from onbeat.model.throttle import throttle_partition
from onbeat.model.watch import Watch, setback_partition
from onbeat.model.webhook import Webhooks
from onbeat.ports.blobs import tenant_prefixes
from onbeat.ports.store import Span

MAX_ITEMS_PER_PASS = 2000
# After this long, reconciliation gives each remaining tenant one pass, and leaves the rest until it next runs.
LONGEST_STEP = timedelta(seconds=20)


def delete_tenant(
    engine: Engine, actor: Actor, name: str, *, force: bool, expected: Precondition = UNCONDITIONAL
) -> None:
    """Marks a tenant as deleted, and runs the first pass of erasing its data.

    Raises `Conflict` for the default tenant, for the actor's own, and for a tenant with tasks unless `force` is set.
    """

    def step(txn: Transaction) -> Tenant:
        tenant = require_tenant(txn, name)
        expected.check(f"The tenant {name}", tenant.version)
        if name in (DEFAULT_TENANT, actor.home or actor.tenant, actor.tenant):
            raise Conflict(f"The tenant {name} cannot be deleted: it is the default, or the one that you are acting in")
        count = txn.get(TaskCount, TaskCount.key_of(name))
        if count and count.tasks and not force:
            raise Conflict(f"The tenant {name} has {count.tasks} tasks; delete them first, or force the deletion")
        txn.put(deleted := tenant.but(deleted_at=txn.now))
        audit.record(txn, actor, "tenant.delete", name)
        return deleted

    erase(engine, transact(engine, step))


def erase_deleted(engine: Engine) -> int:
    """Continues erasing every deleted tenant, and returns how many items and blobs it removed."""
    until, count = engine.clock.now() + LONGEST_STEP, 0
    for tenant in [tenant for tenant in walk(engine.store, Tenant, TENANT_PARTITION) if tenant.deleted_at]:
        while True:
            count += (erased := erase(engine, tenant))
            if erased < PAGE or engine.clock.now() >= until:
                break
    return count


def erase(engine: Engine, deleted: Tenant) -> int:
    """Removes a bounded part of a deleted tenant's data, and returns how many items and blobs it removed.

    The pass that leaves nothing behind also removes the tenant's secrets and its own row, which frees the name.
    """
    tenant = deleted.name

    def still_deleted(source: Reader | Transaction) -> bool:
        """Whether the name still belongs to the deleted tenant.

        Another pass may have finished, and a new tenant may have the name. So call this after listing what to delete.
        """
        return (found := source.get(Tenant, deleted.key)) is not None and found.deleted_at == deleted.deleted_at

    def remove(txn: Transaction, key: Key) -> None:
        if still_deleted(txn):
            txn.delete(key)

    keys = list(dict.fromkeys(itertools.islice(_stored_by(engine, tenant), MAX_ITEMS_PER_PASS)))
    raise_first(transact_each(engine, keys, remove, prefetch=Reader.fetch))
    paths = itertools.chain.from_iterable(map(engine.blobs.paths, tenant_prefixes(tenant)))
    blobs = list(itertools.islice(paths, PAGE))
    # The items are listed again, because a run in progress may have written meanwhile, and an index may lag.
    last = len(blobs) < PAGE and next(_stored_by(engine, tenant), None) is None
    secrets = engine.secrets.names(tenant) if last else []
    if not still_deleted(Reader(engine.store)):
        return 0
    for path in blobs:
        engine.blobs.delete(path)
    for name in secrets:
        engine.secrets.delete(tenant, name)
    if last:
        transact(engine, lambda txn: remove(txn, deleted.key))
        clear_gauges(engine, tenant)
    return len(keys) + len(blobs)


def _stored_by(engine: Engine, tenant: str) -> Iterator[Key]:
    """Yields the keys of the tenant's items. Each item comes after the items that are found through it."""
    store, reader = engine.store, Reader(engine.store)

    def whole(partition: str) -> list[Key]:
        return reader.keys(partition, Span(descending=True), limit=MAX_ITEMS_PER_PASS)

    @cache
    def kept_for(task: str) -> list[Key]:
        partitions = (
            join_partition(tenant, task),
            instant_partition(tenant, task),
            unstarted_partition(tenant, task),
            Turn.key_for(tenant, task).partition,
        )
        return [key for partition in partitions for key in whole(partition)]

    yield from (*walk_list(store, key_list(tenant)), *walk_list(store, name_list(tenant)))
    for key in (*whole(task_partition(tenant)), *whole(task_partition(tenant, internal=True))):
        yield from (Cursor.key_of(tenant, key.sort), *kept_for(key.sort), key)
    for name in run_lists(tenant):
        for key in walk_list(store, name):
            for run in reader.many(Run, [key]):
                yield from (*(whole(log_partition(tenant, run.id)) if run.log_lines else ()), *kept_for(run.task))
                held = (run.turn, *(run.lease.pools if run.lease else ())) if run.key_value or run.lease else ()
                for pool in () if run.final or run.is_later else held:
                    yield from whole(Pool.key_of(tenant, pool).partition)
            yield key
    for name in (pool_list(tenant), keyed_list(tenant), event_list(tenant)):
        for key in walk_list(store, name):
            yield from whole(key.partition)
    for shape in (reader.get(Shapes, Shapes.key_of(tenant)) or Shapes(tenant=tenant)).shapes:
        yield from whole(Subscription.partition_of(tenant, shape))
    for partition in (alert_partition(tenant), open_alert_partition(tenant), audit_partition(tenant)):
        yield from whole(partition)
    for collection in whole(collection_partition(tenant)):
        yield from (*whole(data_partition(tenant, collection.sort.removesuffix("/"))), collection)
    yield from (*whole(setback_partition(tenant)), *whole(deadline_partition(tenant)))
    for partition_of in (throttle_partition, finished_partition, cleanup_partition, agent_partition):
        yield from whole(partition_of(tenant))
    for partition in (
        *time_partitions(tenant),
        *rollup_partitions(tenant),
        history_partition(tenant),
        maintenance_partition(tenant),
    ):
        yield from whole(partition)
    floors = (FenceFloor(tenant=tenant, number=number).key for number in range(FENCE_FLOORS))
    yield from store.get_many([Watch.key_of(tenant), RollupDue.key_of(tenant), Webhooks.key_of(tenant), *floors])
    yield from (*whole(Shapes.key_of(tenant).partition), *whole(TaskCount.key_of(tenant).partition))
