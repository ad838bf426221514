"""API keys. A key is shown once; only its hash is stored."""

import hmac
import re
import secrets

from onbeat.engine.core import actors, audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.paging import Page, page_of
from onbeat.engine.core.reader import Reader, walk_list
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.access import Actor, ApiKey, KeyRole, key_list, token_hash
from onbeat.model.errors import Forbidden, NotFound, Unauthenticated
from onbeat.ports.store import Span

PREFIX = "onb_"
# A token holds 256 random bits, so a plain hash is as hard to reverse as a slow one.
_TOKEN = re.compile(PREFIX + r"(?P<id>[0-9a-f]{12})_[0-9a-f]{64}")


def issue_key(
    engine: Engine, actor: Actor, role: KeyRole, description: str | None = None, queues: tuple[str, ...] = ()
) -> tuple[ApiKey, str]:
    """Creates a key for the tenant that the actor is acting in. Returns the key and its token."""
    if not actor.may(role):
        raise Forbidden(f"A key with the role {actor.role} cannot issue one with the role {role}")
    identity = secrets.token_hex(6)
    token = f"{PREFIX}{identity}_{secrets.token_hex(32)}"

    def step(txn: Transaction) -> ApiKey:
        require_tenant(txn, actor.tenant)
        key = ApiKey(
            id=identity,
            tenant=actor.tenant,
            role=role,
            queues=queues,
            description=description,
            token_hash=token_hash(token),
            created_at=txn.now,
            created_by=actor.id,
        )
        txn.put(key)
        audit.record(txn, actor, "key.create", identity, role=role, queues=list(queues) or None)
        return key

    return transact(engine, step), token


def revoke_key(engine: Engine, actor: Actor, identity: str) -> None:
    """Deletes one of the tenant's keys. An actor cannot revoke a key with a higher role than its own."""

    def step(txn: Transaction) -> None:
        key = txn.get(ApiKey, ApiKey.key_of(identity))
        if key is None or key.tenant != actor.tenant:
            raise NotFound(f"There is no key {identity}")
        if not actor.may(key.role):
            raise Forbidden(f"A key with the role {actor.role} cannot revoke one with the role {key.role}")
        txn.delete(key.key)
        if key.description:
            actors.keep_name(txn, actors.KEY_PREFIX + key.id, key.description, key.tenant)
        audit.record(txn, actor, "key.revoke", identity, role=key.role)

    transact(engine, step)


def list_keys(engine: Engine, tenant: str, limit: int, after: str | None) -> Page[ApiKey]:
    """Returns a page of the tenant's keys, sorted by id."""
    keys = Reader(engine.store).many(ApiKey, walk_list(engine.store, key_list(tenant), Span(low=after)))
    return page_of(((key.id, key) for key in keys if key.id != after), limit)


def authenticate_key(reader: Reader, token: str) -> Actor:
    """Returns the token's actor, or raises `Unauthenticated`.

    The key is read for each request, so that a revoked key stops working at once.
    """
    parts = _TOKEN.fullmatch(token)
    key = parts and reader.get(ApiKey, ApiKey.key_of(parts["id"]))
    if not key or not hmac.compare_digest(key.token_hash, token_hash(token)):
        raise Unauthenticated("The key is not valid")
    return Actor(actors.KEY_PREFIX + key.id, key.role, key.tenant, queues=key.queues, name=key.description)
