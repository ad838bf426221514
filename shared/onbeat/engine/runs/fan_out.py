"""A run that fans out: its items are stored in blobs, and its shards are launched as others end.

The parent's row says which shards have been launched and which are active. A launch is in the same commit as the
shard's row, and a shard's end in the same commit as the parent's count, so progress is exact whatever is repeated.
"""

import json
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache

from pydantic import JsonValue

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, batches
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.runs import lifecycle, pools
from onbeat.engine.runs.lifecycle import End
from onbeat.model.errors import Invalid, NotFound
from onbeat.model.fan_out import FanOut, Shard
from onbeat.model.pool import split_pool_name
from onbeat.model.record import Key
from onbeat.model.run import Progress, Run, run_id
from onbeat.model.target import JobTarget
from onbeat.model.task import MAX_PARAMS_BYTES, StoredTask
from onbeat.model.time import LAST_INSTANT
from onbeat.ports.blobs import tenant_prefixes
from onbeat.ports.host import Spread
from onbeat.ports.targets import Outcome
from onbeat.ports.timers import Wake

PAGE_BYTES = 250_000
# These limit the shards in one commit. A shard may be 100 KB, and cancelling one may write several pools.
LAUNCHES_PER_COMMIT = 25
CANCELS_PER_COMMIT = 3
# How soon the sweep checks a fan-out in which nothing has happened.
LOOK_AGAIN = timedelta(seconds=30)


