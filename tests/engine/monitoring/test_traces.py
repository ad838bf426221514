"""One trace follows an event or slot through every step. The spans go through the real SDK to a local receiver."""

import logging
from dataclasses import replace

import pytest

from onbeat.adapters.otel import traces_from_environment
from onbeat.engine.events.intake import receive_from_bus
from onbeat.model.event import Event
from onbeat.model.trace import Trace, parse_traceparent
from tests.support.collector import collected
from tests.support.world import FAIL, SUCCEED

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED = f"00-{TRACE}-{CALLER}-01"
ON_ORDER = {"event": {"source": ["shop"]}}


@pytest.fixture
def export(world, receiver, monkeypatch):
    """Turns exporting on, and gives a function that returns the spans so far."""

    def start(**variables):
        for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url(""), **variables}.items():
            monkeypatch.setenv(name, value)
        world.engine = replace(world.engine, traces=traces_from_environment())
        return lambda: (world.engine.traces.flush(), collected(receiver))[1]

    yield start
    world.engine.traces.close()


def publish(world, traceparent=None, **event):
    headers = {"traceparent": traceparent} if traceparent else {}
    reply = world.request("POST", "/events", {"source": "shop", "detail-type": "order", **event}, headers=headers)
    assert reply.status == 202


def sent_to(world, task):
    return [flight.call.traceparent for flight in world.targets.of(task)]


def test_an_incoming_traceparent_goes_through_events_and_a_join_to_every_target(world, export):
    spans = export(OTEL_SERVICE_NAME="scheduler", OTEL_RESOURCE_ATTRIBUTES="deployment.environment=test")
    world.register("take", trigger=ON_ORDER)
    world.register("quick", trigger={"after": "take"})
    world.register("slow", trigger={"after": "take"})
    announce = {"event": {"source": "ours", "detail-type": "shipped"}}
    world.register("ship", trigger={"after": ["quick", "slow"]}, target=announce)
    world.register("mail", trigger={"event": {"source": ["ours"]}})
    world.targets.behave("slow", takes="5s")
    publish(world, SAMPLED)
    world.run_for("10s")

    seen = spans()
    assert {span.trace for span in seen} == {run.trace_id for run in world.runs()} == {TRACE}
    of = {(span.name.split()[0], span.attributes["onbeat.task"]): span for span in seen}
    assert len(seen) == len(of) == 15
    assert of["run", "take"].parent == CALLER
    assert of["run", "quick"].parent == of["run", "slow"].parent == of["run", "take"].id
    assert (of["run", "ship"].parent, of["run", "ship"].links) == (of["run", "slow"].id, [of["run", "quick"].id])
    assert of["run", "mail"].parent == of["attempt", "ship"].id
    for task in ("take", "quick", "slow", "ship", "mail"):
        assert of["wait", task].parent == of["attempt", task].parent == of["run", task].id
        assert sent_to(world, task) == [f"00-{TRACE}-{of['attempt', task].id}-01"]
    assert (seen[0].resource["service.name"], seen[0].resource["deployment.environment"]) == ("scheduler", "test")


def test_waits_and_attempts_have_their_own_times_and_errors(world, export):
    spans = export()
    world.register("holder", mutex=["db"])
    world.register("flaky", mutex=["db"], retry={"backoff": "20s"})
    world.targets.behave("holder", takes="7s")
    world.targets.behave("flaky", FAIL, SUCCEED, takes="2s")
    for task in ("holder", "flaky"):
        world.request("POST", f"/tasks/{task}/trigger")
        world.settle()
    world.run_for("1m")

    (run,) = world.runs("flaky")
    backoff = (run.attempts[1].started_at - run.attempts[0].finished_at).total_seconds()
    own = [span for span in spans() if span.trace == run.trace_id]
    assert [(span.name, span.seconds, span.error) for span in own] == [
        ("wait", 7, ""),
        ("attempt", 2, "HTTP 503"),
        ("wait", backoff, ""),
        ("attempt", 2, ""),
        ("run flaky", pytest.approx(11 + backoff), ""),
    ]
    assert own[0].attributes["onbeat.waited_for"] == "mutex:db"
    assert own[1].attributes["http.response.status_code"] == 503
    assert (own[-1].parent, own[-1].resource["service.name"]) == ("", "onbeat")


def test_a_run_that_is_dropped_has_a_span_that_says_why_and_a_cancel_repeats_no_attempt(world, export):
    spans = export()
    world.register("busy", trigger={"every": "1m"}, retry={"backoff": "1h"})
    world.targets.behave("busy", FAIL)
    world.run_for("2m1s")
    world.request("POST", f"/runs/{world.runs('busy', 'retrying')[0].id}/cancel")
    world.settle()
    assert [span.attributes.get("onbeat.state", span.name) for span in spans()] == [
        "wait",
        "attempt",
        "skipped",
        "cancelled",
    ]
    assert "overlap: skip" in spans()[2].attributes["onbeat.reason"]


