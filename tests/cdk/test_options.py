"""The construct's options and `add_task`."""

import json

import pytest

from onbeat.api.http.oidc import OidcSettings
from onbeat.model.errors import Invalid
from tests.cdk.templates import as_text, listed, new_app, synthesise

pytestmark = pytest.mark.heavy

COLLECTOR = {"OTEL_EXPORTER_OTLP_ENDPOINT": "https://collector.example"}
UNITS = {"reads": 5, "writes": 5}
EXISTING = {"table": "old", "stream_arn": "arn:aws:dynamodb:us-east-1:123456789012:table/old/stream/1", "bucket": "old"}


def test_a_key_encrypts_the_data_and_only_what_calls_out_joins_the_vpc(full):
    key = as_text(full["Storage/Table"]["SSESpecification"]["KMSMasterKeyId"])

    assert key.startswith("<Key")
    assert key[1:-1] in json.dumps(full["Storage/Bucket"]["BucketEncryption"])
    assert {as_text(full[f"Messaging/{name}"]["KmsMasterKeyId"]) for name in ("Dispatch", "Intake", "DeadLetters")} == {
        key
    }
    assert as_text(full["Api/Function"]["Environment"]["Variables"]["ONBEAT_KMS_KEY"]) == key
    functions = full.of_type("AWS::Lambda::Function")
    assert [name for name, each in functions.items() if "VpcConfig" in each["Properties"]] == [
        full.id_of("JobRunner/Function"),
        full.id_of("Executor/Function"),
        full.id_of("Traces/Function"),
    ]


def test_spans_leave_from_a_function_of_their_own_which_can_only_read(full, plain):
    def exporting(template):
        functions = template.of_type("AWS::Lambda::Function").items()
        return [name for name, each in functions if "OTEL_" in json.dumps(each["Properties"].get("Environment"))]

    assert (exporting(full), exporting(plain)) == ([full.id_of("Traces/Function")], [])
    assert full["Traces/Function"]["Code"] != full["Feed/Function"]["Code"]
    actions = {action for each in full.statements("Traces") for action in listed(each["Action"])}
    assert {action for action in actions if action.endswith("Item")} == {"dynamodb:BatchGetItem"}


def test_the_user_pool_has_a_public_client_that_returns_to_the_apis_root(full, plain):
    (client,) = full.of_type("AWS::Cognito::UserPoolClient").items()
    settings = OidcSettings.model_validate_json(
        as_text(full["Api/Function"]["Environment"]["Variables"]["ONBEAT_OIDC"]).replace(
            "<SchedulerSignInPool", "https://idp/<", 1
        )
    )

    assert (client[1]["Properties"]["GenerateSecret"], client[1]["Properties"]["AllowedOAuthFlows"]) == (
        False,
        ["code"],
    )
    assert [as_text(url) for url in client[1]["Properties"]["CallbackURLs"]] == [f"<{full.id_of('Gateway/Api')}>/"]
    assert settings.audience == settings.client_id == f"<{client[0]}>"
    assert full["SignIn/Pool"]["AdminCreateUserConfig"] == {"AllowAdminCreateUserOnly": True}
    assert len(full.of_type("AWS::Cognito::UserPoolDomain")) == 1
    assert plain.of_type("AWS::Cognito::UserPool") == {}


def test_add_task_writes_the_document_and_grants_its_target(full):
    tasks = {each["Properties"]["Name"]: each["Properties"] for each in full.of_type("Custom::OnbeatTask").values()}
    report, enqueue = (json.loads(as_text(tasks[name]["Document"])) for name in ("report", "enqueue"))

    assert (report["timeout"], report["trigger"]) == ("2m", {"cron": "30 2 * * *"})
    assert (tasks["enqueue"]["Tenant"], enqueue["params"]) == ("billing", {"a": None})
    assert report["target"]["lambda"] in full.granted("Executor", "lambda:InvokeFunction")
    assert enqueue["target"]["queue"] in full.granted("Executor", "sqs:SendMessage")
    assert sorted(role[:8] for role in full.granted("Executor", "iam:PassRole")) == ["<EtlExec", "<EtlTask"]
    assert "arn:aws:states:*:*:execution:etl-*:*" in full.granted("Sweep", "states:DescribeExecution")


