"""A tenant's named throttles, which its tasks share."""

from collections.abc import Collection

from pydantic_core import to_json

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import PAGE, Reader, pages
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.runs import pools
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, Invalid, NotFound
from onbeat.model.listing import first_few
from onbeat.model.pool import pool_name
from onbeat.model.precondition import UNCONDITIONAL, Precondition
from onbeat.model.task import StoredTask, Task, task_partition
from onbeat.model.throttle import MAX_THROTTLES, NamedThrottle, Rate, throttle_partition
from onbeat.ports.store import EVERYTHING

MAX_NAMED = 10


def require_throttle(source: Reader | Transaction, tenant: str, name: str) -> NamedThrottle:
    """Returns the named throttle, or raises `NotFound`."""
    if (found := source.get(NamedThrottle, NamedThrottle.key_of(tenant, name))) is None:
        raise NotFound(f"There is no throttle {name}")
    return found


def check_room(reader: Reader, tenant: str, names: Collection[str]) -> None:
    """Raises `Conflict` if the tenant would have too many throttles with these."""
    present = {key.sort for key in reader.keys(throttle_partition(tenant), limit=MAX_THROTTLES)}
    if len(present | {*names}) > MAX_THROTTLES:
        raise Conflict(f"A tenant may have {MAX_THROTTLES} named throttles")


def put_throttle(
    engine: Engine, actor: Actor, name: str, rate: Rate, expected: Precondition = UNCONDITIONAL
) -> tuple[NamedThrottle, bool]:
    """Creates or changes a throttle. Returns it, and whether it is new."""

    def step(txn: Transaction) -> tuple[NamedThrottle, bool]:
        old = txn.get(NamedThrottle, NamedThrottle.key_of(actor.tenant, name))
        expected.check(f"The throttle {name}", old.version if old else None)
        if old and old.rate == rate:
            return old, False
        if old is None:
            check_room(txn.stored, actor.tenant, [name])
        txn.put(new := NamedThrottle(tenant=actor.tenant, name=name, rate=rate, updated_at=txn.now))
        # This fails a claim that has read the old rate, and wakes the runs that now fit.
        pools.save(txn, pools.load(txn, actor.tenant, pool_name("throttle", name)).but(review_at=None), freed=True)
        audit.record(txn, actor, "throttle.update" if old else "throttle.create", name, **rate.model_dump(mode="json"))
        return new, old is None

    return transact(engine, step)


def delete_throttle(engine: Engine, actor: Actor, name: str) -> None:
    """Deletes a throttle. Raises `Conflict` if a task uses it."""

    def step(txn: Transaction) -> None:
        # It is read before the tasks, so a task that begins to use it meanwhile fails this commit.
        txn.delete(require_throttle(txn, actor.tenant, name).key)
        if users := users_of(engine, actor.tenant, name):
            raise Conflict(f"The throttle {name} is used by {first_few(users, MAX_NAMED)}")
        if (pool := pools.load(txn, actor.tenant, pool_name("throttle", name))).waiting:
            pools.recheck(txn, actor.tenant, pool.name)
        else:
            txn.delete(pool.key)
        audit.record(txn, actor, "throttle.delete", name)

    transact(engine, step)


def users_of(engine: Engine, tenant: str, name: str) -> list[str]:
    """Returns the names of all the tasks that use a throttle."""
    text = f'"throttle":{to_json(name).decode()}'
    return [
        task.name
        for reader, keys in pages(engine.store, task_partition(tenant), EVERYTHING, PAGE)
        for task in reader.many(StoredTask, (key for key in keys if reader.mentions(key, [text])))
        if task.document.get("throttle") == name
    ]


def check_throttle(source: Reader | Transaction, tenant: str, task: Task, declared: Collection[str] = ()) -> None:
    """Raises `Invalid` if the task names a throttle that neither exists nor is `declared` along with it."""
    name = task.throttle
    if (
        isinstance(name, str)
        and name not in declared
        and not source.get(NamedThrottle, NamedThrottle.key_of(tenant, name))
    ):
        raise Invalid(
            "throttle", f"there is no throttle {name}; declare it under throttles, or with `onbeat throttles set`"
        )


def follow_edit(txn: Transaction, old: StoredTask | None, new: StoredTask) -> None:
    """Writes the throttle that a task begins to use, which must exist."""
    if isinstance(name := new.spec.throttle, str) and not (old and old.document.get("throttle") == name):
        check_throttle(txn, new.tenant, new.spec)
        txn.put(require_throttle(txn, new.tenant, name))
