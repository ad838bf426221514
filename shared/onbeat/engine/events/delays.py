"""What `delay` and `cancel_on` make of an event."""

import json
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from onbeat.engine.core.event_store import keep_event
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.events.subscriptions import compiled, starting_pattern
from onbeat.engine.runs import cancels, lifecycle, unstarted
from onbeat.engine.tenants.tenants import find_tenant
from onbeat.model.delay import Delay
from onbeat.model.errors import Conflict, Damaged, Invalid
from onbeat.model.event import Absorbed, Event, StoredEvent
from onbeat.model.run import Run, run_id
from onbeat.model.task import StoredTask, Task
from onbeat.rules.keys import key_in


def spec_if_deferring(stored: StoredTask) -> Task | None:
    """Returns the task if it has `delay` or `cancel_on`, and can be read."""
    trigger = stored.document.get("trigger")
    if isinstance(trigger, dict) and ("delay" in trigger or "cancel_on" in trigger):
        with suppress(Damaged):
            return stored.spec
    return None


def starts_a_run(task: Task, event: Event) -> bool:
    """Whether an event for the task matches the pattern that starts it, and not only `cancel_on`."""
    if task.trigger is None or task.trigger.cancel_on is None:
        return True
    return compiled(json.dumps(starting_pattern(task.trigger))).matches(event.for_matching())


def cancel_some(txn: Transaction, tenant: str, task: Task, event: Event, spared: Collection[str]) -> bool:
    """Cancels the unstarted runs of the event's key, if it matches `cancel_on`. Returns whether none is left."""
    if not (task.key and task.trigger and task.trigger.cancel_on is not None):
        return True
    if not compiled(json.dumps(task.trigger.cancel_on)).matches(event.for_matching()):
        return True
    try:
        key = key_in(task.key, task.params, event)
    except Invalid:
        # No run has such a key.
        return True
    reason = f"cancelled by the event {event.id[:128]} (cancel_on)"
    return cancels.cancel_key(txn, tenant, task.name, key, reason, spared=spared).complete


def delay(txn: Transaction, run: Run, stored: StoredTask, event: StoredEvent, by: timedelta) -> Run:
    """Stores an event's run, to be due that long after the event was received."""
    due_at, tenant = event.received_at + by, find_tenant(txn, run.tenant)
    try:
        if tenant:
            unstarted.check_quota(tenant.limits, unstarted.staged_total(txn, run.tenant) + 1)
    except Conflict as error:
        return lifecycle.close(txn, run, "skipped", str(error), new=True)
    # A step of a pipeline keeps the instant of the step before it.
    as_of = run.as_of if run.upstream else due_at
    made = Delay(made_at=max(txn.now, stored.created_at))
    run = run.but(id=run_id(run.tenant, run.task, due_at, event.id), fire_at=due_at, delay=made, params_hash=None)
    keep_event(txn, run.tenant, event.id, due_at)
    absorb(txn, event, run.task, run.id)
    return lifecycle.schedule_delayed(txn, unstarted.add(txn, lifecycle.working_for(run, as_of)), new=True)


def absorb(txn: Transaction, event: StoredEvent, task: str, run_id: str) -> None:
    """Notes that the task has seen the event, so that a repeat of it does nothing."""
    txn.put(Absorbed(tenant=event.tenant, event=event.id, task=task, run_id=run_id, expires_at=event.expires_at))
