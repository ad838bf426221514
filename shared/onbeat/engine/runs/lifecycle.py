"""The writes that move a run from state to state. Leases, indexes, breaches and events change in the same commit."""

from datetime import datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple

from pydantic import JsonValue

from onbeat.engine.core.log import log_run
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import deliveries, pools, turns, unstarted
from onbeat.model.errors import Damaged
from onbeat.model.event import StoredEvent
from onbeat.model.pipeline import Deadline, RunAtInstant
from onbeat.model.run import MAX_KEPT_GENERATIONS, Cause, Ending, Generation, Refusals, Run, State, Stopping, instant_in
from onbeat.model.task import StoredTask, Task
from onbeat.model.time import format_duration, format_instant
from onbeat.ports.blobs import input_lifetime
from onbeat.ports.targets import Outcome
from onbeat.ports.timers import Wake
from onbeat.rules.runs.deadlines import new_breaches, wake_at
from onbeat.rules.runs.retry import refusal_delay, retry_delay
from onbeat.rules.schedule.periods import next_time_of_day

# The change feed's topics for a run.
UPDATED = "updated"
RETRY = "retry"
INTERRUPT = "interrupt"
SHARDS = "shards"
STOP = "stop"
BACKFILL = "backfill"
DISMISSED = "dismissed"
# One of Onbeat's own runs has started or ended long after the time in its id.
FAR = "far"
# A webhook's receiver wants no more deliveries.
GONE = "gone"
# The run's task has no labels, which spares the feed a read of it.
UNLABELLED = "unlabelled"
# The run was claimed before it was due, so its worker measures how late it starts.
AHEAD = "ahead"
# These two are followed by the kind of breach, and by the handle of the work to stop.
BREACHED = "breached:"
ABORT = "abort:"

_NO_TASK = "the task is deleted or broken, so there is no further attempt"
_KEPT_WHEN_REOPENED = (
    *("id", "tenant", "task", "triggered_by", "slot", "attempts", "revision", "params", "params_hash", "event"),
    *("chain", "shard", "log_lines", "works_for", "key_value", "turn_key", "upstream", "step_of", "trace"),
)


def save(txn: Transaction, run: Run, *topics: str, new: bool = False) -> Run:
    """Stages the run with its breaches, wake time and feed topics updated, and returns it.

    `new` says that the run has no row yet, which saves a read.
    """
    before = None if new else txn.get(Run, run.key)
    if run.unstarted and (run.final or run.state == "running"):
        run = unstarted.remove(txn, run)
    settings = txn.engine.settings
    moved = run.state != "scheduled" and (
        not before or (before.state, before.generation) != (run.state, run.generation)
    )
    breaches = new_breaches(run, txn.now)
    if breaches:
        run = run.but(breaches=run.breaches + breaches)
    run = run.but(
        revision=max(run.revision, before.revision if before else 0) + (moved or bool(breaches)),
        changed_at=txn.now if moved or breaches else run.changed_at,
        wake_at=wake_at(run, txn.now, horizon=settings.reach, grace=settings.grace),
        # A slot that ran while the clock was ahead must be remembered until it has passed.
        expires_at=max(run.finished_at, run.slot or run.finished_at) + settings.retention if run.finished_at else None,
    )
    if not run.internal:
        topics += (UPDATED,) * moved + tuple(BREACHED + kind for kind in breaches)
    elif moved and txn.now - instant_in(run.id) > settings.prompt:
        topics += (FAR,)
    txn.put(run, *topics)
    if not run.shard and (run.works_for or (before and before.works_for)):
        _file_by_instant(txn, before, run)
    if moved:
        txn.afterwards(lambda: log_run(run))
    return run


def _file_by_instant(txn: Transaction, before: Run | None, run: Run) -> None:
    if before and (before.works_for, before.generation) == (run.works_for, run.generation):
        return
    if before and before.works_for:
        txn.delete(RunAtInstant.key_of(run.tenant, run.task, before.works_for, run.id))
    if run.works_for:
        until = (run.join and run.join.until) or txn.now
        kept = until + input_lifetime(txn.engine.settings.retention)
        txn.put(RunAtInstant(tenant=run.tenant, task=run.task, as_of=run.works_for, run_id=run.id, expires_at=kept))


