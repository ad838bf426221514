"""The sweep finds overdue runs and pools in two sparse time indexes, whichever messages were lost.

It ends attempts whose heartbeats have stopped, marks runs that waited too long as missed, records SLA breaches, resends
lost wakes and polls detached work. It starts no attempt itself.
"""

import itertools
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader, batches
from onbeat.engine.core.sharing import due_here
from onbeat.engine.core.transaction import BATCH, Transaction, raise_if_all_failed, transact, transact_each
from onbeat.engine.execution import attempts, stopping
from onbeat.engine.execution.calls import sanitise, stored_secret_values
from onbeat.engine.execution.claim import CONFIRM_WITHIN, closed_flag, withdraw
from onbeat.engine.pipelines import backfills
from onbeat.engine.runs import admission, agent_queues, fan_out, gates, joins, lifecycle, pools
from onbeat.engine.runs.lifecycle import End, failure
from onbeat.model.errors import Damaged, Invalid, Unavailable
from onbeat.model.pool import REVIEW_QUEUE, AgentQueue, Pool
from onbeat.model.record import Key
from onbeat.model.run import WAKE_QUEUE, Handle, Run, arn_in
from onbeat.model.task import StoredTask
from onbeat.model.time import LAST_INSTANT, format_duration
from onbeat.ports.targets import Outcome
from onbeat.rules.runs.deadlines import new_breaches, ready_at
from onbeat.rules.schedule.timetable import Timetable

# Detached work is polled at intervals of a tenth of its age, within these bounds.
POLL_BOUNDS = timedelta(seconds=5), timedelta(minutes=5)
# Work that announces its end is polled only in case the event was lost. An account may call DescribeExecution 10 times
# a second in some regions, which at this interval is enough for 6,000 executions.
ANNOUNCED_POLL = timedelta(minutes=10)
LONGEST_SWEEP = timedelta(seconds=20)


def sweep(engine: Engine) -> int:
    """Handles every run and pool that is due for a check, and returns how many it examined."""
    now, outcomes = engine.clock.now(), list[object]()
    for keys in _overdue(engine, WAKE_QUEUE, now):
        results = transact_each(engine, keys, _sweep_run, prefetch=Reader.fetch)
        outcomes += _report(keys, results)
        going_on = [run for run in results if isinstance(run, Run) and not poll(engine, run)]
        overdue = [run.key for run in going_on if run.lease and run.lease.poll_at is None]
        _report(overdue, transact_each(engine, overdue, _sweep_run, prefetch=Reader.fetch))
    for keys in _overdue(engine, REVIEW_QUEUE, now):
        outcomes += _report(keys, transact_each(engine, keys, _review_pool, prefetch=Reader.fetch))
    raise_if_all_failed(outcomes)
    return len(outcomes)


def _overdue(engine: Engine, queue: str, now: datetime) -> Iterator[list[Key]]:
    """Yields batches of keys until its time is up. The next sweep goes on from there."""
    until = engine.clock.now() + LONGEST_SWEEP
    found = batches(due_here(engine, "sweep", queue, now), BATCH)
    return itertools.takewhile(lambda _: engine.clock.now() < until, found)


def recover(engine: Engine) -> None:
    """Ends interrupted attempts as lost and sets every timer again, after a restart.

    Only a process that has just started and is the only one may call this, because it assumes that every timer is lost
    and every worker is dead.
    """

    def step(txn: Transaction, key: Key) -> None:
        run = txn.get(Run, key)
        if run and run.lease and run.lease.stopping:
            stopping.try_again(txn, run)
        elif run and (lease := run.lease) and (lease.reporting or lease.agent):
            # The target could not send heartbeats while the server was down, so it gets a new lease.
            length = lease.length if lease.reporting else CONFIRM_WITHIN
            lifecycle.save(txn, run.but(lease=lease.but(detached=not lease.agent, expires_at=txn.now + length)))
        elif run and run.lease and not run.lease.detached:
            lifecycle.end_attempt(txn, run, failure("lost", "the server stopped before the target answered", txn.now))
        elif run and (at := ready_at(run)):
            txn.wake(lifecycle.wake_for(run, at, "sweep"))

    def recheck(txn: Transaction, key: Key) -> None:
        if pool := txn.get(Pool, key):
            pools.recheck(txn, pool.tenant, pool.name)

    # The keys are listed before any write, since a write moves a key further along the index.
    for queue, action in ((WAKE_QUEUE, step), (REVIEW_QUEUE, recheck)):
        keys = list(engine.store.due(queue, LAST_INSTANT))
        _report(keys, transact_each(engine, keys, action, prefetch=Reader.fetch))


