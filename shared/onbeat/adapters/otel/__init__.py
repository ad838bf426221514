"""Exporting spans with OpenTelemetry's SDK, which is the extra `otel`. Its standard variables configure it."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onbeat.adapters.otel.exporter import OtelTraces

ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
PROTOCOL = "http/protobuf"

_log = logging.getLogger(__name__)


class _SdkWarnings(logging.Handler):
    """Logs the SDK's warnings under one action, which an alert can match."""

    def emit(self, record: logging.LogRecord) -> None:
        # The SDK would quote the header, which usually holds a key.
        bad_header = record.name == "opentelemetry.util.re"
        reason = "An OTLP header is not written as name=value, and is left out" if bad_header else record.getMessage()
        _log.warning("traces.warning", extra={"fields": {"reason": reason}})


def traces_from_environment() -> "OtelTraces | None":
    """Returns None unless the variables ask for traces.

    Platforms set them for every process, so one that cannot be followed is logged, and stops nothing.
    """
    exporters = (_first("OTEL_TRACES_EXPORTER") or "otlp").replace(" ", "").split(",")
    if not _first(*ENDPOINTS) or _first("OTEL_SDK_DISABLED") == "true" or "otlp" not in exporters:
        return None
    if (protocol := _first(*PROTOCOLS) or PROTOCOL) != PROTOCOL:
        reason = f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}, but Onbeat sends only {PROTOCOL}"
    elif not _first(*ENDPOINTS).startswith(("http://", "https://")):
        reason = "The OTLP endpoint must start with http:// or https://"
    else:
        sdk_log = logging.getLogger("opentelemetry")
        sdk_log.handlers, sdk_log.propagate = [_SdkWarnings(logging.WARNING)], False
        try:
            from onbeat.adapters.otel.exporter import OtelTraces

            traces = OtelTraces()
        except ImportError:
            reason = "An OTLP endpoint is set, but the extra otel is not installed"
        except (ValueError, OSError) as error:
            reason = f"An OTEL_ variable is not valid: {error}"
        else:
            _log.info("traces.on")
            return traces
    _log.warning("traces.off", extra={"fields": {"reason": reason}})
    return None


def _first(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")
