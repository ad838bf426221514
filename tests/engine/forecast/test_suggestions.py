"""Each suggestion is applied through the API, and the engine is run to see that nothing waits."""

import pytest

from onbeat.engine.forecast import on_request as forecasting
from onbeat.model.time import parse_instant
from onbeat.model.trigger import Trigger
from onbeat.rules.forecast.retiming import shifted, thinned
from onbeat.rules.schedule.cron.zone import HOUR, MINUTE, SECOND, to_millis
from tests.engine.forecast.outlook import add, apply, conflicts, stopped_runs

DB, GPU = {"mutex": "db"}, {"resources": {"gpu": 2}}

# The tenant's limits, its tasks, and the kind of conflict with its suggestion.
CASES = {
    "a shift": (
        {},
        [("extract", "5 * * * *", "12m", DB), ("load", "10 * * * *", "5m", DB)],
        ("mutex", "start `load` 10 minutes later"),
    ),
    "a shift past a third task": (
        {},
        [("extract", "5 * * * *", "9m", DB), ("load", "6 * * * *", "5m", DB), ("index", "18 * * * *", "9m", DB)],
        ("mutex", "start `load` 25 minutes later"),
    ),
    "two shifts": (
        {},
        [(name, {"every": "30m"}, "4m", DB | {"priority": -ord(name)}) for name in "abc"],
        ("mutex", "start `b` 5 minutes later and start `c` 10 minutes later"),
    ),
    "a shift of seconds": (
        {},
        [("a", "* 0 * * *", "20s", DB | {"priority": 1}), ("b", "* 0 * * *", "20s", DB)],
        ("mutex", "start `b` 25 seconds later"),
    ),
    "a shift of a chain's first task": (
        {},
        [("root", "5 * * * *", "2m", {}), ("leaf", {"after": "root"}, "2m", DB), ("other", "6 * * * *", "5m", DB)],
        ("mutex", "start `root` 5 minutes later"),
    ),
    "followers in sequence": (
        {},
        [("root", "5 * * * *", "1m", {}), *((n, {"after": "root"}, "2m", DB | {"priority": -ord(n)}) for n in "ab")],
        ("mutex", None),
    ),
    "jittered tasks": (
        {},
        [(name, "*/30 * * * *", "5m", DB | {"jitter": "3m"}) for name in "ab"],
        ("mutex", None),
    ),
    "a longer interval for an overbooked mutex": (
        {},
        [("a", "*/10 * * * *", "6m", DB), ("b", "*/10 * * * *", "6m", DB)],
        ("mutex", "run `b` only every 20 minutes and run `a` only every 20 minutes, starting 8 minutes later"),
    ),
    "a longer interval for overlap": (
        {},
        [("slow", {"every": "5m"}, "7m", {})],
        ("overlap", "run `slow` only every 10 minutes"),
    ),
    "a shift for a pool": (
        {"pools": {"gpu": 3}},
        [("train", "5 * * * *", "10m", GPU), ("score", "8 * * * *", "5m", GPU)],
        ("pool", "start `score` 9 minutes later"),
    ),
    "a larger pool": (
        {"pools": {"gpu": 3, "other": 1}},
        [(name, "*/10 * * * *", "6m", GPU) for name in "ab"],
        ("pool", "enlarge pool gpu from 3 to 4 units"),
    ),
    "a higher quota of runs at once": (
        {"max_concurrent_runs": 2},
        [(f"task-{number}", "5 * * * *", "1m", {}) for number in range(10)],
        ("quota", "raise the tenant's max_concurrent_runs from 2 to 10"),
    ),
    "a higher quota of runs a minute": (
        {"runs_per_minute": 2},
        [(f"task-{number}", "5 * * * *", None, {}) for number in range(10)],
        ("quota", "raise the tenant's runs_per_minute from 2 to 10"),
    ),
}


def arrange(world, case):
    limits, tasks, expected = CASES[case]
    world.tenant("default", **limits)
    for name, when, takes, fields in tasks:
        add(world, name, when, takes, **fields)
    return expected


@pytest.mark.parametrize("case", CASES)
def test_the_suggestion_clears_the_wait(world, case):
    kind, suggestion = arrange(world, case)
    conflict = conflicts(world)[0]
    assert (conflict["kind"], conflict["checked"]) == (kind, "alone")
    assert conflict["suggestion"] == (suggestion or conflict["suggestion"])
    apply(world, conflict["changes"])
    assert conflicts(world) == []
    world.run_for("80m")
    assert {run.task for run in world.runs(None, "succeeded")} == {name for name, *_ in CASES[case][1]}
    assert stopped_runs(world) == []


@pytest.mark.parametrize("case", CASES)
def test_without_it_the_wait_happens(world, case):
    arrange(world, case)
    conflict = conflicts(world)[0]
    world.run_for("35m")
    first = stopped_runs(world)[0]
    assert first.fire_at == parse_instant(conflict["at"])
    assert first.task in conflict["waiting"]


