"""Keeps each change that the feed's consumer could not act on, alerts, and has the consumer try it again."""

import itertools
import logging
from collections.abc import Callable
from datetime import datetime, timedelta

from onbeat.engine.core import alerts
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import LAST, Reader, walk
from onbeat.engine.core.transaction import Transaction, raise_first, transact, transact_each
from onbeat.engine.tenants.tenants import find_tenant
from onbeat.model.errors import described
from onbeat.model.json import clip
from onbeat.model.kept_change import KEPT_PARTITION, KeptChange
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.record import digest
from onbeat.ports.blobs import tenant_prefixes
from onbeat.ports.store import Change, Span

# The change feed's topic for a kept change that is to be tried again.
AGAIN = "again"
# As long as the dead-letter queue on AWS keeps its messages.
KEPT_FOR = timedelta(days=14)
RETRIES_PER_PASS = 100
MAX_LISTED = 10_000


def tenant_of(change: Change) -> str:
    return [*change.key.partition.split("#"), ""][1] or DEFAULT_TENANT


def record_of(change: Change, tenant: str, error: str, now: datetime) -> KeptChange:
    """Returns the record that keeps a change. Its body must first be put in the blob at `path_of`."""
    identity = digest(*change.key, *change.topics, change.body)
    return KeptChange(tenant=tenant, id=identity, changed=change.key, topics=change.topics, error=error, kept_at=now)


def keep(engine: Engine, change: Change, error: Exception) -> None:
    """Stores the change and fires the tenant's alert. Keeping the same change twice changes nothing."""
    named = tenant_of(change)
    tenant = named if find_tenant(Reader(engine.store), named) else DEFAULT_TENANT
    kept = record_of(change, tenant, clip(described(error), 400), engine.clock.now())
    engine.blobs.put(path_of(kept), change.body.encode())

    def step(txn: Transaction) -> None:
        if txn.get(KeptChange, kept.key) is None:
            txn.put(kept)
        message = f"Onbeat could not act on a change to {' '.join(change.key)}, and will try again: {kept.error}"
        alerts.fire(txn, tenant, "poison_change", tenant, message)

    transact(engine, step)


def retry_kept(engine: Engine) -> int:
    """Sends kept changes through the feed again, least retried first. Returns how many it sent."""
    listed = itertools.islice(walk(engine.store, KeptChange, KEPT_PARTITION), MAX_LISTED)

    def step(txn: Transaction, old: KeptChange) -> bool:
        if (kept := txn.get(KeptChange, old.key)) is None:
            return False
        if txn.now - kept.kept_at < KEPT_FOR and find_tenant(txn, kept.tenant):
            txn.put(kept.but(tries=kept.tries + 1), AGAIN)
            return True
        txn.afterwards(lambda: log("feed.given_up", logging.ERROR, key=list(kept.changed), error=kept.error))
        _forget(txn, kept)
        return False

    chosen = sorted(listed, key=lambda kept: kept.tries)[:RETRIES_PER_PASS]
    return sum(raise_first(transact_each(engine, chosen, step)))


def try_again(engine: Engine, kept: KeptChange, act: Callable[[Change], bool]) -> None:
    """Gives the change to `act`, and forgets it if `act` says that it succeeded this time."""
    body = engine.blobs.get(path_of(kept))
    if body is not None and act(Change(kept.changed, body.decode(), kept.topics)):
        transact(engine, lambda txn: _forget(txn, kept))


def _forget(txn: Transaction, kept: KeptChange) -> None:
    txn.delete(kept.key)
    if not txn.query(KeptChange, KEPT_PARTITION, Span(f"{kept.tenant}#", f"{kept.tenant}#{LAST}"), limit=1):
        alerts.resolve(txn, kept.tenant, "poison_change", kept.tenant)


def path_of(kept: KeptChange) -> str:
    return f"{tenant_prefixes(kept.tenant)[1]}kept-changes/{kept.id}"
