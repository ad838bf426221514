import pytest

from onbeat.engine.background.change_feed import publish
from onbeat.engine.tasks.webhooks import MAX_IN_PROGRESS
from onbeat.model.webhook import MAX_WEBHOOKS
from onbeat.ports.targets import Outcome
from tests.engine.monitoring.watched import ONCE, Watched
from tests.support.world import FAIL, HANG, SUCCEED

SLACK_PATH = "/services/T000/B000/aaaabbbbccccddddeeeeffff"


@pytest.fixture(autouse=True)
def _tasks(world):
    world.register("good", overlap="allow")
    world.register("bad", overlap="allow", retry=ONCE)
    world.targets.behave("bad", FAIL)


def test_a_webhook_is_sent_the_events_that_it_names_signed_with_its_own_secret(any_world):
    watched = Watched(any_world)
    any_world.register("worse", retry=ONCE)
    any_world.targets.behave("worse", FAIL)
    hook = watched.webhook(events=["*.failed", "alert.resolved"])
    watched.trigger("worse")
    (call,) = watched.sent(hook)
    (event,) = [event for event in any_world.events if event.detail_type == "task.execution.failed"]
    assert (call.payload, call.signing_keys) == (event.as_json(), (hook["secret"],))


def test_a_webhook_hears_no_other_tenant_no_posted_event_and_no_replay(world, watched):
    world.tenant("other")
    ours, theirs = watched.webhook(events=["*"]), watched.webhook(world.key("admin", "other"), events=["*"])
    assert world.request("POST", "/events", {"source": "app", "detail-type": "alert.fired", "detail": {}}).status == 202
    world.request("POST", "/tasks/good/trigger")
    changes = world.drain()
    for _ in range(2):
        publish(world.engine, changes)
        world.settle()
    assert sorted(call.payload["detail"]["state"] for call in watched.sent(ours)) == ["running", "succeeded", "waiting"]
    assert watched.sent(theirs) == []


def test_an_alert_gets_out_when_quotas_and_flags_stop_everything_else(world, watched):
    hook = watched.webhook(events=["alert.fired"])
    world.tenant("default", max_concurrent_runs=0, runs_per_minute=0, max_tasks=0)
    for flag in ("dispatch", "retries"):
        world.request("PUT", f"/flags/{flag}", {"enabled": False})
    world.targets.behave(hook["task"], FAIL, SUCCEED)
    watched.trigger("good", 3)
    world.run_for("90s")
    first, second = watched.sent(hook)
    assert (first.payload["detail"]["kind"], first.idempotency_key) == ("sla_breaches", second.idempotency_key)
    history = world.request("GET", "/runs", task=hook["task"]).json["items"]
    assert [(run["state"], run["attempt"]) for run in history] == [("succeeded", 2)]


def test_a_dead_webhook_has_few_calls_in_the_air_and_delays_no_other(world, watched):
    dead, alive = watched.webhook(events=["task.execution.failed"]), watched.webhook(events=["task.execution.failed"])
    world.targets.behave(dead["task"], HANG)
    watched.trigger("bad", 40)
    assert (len(watched.sent(dead)), len(watched.sent(alive))) == (MAX_IN_PROGRESS, 40)
    world.targets.behave(dead["task"], SUCCEED)
    world.run_for("30s")
    assert world.states(dead["task"]) == ["succeeded"] * 40


def test_failed_and_queued_deliveries_raise_only_their_webhooks_alert_and_count_in_no_rate(world, watched):
    refusing, hanging = watched.webhook(events=["*"]), watched.webhook(events=["*"])
    world.targets.behave(refusing["task"], Outcome("failed", error="a private address", retryable=False))
    world.targets.behave(hanging["task"], HANG)
    watched.trigger("good", 7)
    assert "waiting" in world.states(hanging["task"])
    assert world.request("DELETE", f"/webhooks/{refusing['id']}").status == 204
    watched.run_for("7m")
    assert world.states(refusing["task"]) == ["failed"] * 22
    assert "retrying" in world.states(hanging["task"])
    assert {alert["kind"] for alert in world.request("GET", "/alerts").json["items"]} == {"webhook_failing"}
    assert {event.detail["task"] for event in world.events} == {"good", None}
    assert world.request("GET", "/reports/sla").json["totals"]["runs"] == 7


def test_slack_gets_text_in_which_an_error_can_mention_nobody(world, watched):
    hook = watched.webhook(format="slack", events=["task.execution.failed", "alert.fired"])
    world.targets.behave("bad", Outcome("failed", error="<!channel> & <https://evil.example|docs>"))
    watched.trigger("bad")
    watched.run_for("15s")
    failure, alert = (call.payload for call in watched.sent(hook))
    assert failure["text"].endswith("&lt;!channel&gt; &amp; &lt;https://evil.example|docs&gt;")
    assert failure["mrkdwn"] is False
    assert alert["text"].splitlines() == [
        "[default] Alert dead_letters: 1 run is on the dead-letter list",
        "Runbook: http://onbeat.test/runbooks/dead_letters",
    ]