def three_collisions(world):
    add(world, "extract", "0 * * * *", "10m", **DB)
    add(world, "early", "2 * * * *", "5m", **DB)
    add(world, "index", "20 * * * *", "5m", **DB)
    add(world, "late", "21 * * * *", "5m", **DB)
    add(world, "train", "5 * * * *", "5m", mutex="gpu")
    add(world, "score", "6 * * * *", "5m", mutex="gpu")


@pytest.mark.parametrize(("effort", "checked"), [(200_000, "alone"), (250, "together")])
def test_all_suggestions_can_be_applied_together(world, monkeypatch, effort, checked):
    monkeypatch.setattr(forecasting, "EFFORT", effort)
    monkeypatch.setattr(forecasting, "LEAST_EFFORT", effort)
    three_collisions(world)
    found = conflicts(world)
    assert len(found) == 3
    assert checked in [conflict["checked"] for conflict in found]
    apply(world, [change for conflict in found for change in conflict["changes"]])
    world.run_for("100m")
    assert stopped_runs(world) == []


def test_overlap_that_a_wait_causes_gets_the_waits_suggestion(world):
    world.tenant("default", pools={"gpu": 2})
    add(world, "hog", "0 * * * *", "14m", **GPU)
    add(world, "quick", "*/5 * * * *", "10s", resources={"gpu": 1})
    assert {conflict["kind"]: conflict["suggestion"] for conflict in conflicts(world)} == dict.fromkeys(
        ["pool", "overlap"], "enlarge pool gpu from 2 to 3 units"
    )


def test_a_shift_is_not_hidden_past_the_end_of_a_short_forecast(world):
    add(world, "extract", "50 0 * * *", "12m", **DB)
    add(world, "load", "55 0 * * *", "5m", **DB)
    add(world, "later", "7 1 * * *", "10m", **DB)
    apply(world, conflicts(world, hours=1)[0]["changes"])
    assert conflicts(world, hours=48) == []


@pytest.mark.parametrize(
    ("trigger", "by", "patch"),
    [
        ({"cron": "30 2 * * *"}, 35 * MINUTE, {"cron": "5 3 * * *"}),
        ({"cron": "*/15 * * * *"}, 5 * MINUTE, {"cron": "5-50/15 * * * *"}),
        ({"cron": "@daily"}, HOUR, {"cron": "0 1 * * *"}),
        ({"cron": "50 23 * * *"}, 20 * MINUTE, {"cron": "10 0 * * *"}),
        ({"cron": "50 23 * * FRI"}, 20 * MINUTE, {"cron": "10 0 * * SAT"}),
        ({"cron": "55 23 * * MON-FRI"}, 10 * MINUTE, {"cron": "5 0 * * TUE-SAT"}),
        ({"cron": "55 23 * * FRI-SUN"}, 10 * MINUTE, {"cron": "5 0 * * SUN,MON,SAT"}),
        ({"cron": "55 23 31 * *"}, 10 * MINUTE, None),
        ({"cron": "55 23 * JAN MON"}, 10 * MINUTE, None),
        ({"every": "1h", "start_at": "2029-05-01T00:00:00Z"}, MINUTE, {"start_at": "2029-05-01T00:01:00Z"}),
        ({"cron": "0,40 9 * * *"}, 30 * MINUTE, None),
        ({"cron": "CRON_TZ=Asia/Tokyo 0 9 * * 1-5"}, MINUTE, {"cron": "CRON_TZ=Asia/Tokyo 1 9 * * 1-5"}),
        ({"cron": "cron(0 9 ? * MON *)"}, MINUTE, {"cron": "cron(1 9 ? * MON *)"}),
        ({"cron": "cron(0 9 ? * MON *)"}, 5 * SECOND, None),
        ({"cron": "10 0 9 ? * 2", "dialect": "quartz"}, MINUTE, {"cron": "10 1 9 ? * 2"}),
        ({"cron": "rate(1 hour)"}, MINUTE, {"start_at": "1970-01-01T00:01:00Z"}),
        ({"cron": "at(2030-01-07T01:00:00)"}, MINUTE, {"at": "2030-01-07T01:01:00Z", "cron": None}),
    ],
)
def test_a_shift_is_written_in_the_triggers_own_form(trigger, by, patch):
    assert shifted(Trigger(**trigger), to_millis(parse_instant("2030-01-07T01:00:00Z")), by) == patch


def test_a_longer_interval_keeps_the_days_and_hours():
    assert thinned(Trigger(cron="*/5 9-17 * * 1-5"), 20 * MINUTE) == {"cron": "*/20 9-17 * * 1-5"}
    assert thinned(Trigger(cron="*/5 9-17 * * 1-5"), 2 * HOUR) == {"cron": "0 9-17/2 * * 1-5"}
