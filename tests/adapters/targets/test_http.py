"""What a `url` target is sent, and what its answer comes to."""

import base64
import gzip
import socket
import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from onbeat.adapters.http.replies import MAX_RETRY_AFTER, retry_after
from onbeat.adapters.http.targets import HttpTargets
from onbeat.ports.targets import MAX_REPLY_BYTES, Outcome
from tests.adapters.targets.calls import PAYLOAD, TRACEPARENT, outcome_of
from tests.support.certificates import self_signed
from tests.support.receiver import Receiver, Reply

OLD_KEY, NEW_KEY, OTHER_KEY = ("whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in range(3))
GZIP = {"Content-Encoding": "gzip"}


def test_a_call_posts_the_payload_with_its_headers(http, receiver):
    url = receiver.answer("/run", Reply(201, {"rows": 3}))
    assert outcome_of(http, url + "?a=1", headers={"X-Team": "billing"}) == Outcome(
        "succeeded", {"rows": 3}, status=201
    )
    (request,) = receiver.requests()
    assert (request.method, request.query, request.json) == ("POST", "a=1", PAYLOAD)
    wanted = {"Idempotency-Key": "key-1", "traceparent": TRACEPARENT, "User-Agent": "Onbeat", "X-Team": "billing"}
    assert {name: request.headers[name] for name in wanted} == wanted
    assert request.headers["Content-Type"] == "application/json"


def test_a_tasks_header_replaces_the_usual_one(http, receiver):
    outcome_of(http, receiver.url(), headers={"content-type": "application/vnd.api+json"})
    assert receiver.requests()[0].headers.getall("Content-Type") == ["application/vnd.api+json"]


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "GET", "HEAD"])
def test_each_key_signs_the_body_that_is_sent(http, receiver, method):
    outcome_of(http, {"url": receiver.url(), "method": method}, signing_keys=(NEW_KEY, OLD_KEY))
    (request,) = receiver.requests()
    assert (request.method, request.headers["webhook-id"]) == (method, "key-1")
    assert bool(request.body) == (method not in ("GET", "HEAD"))
    for key in (OLD_KEY, NEW_KEY):
        Webhook(key).verify(request.body, dict(request.headers), json_parse=False)
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER_KEY).verify(request.body, dict(request.headers), json_parse=False)


@pytest.mark.parametrize(
    ("status", "retryable"),
    [(400, False), (404, False), (409, False), (408, True), (429, True), (500, True), (503, True)],
)
def test_only_some_statuses_are_worth_another_attempt(http, receiver, status, retryable):
    outcome = outcome_of(http, receiver.answer("/", Reply(status, "not\n  now\x1b")))
    assert outcome == Outcome("failed", error=f"HTTP {status}: not now", status=status, retryable=retryable)


def test_retry_after_is_passed_on(http, receiver):
    url = receiver.answer("/", Reply(429, headers={"Retry-After": "120"}))
    assert outcome_of(http, url).retry_after == timedelta(minutes=2)


def test_retry_after_may_be_a_date_and_is_bounded():
    now = datetime(2026, 3, 1, 12, tzinfo=UTC)
    assert retry_after(format_datetime(now + timedelta(seconds=90), usegmt=True), now) == timedelta(seconds=90)
    assert retry_after("Sun Mar  1 12:00:30 2026", now) == timedelta(seconds=30)
    assert retry_after("Sun, 06 Nov 1994 08:49:37 GMT", now) == timedelta(0)
    assert retry_after("9" * 400, now) == retry_after("Fri, 31 Dec 9999 23:59:59 GMT", now) == MAX_RETRY_AFTER
    assert {retry_after(junk, now) for junk in ("soon", "-5", "nan", "", None)} == {None}


def test_a_redirect_is_a_final_failure(http, receiver):
    outcome = outcome_of(http, receiver.answer("/old", Reply(307, headers={"Location": receiver.url("/new")})))
    assert (outcome.error, outcome.retryable) == (
        f"HTTP 307: redirects are not followed; its Location is {receiver.url('/new')}",
        False,
    )
    assert not receiver.requests("/new")


def test_cookies_and_the_environments_proxy_are_ignored(http, receiver, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url())
        monkeypatch.setenv("no_proxy", "")
        url = receiver.answer("/", Reply(headers={"Set-Cookie": "session=1"})).replace("127.0.0.1", "localhost")
        outcome_of(http, url)
        outcome_of(http, url)
    assert ["Cookie" in request.headers for request in receiver.requests()] == [False, False]


