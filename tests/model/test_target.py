import json

import pytest

from onbeat.model.document import Document, validate
from onbeat.model.errors import Invalid
from onbeat.model.target import KINDS, EventTarget, QueueTarget, Target, payload_bytes

FUNCTION = "arn:aws:lambda:eu-west-1:123456789012:function:report"
MACHINE = "arn:aws:states:eu-west-1:123456789012:stateMachine:etl"
ECS = {
    "cluster": "arn:aws:ecs:eu-west-1:123456789012:cluster/batch",
    "task_definition": "arn:aws:ecs:eu-west-1:123456789012:task-definition/etl:3",
    "container": "app",
    "subnets": ["subnet-0a1b2c3d"],
}
SAMPLES = {
    "url": {"url": "https://example.com/run", "method": "put", "headers": {"A": "b", "C": {"secret": "token"}}},
    "lambda": {"lambda": FUNCTION + ":$LATEST", "input": {"a": {"$": "slot"}}, "completion": "callback"},
    "queue": {"queue": "arn:aws-us-gov:sqs:us-gov-west-1:123456789012:jobs.fifo", "group_id": "emea"},
    "state_machine": {"state_machine": MACHINE + ":PROD"},
    "ecs": {"ecs": ECS | {"launch_type": "ec2", "security_groups": ["sg-01"], "assign_public_ip": True}},
    "event": {"event": {"source": "shop", "detail-type": "order.due"}},
    "job": {"job": "report:sales:export"},
    "command": {"command": ["backup", "--all"], "env": {"TOKEN": {"secret": "token"}}},
    "agent": {"agent": "db-hosts", "command": "backup --all", "cwd": "/srv"},
}


class Holder(Document):
    target: Target


def read(target):
    return validate(Holder, {"target": target})


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_told_by_its_key_and_survives_a_round_trip(kind):
    holder = read(SAMPLES[kind])
    assert holder.target.kind == kind
    assert holder.target.awaited == (kind not in ("state_machine", "ecs", "agent"))
    assert Holder.model_validate_json(holder.model_dump_json()) == holder
    assert Holder.model_validate(holder.model_dump()) == holder
    assert Holder(target=holder.target) == holder


@pytest.mark.parametrize(
    ("target", "field", "message"),
    [
        ({}, "target", "must have one of the keys url, lambda"),
        ("https://example.com", "target", "must be an object"),
        ({"url": "https://example.com", "lambda": FUNCTION}, "target", "has url and lambda"),
        ({"lamda": FUNCTION}, "target", "did you mean lambda for lamda?"),
        ({"URL": "https://example.com"}, "target", "did you mean url for URL?"),
        ({"stateMachine": MACHINE}, "target", "did you mean state_machine"),
        ({"url": "ftp://example.com"}, "target.url", "http:// or https://"),
        ({"url": "https://a:b@example.com"}, "target.url", "user name or password"),
        ({"url": "https://example.com\\@a.internal"}, "target.url", "backslashes"),
        ({"url": "https://example.com:99999"}, "target.url", "cannot be read"),
        ({"url": "https://example.com[::1]/"}, "target.url", "cannot be read"),
        ({"url": "https://example.com", "metod": "GET"}, "target.metod", "did you mean method?"),
        ({"url": "https://example.com", "headers": {"Host": "a"}}, "target.headers.Host", "set by Onbeat"),
        ({"url": "https://example.com", "headers": {"A": "b\r\nC: d"}}, "target.headers.A", "line breaks"),
        ({"lambda": "report"}, "target.lambda", "must be an ARN such as"),
        ({"lambda": MACHINE}, "target.lambda", "must be an ARN such as"),
        ({"lambda": FUNCTION + "\n"}, "target.lambda", "must be an ARN such as"),
        ({"lambda": FUNCTION.replace("eu-west-1", "example.com/")}, "target.lambda", "must be an ARN such as"),
        ({"lambda": FUNCTION, "headers": {}}, "target.headers", "unknown field"),
        ({"queue": "https://example.com/123456789012/jobs"}, "target.queue", "or a URL such as"),
        (SAMPLES["queue"] | {"group_id": "a b"}, "target.group_id", "1 to 128"),
        ({"state_machine": MACHINE, "completion": "callback"}, "target.completion", "cannot be callback"),
        ({"ecs": ECS, "completion": "callback"}, "target.completion", "cannot be callback"),
        ({"ecs": ECS | {"cluster": "batch"}}, "target.ecs.cluster", "must be an ARN such as"),
        ({"ecs": ECS | {"subnets": []}}, "target.ecs.subnets", "at least one subnet"),
        ({"ecs": ECS | {"subnets": ["vpc-1"]}}, "target.ecs.subnets[0]", "subnet-"),
        (
            {"ecs": ECS | {"launch_type": "EC2", "subnets": [], "security_groups": ["sg-1"]}},
            "target.ecs.security_groups",
            "without subnets",
        ),
        ({"event": {"source": "onbeat", "detail-type": "x"}}, "target.event.source", "reserved"),
        ({"event": {"source": "aws.s3", "detail-type": "x"}}, "target.event.source", "reserved"),
        ({"event": {"source": "shop"}}, "target.event.detail-type", "is required"),
    ],
)
def test_a_wrong_target_gets_one_fault_that_names_its_field(target, field, message):
    with pytest.raises(Invalid) as caught:
        read(target)
    (fault,) = caught.value.faults
    assert fault.field == field
    assert message in fault.message


@pytest.mark.parametrize(
    ("url", "arn"),
    [
        ("https://sqs.eu-west-1.amazonaws.com/123456789012/a.fifo", "arn:aws:sqs:eu-west-1:123456789012:a.fifo"),
        ("https://sqs.cn-north-1.amazonaws.com.cn/123456789012/a", "arn:aws-cn:sqs:cn-north-1:123456789012:a"),
    ],
)
def test_a_queue_url_stands_for_its_arn(url, arn):
    assert QueueTarget(queue=url).arn == arn


def test_an_events_detail_is_an_object_that_names_the_calling_tenant():
    assert EventTarget.detail({"tenant": "other", "a": 1}, "acme") == {"tenant": "acme", "a": 1}
    assert EventTarget.detail([1], "acme") == {"input": [1], "tenant": "acme"}


def test_a_payload_is_valid_json_whatever_its_text():
    payload = {"a": "é\ud800"}
    assert json.loads(payload_bytes(payload).decode()) == payload
