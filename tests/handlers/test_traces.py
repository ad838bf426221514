"""The function that exports spans, on its sample event."""

from onbeat.handlers import traces
from tests.handlers.lambdas import Context, sample
from tests.support.collector import collected


def test_the_spans_have_reached_the_collector_when_the_handler_returns(aws, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url(""))
    traces.exporter.cache_clear()
    event = sample("traces")
    event["Records"].append({"eventName": "MODIFY"})

    traces.handler(event, Context())

    assert [(span.name, span.seconds, span.error) for span in collected(receiver)] == [
        ("wait", 0, ""),
        ("attempt", 1, "failed"),
    ]
    traces.exporter().close()
