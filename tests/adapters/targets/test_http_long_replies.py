"""Replies that are long, endless or cut short."""

import socket
import threading
import tracemalloc
from contextlib import contextmanager, suppress

import pytest

from onbeat.ports.targets import MAX_REPLY_BYTES
from tests.adapters.targets.calls import Started, call_to, outcome_of
from tests.support.receiver import Reply

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CHUNK = b"10000\r\n" + b"." * 0x10000 + b"\r\n"


@contextmanager
def streaming(pieces):
    """A server that sends the pieces to one caller. The event is set if they were all taken."""
    finished = threading.Event()

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            for piece in pieces:
                connection.sendall(piece)
            finished.set()
            connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/", "method": "GET"}, finished


@pytest.mark.parametrize(
    "raw",
    [CHUNKED + b"2\r\nok\r\n", CHUNKED + CHUNK + CHUNK[:99], b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok"],
    ids=["chunks", "beyond what is kept", "length"],
)
def test_a_success_that_is_cut_short_is_a_connection_error(http, receiver, raw):
    outcome = outcome_of(http, receiver.answer("/", Reply(raw=raw)))
    assert (outcome.kind, outcome.retryable) == ("failed", True)
    assert outcome.error == "connection closed in the middle of the reply (HTTP 200)"


def test_a_long_reply_is_read_to_its_end_in_constant_memory(http, receiver):
    outcome_of(http, receiver.url("/"))
    with streaming([CHUNKED, *[CHUNK] * 400, b"0\r\n\r\n"]) as (target, finished):
        tracemalloc.start()
        try:
            outcome, peak = outcome_of(http, target), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert finished.wait(30)
    assert (outcome.kind, outcome.result) == ("succeeded", "." * MAX_REPLY_BYTES)
    assert peak < 4_000_000


def test_an_endless_reply_goes_on_until_it_is_stopped_and_holds_up_no_other_call(http, receiver):
    flowing = threading.Event()

    def endless():
        yield from [CHUNKED, *[CHUNK] * 200]
        flowing.set()
        while True:
            yield CHUNK

    with streaming(endless()) as (target, _):
        started = Started(http, call_to(target))
        assert flowing.wait(30)
        assert outcome_of(http, receiver.url("/")).kind == "succeeded"
        started.stop()
        assert started.outcome().kind == "stopped"


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://new.example/v2/", "https://new.example/v2/"),
        ("/login?token=abcd1234&a=1", "/login?token=[redacted]&a=1"),
    ],
)
def test_a_redirect_s_error_says_where_it_leads(http, receiver, location, shown):
    outcome = outcome_of(http, receiver.answer("/", Reply(308, headers={"Location": location})))
    assert outcome.error == f"HTTP 308: redirects are not followed; its Location is {shown}"
