"""Every schedule in the input is imported, or is named as left out."""

import json
from pathlib import Path

import pytest

from onbeat.cli.files.documents import BadInput
from tests.cli.import_.imports import URL, imported


def cronjob(name="sweep", schedule="0 4 * * *", **container):
    pod = {"containers": [{"name": "main", "image": "shop/sweep:2", **container}]}
    spec = {"schedule": schedule, "jobTemplate": {"spec": {"template": {"spec": pod}}}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}


def of(document, **options):
    return imported(json.dumps(document, indent=1), **options)


def left_out(result):
    return [str(each) for each in result.findings.left_out]


SCHEDULE = {
    "Name": "sweep",
    "ScheduleExpression": "rate(1 day)",
    "Target": {"Arn": "arn:aws:sqs:eu-west-1:123456789012:q"},
}


@pytest.mark.parametrize(
    "wrapper",
    [
        {"kind": "Template", "objects": [{"kind": "Service"}, cronjob()]},
        {"kind": "List", "items": [{"kind": "Template", "objects": [cronjob()]}]},
        {"kind": "Policy", "spec": {"policy-templates": [{"objectDefinition": cronjob()}]}},
        {"replicas": 2, "extraObjects": [cronjob()]},
        [{"name": "deploy", "k8s": {"definition": cronjob()}}],
        {"results": {"schedules": [SCHEDULE]}},
        {"TemplateBody": {"Resources": {"S": {"Type": "AWS::Scheduler::Schedule", "Properties": SCHEDULE}}}},
    ],
)
def test_a_schedule_is_found_inside_a_wrapper(wrapper):
    result = of(wrapper)
    assert (result.task["name"], left_out(result)) == ("sweep", [])


def test_a_template_s_parameters_are_filled_in_and_the_shell_s_are_not():
    parameters = [{"name": "WHEN", "value": "5 4 * * *"}, {"name": "APP", "required": True}]
    objects = [cronjob("${APP}", "${WHEN}", args=["echo ${APP} ${HOME}"])]
    template = {"kind": "Template", "objects": objects, "parameters": parameters}
    assert "give --var APP=VALUE" in left_out(of(template))[0]
    result = of(template, variables={"APP": "shop"}, target_url=URL)
    assert (result.task["name"], result.task["trigger"]["cron"], left_out(result)) == ("shop", "5 4 * * *", [])
    assert result.task["params"]["args"] == ["echo shop ${HOME}"]


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"kind": "ConfigMap", "data": {"crontab": "# nightly\n0 2 * * * /job\n"}}, "this ConfigMap has a schedule"),
        ({"kind": "ConfigMap", "data": {"job.yaml": "kind: CronJob\n"}}, "this ConfigMap has a schedule"),
        (
            {"kind": "HelmRelease", "spec": {"values": {"backup": {"when": "@daily"}}}},
            "this HelmRelease has a schedule",
        ),
        (cronjob("b", "{{ .Values.schedule }}"), "helm template"),
        (cronjob("b", image="shop/sweep:${TAG}"), "a template with variables"),
        (cronjob("b", args=["--bucket", "{{ bucket }}"]), "a Jinja or Mustache template"),
        ({"Schedules": [], "NextToken": "abc"}, "one page of a longer list"),
        (
            {"Name": "r", "EventBusName": "default", "ScheduleExpression": "cron(0 3 * * ? *)"},
            "targets are not in this output",
        ),
    ],
)
def test_what_cannot_be_read_is_named(other, said):
    result = of([cronjob(args=["kubectl", "get", "pods", "--template", "{{.kind}}"]), other])
    assert (result.task["name"], [said in each for each in left_out(result)]) == ("sweep", [True])


def test_a_rule_with_its_targets_is_a_task_for_each():
    targets = [
        {"Id": "f", "Arn": "arn:aws:lambda:eu-west-1:123456789012:function:f"},
        {"Id": "q", "Arn": SCHEDULE["Target"]["Arn"], "InputPath": "$.time"},
    ]
    first, second = of(
        {"Name": "r", "ScheduleExpression": "rate(1 day)", "State": "DISABLED", "Targets": targets}
    ).tasks
    assert (first["name"], first["paused"], first["target"]["input"]["source"]) == ("r.f", True, "aws.events")
    assert (second["name"], second["target"]["input"]) == ("r.q", {"$": "slot"})


MANIFEST = """\
kind: CronJob
metadata: {name: NAME}
spec:
  schedule: "0 4 * * *"
  jobTemplate: {spec: {template: {spec: {containers: [{image: a}]}}}}
"""


def test_a_repeated_field_is_warned_of_unless_it_hides_a_schedule():
    result = imported(MANIFEST + "  suspend: true\n  suspend: false\n")
    assert ("paused" in result.task, result.warned(6, "is given again on line 7"), left_out(result)) == (
        False,
        True,
        [],
    )
    joined = imported(MANIFEST.replace("NAME", "first") + MANIFEST.replace("NAME", "second"))
    assert (joined.task["name"], left_out(joined)) == (
        "second",
        ["file:3: spec: is given again on line 8, and only the last counts"],
    )


