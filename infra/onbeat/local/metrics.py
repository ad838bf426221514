"""Metrics for Prometheus to scrape at /metrics."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.metrics_core import Metric
from pydantic import Field

from onbeat.api.http.routing import Content, Request, Route
from onbeat.api.routes.tasks import Label, labels_in
from onbeat.engine.core.task_queries import TaskFilter
from onbeat.engine.monitoring.monitor import GAUGES
from onbeat.engine.runs.metrics import COUNTERS, JOB_ALREADY_RUNNING, JOB_DURATION, TRIGGER_LATENCY
from onbeat.engine.tenants.tenants import every_tenant
from onbeat.local.task_metrics import Counts, TaskCounters, task_series
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.names import DEFAULT_TENANT

BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
# The names that do not end in their base unit, as Prometheus asks. Each is also served under one that does.
IN_BASE_UNITS = {
    TRIGGER_LATENCY: "task.scheduler.trigger_latency_seconds",
    JOB_DURATION: "job.duration_seconds",
    JOB_ALREADY_RUNNING: "job.already_running",
    "task.backlog.age": "task.backlog.age_seconds",
    **{name: name.removesuffix("rate") + "ratio" for name in GAUGES if name.endswith("_rate")},
}


class PrometheusMetrics:
    """Prometheus has no dots in names, so `task.sla.breach_total` is `task_sla_breach_total`."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._lock = threading.Lock()
        self._families: dict[str, Any] = {}
        self._by_tenant: dict[tuple[str, str], Any] = {}
        self._tenants: set[str] = set()
        self.by_task = TaskCounters()
        self._introduce(DEFAULT_TENANT)

    def count(self, name: str, tenant: str, value: int = 1, task: str | None = None) -> None:
        self._introduce(tenant)
        for each in _names(name):
            self._series(Counter, each, tenant).inc(value)
        if task:
            self.by_task.add(name, tenant, task, value)

    def observe(self, name: str, tenant: str, seconds: float) -> None:
        for each in _names(name):
            self._series(Histogram, each, tenant).observe(seconds * _unit(each))

    def gauge(self, name: str, tenant: str, value: float) -> None:
        for each in _names(name):
            self._series(Gauge, each, tenant).set(value)

    def scrape(self, tenant: str, everyone: bool) -> str:
        """Returns the tenant's series as text, or every tenant's."""
        self._introduce(tenant)
        return generate_latest(self._registry if everyone else _OneTenant(self._registry, tenant)).decode()

    def route(self) -> Route:
        return metrics_route(self.scrape, self.by_task.read)

    def _introduce(self, tenant: str) -> None:
        """Starts the tenant's series at zero, since a query of one that is absent gives nothing at all."""
        if tenant not in self._tenants:
            for name in COUNTERS:
                self._series(Counter, name, tenant)
            for name in _names(*GAUGES):
                self._series(Gauge, name, tenant)
            for name in _names(TRIGGER_LATENCY):
                self._series(Histogram, name, tenant)
            self._tenants.add(tenant)

    def _series(self, kind: type, name: str, tenant: str) -> Any:
        if (name, tenant) not in self._by_tenant:
            self._by_tenant[name, tenant] = self._family(kind, name).labels(tenant)
        return self._by_tenant[name, tenant]

    def _family(self, kind: type, name: str) -> Any:
        with self._lock:
            if name not in self._families:
                options = {"buckets": [bound * _unit(name) for bound in BUCKETS]} if kind is Histogram else {}
                self._families[name] = kind(
                    name.replace(".", "_"), name, ["tenant"], registry=self._registry, **options
                )
            return self._families[name]


def _unit(name: str) -> int:
    """Returns how many of a histogram's units make a second."""
    return 1000 if name.endswith("Ms") else 1


@cache
def _names(*names: str) -> list[str]:
    return [*names, *(IN_BASE_UNITS[name] for name in names if name in IN_BASE_UNITS)]


class MetricsQuery(Document):
    by: Literal["task"] | None = Field(None, description="The series for each task, in place of the tenant's")
    label: tuple[Label, ...] = Field((), description="With by: only tasks with all these labels")


def metrics_route(scrape: Callable[[str, bool], str], counts_of: Callable[[str], Counts]) -> Route:
    def get_metrics(request: Request, query: MetricsQuery) -> Content:
        """Metrics for Prometheus: your tenant's, or with the role platform, every tenant's."""
        engine, everyone = request.engine, request.actor.may("platform")
        if query.label and not query.by:
            raise Invalid("label", "needs by=task")
        if not query.by:
            return Content(scrape(request.tenant, everyone), CONTENT_TYPE_LATEST)
        tenants = [tenant.name for tenant in every_tenant(engine)] if everyone else [request.tenant]
        return Content(task_series(engine, tenants, TaskFilter(labels_in(query.label)), counts_of), CONTENT_TYPE_LATEST)

    return Route("GET", "/metrics", "viewer", get_metrics)


class _OneTenant:
    def __init__(self, registry: CollectorRegistry, tenant: str) -> None:
        self._registry, self._tenant = registry, tenant

    def collect(self) -> list[Metric]:
        families = list(self._registry.collect())
        for family in families:
            family.samples = [sample for sample in family.samples if sample.labels["tenant"] == self._tenant]
        return families
