"""Which webhook gets which alert, and in what form."""

from dataclasses import replace

import pytest

from onbeat.api.app import Api
from tests.engine import acts
from tests.engine.monitoring.watched import ONCE
from tests.support.pagerduty import ROUTING_KEY, faults_of
from tests.support.world import FAIL, HANG, SUCCEED

PAGER = {"url": None, "format": "pagerduty", "routing_key": {"secret": "pager"}}
CRITICAL = {"detail": {"labels": {"tier": ["critical"]}}}


@pytest.fixture(autouse=True)
def able_to_mail(world):
    world.engine = replace(world.engine, settings=replace(world.engine.settings, mail=True))
    world.api = Api(world.engine)
    world.engine.secrets.put("default", "pager", ROUTING_KEY + "\n")


def fail(world, name="billing", tier="critical", error=FAIL):
    acts.start(world, name, error, SUCCEED, retry=ONCE, labels={"tier": tier}, on_failure={"alert_after": 1})


def test_match_narrows_events_and_works_for_a_runs_events_too(world, watched):
    hook = watched.webhook(match=CRITICAL)
    fail(world, "billing")
    fail(world, "cleanup", "low")
    sent = [(call.payload["detail-type"], call.payload["detail"]["task"]) for call in watched.sent(hook)]
    assert sorted(sent) == [("alert.fired", "billing"), ("task.execution.failed", "billing")]


def test_a_trigger_that_is_retried_after_its_resolve_leaves_no_incident_open(world, watched):
    hook = watched.webhook(**PAGER)
    world.targets.behave(hook["task"], FAIL, SUCCEED)
    fail(world, error=replace(FAIL, error="x" * 999))
    # Two runs that end in one millisecond are in no particular order.
    world.freeze("1ms")
    acts.trigger(world, "billing")
    world.run_for("1m")
    sent = watched.sent(hook)
    assert [call.payload["event_action"] for call in sent] == ["trigger", "resolve", "resolve"]
    assert (len({call.payload["dedup_key"] for call in sent}), [list(faults_of(call.payload)) for call in sent]) == (
        1,
        [[]] * 3,
    )
    assert sent[0].target.url == "https://events.pagerduty.com/v2/enqueue"


def test_a_resolve_waits_for_its_trigger_and_other_alerts_do_not(world, watched):
    hook = watched.webhook(**PAGER)
    world.targets.behave(hook["task"], HANG, SUCCEED)
    fail(world)
    acts.trigger(world, "billing")
    fail(world, "other")
    assert [call.payload["payload"]["component"] for call in watched.sent(hook)] == ["billing", "other"]


def test_the_routing_key_is_never_shown(world, watched):
    hook = watched.webhook(**PAGER)
    world.targets.behave(hook["task"], replace(FAIL, status=400, error=f"HTTP 400: Invalid routing key {ROUTING_KEY}"))
    fail(world)
    world.run_for("1m")
    everything = "".join(world.request("GET", path).text for path in ("/runs", "/alerts", "/webhooks", "/audit"))
    assert ("Invalid routing key" in everything, ROUTING_KEY in everything) == (True, False)


def test_a_mail_has_one_line_for_a_subject_and_its_links(world, watched):
    hook = watched.webhook(url="MAILTO:a@example.com,%20b@example.com", events=["alert.*"])
    fail(world, error=replace(FAIL, error="HTTP 503\nBcc: x@example.org"))
    (call,) = watched.sent(hook)
    assert (hook["format"], call.target.to) == ("mail", ("a@example.com", "b@example.com"))
    assert (
        call.payload["subject"] == "[default] Alert task_failing: Task billing has failed or been missed once: HTTP 503"
    )
    assert "Console: http://onbeat.test/#/tasks/billing?tenant=default" in call.payload["text"]


def test_an_address_must_be_allowed_when_it_is_added_and_when_it_is_mailed(world, watched):
    world.tenant("default", allowed_targets=("mailto:*@example.com", "https://*"))
    hook = watched.webhook(url="mailto:OnCall@Example.com")
    for url in ("mailto:a@example.com,b@example.org", "mailto:a@example.com.example.org"):
        assert "allowed_targets" in world.request("POST", "/webhooks", {"url": url}).json["detail"]
    world.tenant("default", allowed_targets=("https://*",))
    fail(world)
    assert (watched.sent(hook), watched.states("webhook_failing")) == ([], ["open"])


