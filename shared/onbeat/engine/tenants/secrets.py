"""A tenant's secrets, and the keys that sign its HTTP calls."""

import base64
import json
import secrets
from datetime import datetime, timedelta
from functools import lru_cache

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import transact
from onbeat.model.access import Actor
from onbeat.model.errors import NotFound
from onbeat.model.time import format_instant
from onbeat.ports.secret_limits import check_value
from onbeat.ports.secrets import SIGNING_KEYS

# Secrets are not in the store, so a change and its audit entry cannot be one commit. The entry is written first: a
# crash leaves an entry without a change, never a change without an entry.


def put_secret(engine: Engine, actor: Actor, name: str, value: str) -> None:
    """Creates or replaces one of the tenant's secrets, and audits the change."""
    check_value(value)
    transact(engine, lambda txn: audit.record(txn, actor, "secret.put", name))
    engine.secrets.put(actor.tenant, name, value)


def delete_secret(engine: Engine, actor: Actor, name: str) -> None:
    """Deletes one of the tenant's secrets, and audits the change. Raises `NotFound` if it does not exist."""
    if name not in secret_names(engine, actor.tenant):
        raise NotFound(f"There is no secret {name}")
    transact(engine, lambda txn: audit.record(txn, actor, "secret.delete", name))
    engine.secrets.delete(actor.tenant, name)


def secret_names(engine: Engine, tenant: str) -> list[str]:
    """Returns the names of the tenant's secrets, except for Onbeat's internal ones."""
    return [name for name in engine.secrets.names(tenant) if not name.startswith("_")]


def new_signing_key() -> str:
    """Returns a random 256-bit key, as `whsec_` followed by base64."""
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def first_signing_keys() -> str:
    """Returns the stored value for a tenant that has had no key."""
    return json.dumps({"current": new_signing_key()})


def ensure_signing_key(engine: Engine, tenant: str) -> None:
    """Creates the tenant's signing key if it has none."""
    if engine.secrets.get(tenant, SIGNING_KEYS) is None:
        engine.secrets.put(tenant, SIGNING_KEYS, first_signing_keys(), replace=False)


def rotate_signing_key(engine: Engine, actor: Actor, overlap: timedelta) -> tuple[str, datetime]:
    """Replaces the signing key. Returns the new key, and the time until which the previous key also signs."""
    key, until = new_signing_key(), engine.clock.now() + overlap
    previous = next(iter(signing_keys(engine, actor.tenant)), None)
    transact(engine, lambda txn: audit.record(txn, actor, "signing-key.rotate", actor.tenant))
    stored = {"current": key, "previous": previous, "previous_until": format_instant(until)}
    engine.secrets.put(actor.tenant, SIGNING_KEYS, json.dumps(stored))
    return key, until


def signing_keys(engine: Engine, tenant: str) -> tuple[str, ...]:
    """Returns the keys that sign the tenant's calls: the current key, then the previous one during its overlap."""
    if (stored := engine.secrets.get(tenant, SIGNING_KEYS)) is None:
        return ()
    current, previous, until = _parsed(stored)
    return (current, previous) if previous and until and engine.clock.now() < until else (current,)


@lru_cache(maxsize=2048)
def _parsed(stored: str) -> tuple[str, str | None, datetime | None]:
    keys = json.loads(stored)
    until = keys.get("previous_until")
    return keys["current"], keys.get("previous"), datetime.fromisoformat(until) if until else None
