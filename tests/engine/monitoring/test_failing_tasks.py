"""Alerts about one task: failures in a row, breaches in a row, and slots that a hung run keeps from running."""

import pytest

from onbeat.engine.background.change_feed import publish
from tests.engine import acts
from tests.engine.monitoring.test_reports import report
from tests.engine.monitoring.watched import ONCE
from tests.support.world import FAIL, HANG, SUCCEED

CRITICAL = {"tier": "critical"}


def alerts(world, kind):
    return world.request("GET", "/alerts", kind=kind).json["items"]


def test_a_task_has_its_own_alert_while_dead_letters_is_open_for_another(world, watched):
    acts.start(world, "other", FAIL, retry=ONCE)
    watched.run_for("30s")
    world.register("billing", trigger=acts.MINUTELY, retry=ONCE, labels=CRITICAL, on_failure={"alert_after": 2})
    world.targets.behave("billing", FAIL, FAIL, FAIL, SUCCEED)
    watched.run_for("1m")
    assert (watched.states("dead_letters"), watched.states("task_failing")) == (["open"], [])
    watched.run_for("2m")
    (alert,) = alerts(world, "task_failing")
    assert (alert["task"], alert["labels"], alert["state"]) == ("billing", CRITICAL, "open")
    assert alert["message"] == "Task billing has failed or been missed 3 times in a row: HTTP 503"
    # Its end is routed by the labels that it fired with.
    world.register("billing", trigger=acts.MINUTELY, retry=ONCE, on_failure={"alert_after": 2})
    watched.run_for("1m")
    own = [event for event in world.events if event.detail.get("kind") == "task_failing"]
    assert [(e.detail_type, e.detail["labels"]) for e in own] == [
        ("alert.fired", CRITICAL),
        ("alert.resolved", CRITICAL),
    ]


def test_a_missed_run_counts_and_a_skipped_one_does_not(world, watched):
    world.register("a", trigger=acts.MINUTELY, misfire="skip", on_failure={"alert_after": 1})
    world.targets.behave("a", takes="90s")
    world.run_for("2m45s")
    assert (world.states("a"), watched.states("task_failing")) == (["succeeded", "skipped"], [])
    world.freeze("10m")
    world.run_for("1s")
    assert watched.states("task_failing") == ["open"]


def test_pause_after_pauses_once_and_counts_again_from_the_resume(world, watched):
    changes, drain = [], world.drain
    world.drain = lambda: changes.extend(new := drain()) or new
    world.register("a", trigger=acts.MINUTELY, retry=ONCE, on_failure={"pause_after": 3})
    world.targets.behave("a", FAIL)
    world.run_for("10m")
    pause = world.request("GET", "/tasks/a").json["pause"]
    assert (len(acts.calls(world, "a")), pause["by"], "on_failure.pause_after" in pause["reason"]) == (
        3,
        "onbeat",
        True,
    )
    assert "3 times in a row, and is paused" in alerts(world, "task_failing")[0]["message"]
    acts.resume(world, "a")
    publish(world.engine, list(changes))
    assert world.request("GET", "/tasks/a").json["state"] == "active"
    world.run_for("10m")
    assert (len(acts.calls(world, "a")), watched.states("task_failing")) == (6, ["open"])


@pytest.mark.parametrize("end", [lambda world: acts.delete(world, "a"), lambda world: world.register("a")])
def test_the_alert_goes_with_the_task_or_its_on_failure(world, watched, end):
    acts.start(world, "a", FAIL, retry=ONCE, on_failure={"alert_after": 1})
    end(world)
    assert watched.states("task_failing") == ["resolved"]


def test_on_failure_is_off_by_default_can_be_a_tenants_default_and_is_checked(world, watched):
    acts.start(world, "plain", FAIL, retry=ONCE)
    world.tenant("default", defaults={"on_failure": {"alert_after": 1}})
    acts.start(world, "covered", FAIL, retry=ONCE, on_failure={"pause_after": 9})
    assert [alert["task"] for alert in alerts(world, "task_failing")] == ["covered"]
    reply = world.request(
        "POST", "/tasks", {"name": "b", "target": {"url": "https://a.example"}, "on_failure": {"alert_after": 0}}
    )
    assert (reply.status, reply.json["errors"][0]["field"]) == (422, "on_failure.alert_after")


def test_slots_that_are_skipped_behind_a_hung_run_are_late_and_raise_an_alert(world, watched):
    world.register("a", trigger=acts.MINUTELY, timeout="14m", retry=ONCE)
    world.targets.behave("a", SUCCEED, HANG, SUCCEED)
    watched.run_for("10m")
    totals = report(world)["totals"]
    assert (totals["skipped"], totals["late"], totals["on_time_rate"]) == (8, 6, 0.25)
    assert "had been for 8m" in world.runs("a")[-1].reason
    assert watched.states("sla_breaches") == ["open"]
    watched.run_for("8m")
    assert watched.states("sla_breaches") == ["resolved"]


@pytest.mark.parametrize("known", [{"expected_duration": "6m"}, {"sla": {"finish_within": "11m"}}, {}])
def test_slots_that_are_skipped_behind_a_run_of_the_usual_length_are_not_late(world, watched, known):
    world.targets.behave("a", takes="10m")
    if not known:
        acts.start(world, "a", takes="10m", timeout="14m")
        world.run_for("11m")
    world.register("a", trigger=acts.MINUTELY, timeout="14m", **known)
    watched.run_for("15m")
    assert (report(world)["totals"]["late"], watched.states("sla_breaches")) == (0, [])


def test_a_run_that_fails_fast_does_not_resolve_an_sla_alert(world, watched):
    world.register("a", trigger=acts.MINUTELY, retry=ONCE, sla={"finish_within": "5s"})
    world.targets.behave("a", takes="20s")
    watched.run_for("3m45s")
    world.targets.behave("a", FAIL, SUCCEED)
    watched.run_for("1m")
    assert (world.states("a")[-1], watched.states("sla_breaches")) == ("failed", ["open"])
    watched.run_for("1m")
    assert watched.states("sla_breaches") == ["resolved"]


def test_an_open_alert_says_what_is_true_now(world, watched):
    acts.start(world, "a", FAIL, retry=ONCE, overlap="allow")
    watched.run_for("15s")
    watched.trigger("a", 59)
    assert alerts(world, "dead_letters")[0]["message"] == "60 runs are on the dead-letter list"
    watched.run_for("15s")
    first = alerts(world, "scheduling_failures")[0]["message"]
    watched.trigger("a", 10)
    watched.run_for("15s")
    assert (first[:8], alerts(world, "scheduling_failures")[0]["message"][:8]) == ("60 of 60", "70 of 70")
    assert len(acts.events(world, "alert.fired")) == 2
    world.request("POST", "/runs/dismiss", {"state": "failed"})
    assert alerts(world, "dead_letters")[0]["message"] == "No run is on the dead-letter list any more"
    watched.run_for("15s")
    assert watched.states("dead_letters") == ["resolved"]


def test_a_tasks_runbook_names_it_and_links_to_its_pages(world):
    acts.start(world, "billing", FAIL, retry=ONCE, on_failure={"alert_after": 1})
    (alert,) = alerts(world, "task_failing")
    assert alert["runbook"] == "http://onbeat.test/runbooks/task_failing?tenant=default&task=billing"
    text = world.request("GET", "/runbooks/task_failing", token="", tenant="default", task="billing").text
    assert ("TASK" in text, "`onbeat resume billing`" in text, alert["link"] in text) == (False, True, True)
    assert world.request("GET", "/runbooks/task_failing", token="", task="x; rm -rf /").status == 422
