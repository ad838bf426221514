"""A request's templates, secrets and credentials, from registration to the call and its preview."""

import json

import pytest

from onbeat.engine.background import sweep
from onbeat.model.run import handle_through
from onbeat.ports.targets import Outcome
from tests.engine.acts import fresh, start, trigger

URL, ROLE = "https://api.example/v1", "arn:aws:iam::123456789012:role/reports"
OAUTH = {"token_url": "https://id.example/token", "client_id": "onbeat", "client_secret": {"secret": "idp"}}
FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:a"
FULL = {
    "url": URL,
    "path": "/reports/{as_of:%Y-%m-%d}/{params.region}",
    "query": {"since": "{as_of-1d:%Y-%m-%d}", "sig": {"secret": "partner"}},
    "encoding": "form",
    "input": {"title": {"$format": "Report for {as_of:%d %B}"}, "token": {"$secret": "partner"}},
    "auth": {"oauth2": OAUTH},
}


@pytest.fixture(autouse=True)
def secrets(world):
    world.engine.secrets.put("default", "partner", "partner-value\n")
    world.engine.secrets.put("default", "idp", "idp-value")


def register(world, target, tenant="default", **fields):
    return world.request("POST", "/tasks", {"name": "a", "target": target, **fields}, headers={"Onbeat-Tenant": tenant})


def test_a_slot_s_call_is_filled_in_the_trigger_s_zone_and_its_secrets_are_scrubbed(world):
    world.targets.behave("a", Outcome("succeeded", result="partner-value idp-value onbeat"))
    register(
        world, FULL, params={"region": "us/west"}, trigger={"cron": "1 16 * * *", "timezone": "America/Los_Angeles"}
    )
    world.run_for("2m")
    call = world.targets.of("a")[0].call
    assert call.url == f"{URL}/reports/2030-01-06/us%2Fwest?since=2030-01-05&sig=partner-value"
    assert call.payload == {"title": "Report for 06 January", "token": "partner-value"}
    assert (call.oauth.client_secret, "-value" in repr(call)) == ("idp-value", False)
    assert world.runs("a")[0].result == "[redacted] [redacted] onbeat"


@pytest.mark.parametrize(
    ("target", "field"),
    [
        ({"path": "/{asof}"}, "target.path"),
        ({"path": "/a?b=1"}, "target.path"),
        ({"path": "/%2e%2E/admin"}, "target.path"),
        ({"query": {"a": "{as_of:%Q}"}}, "target.query.a"),
        ({"query": {"a": ["b"]}}, "target.query.a"),
        ({"input": {"a": [{"$format": "{nothing}"}]}}, "target.input.a[0]"),
        ({"input": {"a": {"$format": 1}}}, "target.input.a"),
        ({"input": {"a": {"$secret": "_signing"}}}, "target.input.a"),
        ({"encoding": "xml"}, "target.encoding"),
        ({"encoding": "form", "input": [1]}, "target.input"),
        ({"auth": {}}, "target.auth"),
        ({"auth": {"oauth2": OAUTH, "basic": {"username": "a", "password": "b"}}}, "target.auth"),
        ({"auth": {"oauth2": OAUTH}, "headers": {"authorization": "a"}}, "target.auth"),
        ({"auth": {"oauth2": OAUTH | {"scopes": ["a b"]}}}, "target.auth.oauth2.scopes[0]"),
        ({"auth": {"oauth2": OAUTH | {"token_url": "http://10.0.0.1/"}}}, "target.auth.oauth2.token_url"),
        ({"auth": {"oauth2": OAUTH | {"token_url": "http://169.254.169.254/"}}}, "target.auth.oauth2.token_url"),
        ({"auth": {"basic": {"username": "a:b", "password": "c"}}}, "target.auth.basic.username"),
        ({"auth": {"sigv4": {"service": "lambda", "region": "us-east-1"}}}, "target.auth.sigv4.role_arn"),
        (
            {"auth": {"sigv4": {"role_arn": ROLE, "service": "lambda", "region": "us-east-1"}}},
            "target.auth.sigv4.role_arn",
        ),
        ({"url": None, "lambda": FUNCTION, "role_arn": ROLE}, "target.role_arn"),
        ({"url": None, "event": {"source": "a", "detail-type": "b"}, "role_arn": ROLE}, "target"),
        ({"url": None, "event": {"source": "a", "detail-type": "b"}, "input": {"$secret": "idp"}}, "target.input"),
        ({"url": "http://10.0.0.2/other", "path": "/{task}"}, "target.url"),
    ],
)
def test_what_could_never_be_sent_is_refused_by_its_field(world, target, field):
    world.tenant("acme", allowed_targets=[FUNCTION, "http://10.0.0.2/jobs/*"])
    reply = register(
        world, {name: value for name, value in ({"url": URL} | target).items() if value is not None}, "acme"
    )
    assert (reply.status, [error["field"] for error in reply.json["errors"]]) == (422, [field])


@pytest.mark.parametrize(
    ("target", "params", "error"),
    [
        (FULL, {}, "target.path: params.region has no value in this run"),
        (FULL, {"region": ".."}, "target.path: params.region makes the segment '..', which would lead elsewhere"),
        ({"url": URL, "input": {"a": {"$secret": "gone"}}}, {}, "target.input.a: the secret gone does not exist"),
    ],
)
def test_a_missing_value_fails_the_run_by_name_and_nothing_is_sent(world, target, params, error):
    register(world, target)
    run = trigger(world, "a", params)
    assert (run.state, run.attempt, run.error, world.targets.flights) == ("failed", 1, error, [])


