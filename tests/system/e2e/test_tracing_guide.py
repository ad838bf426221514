"""Runs docs/guides/tracing.md as it is written, with a local OTLP receiver as its collector."""

import re
import shlex

from tests.support.collector import collected
from tests.support.guides import blocks, command
from tests.support.server import Server, eventually


def drawn(spans, parent, depth=0):
    for span in sorted((span for span in spans if span.parent == parent), key=lambda span: span.name[0] != "w"):
        yield "  " * depth + span.name
        yield from drawn(spans, span.id, depth + 1)


def test_the_order_arrives_as_the_trace_that_the_guide_draws(tmp_path, receiver):
    starting, publishing = blocks("tracing.md", "sh")
    variable, flags = re.fullmatch(r"export (\w+)=\S+\nonbeat serve (.*)\n", starting).groups()
    (tmp_path / "order.yaml").write_text(blocks("tracing.md", "yaml")[0])
    env = {variable: receiver.url(""), "HOME": str(tmp_path), "OTEL_BSP_SCHEDULE_DELAY": "100"}
    with Server(tmp_path / ".onbeat", flags, env=env) as server:
        applying, curl = publishing.split("\n", 1)
        command(server, applying)
        *_, header, _, body = shlex.split(curl.replace("\\\n", ""))
        name, traceparent = header.split(": ")
        assert server.request("POST", "/events", headers={name: traceparent}, body=body).status == 202
        spans = eventually(lambda: len(found := collected(receiver)) == 9 and found)

    _, trace, caller, _ = traceparent.split("-")
    assert list(drawn(spans, caller)) == blocks("tracing.md", "text")[0].splitlines()
    assert {span.trace for span in spans} == {trace} == {(tmp_path / "shipped.txt").read_text().split("-")[1]}
