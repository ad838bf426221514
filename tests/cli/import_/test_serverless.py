import pytest

from onbeat.cli.commands.import_.tags import parse_with_tags
from onbeat.cli.files.documents import BadInput
from tests.cli.import_.imports import URL, imported, sample


def service(event, more="", source="serverless.yml", **options):
    """The event is on line 5."""
    return imported(f"service: shop\nfunctions:\n  job:\n    events:\n      - {event}\n{more}", source, **options)


def test_a_services_schedules_keep_their_behaviour():
    result = sample("serverless.yml", stage="prod", account="123456789012")
    digest, sweep = result.tasks
    assert digest.pop("name").startswith("shop-prod-digest-")
    assert digest == {
        "trigger": {"cron": "cron(0 7 * * ? *)", "timezone": "Europe/Dublin", "on_gap": "skip"},
        "target": {
            "lambda": "arn:aws:lambda:eu-west-1:123456789012:function:shop-prod-digest",
            "input": {"title": "Résumé for prod"},
        },
        "timeout": "2m",
        "overlap": "allow",
        "misfire": "all",
        "retry": {"max_attempts": 3, "backoff": "1m", "max_backoff": "150s"},
        "labels": {"imported-from": "serverless", "service": "shop"},
    }
    assert (sweep["trigger"], sweep["timeout"], sweep["retry"]) == ({"every": "10m"}, "30s", {"max_attempts": 1})
    assert sweep["target"]["input"]["source"] == "aws.events"
    assert [warning.split(": ")[0] for warning in result.warnings] == ["serverless.yml:38"]


def test_without_an_account_nothing_runs_the_function():
    result = sample("serverless.yml")
    assert result.tasks[0]["paused"] is True
    assert result.warned(28, "give --account")
    assert sample("serverless.yml", target_url=URL).tasks[1]["params"] == {"function": "shop-dev-sweep"}


def test_each_rate_is_a_task_and_adding_one_renames_none():
    tasks = service("schedule: {rate: [rate(1 hour), rate(1 day)]}").tasks
    assert [task["trigger"] for task in tasks] == [{"every": "1h"}, {"every": "1d"}]
    assert tasks[1]["name"] == service("schedule: rate(1 day)").task["name"] != tasks[0]["name"]
    assert service("eventBridge: {schedule: rate(1 day), name: own}").task["name"] == "own"


@pytest.mark.parametrize(
    ("written", "more", "options", "every"),
    [
        ("${self:custom.rate}", "custom: {rate: rate(2 hours)}", {}, "2h"),
        ("rate(${self:custom.n.1} hours)", "custom: {n: [1, 3]}", {}, "3h"),
        ("${self:custom.all}", "custom: {all: {rate: rate(4 hours)}}", {}, "4h"),
        ("${opt:rate, self:custom.none, 'rate(5 hours)'}", "", {}, "5h"),
        ("${env:RATE, ${self:custom.rate}}", "custom: {rate: rate(6 hours)}", {}, "6h"),
        ("${opt:x, ${self:custom.${sls:stage}.rate}}", "custom: {dev: {rate: rate(1 day)}}", {}, "1d"),
        ("${env:RATE, 'rate(1 hour)'}", "", {"variables": {"env:RATE": "rate(7 hours)"}}, "7h"),
        ("rate(${param:n} hours)", "params: {default: {n: 1}, qa: {n: 8}}", {"stage": "qa"}, "8h"),
        ("rate(${param:n} hours)", "stages: {default: {params: {n: 9}}}", {}, "9h"),
    ],
)
def test_variables_are_filled_in(written, more, options, every):
    assert service(f"schedule: {written}", more, **options).task["trigger"] == {"every": every}


def test_the_importers_own_environment_is_not_read(monkeypatch):
    monkeypatch.setenv("RATE", "rate(9 hours)")
    result = service("schedule: ${env:RATE, 'rate(1 hour)'}")
    assert result.task["trigger"] == {"every": "1h"}
    assert result.warned(5, "its fallback is used; set it with --var env:RATE=VALUE")


def test_functions_in_another_file_are_named_by_that_file(tmp_path):
    (tmp_path / "jobs.yml").write_text("job:\n  role: !Ref Role\n  events:\n    - schedule: rate(1 day)\n")
    result = imported("service: shop\nfunctions:\n  - ${file(./jobs.yml)}\n", str(tmp_path / "serverless.yml"))
    assert result.task["trigger"] == {"every": "1d"}
    assert f"# From {tmp_path}/jobs.yml:4, function job of shop" in result.text


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("input: '{\"a\": 1}'", {"a": 1}),
        ("input: {body: '{\"a\": 1}'}", {"body": {"a": 1}}),
        ("inputPath: $.time", {"$": "slot"}),
        ("inputTransformer: {inputPathsMap: {t: $.time}, inputTemplate: '{\"at\": <t>}'}", {"at": {"$": "slot"}}),
    ],
)
def test_the_function_gets_the_input_that_it_got(given, sent):
    assert service(f"schedule: {{rate: rate(1 day), {given}}}").task["target"]["input"] == sent


