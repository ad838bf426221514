"""Routes for secrets, which can be written and never read, and for the signing key."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.engine.core.paging import page_of
from onbeat.engine.tasks.secret_users import users_of_secrets
from onbeat.engine.tenants import secrets
from onbeat.model.document import Document
from onbeat.model.listing import first_few
from onbeat.model.names import SecretName
from onbeat.model.time import Duration, duration_between

MAX_NAMED = 20

routes = Routes()


class SecretValue(Document):
    value: str


class SecretView(BaseModel):
    name: str


class SecretUse(SecretView):
    exists: bool = Field(description="False if it is named, but has not been set")
    used_by: list[str] = Field(description=f"The first {MAX_NAMED} tasks that name it. A webhook is _webhook:ID")
    user_count: int


@routes.add("PUT", "/secrets/{name}", "admin")
def put_secret(request: Request, name: SecretName, body: SecretValue) -> SecretView:
    """Set a secret."""
    secrets.put_secret(request.engine, request.actor, name, body.value)
    return SecretView(name=name)


@routes.add("GET", "/secrets", "admin")
def list_secrets(request: Request, query: Paging) -> Items[SecretView]:
    """List the names of the tenant's secrets."""
    names = (name for name in secrets.secret_names(request.engine, request.tenant) if name > (query.cursor or ""))
    page = page_of(((name, SecretView(name=name)) for name in names), query.limit)
    return items_of(page, page.items)


@routes.add("GET", "/secret-usage", "admin")
def list_secret_usage(request: Request, query: Paging) -> Items[SecretUse]:
    """List the secrets that are set or named, each with the tasks and webhooks that use it."""
    known, users = (
        {*secrets.secret_names(request.engine, request.tenant)},
        users_of_secrets(request.engine, request.tenant),
    )
    names = ((name, name) for name in sorted(known | users.keys()) if name > (query.cursor or ""))
    page = page_of(names, query.limit)
    uses = ((name, users.get(name, [])) for name in page.items)
    return items_of(
        page,
        [
            SecretUse(name=name, exists=name in known, used_by=own[:MAX_NAMED], user_count=len(own))
            for name, own in uses
        ],
    )


@routes.add("DELETE", "/secrets/{name}", "admin", 204)
def delete_secret(request: Request, name: SecretName) -> Answer[None]:
    """Delete a secret. The header `Onbeat-Warning` says which tasks and webhooks will fail without it."""
    users = users_of_secrets(request.engine, request.tenant).get(name, [])
    secrets.delete_secret(request.engine, request.actor, name)
    warning = f"These use the secret {name}, and will fail until it is set again: {first_few(users, MAX_NAMED)}."
    return Answer(None, headers={"Onbeat-Warning": warning} if users else {})


class Rotating(Document):
    overlap: Annotated[Duration, duration_between("0s", "30d")] = Field(
        timedelta(days=1), description="How long calls are also signed with the previous key"
    )


class Rotated(BaseModel):
    key: str | None = Field(description="The key is shown only once. A repeat of the request returns null here")
    previous_until: datetime


@routes.add("POST", "/signing-key/rotate", "admin", shown_once=("key",))
def rotate_signing_key(request: Request, body: Rotating) -> Rotated:
    """Make a new key for signing HTTP calls, and show it."""
    key, until = secrets.rotate_signing_key(request.engine, request.actor, body.overlap)
    return Rotated(key=key, previous_until=until)
