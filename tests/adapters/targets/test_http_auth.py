"""OAuth, SigV4 and assumed roles, against stand-ins that check what they get."""

import json
import time
from contextlib import closing
from dataclasses import replace

import pytest

from onbeat.adapters.aws.roles import Roles
from onbeat.adapters.aws.targets import AwsTargets
from onbeat.adapters.http.targets import HttpTargets
from onbeat.model.errors import Unavailable
from onbeat.ports.targets import OAuthClient
from tests.adapters.targets.calls import Started, call_to, outcome_of
from tests.support.providers import OAuthProvider, Sts, form_of
from tests.support.receiver import Receiver, Reply

SECRET = "s3cret: with+odd&characters"
ROLE = "arn:aws:iam::210987654321:role/reports"
SIGV4 = {"sigv4": {"role_arn": ROLE, "service": "execute-api", "region": "eu-west-1"}}


@pytest.fixture
def provider(receiver):
    made = OAuthProvider(receiver, "onbeat", SECRET)
    made.api = receiver.answer("/api", made.guard)
    made.own = OAuthClient("acme", made.url, "onbeat", SECRET, ("reports", "read"), allow_private=True)
    return made


def burst(http, url, count=40, **changes):
    return [each.outcome() for each in [Started(http, call_to(url, **changes)) for _ in range(count)]]


@pytest.mark.parametrize("in_body", [False, True])
def test_a_burst_fetches_one_token_and_no_result_holds_it(http, receiver, provider, in_body):
    outcomes = burst(http, provider.api, oauth=replace(provider.own, in_body=in_body, audience="api"))
    assert [(each.kind, each.result) for each in outcomes] == [("succeeded", {"got": "[redacted]"})] * 40
    (asked,) = receiver.requests("/token")
    assert (form_of(asked)["scope"], form_of(asked)["audience"]) == ("reports read", "api")
    assert ("Authorization" in asked.headers, "client_secret" in form_of(asked)) == (not in_body, in_body)


def test_a_revoked_token_is_renewed_once_for_the_whole_burst(http, provider):
    outcome_of(http, provider.api, oauth=provider.own)
    provider.valid.clear()
    assert {each.kind for each in burst(http, provider.api, oauth=provider.own)} == {"succeeded"}
    assert provider.issued == 2


def test_a_second_401_fails_the_run(http, receiver, provider):
    url = receiver.answer("/never", lambda request: Reply(401, f"bad {request.headers['Authorization']}"))
    outcome = outcome_of(http, url, oauth=provider.own)
    assert (outcome.error, outcome.retryable) == ("HTTP 401: bad [redacted]", False)
    assert (len(receiver.requests("/never")), provider.issued) == (2, 2)


def test_a_token_is_kept_until_shortly_before_it_expires_and_is_its_tenant_s_alone(provider):
    now = [0]
    with closing(HttpTargets(now=lambda: now[0])) as http:
        for now[0], client, issued in (
            (0, provider.own, 1),
            (3539, provider.own, 1),
            (3541, provider.own, 2),
            (3541, replace(provider.own, tenant="globex"), 3),
            (3541, replace(provider.own, scopes=("admin",)), 4),
        ):
            assert (outcome_of(http, provider.api, oauth=client).kind, provider.issued) == ("succeeded", issued)


@pytest.mark.parametrize(
    ("reply", "error", "retryable"),
    [
        (Reply(503, "<html>"), "the token URL answered HTTP 503", True),
        (Reply(302, headers={"Location": "/api"}), "the token URL answered HTTP 302", False),
        (Reply(body={"refresh_token": "unseen"}), "the token URL answered HTTP 200 without an access_token", False),
        (Reply(body={"access_token": "a\r\nX: y"}), "the token URL answered HTTP 200 without an access_token", False),
        (Reply(raw=b""), "connection closed before a reply", True),
    ],
)
def test_without_a_token_the_target_is_not_called(http, receiver, provider, reply, error, retryable):
    receiver.answer("/token", reply, provider.issue)
    outcome = outcome_of(http, provider.api, oauth=provider.own)
    assert (outcome.error, outcome.retryable, receiver.requests("/api")) == (f"no OAuth token: {error}", retryable, [])
    assert outcome_of(http, provider.api, oauth=provider.own).kind == "succeeded"


