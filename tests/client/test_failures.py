"""Retries and errors, against a stand-in that fails as networks and proxies do."""

import pickle
import socket
from datetime import datetime

import pytest

from onbeat.client import ApiError, ClientError, ConnectionFailed, _exchange
from tests.support.receiver import Receiver, Reply

DROPPED, PUBLISHED = Reply(raw=b""), Reply(202, {"id": "e", "runs": [], "added_later": 1})


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited, sleep = [], _exchange.Sleep
    monkeypatch.setattr(_exchange, "Sleep", lambda seconds: (waited.append(seconds), sleep(0))[1])
    return waited


def test_every_try_has_one_idempotency_key_and_retry_after_is_honoured(connect, receiver, waits):
    busy = Reply(409, {"detail": "A request with this Idempotency-Key is still in progress"})
    receiver.answer("/events", Reply(429, headers={"Retry-After": "7"}), Reply(503), DROPPED, busy, PUBLISHED)
    client = connect(receiver.url(), "key")
    assert client.events.publish("a", "b") == client.events.publish("a", "b")
    keys = [request.headers["Idempotency-Key"] for request in receiver.requests()]
    assert (keys[:5], len(set(keys)), waits[0]) == ([keys[0]] * 5, 2, 7)


@pytest.mark.parametrize(
    ("reply", "tries"),
    [
        (Reply(503), 3),
        (Reply(500), 1),
        (Reply(409, {"detail": "no"}), 1),
        (Reply(429, headers={"Retry-After": "99"}), 1),
    ],
)
def test_retries_are_bounded_and_only_for_passing_trouble(connect, receiver, reply, tries):
    receiver.answer("/events", reply)
    with pytest.raises(ApiError) as raised:
        connect(receiver.url(), "key", retries=2).events.publish("a", "b")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (len(receiver.requests()), error.status) == (tries, reply.status)
    assert error.retry_after == (99 if reply.status == 429 else None)


def test_a_server_that_is_restarting_is_waited_for(connect, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = connect(f"http://127.0.0.1:{(port := deaf.getsockname()[1])}", "key")
        with pytest.raises(ConnectionFailed, match="Cannot reach Onbeat") as raised:
            client.events.publish("a", "b")
    assert not raised.value.maybe_done
    sleep, started = _exchange.Sleep, []

    def start_it(seconds):
        started.append(Receiver(port=port))
        started[0].answer("/events", PUBLISHED)
        return sleep(0)

    monkeypatch.setattr(_exchange, "Sleep", start_it)
    assert client.events.publish("a", "b").id == "e"
    started[0].close()


@pytest.mark.parametrize("reply", [DROPPED, Reply(hang=True)], ids=["dropped", "silent"])
def test_a_change_that_got_no_answer_is_said_to_be_in_doubt(connect, receiver, reply):
    receiver.answer("/events", reply)
    with pytest.raises(ConnectionFailed, match="may or may not have been made") as raised:
        connect(receiver.url(), "key", retries=1, timeout=0.5).events.publish("a", "b")
    assert raised.value.maybe_done


def test_pages_are_fetched_as_they_are_needed_and_an_empty_one_is_not_the_end(connect, receiver):
    line = {"position": "1", "at": "2030-01-01T00:00:00Z", "level": "info", "source": "target", "attempt": 1}
    pages = [([line | {"message": "a"}], "x"), ([], "y"), ([line | {"message": "b"}], None)]
    receiver.answer("/api/runs/r/logs", *(Reply(body={"items": items, "next_cursor": then}) for items, then in pages))
    tokens = iter(("first\n", "second", "third"))
    lines = connect(receiver.url("/api/"), lambda: next(tokens)).runs.logs("r")
    assert (next(lines).message, len(receiver.requests())) == ("a", 1)
    assert [each.message for each in lines] == ["b"]
    assert [each.headers["Authorization"][7:] for each in receiver.requests()] == ["first", "second", "third"]


@pytest.mark.parametrize(
    "reply", [Reply(body="<html>"), Reply(body={"a": 1}), Reply(404, "nope"), Reply(302, headers={"Location": "/b"})]
)
def test_an_answer_that_is_not_onbeats_is_named_and_no_redirect_is_followed(connect, receiver, reply):
    receiver.answer("/tasks/a", reply)
    with pytest.raises(ClientError, match="is it Onbeat's URL"):
        connect(receiver.url(), "key").tasks.get("a")
    assert len(receiver.requests()) == 1


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda connect, url: connect("host:8080", "key"), "url must be an http"),
        (lambda connect, url: connect(url, "key", retries=-1), "retries"),
        (lambda connect, url: connect(url, "sec\nret").tasks.get("a"), "^the header Authorization may hold only"),
        (lambda connect, url: connect(url, "key").tasks.delete(".."), "is not a name"),
        (lambda connect, url: connect(url, "key", tenant=""), "tenant is empty"),
        (lambda connect, url: connect(url, None).tasks.get("a"), "token must be text"),
        (lambda connect, url: list(connect(url, "key").runs.list(task="")), "task is empty"),
        (lambda connect, url: list(connect(url, "key").runs.list(key="")), "key is empty"),
        (lambda connect, url: list(connect(url, "key").tasks.list(managed_by="")), "managed_by is empty"),
        (lambda connect, url: connect(url, "key").delayed.cancel("a", 7), "must be text, not int"),
        (lambda connect, url: connect(url, "key").delayed.cancel("a", "\ud800"), "surrogates"),
        (lambda connect, url: connect(url, "key").tasks.trigger("a", params={"id": {1}}), "set cannot be sent"),
        (lambda connect, url: connect(url, "key").request("GET", "@other.example/"), "must start with /"),
        (lambda connect, url: connect(url, "key").tasks.pause("a", until=datetime.fromisoformat("2030-01-01")), "zone"),
        (lambda connect, url: connect(url, "key").events.publish("a", "b", {"n": float("nan")}), "not JSON compliant"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_sent(connect, receiver, call, said):
    with pytest.raises(ValueError, match=said):
        call(connect, receiver.url())
    assert receiver.requests() == []
