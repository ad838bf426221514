import os

import pytest

from tests.cdk.templates import new_app, synthesise

os.environ["JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION"] = "20"
# The CDK's own template check takes seconds for each app, and cfn-lint does the same work.
os.environ["CDK_VALIDATION"] = "false"


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """The ready app, as `make synth` makes it."""
    from onbeat.cdk.app import build

    build(app := new_app(tmp_path_factory.mktemp("plain")))
    return synthesise(app)


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    """A team's stack, with every option and each kind of target."""
    import aws_cdk as cdk
    from aws_cdk import aws_ec2, aws_ecs, aws_iam, aws_kms, aws_lambda, aws_sns, aws_sqs, aws_stepfunctions

    from onbeat.cdk import Cognito, Scheduler

    stack = cdk.Stack(app := new_app(tmp_path_factory.mktemp("full")), "Onbeat")
    vpc = aws_ec2.Vpc(stack, "Vpc", nat_gateways=1)
    scheduler = Scheduler(
        stack,
        "Scheduler",
        allowed_targets=["arn:aws:lambda:*:123456789012:function:jobs-*", "arn:aws:states:*:*:stateMachine:etl-*"],
        aws_events=[{"source": ["aws.s3"], "detail": {"object": {"size": [{"numeric": [">", 0]}]}}}],
        identity=Cognito(),
        shards=32,
        reserved_concurrency={"Api": 50, "Sweep": 4},
        warm_throughput={"due": {"reads": 3000, "writes": 9000}},
        provisioned_capacity={
            "table": {"reads": 100, "writes": 200, "max_writes": 2000, "target_percent": 60},
            "due": {"reads": 10, "writes": 20, "max_reads": 30},
            "list": {"reads": 1, "writes": 2},
        },
        retention=cdk.Duration.days(7),
        sla_classes={"gold": {"start_within": "5s"}},
        encryption_key=aws_kms.Key(stack, "Key"),
        vpc=vpc,
        alarm_topic=aws_sns.Topic(stack, "Topic"),
        metrics_by_tenant=True,
        trace_runs=True,
        otel={"OTEL_EXPORTER_OTLP_ENDPOINT": "https://collector.example:4318"},
        mail_from="onbeat@example.com",
        rescan=True,
        job_memory=2048,
        job_grants=[
            aws_iam.PolicyStatement(
                actions=["ses:SendEmail"], resources=["arn:aws:ses:us-east-1:123456789012:identity/example.com"]
            )
        ],
    )
    report = aws_lambda.Function.from_function_name(stack, "Report", "report")
    scheduler.add_task("report", target=report, trigger={"cron": "30 2 * * *"}, timeout=cdk.Duration.minutes(2))
    scheduler.add_task("enqueue", target=aws_sqs.Queue(stack, "Jobs"), tenant="billing", sla="gold", params={"a": None})
    body = aws_stepfunctions.DefinitionBody.from_chainable(aws_stepfunctions.Pass(stack, "Pass"))
    scheduler.add_task(
        "flow", target=aws_stepfunctions.StateMachine(stack, "Flow", definition_body=body), throttle="partner"
    )
    scheduler.add_throttle("partner", limit=10, per=cdk.Duration.seconds(1))
    scheduler.allow_target("arn:aws:states:us-east-1:123456789012:stateMachine:orders:PROD")
    version = aws_stepfunctions.CfnStateMachineVersion(
        stack, "Version", state_machine_arn="arn:aws:states:us-east-1:123456789012:stateMachine:orders"
    )
    scheduler.add_task("pinned", target={"state_machine": version.attr_arn})
    scheduler.allow_target("arn:aws:ecs:us-east-1:123456789012:task-definition/granted-before-any-cluster")
    definition = aws_ecs.FargateTaskDefinition(stack, "Etl")
    definition.add_container("app", image=aws_ecs.ContainerImage.from_registry("etl"))
    subnets = [subnet.subnet_id for subnet in vpc.private_subnets]
    ecs = {"cluster": aws_ecs.Cluster(stack, "Batch", vpc=vpc), "task_definition": definition, "container": "app"}
    scheduler.add_task("etl", target={"ecs": ecs | {"subnets": subnets}}, timeout="2h")
    role = aws_iam.Role.from_role_arn(stack, "Theirs", "arn:aws:iam::210987654321:role/theirs")
    theirs = "arn:aws:lambda:us-east-1:210987654321:function:theirs"
    scheduler.add_task("theirs", target={"lambda": theirs, "role_arn": role})
    sigv4 = {"role_arn": "arn:aws:iam::210987654321:role/api", "service": "execute-api", "region": stack.region}
    scheduler.add_task(
        "signed", target={"url": "https://api.example/", "path": "/{as_of:%F}", "auth": {"sigv4": sigv4}}
    )
    scheduler.add_task("backup", target={"agent": "db-hosts", "command": "backup"}, timeout="2h")
    return synthesise(app)


@pytest.fixture(scope="session")
def adopting(tmp_path_factory):
    """The ready app, on the storage that a stack of another name left."""
    from onbeat.cdk.app import build

    existing = {
        "table": "restored",
        "stream_arn": "arn:aws:dynamodb:us-east-1:123456789012:table/restored/stream/2030-01-01T00:00:00.000",
        "bucket": "retained",
        "secrets_prefix": "/onbeat/Old-Scheduler/tenant",
    }
    build(app := new_app(tmp_path_factory.mktemp("adopting"), onbeat={"existing_storage": existing}))
    return synthesise(app)
