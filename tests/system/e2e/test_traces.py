"""A real server, a real agent and a local OTLP receiver."""

from tests.support.agent import running_agent
from tests.support.collector import PATH, collected
from tests.support.server import Server, eventually

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def exporting(tmp_path, receiver, **variables):
    variables |= {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url(""), "OTEL_BSP_SCHEDULE_DELAY": "100"}
    return Server(tmp_path / "data", env=variables)


def register(server, name, trigger, target):
    server.call("POST", "/tasks", {"name": name, "trigger": trigger, "target": target})


def test_a_pipeline_of_three_steps_arrives_as_one_trace(tmp_path, receiver):
    with (
        exporting(tmp_path, receiver, OTEL_EXPORTER_OTLP_HEADERS="x-team=data") as server,
        running_agent(server.url, server.token, "--queue", "db", "--allow", "*", home=tmp_path),
    ):
        register(server, "extract", {"event": {"source": ["shop"]}}, {"url": receiver.url("/extract")})
        register(server, "load", {"after": "extract"}, {"agent": "db", "command": "echo $TRACEPARENT > seen"})
        register(server, "report", {"after": ["extract", "load"]}, {"url": receiver.url("/report")})
        assert b'task="load",tenant="default"} 0.0' in server.request("GET", "/metrics?by=task").data
        event = {"source": "shop", "detail-type": "order"}
        server.call("POST", "/events", event, headers={"traceparent": f"00-{TRACE}-{CALLER}-01"})
        spans = eventually(lambda: len(found := collected(receiver)) >= 9 and found)
        assert b'{state="succeeded",task="load",tenant="default"} 1.0' in server.request("GET", "/metrics?by=task").data

    assert {span.trace for span in spans} == {TRACE}
    runs = {span.id: span for span in spans if span.name.startswith("run ")}
    assert {span.name: runs[span.parent].name if span.parent in runs else span.parent for span in runs.values()} == {
        "run extract": CALLER,
        "run load": "run extract",
        "run report": "run load",
    }
    told = {task: receiver.requests(f"/{task}")[0].headers["traceparent"] for task in ("extract", "report")}
    told["load"] = (tmp_path / "seen").read_text().strip()
    assert told == {s.attributes["onbeat.task"]: f"00-{TRACE}-{s.id}-01" for s in spans if s.name == "attempt"}
    assert receiver.requests(PATH)[0].headers["x-team"] == "data"


def test_runs_and_their_followers_go_on_and_the_server_stops_while_the_collector_hangs(tmp_path, receiver):
    receiver.hang(PATH)
    # The collector's one request stays unanswered to the end, and the queue overflows behind it.
    small = {"OTEL_BSP_MAX_QUEUE_SIZE": "4", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2", "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    with exporting(tmp_path, receiver, **small) as server:
        register(server, "first", {"event": {"source": ["shop"]}}, {"url": receiver.url("/first")})
        register(server, "then", {"after": "first"}, {"url": receiver.url("/then")})
        for count in range(1, 11):
            server.call("POST", "/events", {"source": "shop", "detail-type": "order"})
            receiver.wait_for_requests("/then", count)
            receiver.wait_for_requests(PATH)
        assert receiver.hanging(PATH) == len(receiver.requests(PATH)) == 1
        assert server.request("GET", "/ready").status == 200
        assert server.stop() == 0
