"""Alerts. One fires once, may be acknowledged, and resolves when its cause has gone."""

from datetime import datetime
from typing import Any, Literal

from onbeat.model.record import Key, Record

AlertKind = Literal[
    "scheduling_failures",
    "sla_breaches",
    "lock_contention",
    "backlog",
    "dead_letters",
    "broken_task",
    "plugin",
    "poison_change",
    "scheduler_health",
    "data_loss",
    "no_agent",
    "webhook_disabled",
]
AlertState = Literal["open", "resolved"]
# The flag sla-monitor holds these back.
SLA_KINDS: tuple[AlertKind, ...] = ("scheduling_failures", "sla_breaches")


# Readers of format 1 do not know these.
_KINDS_SINCE_FORMAT_2: tuple[AlertKind, ...] = (
    "poison_change",
    "scheduler_health",
    "data_loss",
    "no_agent",
    "webhook_disabled",
)


def alert_partition(tenant: str) -> str:
    return f"alert#{tenant}"


def open_alert_partition(tenant: str) -> str:
    return f"firing#{tenant}"


class Alert(Record):
    id: str
    tenant: str
    kind: AlertKind
    # The task that it is about, or the tenant.
    subject: str
    message: str
    fired_at: datetime
    resolved_at: datetime | None = None
    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None
    expires_at: datetime | None = None

    @staticmethod
    def key_of(tenant: str, id: str) -> Key:
        return Key(alert_partition(tenant), id)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.id)

    @property
    def format_version(self) -> int:
        return 2 if self.kind in _KINDS_SINCE_FORMAT_2 else 1

    @property
    def expiry(self) -> datetime | None:
        return self.expires_at

    @property
    def state(self) -> AlertState:
        return "resolved" if self.resolved_at else "open"

    def shown(self, public_url: str) -> dict[str, Any]:
        """As replies and events have it."""
        runbook = f"{public_url}/runbooks/{self.kind}"
        return self.model_dump(mode="json", exclude={"expires_at"}) | {"state": self.state, "runbook": runbook}


class OpenAlert(Record):
    """Exists while an alert of this kind and subject is open, which is what keeps it from firing twice."""

    tenant: str
    kind: AlertKind
    subject: str
    alert_id: str

    @staticmethod
    def key_of(tenant: str, kind: AlertKind, subject: str) -> Key:
        return Key(open_alert_partition(tenant), f"{kind}#{subject}")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.kind, self.subject)

    @property
    def format_version(self) -> int:
        return 2 if self.kind in _KINDS_SINCE_FORMAT_2 else 1
