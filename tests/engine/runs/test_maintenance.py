import pytest

from onbeat.model.time import format_instant, parse_instant
from onbeat.ports.timers import Wake
from tests.engine import acts
from tests.engine.monitoring.watched import Watched
from tests.support.world import FAIL, SUCCEED


def at(duration):
    return format_instant(acts.at(duration))


def plan(world, start="10m", end="30m", **fields):
    reply = world.request("POST", "/maintenance", {"from": at(start), "to": at(end), **(fields or {"mutex": "db"})})
    assert reply.status == (200 if fields.get("dry_run") else 201), reply.text
    return reply.json


@pytest.mark.parametrize(
    ("window", "needs"),
    [
        ({"mutex": "db"}, {"mutex": ["db"]}),
        ({"pool": "gpu"}, {"resources": {"gpu": 1}}),
        ({"labels": {"team": "a"}}, {"labels": {"team": "a", "tier": "low"}}),
        ({"mutex": "customer:7"}, {"mutex": ["customer:{key}"], "key": "params.id", "params": {"id": 7}}),
    ],
)
def test_a_window_holds_only_the_runs_that_need_it_and_as_its_preview_said(world, window, needs):
    world.tenant("default", pools={"gpu": 1})
    fields = {"trigger": {"every": "5m"}, "overlap": "queue", "max_wait": "3m", "expected_duration": "1s"}
    world.register("held", **fields, **needs)
    world.register("free", **fields, labels={"team": "b"})
    world.targets.behave("held", takes="1s")
    displaced = plan(world, "9m", "29m", **window)["displaced"]
    watched = Watched(world)
    watched.run_for("36m")
    assert acts.calls(world, "held") == acts.times("5m", "29m", "29m1s", "29m2s", "29m3s", "30m", "35m")
    assert [flight.call.payload["slot"] for flight in world.targets.of("held")] == [
        at(f"{n}m") for n in range(5, 40, 5)
    ]
    assert (len(acts.calls(world, "free")), watched.states("backlog")) == (7, [])
    if "key" not in needs:
        assert [parse_instant(each["start"]) for each in displaced] == acts.calls(world, "held")[1:5]
        assert {(each["task"], *each["breaches"]) for each in displaced} == {("held", "start")}


def test_no_run_starts_that_is_expected_to_reach_into_the_window(world):
    for name, length in (("long", "8m"), ("short", "1m")):
        world.register(name, trigger={"at": at("5m")}, labels={"team": "a"}, expected_duration=length, timeout="10m")
    (displaced,) = plan(world, labels={"team": "a"})["displaced"]
    assert (displaced["task"], displaced["delay_seconds"]) == ("long", 1500)
    world.run_for("6m")
    (waiting,) = world.request("GET", "/runs", state="waiting").json["items"]
    assert waiting["reason"] == f"held by maintenance of the tasks labelled team=a, until {at('30m')}"
    assert waiting["expected_finish"] == at("38m")
    world.run_for("30m")
    assert (acts.calls(world, "short"), acts.calls(world, "long")) == (acts.times("5m"), acts.times("30m"))


def test_runs_of_many_tasks_go_on_in_order_and_a_retry_waits_too(world):
    acts.start(world, "retried", FAIL, SUCCEED, mutex=["db"], retry={"backoff": "2m"})
    plan(world, "0s", "10m")
    for name in acts.a_second_apart(world, "cab"):
        acts.start(world, name, takes="1s", mutex=["db"])
    world.register("new", trigger={"at": at("10m")}, mutex=["db"])
    world.run_for("11m")
    assert acts.called(world) == ["retried", "retried", "c", "a", "b", "new"]


def test_a_preview_names_skipped_slots_and_followers_and_stores_nothing(world):
    world.register("load", trigger={"every": "10m"}, mutex=["db"])
    world.register("report", trigger={"after": "load"})
    world.register("by-hand", mutex=["db"])
    found = plan(world, "5m", "25m", mutex="db", dry_run=True)
    fates = [(each["task"], each["outcome"], each["delay_seconds"]) for each in found["displaced"]]
    assert fates == [
        ("load", "runs", 900),
        ("report", "runs", 900),
        ("load", "skipped", None),
        ("report", "skipped", None),
    ]
    assert (found["id"], found["lost_count"], "by-hand" in found["notes"][0]) == (None, 2, True)
    assert world.request("GET", "/maintenance").json["items"] == []
    assert "No task" in plan(world, mutex="typo", dry_run=True)["notes"][0]
    assert plan(world, "40d", "40d25m", mutex="db", dry_run=True)["displaced_count"] == 6


def test_the_forecast_shows_the_wait_and_invents_no_conflict(world):
    world.register("load", trigger={"every": "10m"}, mutex=["db"])
    window = plan(world, "5m", "25m")
    found = world.request("GET", "/forecast", hours=1).json
    first = found["timeline"][0]["runs"][0]
    assert (found["conflicts"], first["start"], first["waits_for"]) == ([], at("25m"), f"maintenance:{window['id']}")


def test_ending_a_window_lets_its_runs_go_at_once(any_world):
    world = any_world
    window = plan(world, "0s", "1h")
    run = acts.start(world, "a", mutex=["db"])
    (listed,) = world.request("GET", "/maintenance").json["items"]
    assert (run.state, listed["state"], listed["waiting"]) == ("waiting", "active", 1)
    world.freeze("1s")
    assert world.request("DELETE", f"/maintenance/{window['id']}").status == 204
    world.settle()
    assert (acts.fresh(world, run).state, world.request("GET", "/maintenance").json["items"]) == ("succeeded", [])
    assert world.request("DELETE", f"/maintenance/{window['id']}").status == 409


def test_a_change_of_the_tenant_keeps_its_windows(world):
    plan(world, "0s", "1h")
    world.tenant("default", max_tasks=5)
    assert acts.start(world, "a", mutex=["db"]).state == "waiting"


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"mutex": None}, "mutex"),
        ({"pool": "gpu"}, "pool"),
        ({"mutex": None, "pool": "nope"}, "pool"),
        ({"mutex": None, "labels": {}}, "labels"),
        ({"mutex": "a b"}, "mutex"),
        ({"to": at("10m")}, "to"),
        ({"from": "2029-01-01T00:00:00Z", "to": "2029-01-02T00:00:00Z"}, "to"),
        ({"to": at("31d")}, "to"),
        ({"from": at("400d"), "to": at("401d")}, "from"),
        ({"to": "soon"}, "to"),
    ],
)
def test_a_bad_window_is_refused_by_field(world, body, field):
    reply = world.request("POST", "/maintenance", {"mutex": "db", "from": at("10m"), "to": at("30m")} | body)
    assert (reply.status, reply.json["errors"][0]["field"]) == (422, field)


def test_there_may_be_twenty_windows(world):
    for _ in range(20):
        plan(world)
    assert world.request("POST", "/maintenance", {"mutex": "db", "to": at("1h")}).status == 409


def test_runs_that_a_pause_held_keep_their_order_whichever_is_woken_first(world):
    acts.hang(world, "a", overlap="queue")
    first, second = (acts.trigger(world, "a") for _ in acts.a_second_apart(world, "12"))
    acts.pause(world, "a")
    acts.finish(world, "a")
    world.losing_hints = True
    acts.resume(world, "a")
    world.settle()
    world.losing_hints = False
    world.worker.offer([Wake("default", second.id, world.now, "release")])
    world.settle()
    assert acts.fresh(world, second).state == "waiting"
    world.run_for("1m")
    assert acts.fresh(world, first).state == "running"
