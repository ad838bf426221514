"""Who is acting, with which key, and the record of what they did."""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field, JsonValue

from onbeat.model.record import ALONE, Key, Record
from onbeat.model.trace import Trace

Role = Literal["viewer", "operator", "admin", "platform"]
# Each role may do all that the ones before it may.
ROLES: tuple[Role, ...] = get_args(Role)
# An agent's key stands outside that order. It may only claim the runs of its queues, as an admin may of any queue.
KeyRole = Literal["viewer", "operator", "admin", "platform", "agent"]


@dataclass(frozen=True, slots=True)
class Actor:
    # Such as `key:abc123`, for the audit log.
    id: str
    role: KeyRole
    # The tenant acted in.
    tenant: str
    # The credential's own tenant, where a platform key acts in another.
    home: str | None = None

    # For the role agent.
    queues: tuple[str, ...] = ()
    # A key's description, or the name or email in a token.
    name: str | None = None
    # From the request's `traceparent`. The runs that the request starts continue it.
    trace: Trace | None = field(default=None, compare=False)

    @property
    def shown(self) -> str:
        return shown_actor(self.id, self.name)

    def may(self, role: KeyRole) -> bool:
        if self.role == "agent":
            return role == "agent"
        return ROLES.index(self.role) >= ROLES.index("admin" if role == "agent" else role)

    def acting_in(self, tenant: str) -> "Actor":
        return replace(self, tenant=tenant, home=self.home or self.tenant)

    @property
    def at_home(self) -> "Actor":
        """For the platform's own business, which the audit log of a tenant that it is visiting must not show."""
        return self.acting_in(self.home or self.tenant)


def shown_actor(identity: str, name: str | None) -> str:
    """An actor within a sentence. Names are not unique, so the id stays beside the name."""
    return f"{name} ({identity})" if name else identity


def token_hash(token: str) -> str:
    """Returns what is stored in place of an API key or a callback token."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def key_list(tenant: str) -> str:
    return f"keys#{tenant}"


class ApiKey(Record):
    seldom_changes = True

    id: str
    tenant: str
    role: KeyRole
    queues: tuple[str, ...] = ()
    description: str | None = None
    token_hash: str
    created_at: datetime
    created_by: str

    @staticmethod
    def key_of(id: str) -> Key:
        return Key(f"key#{id}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.id)

    @property
    def listing(self) -> Key:
        return Key(key_list(self.tenant), self.id)

    @property
    def format_version(self) -> int:
        return 2 if self.role == "agent" else 1


def name_list(tenant: str) -> str:
    return f"names#{tenant}"


class ActorName(Record):
    """The name of a key that has been revoked, or of a user as their token last gave it."""

    actor: str
    name: str
    # It is erased with this tenant.
    tenant: str

    @staticmethod
    def key_of(actor: str) -> Key:
        return Key(f"actor#{actor}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.actor)

    @property
    def listing(self) -> Key:
        return Key(name_list(self.tenant), self.actor)


def audit_partition(tenant: str) -> str:
    return f"audit#{tenant}"


class AuditEntry(Record):
    id: str
    tenant: str
    at: datetime
    actor: str
    role: Role
    actor_tenant: str
    action: str
    subject: str
    detail: dict[str, JsonValue] = Field(default_factory=dict)
    expires_at: datetime

    @property
    def key(self) -> Key:
        return Key(audit_partition(self.tenant), self.id)

    @property
    def expiry(self) -> datetime:
        return self.expires_at
