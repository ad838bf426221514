"""The audit log. An entry is written in the same commit as the change that it describes."""

import itertools
import logging
import random
from datetime import datetime

from pydantic import JsonValue

from onbeat.engine.core import actors
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.model.access import Actor, AuditEntry
from onbeat.model.errors import Unavailable
from onbeat.model.record import digest, stamp

# Keeps entries that one process writes within one millisecond in order.
_sequence = itertools.count()


def record(txn: Transaction, actor: Actor, action: str, subject: str, **detail: JsonValue) -> None:
    """Stages an audit entry, and logs the action once it is committed."""
    identity = f"{stamp(txn.now)}-{next(_sequence) % 16**6:06x}{random.getrandbits(32):08x}"
    txn.put(_entry(txn, identity, actor, action, subject, detail))
    txn.afterwards(lambda: log(action, tenant=actor.tenant, actor=actor.id, subject=subject))


def record_each_minute(txn: Transaction, actor: Actor, action: str, subject: str) -> None:
    """Stages an entry for what programs do very often, unless the same one has been made in this clock minute."""
    identity = f"{stamp(txn.now.replace(second=0, microsecond=0))}-{digest(actor.id, action, subject)}"
    if txn.get(AuditEntry, (entry := _entry(txn, identity, actor, action, subject, {})).key) is None:
        txn.put(entry)


def record_visit(engine: Engine, actor: Actor) -> None:
    """Records that a platform credential read or wrote in another tenant, at most once a minute."""

    def step(txn: Transaction) -> None:
        minute: datetime = txn.now.replace(second=0, microsecond=0)
        entry = _entry(txn, f"{stamp(minute)}-{digest(actor.id)}", actor, "tenant.access", actor.tenant, {})
        if txn.get(AuditEntry, entry.key) is None:
            txn.put(entry)

    try:
        transact(engine, step)
    except Unavailable:
        # Operators need their reads most when the store takes no writes. A change would fail with its own entry.
        log("tenant.access", logging.WARNING, tenant=actor.tenant, actor=actor.id, audited=False)


def _entry(
    txn: Transaction, identity: str, actor: Actor, action: str, subject: str, detail: dict[str, JsonValue]
) -> AuditEntry:
    assert actor.role != "agent", "an agent changes nothing that is audited"
    if actor.name and actor.id.startswith(actors.USER_PREFIX):
        actors.keep_name(txn, actor.id, actor.name, actor.home or actor.tenant)
    return AuditEntry(
        id=identity,
        tenant=actor.tenant,
        at=txn.now,
        actor=actor.id,
        role=actor.role,
        actor_tenant=actor.home or actor.tenant,
        action=action,
        subject=subject,
        detail={name: value for name, value in detail.items() if value is not None},
        expires_at=txn.now + txn.engine.settings.audit_retention,
    )
