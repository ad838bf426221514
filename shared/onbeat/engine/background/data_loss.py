"""After a repair of the store: rebuilds the lost records that others imply, and says what else was lost."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from onbeat.engine.background.reconcile import free_orphans, repair_cursor
from onbeat.engine.core import alerts
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import PAGE, Reader, pages, walk
from onbeat.engine.core.transaction import Transaction, raise_first, raise_if_all_failed, transact, transact_each
from onbeat.engine.events import subscriptions
from onbeat.engine.runs.quarantine import quarantine_task
from onbeat.model.errors import Damaged, Unavailable
from onbeat.model.json import clip
from onbeat.model.listing import first_few
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.record import Key, digest
from onbeat.model.task import Cursor, StoredTask, task_partition
from onbeat.model.tenant import TENANT_PARTITION, UNLIMITED, Limits, TaskCount, Tenant
from onbeat.ports.store import EVERYTHING, CommitResult, Delete

MAX_NAMED = 10


def recover_from(engine: Engine, lost: Sequence[Key], note: str) -> None:
    """Deals with these records, whose bodies cannot be read, and alerts. `note` says what is known of the damage."""
    by_kind: dict[str, list[Key]] = defaultdict(list)
    for key in lost:
        by_kind[key.partition.partition("#")[0]].append(key)
    tasks = [*by_kind["task"], *by_kind["internal"]]
    # Some may have been written again since, by a request or by an earlier try at this.
    unreadable = {key: item for key, item in engine.store.get_many(lost).items() if not item.body.startswith("{")}
    # A lost task keeps its row, so that it is reported as broken until it is applied again.
    kept = {*tasks, *by_kind[TENANT_PARTITION]}
    gone = [[Delete(key, item.revision)] for key, item in unreadable.items() if key not in kept]
    if CommitResult.UNKNOWN in engine.store.commit_many(gone):
        raise Unavailable("The store did not confirm the removal of lost records")
    raise_first(transact_each(engine, by_kind[TENANT_PARTITION], _restore_tenant))
    for key in filter(unreadable.__contains__, tasks):
        cause = Damaged("it was on a damaged page of the data file", StoredTask)
        quarantine_task(engine, _tenant_of(key), key.sort, cause)
    cursors = Reader(engine.store).many(StoredTask, (StoredTask.key_of(*Cursor.names_in(k)) for k in by_kind["cursor"]))
    raise_if_all_failed(transact_each(engine, cursors, repair_cursor))
    for tenant in {_tenant_of(key) for kind in ("subscription", "shapes") for key in by_kind[kind]}:
        _subscribe_again(engine, tenant)
    for tenant in map(_tenant_of, by_kind["count"]):
        _count_again(engine, tenant)
    if by_kind["run"] or by_kind["pool"]:
        # A lost run would hold its task's turn and its mutexes until the next reconciliation.
        free_orphans(engine)

    counts = ", ".join(f"{kind}: {len(keys)}" for kind, keys in sorted(by_kind.items()) if keys)
    names = [f"{_tenant_of(key)}/{key.sort}" for key in tasks] + [f"tenant {k.sort}" for k in by_kind[TENANT_PARTITION]]
    message = f"{note} " + (f"Lost records, by kind: {counts}." if lost else "No record that is known of was lost.")
    if names:
        message += f" Set these up again: {first_few(names, MAX_NAMED)}."
    log("store.repaired", logging.ERROR, note=note, lost=[" ".join(key) for key in lost])
    transact(engine, lambda txn: alerts.fire(txn, DEFAULT_TENANT, "data_loss", digest(note), clip(message, 2000)))


def _tenant_of(key: Key) -> str:
    return key.partition.split("#")[1]


def _restore_tenant(txn: Transaction, key: Key) -> None:
    """Its limits are lost. It gets those of a new tenant, under which it may call only public URLs."""
    with suppress(Damaged):
        if txn.get(Tenant, key):
            return
    txn.put(Tenant(name=key.sort, limits=UNLIMITED if key.sort == DEFAULT_TENANT else Limits(), created_at=txn.now))


def _subscribe_again(engine: Engine, tenant: str) -> None:
    def step(txn: Transaction, key: Key) -> None:
        if stored := txn.get(StoredTask, key):
            txn.put(stored.but(subscribed=subscriptions.subscribe(txn, stored)))

    partitions = (task_partition(tenant, internal=internal) for internal in (False, True))
    keys = [task.key for each in partitions for task in walk(engine.store, StoredTask, each) if task.subscribed]
    # The shapes that are left stay in use meanwhile. Their counts end too high, which only keeps them for longer.
    raise_if_all_failed(transact_each(engine, keys, step))


def _count_again(engine: Engine, tenant: str) -> None:
    """A lost task counts too, since applying it again adds nothing to the count."""
    count = sum(
        len(keys) - sum(task.definition for task in reader.many(StoredTask, keys))
        for reader, keys in pages(engine.store, task_partition(tenant), EVERYTHING, PAGE)
    )
    transact(engine, lambda txn: txn.overwrite(TaskCount(tenant=tenant, tasks=count)))
