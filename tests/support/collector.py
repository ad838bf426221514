"""Reads what a `Receiver` was sent as an OTLP collector."""

from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PATH = "/v1/traces"


class Collected(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict
    seconds: float
    error: str
    links: list


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def collected(receiver):
    return [
        Collected(
            span.name,
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            _plain(span.attributes),
            _plain(group.resource.attributes),
            (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
            span.status.message,
            [link.span_id.hex() for link in span.links],
        )
        for request in receiver.requests(PATH)
        for group in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]
