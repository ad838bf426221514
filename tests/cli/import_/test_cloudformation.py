import json

import pytest

from tests.cli.import_.imports import imported, sample

WHERE = {"region": "eu-north-1", "account": "123456789012"}
IN = "eu-north-1:123456789012"


def by_name(result):
    return {task["name"]: task for task in result.tasks}


def test_sam_events_rules_and_schedules_become_tasks():
    result = sample("template.yaml", **WHERE)
    tasks = by_name(result)
    assert (list(tasks), result.findings.left_out) == (["Sweep-Nightly", "Sweep-Morning", "Poll", "invoices-prod"], [])
    nightly, morning, poll, invoices = tasks.values()
    assert nightly["target"] == {"lambda": f"arn:aws:lambda:{IN}:function:sweep-prod:live", "input": {"deep": True}}
    assert (nightly["trigger"]["cron"], nightly["timeout"], "paused" in nightly) == ("cron(0 3 * * ? *)", "60s", False)
    assert (morning["trigger"]["timezone"], morning["target"]["input"]["source"]) == ("Europe/Oslo", "aws.scheduler")
    assert (poll["trigger"], poll["target"]["queue"]) == ({"every": "5m"}, f"arn:aws:sqs:{IN}:replace-me-Work")
    assert result.warned(39, "give --var Work=VALUE")
    assert (invoices["target"]["state_machine"], invoices["jitter"]) == (
        f"arn:aws:states:{IN}:stateMachine:invoices",
        "15m",
    )


def test_parameters_and_names_come_from_var():
    result = sample("template.yaml", variables={"Stage": "test", "Hour": "7", "Work": "work-8F2"}, **WHERE)
    tasks = by_name(result)
    assert (tasks["Sweep-Nightly"]["trigger"]["cron"], tasks["Sweep-Nightly"]["paused"]) == ("cron(0 7 * * ? *)", True)
    assert (tasks["Poll"]["trigger"], tasks["Poll"]["target"]["queue"]) == (
        {"every": "1d"},
        f"arn:aws:sqs:{IN}:work-8F2",
    )
    assert ["its condition IsProd is false" in str(each) for each in result.findings.left_out] == [True]


def rule(expression, **more):
    properties = {"ScheduleExpression": expression, "Targets": [{"Arn": f"arn:aws:sqs:{IN}:q"}]}
    return {"Type": "AWS::Events::Rule", "Properties": properties, **more}


@pytest.mark.parametrize(
    ("resource", "said"),
    [
        (rule({"Ref": "Given"}), "give --var Given=VALUE"),
        (rule({"Ref": "Stored"}), "give --var Stored=VALUE"),
        (rule({"Fn::ImportValue": "shared-rate"}), "give --var shared-rate=VALUE"),
        (rule("rate(1 day)", Condition="Undecided"), "give --var Given=VALUE"),
        (rule("rate(1 day)", Condition="Circle"), "in a circle"),
        (rule("rate(1 day)", Condition="Absent"), "is not one of the template's conditions"),
        ({"Type": "AWS::Events::Rule", "Properties": {"ScheduleExpression": "rate(1 day)"}}, "it has no target"),
        (
            {"Type": "AWS::Glue::Trigger", "Properties": {"Schedule": "cron(0 3 * * ? *)"}},
            "this AWS::Glue::Trigger has a schedule",
        ),
        (["Name", ["a"], {"R${Name}": rule("rate(1 day)")}], "this Fn::ForEach has a schedule"),
    ],
)
def test_a_schedule_that_cannot_be_worked_out_is_named_and_the_rest_are_imported(resource, said):
    template = {
        "Parameters": {
            "Given": {"Type": "String"},
            "Stored": {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/a"},
        },
        "Conditions": {
            "Undecided": {"Fn::Equals": [{"Ref": "Given"}, "a"]},
            "Circle": {"Fn::Not": [{"Condition": "Circle"}]},
        },
        "Resources": {"Bad": resource, "Good": rule("rate(1 day)")},
    }
    result = imported(json.dumps(template))
    assert (result.task["name"], [said in str(each) for each in result.findings.left_out]) == ("Good", [True])