def poll_handle(engine: Engine, handle: str) -> None:
    """Polls the run whose work has this handle, after an event says that the work has ended.

    The event is only a hint, so the service itself is asked. If it does not confirm the end, the sweep asks again soon.
    """

    def poll_soon(txn: Transaction, polled: Run) -> None:
        if (run := attempts.owned(txn, polled)) and run.lease and not run.lease.stopping:
            lease = run.lease.but(poll_at=txn.now + POLL_BOUNDS[0], end_announced=True)
            lifecycle.save(txn, run.but(lease=lease))

    reader = Reader(engine.store)
    run = reader.get(Run, known.run_key) if (known := reader.get(Handle, Handle.key_of(handle))) else None
    if run and run.lease and arn_in(run.lease.handle or "") == handle and not poll(engine, run):
        transact(engine, lambda txn: poll_soon(txn, run))


def awaits_event(engine: Engine, run: Run) -> bool:
    """Whether an event is still to announce the end of the run's work."""
    lease, announced = run.lease, engine.settings.announced
    return bool(announced and lease and announced in (lease.handle or "") and not lease.end_announced)


def poll(engine: Engine, polled: Run) -> bool:
    """Polls a detached run's work, and ends the attempt if the work has ended. Returns whether it had ended.

    For a fan-out, it checks the shards instead, and returns whether it repaired any.
    """

    def finish(txn: Transaction, outcome: Outcome) -> None:
        if run := attempts.owned(txn, polled):
            lifecycle.end_attempt(
                txn, run, End("succeeded" if outcome.kind == "succeeded" else "failed", outcome, txn.now)
            )

    try:
        if polled.open_backfill:
            return backfills.advance(engine, polled.key)
        if polled.open_fan_out:
            return fan_out.repair(engine, polled.key)
        if polled.lease and polled.lease.handle and (outcome := engine.targets.poll(polled.lease.handle)):
            safe = sanitise(outcome, stored_secret_values(engine, polled))
            transact(engine, lambda txn: finish(txn, safe))
            return True
    except Unavailable as error:
        log("poll.unavailable", logging.WARNING, tenant=polled.tenant, run_id=polled.id, error=str(error))
    except Exception as error:
        # An error in one run must not end the pass for the others. The run's timeout still applies.
        log("poll.failed", logging.ERROR, exception=error, tenant=polled.tenant, run_id=polled.id)
    return False


def _sweep_run(txn: Transaction, key: Key) -> Run | None:
    """Returns the run if it is to be polled. The row is read again, since the index may be stale."""
    run = txn.get(Run, key)
    if run is None or run.wake_at is None or run.wake_at > txn.now:
        return None
    if run.lease:
        return _sweep_attempt(txn, run)
    if run.awaits_parents:
        if stored := txn.get(StoredTask, StoredTask.key_of(run.tenant, run.task)):
            joins.reconsider(txn, run, stored)
        else:
            withdraw(txn, run)
    elif _is_excused(txn, run):
        # Its claim will hold or withdraw it.
        txn.wake(lifecycle.wake_for(run, txn.now, "sweep"))
        lifecycle.save(txn, lifecycle.excused(run))
    elif _is_held_at_gate(txn, run):
        # Its claim moves it to the gate's own queue, where max_wait does not count.
        txn.wake(lifecycle.wake_for(run, txn.now, "sweep"))
        lifecycle.save(txn, run)
    elif not admission.give_up_waiting(txn, run):
        at = ready_at(run)
        if at and (at <= txn.now - txn.engine.settings.grace or (run.state == "scheduled" and at > txn.now)):
            txn.wake(lifecycle.wake_for(run, max(at, txn.now), "sweep"))
        lifecycle.save(txn, run)
    return None


