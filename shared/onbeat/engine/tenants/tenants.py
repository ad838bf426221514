"""Creating and changing tenants, and the platform's flags."""

from collections.abc import Iterator

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, batches, walk, walk_list
from onbeat.engine.core.sharing import owned_here
from onbeat.engine.core.transaction import BATCH, Transaction, transact, transact_each
from onbeat.engine.runs import pools
from onbeat.engine.tenants.secrets import ensure_signing_key
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, NotFound
from onbeat.model.json import same_json
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.pool import Pool, keyed_list, pool_list, pool_name
from onbeat.model.precondition import UNCONDITIONAL, Precondition
from onbeat.model.tenant import FLAGS_KEY, TENANT_PARTITION, UNLIMITED, Flag, Flags, Limits, Tenant
from onbeat.rules.defaults import check_defaults
from onbeat.rules.patterns import compile_pattern


def find_tenant(source: Reader | Transaction, name: str) -> Tenant | None:
    """Returns the tenant, or None if it does not exist or has been deleted."""
    tenant = source.get(Tenant, Tenant.key_of(name))
    return None if tenant is None or tenant.deleted_at else tenant


def require_tenant(source: Reader | Transaction, name: str) -> Tenant:
    """Returns the tenant, or raises `NotFound` if it does not exist or has been deleted."""
    if (tenant := find_tenant(source, name)) is None:
        raise NotFound(f"There is no tenant {name}")
    return tenant


def every_tenant(engine: Engine, *, strict: bool = False) -> Iterator[Tenant]:
    """Yields the tenants that are not deleted. With `strict`, a record of a newer format raises and is not skipped."""
    return (tenant for tenant in walk(engine.store, Tenant, TENANT_PARTITION, strict=strict) if not tenant.deleted_at)


def tenants_here(engine: Engine, name: str) -> list[Tenant]:
    """Returns the tenants that this process should visit for the named pass. That is none once it is shared out."""
    return owned_here(engine, name, every_tenant(engine), lambda tenant: tenant.name)


def ensure_default_tenant(engine: Engine) -> None:
    """Creates the default tenant, with no quotas, and its signing key, if they do not exist."""

    def step(txn: Transaction) -> None:
        if txn.get(Tenant, Tenant.key_of(DEFAULT_TENANT)) is None:
            txn.put(Tenant(name=DEFAULT_TENANT, limits=UNLIMITED, created_at=txn.now))

    transact(engine, step)
    ensure_signing_key(engine, DEFAULT_TENANT)


def put_tenant(
    engine: Engine, actor: Actor, name: str, given: Limits, expected: Precondition = UNCONDITIONAL
) -> tuple[Tenant, bool]:
    """Sets the fields that `given` names, and keeps the rest. Returns the tenant, and whether it is new."""
    check_defaults(given.defaults, engine.settings.sla_classes)
    for index, pattern in enumerate(given.allowed_events):
        compile_pattern(pattern, f"allowed_events[{index}]")

    def step(txn: Transaction) -> tuple[Tenant, bool]:
        old = txn.get(Tenant, Tenant.key_of(name))
        expected.check(f"The tenant {name}", old.version if old and not old.deleted_at else None)
        if old and old.deleted_at:
            raise Conflict(
                f"The tenant {name} was deleted and its data is still being removed; try again in a few minutes"
            )
        if old is None:
            tenant = Tenant(name=name, limits=given, created_at=txn.now)
        else:
            tenant = old.but(
                limits=old.limits.but(**{field: getattr(given, field) for field in given.model_fields_set})
            )
        if old is None or not same_json(tenant.limits.model_dump(), old.limits.model_dump()):
            txn.put(tenant)
            set_to = given.model_dump(mode="json", exclude_unset=True)
            for acting in {actor.at_home, actor.acting_in(name)}:
                audit.record(txn, acting, "tenant.update" if old else "tenant.create", name, limits=set_to)
        return tenant, old is None

    tenant, created = transact(engine, step)
    ensure_signing_key(engine, name)
    _recheck(engine, [(name, pool.name) for pool in listed_pools(engine, name) if pool.waiting])
    return tenant, created


def listed_pools(engine: Engine, tenant: str) -> list[Pool]:
    """Returns every shared pool that has been used, and every task's turn and gate that has a queue."""
    return Reader(engine.store).many(Pool, walk_list(engine.store, pool_list(tenant)))


def keyed_pools(engine: Engine, tenant: str) -> Iterator[Pool]:
    """Yields the pools of single keys in which runs wait. Those with queues of about the longest length come first."""
    for keys in batches(walk_list(engine.store, keyed_list(tenant)), BATCH):
        yield from Reader(engine.store).many(Pool, keys)


def read_flags(engine: Engine) -> Flags:
    """Returns the platform's flags. They are all on if none has been set."""
    return Reader(engine.store).get(Flags, FLAGS_KEY) or Flags()


def set_flag(engine: Engine, actor: Actor, flag: Flag, *, enabled: bool) -> None:
    """Turns a platform flag on or off. Turning it on rechecks the runs that wait for it in every tenant."""

    def step(txn: Transaction) -> None:
        off = (txn.get(Flags, FLAGS_KEY) or Flags()).off
        if (flag not in off) != enabled:
            txn.put(Flags(off=tuple(name for name in off if name != flag) if enabled else (*off, flag)))
            audit.record(txn, actor.at_home, "flag.set", flag, enabled=enabled)

    transact(engine, step)
    _recheck(engine, [(tenant.name, pool_name("flag", flag)) for tenant in every_tenant(engine)] if enabled else [])


def _recheck(engine: Engine, places: list[tuple[str, str]]) -> None:
    # If this is lost, each pool's review finds the change within half a minute.
    transact_each(engine, places, lambda txn, place: pools.recheck(txn, *place))


def repair_secrets(engine: Engine) -> int:
    """Brings the copies of the tenants' signing keys up to date, where there are any. Returns how many changed."""
    return engine.secrets.repair(tenant.name for tenant in every_tenant(engine))