def wake_for(run: Run, at: datetime, cause: Cause) -> Wake:
    """Returns a wake for the run, with its key."""
    return Wake(run.tenant, run.id, at, cause, run.turn_key)


def schedule_delayed(txn: Transaction, run: Run, *, new: bool) -> Run:
    """Saves a delayed run that is not yet due, and sets its timer if one reaches that far."""
    assert run.delay is not None
    if run.fire_at <= txn.now + txn.engine.settings.reach:
        txn.wake(wake_for(run, run.fire_at, "timer"))
        return save(txn, run.but(delay=run.delay.but(armed=True)), new=new)
    if run.works_for:
        return save(txn, run, new=new)
    # It has no deadlines, wake time or events yet, so there is nothing for `save` to work out.
    txn.put(run)
    return run


def working_for(run: Run, as_of: datetime) -> Run:
    """Returns the run with this `as_of`, which is stored only if its slot or its id does not say it."""
    return run.but(works_for=None if as_of == (run.slot or instant_in(run.id)) else as_of)


def reopened(run: Run, fire_at: datetime) -> Run:
    """Returns a final run's next generation. It has no SLA, because the first generation met or breached that."""
    ended = Generation(
        number=run.generation,
        state=run.state,
        reason=run.reason,
        fire_at=run.fire_at,
        started_at=run.started_at,
        finished_at=run.finished_at or fire_at,
        start_by=run.start_by,
        breaches=run.breaches,
    )
    earlier = (*run.earlier, ended)
    return Run(
        **{name: getattr(run, name) for name in _KEPT_WHEN_REOPENED},
        fire_at=fire_at,
        generation=run.generation + 1,
        earlier=earlier[:1] + earlier[1:][1 - MAX_KEPT_GENERATIONS :],
        join=run.join and run.join.but(outdated=False),
        kept_result=run.result if run.state == "succeeded" else run.kept_result,
    )


def with_deadlines(txn: Transaction, run: Run, task: Task) -> Run:
    """Returns the run with its `start_by` and `finish_by`, which count from its `fire_at` and its `as_of`."""
    within = task.sla.finish_within
    run = with_time_of_day(txn, run, task)
    finish_by = min(filter(None, (run.finish_by, within and run.fire_at + within)), default=None)
    return run.but(start_by=run.fire_at + task.sla.start_within, finish_by=finish_by)


def with_time_of_day(txn: Transaction, run: Run, task: Task) -> Run:
    """Returns the run with only the deadline that `sla.finish_by` gives it, unless that had passed when it came due."""
    if "finish" in run.breaches:
        return run
    if task.sla.finish_by is None:
        return run.but(finish_by=None) if run.finish_by else run
    deadline = next_time_of_day(run.as_of, task.sla.finish_by, task.zone_name)
    if deadline > run.fire_at or deadline == run.finish_by:
        return run.but(finish_by=deadline)
    row = txn.get(Deadline, Deadline.key_of(run.tenant, run.task))
    if row and run.as_of in row.missed:
        return run.but(finish_by=deadline, breaches=(*run.breaches, "finish"))
    return run.but(finish_by=None)


def excused(run: Run) -> Run:
    """Returns the run without its SLA deadlines, because a run that a pause holds is not in breach."""
    return run.but(start_by=None, finish_by=None) if run.start_by or run.finish_by else run


def close(
    txn: Transaction,
    run: Run,
    state: State,
    reason: str | None,
    *topics: str,
    at: datetime | None = None,
    new: bool = False,
) -> Run:
    """Makes a run that is not running final, and gives up its turn and its places in queues."""
    run = pools.requeue(txn, run, None)
    if run.has_turn:
        pools.release(txn, run.tenant, run.turn, run.id)
    if run.join and run.join.until:
        run = run.but(join=run.join.but(until=None))
    closed = run.but(
        state=state, reason=reason, finished_at=at or txn.now, has_turn=False, next_attempt_at=None, cancel_reason=None
    )
    return save(txn, count_shard(txn, closed), *topics, new=new)