def _has_waited_out(txn: Transaction, run: Run) -> bool:
    return bool(run.wait and run.wait.until and run.wait.until <= txn.now)


def _is_held_at_gate(txn: Transaction, run: Run) -> bool:
    if not _has_waited_out(txn, run):
        return False
    with suppress(Damaged):
        stored = txn.get(StoredTask, StoredTask.key_of(run.tenant, run.task))
        # A delayed run's own limit holds at a gate too.
        if stored and not run.pending_delay and gates.maintenance_gate(txn, run, stored.spec):
            return True
    return closed_flag(txn, run) is not None


def _is_excused(txn: Transaction, run: Run) -> bool:
    """Whether a deadline has passed for a run whose task is paused or deleted, or no longer has the run's slot."""
    if not new_breaches(run, txn.now) and not _has_waited_out(txn, run):
        return False
    try:
        stored = txn.get(StoredTask, StoredTask.key_of(run.tenant, run.task))
        if stored is None or (stored.paused(txn.now) and not run.forced):
            return True
        return run.state == "scheduled" and run.slot is not None and not Timetable(stored).stands(run.slot, run.fire_at)
    except (Damaged, Invalid):
        return False


def _sweep_attempt(txn: Transaction, run: Run) -> Run | None:
    # The commit is conditional on the row that was read, so a heartbeat that commits first keeps its lease.
    assert run.lease is not None
    lease, attempt = run.lease, run.attempts[-1]
    slack = timedelta(0) if lease.detached else txn.engine.settings.grace
    if lease.stopping:
        if lease.poll_at and lease.poll_at <= txn.now:
            stopping.try_again(txn, run)
        else:
            lifecycle.save(txn, run)
        return None
    if lease.poll_at and min(lease.expires_at or lease.timeout_at, lease.timeout_at) <= txn.now:
        # One last poll comes first, so that work which has ended is not treated as late and repeated.
        return lifecycle.save(txn, run.but(lease=lease.but(poll_at=None)))
    if lease.agent and not lease.reporting and min(lease.expires_at or txn.now, lease.timeout_at + slack) <= txn.now:
        refusal = Outcome("failed", error=f"{attempt.owner} did not confirm that it had the command", refused=True)
        lifecycle.end_attempt(txn, run, End("failed", refusal, txn.now))
    elif lease.expires_at and lease.expires_at <= txn.now and lease.expires_at < lease.timeout_at + slack:
        error = (
            f"no heartbeat from {'the target' if lease.detached else attempt.owner} for {format_duration(lease.length)}"
        )
        lifecycle.end_attempt(txn, run, failure("lost", error, txn.now), lifecycle.INTERRUPT)
    elif lease.timeout_at + slack <= txn.now:
        error = f"timed out after {format_duration(lease.timeout_at - attempt.started_at)}"
        lifecycle.end_attempt(txn, run, failure("timed_out", error, txn.now), lifecycle.INTERRUPT)
    elif lease.poll_at and lease.poll_at <= txn.now:
        least, most = (ANNOUNCED_POLL, ANNOUNCED_POLL) if awaits_event(txn.engine, run) else POLL_BOUNDS
        poll_at = txn.now + min(max((txn.now - attempt.started_at) / 10, least), most)
        return lifecycle.save(txn, run.but(lease=lease.but(poll_at=poll_at)))
    else:
        lifecycle.save(txn, run)
    return None


def _review_pool(txn: Transaction, key: Key) -> None:
    pool = txn.get(Pool, key)
    if pool and pool.review_at and pool.review_at <= txn.now:
        if isinstance(pool, AgentQueue):
            agent_queues.review(txn, pool)
        pools.recheck(txn, pool.tenant, pool.name)


def _report(keys: Iterable[Key], results: Iterable[object]) -> list[Exception | None]:
    """Logs the failures, those of the store only once. Returns each one, with None for each success."""
    outcomes, logged = [], False
    for key, result in zip(keys, results, strict=True):
        outcomes.append(result if isinstance(result, Exception) else None)
        if isinstance(result, Exception) and not (logged and isinstance(result, Unavailable)):
            log("sweep.failed", logging.ERROR, exception=result, key=list(key))
            logged |= isinstance(result, Unavailable)
    return outcomes
