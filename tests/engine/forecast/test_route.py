import pytest

from onbeat.api.routes import forecast as route
from onbeat.engine.core.transaction import transact
from onbeat.engine.forecast import on_request as forecasting
from onbeat.model.task import StoredTask
from onbeat.rules.forecast.scene import Allowance
from tests.engine.forecast.outlook import add, conflicts, forecast


@pytest.fixture
def colliding(world):
    add(world, "extract", "5 * * * *", "10m", mutex="db", labels={"team": "data"})
    add(world, "load", "10 * * * *", "2m", mutex="db", sla={"finish_within": "6m"})
    add(world, "mail", "0 9 * * *", "1m", labels={"team": "web"})
    return world


def test_a_conflict_that_recurs_is_one_entry(colliding):
    (conflict,) = conflicts(colliding)
    assert (conflict["kind"], conflict["pool"], conflict["tasks"]) == ("mutex", "db", ["extract", "load"])
    assert (conflict["at"], conflict["count"], conflict["runs"]) == ("2030-01-07T00:10:00Z", 24, 24)
    assert conflict["times"] == [f"2030-01-07T{hour:02}:10:00Z" for hour in range(24)]
    assert [(breach["breach"], breach["runs"]) for breach in conflict["breaches"]] == [("start", 24), ("finish", 24)]


def test_load_counts_what_is_due_running_and_waiting(colliding):
    reply = forecast(colliding, hours=1)
    load = {step["at"][14:16]: (step["runs"], step["running"], step["waiting"]) for step in reply["load"]}
    assert reply["step_seconds"] == 60
    assert [load[minute] for minute in ("04", "05", "10", "15", "17")] == [
        (0, 0, 0),
        (1, 1, 0),
        (1, 1, 1),
        (0, 1, 0),
        (0, 0, 0),
    ]


@pytest.mark.parametrize(
    ("query", "lanes", "count"),
    [
        ({"label": "team=web"}, ["mail"], 0),
        ({"label": "team"}, ["extract", "mail"], 1),
        ({"prefix": "lo"}, ["load"], 1),
        ({"task": ["mail", "load"]}, ["load", "mail"], 1),
        ({"conflicting": "true"}, ["extract", "load"], 1),
        ({"limit": 0}, [], 1),
    ],
)
def test_filters_choose_lanes_and_conflicts(colliding, query, lanes, count):
    reply = forecast(colliding, **query)
    assert ([lane["task"] for lane in reply["timeline"]], len(reply["conflicts"])) == (lanes, count)


def test_lanes_come_in_pages(colliding):
    first = forecast(colliding, limit=2)
    second = forecast(colliding, limit=2, cursor=first["next_cursor"])
    assert [lane["task"] for lane in first["timeline"] + second["timeline"]] == ["extract", "load", "mail"]
    assert second["next_cursor"] is None


def test_another_tenant_sees_nothing(colliding):
    colliding.tenant("other")
    reply = forecast(colliding, token=colliding.key("viewer", "other"))
    assert (reply["conflicts"], reply["timeline"], sum(step["runs"] for step in reply["load"])) == ([], [], 0)


@pytest.mark.parametrize("hours", [0, -1, 169, "soon", "nan"])
def test_bad_hours_are_refused(world, hours):
    reply = world.request("GET", "/forecast", hours=hours)
    assert (reply.status, reply.json["errors"][0]["field"]) == (422, "hours")


def test_an_unknown_task_is_not_taken_for_one_without_conflicts(world):
    assert world.request("GET", "/forecast", task="typo").status == 404


def test_an_enormous_forecast_is_refused_with_its_limit(world):
    for number in range(30):
        add(world, f"task-{number}", "* * * * *")
    reply = world.request("GET", "/forecast", hours=168)
    assert (reply.status, "300000 runs" in reply.json["detail"]) == (422, True)


def test_an_every_second_task_is_cut_short_and_the_rest_is_still_forecast(colliding, monkeypatch):
    monkeypatch.setattr(forecasting, "ALLOWANCE", Allowance(runs=5000, rapid_runs=2000))
    add(colliding, "tick", {"every": "1s"})
    reply = forecast(colliding)
    assert [conflict["count"] for conflict in reply["conflicts"]] == [24]
    assert reply["notes"] == ["Runs of `tick` are too many to follow, and are left out after 2030-01-07T01:03:21Z."]
    lane = reply["timeline"][-1]
    assert len(lane["runs"]) <= route.MAX_BARS_PER_LANE < lane["run_count"] == sum(r["runs"] for r in lane["runs"])


def test_a_tenant_with_too_many_tasks_is_forecast_from_those_that_are_due(colliding, monkeypatch):
    monkeypatch.setattr(forecasting, "MAX_TASKS", 2)
    assert [conflict["tasks"] for conflict in conflicts(colliding, hours=2)] == [["extract", "load"]]
    assert "more than 2 tasks" in colliding.request("GET", "/forecast").json["detail"]


def test_only_the_worst_conflicts_are_listed(colliding, monkeypatch):
    monkeypatch.setattr(forecasting, "MAX_CONFLICTS", 1)
    add(colliding, "slow", "30,31 * * * *", "2m")
    reply = forecast(colliding)
    assert ([conflict["kind"] for conflict in reply["conflicts"]], reply["conflict_count"]) == (["overlap"], 2)


def test_a_damaged_task_does_not_spoil_the_forecast(colliding):
    def damage(txn):
        stored = txn.get(StoredTask, StoredTask.key_of("default", "mail"))
        txn.put(stored.but(document=stored.document | {"trigger": {"cron": "never"}}))

    transact(colliding.engine, damage)
    assert [lane["task"] for lane in forecast(colliding)["timeline"]] == ["extract", "load"]


def test_what_is_assumed_is_said(world):
    add(world, "guess", "5 * * * *", mutex="db")
    add(world, "by-hand", mutex="db")
    add(world, "long", "0 1 * * *", "20m")
    guess, by_hand, long = forecast(world)["notes"]
    assert "`guess` are taken to last 1 second" in guess
    assert "`by-hand` take a mutex, pool or throttle, but no schedule" in by_hand
    assert "`long` are expected to outlast their timeout" in long
