"""The forecast with throttles and delayed runs."""

from tests.engine import acts
from tests.engine.customers.shop import put, when
from tests.engine.forecast.outlook import add, conflicts, forecast


def test_it_predicts_the_wait_at_a_throttle(world):
    world.request("PUT", "/throttles/partner", {"limit": 1, "per": "10m"})
    for name in "ab":
        add(world, name, "0 1 * * *", "1s", throttle="partner")
    (conflict,) = conflicts(world, hours=2)
    world.run_for("80m")

    waited = (world.targets.flights[1].at - acts.at("1h")).total_seconds()
    assert (conflict["kind"], sorted(conflict["tasks"])) == ("throttle", ["a", "b"])
    assert abs(conflict["longest_wait_seconds"] - waited) < 10


def test_a_delayed_run_that_will_hold_a_mutex_is_a_conflict_until_it_is_cancelled(world):
    add(world, "remind", takes="10m", mutex=["db"])
    add(world, "export", "5 1 * * *", "1m", mutex=["db"])
    put(world, "a", "1h")

    assert [sorted(each["tasks"]) for each in conflicts(world, hours=2)] == [["export", "remind"]]
    world.request("DELETE", "/tasks/remind/delayed/a")
    assert conflicts(world, hours=2) == []


def test_it_says_so_when_it_follows_only_the_first_delayed_runs(world, monkeypatch):
    monkeypatch.setattr("onbeat.engine.forecast.inputs.MAX_DELAYED_RUNS", 10)
    add(world, "remind", takes="1s")
    runs = [{"key": number, "at": when(f"{number + 11}m")} for number in range(20)]
    world.request("POST", "/tasks/remind/delayed", {"put": runs})

    assert ["left out" in note for note in forecast(world, hours=2)["notes"]] == [True]
    assert forecast(world, hours=0.25)["notes"] == []
