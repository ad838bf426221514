"""The custom resources, as CloudFormation calls them."""

import json

import pytest
from botocore.exceptions import ClientError

from onbeat.engine.core.reader import Reader
from onbeat.engine.tasks.register import register
from onbeat.engine.tasks.validation import readable_task
from onbeat.engine.tenants.tenants import put_tenant, require_tenant
from onbeat.handlers import provision, wiring
from onbeat.handlers.sharding import Sharding
from onbeat.model.access import Actor
from onbeat.model.errors import Unavailable
from onbeat.model.tenant import Limits
from onbeat.model.throttle import NamedThrottle
from tests.handlers.lambdas import PLATFORM, Context, sample

FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:export"
BILLING = Actor("test", "admin", "billing")


class Stack:
    def __init__(self, engine, receiver):
        self.engine, self._receiver = engine, receiver

    def send(self, kind, name="export", document=None, **changes):
        event = sample("provision") | {"RequestType": kind, "ResponseURL": self._receiver.url("/response")}
        event["ResourceProperties"] |= {"Name": name} | ({"Document": json.dumps(document)} if document else {})
        provision.handler(event | {"PhysicalResourceId": f"billing/{name}"} | changes, Context())
        return self._receiver.requests("/response")[-1].json

    def task(self, name="export"):
        return readable_task(Reader(self.engine.store), "billing", name)

    def allowed(self):
        return list(require_tenant(Reader(self.engine.store), "billing").limits.allowed_targets)


@pytest.fixture
def stack(aws, receiver):
    return Stack(aws.engine, receiver)


def test_a_declared_task_and_its_allowance_come_and_go_with_the_resource(stack):
    response = stack.send("Create")

    assert (response["Status"], response["PhysicalResourceId"]) == ("SUCCESS", "billing/export")
    assert (stack.task().spec.managed_by, stack.allowed()) == ("cdk:Onbeat", [FUNCTION])

    stack.send("Update", document={"target": {"url": "http://10.0.0.5/run?token=hush"}})
    assert (stack.task().revision, stack.allowed()) == (2, ["http://10.0.0.5/run"])

    assert stack.send("Delete")["Status"] == "SUCCESS"
    assert (stack.task(), stack.allowed()) == (None, [])


def test_a_declared_task_s_role_path_and_token_url_are_allowed_too(stack):
    role = "arn:aws:iam::210987654321:role/theirs"
    stack.send("Create", document={"target": {"lambda": FUNCTION, "role_arn": role}})
    assert sorted(stack.allowed()) == [role, FUNCTION]

    auth = {"oauth2": {"token_url": "http://10.0.0.6/token", "client_id": "a", "client_secret": {"secret": "b"}}}
    stack.send("Update", document={"target": {"url": "http://10.0.0.5/v1", "path": "/days/{as_of:%F}", "auth": auth}})
    assert (stack.task().revision, sorted(stack.allowed())) == (
        2,
        ["http://10.0.0.5/v1/days/*", "http://10.0.0.6/token"],
    )


def test_an_allowance_stays_while_another_task_needs_it_and_the_platforms_own_stay_for_good(stack):
    put_tenant(stack.engine, PLATFORM, "billing", Limits(allowed_targets=("http://10.0.0.5/*",)))
    stack.send("Create")
    stack.send("Create", "second", LogicalResourceId="Second")
    stack.send("Create", "covered", {"target": {"url": "http://10.0.0.5/run"}}, LogicalResourceId="Covered")

    stack.send("Delete")
    stack.send("Delete", "covered", LogicalResourceId="Covered")
    assert stack.allowed() == ["http://10.0.0.5/*", FUNCTION]
    stack.send("Delete", "second", LogicalResourceId="Second")
    assert stack.allowed() == ["http://10.0.0.5/*"]


def test_renaming_the_construct_keeps_the_task(stack):
    stack.send("Create")
    stack.send("Create", LogicalResourceId="Renamed")
    stack.send("Delete")

    assert (stack.task().revision, stack.allowed()) == (1, [FUNCTION])


def test_somebody_elses_task_is_neither_replaced_nor_removed_by_the_rollback(stack):
    put_tenant(stack.engine, PLATFORM, "billing", Limits())
    register(stack.engine, BILLING, {"name": "export", "target": {"url": "https://example.com/"}})

    response = stack.send("Create")

    assert response["Status"] == "FAILED"
    assert "managed_by: cdk:Onbeat" in response["Reason"]
    assert stack.send("Delete")["Status"] == "SUCCESS"
    assert (stack.task().revision, stack.allowed()) == (1, [])


def test_a_task_that_was_taken_over_outlives_its_resource(stack):
    stack.send("Create")
    register(stack.engine, BILLING, {"name": "export", "target": {"lambda": FUNCTION}, "managed_by": "billing-repo"})

    assert stack.send("Delete")["Status"] == "SUCCESS"
    assert (stack.task().spec.managed_by, stack.allowed()) == ("billing-repo", [FUNCTION])


