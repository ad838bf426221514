"""Creating, replacing and deleting tasks."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onbeat.engine.core import alerts, audit, task_history, task_stats
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.together import together
from onbeat.engine.core.transaction import Transaction, raise_first, transact_each
from onbeat.engine.events import subscriptions
from onbeat.engine.events.followers import Followers, parents_of
from onbeat.engine.runs import pools, turns, unstarted
from onbeat.engine.tasks import deadline_rows, finished, rescheduling, throttles
from onbeat.engine.tasks.validation import (
    DEFINED_IN_CODE,
    Effect,
    Proposal,
    check_task_quota,
    readable_task,
    review_each,
)
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.access import Actor
from onbeat.model.alert import TASK_KINDS, OpenAlert
from onbeat.model.delay import Cleanup
from onbeat.model.errors import Conflict, Damaged, NotFound, Stale, Unavailable
from onbeat.model.json import same_json
from onbeat.model.pool import Turn, pool_name
from onbeat.model.task import Cursor, Pause, StoredTask
from onbeat.model.task_history import LastRevision
from onbeat.model.tenant import FinishedCount, TaskCount, Tenant

# Passed as `if_revision`, this requires only that the task exists.
ANY_REVISION = -1
# And this, that it does not.
NO_REVISION = -2


class Registered(NamedTuple):
    """The result of registering a task: the stored task, what changed, and any warnings."""

    task: StoredTask
    change: Effect
    warnings: list[str]


def register(engine: Engine, actor: Actor, written: object, *, if_revision: int | None = None) -> Registered:
    """Creates or replaces one task. With `if_revision`, only if that is its present revision."""
    (proposal,) = raise_first(review_each(engine, actor.tenant, [written]))
    return raise_first(register_each(engine, actor, [proposal], if_revision=if_revision))[0]


def register_one(engine: Engine, actor: Actor, proposal: Proposal, *, if_revision: int | None = None) -> Registered:
    """Stores one proposal. An actor's tasks that come at once share a commit, and do not race for the task count."""
    work = partial(register_each, engine, actor, if_revision=if_revision)
    return together((register_each, id(engine), actor, if_revision), proposal, work)


def register_each(
    engine: Engine,
    actor: Actor,
    proposals: Sequence[Proposal],
    *,
    if_revision: int | None = None,
    definitions: bool = False,
    restored: int | None = None,
) -> list[Registered | Exception]:
    """Stores validated proposals, and returns a result or an error for each.

    `definitions` says that they are plugins' jobs. A job cannot replace an ordinary task, nor the reverse.
    `restored` is the revision that a rollback goes back to.
    """
    follow_up = rescheduling.FollowUp(engine, actor.tenant)

    def step(txn: Transaction, proposal: Proposal) -> Registered:
        old = readable_task(txn, actor.tenant, proposal.task.name)
        check_revision(proposal.task.name, old, if_revision)
        if old and same_json(old.document, proposal.document):
            return Registered(old, "none", proposal.warnings)
        if old and old.definition != definitions:
            raise Conflict(f"The name {old.name} is that of {'a task' if definitions else DEFINED_IN_CODE}")
        stored = (
            _replace(txn, actor, old, proposal, follow_up)
            if old
            else _create(txn, actor, proposal, follow_up, definitions)
        )
        for rows in (deadline_rows, finished, throttles):
            rows.follow_edit(txn, old, stored)
        task_history.keep_change(txn, actor, old, stored, restored)
        still_paused = not old and stored.pause and stored.pause.since < txn.now
        warnings = ["The task was paused when it was removed, and still is. Resume it to run it."] * bool(still_paused)
        return Registered(stored, "update" if old else "create", proposal.warnings + warnings)

    def prefetch(reader: Reader, batch: list[Proposal]) -> None:
        _prefetch(reader, actor.tenant, [proposal.task.name for proposal in batch])

    results = transact_each(engine, proposals, step, prefetch=prefetch)
    follow_up.run()
    return results