def test_a_value_cannot_take_a_private_url_out_of_its_glob_even_on_a_lax_server(world):
    world.tenant("acme", allowed_targets=["http://10.0.0.2/jobs/*"])
    register(world, {"url": "http://10.0.0.2", "path": "/jobs/{params.a}"}, "acme")
    assert [trigger(world, "a", {"a": a}, tenant="acme").state for a in ("a/b", "../admin")] == ["succeeded", "failed"]


def test_what_only_looks_like_a_secret_or_a_template_is_sent_as_written_with_a_warning(world):
    written = {"a": {"secret": "partner"}, "b": {"secret": "no such"}, "c": {"$format": "json", "$top": 1}}
    (warning,) = register(world, {"url": URL, "input": written}).json["warnings"]
    assert warning.startswith("target.input.a is sent as it is written")
    assert warning.endswith('write {"$secret": "partner"}.')
    trigger(world, "a")
    assert world.targets.flights[0].call.payload == written


def test_a_schedule_whose_slots_lack_a_value_and_a_missing_secret_are_warned_of(world):
    world.engine.secrets.delete("default", "idp")
    assert register(world, FULL, trigger={"every": "1h"}).json["warnings"] == [
        "The secret idp does not exist yet. Runs fail until it is set.",
        "The task's slots have no value for {params.region}, so their runs will fail.",
    ]


def test_a_task_shows_the_names_of_its_secrets_hides_written_ones_and_can_be_sent_back(world):
    auth = {"basic": {"username": "ops", "password": "written-password"}}
    shown = register(world, FULL | {"auth": auth, "query": {"key": "written-key", "token": {"secret": "idp"}}}).json
    assert shown["target"]["input"] == FULL["input"]
    assert shown["target"]["query"] == {"key": "[redacted]", "token": {"secret": "idp"}}
    assert shown["target"]["auth"] == {"basic": {"username": "ops", "password": "[redacted]"}}
    assert world.request("POST", "/tasks", shown).json["revision"] == 1
    trigger(world, "a", {"region": "eu"})
    assert world.targets.flights[0].call.headers == {"Authorization": "Basic b3BzOndyaXR0ZW4tcGFzc3dvcmQ="}
    assert register(world, FULL).json["target"]["auth"]["oauth2"].items() >= OAUTH.items()


def test_a_preview_is_the_request_with_every_secret_redacted_and_it_starts_nothing(world):
    headers = {"X-Team": "a", "X-Api-Key": "written-key", "X-Other": {"secret": "idp"}}
    more = {"note": {"$format": "{params.password}"}, "pass": "written-pass"}
    register(world, FULL | {"headers": headers, "input": FULL["input"] | more}, params={"password": "written-password"})
    reply = world.request("POST", "/tasks/a/preview", {"params": {"region": "eu"}}, token=world.key("viewer"))
    call = reply.json
    assert (call["method"], call["to"]) == ("POST", f"{URL}/reports/2030-01-07/eu?since=2030-01-06&sig=[redacted]")
    assert call["body"] == "title=Report+for+07+January&token=[redacted]&note=[redacted]&pass=[redacted]"
    assert (
        call["headers"].items()
        >= {"X-Team": "a", "X-Other": "[redacted]", "Authorization": "Bearer [redacted]"}.items()
    )
    assert ("-value" in reply.text, "written-" in reply.text, world.runs()) == (False, False, [])


def test_a_viewer_cannot_draw_a_stored_secret_out_through_a_draft(world):
    target = {"url": URL, "input": {"name": "DB_PASSWORD", "value": "written-one"}}
    shown = register(world, target, params={"password": "written-two"}).json
    renamed = shown["target"] | {"input": shown["target"]["input"] | {"name": "harmless"}}
    reply = world.request("POST", "/tasks/dry-run", shown | {"target": renamed}, token=world.key("viewer"))
    assert (reply.status, "written-" in reply.text) == (422, False)
    shown["target"] |= {"path": "/{key}/{params.password}"}
    reply = world.request("POST", "/tasks/dry-run", shown | {"key": "params.password"}, token=world.key("viewer"))
    assert (reply.json["request"]["to"], "written-" in reply.text) == (f"{URL}/[redacted]/[redacted]", False)


def test_a_draft_s_preview_is_of_its_next_slot_and_names_what_it_lacks(world):
    draft = {"target": {"url": URL, "path": "/{slot:%H}/{event.id}"}, "trigger": {"cron": "0 9 * * *"}}
    call = world.request("POST", "/tasks/dry-run", draft).json["request"]
    assert (call["to"], call["missing"]) == (f"{URL}/09/%7Bevent.id%7D", ["event.id"])
    assert json.loads(call["body"])["as_of"] == "2030-01-07T09:00:00Z"


def test_the_event_that_ends_a_role_s_work_finds_its_run(world):
    handle = handle_through(ROLE, "default", arn := "arn:aws:states:us-east-1:123456789012:execution:etl:a")
    target = {"state_machine": "arn:aws:states:us-east-1:123456789012:stateMachine:etl", "role_arn": ROLE}
    run = start(world, "a", Outcome("accepted", handle=handle), target=target)
    world.targets.elsewhere[handle] = Outcome("succeeded")
    sweep.poll_handle(world.engine, arn)
    assert fresh(world, run).state == "succeeded"
