"""The Traces port on OpenTelemetry's SDK."""

import os
import threading
from collections.abc import Sequence
from datetime import datetime, timedelta
from importlib import metadata

from opentelemetry import trace as api
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision

from onbeat.model.time import EPOCH
from onbeat.model.trace import Trace
from onbeat.ports.traces import Span

# A run has three spans, so the SDK's own 2,048 would not hold a burst of a thousand.
QUEUE_SIZE = 16_384
BATCH_SIZE = 512
CLOSE_SECONDS = 3.0


class _GivenIds(IdGenerator):
    """Targets were told a span's id before the span was made, so the SDK must not draw its own."""

    span: Span

    def generate_trace_id(self) -> int:
        return int(self.span.trace.id, 16)

    def generate_span_id(self) -> int:
        return int(self.span.id, 16)


class OtelTraces:
    """Only one thread may export. The SDK's own thread sends the spans."""

    def __init__(self) -> None:
        version, self._ids = metadata.version("onbeat"), _GivenIds()
        resource = Resource.create({"service.name": "onbeat", "service.version": version})
        resource = resource.merge(OTELResourceDetector().detect())
        # The configured sampler is asked about whole traces, in `_is_sampled`, and not about each span.
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids)
        size = int(os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") or QUEUE_SIZE)
        batch = None if os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") else min(size, BATCH_SIZE)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), size, max_export_batch_size=batch))
        self._tracer = self._provider.get_tracer("onbeat", version)

    def export(self, spans: Sequence[Span]) -> None:
        for span in filter(self._is_sampled, spans):
            self._ids.span = span
            made = self._tracer.start_span(
                span.name,
                _context_of(span.trace),
                api.SpanKind[span.kind.upper()],
                span.attributes,
                [api.Link(_parent_in(link)) for link in span.links],
                _nanoseconds(span.start),
            )
            if span.error:
                made.set_status(api.StatusCode.ERROR, span.error)
            made.end(_nanoseconds(span.end))

    def flush(self) -> None:
        """Sends what is queued, and waits for the collector."""
        self._provider.force_flush()

    def close(self) -> None:
        """Sends what is queued, but does not wait long for a collector that is down."""
        closing = threading.Thread(target=self._provider.shutdown, name="traces", daemon=True)
        closing.start()
        closing.join(CLOSE_SECONDS)

    def _is_sampled(self, span: Span) -> bool:
        """Every span of a trace that began in Onbeat is judged as its root is, so it is kept or dropped whole."""
        caller = Context() if span.trace.sampled is None else _context_of(span.trace)
        decision = self._sampler.should_sample(caller, int(span.trace.id, 16), span.name).decision
        return decision is Decision.RECORD_AND_SAMPLE


def _context_of(trace: Trace) -> Context:
    return api.set_span_in_context(api.NonRecordingSpan(_parent_in(trace)), Context()) if trace.parent else Context()


def _parent_in(trace: Trace) -> api.SpanContext:
    flags = api.TraceFlags(api.TraceFlags.DEFAULT if trace.sampled is False else api.TraceFlags.SAMPLED)
    return api.SpanContext(int(trace.id, 16), int(trace.parent or "0", 16), is_remote=True, trace_flags=flags)


def _nanoseconds(instant: datetime) -> int:
    return (instant - EPOCH) // timedelta(microseconds=1) * 1000
