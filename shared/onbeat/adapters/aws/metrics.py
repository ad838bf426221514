"""Metrics as log lines: CloudWatch's embedded format, or Datadog's.

Powertools' `Metrics` keeps its values on the class, so they are gathered here, and each flush makes its own providers.
"""

import logging
import threading
from collections import defaultdict
from typing import Literal, NamedTuple

from aws_lambda_powertools.metrics.provider.cloudwatch_emf.cloudwatch import AmazonCloudWatchEMFProvider
from aws_lambda_powertools.metrics.provider.datadog import DatadogProvider

NAMESPACE = "Onbeat"

Backend = Literal["cloudwatch", "datadog"]

# CloudWatch bills a metric for each hour in which it has a value. For any other gauge 0 says that all is well, as
# silence does, so an idle scheduler sends none.
_ZERO_IS_NEWS = ("task.scheduler.on_time_rate",)

_log = logging.getLogger(__name__)


class _Series(NamedTuple):
    name: str
    unit: Literal["Count", "Seconds", "Milliseconds", "None"]


class LogMetrics:
    """`service` tells one deployment from another. With `by_tenant`, each tenant has billed series of its own too."""

    def __init__(self, backend: Backend, service: str, *, by_tenant: bool = False) -> None:
        self._backend, self._service, self._by_tenant = backend, service, by_tenant
        self._lock = threading.Lock()
        self._tenants: dict[str, dict[_Series, list[float]]] = defaultdict(dict)

    def count(self, name: str, tenant: str, value: int = 1, task: str | None = None) -> None:
        with self._lock:
            self._tenants[tenant].setdefault(_Series(name, "Count"), [0])[0] += value

    def observe(self, name: str, tenant: str, seconds: float) -> None:
        in_ms = name.endswith("Ms")
        series = _Series(name, "Milliseconds" if in_ms else "Seconds")
        with self._lock:
            self._tenants[tenant].setdefault(series, []).append(seconds * 1000 if in_ms else seconds)

    def gauge(self, name: str, tenant: str, value: float) -> None:
        if value or name in _ZERO_IS_NEWS or self._backend != "cloudwatch":
            with self._lock:
                self._tenants[tenant][_Series(name, "None")] = [value]

    def flush(self) -> None:
        with self._lock:
            tenants, self._tenants = self._tenants, defaultdict(dict)
        for tenant, measured in tenants.items():
            try:
                (self._to_datadog if self._backend == "datadog" else self._to_cloudwatch)(tenant, measured)
            except Exception:
                _log.exception("metrics.failed")

    def _to_cloudwatch(self, tenant: str, measured: dict[_Series, list[float]]) -> None:
        provider = AmazonCloudWatchEMFProvider(namespace=NAMESPACE, service=self._service)
        if self._by_tenant:
            provider.add_dimensions(service=self._service, tenant=tenant)
        else:
            provider.add_metadata("tenant", tenant)
        for (name, unit), values in measured.items():
            for value in values:
                provider.add_metric(name, unit, value)
        # It prints by itself at 100 values, which may leave nothing.
        if provider.metric_set:
            provider.flush_metrics()

    def _to_datadog(self, tenant: str, measured: dict[_Series, list[float]]) -> None:
        tags = {"service": self._service} | ({"tenant": tenant} if self._by_tenant else {})
        # The namespace `default` puts no prefix on the names.
        provider = DatadogProvider(namespace="default", flush_to_log=True, default_tags=tags)
        for (name, _), values in measured.items():
            for value in values:
                provider.add_metric(name, value)
        provider.flush_metrics()
