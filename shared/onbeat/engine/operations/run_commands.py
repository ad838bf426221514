"""What operators do to runs: trigger, retry, cancel, dismiss and backfill."""

import itertools
import secrets
from datetime import datetime
from typing import NamedTuple

from pydantic import JsonValue

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, batches
from onbeat.engine.core.task_queries import require_task
from onbeat.engine.core.transaction import Transaction, raise_first, transact, transact_each
from onbeat.engine.runs import admission, backfill_runs, fan_out, joins, lifecycle
from onbeat.engine.runs.metrics import JOB_ALREADY_RUNNING, JOB_REJECTED
from onbeat.engine.runs.queries import require_run
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, Invalid, Paused, Unavailable
from onbeat.model.pool import Turn
from onbeat.model.run import Run, run_id
from onbeat.model.target import JobTarget
from onbeat.model.task import StoredTask
from onbeat.model.time import format_instant, format_optional
from onbeat.ports.timers import Wake
from onbeat.rules.keys import keyed, with_key
from onbeat.rules.params import params_hash, params_of
from onbeat.rules.schedule.timetable import MOMENT, Timetable

# A year of hourly slots fits, and so does a week of minutes.
MAX_BACKFILL_SLOTS = 11_000
# With their places in the task's queue, this many fit in one commit.
SLOTS_PER_COMMIT = 48


class Origin(NamedTuple):
    """Identifies a request, so that a repeat with the same origin gets the same run."""

    at: datetime
    nonce: str


def trigger(
    engine: Engine,
    actor: Actor,
    name: str,
    params: dict[str, JsonValue] | None = None,
    *,
    force: bool = False,
    as_of: datetime | None = None,
    key: str | None = None,
    queue: bool = False,
    origin: Origin | None = None,
) -> Run:
    """Creates a manual run of a task. `force` runs it even if the task is paused.

    With `queue`, it waits for a run that is in progress, whatever the overlap policy. `key` replaces the one that
    the task's own `key` leads to.

    Overlap is decided in the commit that creates the run, so under `skip` only one of several simultaneous triggers
    succeeds. The others raise `Conflict`.
    """
    at, nonce = origin or Origin(engine.clock.now(), secrets.token_hex(16))
    identity = run_id(actor.tenant, name, at, nonce)

    def step(txn: Transaction) -> Run:
        stored = require_task(txn, actor.tenant, name)
        if existing := txn.get(Run, Run.key_of(actor.tenant, identity)):
            return existing
        if isinstance(target := stored.spec.target, JobTarget) and target.job in engine.catalog:
            engine.catalog[target.job].check_params(stored.spec.params | (params or {}))
        if stored.paused(txn.now) and not force:
            raise Paused(f"The task {name} is paused; resume it, or force this run")
        run = Run(
            id=identity,
            tenant=actor.tenant,
            task=name,
            triggered_by="manual",
            fire_at=txn.now,
            params=params or None,
            forced=force,
            trace=actor.trace,
        )
        run = run.but(params_hash=params_hash(params_of(run, stored.spec)))
        run = lifecycle.working_for(with_key(run, stored.spec) if key is None else keyed(run, key), as_of or at)
        run = lifecycle.with_deadlines(txn, run, stored.spec)
        run = admission.submit(txn, run, stored, _at_once(txn, run), catching_up=queue)
        # Beyond max_queued, the skip is recorded.
        if run.final and run.dropped_for != run.turn:
            raise _AlreadyRunning(run)
        audit.record(txn, actor, "task.trigger", name, run_id=run.id, force=force or None, as_of=format_optional(as_of))
        return run

    try:
        return transact(engine, step)
    except _AlreadyRunning as refusal:
        for metric in (JOB_ALREADY_RUNNING, JOB_REJECTED) if refusal.run.job else ():
            engine.metrics.count(metric, actor.tenant)
        raise Conflict(f"The task {name} is already running: {refusal.run.reason}") from None


class _AlreadyRunning(Exception):
    def __init__(self, run: Run) -> None:
        self.run = run


def check_generation(source: Reader | Transaction, tenant: str, run_id: str, generation: int | None) -> None:
    """Raises `Conflict` unless the run is at the generation that the caller saw, if they name one."""
    if generation is not None and (run := require_run(source, tenant, run_id)).generation != generation:
        if run.generation < generation:
            raise Conflict(f"The run {run_id} is at generation {run.generation}, not {generation}")
        raise Conflict(
            f"The run {run_id} has been retried since; it is at generation {run.generation}, and is {run.state}"
        )


def task_for_retry(source: Reader | Transaction, run: Run) -> StoredTask:
    """Returns the task that a retry of the run would use, or raises `Conflict` if it cannot be retried."""
    if not run.final:
        raise Conflict(f"The run {run.id} is {run.state}; only a run that has ended can be retried")
    if run.slots > 1:
        raise Conflict(f"The run {run.id} stands for {run.slots} missed slots; backfill them instead")
    name = run.backfill.task if run.backfill else run.task
    if (stored := source.get(StoredTask, StoredTask.key_of(run.tenant, name))) is None:
        raise Conflict(f"The task {name} has been deleted")
    return stored


