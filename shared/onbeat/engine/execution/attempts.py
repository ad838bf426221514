"""Records an attempt's heartbeats and its end. Each write requires that the attempt still owns the run."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import DELIVER
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.runs import fan_out, lifecycle
from onbeat.engine.runs.lifecycle import End
from onbeat.model.event import StoredEvent
from onbeat.model.pool import Pool
from onbeat.model.run import Handle, Run
from onbeat.model.task import StoredTask

# A lease is renewed once a third of it has gone, so two heartbeats in a row may fail without harm.
RENEWALS_PER_LEASE = 3


class Renewal(NamedTuple):
    """What a heartbeat learned about an attempt that is still the owner."""

    expires_at: datetime
    cancelled: bool


def heartbeat_each(engine: Engine, claimed: Sequence[Run]) -> list[Renewal | Exception | None]:
    """Renews the leases that are due for renewal. Returns None where the attempt no longer owns the run."""
    return transact_each(
        engine, claimed, _heartbeat, prefetch=lambda reader, runs: reader.fetch(r.key for r in runs), wait=False
    )


def finish_each(engine: Engine, ends: Sequence[tuple[Run, End]]) -> list[Run | Exception | None]:
    """Records how each attempt ended. Returns None, and changes nothing, where it no longer owns the run."""
    return transact_each(engine, ends, finish, prefetch=prefetch, wait=False)


def owned(txn: Transaction, claimed: Run) -> Run | None:
    """Returns the run's current record, or None if the attempt that claimed it no longer owns it."""
    run = txn.get(Run, claimed.key)
    if run is None or not run.running(claimed.generation, claimed.attempt):
        return None
    # After a refusal, the next claim has the same number and a higher fence.
    return run if run.attempts[-1].fence == claimed.attempts[-1].fence else None


def _as_started(txn: Transaction, run: Run, claimed: Run) -> Run:
    """Returns the run with the time at which its call was really made, if it was claimed ahead."""
    attempt, at = run.attempts[-1], claimed.attempts[-1].started_at
    if not run.fire_at == attempt.started_at < at <= txn.now:
        return run
    return run.but(started_at=at, attempts=(*run.attempts[:-1], attempt.but(started_at=at)))


def _heartbeat(txn: Transaction, claimed: Run) -> Renewal | None:
    run = owned(txn, claimed)
    if run is None or run.lease is None or run.lease.expires_at is None:
        return None
    expires_at, length = run.lease.expires_at, run.lease.length
    if expires_at - txn.now <= length - length / RENEWALS_PER_LEASE + timedelta(milliseconds=1):
        expires_at = txn.now + length
        lifecycle.save(txn, _as_started(txn, run.but(lease=run.lease.but(expires_at=expires_at)), claimed))
    return Renewal(expires_at, run.cancel_reason is not None)


def finish(txn: Transaction, ended: tuple[Run, End]) -> Run | None:
    """The step of `finish_each`."""
    claimed, end = ended
    run = (stored := owned(txn, claimed)) and _as_started(txn, stored, claimed)
    if run is None or run.lease is None:
        return None
    if run.lease.detached:
        # This end was recorded already, by a commit whose reply was lost.
        return run
    if end.emits and txn.get(StoredEvent, end.emits.key) is None:
        txn.put(end.emits, DELIVER)
    if run.fan_out and end.ending == "succeeded":
        return fan_out.begin(txn, run, end.outcome.result)
    handle = end.outcome.handle
    if end.ending != "succeeded" or not (handle or run.attempts[-1].token_hash):
        return lifecycle.end_attempt(txn, run, end)
    # The work continues outside the worker. Until the target sends a heartbeat, only the timeout applies.
    lease = run.lease.but(
        detached=True,
        expires_at=run.lease.expires_at if run.lease.reporting else None,
        handle=handle,
        # The first poll is delayed, because a service may not yet report work that it has just accepted.
        poll_at=txn.now + txn.engine.settings.grace if handle else None,
    )
    if handle:
        txn.overwrite(Handle(handle=handle, tenant=run.tenant, run_id=run.id, expires_at=lease.timeout_at))
    run = run.but(lease=lease)
    return lifecycle.cancel(txn, run, run.cancel_reason) if run.cancel_reason else lifecycle.save(txn, run)


def prefetch(reader: Reader, ends: Sequence[tuple[Run, End]]) -> None:
    """Reads ahead for `finish`."""
    # The runs are read before their turns, as `turns.may_leave` requires.
    reader.fetch(run.key for run, _ in ends)
    keys = []
    for run, end in ends:
        names = (run.turn, *(run.lease.pools if run.lease else ()))
        keys += [Pool.key_of(run.tenant, name) for name in names]
        if end.ending != "succeeded":
            keys.append(StoredTask.key_of(run.tenant, run.task))
    reader.fetch(keys)
