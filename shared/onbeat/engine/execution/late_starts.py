"""Keeps a throttle true at its receiver when calls go out well after their claims, as those of a large batch do."""

from collections.abc import Iterable

from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.execution.claim import Claim
from onbeat.engine.runs import pools
from onbeat.model.pool import Throttle
from onbeat.model.throttle import margin
from onbeat.rules.keys import throttle_of


def recount(engine: Engine, launched: Iterable[Claim]) -> None:
    """Counts each start that has used up a third of its throttle's margin from later. A failure changes nothing."""
    now = engine.clock.now()

    def step(txn: Transaction, claim: Claim) -> None:
        name, since = throttle_of(claim.task, claim.run.key_value), claim.run.attempts[-1].started_at
        if name and isinstance(pool := pools.load(txn, claim.run.tenant, name), Throttle):
            pools.save(txn, pool.postponed(since, now - margin(pool.per) / 3))

    if late := [
        each for each in launched if each.per and now - each.run.attempts[-1].started_at > margin(each.per) / 3
    ]:
        transact_each(engine, late, step, wait=False)
