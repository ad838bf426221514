"""Listing runs by when they started or finished, and the first screen that needs it."""

from datetime import timedelta
from random import Random

import pytest

from onbeat.engine.monitoring import overview
from onbeat.engine.monitoring.rollups.counting import roll_up
from onbeat.model.time import format_instant
from tests.engine import acts
from tests.support.history import plant_history
from tests.support.world import FAIL, HANG, START, SUCCEED


def listed(world, limit=7, **query):
    ids, cursor = [], ""
    while cursor is not None:
        reply = world.request("GET", "/runs", limit=limit, cursor=cursor, **query)
        assert reply.status == 200, reply.text
        ids, cursor = ids + [run["id"] for run in reply.json["items"]], reply.json["next_cursor"]
    return ids


def expected(runs, by, since=START - timedelta(days=9), until=START + timedelta(days=9)):
    timed = ((getattr(run, f"{by}_at"), run.id) for run in runs)
    return [
        identity for at, identity in sorted((each for each in timed if each[0]), reverse=True) if since <= at <= until
    ]


@pytest.mark.parametrize("by", ["started", "finished"])
def test_pages_by_either_time_are_whole_and_in_order(world, by):
    random = Random(3)
    world.register("queued", trigger={"every": "1m"}, overlap="queue", retry=acts.ONCE)
    world.register("free", trigger={"every": "20s"}, overlap="allow", retry=acts.ONCE)
    for name in ("queued", "free"):
        outcomes = random.choices((SUCCEED, FAIL), k=99)
        world.targets.behave(name, *outcomes, takes=lambda _: random.choice(("0s", "20s", "59s", "60s", "61s", "4m")))
    world.run_for("10m")
    acts.backfill(world, "free", "0s", "0s")
    acts.retry(world, world.runs("free", "failed")[0])
    world.run_for("5m")
    runs, (since, until) = world.runs(), acts.times("3m", "11m")
    assert listed(world, by=by) == expected(runs, by) != listed(world)
    assert listed(world, by=by, since=format_instant(since), until=format_instant(until)) == expected(
        runs, by, since, until
    )
    assert listed(world, by=by, task="queued") == expected(world.runs("queued"), by)
    assert listed(world, 1, by=by, state="failed") == expected(world.runs(None, "failed"), by)


def test_stored_history_is_found_by_its_times_once_it_has_been_counted(world):
    runs = plant_history(world.engine.store, START - timedelta(hours=2), START - timedelta(hours=1), runs=4000, tasks=3)
    assert listed(world, 500, by="finished") != expected(runs, "finished")
    roll_up(world.engine)
    assert listed(world, 500, by="finished") == expected(runs, "finished")


def first_screen(world):
    return world.request("GET", "/overview").json


def test_the_overview_finds_the_oldest_overdue_run_behind_newer_ones(world):
    hung = acts.hang(world, "hung", sla={"finish_within": "10s"})
    world.register("fine", overlap="allow")
    world.targets.behave("fine", HANG)
    for _ in acts.a_second_apart(world, range(60)):
        acts.trigger(world, "fine")
    world.freeze("10s")
    found = first_screen(world)
    assert ([run["id"] for run in found["late"]], found["late_complete"]) == ([hung.id], True)


def test_the_overview_says_so_if_it_has_not_seen_every_run(world, monkeypatch):
    monkeypatch.setattr(overview, "MAX_EXAMINED", 2)
    for name in "abc":
        acts.hang(world, name)
    assert (first_screen(world)["late"], first_screen(world)["late_complete"]) == ([], False)


def test_the_latest_dead_letter_is_the_one_that_failed_last(world):
    long = acts.start(world, "long", FAIL, takes="4m", retry=acts.ONCE)
    world.register("quick", trigger={"every": "20s", "end_at": format_instant(acts.at("3m"))}, retry=acts.ONCE)
    world.targets.behave("quick", FAIL)
    world.run_for("5m")
    found = first_screen(world)
    assert ([run["task"] for run in found["dead_letters"]], found["dead_letters"][0]["id"]) == (
        ["long"] + ["quick"] * 4,
        long.id,
    )
    assert (found["health"]["dead_letters"], found["report"]["totals"]["failed"]) == (10, 10)