def parent_of(txn: Transaction, run: Run) -> Run | None:
    """Returns a shard's parent, or None if the run is not a shard or its parent has been reopened or has expired."""
    parent = txn.get(Run, Run.key_of(run.tenant, run.shard.parent)) if run.shard else None
    return parent if parent and parent.fan_out and run.shard and parent.fan_out.id == run.shard.fan_out else None


def count_shard(txn: Transaction, run: Run) -> Run:
    """Counts a final shard in its parent's progress, replacing any earlier count. The caller saves the shard."""
    parent, shard = parent_of(txn, run), run.shard
    if not (parent and parent.fan_out and parent.progress and shard):
        return run
    counted = "done" if run.state == "succeeded" else "failed"
    done, failed = ((counted == side) - (shard.counted == side) for side in ("done", "failed"))
    plan, progress = parent.fan_out, parent.progress
    active = tuple(index for index in plan.active if index != shard.index)
    parent = parent.but(
        fan_out=plan.but(active=active, failed_shards=plan.failed_shards + failed),
        progress=progress.but(done=progress.done + done * shard.items, failed=progress.failed + failed * shard.items),
    )
    save(txn, parent, *([SHARDS] if parent.open_fan_out else []))
    return run.but(shard=shard.but(counted=counted))


class End(NamedTuple):
    """How an attempt ended."""

    ending: Ending
    outcome: Outcome
    at: datetime
    # Stored with a success, and delivered from the change feed.
    emits: StoredEvent | None = None
    # Whether runs of its task seldom queue for their turn, so that `turns` applies.
    may_leave_turn: bool = False
    unlabelled: bool = False


def failure(ending: Ending, error: str, at: datetime) -> End:
    """Returns the `End` of an attempt that failed with a retryable error."""
    return End(ending, Outcome("failed", error=error), at)


def end_attempt(txn: Transaction, run: Run, end: End, *topics: str) -> Run:
    """Records the running attempt's end and releases its leases. The run then succeeds, retries, fails or is cancelled.

    If the attempt's work may still go on in a service, it keeps its leases until the change feed has stopped that work.
    The caller has checked that the attempt is still the run's owner.
    """
    lease = run.lease
    assert lease is not None
    if lease.handle and end.ending in ("timed_out", "cancelled", "lost"):
        if lease.stopping:
            return save(txn, run)
        stopping = Stopping(ending=end.ending, error=end.outcome.error)
        lease = lease.but(stopping=stopping, poll_at=txn.now + txn.engine.settings.grace)
        return save(txn, run.but(lease=lease, reason="waiting for its work to be stopped"), STOP, *topics)
    if lease.stopping and end.ending == "failed":
        return end_stopped(txn, run, *topics)
    return _record_end(txn, run, end, *topics)


def end_stopped(txn: Transaction, run: Run, *topics: str) -> Run:
    """Ends an attempt whose work no longer has to be waited for, in the way that was decided before it was stopped."""
    stopping = run.lease.stopping if run.lease else None
    assert stopping is not None
    return _record_end(txn, run, End(stopping.ending, Outcome("failed", error=stopping.error), txn.now), *topics)


