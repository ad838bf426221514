"""Creating, listing and ending maintenance windows."""

import secrets
from datetime import datetime

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, walk
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.runs import pools
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, Invalid, NotFound
from onbeat.model.maintenance import (
    DRAINING,
    FURTHEST_START,
    LONGEST_WINDOW,
    MAX_WINDOWS,
    Maintenance,
    Subject,
    Window,
    maintenance_partition,
)
from onbeat.model.record import stamp
from onbeat.model.tenant import Tenant
from onbeat.model.time import EPOCH, format_duration, format_instant
from onbeat.ports.store import Span


def draft(engine: Engine, tenant: str, subject: Subject, start: datetime | None, end: datetime) -> Window:
    """Returns the window that would be created, or raises what is wrong with it. A start that is past means now."""
    now, found = engine.clock.now(), require_tenant(Reader(engine.store), tenant)
    if start and end <= start:
        raise Invalid("to", "must be after from")
    if end <= now:
        raise Invalid("to", "must be in the future")
    start = max(start or now, now)
    if start > now + FURTHEST_START:
        raise Invalid("from", f"may be at most {format_duration(FURTHEST_START)} ahead")
    if end - start > LONGEST_WINDOW:
        raise Invalid("to", f"may be at most {format_duration(LONGEST_WINDOW)} after from; for longer, pause the tasks")
    if subject.pool and subject.pool not in found.limits.pools:
        known = f"its pools are {', '.join(found.limits.pools)}" if found.limits.pools else "it has no pools"
        raise Invalid("pool", f"is not a pool of this tenant; {known}")
    _check_room(found, now)
    fields = {name: getattr(subject, name) for name in Subject.model_fields}
    return Window(**fields, id=f"{stamp(start)[:13]}-{secrets.token_hex(3)}", start=start, end=end)


def create(engine: Engine, actor: Actor, window: Window, reason: str | None) -> Maintenance:
    """Stores a window. Runs that are running go on."""

    def step(txn: Transaction) -> Maintenance:
        tenant = require_tenant(txn, actor.tenant)
        _check_room(tenant, txn.now)
        _put_windows(txn, tenant, [*tenant.maintenance, window])
        made = Maintenance(
            tenant=actor.tenant,
            window=window,
            reason=reason,
            created_at=txn.now,
            created_by=actor.id,
            expires_at=window.end + engine.settings.retention,
        )
        txn.put(made)
        times = {"from": format_instant(window.start), "to": format_instant(window.end)}
        audit.record(txn, actor, "maintenance.create", window.id, of=window.shown, reason=reason, **times)
        return made

    return transact(engine, step)


def end(engine: Engine, actor: Actor, identity: str) -> None:
    """Ends a window now, or calls it off if it has not begun. The runs that it holds go on."""

    def step(txn: Transaction) -> None:
        tenant, kept = require_tenant(txn, actor.tenant), require(txn, actor.tenant, identity)
        if kept.window.end <= txn.now:
            raise Conflict(f"The maintenance window {identity} ended at {format_instant(kept.window.end)}")
        window = kept.window.but(start=min(kept.window.start, txn.now), end=txn.now)
        _put_windows(txn, tenant, [window if each.id == identity else each for each in tenant.maintenance])
        txn.put(kept.but(window=window, ended_by=actor.id, expires_at=txn.now + engine.settings.retention))
        pools.recheck(txn, actor.tenant, window.gate)
        audit.record(txn, actor, "maintenance.end", identity)

    transact(engine, step)


def require(source: Reader | Transaction, tenant: str, identity: str) -> Maintenance:
    """Returns a window, which may have ended, or raises `NotFound`."""
    if (found := source.get(Maintenance, Maintenance.key_of(tenant, identity))) is None:
        raise NotFound(f"There is no maintenance window {identity}")
    return found


def ending_after(engine: Engine, tenant: str, at: datetime) -> list[Maintenance]:
    """Returns the windows that end after this time, by their start. Those that were called off are left out."""
    span = Span(low=stamp(max(at - LONGEST_WINDOW, EPOCH))[:13])
    found = walk(engine.store, Maintenance, maintenance_partition(tenant), span)
    return [each for each in found if max(at, each.window.start) < each.window.end]


def _check_room(tenant: Tenant, now: datetime) -> None:
    if sum(window.end > now for window in tenant.maintenance) >= MAX_WINDOWS:
        raise Conflict(f"A tenant may have at most {MAX_WINDOWS} maintenance windows that have not ended")


def _put_windows(txn: Transaction, tenant: Tenant, windows: list[Window]) -> None:
    recent = sorted((each for each in windows if each.end + DRAINING > txn.now), key=lambda each: each.end)
    txn.put(tenant.but(maintenance=tuple(recent[-2 * MAX_WINDOWS :])))
