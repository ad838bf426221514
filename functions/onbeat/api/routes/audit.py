"""The route for the audit log."""

from datetime import datetime

from pydantic import BaseModel, Field, JsonValue

from onbeat.api.http.routing import Items, Paging, Request, Routes, items_of
from onbeat.engine.core import actors
from onbeat.engine.core.paging import page_of_partition
from onbeat.engine.core.reader import LAST
from onbeat.model import access
from onbeat.model.access import Role, audit_partition
from onbeat.model.names import Note
from onbeat.model.record import stamp
from onbeat.model.time import EPOCH, LAST_INSTANT, Instant
from onbeat.ports.store import Span

routes = Routes()


class AuditQuery(Paging):
    action: Note | None = None
    subject: Note | None = None
    actor: Note | None = None
    since: Instant | None = None
    until: Instant | None = None


class AuditEntry(BaseModel):
    id: str
    tenant: str
    at: datetime
    actor: str
    role: Role
    actor_tenant: str
    action: str
    subject: str
    detail: dict[str, JsonValue]
    expires_at: datetime
    actor_name: str | None = Field(description="The key's description, or the name or email in the user's token")


@routes.add("GET", "/audit", "viewer")
def list_audit(request: Request, query: AuditQuery) -> Items[AuditEntry]:
    """List who changed what, newest first."""

    def keep(entry: access.AuditEntry) -> bool:
        return all(getattr(query, field) in (None, getattr(entry, field)) for field in ("action", "subject", "actor"))

    span = Span(stamp(query.since or EPOCH), stamp(query.until or LAST_INSTANT) + LAST, descending=True)
    store, partition = request.engine.store, audit_partition(request.tenant)
    page = page_of_partition(
        store, access.AuditEntry, partition, span, limit=query.limit, after=query.cursor, keep=keep
    )
    names = actors.names_of(request.engine, (entry.actor for entry in page.items))
    return items_of(page, [AuditEntry(**dict(entry), actor_name=names.get(entry.actor)) for entry in page.items])