@pytest.mark.parametrize("dead", [PAGER, {"url": "mailto:a@example.com"}])
def test_a_dead_pager_or_mail_server_raises_an_alert_that_the_others_carry(world, watched, dead):
    broken, sound = watched.webhook(**dead), watched.webhook(events=["alert.*"])
    world.targets.behave(broken["task"], HANG)
    fail(world)
    assert len(watched.sent(sound)) == 1
    world.run_for("10m")
    assert [call.payload["detail"]["kind"] for call in watched.sent(sound)] == ["task_failing", "webhook_failing"]
    assert [hook["id"] for hook in world.request("GET", "/webhooks").json["items"] if hook["failing"]] == [broken["id"]]
    world.targets.behave(broken["task"], SUCCEED)
    world.run_for("30m")
    assert watched.states("webhook_failing") == ["resolved"]


def test_a_test_has_one_attempt_and_alarms_nobody(world, watched, monkeypatch):
    monkeypatch.setattr(world.clock, "sleep", lambda seconds: world.run_for(f"{round(seconds * 1000)}ms"))
    hook, other = watched.webhook(match=CRITICAL), watched.webhook()
    world.targets.behave(hook["task"], FAIL, SUCCEED)
    failed, passed = (world.request("POST", f"/webhooks/{hook['id']}/test").json for _ in "12")
    watched.run_for("2m")
    assert [(each["ok"], each["status"], each["error"]) for each in (failed, passed)] == [
        (False, 503, "HTTP 503"),
        (True, 200, None),
    ]
    assert ([call.payload["detail"]["kind"] for call in watched.sent(hook)], watched.sent(other)) == (["test"] * 2, [])
    assert (
        world.request("GET", "/alerts").json["items"]
        == world.request("GET", "/runs", state="failed").json["items"]
        == []
    )


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"match": {"detail": {"labels": {"tier": "critical"}}}}, "match.detail.labels.tier"),
        ({"match": {}}, "match"),
        ({"match": {"$or": [{"detail-type": ["a"]}, {"source": ["b"]}]}}, "match"),
        ({"url": None}, "url"),
        ({"url": "mailto:"}, "url"),
        ({"url": "mailto:nobody"}, "url"),
        ({"url": "mailto:a@example.com?bcc=b@example.org"}, "url"),
        ({"url": "mailto:a@example.com%0ABcc:b@example.org"}, "url"),
        ({"url": "mailto:b%25example.org@example.com"}, "url"),
        ({"url": "mailto:a@example.com", "format": "slack"}, "format"),
        ({"format": "mail"}, "format"),
        ({"format": "pagerduty"}, "routing_key"),
        ({"routing_key": {"secret": "pager"}}, "routing_key"),
        (PAGER | {"routing_key": ROUTING_KEY}, "routing_key"),
        (PAGER | {"events": ["task.*"]}, "events"),
    ],
)
def test_a_bad_pattern_address_or_key_is_refused_by_field(world, body, field):
    reply = world.request("POST", "/webhooks", {"url": "https://hooks.example/"} | body)
    assert (reply.status, reply.json["errors"][0]["field"]) == (422, field)
    assert (ROUTING_KEY in reply.text, world.request("GET", "/webhooks").json["items"]) == (False, [])


def test_secrets_say_who_uses_them_and_deleting_one_in_use_warns(world, watched):
    hook = watched.webhook(**PAGER)
    target = {
        "url": "https://a.example/",
        "headers": {"X-Key": {"secret": "pager"}},
        "input": {"a": {"$secret": "absent"}},
    }
    assert (
        "absent does not exist" in world.request("POST", "/tasks", {"name": "a", "target": target}).json["warnings"][0]
    )
    uses = [
        (each["name"], each["exists"], each["used_by"]) for each in world.request("GET", "/secret-usage").json["items"]
    ]
    assert uses == [("absent", False, ["a"]), ("pager", True, [hook["task"], "a"])]
    assert world.request("DELETE", "/secrets/pager").headers["Onbeat-Warning"].endswith(f"{hook['task']}, a.")