def test_a_functions_settings_are_followed():
    more = "    name: own\n    timeout: 900\n    provisionedConcurrency: 1\n    reservedConcurrency: 2\n    onError: x"
    result = service("schedule: rate(1 day)", more, region="cn-north-1", account="123456789012")
    assert result.task["target"]["lambda"] == "arn:aws-cn:lambda:cn-north-1:123456789012:function:own:provisioned"
    assert (result.task["timeout"], result.task["max_concurrency"]) == ("14m", 2)
    assert result.warned(5, "could run for 15m10s")
    assert result.warned(10, "onError")


DOUBLING = "custom:\n  a0: x\n" + "".join(
    f"  a{n + 1}: ${{self:custom.a{n}}}${{self:custom.a{n}}}\n" for n in range(25)
)


@pytest.mark.parametrize(
    ("event", "more", "line", "cause"),
    [
        ("schedule: ${ssm:/rate}", "", 5, "--var ssm:/rate=VALUE"),
        ("schedule: ${file(./rate.js):rate}", "", 5, "is not known here"),
        ("schedule: ${self:custom.a", "", 5, "no closing brace"),
        ("schedule: ${self:custom.a}", "custom:\n  a: ${self:custom.a}", 7, "in a loop"),
        ("schedule: ${self:custom.a25}", DOUBLING, None, "grow too large"),
        ("schedule: {rate: !Ref Rate}", "", 5, "comes from CloudFormation"),
        ("schedule: !Ref Rate", "", 5, "rate: is missing"),
        ("schedule:rate(1 day)", "", 5, "must be an object"),
        ("schedule:", "        rate: rate(1 day)", 5, "schedule: is missing"),
        ("evSchedule: {rate: rate(1 day)}", "", 5, "a plugin's event"),
        ("schedule: rate(1 day)", "provider: {name: google}", 6, "is not aws"),
        ("http: GET /", "resources:\n  Resources:\n    R: {Properties: {ScheduleExpression: !Ref X}}", 8, "resources"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_schedule_that_cannot_be_read_is_named(event, more, line, cause):
    result = service(event, more)
    (fault,) = result.findings.left_out
    assert (result.tasks, line or fault.line) == ([], fault.line)
    assert cause in str(fault)


def test_tags_are_read_as_functions_and_move_no_line():
    text = (
        "é😀: &x [!Ref a, b]\nc: !Sub |\n  one\n  two\nd:\n  !If\n  - k: !GetAtt e.f # note\n  - *x\n\ng: hi !there\n"
    )
    (document,) = parse_with_tags(text, "file")
    assert document.value == {
        "é😀": [{"Ref": "a"}, "b"],
        "c": {"Fn::Sub": "one\ntwo\n"},
        "d": {"Fn::If": [{"k": {"Fn::GetAtt": "e.f"}}, [{"Ref": "a"}, "b"]]},
        "g": "hi !there",
    }
    assert [document.line_of(name) for name in "cdg"] == [2, 5, 10]


def test_a_fault_within_a_tagged_value_is_not_blamed_on_the_tag():
    with pytest.raises(BadInput) as refused:
        parse_with_tags("a: !Join\n  - b\n\t- c\n", "file")
    assert str(refused.value.located[0]).startswith("file:3: is indented with a tab")


RULE = "Nightly:\n  Type: AWS::Events::Rule\n  Properties: {ScheduleExpression: rate(1 day)}\n"


@pytest.mark.parametrize(
    "more",
    [
        "resources:\n  Resources: ${file(rules.yml)}",
        "resources:\n  Resources:\n    Nightly: ${file(rules.yml):Nightly}",
        "resources:\n  - ${file(alarms.js)}\n  - ${file(rules.yml)}",
        "fargate: {tasks: {sync: {schedule: rate(1 hour)}}}",
        "custom: {warmup: {default: {events: [{schedule: rate(5 minutes)}]}}}",
    ],
)
def test_a_schedule_elsewhere_is_named_wherever_it_is_kept(tmp_path, more):
    (tmp_path / "rules.yml").write_text(RULE)
    result = service("schedule: rate(1 day)", more, str(tmp_path / "serverless.yml"))
    assert ["is not read" in each.message for each in result.findings.left_out] == [True]


def test_a_file_that_includes_itself_is_not_searched_for_ever(tmp_path):
    (tmp_path / "loop.yml").write_text("a: ${file(loop.yml)}\nb: ${file(loop.yml)}")
    assert service("schedule: rate(1 day)", "resources: ${file(loop.yml)}", str(tmp_path / "serverless.yml")).tasks


def test_the_providers_stage_is_what_the_file_says():
    event = "schedule: {rate: rate(1 day), input: {a: '${self:provider.stage}', b: '${sls:stage}'}}"
    assert service(event, "provider: {stage: dev}", stage="prod").task["target"]["input"] == {"a": "dev", "b": "prod"}


def test_the_schedulers_placeholders_carry_over():
    task = service("schedule: {method: scheduler, rate: rate(1 day), input: {at: <aws.scheduler.scheduled-time>}}").task
    assert task["target"]["input"] == {"at": {"$": "slot"}}


def test_a_functions_condition_is_warned_of():
    assert service("schedule: rate(1 day)", "    condition: IsProd").warned(6, "is not evaluated")
