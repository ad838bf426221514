"""The wait for an agent. It is a wait in a pool's queue, so a run's rank, `max_wait` and its SLA apply as usual."""

from collections.abc import Mapping
from typing import cast

from onbeat.engine.core import alerts
from onbeat.engine.core.transaction import BATCH, Transaction
from onbeat.engine.runs import admission, lifecycle, pools
from onbeat.model.agent import is_live
from onbeat.model.pool import AgentQueue, Waiter, pool_name, split_pool_name
from onbeat.model.run import Run
from onbeat.model.task import Task
from onbeat.model.time import format_instant


def load(source: pools.Source, tenant: str, queue: str) -> AgentQueue:
    """Returns the named queue, which is empty if none is stored."""
    return cast(AgentQueue, pools.load(source, tenant, pool_name("agent", queue)))


def await_agent(txn: Transaction, run: Run, task: Task, queue: str, needs: Mapping[str, int]) -> None:
    """Queues a run for which all its `needs` have room. It takes none of them until an agent claims it.

    While an agent is live, the run keeps its places in their queues, or others would take each unit before the agent
    asked. It keeps one for a quota only if it is next, so that a busy agent's backlog does not reserve the quota.
    """
    pool, standing_in = load(txn, run.tenant, queue), run.wait.pools if run.wait else ()
    is_next = pool.waiting == (pool.name in standing_in)
    kept = [name for name in standing_in if name in needs and (is_next or split_pool_name(name).kind != "quota")]
    admission.wait_for(txn, run, task, (*(kept if is_live(pool.seen_at, txn.now) else ()), pool.name), dict(needs))


def review(txn: Transaction, queue: AgentQueue) -> None:
    """Fires `no_agent` if runs wait and no agent is live, and has those runs give up their places in other queues."""
    if queue.alerted or not queue.waiting or is_live(queue.seen_at, txn.now):
        return
    name = split_pool_name(queue.name).subject
    seen = f"none has been seen since {format_instant(queue.seen_at)}" if queue.seen_at else "none is running"
    alerts.fire(txn, queue.tenant, "no_agent", name, f"Runs are waiting for an agent of the queue {name}, and {seen}")
    txn.put(queue.but(alerted=True))
    for waiter in txn.query(Waiter, queue.key.partition, pools.QUEUE, limit=BATCH):
        if (run := txn.get(Run, Run.key_of(queue.tenant, waiter.run_id))) and run.wait and len(run.wait.pools) > 1:
            txn.wake(lifecycle.wake_for(run, txn.now, "sweep"))
