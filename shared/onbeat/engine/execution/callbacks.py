"""Reports from a target whose task has `completion: callback`. Its token is valid for one attempt only."""

import hmac
from collections.abc import Sequence
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.execution.calls import sanitise, stored_secret_values
from onbeat.engine.runs import lifecycle, run_logs
from onbeat.engine.runs.lifecycle import End
from onbeat.model.access import token_hash
from onbeat.model.errors import Conflict, Unauthenticated
from onbeat.model.run import RUN_ID, Attempt, Ending, Progress, Run
from onbeat.ports.targets import Outcome
from onbeat.rules.safety.redaction import scrub


class Bearer(NamedTuple):
    """A callback token, and the run that it is presented for."""

    tenant: str
    run_id: str
    token: str


def heartbeat(engine: Engine, bearer: Bearer, progress: Progress | None = None) -> Run:
    """Renews the attempt's lease and records its progress.

    The target's first heartbeat starts the lease. If the run was cancelled, this ends the attempt and raises
    `Conflict`. An agent's attempt goes on instead, and keeps its mutexes, until the agent has stopped the command.
    """

    def step(txn: Transaction) -> Run:
        run = authenticate(txn, bearer)
        assert run.lease is not None
        if run.lease.stopping:
            return run
        if run.cancel_reason and not run.lease.agent:
            # The worker would end the attempt, but it may have died, and heartbeats would then keep the run alive for
            # ever.
            return lifecycle.end_attempt(txn, run, End("cancelled", Outcome("stopped"), txn.now), lifecycle.INTERRUPT)
        lease = run.lease.but(reporting=True, expires_at=txn.now + run.lease.length)
        return lifecycle.save(txn, run.but(lease=lease, progress=progress or run.progress))

    if (run := transact(engine, step)).final:
        raise _ended(run, run.attempts[-1])
    if run.lease and run.lease.stopping:
        raise Conflict(f"Attempt {run.attempt} is being stopped ({run.lease.stopping.ending})")
    return run


def append_logs(engine: Engine, bearer: Bearer, lines: Sequence[run_logs.Written], offset: int | None = None) -> Run:
    """Adds the target's lines to the run's log, with secrets scrubbed from them.

    `offset` is how many lines the log had before these. With it, a repeat adds none twice.
    """
    secrets = _secrets(engine, bearer)
    safe = [line._replace(message=scrub(line.message, secrets)) for line in lines]

    def step(txn: Transaction) -> Run:
        run = authenticate(txn, bearer)
        return run_logs.append(txn, run, safe[0 if offset is None else max(run.log_lines - offset, 0) :])

    return transact(engine, step)


def complete(engine: Engine, bearer: Bearer, outcome: Outcome, ending: Ending | None = None) -> Run:
    """Ends the attempt with the outcome that the target reports.

    The report may arrive before the target's reply to the call, and that reply then changes nothing. `ending` says
    why the work was stopped, if it was.
    """
    outcome = sanitise(outcome, _secrets(engine, bearer))

    def step(txn: Transaction) -> Run:
        run = authenticate(txn, bearer)
        assert run.lease is not None
        end = End(ending or ("succeeded" if outcome.kind == "succeeded" else "failed"), outcome, txn.now)
        return lifecycle.end_attempt(
            txn, run, end, *([] if run.lease.detached or run.lease.agent else [lifecycle.INTERRUPT])
        )

    return transact(engine, step)


def authenticate(source: Reader | Transaction, bearer: Bearer) -> Run:
    """Returns the run if the token's attempt owns it.

    Raises `Unauthenticated` for an unknown token, and `Conflict` if the attempt has ended, which tells the target to
    stop.
    """
    run = source.get(Run, Run.key_of(bearer.tenant, bearer.run_id)) if RUN_ID.fullmatch(bearer.run_id) else None
    hashed = token_hash(bearer.token)
    for attempt in run.attempts if run else ():
        if run and attempt.token_hash and hmac.compare_digest(attempt.token_hash, hashed):
            if run.running(attempt.generation, attempt.number):
                return run
            raise _ended(run, attempt)
    raise Unauthenticated("The callback token is not valid for this run")


def _ended(run: Run, attempt: Attempt) -> Conflict:
    return Conflict(f"Attempt {attempt.number} has ended ({attempt.outcome}), and the run is {run.state}")


def _secrets(engine: Engine, bearer: Bearer) -> list[str]:
    return [bearer.token, *stored_secret_values(engine, authenticate(Reader(engine.store), bearer))]
