"""The template passes the linters, and holds what the emulator ignores."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from onbeat.handlers.environment import Environment
from onbeat.handlers.reconcile import STEPS
from onbeat.model.task import MAX_AWAITED_TIMEOUT
from onbeat.rules.patterns import compile_pattern
from tests.cdk.templates import ROOT, as_text, listed

pytestmark = pytest.mark.heavy

FUNCTIONS = (
    "Api",
    "Preflight",
    "Dispatch",
    "Executor",
    "JobRunner",
    "Sweep",
    "Feed",
    "Intake",
    "Reconcile",
    "Provision",
    "PlatformKey",
)


def test_cfn_lint_finds_nothing(plain, full, adopting):
    # W3005 is a DependsOn that a reference makes needless, which the CDK writes by itself.
    command = [Path(sys.executable).with_name("cfn-lint"), "-i", "W3005", "-t", plain.path, full.path, adopting.path]

    linted = subprocess.run(command, capture_output=True, text=True)

    assert (linted.returncode, linted.stdout) == (0, "")


def test_cdk_nag_finds_nothing_that_is_not_acknowledged(plain, full, adopting):
    assert adopting.findings == []
    assert plain.findings == []
    assert full.findings == []


def test_the_table_and_the_bucket_keep_their_logical_ids_and_outlive_the_stack(plain, full):
    for template in (plain, full):
        kept = template.of_type("AWS::DynamoDB::Table") | template.of_type("AWS::S3::Bucket")
        assert {name: (each["DeletionPolicy"], each["UpdateReplacePolicy"]) for name, each in kept.items()} == {
            "SchedulerStorageTable374F93C9": ("RetainExceptOnCreate", "Retain"),
            "SchedulerStorageBucket200B1C22": ("RetainExceptOnCreate", "Retain"),
        }
    assert plain["Storage/Table"]["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}
    assert plain["Storage/Table"]["TimeToLiveSpecification"] == {"AttributeName": "x", "Enabled": True}
    (rule,) = full["Storage/Bucket"]["LifecycleConfiguration"]["Rules"]
    assert (rule["Prefix"], rule["ExpirationInDays"]) == ("expiring/", 38)


def test_each_function_has_its_own_role_a_sample_event_and_the_settings_that_it_reads(plain):
    functions = [plain[f"{name}/Function"] for name in FUNCTIONS]
    required = {f"ONBEAT_{name.upper()}" for name, field in Environment.model_fields.items() if field.is_required()}

    assert len({as_text(each["Role"]) for each in functions}) == len(plain.of_type("AWS::Lambda::Function"))
    assert not any("ManagedPolicyArns" in role["Properties"] for role in plain.of_type("AWS::IAM::Role").values())
    for each in functions:
        assert (each["Runtime"], each["Architectures"]) == ("python3.14", ["arm64"])
        assert required <= each["Environment"]["Variables"].keys()
        assert (ROOT / "events" / f"{each['Handler'].split('.')[2]}.json").exists()


def test_only_the_functions_that_a_chain_of_jobs_passes_may_loop(full):
    looping = [name for name in FUNCTIONS if full[f"{name}/Function"].get("RecursiveLoop") == "Allow"]
    assert looping == ["Dispatch", "Executor", "JobRunner"]


def test_the_functions_that_every_run_passes_are_traced_on_request(plain, full):
    def untraced(template):
        return [name for name in FUNCTIONS if "TracingConfig" not in template[f"{name}/Function"]]

    assert untraced(plain) == ["Dispatch", "Executor", "JobRunner", "Sweep", "Feed"]
    assert untraced(full) == ["Sweep"]


@pytest.mark.parametrize(
    ("action", "holders"),
    [
        ("ssm:PutParameter", ["Api", "Reconcile", "Provision"]),
        ("ssm:GetParameters", ["Executor", "Reconcile"]),
        ("s3:DeleteObject", ["Api", "JobRunner", "Reconcile"]),
        ("ses:SendEmail", ["JobRunner"]),
        ("events:PutEvents", ["Executor", "Feed"]),
        ("states:StopExecution", ["Executor", "Feed"]),
        ("ecs:DescribeTasks", ["Executor", "Sweep", "Feed", "Intake", "Reconcile"]),
        ("ecs:RunTask", ["Executor"]),
        ("iam:PassRole", ["Executor"]),
        ("dynamodb:Scan", []),
    ],
)
def test_an_action_is_granted_only_to_the_functions_that_need_it(full, action, holders):
    assert [name for name in FUNCTIONS if full.granted(name, action)] == holders


def test_plugins_are_only_in_the_functions_that_need_them_and_a_change_to_them_syncs_their_jobs(full):
    code = {name: full[f"{name}/Function"]["Code"]["S3Key"] for name in FUNCTIONS}
    loading = [name for name in FUNCTIONS if "ONBEAT_PLUGINS" in full[f"{name}/Function"]["Environment"]["Variables"]]

    assert (
        loading == [name for name in FUNCTIONS if code[name] != code["Executor"]] == ["Api", "JobRunner", "Provision"]
    )
    assert (full["JobRunner/Function"]["MemorySize"], full["JobRunner/Function"]["Timeout"]) == (2048, 900)
    assert len(full["Setup"]["Plugins"]) == 64


def test_secrets_are_listed_only_under_the_deployments_own_prefix(plain):
    prefix = plain["Api/Function"]["Environment"]["Variables"]["ONBEAT_SECRETS_PREFIX"]

    listings = {name: arns for name in FUNCTIONS if (arns := plain.granted(name, "ssm:GetParametersByPath"))}

    arn = f"arn:<AWS::Partition>:ssm:<AWS::Region>:<AWS::AccountId>:parameter{prefix}/*"
    assert listings == {"Api": [arn], "Reconcile": [arn]}


def test_reconciliation_may_write_the_stacks_key_and_no_tenants_secret(plain):
    prefix = plain["Api/Function"]["Environment"]["Variables"]["ONBEAT_SECRETS_PREFIX"]

    arn = f"arn:<AWS::Partition>:ssm:<AWS::Region>:<AWS::AccountId>:parameter{prefix}/*_stack/copies"
    assert plain.granted("Reconcile", "ssm:PutParameter") == [arn]


def test_no_glob_of_targets_opens_onbeats_own_functions_or_its_intake(plain):
    statements = plain["ExecutorFence"]["PolicyDocument"]["Statement"]
    denied = {
        as_text(resource) for each in statements if each["Effect"] == "Deny" for resource in listed(each["Resource"])
    }

    assert plain["ExecutorFence"]["Roles"] == [{"Ref": plain.id_of("Executor/Role")}]
    for path in ("PlatformKey/Function", "Provision/Function", "Messaging/Intake", "Retry"):
        assert f"<{plain.id_of(path)}>" in denied
    assert f"<{plain.id_of('PlatformKey/Function')}>:*" in denied


def test_queues_report_partial_failures_at_once_and_outlast_their_consumers(plain):
    mappings = {
        as_text(each["Properties"]["EventSourceArn"]): each["Properties"]
        for each in plain.of_type("AWS::Lambda::EventSourceMapping").values()
    }
    dead_letters = f"<{plain.id_of('Messaging/DeadLetters')}>"
    for queue, function in (("Dispatch", "Dispatch"), ("Sweeps", "Sweep"), ("Intake", "Intake")):
        mapping, settings = mappings[f"<{plain.id_of(f'Messaging/{queue}')}>"], plain[f"Messaging/{queue}"]
        assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        assert "MaximumBatchingWindowInSeconds" not in mapping
        assert settings["VisibilityTimeout"] == 6 * plain[f"{function}/Function"]["Timeout"]
        assert as_text(settings["RedrivePolicy"]["deadLetterTargetArn"]) == dead_letters
    stream = mappings[f"<{plain.id_of('Storage/Table')}>"]
    assert "MaximumRetryAttempts" not in stream
    assert stream["MaximumRecordAgeInSeconds"] < 24 * 3600
    assert as_text(stream["DestinationConfig"]["OnFailure"]["Destination"]) == dead_letters


def test_every_queue_and_the_bucket_demand_tls(plain):
    policies = plain.of_type("AWS::SQS::QueuePolicy") | plain.of_type("AWS::S3::BucketPolicy")

    assert len(policies) == len(plain.of_type("AWS::SQS::Queue")) + 1
    for policy in policies.values():
        denials = [each for each in policy["Properties"]["PolicyDocument"]["Statement"] if each["Effect"] == "Deny"]
        assert [each["Condition"] for each in denials] == [{"Bool": {"aws:SecureTransport": "false"}}]


def test_an_executor_outlasts_the_longest_timeout(plain):
    assert plain["Executor/Function"]["Timeout"] == MAX_AWAITED_TIMEOUT.total_seconds() + 60


def test_the_schedules_fire_each_minute_and_each_five_with_no_window(plain):
    tick, repair = plain["Tick/Schedule"], plain["Repair/Schedule"]

    assert (tick["ScheduleExpression"], repair["ScheduleExpression"]) == ("rate(1 minute)", "rate(5 minutes)")
    assert tick["FlexibleTimeWindow"] == repair["FlexibleTimeWindow"] == {"Mode": "OFF"}
    assert json.loads(tick["Target"]["Input"]) == {"scheduled_at": "<aws.scheduler.scheduled-time>"}


def test_a_retry_is_two_states_and_reconciliation_goes_on_past_a_failed_step(plain):
    retry, reconciliation = (
        json.loads(as_text(plain[name]["DefinitionString"]))["States"] for name in ("Retry", "Reconciliation")
    )

    assert [state["Type"] for state in retry.values()] == ["Wait", "Task"]
    assert plain["Reconciliation"]["StateMachineType"] == "EXPRESS"
    assert len(STEPS) * plain["Reconcile/Function"]["Timeout"] < 300
    for step in STEPS:
        assert reconciliation[step]["Catch"][0]["Next"] == reconciliation[step]["Next"]


@pytest.mark.parametrize(
    ("event", "matches"),
    [
        ({"source": "shop", "resources": []}, True),
        ({"source": "shop", "resources": ["arn:aws:s3:::uploads"]}, True),
        ({"source": "shop", "resources": ["onbeat:target"]}, False),
        ({"source": "onbeat", "resources": []}, False),
    ],
)
def test_the_bus_rule_lets_in_all_but_what_onbeat_sent(plain, event, matches):
    assert compile_pattern(plain["Messaging/FromBus"]["EventPattern"], "rule").matches(event) is matches


def test_aws_events_and_endings_are_taken_from_the_default_bus(full):
    rules = [full[f"Messaging/{name}"] for name in ("FromAws0", "EndedExecutions", "EndedContainers")]

    assert not any("EventBusName" in rule for rule in rules)
    assert rules[0]["EventPattern"]["detail"] == {"object": {"size": [{"numeric": [">", 0]}]}}
    detail = {"taskArn": "arn", "lastStatus": "STOPPED", "startedBy": "20300101T000000000-aaaaaaaaaaaaaaaa-g1"}
    stopped = {"source": "aws.ecs", "detail-type": "ECS Task State Change", "detail": detail}
    pattern = compile_pattern(rules[2]["EventPattern"], "rule")
    assert pattern.matches(stopped)
    assert not pattern.matches(stopped | {"detail": detail | {"startedBy": "ecs-svc/1"}})

    # What the rule makes of that event is the intake's sample.
    transformer = rules[2]["Targets"][0]["InputTransformer"]
    expected = json.loads(
        json.loads((ROOT / "events" / "intake-container-ended.json").read_text())["Records"][0]["body"]
    )
    made = transformer["InputTemplate"]
    for name, path in transformer["InputPathsMap"].items():
        made = made.replace(f"<{name}>", json.dumps(expected["ended"]["detail"][path.removeprefix("$.detail.")]))
    assert json.loads(made) == expected


def test_the_api_is_throttled_and_logs_no_credential(plain):
    (stage,) = (each["Properties"] for each in plain.of_type("AWS::ApiGatewayV2::Stage").values())

    assert stage["DefaultRouteSettings"] == {"ThrottlingRateLimit": 200, "ThrottlingBurstLimit": 400}
    assert json.loads(stage["AccessLogSettings"]["Format"])["path"] == "$context.path"
    assert "onb_" not in plain.path.read_text()


def test_alarms_match_the_engines_alerts_name_their_runbooks_and_tell_the_topic(full):
    alarms = [each["Properties"] for each in full.of_type("AWS::CloudWatch::Alarm").values()]

    own = [each for each in alarms if each.get("Namespace") == "Onbeat"]
    assert {each["MetricName"]: (each["ComparisonOperator"], each["Threshold"]) for each in own} == {
        "task.alert.failure_rate": ("GreaterThanThreshold", 0.05),
        "task.sla.consecutive_breaches": ("GreaterThanOrEqualToThreshold", 3),
        "task.alert.contention_rate": ("GreaterThanThreshold", 0.7),
        "task.backlog.age": ("GreaterThanThreshold", 300),
        "task.dead_letters": ("GreaterThanThreshold", 0),
        "task.scheduler.stopped_parts": ("GreaterThanThreshold", 0),
    }
    service = full["Sweep/Function"]["Environment"]["Variables"]["ONBEAT_SERVICE"]
    assert all(each["Dimensions"] == [{"Name": "service", "Value": service}] for each in own)
    assert all("docs/reference/runbooks.md" in as_text(each["AlarmDescription"]) for each in own)
    assert all(each["AlarmActions"] and "Runbook: " in as_text(each["AlarmDescription"]) for each in alarms)
    assert full["Monitoring/SilentTick"]["TreatMissingData"] == "breaching"
    assert full["Monitoring/StreamAge"]["MetricName"] == "IteratorAge"
    assert full["Monitoring/DeadLetters"]["Threshold"] == 0


@pytest.mark.parametrize(
    ("alarm", "metric", "functions"),
    [
        ("Throttles", "Throttles", FUNCTIONS[1:-2]),
        ("DroppedEvents", "AsyncEventsDropped", ("Preflight", "Executor", "JobRunner")),
    ],
)
def test_one_throttle_or_dropped_event_of_the_schedulers_functions_raises_an_alarm(full, alarm, metric, functions):
    for name in functions:
        settings = full[f"Monitoring/{name}{alarm}"]

        assert (settings["MetricName"], settings["Threshold"], settings["EvaluationPeriods"]) == (metric, 0, 1)
        assert settings["Dimensions"] == [{"Name": "FunctionName", "Value": {"Ref": full.id_of(f"{name}/Function")}}]


@pytest.mark.parametrize(
    ("sender", "group"),
    [("Gateway/Api/Stage", "Gateway/VendedAccessLogs"), ("Reconciliation", "VendedReconciliationLogs")],
)
def test_services_deliver_to_vended_log_groups_and_the_first_releases_groups_are_not_replaced(plain, sender, group):
    assert plain.id_of(group) in json.dumps(plain[sender])
    assert plain[group]["LogGroupName"].startswith("/aws/vendedlogs/onbeat/Onbeat-Scheduler/")
    assert plain.json["Resources"][plain.id_of(group)]["DeletionPolicy"] == "Delete"
    assert plain[group.replace("Vended", "")] == {"RetentionInDays": 30}


def test_eventbridge_may_use_the_queues_only_for_the_stacks_rules_and_the_key_only_for_its_account(plain, full):
    def conditions(policy):
        granted = [each for each in policy["Statement"] if "events.amazonaws.com" in json.dumps(each["Principal"])]
        return [each.get("Condition") for each in granted]

    for template in (plain, full):
        rules = template.of_type("AWS::Events::Rule")
        # It has a queue of its own, which test_canary.py covers.
        del rules[template.id_of("Canary/Rule")]
        for queue in ("Intake", "DeadLetters"):
            found = conditions(template[f"Messaging/{queue}/Policy"]["PolicyDocument"])
            assert sorted(as_text(each["ArnEquals"]["aws:SourceArn"]) for each in found) == sorted(
                f"<{name}>" for name in rules
            )
        for (target,) in (rule["Properties"]["Targets"] for rule in rules.values()):
            assert as_text(target["Arn"]) == f"<{template.id_of('Messaging/Intake')}>"
            assert as_text(target["DeadLetterConfig"]["Arn"]) == f"<{template.id_of('Messaging/DeadLetters')}>"
    (key,) = full.of_type("AWS::KMS::Key").values()
    own_account = {"StringEquals": {"aws:SourceAccount": {"Ref": "AWS::AccountId"}}}
    assert conditions(key["Properties"]["KeyPolicy"]) == [own_account]


def test_the_docs_name_an_endpoint_for_each_service_that_the_executor_calls(plain):
    names = {"events": "EventBridge"}
    called = {action.partition(":")[0] for each in plain.statements("Executor") for action in listed(each["Action"])}
    (row,) = [line for line in (ROOT / "docs/reference/aws.md").read_text().splitlines() if line.startswith("| `vpc`")]

    assert [each for each in called - {"logs"} if names.get(each, each).lower() not in row.lower()] == []


def test_the_docs_create_a_user_whose_address_can_recover_the_account(full):
    (recovery,) = full["SignIn/Pool"]["AccountRecoverySetting"]["RecoveryMechanisms"]
    command = (ROOT / "docs/reference/aws.md").read_text().partition("admin-create-user")[2].partition("\naws ")[0]

    assert recovery["Name"] == "verified_email"
    assert "Name=email_verified,Value=true" in command