def test_a_task_with_a_role_is_granted_that_role_and_nothing_else(full, plain):
    roles = [f"arn:aws:iam::210987654321:role/{name}" for name in ("api", "theirs")]
    for function in ("Executor", "Sweep", "Feed"):
        assert sorted(full.granted(function, "sts:AssumeRole")) == roles
    assert full.granted("Api", "sts:AssumeRole") == plain.granted("Executor", "sts:AssumeRole") == []
    assert not [arn for arn in full.granted("Executor", "lambda:InvokeFunction") if "theirs" in arn]


def test_a_task_is_deployed_after_its_throttle_whichever_was_declared_first(full):
    ((throttle, declared),) = full.of_type("Custom::OnbeatThrottle").items()
    (flow,) = (each for each in full.of_type("Custom::OnbeatTask").values() if each["Properties"]["Name"] == "flow")

    assert json.loads(as_text(declared["Properties"]["Document"])) == {"limit": 10, "per": "1s"}
    assert throttle in flow["DependsOn"]


def conditions_on(template, action):
    """The executor's condition for the action, by resource."""
    allowing = [each for each in template.statements("Executor") if action in listed(each["Action"])]
    return {as_text(resource): each.get("Condition") for each in allowing for resource in listed(each["Resource"])}


def test_an_alias_or_version_is_granted_by_its_machine_and_a_condition(full):
    starts = conditions_on(full, "states:StartExecution")
    qualifiers = {
        arn: condition["ForAnyValue:StringLike"]["states:StateMachineQualifier"]
        for arn, condition in starts.items()
        if condition
    }

    assert qualifiers.pop("arn:aws:states:us-east-1:123456789012:stateMachine:orders") == ["PROD"]
    assert not any(arn.endswith(":PROD") for arn in starts)
    # The version's ARN is known only at deployment, so CloudFormation takes it apart.
    ((machine, (number,)),) = qualifiers.items()
    assert machine.count('"Fn::Select"') == 7
    assert (number["Fn::Select"][0], as_text(number["Fn::Select"][1]["Fn::Split"][1])) == (7, "<Version>:")


def test_ecs_tasks_run_only_in_the_clusters_that_were_granted(full):
    (cluster,) = full.of_type("AWS::ECS::Cluster")

    conditions = conditions_on(full, "ecs:RunTask")

    assert list(conditions.values()) == [{"ArnLike": {"ecs:cluster": [{"Fn::GetAtt": [cluster, "Arn"]}]}}] * 3


def test_concurrency_is_reserved_on_request_and_a_queues_source_keeps_within_it(plain, full):
    def found(template, kind, name):
        return {
            key: each["Properties"][name] for key, each in template.of_type(kind).items() if name in each["Properties"]
        }

    assert found(plain, "AWS::Lambda::Function", "ReservedConcurrentExecutions") == {}
    assert found(full, "AWS::Lambda::Function", "ReservedConcurrentExecutions") == {
        full.id_of("Api/Function"): 50,
        full.id_of("Sweep/Function"): 4,
    }
    ((source, scaling),) = found(full, "AWS::Lambda::EventSourceMapping", "ScalingConfig").items()
    assert (source[:14], scaling) == ("SchedulerSweep", {"MaximumConcurrency": 4})


