"""AWS answers that no emulator gives on demand, from a scripted endpoint on loopback."""

import base64
import json
import os
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from onbeat.adapters.aws import services
from onbeat.adapters.aws.targets import AwsTargets, flights
from onbeat.model.errors import Unavailable
from onbeat.ports.targets import Outcome
from tests.adapters.targets.calls import Started, call_to, outcome_of
from tests.support.receiver import Reply

FUNCTION = {"lambda": "arn:aws:lambda:eu-west-1:123456789012:function:report"}
INVOKE = "/2015-03-31/functions/" + FUNCTION["lambda"].replace(":", "%3A") + "/invocations"
MACHINE = {"state_machine": "arn:aws:states:eu-west-1:123456789012:stateMachine:etl:PROD"}
EXECUTION = "arn:aws:states:eu-west-1:123456789012:execution:etl:key-1-1"
EVENT = {"event": {"source": "shop", "detail-type": "due"}}


@pytest.fixture
def aws(receiver, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", receiver.url(""))
    with closing(AwsTargets("onbeat")) as targets:
        yield targets


def refusal(status, code):
    return Reply(status, {"__type": code, "message": "because"}, {"x-amzn-ErrorType": code})


def operations(receiver):
    return [request.headers["X-Amz-Target"].partition(".")[2] for request in receiver.requests()]


@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [
        (500, "ServiceException", True),
        (409, "ResourceConflictException", True),
        (403, "AccessDeniedException", False),
        (400, "ValidationException", False),
    ],
)
def test_an_error_is_judged_and_the_sdk_does_not_try_again(aws, receiver, status, code, retryable):
    receiver.answer(INVOKE, refusal(status, code))
    assert outcome_of(aws, FUNCTION) == Outcome("failed", error=f"{code}: because", retryable=retryable)
    assert len(receiver.requests()) == 1


def test_a_broken_connection_may_be_retried_by_the_engine_alone(aws, receiver):
    receiver.answer(INVOKE, Reply(raw=b""))
    assert outcome_of(aws, FUNCTION) == Outcome("failed", error="the connection to AWS failed")
    assert len(receiver.requests()) == 1


def test_an_invoke_is_signed_for_the_arns_region_and_carries_the_key(aws, receiver):
    outcome_of(aws, FUNCTION)
    (request,) = receiver.requests()
    assert "/eu-west-1/lambda/" in request.headers["Authorization"]
    assert json.loads(base64.b64decode(request.headers["X-Amz-Client-Context"]))["custom"]["idempotency_key"] == "key-1"


def test_slow_functions_hold_up_no_other_and_are_abandoned_when_stopped(aws, receiver):
    receiver.hang(INVOKE)
    slow = [Started(aws, call_to(FUNCTION)) for _ in range(150)]
    receiver.wait_for_requests(INVOKE, 150)
    assert outcome_of(aws, {"lambda": FUNCTION["lambda"] + "-quick"}).kind == "succeeded"
    slow[0].stop()
    assert slow[0].outcomes.get_nowait() == Outcome("stopped")
    aws.close()
    assert {started.outcomes.get_nowait().kind for started in slow[1:]} == {"stopped"}
    assert slow[0].outcomes.empty()


@pytest.mark.parametrize(("code", "retryable"), [("InternalFailure", True), ("NotAuthorizedForSourceException", False)])
def test_an_entry_that_the_bus_turns_down_is_a_failure(aws, receiver, code, retryable):
    receiver.answer("/", Reply(body={"FailedEntryCount": 1, "Entries": [{"ErrorCode": code, "ErrorMessage": "no"}]}))
    assert outcome_of(aws, EVENT) == Outcome("failed", error=f"{code}: no", retryable=retryable)


@pytest.mark.parametrize(("then", "kind"), [(Reply(body={}), "stopped"), (refusal(500, "InternalFailure"), "accepted")])
def test_an_execution_begun_after_stop_is_aborted_or_handed_over(aws, receiver, then, kind):
    receiver.answer("/", Reply(body={"executionArn": EXECUTION}, hang=True), then)
    started = Started(aws, call_to(MACHINE))
    receiver.wait_for_requests("/")
    started.stop()
    receiver.release("/")
    assert started.outcome() == Outcome(kind, handle=EXECUTION)
    assert operations(receiver)[:2] == ["StartExecution", "StopExecution"]


def test_nothing_is_begun_while_the_last_attempts_execution_cannot_be_seen(aws, receiver):
    receiver.answer("/", refusal(400, "ThrottlingException"))
    said = "Step Functions did not take the call: ThrottlingException: because"
    outcome = outcome_of(aws, MACHINE, attempt=2, timeout=timedelta(seconds=5))
    assert outcome == Outcome("failed", error=said, refused=True)
    assert [request.json for request in receiver.requests()] == [{"executionArn": EXECUTION}]


def test_poll_and_abort_say_when_they_cannot_tell(aws, receiver):
    receiver.answer("/", refusal(400, "AccessDeniedException"))
    for ask in (aws.poll, aws.abort):
        with pytest.raises(Unavailable, match="AccessDeniedException"):
            ask(EXECUTION)


def test_work_just_begun_is_not_taken_for_gone(aws, receiver, monkeypatch):
    receiver.answer("/", Reply(body={"executionArn": EXECUTION}), refusal(400, "ExecutionDoesNotExist"))
    outcome_of(aws, MACHINE)
    assert aws.poll(EXECUTION) is None
    monkeypatch.setattr(flights, "SETTLING_SECONDS", 0)
    assert aws.poll(EXECUTION).kind == "failed"


def test_an_express_state_machine_is_not_begun_over_and_over(aws, receiver):
    receiver.answer("/", Reply(body={"executionArn": EXECUTION.replace(":execution:", ":express:") + ":1"}))
    outcome = outcome_of(aws, MACHINE)
    assert (outcome.kind, outcome.retryable) == ("failed", False)
    assert "Express" in outcome.error


def test_a_machine_with_no_aws_account_loads_no_sdk_until_a_target_needs_it(receiver):
    script = f"""
import sys
from onbeat.adapters.targets import RoutedTargets
from tests.adapters.targets.calls import outcome_of
targets = RoutedTargets()
print(outcome_of(targets, {receiver.url()!r}).kind, outcome_of(targets, {EVENT!r}).kind, "botocore" in sys.modules)
outcome = outcome_of(targets, {FUNCTION!r})
print(outcome.error, outcome.retryable)
"""
    env = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    env |= {"AWS_ENDPOINT_URL": receiver.url(""), "AWS_EC2_METADATA_DISABLED": "true", "BOTO_CONFIG": os.devnull}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, cwd=Path(__file__).parents[3], text=True)
    assert printed.splitlines() == ["succeeded succeeded False", "Onbeat was started without AWS credentials False"]


@pytest.mark.parametrize(("idle_seconds", "connections"), [(3600, 1), (-1, 2)])
def test_a_connection_that_has_been_idle_is_not_trusted(aws, receiver, monkeypatch, idle_seconds, connections):
    monkeypatch.setattr(services, "IDLE_SECONDS", idle_seconds)
    receiver.answer(INVOKE, Reply(body={}))
    assert [outcome_of(aws, FUNCTION).kind for _ in range(2)] == ["succeeded"] * 2
    assert len({request.port for request in receiver.requests()}) == connections