def check_revision(name: str, stored: StoredTask | None, if_revision: int | None) -> None:
    """Raises `Stale` unless the task is as the request expects."""
    if if_revision == NO_REVISION:
        if stored:
            raise Stale(f"The task {name} exists already")
    elif if_revision is not None and (stored is None or if_revision not in (stored.revision, ANY_REVISION)):
        now = f"is at revision {stored.revision}, not {if_revision}" if stored else "does not exist"
        raise Stale(f"The task {name} {now}")


def delete_one(engine: Engine, actor: Actor, name: str, *, if_revision: int | None, keep_pause: bool) -> None:
    """Deletes one task, in one commit with the others that the actor is deleting."""
    work = partial(delete_each, engine, actor, if_revision=if_revision, keep_pause=keep_pause)
    together((delete_each, id(engine), actor, if_revision, keep_pause), name, work)


def delete_each(
    engine: Engine,
    actor: Actor,
    names: Sequence[str],
    *,
    if_revision: int | None = None,
    definitions: bool = False,
    keep_pause: bool = False,
) -> list[Exception | None]:
    """Deletes tasks, and returns None or an error for each.

    Their history is kept. Runs that are delayed, waiting or retrying are cancelled. Running ones continue.
    With `keep_pause`, a task that is paused is paused again if it is created again.
    """
    follow_up = rescheduling.FollowUp(engine, actor.tenant)

    def step(txn: Transaction, name: str) -> None:
        stored = None
        with suppress(Damaged):
            if (stored := txn.get(StoredTask, StoredTask.key_of(actor.tenant, name))) is None:
                raise NotFound(f"There is no task {name}")
        if stored and if_revision not in (None, ANY_REVISION, stored.revision):
            raise Stale(f"The task {name} is at revision {stored.revision}; the request was for revision {if_revision}")
        if stored and stored.definition and not definitions:
            raise Conflict(f"The task {name} is {DEFINED_IN_CODE}")
        if stored:
            subscriptions.unsubscribe(txn, stored)
            task_history.keep_change(txn, actor, stored, None)
            task_history.keep_end(txn, stored, with_pause=keep_pause)
        txn.delete(StoredTask.key_of(actor.tenant, name))
        txn.delete(Cursor.key_of(actor.tenant, name))
        deadline_rows.follow_edit(txn, stored, None)
        finished.follow_edit(txn, stored, None)
        if not definitions:
            _count(txn, actor.tenant, -1)
            finished.count_again(txn, actor.tenant, name, stored)
        if unstarted.total(txn.stored, actor.tenant):
            txn.overwrite(Cleanup(tenant=actor.tenant, task=name, once="deleted", at=txn.now))
        # The turn outlives the task for a while, so that fences go on rising if the name is used again.
        turn = turns.settled(txn, actor.tenant, name)
        pools.save(txn, turn.but(expires_at=txn.now + engine.settings.retention), freed=True)
        task_stats.retire(txn, actor.tenant, name, txn.now + engine.settings.retention)
        pools.recheck(txn, actor.tenant, pool_name("pause", name))
        alerts.resolve(txn, actor.tenant, "broken_task", name)
        alerts.resolve(txn, actor.tenant, "task_failing", name)
        audit.record(txn, actor, "task.delete", name)
        follow_up.note(txn, name, stored, withdraw=True, disturb=True)

    def prefetch(reader: Reader, batch: list[str]) -> None:
        _prefetch(reader, actor.tenant, batch)
        reader.fetch(OpenAlert.key_of(actor.tenant, kind, name) for name in batch for kind in TASK_KINDS)
        task_stats.fetch_stats(reader, [(actor.tenant, name) for name in batch])

    results = transact_each(engine, names, step, prefetch=prefetch)
    with suppress(Unavailable):
        # Their followers' joins can no longer complete. If this is lost, they wait until their time is up.
        followers = Followers(engine, actor.tenant, listed=len(names) > 1)
        follow_up.recheck(follower for name in names for follower in followers.of(name))
    follow_up.run()
    return results


