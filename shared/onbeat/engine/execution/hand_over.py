"""Ends attempts and claims the runs that wait behind them in one commit, which halves the syncs of a hand-over."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.execution import attempts
from onbeat.engine.execution.claim import Claim, Claimant, ClaimResult, claim
from onbeat.engine.runs import pools
from onbeat.engine.runs.lifecycle import End
from onbeat.model.pool import Waiter, split_pool_name
from onbeat.model.run import Run
from onbeat.model.task import StoredTask
from onbeat.ports.timers import Wake

Claimed = tuple[Wake, ClaimResult]


def finish_and_claim(
    engine: Engine, ends: Sequence[tuple[Run, End]], freed: Sequence[tuple[str, str]], claimant: Claimant
) -> tuple[list[Run | Exception | None], list[Claimed]]:
    """Returns what `finish_each` would, and the result of a claim for the first waiter of each freed pool.

    A claim that fails is left out. The pool's waiters are woken in the usual way too, and that claim reports the fault.
    """
    steps: list[Callable[[Transaction], Any]] = [partial(attempts.finish, ended=ended) for ended in ends]
    steps += [partial(_claim_first, tenant=tenant, name=name, claimant=claimant) for tenant, name in freed]
    results = transact_each(
        engine,
        steps,
        lambda txn, step: step(txn),
        prefetch=lambda reader, _: attempts.prefetch(reader, ends),
        wait=False,
    )
    return results[: len(ends)], [result for result in results[len(ends) :] if isinstance(result, tuple)]


def held_alone(claimed: Claim) -> list[tuple[str, str]]:
    """Returns the pools, with their tenant, of which the claim has taken all."""
    run = claimed.run
    mutexes = [name for name in (run.lease.pools if run.lease else ()) if split_pool_name(name).kind == "mutex"]
    return [(run.tenant, name) for name in (*mutexes, *([run.turn] if claimed.task.turns == 1 else []))]


def _claim_first(txn: Transaction, tenant: str, name: str, claimant: Claimant) -> Claimed | None:
    pool = pools.load(txn, tenant, name)
    first = txn.query(Waiter, pool.key.partition, pools.QUEUE, limit=1) if pool.waiting else None
    if not first or (run := txn.get(Run, Run.key_of(tenant, first[0].run_id))) is None:
        return None
    turn, task_key = pools.turn_of(txn, tenant, run.task), StoredTask.key_of(tenant, run.task)
    txn.fetch([task_key])
    # A claim needs the task as it was after its turn was read, and an end may have read it sooner.
    if not txn.read_in_order(turn.key, task_key):
        return None
    wake = Wake(tenant, run.id, txn.now, "release")
    return wake, claim(txn, wake, claimant)
