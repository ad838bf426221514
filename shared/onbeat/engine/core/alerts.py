"""Firing, resolving, acknowledging and listing alerts."""

import heapq
from collections.abc import Iterator
from contextlib import suppress

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.paging import Page, page_of_partition
from onbeat.engine.core.reader import LAST, Reader, walk
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.model.access import Actor
from onbeat.model.alert import (
    SLA_KINDS,
    TASK_KINDS,
    Alert,
    AlertKind,
    AlertState,
    OpenAlert,
    alert_partition,
    open_alert_partition,
)
from onbeat.model.errors import Damaged, NotFound
from onbeat.model.record import digest, stamp
from onbeat.model.task import StoredTask
from onbeat.model.tenant import FLAGS_KEY, Flags
from onbeat.ports.store import Span
from onbeat.rules.alerting import Finding

# The change feed's topics for an alert.
FIRED = "alert.fired"
RESOLVED = "alert.resolved"


def fire(txn: Transaction, tenant: str, kind: AlertKind, subject: str, message: str) -> None:
    """Opens an alert. If one of this kind and subject is open already, that takes the message, and nothing is sent."""
    if not reword(txn, tenant, kind, subject, message):
        identity = f"{stamp(txn.now)}-{digest(kind, subject, length=10)}"
        labels = _labels_of(txn, tenant, subject) if kind in TASK_KINDS else {}
        about = {"tenant": tenant, "kind": kind, "subject": subject}
        txn.overwrite(Alert(id=identity, **about, message=message, fired_at=txn.now, labels=labels), FIRED)
        txn.put(OpenAlert(**about, alert_id=identity))


def reword(txn: Transaction, tenant: str, kind: AlertKind, subject: str, message: str) -> bool:
    """Brings the message of the open alert up to date. Returns whether one is open."""
    opened = txn.get(OpenAlert, OpenAlert.key_of(tenant, kind, subject))
    with suppress(Damaged):
        if opened and (alert := txn.get(Alert, Alert.key_of(tenant, opened.alert_id))) and alert.message != message:
            txn.put(alert.but(message=message))
    return opened is not None


def _labels_of(txn: Transaction, tenant: str, task: str) -> dict[str, str]:
    with suppress(Damaged):
        if stored := txn.get(StoredTask, StoredTask.key_of(tenant, task)):
            labels = stored.document.get("labels")
            return {name: str(value) for name, value in labels.items()} if isinstance(labels, dict) else {}
    return {}


def resolve(txn: Transaction, tenant: str, kind: AlertKind, subject: str) -> None:
    """Resolves the open alert of this kind and subject, if there is one."""
    if opened := txn.get(OpenAlert, OpenAlert.key_of(tenant, kind, subject)):
        txn.delete(opened.key)
        if alert := txn.get(Alert, Alert.key_of(tenant, opened.alert_id)):
            txn.put(alert.but(resolved_at=txn.now, expires_at=txn.now + txn.engine.settings.retention), RESOLVED)


def apply(txn: Transaction, tenant: str, kind: AlertKind, subject: str, finding: Finding) -> None:
    """Fires or resolves an alert as the finding says. SLA alerts do not fire while `sla-monitor` is off."""
    if finding.resolves:
        resolve(txn, tenant, kind, subject)
    elif finding.fires and not (kind in SLA_KINDS and "sla-monitor" in (txn.get(Flags, FLAGS_KEY) or Flags()).off):
        fire(txn, tenant, kind, subject, finding.message)
    else:
        reword(txn, tenant, kind, subject, finding.message)


def open_alerts(engine: Engine, tenant: str, kind: AlertKind | None = None, after: str = "") -> Iterator[OpenAlert]:
    """Yields the open alerts, ordered by kind and subject. With a kind, it starts after the subject `after`."""
    span = Span(f"{kind}#{after} ", f"{kind}#{LAST}") if kind else Span()
    return walk(engine.store, OpenAlert, open_alert_partition(tenant), span, page=100)


def list_alerts(
    engine: Engine, tenant: str, state: AlertState | None, kind: AlertKind | None, limit: int, after: str | None
) -> Page[Alert]:
    """Returns a page of the tenant's matching alerts, newest first."""

    def keep(alert: Alert) -> bool:
        return state in (None, alert.state) and kind in (None, alert.kind)

    if state != "open":
        newest = Span(descending=True)
        return page_of_partition(
            engine.store, Alert, alert_partition(tenant), newest, limit=limit, after=after, keep=keep
        )
    # Open alerts are read from their own partition, because a month of resolved alerts may be newer than they are.
    ids = heapq.nlargest(
        limit + 1, (f.alert_id for f in open_alerts(engine, tenant, kind) if f.alert_id < (after or LAST))
    )
    found = Reader(engine.store).many(Alert, (Alert.key_of(tenant, identity) for identity in ids[:limit]))
    return Page(list(filter(keep, found)), ids[limit - 1] if len(ids) > limit else None)


def acknowledge(engine: Engine, actor: Actor, alert_id: str) -> Alert:
    """Marks an alert as acknowledged by the actor, and returns it. An earlier acknowledgement is kept."""

    def step(txn: Transaction) -> Alert:
        alert = txn.get(Alert, Alert.key_of(actor.tenant, alert_id))
        if alert is None:
            raise NotFound(f"There is no alert {alert_id}")
        if alert.acknowledged_at is None:
            alert = alert.but(acknowledged_at=txn.now, acknowledged_by=actor.id)
            txn.put(alert)
            audit.record(txn, actor, "alert.acknowledge", alert_id, kind=alert.kind)
            if alert.kind == "data_loss":
                # It tells of something that has happened, so nothing else could ever resolve it.
                resolve(txn, alert.tenant, alert.kind, alert.subject)
                return txn.get(Alert, alert.key) or alert
        return alert

    return transact(engine, step)
