"""Routes about the service itself."""

import logging
from typing import Literal

from pydantic import BaseModel, Field

from onbeat.api.http.openapi import version
from onbeat.api.http.routing import Request, Routes
from onbeat.engine.core.log import log
from onbeat.engine.tenants.tenants import read_flags
from onbeat.model.access import Role
from onbeat.model.document import is_none
from onbeat.model.errors import OnbeatError, Unavailable

routes = Routes()


class Status(BaseModel):
    status: Literal["ok"] = "ok"
    version: str


@routes.add("GET", "/health", "anyone")
def health(request: Request) -> Status:
    """Check that the process is up."""
    return Status(version=version())


@routes.add("GET", "/ready", "anyone")
def ready(request: Request) -> Status:
    """Answers 200 while the scheduler is working. Otherwise it answers 503, with the cause."""
    causes = []
    try:
        causes += [trouble.cause for trouble in request.engine.health.troubles() if trouble.stops]
        read_flags(request.engine)
    except OnbeatError as error:
        # Anyone may ask, and the error may name a path or a table.
        log("ready.failed", logging.WARNING, error=str(error))
        causes = causes or ["The scheduler or its store does not answer. The log entry ready.failed has the cause"]
    if causes:
        raise Unavailable(". ".join(causes))
    return Status(version=version())


class Identity(BaseModel):
    id: str
    name: str | None = Field(
        None, description="The key's description, or the token's name or email", exclude_if=is_none
    )
    tenant: str
    role: Role
    tenants: list[str] = Field(
        description="The tenants that the credential belongs to. The header Onbeat-Tenant chooses one"
    )


@routes.add("GET", "/whoami", "viewer")
def whoami(request: Request) -> Identity:
    """Get the credential's id and role, and the tenant that it is acting in."""
    actor = request.actor
    return Identity(id=actor.id, name=actor.name, tenant=actor.tenant, role=actor.role, tenants=request.own_tenants)