def _record_end(txn: Transaction, run: Run, end: End, *topics: str) -> Run:
    assert run.lease is not None
    topics += (UNLABELLED,) * end.unlabelled
    for name in run.lease.pools:
        pools.release(txn, run.tenant, name, run.id)
    outcome, attempt = end.outcome, run.attempts[-1]
    # Either time may be from a clock that has since been corrected.
    ended_at = min(end.at, txn.now)
    at = max(ended_at, attempt.started_at)
    if outcome.refused:
        return _put_back(txn, run.but(lease=None, error=outcome.error), ended_at, *topics)
    attempt = attempt.but(finished_at=at, outcome=end.ending, status=outcome.status, error=outcome.error)
    result: JsonValue = outcome.result if end.ending == "succeeded" else None
    run = run.but(attempts=(*run.attempts[:-1], attempt), lease=None, result=result, error=outcome.error, refusals=None)

    if run.is_delivery and not run.cancel_reason and outcome.status != HTTPStatus.GONE:
        last = not (outcome.retryable or outcome.status)
        deliveries.note_attempt(txn, run, succeeded=end.ending == "succeeded", last=last)
    if end.ending == "succeeded":
        run = run.but(kept_result=None)
        if end.may_leave_turn and turns.may_leave(txn, run):
            run = run.but(has_turn=False)
        return close(txn, run, "succeeded", None, *topics, at=at)
    if run.cancel_reason:
        return close(txn, run, "cancelled", run.cancel_reason, *topics, at=at)
    if run.is_delivery and run.forced:
        return close(txn, run.but(dismissed=True), "failed", "a test is not tried again", *topics, at=at)
    policy = task.retry if (task := _task_of(txn, run)) else None
    if run.is_delivery and outcome.status == HTTPStatus.GONE:
        return close(txn, run, "failed", "the receiver is gone, so the webhook is disabled", GONE, *topics, at=at)
    # Standard Webhooks has a delivery tried again after any other status.
    if not (outcome.retryable or (run.is_delivery and outcome.status)):
        reason = "the error is not retryable"
    elif policy is None:
        reason = _NO_TASK
    elif run.attempt >= policy.max_attempts:
        reason = "its only attempt failed" if run.attempt == 1 else f"all {run.attempt} attempts failed"
    else:
        next_at = at + retry_delay(policy, run.attempt, run.idempotency_key, outcome.retry_after)
        if run.is_delivery:
            # It may wait for hours, and newer events must not wait behind it.
            pools.release(txn, run.tenant, run.turn, run.id)
            run = run.but(has_turn=False)
        reason = f"attempt {run.attempt + 1} of {policy.max_attempts} is due at {format_instant(next_at)}"
        return save(txn, run.but(state="retrying", reason=reason, next_attempt_at=next_at), RETRY, *topics)
    return close(txn, run, "failed", reason, *topics, at=at)


def _put_back(txn: Transaction, run: Run, at: datetime, *topics: str) -> Run:
    """Takes back an attempt whose call was refused, and sets the time of the next try."""
    before, left = run.refusals or Refusals(), run.attempt - 1
    refusals = before.but(count=before.count + 1)
    run = run.but(
        attempt=left, attempts=run.attempts[:-1], started_at=run.started_at if left else None, refusals=refusals
    )
    if run.cancel_reason:
        return close(txn, run, "cancelled", run.cancel_reason, *topics, at=at)
    if (task := _task_of(txn, run)) is None:
        return close(txn, run, "failed", _NO_TASK, *topics, at=at)
    if (delay := refusal_delay(before, task.max_wait, run.idempotency_key)) is None:
        waited = format_duration(timedelta(seconds=before.waited.total_seconds() // 1))
        reason = f"gave up after {refusals.count} refusals in {waited} (max_wait): {run.error}"
        return close(txn, run, "failed", reason, *topics, at=at)
    reason = f"attempt {left + 1} has not been used, and is due again at {format_instant(at + delay)}: {run.error}"
    run = run.but(state="retrying", reason=reason, next_attempt_at=at + delay)
    return save(txn, run.but(refusals=refusals.but(waited=before.waited + delay)), RETRY, *topics)


def _task_of(txn: Transaction, run: Run) -> Task | None:
    try:
        task = txn.get(StoredTask, StoredTask.key_of(run.tenant, run.task))
        return task.spec if task else None
    except Damaged:
        return None


def cancel(txn: Transaction, run: Run, reason: str) -> Run:
    """Cancels a run that is not final.

    If a worker or a service is still at work for the run, it keeps its leases until that work has been stopped.
    """
    if run.lease is None:
        return close(txn, run, "cancelled", reason)
    if run.open_fan_out or run.backfill:
        return save(txn, run.but(cancel_reason=run.cancel_reason or reason), BACKFILL if run.backfill else SHARDS)
    if run.lease.detached:
        return end_attempt(txn, run.but(cancel_reason=reason), End("cancelled", Outcome("stopped"), txn.now))
    return run if run.cancel_reason else save(txn, run.but(cancel_reason=reason), INTERRUPT)