def test_the_table_and_each_index_have_the_throughput_that_was_asked_for(plain, full):
    table = full["Storage/Table"]
    due, listing = table["GlobalSecondaryIndexes"]
    targets = [each["Properties"] for each in full.of_type("AWS::ApplicationAutoScaling::ScalableTarget").values()]
    policies = [each["Properties"] for each in full.of_type("AWS::ApplicationAutoScaling::ScalingPolicy").values()]

    assert (plain["Storage/Table"]["BillingMode"], table.get("BillingMode")) == ("PAY_PER_REQUEST", None)
    assert [each["ProvisionedThroughput"] for each in (table, due, listing)] == [
        {"ReadCapacityUnits": reads, "WriteCapacityUnits": writes} for reads, writes in ((100, 200), (10, 20), (1, 2))
    ]
    warm = {"ReadUnitsPerSecond": 3000, "WriteUnitsPerSecond": 9000}
    assert [each.get("WarmThroughput") for each in (table, due, listing)] == [None, warm, None]
    assert [(each["ScalableDimension"], each["MinCapacity"], each["MaxCapacity"]) for each in targets] == [
        ("dynamodb:table:WriteCapacityUnits", 200, 2000),
        ("dynamodb:index:ReadCapacityUnits", 10, 30),
    ]
    assert as_text(targets[1]["ResourceId"]).endswith("/index/due")
    assert [each["TargetTrackingScalingPolicyConfiguration"]["TargetValue"] for each in policies] == [60, 70]


def test_existing_storage_is_used_and_granted_in_place_of_new(adopting):
    variables = adopting["Api/Function"]["Environment"]["Variables"]
    sources = [each["Properties"] for each in adopting.of_type("AWS::Lambda::EventSourceMapping").values()]

    assert adopting.of_type("AWS::DynamoDB::Table") == adopting.of_type("AWS::S3::Bucket") == {}
    assert [variables[f"ONBEAT_{name}"] for name in ("TABLE", "BUCKET", "SECRETS_PREFIX")] == [
        "restored",
        "retained",
        "/onbeat/Old-Scheduler/tenant",
    ]
    assert adopting["Setup"]["ExistingStream"] in [each["EventSourceArn"] for each in sources]
    for function, action, ending in (
        ("Executor", "dynamodb:PutItem", ":table/restored"),
        ("Executor", "s3:GetObject", ":retained/*"),
        ("Executor", "ssm:GetParameter", ":parameter/onbeat/Old-Scheduler/tenant/*"),
        ("Provision", "dynamodb:DescribeTimeToLive", ":table/restored"),
    ):
        assert [arn.endswith(ending) for arn in adopting.granted(function, action)] == [True]


def test_the_ready_app_takes_its_options_from_the_context(tmp_path):
    from onbeat.cdk.app import build

    oidc = {"issuer": "https://id.example.com", "audience": "onbeat", "groups_claim": "groups"}
    options = {"stack_name": "Prod", "oidc": oidc, "metrics": "datadog", "dashboard": False, "retention": "90d"}
    build(app := new_app(tmp_path, onbeat=json.dumps(options | {"sla_classes": {"gold": {"start_within": "5s"}}})))
    template = synthesise(app, "Prod")

    variables = template["Api/Function"]["Environment"]["Variables"]
    assert OidcSettings.model_validate_json(variables["ONBEAT_OIDC"]) == OidcSettings(**oidc)
    assert (variables["ONBEAT_METRICS"], variables["ONBEAT_RETENTION"]) == ("datadog", "90d")
    assert json.loads(variables["ONBEAT_SLA_CLASSES"]) == {"gold": {"start_within": "5s"}}
    assert template.of_type("AWS::CloudWatch::Dashboard") == {}
    assert all(
        each["Properties"].get("Namespace") != "Onbeat" for each in template.of_type("AWS::CloudWatch::Alarm").values()
    )


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    from onbeat.cdk.app import build

    made = build(new_app(tmp_path_factory.mktemp("refusals")))
    made.add_task("taken", target="https://example.com/")
    return made