@pytest.mark.parametrize("method", ["POST", "GET", "PUT"])
def test_a_request_is_never_sent_twice(http, receiver, method):
    target = {"url": receiver.answer("/", Reply(), Reply(raw=b""), Reply()), "method": method}
    outcome_of(http, target)
    assert outcome_of(http, target) == Outcome("failed", error="connection closed before a reply")
    assert len(receiver.requests()) == 2


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (Reply(204), None),
        (Reply(body="done"), "done"),
        (Reply(body=b"\xef\xbb\xbf[1]"), [1]),
        (Reply(body='{"a": NaN}'), '{"a": NaN}'),
        (Reply(body="[1e999]"), "[1e999]"),
        (Reply(body="9" * 400), "9" * 400),
        (Reply(body=r'{"\ud800": 1}'), r'{"\ud800": 1}'),
        (Reply(body="[" * 40 + "]" * 40), "[" * 40 + "]" * 40),
        (Reply(body="[" * 8000 + "]" * 8000), "[" * 8000 + "]" * 8000),
        (Reply(body=b"\x89PNG\xff"), None),
        (Reply(body=b"caf\xe9", headers={"Content-Type": "text/plain; charset=ISO-8859-1"}), "café"),
        (Reply(body="[1]" + " " * 99_999 + "x"), "[1]".ljust(MAX_REPLY_BYTES)),
        (Reply(body="x" + "é" * 99_999), "x" + "é" * (MAX_REPLY_BYTES // 2 - 1)),
        (Reply(body=gzip.compress(b"[1]"), headers=GZIP), [1]),
        (Reply(body=gzip.compress(b"a" * 5_000_000), headers=GZIP), "a" * MAX_REPLY_BYTES),
        (Reply(body=b"not gzip", headers=GZIP), None),
        (Reply(raw=b"HTTP/1.0 200 OK\r\n\r\n[1]"), [1]),
    ],
    ids=lambda value: "" if isinstance(value, Reply) else ascii(value)[:16],
)
def test_the_result_is_sane_json_or_bounded_text_or_nothing(http, receiver, reply, result):
    outcome = outcome_of(http, receiver.answer("/", reply))
    assert (outcome.kind, outcome.result) == ("succeeded", result)


def test_an_error_is_short_and_quotes_neither_query_nor_header(http, receiver):
    def echo(request):
        return Reply(401, f"{request.query} tok-12345 a b&c {request.headers['Authorization']} " + "x" * 999)

    url = receiver.answer("/", echo) + "?sig=a%20b%26c&n=1"
    error = outcome_of(http, url, headers={"Authorization": "Bearer tok-12345"}).error
    assert error.startswith("HTTP 401: [redacted] [redacted] [redacted] [redacted] xxx")
    assert len(error) < 220


def test_a_secret_cannot_be_read_back_from_a_result(http, receiver):
    url = receiver.answer("/", lambda request: Reply(body={name: request.headers[name] for name in "AB"}))
    target = {"url": url, "headers": {"A": {"secret": "token"}, "B": "plain"}}
    assert outcome_of(http, target, headers={"A": 's3"cret', "B": "plain"}).result == {"A": "[redacted]", "B": "plain"}


def test_a_secret_with_a_line_break_is_not_sent(http, receiver):
    outcome = outcome_of(http, receiver.url(), headers={"Authorization": "s3cret\n"})
    assert (outcome.kind, outcome.retryable, receiver.requests()) == ("failed", False, [])
    assert "Authorization" in outcome.error
    assert "s3cret" not in outcome.error


def test_a_reply_that_is_not_http_may_be_retried(http, receiver):
    url = receiver.answer("/", Reply(raw=b"220 mail ready\r\n\r\n")) + "?token=s3cret"
    assert outcome_of(http, url) == Outcome("failed", error="the reply is not valid HTTP")


@pytest.mark.parametrize("body", [b"", b'{"ok":true}'])
def test_a_204_succeeds_even_with_a_body_and_so_does_the_next_call(http, receiver, body):
    raw = b"HTTP/1.1 204 No Content\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%b" % (len(body), body)
    url = receiver.answer("/", Reply(raw=raw), Reply(body={"n": 2}))
    assert outcome_of(http, url) == Outcome("succeeded", status=204)
    assert outcome_of(http, url).result == {"n": 2}


def test_a_refused_connection_may_be_retried(http):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/?token=s3cret"
        assert outcome_of(http, url) == Outcome("failed", error="connection refused")


def test_the_path_that_is_sent_is_the_one_that_the_allowlist_judged(http, receiver):
    outcome_of(http, receiver.url("/admin/%2e%2E/old/../run/a%2Fb"))
    assert receiver.requests()[0].path == "/run/a%2Fb"


@pytest.fixture
def certificate(tmp_path):
    return self_signed(tmp_path / "server.pem")


def test_tls_needs_a_trusted_certificate_for_the_host(http, certificate):
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(certificate)
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(certificate)
    with Receiver(tls=serving) as receiver, closing(HttpTargets(tls=trust)) as trusting:
        assert outcome_of(http, receiver.url()).error.startswith("TLS certificate refused: self")
        assert "mismatch" in outcome_of(trusting, f"https://localhost:{receiver.port}/").error
        assert not receiver.requests()
        assert outcome_of(trusting, receiver.url()).kind == "succeeded"
