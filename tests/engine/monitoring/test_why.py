"""What became of a slot, by the task as it then stood."""

import pytest

from onbeat.engine.background.clock_jumps import check_clock
from onbeat.model.time import format_instant
from tests.engine import acts
from tests.support.world import FAIL

URL = {"url": "https://target.example/run"}


def at(duration):
    return format_instant(acts.at(duration))


def why(world, duration=None, task="a"):
    reply = world.request("GET", f"/tasks/{task}/explain", **({"at": at(duration)} if duration else {}))
    assert reply.status == 200, reply.text
    return reply.json


@pytest.fixture
def night(world):
    """An hourly task, of which each slot has another fate."""
    key = world.request("POST", "/tenants/default/keys", {"role": "admin", "description": "Night shift"}).json["key"]

    def call(method, path, body=None):
        assert (reply := world.request(method, path, body, token=key)).status < 300, reply.text

    world.run_until(at("1h30m"))
    trigger = {"cron": "0 * * * *", "exclude": {"windows": [{"from": "05:30", "to": "06:30"}]}}
    target = URL | {"completion": "reply"}
    call("POST", "/tasks", {"name": "a", "trigger": trigger, "target": target, "mutex": ["db"], "retry": acts.ONCE})
    world.run_until(at("2h59m"))
    world.targets.behave("a", takes="2m")
    acts.trigger(world, "a")
    world.targets.behave("a")
    world.run_until(at("3h30m"))
    call("PUT", "/tasks/a/pause", {"reason": "bad data upstream"})
    world.run_until(at("4h30m"))
    call("PUT", "/tasks/a/resume")
    call("POST", "/maintenance", {"mutex": "db", "from": at("6h50m"), "to": at("8h20m"), "reason": "new disks"})
    world.run_until(at("7h10m"))
    held = why(world)
    world.run_until(at("8h30m"))
    check_clock(world.engine)
    world.freeze("3h")
    check_clock(world.engine)
    world.targets.behave("a", FAIL)
    world.run_until(at("11h40m"))
    call("PUT", "/tasks/a/pause", {"until": at("11h45m")})
    return held


FATES = [
    ("1h20m", "1h", "not_registered", "it was created by Night shift (key:"),
    ("1h45m", "1h", "not_registered", "at 2030-01-07T01:30:00Z"),
    ("2h", "2h", "succeeded", "it started 0s after it was due"),
    ("3h59m", "3h", "skipped", "was in progress (overlap: skip)"),
    ("4h10m", "4h", "paused", "from 2030-01-07T03:30:00Z until 2030-01-07T04:30:00Z: bad data upstream"),
    ("4h40m", "4h", "paused", "paused by Night shift (key:"),
    ("6h10m", "6h", "excluded", "does not fire from 05:30 until 06:30"),
    (
        "7h",
        "7h",
        "succeeded",
        "set maintenance of mutex db from 2030-01-07T06:50:00Z to 2030-01-07T08:20:00Z: new disks",
    ),
    ("8h", "8h", "skipped", "was held by maintenance (overlap: skip); Night shift"),
    ("9h", "9h", "missed", "the scheduler was down from about 2030-01-07T08:30:00Z to 2030-01-07T11:30:00Z"),
    ("10h30m", "10h", "missed", "the scheduler was down"),
    ("11h", "11h", "failed", "HTTP 503"),
]


@pytest.mark.parametrize("later", ["nothing", "an edit", "a delete", "a backfill"])
def test_each_fate_is_explained_whatever_happens_to_the_task_afterwards(world, night, later):
    assert (night["outcome"], "held by maintenance" in night["reason"], "new disks" in night["reason"]) == (
        "waiting",
        True,
        True,
    )
    world.run_until(at("11h50m"))
    if later == "an edit":
        world.register("a", trigger={"cron": "17 * * * *"})
    elif later == "a delete":
        acts.delete(world, "a")
    elif later == "a backfill":
        acts.backfill(world, "a", "9h", "9h")
    world.run_until(at("11h55m"))
    for asked, slot, outcome, words in FATES:
        if (later, slot) == ("a backfill", "9h"):
            outcome, words = "failed", "a backfill started it"
        found = why(world, asked)
        assert (found["at"], found["outcome"]) == (at(slot), outcome), found
        assert words in found["reason"]
        assert (found["run"] is None) == (outcome in ("paused", "excluded", "not_registered"))


def test_a_time_after_an_edit_and_before_its_first_slot_is_explained_by_the_schedule_before(world):
    world.register("a", trigger={"cron": "0 * * * *"})
    world.run_until(at("1h30m"))
    world.register("a", trigger={"cron": "20 * * * *"})
    world.run_until(at("2h30m"))
    assert [why(world, asked)["at"] for asked in ("1h25m", "2h10m", "2h25m")] == [at("1h"), at("1h"), at("2h20m")]
    assert why(world, "5h")["outcome"] == "scheduled"


def test_the_time_between_a_delete_and_a_new_task_of_that_name_is_not_registered(world):
    world.register("a", trigger=acts.HOURLY)
    world.run_until(at("1h30m"))
    acts.delete(world, "a")
    world.run_until(at("2h30m"))
    assert "it was deleted by test at 2030-01-07T01:30:00Z" in why(world)["reason"]
    world.register("a", trigger=acts.HOURLY)
    world.run_until(at("3h30m"))
    outcomes = [why(world, asked)["outcome"] for asked in ("1h10m", "2h10m", "2h40m", "3h10m")]
    assert outcomes == ["succeeded", "not_registered", "not_registered", "succeeded"]


def test_a_task_without_a_schedule_has_its_last_run_explained(world):
    world.register("a")
    assert why(world)["outcome"] == "no_slot"
    run = acts.trigger(world, "a")
    assert (why(world)["run"]["id"], world.request("GET", "/tasks/b/explain").status) == (run.id, 404)


def test_a_slot_that_the_scheduler_has_not_reached_or_whose_run_has_expired_is_not_guessed_at(world):
    world.register("a", trigger=acts.HOURLY)
    world.freeze("2h10m")
    assert "is down or behind" in why(world)["reason"]
    world.run_for("1m")
    world.freeze("31d")
    world.engine.store.real.purge(world.now, 1000)
    assert (why(world, "2h")["outcome"], why(world, "2h")["reason"]) == (
        "unknown",
        "runs are kept for 30d, and its run is gone",
    )
