"""A task with no slot left does not count towards `max_tasks`, and may ask to be deleted.

Tasks finish as time passes, with no write. So they are taken out of the count only when the quota is reached, or when
reconciliation comes to them.
"""

from contextlib import suppress

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import PAGE, Reader, batches, walk_list
from onbeat.engine.core.task_queries import is_finished
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.model.delay import Cleanup
from onbeat.model.errors import Damaged, Invalid
from onbeat.model.record import Key
from onbeat.model.task import Cursor, Finished, StoredTask, UnlistedCursor, ended_list
from onbeat.model.tenant import FinishedCount, TaskCount
from onbeat.model.time import MAX_CLOCK_LEAD
from onbeat.rules.schedule.timetable import Timetable


def counted_tasks(source: Reader | Transaction, tenant: str) -> int:
    """Returns how many tasks count towards `max_tasks`, including any that have finished and are not yet noted."""
    source.fetch([TaskCount.key_of(tenant), FinishedCount.key_of(tenant)])
    every = source.get(TaskCount, TaskCount.key_of(tenant)) or TaskCount(tenant=tenant)
    return max(every.tasks - _finished_count(source, tenant).tasks, 0)


def make_room(engine: Engine, tenant: str, wanted: int) -> None:
    """Takes at least this many finished tasks out of the count, if there are as many."""

    def prefetch(reader: Reader, cursors: list[Key]) -> None:
        names = [Cursor.names_in(key) for key in cursors]
        reader.fetch([*cursors, *(kind.key_of(*each) for each in names for kind in (StoredTask, Finished))])

    for cursors in batches(walk_list(engine.store, ended_list(tenant)), PAGE):
        results = transact_each(engine, cursors, lambda txn, key: note(txn, *Cursor.names_in(key)), prefetch=prefetch)
        if (wanted := wanted - results.count(True)) <= 0:
            return


def note(txn: Transaction, tenant: str, name: str) -> bool:
    """Takes the task out of the count if it has finished. Returns whether it did."""
    cursor, stored = txn.get(Cursor, Cursor.key_of(tenant, name)), txn.get(StoredTask, StoredTask.key_of(tenant, name))
    if cursor is None or cursor.slot or stored is None or stored.definition or not is_finished(stored, txn.now):
        return False
    if txn.get(Finished, Finished.key_of(tenant, name)):
        return False
    txn.put(UnlistedCursor(tenant=tenant, task=name))
    txn.put(Finished(tenant=tenant, task=name))
    txn.check(stored.key)
    count = _finished_count(txn, tenant)
    txn.put(count.but(tasks=count.tasks + 1))
    return True


def count_again(txn: Transaction, tenant: str, name: str, old: StoredTask | None) -> bool:
    """Undoes `note` for a task that is deleted or given a new trigger. Returns whether it had been noted."""
    with suppress(Damaged, Invalid):
        if old and not Timetable(old).is_finished(txn.now + MAX_CLOCK_LEAD):
            return False
    txn.check(key := Finished.key_of(tenant, name))
    if txn.get(Finished, key) is None:
        return False
    txn.delete(key)
    count = _finished_count(txn, tenant)
    txn.put(count.but(tasks=max(count.tasks - 1, 0)))
    return True


def follow_edit(txn: Transaction, old: StoredTask | None, new: StoredTask | None) -> None:
    """Sets, moves or removes the time at which a task with `delete_when_finished` is looked at."""
    if new and new.spec.delete_when_finished and not new.definition:
        last = Timetable(new).last_firing(txn.now)
        txn.overwrite(Cleanup(tenant=new.tenant, task=new.name, once="finished", at=last.fire_at if last else txn.now))
    elif old and old.document.get("delete_when_finished"):
        txn.delete(Cleanup.key_of(old.tenant, old.name, "finished"))


def _finished_count(source: Reader | Transaction, tenant: str) -> FinishedCount:
    return source.get(FinishedCount, FinishedCount.key_of(tenant)) or FinishedCount(tenant=tenant)