def test_one_bad_document_or_file_does_not_stop_the_others_and_fails_strict(offline):
    Path("jobs.yaml").write_text(f"kind: [\n---\n{MANIFEST}")
    Path("latin.cron").write_bytes("@daily /café".encode("latin-1"))
    Path("main.tf").write_text('resource "aws_scheduler_schedule" "a" {}')
    files = ("latin.cron", "jobs.yaml", "absent.yaml", "main.tf")
    done = offline("import", *files)
    assert ("name: NAME" in done.out, "From jobs.yaml:3" in done.out, done.err.count("not imported")) == (True, True, 4)
    assert offline("import", *files, "--strict", code=1).out == ""


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("@daily /first\n5 2 * * * <%= account %> /srv/sweep", "file:2: <%= account %> shows that this is an ERB"),
        ("5 2 * * * {{ app_dir }}/sweep", "a Jinja or Mustache template"),
        ("{% if nightly %}\n5 2 * * * /sweep\n{% endif %}", "a Jinja template"),
        ("5 2 * * * root @bindir@/sweep", "an Autoconf or CMake template"),
        ("5 2 * * * __APP_DIR__/sweep", "a template with placeholders"),
        ("5 2 * * * !!(*= $user *)!! /sweep", "a Perl template"),
        ("{{- if .Values.on }}\n" + MANIFEST + "{{- end }}\n---\n" + MANIFEST, "a Helm template"),
        ('#@ load("@ytt:data", "data")\n' + MANIFEST, "a ytt template"),
        ('resource "aws_cloudwatch_event_rule" "a" {\n  schedule_expression = "rate(1 day)"\n}', "this is Terraform"),
        (
            "[Unit]\nDescription=Sweep\n[Timer]\nOnCalendar=daily",
            "a systemd unit, which cannot be imported. Write a task",
        ),
        ('<?xml version="1.0"?>\n<plist version="1.0"></plist>', "a launchd job"),
        ("SHELL=/bin/sh\n1\t5\tcron.daily\trun-parts --report /etc/cron.daily", "an anacrontab"),
        ("on:\n  schedule:\n    - cron: '5 2 * * *'\njobs: {}", "a GitHub Actions workflow"),
        ("from airflow import DAG", "an Airflow DAG"),
        ("every 1.day, at: '4:30 am' do\n  rake 'sweep'\nend", "Import the crontab that `whenever` prints"),
        ('{"crons": [{"path": "/sweep", "schedule": "5 2 * * *"}]}', "Vercel's"),
    ],
)
def test_a_template_or_another_scheduler_s_file_is_refused_as_what_it_is(text, said):
    with pytest.raises(BadInput) as refused:
        imported(text)
    assert said in str(refused.value.located[0])


@pytest.mark.parametrize(
    "command",
    [
        "docker ps --format '{{.Names}}' | mail ops@example.com",
        "awk '{ if ($1) { print } }' /var/log/a > ${HOME}/b",
        "airflow db clean",
        "mon --check",
        "php -r 'echo __DIR__;'",
    ],
)
def test_a_command_that_only_looks_like_one_is_imported(command):
    assert imported(f"# {{{{ managed }}}}\n5 2 * * * {command}").task["target"]["command"] == command


@pytest.mark.parametrize(
    ("line", "format", "cron"),
    [
        ("*/15 * * * * * * /poll 100%", None, "*/15 * * * * *"),
        ("0 30 9 * * MON-FRI 2090 /poll 100%", None, "0 30 9 * * MON-FRI 2090"),
        ("30 9 * * * 2090 /poll 100%", None, "0 30 9 * * * 2090"),
        ("10 30 9 * * MON /poll 100%", None, "10 30 9 * * MON"),
        ("0 5 * * * * /poll 100%", "seconds-crontab", "0 5 * * * *"),
        ("0 5 * * * * /poll 100%", "supercronic", "0 0 5 * * *"),
    ],
)
def test_a_crontab_with_seconds_or_years_is_read(line, format, cron):
    task = imported(line, format=format).task
    assert (task["trigger"]["cron"], task["trigger"]["dialect"], task["target"]["command"]) == (
        cron,
        "seconds",
        "/poll 100%",
    )


def test_six_fields_that_could_mean_either_are_not_guessed_at():
    assert "give --format seconds-crontab" in left_out(imported("0 5 * * * * /poll"))[0]


@pytest.mark.parametrize(
    ("rest", "user"), [("node /usr/bin/node /srv/a.js", "node"), ("php /srv/a.sh", "php"), ("node /srv/a.js", None)]
)
def test_a_user_may_have_a_language_s_name(rest, user):
    assert [task["labels"]["user"] for task in imported(f"5 2 * * * {rest}", "cron.d/app").tasks] == [user] * bool(user)