def test_a_task_definition_without_a_cluster_is_refused_at_synth(scheduler):
    scheduler.allow_target("arn:aws:ecs:us-east-1:123456789012:task-definition/etl:1")
    assert "no cluster" in scheduler.node.validate()[0]

    scheduler.allow_target("arn:aws:ecs:us-east-1:123456789012:cluster/batch")
    assert scheduler.node.validate() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 0}, "shards: must be greater than or equal to 1"),
        ({"retention": "1h"}, "retention: must be between 1d and 1800d"),
        ({"aws_events": [{"source": ["aws.s3"]}] * 11}, "aws_events"),
        ({"aws_events": [{"source": "aws.s3"}]}, r"aws_events\[0\]"),
        ({"sla_classes": {"gold": {"start_witin": "5s"}}}, "sla_classes.gold.start_witin: unknown field"),
        ({"allowed_targets": "arn:aws:sqs:*"}, "allowed_targets: must be a list"),
        ({"allowed_targets": ["*"]}, r"allowed_targets\[0\]: must be a function, queue"),
        ({"otel": {"OTEL_SERVICE_NAME": "a"}}, "otel: .*OTEL_EXPORTER_OTLP_ENDPOINT"),
        ({"otel": {"OTEL_EXPORTER_OTLP_ENDPOINT": "collector:4318"}}, "otel: needs an endpoint that starts with"),
        ({"otel": COLLECTOR | {"PATH": "/"}}, "otel: .*OTEL_"),
        ({"otel": COLLECTOR | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}}, "otel: can send only"),
        ({"identity": "cognito"}, "identity: must be"),
        ({"reserved_concurrency": {"api": 5}}, "reserved_concurrency.api"),
        ({"reserved_concurrency": {"Api": 0}}, "reserved_concurrency.Api: must be greater than or equal to 2"),
        ({"reserved_concurrency": {"JobRunner": 5}, "rescan": False}, "JobRunner: has no effect without plugins"),
        ({"warm_throughput": {"due": {"reads": 12_000, "writes": 10}}}, "due.writes: must be at least 4000"),
        ({"provisioned_capacity": {"table": UNITS}}, "provisioned_capacity.due: is required"),
        ({"provisioned_capacity": {"table": UNITS | {"max_reads": 4}}}, "table.max_reads: must be at least reads"),
        ({"existing_storage": {"table": "old", "bucket": "old"}}, "existing_storage.stream_arn"),
        ({"existing_storage": EXISTING | {"secrets_prefix": "/"}}, "existing_storage.secrets_prefix"),
        ({"existing_storage": EXISTING, "warm_throughput": {"due": UNITS}}, "warm_throughput: cannot be given with"),
    ],
)
def test_a_wrong_option_is_named_at_synth(scheduler, options, message):
    from onbeat.cdk import Scheduler

    with pytest.raises(Invalid, match=message):
        Scheduler(scheduler.node.scope, "Other", **options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"trigger": {"cron": "61 * * * *"}}, "trigger.cron: .*minute"),
        ({"trigger": {"event": {"source": "shop"}}}, "trigger.event"),
        ({"timeout": "1h"}, "timeout: may be at most 14m"),
        ({"sla": "gold"}, "sla: there is no SLA class 'gold'"),
        ({"retries": 3}, "retries: unknown field"),
        ({"managed_by": "me"}, "managed_by: is set to the stack"),
        ({"tenant": "Billing"}, "tenant: must be"),
        ({"name": "taken"}, "name: is declared twice"),
        ({"target": {"lambda": "report"}}, "target.lambda: must be an ARN"),
        ({"target": {"queue": 7}}, "target.queue: must be an ARN, or a construct"),
        ({"target": {"url": "https://example.com/", "input": {"$": "parms.x"}}}, "target.input"),
    ],
)
def test_a_wrong_task_is_named_at_synth_and_adds_nothing(scheduler, fields, message):
    before = len(scheduler.node.children)

    with pytest.raises(Invalid, match=message):
        scheduler.add_task(**{"name": "task", "target": "https://example.com/"} | fields)

    assert len(scheduler.node.children) == before


def test_only_the_executor_sends_mail_and_only_from_the_given_address(full, plain):
    conditions = [each["Condition"] for each in full.statements("Executor") if each["Action"] == "ses:SendRawEmail"]

    assert conditions
    assert all(each == {"StringEquals": {"ses:FromAddress": "onbeat@example.com"}} for each in conditions)
    assert full["Api/Function"]["Environment"]["Variables"]["ONBEAT_MAIL_FROM"] == "onbeat@example.com"
    assert full.granted("Api", "ses:SendRawEmail") == plain.granted("Executor", "ses:SendRawEmail") == []