def _prefetch(reader: Reader, tenant: str, names: list[str]) -> None:
    keys = [Tenant.key_of(tenant), TaskCount.key_of(tenant), FinishedCount.key_of(tenant)]
    for name in names:
        keys += [StoredTask.key_of(tenant, name), Cursor.key_of(tenant, name)]
        keys += [Turn.key_for(tenant, name), LastRevision.key_of(tenant, name)]
    reader.fetch(keys)


def _count(txn: Transaction, tenant: str, change: int) -> None:
    count = txn.get(TaskCount, TaskCount.key_of(tenant)) or TaskCount(tenant=tenant)
    txn.put(count.but(tasks=max(count.tasks + change, 0)))


def _create(
    txn: Transaction, actor: Actor, proposal: Proposal, follow_up: rescheduling.FollowUp, definition: bool
) -> StoredTask:
    task, limits = proposal.task, require_tenant(txn, actor.tenant).limits
    try:
        txn.get(StoredTask, StoredTask.key_of(actor.tenant, task.name))
        if not definition:
            _count(txn, actor.tenant, +1)
            check_task_quota(limits, finished.counted_tasks(txn, actor.tenant))
    except Damaged:
        alerts.resolve(txn, actor.tenant, "broken_task", task.name)
    revision, pause = task_history.take_over(txn, actor.tenant, task.name)
    stored = proposal.as_stored(actor.tenant, txn.now).but(revision=revision)
    if task.paused and (pause is None or pause.until):
        pause = Pause(by=actor.id, reason="created paused", since=txn.now)
    stored = stored.but(pause=pause, definition=definition, subscribed=subscriptions.subscribe(txn, stored))
    txn.put(stored)
    if (turn := pools.turn_of(txn, actor.tenant, task.name)).expires_at:
        pools.save(txn, turn.but(expires_at=None))
        task_stats.revive(txn, actor.tenant, task.name)
    rescheduling.rewind(txn, None, stored, follow_up)
    audit.record(txn, actor, "task.create", task.name, revision=stored.revision)
    return stored


def _replace(
    txn: Transaction, actor: Actor, old: StoredTask, proposal: Proposal, follow_up: rescheduling.FollowUp
) -> StoredTask:
    changed = changed_fields(old, proposal)
    stored = old.but(
        document=proposal.document,
        revision=old.revision + 1,
        updated_at=txn.now,
        scheduled_since=txn.now if "trigger" in changed else old.scheduled_since,
    ).knowing(proposal.task)
    if "trigger" in changed:
        if finished.count_again(txn, old.tenant, old.name, old):
            check_task_quota(require_tenant(txn, old.tenant).limits, finished.counted_tasks(txn, old.tenant))
        subscriptions.unsubscribe(txn, old)
        stored = stored.but(subscribed=subscriptions.subscribe(txn, stored))
    if "on_failure" in changed and not any(dict(proposal.task.on_failure or {}).values()):
        alerts.resolve(txn, old.tenant, "task_failing", old.name)
    txn.put(stored)
    rescheduling.fence_claims(txn, stored)
    if retimed := bool({"trigger", "jitter"} & {*changed}):
        rescheduling.rewind(txn, old, stored, follow_up)
    follow_up.note(
        txn,
        old.name,
        old,
        withdraw=retimed,
        disturb=bool({"mutex", "resources", "throttle"} & {*changed})
        or ("trigger" in changed and bool(parents_of(old))),
    )
    audit.record(txn, actor, "task.update", old.name, revision=stored.revision, changed=list(changed))
    return stored


def changed_fields(old: StoredTask, proposal: Proposal) -> list[str]:
    """Returns the names of the top-level fields in which the proposal differs from the stored task."""
    names = proposal.document | old.document
    return [name for name in names if not same_json(old.document.get(name), proposal.document.get(name))]