def test_with_no_traceparent_a_slot_or_an_event_still_has_one_trace(world):
    world.register("nightly", trigger={"every": "1m"})
    world.register("then", trigger={"after": "nightly"})
    for task in ("left", "right"):
        world.register(task, trigger=ON_ORDER)
    publish(world)
    publish(world)
    world.run_for("2m1s")
    for one, other in (("nightly", "then"), ("left", "right")):
        first, second = ({run.trace_id for run in world.runs(task)} for task in (one, other))
        assert first == second
        assert len(first) == 2


@pytest.mark.parametrize("traceparent", [None, SAMPLED])
def test_a_pipeline_that_is_triggered_has_one_trace_even_when_a_step_is_retried(world, traceparent):
    for task in ("a", "b"):
        world.register(task)
    world.register("both", trigger={"after": ["a", "b"]})
    world.request("POST", "/pipelines/both/trigger", headers={"traceparent": traceparent or ""})
    world.settle()
    world.request("POST", f"/runs/{world.runs('a')[0].id}/retry")
    world.run_for("1s")
    (trace,) = {flight.call.traceparent.split("-")[1] for flight in world.targets.flights}
    assert len(world.targets.flights) == 5
    assert (trace == TRACE) == bool(traceparent)


def test_an_event_from_the_bus_has_its_traceparent_in_its_detail(world):
    world.register("take", trigger=ON_ORDER)
    event = Event(id="1", source="shop", detail_type="order", time=world.now, detail={"traceparent": SAMPLED})
    receive_from_bus(world.engine, [event])
    assert world.runs("take")[0].trace == Trace(id=TRACE, parent=CALLER, sampled=True)


def test_a_caller_that_does_not_sample_is_obeyed_and_the_target_is_told(world, export):
    spans = export()
    world.register("take", trigger=ON_ORDER)
    world.register("then", trigger={"after": "take"})
    publish(world, f"00-{TRACE}-{CALLER}-00")
    world.run_for("1s")
    assert spans() == []
    assert [each[-3:] for each in sent_to(world, "take") + sent_to(world, "then")] == ["-00", "-00"]


def test_a_sampler_keeps_or_drops_each_trace_whole(world, export):
    spans = export(OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0.5")
    world.register("first", trigger={"every": "1m"})
    world.register("then", trigger={"after": "first"})
    world.run_for("20m1s")
    kept = [span.trace for span in spans()]
    assert 3 < len(set(kept)) < 17
    assert {kept.count(trace) for trace in kept} == {6}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "nonsense",
        SAMPLED.upper(),
        SAMPLED + "-more",
        f"ff{SAMPLED[2:]}",
        f"00-{'0' * 32}-{CALLER}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        f"{SAMPLED},{SAMPLED}",
    ],
)
def test_a_bad_traceparent_is_ignored(world, text):
    world.register("job")
    reply = world.request("POST", "/tasks/job/trigger", headers={"traceparent": text})
    assert (reply.status, world.runs("job")[0].trace) == (202, None)


def test_a_later_version_of_traceparent_is_read_as_far_as_it_is_known():
    assert parse_traceparent(f"01-{TRACE}-{CALLER}-09-new").traceparent == SAMPLED


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "sends only http/protobuf"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "not valid"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "abc"}, "not valid"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"}, "must start with http://"),
    ],
)
def test_variables_that_turn_it_off_or_cannot_be_followed_stop_nothing(monkeypatch, receiver, variables, said):
    logged = []
    monkeypatch.setattr(logging.getLogger("onbeat.adapters.otel"), "warning", lambda _, extra: logged.append(extra))
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url(""), **variables}.items():
        monkeypatch.setenv(name, value)
    assert traces_from_environment() is None
    assert [said in each["fields"]["reason"] for each in logged] == [True] * bool(said)


def test_a_small_queue_works_and_a_mistyped_header_is_not_quoted(monkeypatch, receiver, caplog):
    monkeypatch.setattr(logging.getLogger("onbeat.adapters.otel"), "handlers", [caplog.handler])
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url(""))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer topsecret")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "100")
    traces_from_environment().close()
    assert {(each.getMessage(), each.fields["reason"]) for each in caplog.records if each.levelname == "WARNING"} == {
        ("traces.warning", "An OTLP header is not written as name=value, and is left out")
    }
