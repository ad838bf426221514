"""Routes for API keys."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator

from onbeat.api.http.auth import visit
from onbeat.api.http.routing import Items, Paging, Request, Routes, items_of
from onbeat.engine.core import actors
from onbeat.engine.tenants import api_keys
from onbeat.model.access import ApiKey, KeyRole
from onbeat.model.agent import Queues
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.names import Name, Note, TenantName

routes = Routes()


class Issuing(Document):
    role: KeyRole
    queues: Queues | None = Field(None, description="For the role agent: the queues whose runs the key may claim")
    description: Note | None = None

    @model_validator(mode="after")
    def _agent_has_queues(self) -> Self:
        if (self.role == "agent") != bool(self.queues):
            raise Invalid(
                "queues", "applies only to the role agent" if self.queues else "is required for the role agent"
            )
        return self


class KeyView(BaseModel, from_attributes=True):
    id: str
    tenant: str
    role: KeyRole
    queues: tuple[str, ...]
    description: str | None
    created_at: datetime
    created_by: str
    created_by_name: str | None = None


class IssuedKey(KeyView):
    key: str | None = Field(description="The key is shown only once. A repeat of the request returns null here")


@routes.add("POST", "/tenants/{name}/keys", "admin", 201, shown_once=("key",))
def issue_key(request: Request, name: TenantName, body: Issuing) -> IssuedKey:
    """Issue a key. Its role cannot be higher than your own."""
    actor, queues = visit(request.engine, request.actor, name), tuple(dict.fromkeys(body.queues or ()))
    key, token = api_keys.issue_key(request.engine, actor, body.role, body.description, queues)
    return IssuedKey(**dict(_views(request, [key])[0]), key=token)


@routes.add("GET", "/tenants/{name}/keys", "admin")
def list_keys(request: Request, name: TenantName, query: Paging) -> Items[KeyView]:
    """List a tenant's keys."""
    page = api_keys.list_keys(
        request.engine, visit(request.engine, request.actor, name).tenant, query.limit, query.cursor
    )
    return items_of(page, _views(request, page.items))


@routes.add("DELETE", "/tenants/{name}/keys/{id}", "admin", 204)
def revoke_key(request: Request, name: TenantName, id: Name) -> None:
    """Revoke a key. It stops working at once."""
    api_keys.revoke_key(request.engine, visit(request.engine, request.actor, name), id)


def _views(request: Request, keys: list[ApiKey]) -> list[KeyView]:
    names = actors.names_of(request.engine, (key.created_by for key in keys))
    return [KeyView(**dict(key), created_by_name=names.get(key.created_by)) for key in keys]