def test_a_task_that_its_tenant_cannot_run_fails_the_deployment_and_the_rollback_leaves_nothing(stack):
    response = stack.send("Create", document={"target": {"lambda": FUNCTION}, "resources": {"gpu": 1}})

    assert (response["Status"], response["Reason"][:28]) == ("FAILED", "resources.gpu: is not a pool")
    assert stack.send("Delete")["Status"] == "SUCCESS"
    assert (stack.task(), stack.allowed()) == (None, [])


def test_the_number_of_shards_never_falls(stack):
    for kind, shards in (("Create", "32"), ("Update", "16")):
        response = stack.send(kind, ResourceType=provision.SETUP, ResourceProperties={"Shards": shards})
        assert response["Status"] == "SUCCESS"

    assert Reader(stack.engine.store).get(Sharding, Sharding(shards=1).key).shards == 32


def test_the_response_is_tried_three_times_with_the_empty_content_type_that_its_url_is_signed_for(stack, receiver):
    receiver.fail("/response", 2)
    stack.send("Create")
    assert [request.headers["content-type"] for request in receiver.requests("/response")] == [""] * 3

    receiver.fail("/response", 3)
    with pytest.raises(Unavailable, match="HTTP 503"):
        stack.send("Delete")


@pytest.fixture
def cold_start(aws, monkeypatch):
    """Has the next request meet a new process, with these settings changed."""

    def start(client=aws.client, **changes):
        cold = wiring.Wiring(aws.environment.model_copy(update=changes), client)
        monkeypatch.setattr(wiring, "wiring", lambda: cold)

    return start


def test_a_stack_whose_table_is_gone_can_be_deleted(stack, cold_start):
    cold_start(table="missing")

    assert stack.send("Delete")["Status"] == "SUCCESS"
    assert stack.send("Delete", ResourceType=provision.SETUP)["Status"] == "SUCCESS"
    assert stack.send("Create")["Status"] == "FAILED"


@pytest.mark.parametrize(
    ("code", "message", "status"),
    [
        ("ValidationException", "KMS key disabled error: the key is disabled", "SUCCESS"),
        ("AccessDeniedException", "KMS key access denied error: the grant is gone", "SUCCESS"),
        ("ExpiredTokenException", "The security token is expired", "FAILED"),
    ],
)
def test_an_unusable_key_does_not_stop_a_tasks_removal_but_a_passing_error_does(
    stack, cold_start, code, message, status
):
    class Refusing:
        def batch_get_item(self, **request):
            raise ClientError({"Error": {"Code": code, "Message": message}}, "BatchGetItem")

    cold_start(lambda service: Refusing())

    assert stack.send("Delete")["Status"] == status
    assert stack.send("Delete", ResourceType=provision.SETUP)["Status"] == "SUCCESS"


def test_an_existing_table_is_refused_until_it_is_whole_and_its_secrets_are_found(aws, stack, cold_start):
    dynamodb, table = aws.client("dynamodb"), aws.environment.table
    stream = dynamodb.describe_table(TableName=table)["Table"]["LatestStreamArn"]

    def adopt(**properties):
        given = {"Shards": "2", "ExistingStream": stream} | properties
        return stack.send("Create", ResourceType=provision.SETUP, ResourceProperties=given).get("Reason")

    def expire(enabled):
        dynamodb.update_time_to_live(
            TableName=table, TimeToLiveSpecification={"AttributeName": "x", "Enabled": enabled}
        )

    expire(False)
    assert adopt() == "existing_storage.table: needs time to live on the attribute x"
    expire(True)
    assert adopt(ExistingStream=f"{stream}0").startswith("existing_storage.stream_arn: must be the table's latest")
    assert adopt() is None
    cold_start(secrets_prefix=f"{table}-renamed")
    assert adopt().startswith("existing_storage.secrets_prefix: is needed")
    assert adopt(ExistingSecrets=f"{table}-renamed") is None


def test_a_declared_throttle_goes_with_its_resource_unless_a_task_still_uses_it(stack):
    def send(kind, limit=10):
        rate = {"limit": limit, "per": "1s"}
        reply = stack.send(kind, "partner", rate, ResourceType=provision.THROTTLE, LogicalResourceId="Partner")
        found = Reader(stack.engine.store).get(NamedThrottle, NamedThrottle.key_of("billing", "partner"))
        return reply["Status"], found and found.rate.limit

    assert [send("Create"), send("Update", 20), send("Update", 0)] == [("SUCCESS", 10), ("SUCCESS", 20), ("FAILED", 20)]
    assert send("Delete") == ("SUCCESS", None)
    send("Create")
    stack.send("Create", document={"target": {"lambda": FUNCTION}, "throttle": "partner"})
    assert send("Delete") == ("SUCCESS", 10)
