import socket
from contextlib import closing

import pytest

from onbeat.cli.client import Client, Refused, Unreachable
from onbeat.client import _transports
from onbeat.local.folder import DataFolder
from tests.support.receiver import Reply

NOTHING = Reply(body={"items": [], "next_cursor": None})
DROPPED = Reply(raw=b"")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(_transports, "sleep", waited.append)
    return waited


@pytest.fixture
def folder(tmp_path, receiver):
    """A data folder that is held as a server holds it, with the receiver for that server."""
    receiver.answer("/tasks", NOTHING)
    folder = DataFolder(tmp_path / ".onbeat")
    folder.write("url", receiver.url(""))
    folder.write("token", "from-file")
    return folder


def test_a_post_is_retried_with_one_idempotency_key_and_honours_retry_after(receiver, waits):
    busy = Reply(409, {"detail": "A request with this Idempotency-Key is still in progress"})
    receiver.answer("/x", Reply(429, headers={"Retry-After": "7"}), Reply(503), DROPPED, busy, Reply(body={"ok": 1}))
    api = Client(receiver.url(), "key")
    assert api.post("/x", {"a": 1}) == api.post("/x", {"a": 1}) == {"ok": 1}
    keys = [request.headers["Idempotency-Key"] for request in receiver.requests()]
    assert keys[:5] == [keys[0]] * 5
    assert keys[5] != keys[0]
    assert waits[0] == 7


@pytest.mark.parametrize(
    ("reply", "tries"),
    [
        (Reply(503), 6),
        (Reply(500), 1),
        (Reply(409, {"detail": "no"}), 1),
        (Reply(429, headers={"Retry-After": "999"}), 1),
    ],
)
def test_retries_are_bounded_and_only_for_passing_trouble(receiver, reply, tries):
    receiver.answer("/x", reply)
    with pytest.raises(Refused):
        Client(receiver.url(), "key").post("/x")
    assert len(receiver.requests()) == tries


def test_a_change_whose_replies_are_all_lost_is_said_to_be_in_doubt(receiver):
    receiver.answer("/x", DROPPED)
    with pytest.raises(Unreachable, match="may or may not have been made"):
        Client(receiver.url(), "key").put("/x")


def test_a_delete_whose_first_reply_was_lost_has_succeeded(receiver):
    receiver.answer("/x", DROPPED, Reply(404, {"detail": "There is no x"}))
    Client(receiver.url(), "key").delete("/x")
    with pytest.raises(Refused, match="There is no x"):
        Client(receiver.url(), "key").delete("/x")


def test_a_list_goes_on_past_an_empty_page(receiver):
    pages = [([1], "a"), ([], "b"), ([2], None)]
    receiver.answer("/x", *(Reply(body={"items": items, "next_cursor": cursor}) for items, cursor in pages))
    assert list(Client(receiver.url(), "key").items("/x")) == [1, 2]
    assert receiver.requests()[2].query.endswith("cursor=b")


def test_the_url_may_have_a_path_and_the_tenant_goes_in_a_header(offline, receiver, monkeypatch):
    for path in ("tasks", "flags"):
        receiver.answer(f"/prod/api/{path}", NOTHING)
    monkeypatch.setenv("ONBEAT_URL", receiver.url("/prod/api/"))
    monkeypatch.setenv("ONBEAT_TOKEN", "key\r\n")
    offline("tasks", "--tenant", "one")
    offline("--tenant", "two", "tasks")
    sent = [(each.headers["Authorization"], each.headers["Onbeat-Tenant"]) for each in receiver.requests()]
    assert sent == [("Bearer key", "one")] * 2 + [("Bearer key", "two")] * 2


def test_the_token_file_goes_to_its_own_server_and_no_other(offline, receiver, folder, monkeypatch):
    with closing(folder):
        for own in ("", receiver.url("/"), f"http://localhost:{receiver.port}"):
            monkeypatch.setenv("ONBEAT_URL", own)
            offline("tasks", "--json")
        monkeypatch.setenv("ONBEAT_URL", receiver.url("/other"))
        assert "Set ONBEAT_TOKEN" in offline("tasks", code=1).err
    assert [request.headers["Authorization"] for request in receiver.requests()] == ["Bearer from-file"] * 3


def test_the_token_file_is_not_sent_to_the_port_of_a_server_that_has_ended(offline, receiver, folder):
    folder.close()
    assert offline("tasks", code=1).err.startswith("Error: No Onbeat server is running on .onbeat; start one")
    assert receiver.requests() == []


def test_a_server_that_is_down_gets_one_sentence(offline, monkeypatch, waits):
    monkeypatch.setenv("ONBEAT_TOKEN", "key")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ONBEAT_URL", url := f"http://127.0.0.1:{deaf.getsockname()[1]}")
        (line,) = offline("runs", code=1).err.splitlines()
    assert line.startswith(f"Error: Cannot reach Onbeat at {url} (Connection refused)")
    assert waits == []


@pytest.mark.parametrize("reply", [Reply(body="<html>"), Reply(404, "nope"), Reply(302, headers={"Location": "/b"})])
def test_an_answer_that_is_not_onbeats_is_named_and_no_redirect_is_followed(offline, receiver, monkeypatch, reply):
    receiver.answer("/tasks", reply)
    monkeypatch.setenv("ONBEAT_URL", receiver.url())
    monkeypatch.setenv("ONBEAT_TOKEN", "key")
    assert "is it Onbeat's URL?" in offline("tasks", code=1).err
    assert len(receiver.requests()) == 1


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("ONBEAT_URL", "no-scheme", "must be an http"),
        ("ONBEAT_TOKEN", "a\nb", "character that is not allowed"),
        ("ONBEAT_TENANT", "É", "not a tenant"),
    ],
)
def test_a_bad_variable_is_named_before_anything_is_sent(offline, receiver, monkeypatch, variable, value, words):
    monkeypatch.setenv("ONBEAT_URL", receiver.url())
    monkeypatch.setenv("ONBEAT_TOKEN", "key")
    monkeypatch.setenv(variable, value)
    assert words in offline("tasks", code=1).err
    assert receiver.requests() == []
