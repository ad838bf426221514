"""Routes that show pools, who holds them and who waits."""

import math

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Items, Paging, Request, Routes, items_of
from onbeat.engine.core.paging import page_of
from onbeat.engine.core.reader import Reader
from onbeat.engine.runs import pools, quota_stripes
from onbeat.engine.tenants import tenants
from onbeat.model.document import Document
from onbeat.model.pool import AgentQueue, Kind, Pool, Stripe, Turn, Waiter, pool_name, split_pool_name
from onbeat.model.run import Run

MAX_SHOWN = 20
MAX_COMPARED = 2000

routes = Routes()


class Share(BaseModel):
    run_id: str
    task: str | None
    units: int


class PoolView(BaseModel):
    name: str
    kind: Kind
    capacity: int | None = Field(description="The pool's units, or null if there is no limit")
    used: int
    waiting: int
    holding: int = Field(description="How many runs hold units")
    holders: list[Share] = Field(description=f"The first {MAX_SHOWN}")
    waiters: list[Share] = Field(
        description=f"The first {MAX_SHOWN} waiting runs, in the order in which they will start"
    )


@routes.add("GET", "/pools", "viewer")
def list_pools(request: Request, query: Paging) -> Items[PoolView]:
    """List resource pools, mutexes, throttles and quotas, and any task's turn or pause that has a queue."""
    reader = Reader(request.engine.store)
    declared = (pool_name("pool", name) for name in tenants.require_tenant(reader, request.tenant).limits.pools)
    known = {name: Pool(tenant=request.tenant, name=name) for name in declared}
    listed = (
        pool
        for pool in tenants.listed_pools(request.engine, request.tenant)
        if not isinstance(pool, Stripe | AgentQueue)
    )
    known |= {pool.name: quota_stripes.whole(reader, pool) for pool in listed}
    if (rate := quota_stripes.rate_quota(reader, request.tenant, request.engine.clock.now())).starts:
        known[rate.name] = rate
    page = page_of(((name, known[name]) for name in sorted(known) if name > (query.cursor or "")), query.limit)
    return items_of(page, [_view(request, reader, pool) for pool in page.items])


class KeysQuery(Document):
    limit: int = Field(20, ge=1, le=100)


class BusyKey(BaseModel):
    task: str
    key: str
    waiting: int = Field(description="How many of its runs wait, for its turn or for anything else")


class BusyKeys(BaseModel):
    items: list[BusyKey] = Field(description="The longest queues first")
    more: bool = Field(description="Whether other keys have runs waiting too")
    exact: bool = Field(description=f"False if over {MAX_COMPARED} queues are about as long, so some were not compared")


@routes.add("GET", "/pools/keys", "viewer")
def list_busy_keys(request: Request, query: KeysQuery) -> BusyKeys:
    """List the keys that have the most runs waiting."""
    turns: list[Turn] = []
    exact = True
    for examined, pool in enumerate(tenants.keyed_pools(request.engine, request.tenant)):
        # They come by powers of two, so no later queue is longer than these.
        if len(turns) > query.limit and pool.queued.bit_length() < turns[query.limit - 1].queued.bit_length():
            break
        if not (exact := examined < MAX_COMPARED):
            break
        if isinstance(pool, Turn) and pool.key_value is not None:
            turns.append(pool)
    items = [
        BusyKey(
            task=split_pool_name(turn.name).subject.partition("/")[0], key=turn.key_value or "", waiting=turn.queued
        )
        for turn in turns
    ]
    items.sort(key=lambda item: (-item.waiting, item.task, item.key))
    return BusyKeys(items=items[: query.limit], more=len(items) > query.limit or not exact, exact=exact)


def _view(request: Request, reader: Reader, pool: Pool) -> PoolView:
    now = request.engine.clock.now()
    if pool.kind == "throttle":
        pool = pools.load(reader, pool.tenant, pool.name)
    holders = list(pool.holders.items())[:MAX_SHOWN]
    queue = reader.query(Waiter, pool.key.partition, pools.QUEUE, limit=MAX_SHOWN) if pool.waiting else []
    waiters = [(waiter.run_id, waiter.units) for waiter in queue]
    runs = reader.many(Run, (Run.key_of(pool.tenant, run_id) for run_id, _ in holders + waiters))
    tasks, capacity = {run.id: run.task for run in runs}, pools.capacity(reader, pool, now)
    return PoolView(
        name=pool.name,
        kind=pool.kind,
        capacity=None if capacity == math.inf else int(capacity),
        used=pool.used(now),
        waiting=pool.waiting,
        holding=len(pool.holders),
        holders=[Share(run_id=run_id, task=tasks.get(run_id), units=units) for run_id, units in holders],
        waiters=[Share(run_id=run_id, task=tasks.get(run_id), units=units) for run_id, units in waiters],
    )
