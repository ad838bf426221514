"""Events in EventBridge's envelope, and the records that lead them to tasks."""

from datetime import datetime
from typing import Any

from pydantic import ConfigDict, Field, JsonValue

from onbeat.model.document import Document
from onbeat.model.record import ALONE, Key, Record, digest
from onbeat.model.trace import Trace

OWN_SOURCE = "onbeat"
MAX_EVENT_BYTES = 262_144
# How many tasks in a row may each start the next.
MAX_CHAIN = 50
_DETAIL = {"detail"}


def is_reserved_source(source: str) -> bool:
    return source.lower() == OWN_SOURCE or source.lower().startswith("aws.")


class Event(Document):
    model_config = ConfigDict(validate_by_name=True)

    version: str = "0"
    id: str
    source: str
    detail_type: str = Field(validation_alias="detail-type", serialization_alias="detail-type")
    account: str = ""
    region: str = ""
    time: datetime
    resources: tuple[str, ...] = ()
    detail: dict[str, JsonValue]

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def for_matching(self) -> dict[str, Any]:
        """As `as_json`, but it shares the detail instead of copying it, so it must not be changed."""
        return self.model_dump(mode="json", exclude=_DETAIL) | {"detail": self.detail}


def event_list(tenant: str) -> str:
    return f"events#{tenant}"


class StoredEvent(Record):
    """An event that some task wanted. Its runs point at it, and it is why a repeat of the event starts no more."""

    tenant: str
    # The digest of the event's source and id.
    id: str
    received_at: datetime
    # A large event is in a blob instead.
    event: Event | None = None
    # The tasks whose runs led to it, oldest first.
    chain: tuple[str, ...] = ()
    # For an event that a run published. Since format 2.
    trace: Trace | None = None
    expires_at: datetime

    @property
    def format_version(self) -> int:
        return 2 if self.trace else 1

    @staticmethod
    def id_of(event: Event) -> str:
        return digest(event.source, event.id, length=24)

    @staticmethod
    def key_of(tenant: str, id: str) -> Key:
        return Key(f"event#{tenant}#{id}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.id)

    @property
    def listing(self) -> Key:
        return Key(event_list(self.tenant), self.id)

    @property
    def expiry(self) -> datetime:
        return self.expires_at


class Absorbed(Record):
    """Says that a debounced task has seen an event, which has no run of its own to show for it."""

    tenant: str
    event: str
    task: str
    run_id: str
    expires_at: datetime

    @staticmethod
    def key_of(tenant: str, event: str, task: str) -> Key:
        return Key(StoredEvent.key_of(tenant, event).partition, f"task#{task}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.event, self.task)

    @property
    def expiry(self) -> datetime:
        return self.expires_at


class Debouncing(Record):
    """The run that a task's events of one debounce key are being folded into."""

    tenant: str
    task: str
    group: str
    run_id: str
    first_at: datetime
    latest_at: datetime
    expires_at: datetime

    @staticmethod
    def key_of(tenant: str, task: str, group: str) -> Key:
        return Key(f"debounce#{tenant}#{task}", group)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task, self.group)

    @property
    def expiry(self) -> datetime:
        return self.expires_at


class Subscription(Record):
    """A task's pattern, filed under exact values that it requires. An event finds it by its own values."""

    tenant: str
    shape: str
    values: str
    task: str
    # As JSON text, which keeps the order of its keys.
    pattern: str

    @staticmethod
    def partition_of(tenant: str, shape: str) -> str:
        return f"subscription#{tenant}#{shape}"

    @classmethod
    def key_of(cls, tenant: str, shape: str, values: str, task: str) -> Key:
        return Key(cls.partition_of(tenant, shape), f"{values}#{task}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.shape, self.values, self.task)


class Shape(Document):
    paths: tuple[str, ...]
    tasks: int


class Shapes(Record):
    """The sets of paths that a tenant's subscriptions are filed under, by digest."""

    tenant: str
    shapes: dict[str, Shape] = Field(default_factory=dict)

    @staticmethod
    def key_of(tenant: str) -> Key:
        return Key(f"shapes#{tenant}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant)