def test_the_calls_that_wait_share_a_failure_which_quotes_no_secret(http, receiver, provider):
    receiver.answer("/token", lambda request: replace(provider.issue(request), hang=True))
    started = [
        Started(http, call_to(provider.api, oauth=replace(provider.own, client_secret="wrong"))) for _ in range(9)
    ]
    http.catch_up(30)
    receiver.release("/token")
    said = "no OAuth token: the token URL answered HTTP 401: invalid_client: not [redacted]"
    assert ({each.outcome().error for each in started}, len(receiver.requests("/token"))) == ({said}, 1)


def test_a_call_that_is_stopped_while_it_fetches_leaves_the_fetch_to_the_next(http, receiver, provider):
    receiver.answer("/token", Reply(hang=True), provider.issue)
    first, second = (Started(http, call_to(provider.api, oauth=provider.own)) for _ in range(2))
    receiver.wait_for_requests("/token")
    first.stop()
    assert (first.outcome().kind, second.outcome().kind) == ("stopped", "succeeded")


def test_the_token_url_has_its_own_leave_to_be_private(http, receiver, provider):
    outcome = outcome_of(http, provider.api, oauth=replace(provider.own, allow_private=False))
    assert ("private address" in outcome.error, outcome.retryable, receiver.requests()) == (True, False, [])


@pytest.fixture
def sts(monkeypatch):
    with Receiver() as own:
        made = Sts(own, {ROLE: "acme"})
        made.receiver = own
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", made.url)
        yield made


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize(("written", "built"), [("/a%20b?z=1:2&a=", None), ("/", "/a%20b?q=%C3%A9%2B%26")])
def test_a_request_is_signed_as_the_role_which_a_burst_assumes_once(http, receiver, sts, method, written, built):
    receiver.answer("/a%20b", sts.guard(ROLE, "execute-api", "eu-west-1"))
    target = {"url": receiver.url(written), "method": method, "auth": SIGV4}
    outcomes = [
        each.outcome()
        for each in [Started(http, call_to(target, url=built and receiver.url(built))) for _ in range(10)]
    ]
    assert [(each.kind, each.result) for each in outcomes] == [("succeeded", {"token": "[redacted]"})] * 10
    assert sts.assumed == [ROLE]
    assert sts.signer(replace(receiver.requests()[0], body=b"other"), "execute-api", "eu-west-1") is None


def test_another_tenant_cannot_use_the_role_and_nothing_is_sent(http, receiver, sts):
    target = {"url": receiver.url("/"), "auth": SIGV4}
    assert outcome_of(http, target).kind == "succeeded"
    outcome = outcome_of(http, target, tenant="globex")
    assert (outcome.error, outcome.retryable) == ("the role could not be assumed: AccessDenied: No", False)
    assert len(receiver.requests()) == 1


def test_a_throttled_sts_costs_no_attempt(http, receiver, sts):
    sts.receiver.answer("/", Reply(400, "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>"))
    assert (outcome_of(http, {"url": receiver.url("/"), "auth": SIGV4}).refused, receiver.requests()) == (True, [])


def test_keys_are_replaced_before_they_expire(sts):
    ahead = [0]
    roles = Roles(now=lambda: time.time() + ahead[0])
    assert [roles.assume(ROLE, "acme").id for ahead[0] in (0, 3000, 3400)] == ["ASIA1", "ASIA1", "ASIA2"]


def test_work_that_a_role_began_is_followed_and_stopped_as_that_role_by_any_process(receiver, sts, monkeypatch):
    machine = "arn:aws:states:eu-west-1:210987654321:stateMachine:etl"
    execution = machine.replace("stateMachine", "execution") + ":key-1-1"
    monkeypatch.setenv(
        "AWS_ENDPOINT_URL_SFN", receiver.answer("/", Reply(body={"executionArn": execution, "status": "RUNNING"}))
    )
    handle = outcome_of(AwsTargets(), {"state_machine": machine, "role_arn": ROLE}).handle
    assert AwsTargets().poll(handle) is None
    AwsTargets().abort(handle)
    seen = [
        (each.headers["X-Amz-Target"].split(".")[1], sts.signer(each, "states", "eu-west-1"))
        for each in receiver.requests()
    ]
    assert seen == [("StartExecution", ROLE), ("DescribeExecution", ROLE), ("StopExecution", ROLE)]
    assert json.loads(receiver.requests()[-1].body) == {"executionArn": execution}
    with pytest.raises(Unavailable, match="AccessDenied"):
        AwsTargets().poll(handle.replace("acme", "globex"))
