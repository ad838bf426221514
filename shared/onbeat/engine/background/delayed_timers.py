"""Sets the timers of the delayed runs that have come within the horizon. Until then they are only rows."""

import itertools
import logging
from datetime import datetime

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import LAST, Reader, walk_list
from onbeat.engine.core.transaction import BATCH, Transaction, raise_if_all_failed, transact_each
from onbeat.engine.runs import lifecycle
from onbeat.engine.tenants.tenants import every_tenant
from onbeat.model.delay import DELAY_QUEUE
from onbeat.model.record import Key, stamp
from onbeat.model.run import Run, later_list, run_list
from onbeat.ports.store import Span

# With more than this due, tenants take turns, so that one tenant's million do not hold up another's one.
MANY = 1000
# A tenant with this many runs overdue gets one batch in each pass. More timers would only fill the workers' memory.
MAX_OVERDUE = 5000


def arm_delayed(engine: Engine) -> int:
    """Returns how many runs it set timers for. It stops after an eighth of the horizon, and the next tick goes on."""
    now, horizon = engine.clock.now(), engine.settings.horizon
    first = list(itertools.islice(engine.store.due(DELAY_QUEUE, now + horizon), MANY))
    if len(first) < MANY:
        return _arm(engine, first)
    due, count = Span(high=stamp(now + horizon) + LAST), 0
    queues = {
        each.name: walk_list(engine.store, later_list(each.name), due, page=BATCH) for each in every_tenant(engine)
    }
    for turn in itertools.count():
        batches = {tenant: list(itertools.islice(keys, BATCH)) for tenant, keys in queues.items()}
        count += _arm(engine, [key for keys in batches.values() for key in keys])
        more = (tenant for tenant, keys in batches.items() if len(keys) == BATCH)
        queues = {tenant: queues[tenant] for tenant in more if turn % 10 or not _is_behind(engine, tenant, now)}
        if not queues or engine.clock.now() - now > horizon / 8:
            break
    return count


def _is_behind(engine: Engine, tenant: str, now: datetime) -> bool:
    overdue = engine.store.listed(run_list(tenant, "scheduled"), Span(high=stamp(now)), limit=MAX_OVERDUE)
    return len(overdue) == MAX_OVERDUE


def _arm(engine: Engine, keys: list[Key]) -> int:
    def step(txn: Transaction, key: Key) -> bool:
        run = txn.get(Run, key)
        return bool(run and run.is_later and not lifecycle.schedule_delayed(txn, run, new=False).is_later)

    results = transact_each(engine, keys, step, prefetch=Reader.fetch)
    if failures := [result for result in results if isinstance(result, Exception)]:
        log("delayed.failed", logging.ERROR, exception=failures[0], runs=len(failures))
    raise_if_all_failed(results)
    return results.count(True)
