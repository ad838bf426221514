"""Alerts. One fires once, may be acknowledged, and resolves when its cause has gone."""

from datetime import datetime
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import Field

from onbeat.model.record import Key, Record
from onbeat.model.task import INTERNAL_PREFIX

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
    "webhook_failing",
    "task_failing",
    "test",  # The sample that tests a webhook. It is never stored.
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
    "webhook_failing",
    "task_failing",
    "test",
)
# The subject of these is a task, whose labels they carry.
TASK_KINDS: tuple[AlertKind, ...] = ("task_failing", "sla_breaches", "broken_task")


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
    # Those of its task when it fired, so that its end is routed as its start was. Since format 2.
    labels: dict[str, str] = Field(default_factory=dict)
    expires_at: datetime | None = None

    @staticmethod
    def key_of(tenant: str, id: str) -> Key:
        return Key(alert_partition(tenant), id)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.id)

    @property
    def format_version(self) -> int:
        return 2 if self.kind in _KINDS_SINCE_FORMAT_2 or self.labels else 1

    @property
    def task(self) -> str | None:
        return self.subject if self.kind in TASK_KINDS and not self.subject.startswith(INTERNAL_PREFIX) else None

    @property
    def expiry(self) -> datetime | None:
        return self.expires_at

    @property
    def state(self) -> AlertState:
        return "resolved" if self.resolved_at else "open"

    def shown(self, public_url: str) -> dict[str, Any]:
        """As replies and events have it."""
        about = f"?{urlencode({'tenant': self.tenant, 'task': self.task})}" if self.task else ""
        links = {
            "runbook": f"{public_url}/runbooks/{self.kind}{about}",
            "link": console_link(public_url, self.tenant, f"/tasks/{self.task}" if self.task else "/alerts"),
        }
        return self.model_dump(mode="json", exclude={"expires_at"}) | {"state": self.state, "task": self.task} | links


def console_link(public_url: str, tenant: str, page: str, **query: str) -> str:
    """Returns the address of a page of the console."""
    return f"{public_url}/#{page}?{urlencode({**query, 'tenant': tenant})}"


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