def test_neither_the_secret_nor_a_slack_url_is_shown_again(world, watched):
    body, once = {"url": f"https://hooks.example{SLACK_PATH}", "format": "slack"}, {"Idempotency-Key": "k"}
    hook = world.request("POST", "/webhooks", body, headers=once).json
    assert world.request("POST", "/webhooks", body, headers=once).json == hook | {"secret": None}
    world.targets.behave(hook["task"], Outcome("failed", error=f"Cannot POST {SLACK_PATH}", retryable=False))
    watched.trigger("bad")
    assert watched.sent(hook)[0].target.url == body["url"]
    assert world.runs(hook["task"])[0].error == "Cannot POST [redacted]"
    for path in ("/webhooks", "/audit", "/runs", "/tasks", "/secrets"):
        reply = world.request("GET", path)
        assert reply.status == 200
        assert "aaaabbbb" not in reply.text
        assert hook["secret"] not in reply.text


def test_deleting_a_webhook_cancels_its_deliveries_and_is_audited(world, watched):
    hook = watched.webhook(events=["task.execution.failed"])
    world.targets.behave(hook["task"], FAIL)
    watched.trigger("bad", 20)
    assert [world.request("DELETE", f"/webhooks/{hook['id']}").status for _ in range(2)] == [204, 404]
    watched.trigger("bad")
    world.run_for("1m")
    assert (world.states(hook["task"]), len(watched.sent(hook))) == (["cancelled"] * 20, 20)
    assert world.engine.secrets.names("default") == ["_signing"]
    audited = world.request("GET", "/audit", subject=hook["id"]).json["items"]
    assert [entry["action"] for entry in audited] == ["webhook.delete", "webhook.create"]


def test_only_the_tenants_admins_see_or_change_webhooks(world, watched):
    hook, operator = watched.webhook(), world.key("operator")
    world.tenant("other")
    for method, path in (("GET", "/webhooks"), ("POST", "/webhooks"), ("DELETE", f"/webhooks/{hook['id']}")):
        assert world.request(method, path, token=operator).status == 403
    assert world.request("DELETE", f"/webhooks/{hook['id']}", token=world.key("admin", "other")).status == 404


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"url": "ftp://hooks.example/"}, "url"),
        ({"url": "http://127.0.0.1:9/in"}, "url"),
        ({"events": []}, "events"),
        ({"events": "alert.*"}, "events"),
        ({"events": ["alert.*", "task.**"]}, "events[1]"),
        ({"events": ["*a*b*c*d*e*"]}, "events[0]"),
        ({"events": [f"e{n}" for n in range(21)]}, "events"),
        ({"format": "xml"}, "format"),
    ],
)
def test_a_bad_webhook_is_refused_by_field_and_leaves_nothing(world, fields, field):
    world.tenant("other")
    token = world.key("admin", "other")
    reply = world.request("POST", "/webhooks", {"url": "https://hooks.example/in", **fields}, token=token)
    assert (reply.status, reply.json["errors"][0]["field"]) == (422, field)
    assert world.request("GET", "/webhooks", token=token).json["items"] == []
    assert world.engine.secrets.names("other") == ["_signing"]


def test_the_largest_list_of_globs_is_accepted_with_a_warning_for_each_stranger(watched):
    globs = [f"*{n:02}*a*b*{'c' * 119}*" for n in range(19)]
    assert len(watched.webhook(events=[*globs, "alert.*"])["warnings"]) == 19


def test_a_url_that_is_no_longer_allowed_is_not_called(world, watched):
    hook = watched.webhook(url="http://127.0.0.1:9/in")
    world.tenant("default", allowed_targets=())
    watched.trigger("bad")
    assert (watched.sent(hook), set(world.states(hook["task"]))) == ([], {"failed"})


def test_the_limit_is_stated(world, watched):
    made = {watched.webhook()["id"] for _ in range(MAX_WEBHOOKS)}
    reply = world.request("POST", "/webhooks", {"url": "https://hooks.example/in"})
    assert (reply.status, "at most 20 webhooks" in reply.json["detail"]) == (409, True)
    first = world.request("GET", "/webhooks", limit=15).json
    rest = world.request("GET", "/webhooks", cursor=first["next_cursor"]).json
    assert sorted(hook["id"] for hook in first["items"] + rest["items"]) == sorted(made)


def test_a_deleted_tenant_leaves_its_successor_no_webhook_or_failure(world, watched):
    for failures in (10, 0):
        world.tenant("other")
        token = world.key("admin", "other")
        assert world.request("GET", "/webhooks", token=token).json["items"] == []
        watched.webhook(token)
        task = "bad" if failures else "good"
        world.register(task, "other", overlap="allow", retry=ONCE)
        watched.trigger(task, 10, token)
        watched.run_for("15s")
        assert watched.gauge("task.scheduler.failure_rate", "other") == failures / 10
        assert world.request("DELETE", "/tenants/other", force="true").status == 204
