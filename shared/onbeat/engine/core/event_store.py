"""Stores an event for the runs that it starts, and loads it again."""

from datetime import datetime

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction
from onbeat.model.errors import NotFound
from onbeat.model.event import Event, StoredEvent
from onbeat.model.trace import Trace
from onbeat.ports.blobs import input_lifetime, tenant_prefixes

# The change feed's topics for an event that Onbeat stored on a run's behalf: for the tenant's tasks, and for the bus.
DELIVER = "deliver"
BROADCAST = "broadcast"

# Above this size a blob costs less than the write units would.
MAX_INLINE_BYTES = 8192


def event_blobs(tenant: str) -> str:
    """Returns the path prefix of the blobs that hold a tenant's large events."""
    return tenant_prefixes(tenant)[1] + "events/"


def stash_event(
    engine: Engine, tenant: str, event: Event, chain: tuple[str, ...], trace: Trace | None = None
) -> StoredEvent:
    """Returns the event's record, for the caller to put. A large event is first written to a blob."""
    now, identity, body = engine.clock.now(), StoredEvent.id_of(event), event.model_dump_json().encode()
    inline = len(body) <= MAX_INLINE_BYTES
    # If two events have the same id, the first one is kept, so its blob must not be overwritten.
    if not inline and Reader(engine.store).get(StoredEvent, StoredEvent.key_of(tenant, identity)) is None:
        engine.blobs.put(event_blobs(tenant) + identity, body)
    expires_at = now + input_lifetime(engine.settings.retention)
    return StoredEvent(
        tenant=tenant,
        id=identity,
        received_at=now,
        event=event if inline else None,
        chain=chain,
        trace=trace,
        expires_at=expires_at,
    )


def open_event(engine: Engine, stored: StoredEvent | None) -> Event:
    """Returns the event from its record or its blob. Raises `NotFound` if it is no longer kept."""
    if stored and stored.event:
        return stored.event
    if stored and (body := engine.blobs.get(event_blobs(stored.tenant) + stored.id)):
        return Event.model_validate_json(body)
    raise NotFound("The event that started this run is no longer kept")


def load_event(engine: Engine, tenant: str, identity: str) -> Event:
    """Reads a stored event by its id. Raises `NotFound` if it is no longer kept."""
    return open_event(engine, Reader(engine.store).get(StoredEvent, StoredEvent.key_of(tenant, identity)))


def keep_event(txn: Transaction, tenant: str, identity: str, due_at: datetime) -> None:
    """Makes sure that an event outlives a delayed run that is due at that time, and its retention."""
    stored, retention = txn.get(StoredEvent, StoredEvent.key_of(tenant, identity)), txn.engine.settings.retention
    if stored and stored.expires_at < due_at + retention:
        # A blob expires by its age, so a large event moves into its record.
        txn.put(stored.but(event=open_event(txn.engine, stored), expires_at=due_at + input_lifetime(retention)))