def retry(txn: Transaction, actor: Actor, run_id: str, not_before: datetime | None = None) -> Run:
    """Reopens a final run as its next generation, which is due now or at `not_before`, whichever is later."""
    run = require_run(txn, actor.tenant, run_id)
    stored = task_for_retry(txn, run)
    audit.record(txn, actor, "run.retry", run_id, task=run.task, generation=run.generation + 1)
    if run.backfill:
        return backfill_runs.resume(txn, run)
    fan_out.await_again(txn, run)
    run = lifecycle.reopened(run, max(not_before or txn.now, txn.now))
    # A join is not paced, since it may first have to wait for its parents.
    if run.fire_at <= txn.now or (stored.spec.joins and (run.join or run.slot)):
        return joins.submit(txn, run.but(fire_at=txn.now), stored, new=False)
    reason = f"retried in bulk, and due at {format_instant(run.fire_at)}"
    return lifecycle.save(txn, run.but(state="retrying", reason=reason, next_attempt_at=run.fire_at), lifecycle.RETRY)


def cancel(txn: Transaction, actor: Actor, run_id: str, reason: str | None = None) -> Run:
    """Cancels a run. A repeated cancel changes nothing, and a run that ended in another way raises `Conflict`."""
    run = require_run(txn, actor.tenant, run_id)
    if run.state == "cancelled" or run.cancel_reason:
        return run
    if run.final:
        raise Conflict(f"The run {run_id} has already ended: it is {run.state}")
    audit.record(txn, actor, "run.cancel", run_id, task=run.task, reason=reason)
    return lifecycle.cancel(txn, run, f"cancelled by {actor.shown}" + (f": {reason}" if reason else ""))


def dismiss(txn: Transaction, actor: Actor, run_id: str) -> Run:
    """Takes a failed run off the dead-letter list. It stays `failed`."""
    run = require_run(txn, actor.tenant, run_id)
    if run.state != "failed":
        raise Conflict(f"The run {run_id} is {run.state}; only a failed run can be dismissed")
    if run.dismissed:
        return run
    audit.record(txn, actor, "run.dismiss", run_id, task=run.task)
    return lifecycle.save(txn, run.but(dismissed=True), lifecycle.DISMISSED)


class Backfilled(NamedTuple):
    """The result of a backfill."""

    # How many slots the period holds.
    slots: int
    # The run ids of the slots that had not run, oldest first.
    run_ids: list[str]


def backfill(engine: Engine, actor: Actor, name: str, start: datetime, end: datetime, *, dry_run: bool) -> Backfilled:
    """Queues a run for each slot from `start` to `end`, both inclusive, at which no attempt was ever made.

    It goes oldest first. If it cannot finish, it raises `Unavailable`, which says exactly which slots are left.
    """
    tenant = actor.tenant
    stored = require_task(Reader(engine.store), tenant, name)
    if (schedule := Timetable(stored).schedule) is None:
        raise Conflict(f"The task {name} has no schedule, so it has no slots to backfill")
    if end < start:
        raise Invalid("to", "must not be before from")
    if start > (now := engine.clock.now()):
        raise Invalid("from", "must not be in the future")
    slots = list(itertools.islice(schedule.between(start - MOMENT, min(end, now)), MAX_BACKFILL_SLOTS + 1))
    if len(slots) > MAX_BACKFILL_SLOTS:
        last = format_instant(slots[-2])
        raise Invalid("to", f"takes in more than the limit of {MAX_BACKFILL_SLOTS} slots; end this backfill at {last}")

    def step(txn: Transaction, slot: datetime) -> str | None:
        identity = run_id(tenant, name, slot)
        before = txn.get(Run, Run.key_of(tenant, identity))
        if before and (not before.final or before.attempts):
            return None
        if not dry_run:
            queue_slot(txn, stored, slot, before, now)
        return identity

    def prefetch(reader: Reader, batch: list[datetime]) -> None:
        reader.fetch([*(Run.key_of(tenant, run_id(tenant, name, slot)) for slot in batch), Turn.key_for(tenant, name)])

    if not dry_run:
        period: dict[str, JsonValue] = {"from": format_instant(start), "to": format_instant(end), "slots": len(slots)}
        transact(engine, lambda txn: audit.record(txn, actor, "task.backfill", name, **period))
    made: list[str | None] = []
    for batch in batches(slots, SLOTS_PER_COMMIT):
        if engine.clock.now() - now > engine.settings.longest_request:
            raise _unfinished(slots, len(made), "The request ran out of time")
        for result in transact_each(engine, batch, step, prefetch=prefetch):
            if isinstance(result, Unavailable):
                raise _unfinished(slots, len(made), "The store did not confirm a change") from result
            made += raise_first([result])
    return Backfilled(len(slots), [identity for identity in made if identity])


def queue_slot(
    txn: Transaction, stored: StoredTask, slot: datetime, before: Run | None, now: datetime, step_of: str | None = None
) -> Run:
    """Queues a backfill's run for a slot. `before` is the slot's run, which must be final, if it has one."""
    identity, place = run_id(stored.tenant, stored.name, slot), {"tenant": stored.tenant, "task": stored.name}
    run = lifecycle.reopened(before, now) if before else Run(id=identity, **place, slot=slot, fire_at=now)
    run = with_key(run.but(triggered_by="backfill", step_of=step_of), stored.spec)
    return joins.submit(txn, run, stored, new=before is None)


def _unfinished(slots: list[datetime], done: int, cause: str) -> Unavailable:
    first, last = format_instant(slots[done]), format_instant(slots[-1])
    return Unavailable(
        f"{cause}. The first {done} of {len(slots)} slots are queued or had run. Backfill from {first} to {last} for "
        f"the other {len(slots) - done}; no slot is queued twice"
    )


def _at_once(txn: Transaction, run: Run) -> Wake:
    return Wake(run.tenant, run.id, txn.now, "request")
