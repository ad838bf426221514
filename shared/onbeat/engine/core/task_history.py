"""Keeps a task's revisions and pauses, in the commits that replace them, and reads them back."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, Reader, walk
from onbeat.engine.core.transaction import Transaction
from onbeat.model.access import Actor
from onbeat.model.errors import Damaged
from onbeat.model.task import Pause, StoredTask
from onbeat.model.task_history import KEPT_REVISIONS, Action, LastRevision, PastPause, Revision, history_partition
from onbeat.ports.store import Span


class Version(NamedTuple):
    """A change, with the task as it left it. `after` is None for a deletion."""

    change: Revision
    after: StoredTask | None


def take_over(txn: Transaction, tenant: str, task: str) -> tuple[int, Pause | None]:
    """Returns the revision of a task that is being created, and any pause that its name has kept.

    A name's revisions never repeat.
    """
    with suppress(Damaged):
        if last := txn.get(LastRevision, LastRevision.key_of(tenant, task)):
            txn.delete(last.key)
            return last.revision + 1, last.pause if last.pause and last.pause.in_force(txn.now) else None
    return 1, None


def keep_end(txn: Transaction, stored: StoredTask, *, with_pause: bool) -> None:
    """Stages what a task that is being deleted leaves to the next of its name."""
    pause = stored.pause if with_pause and stored.paused(txn.now) else None
    txn.overwrite(LastRevision(tenant=stored.tenant, task=stored.name, revision=stored.revision + 1, pause=pause))
    keep_pause(txn, stored, ending=True)


def keep_change(
    txn: Transaction, actor: Actor, before: StoredTask | None, after: StoredTask | None, restored: int | None = None
) -> None:
    """Stages the revision for a task's creation, change or deletion."""
    task = after or before
    assert task is not None
    number = task.revision + (after is None)
    action: Action = "delete" if not after else "rollback" if restored else "update" if before else "create"
    kept = {"tenant": task.tenant, "task": task.name, "expires_at": txn.now + txn.engine.settings.audit_retention}
    change = Revision(
        **kept, revision=number, at=txn.now, actor=actor.id, action=action, before=before, restored=restored
    )
    # There is one already only if the task's record was lost.
    with suppress(Damaged):
        txn.get_unlikely(Revision, change.key)
    txn.put(change)
    if number > KEPT_REVISIONS:
        txn.delete(Revision.key_of(task.tenant, task.name, number - KEPT_REVISIONS))


def keep_pause(txn: Transaction, stored: StoredTask, *, ending: bool = False) -> None:
    """Keeps the task's last pause, if it has ended or is `ending` now, before the task's record loses it."""
    if stored.pause and (ending or not stored.paused(txn.now)):
        ended_at, kept = min(stored.pause.until or txn.now, txn.now), txn.now + txn.engine.settings.audit_retention
        if ended_at > stored.pause.since:
            txn.overwrite(
                PastPause(
                    tenant=stored.tenant, task=stored.name, pause=stored.pause, ended_at=ended_at, expires_at=kept
                )
            )


def pause_at(engine: Engine, tenant: str, task: str, at: datetime) -> Pause | None:
    """Returns the pause that the task was in at that time, if any."""
    reader = Reader(engine.store)
    stored = reader.get(StoredTask, StoredTask.key_of(tenant, task))
    if stored and stored.pause and stored.pause.covers(at):
        return stored.pause
    span = Span(PastPause.key_of(tenant, task, at).sort + LAST, f"{task} p{LAST}")
    past = (
        each.pause.but(until=each.ended_at)
        for each in reader.query(PastPause, history_partition(tenant), span, limit=1)
    )
    return next((pause for pause in past if pause.covers(at)), None)


def versions(engine: Engine, tenant: str, task: str) -> Iterator[Version]:
    """Yields the task's versions, newest first. One that has no revision on record has no actor and no `before`."""
    # The task is read first, so that a change which comes meanwhile is left out whole.
    reader = Reader(engine.store)
    reader.fetch([StoredTask.key_of(tenant, task), LastRevision.key_of(tenant, task)])
    after = reader.get(StoredTask, StoredTask.key_of(tenant, task))
    newest = after or reader.get(LastRevision, LastRevision.key_of(tenant, task))
    span = Span(f"{task} r", Revision.key_of(tenant, task, newest.revision).sort if newest else f"{task} r{LAST}", True)
    for change in walk(engine.store, Revision, history_partition(tenant), span, page=10):
        if after and (after.revision != change.revision or change.action == "delete"):
            yield _unrecorded(after)
            after = None
        if after or change.action == "delete":
            yield Version(change, after)
        after = change.before
    if after:
        yield _unrecorded(after)


def _unrecorded(stored: StoredTask) -> Version:
    action: Action = "create" if stored.updated_at == stored.created_at else "update"
    times = {"at": stored.updated_at, "expires_at": stored.updated_at}
    return Version(
        Revision(tenant=stored.tenant, task=stored.name, revision=stored.revision, actor=None, action=action, **times),
        stored,
    )