def freeze(engine: Engine, run: Run, spread: Spread) -> FanOut:
    """Validates a fan-out, stores its items and returns its plan. The fan-out begins only if the attempt succeeds."""
    if run.fan_out:
        raise Invalid("fan_out", "may be called once in a run; a shard may fan out in its turn")
    if len(json.dumps(spread.params, ensure_ascii=False).encode()) > MAX_PARAMS_BYTES or "items" in spread.params:
        raise Invalid(
            "params", f"must be at most {MAX_PARAMS_BYTES} bytes as JSON, and leave the name items to the shard"
        )
    first: dict[str, JsonValue] = {"items": json.loads(spread.shards[0][0])} if spread.shards else {}
    _check_job(engine, run, "kind", spread.kind, spread.params | first if first else None)
    if spread.then:
        _check_job(engine, run, "then", spread.then, spread.params)
    plan = FanOut(
        id=FanOut.id_for(run.idempotency_key, run.attempt),
        kind=spread.kind,
        then=spread.then,
        params=spread.params,
        page_size=max(PAGE_BYTES // max((len(text) for text, _ in spread.shards), default=1), 1),
        shards=len(spread.shards),
        items=sum(count for _, count in spread.shards),
        max_concurrency=spread.max_concurrency,
        per_second=spread.per_second,
        at=engine.clock.now(),
    )
    for number, page in enumerate(batches(spread.shards, plan.page_size)):
        engine.blobs.put(_page_path(run.tenant, plan, number), "\n".join(text for text, _ in page).encode())
    return plan


def _check_job(engine: Engine, run: Run, field: str, kind: str, params: dict[str, JsonValue] | None) -> None:
    stored = (
        Reader(engine.store).get(StoredTask, StoredTask.key_of(run.tenant, kind)) if kind in engine.catalog else None
    )
    if stored is None or stored.spec.target != JobTarget(job=kind):
        raise Invalid(field, f"{kind[:128]} is not a job of this tenant")
    if held := [name for name in stored.spec.mutex if name in _mutexes_over(run)]:
        raise Invalid(field, f"{kind} needs the mutex {held[0]}, which is held until this run's shards have ended")
    if params is not None:
        engine.catalog[kind].check_params(stored.spec.params | params)


def _mutexes_over(parent: Run) -> tuple[str, ...]:
    """Returns the mutexes that stay held while the parent's shards run, including those of its ancestors."""
    own = map(split_pool_name, parent.lease.pools if parent.lease else ())
    return (*(parent.shard.under if parent.shard else ()), *(name for kind, name in own if kind == "mutex"))


def begin(txn: Transaction, run: Run, result: JsonValue) -> Run:
    """Starts the fan-out after the job's function has returned.

    The run keeps its turn and mutexes and releases its quota and resources. Its lease no longer expires.
    """
    assert run.lease is not None
    assert run.fan_out is not None
    kept = tuple(name for name in run.lease.pools if split_pool_name(name)[0] == "mutex")
    for name in run.lease.pools:
        if name not in kept:
            pools.release(txn, run.tenant, name, run.id)
    lease = run.lease.but(
        detached=True, expires_at=None, timeout_at=LAST_INSTANT, pools=kept, poll_at=txn.now + LOOK_AGAIN
    )
    progress = Progress(total=run.fan_out.items)
    waiting = run.but(lease=lease, result=result, progress=progress, reason="waiting for its shards")
    return lifecycle.save(txn, waiting, lifecycle.SHARDS)


def child_key(parent: Run, plan: FanOut, index: int) -> Key:
    """Returns the key of the shard at `index`. The index after the last shard is the `then` job's run."""
    return Run.key_of(parent.tenant, run_id(parent.tenant, plan.kind_of(index), plan.at, f"{plan.id}#{index}"))


def await_again(txn: Transaction, child: Run) -> None:
    """Makes the parent wait for a shard that is being retried, unless the parent has already ended."""
    parent = lifecycle.parent_of(txn, child)
    if parent and child.shard and (plan := parent.open_fan_out) and child.shard.index not in plan.active:
        lifecycle.save(txn, parent.but(fan_out=plan.but(active=(*plan.active, child.shard.index))))


def advance(engine: Engine, key: Key) -> None:
    """Launches shards while there is room, passes a cancel on to them, and ends the parent after the last."""
    while transact(engine, lambda txn: _advance(txn, key)):
        pass


def repair(engine: Engine, key: Key) -> bool:
    """Relaunches active shards whose rows are gone, counts those that ended uncounted, and calls `advance`.

    Returns whether it repaired any shard.
    """

    def step(txn: Transaction) -> bool:
        if (parent := txn.get(Run, key)) is None or (plan := parent.open_fan_out) is None:
            return False
        txn.fetch(child_key(parent, plan, index) for index in plan.active)
        for index in plan.active:
            child = txn.get(Run, child_key(parent, plan, index))
            if child is None:
                _launch(txn, parent, plan, index, txn.now)
            elif child.final and child.shard:
                lifecycle.save(txn, lifecycle.count_shard(txn, child.but(shard=child.shard.but(counted=None))))
            else:
                continue
            txn.check(key)
            return True
        return False

    repaired = False
    while transact(engine, step):
        repaired = True
    advance(engine, key)
    return repaired


def _advance(txn: Transaction, key: Key) -> bool:
    """Advances the fan-out by one commit, and returns whether there is more to do."""
    parent = txn.get(Run, key)
    if parent is None or parent.lease is None or (plan := parent.open_fan_out) is None:
        return False
    if parent.cancel_reason and plan.active:
        return _cancel_children(txn, parent, plan)
    last = plan.shards + bool(plan.then and plan.launched >= plan.shards and not plan.active and not plan.failed_shards)
    if not plan.active and (parent.cancel_reason or plan.launched >= last):
        _end(txn, parent, plan)
        return False
    room = min(plan.max_concurrency - len(plan.active), last - plan.launched)
    if room <= 0:
        return False
    indexes, fire_at = range(plan.launched, plan.launched + min(room, LAUNCHES_PER_COMMIT)), plan.next_launch_at
    try:
        for index in indexes:
            fire_at = max(fire_at or txn.now, txn.now)
            fire_at += plan.time_for(_launch(txn, parent, plan, index, fire_at))
    except NotFound as error:
        lifecycle.cancel(txn, parent, str(error))
        return True
    plan = plan.but(launched=indexes.stop, active=(*plan.active, *indexes), next_launch_at=fire_at)
    lifecycle.save(txn, parent.but(fan_out=plan, lease=parent.lease.but(poll_at=txn.now + LOOK_AGAIN)))
    return room > LAUNCHES_PER_COMMIT


def _launch(txn: Transaction, parent: Run, plan: FanOut, index: int, fire_at: datetime) -> int:
    """Creates the run of one shard, and returns how many items it has."""
    items = None
    if index < plan.shards:
        page, line = divmod(index, plan.page_size)
        items = json.loads(_page(txn.engine.blobs.get, _page_path(parent.tenant, plan, page))[line])
    child = Run(
        id=child_key(parent, plan, index).sort,
        tenant=parent.tenant,
        task=plan.kind_of(index),
        triggered_by=parent.triggered_by,
        fire_at=fire_at,
        params=plan.params if items is None else plan.params | {"items": items},
        chain=(*parent.chain, parent.task),
        forced=parent.forced,
        trace=parent.span(),
        shard=Shard(
            parent=parent.id, fan_out=plan.id, index=index, items=len(items or ()), under=_mutexes_over(parent)
        ),
    )
    # A shard works for what its parent does.
    lifecycle.save(txn, lifecycle.working_for(child, parent.as_of).but(key_value=parent.key_value), new=True)
    if fire_at - txn.now <= txn.engine.settings.reach:
        txn.wake(Wake(child.tenant, child.id, fire_at, "release"))
    return len(items or ())


def _cancel_children(txn: Transaction, parent: Run, plan: FanOut) -> bool:
    keys = [child_key(parent, plan, index) for index in plan.active]
    txn.fetch(keys)
    untold = [child for key in keys if (child := txn.get(Run, key)) and not child.final and not child.cancel_reason]
    for child in untold[:CANCELS_PER_COMMIT]:
        lifecycle.cancel(txn, child, f"its parent, run {parent.id}, was cancelled")
    return bool(untold)


def _end(txn: Transaction, parent: Run, plan: FanOut) -> None:
    last = txn.get(Run, child_key(parent, plan, plan.shards)) if plan.launched > plan.shards else None
    if parent.cancel_reason:
        end = End("cancelled", Outcome("stopped"), txn.now)
    elif not plan.failed_shards:
        end = End("succeeded", Outcome("succeeded", result=last.result if last else parent.result), txn.now)
    else:
        # Each shard has had its own attempts. Running the parent again would repeat the ones that succeeded.
        error = f"{plan.failed_shards} of {plan.shards} shards did not succeed"
        if last and last.state != "succeeded":
            error = f"{plan.then} did not succeed: {last.error or last.reason}"[:500]
        end = End("failed", Outcome("failed", error=error, retryable=False), txn.now)
    lifecycle.end_attempt(txn, parent, end)


def _page_path(tenant: str, plan: FanOut, number: int) -> str:
    return f"{tenant_prefixes(tenant)[1]}fan-outs/{plan.id}-{plan.at.timestamp():.0f}/{number}"


@lru_cache(maxsize=16)
def _page(get_blob: Callable[[str], bytes | None], path: str) -> list[bytes]:
    if (data := get_blob(path)) is None:
        raise NotFound("its items are no longer kept")
    return data.split(b"\n")
