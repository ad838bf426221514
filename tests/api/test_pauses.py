"""A pause ends by a resume, by its own end, or when its task is deleted by name."""

from datetime import timedelta

import pytest

IN_AN_HOUR, IN_TWO = "2030-01-07T01:00:00Z", "2030-01-07T02:00:00Z"


@pytest.fixture
def any_world(any_world):
    """Hours of sweeps, four to the minute, would take the emulator minutes, and no timer is lost here."""
    any_world.sweep_every = timedelta(hours=1)
    any_world.tick_every = any_world.engine.settings.horizon
    return any_world


def pause(world, path="/tasks/a/pause", **body):
    return world.request("PUT", path, body).json


@pytest.mark.parametrize("standing", [None, IN_TWO])
def test_a_pause_never_shortens_the_one_that_stands_unless_it_replaces_it(any_world, standing):
    world = any_world
    world.register("a", trigger={"every": "30m"})
    pause(world, reason="incident", until=standing)
    kept = pause(world, reason="deploy", until=IN_AN_HOUR)
    assert (kept["pause"]["reason"], kept["pause"]["until"]) == ("incident", standing)
    assert "already paused until" in kept["warnings"][0]
    assert pause(world, "/tasks/pause", all=True, until=IN_AN_HOUR)["tasks"] == []
    world.run_for("100m")
    assert world.targets.of("a") == []
    pause(world, until="2030-01-07T01:45:00Z", replace=True)
    world.run_for("25m")
    assert len(world.targets.of("a")) == 1


def test_pausing_all_lengthens_a_pause_that_would_end_sooner(world):
    world.register("a", trigger={"every": "30m"})
    pause(world, until=IN_AN_HOUR)
    assert pause(world, "/tasks/pause", all=True)["tasks"] == ["a"]
    world.run_for("2h")
    assert world.targets.of("a") == []


@pytest.mark.parametrize(("query", "calls"), [({"keep_pause": "true"}, 0), ({}, 2)])
def test_a_pause_outlasts_a_prune_but_not_a_delete_by_name(any_world, query, calls):
    world = any_world
    world.register("a", trigger={"every": "30m"})
    pause(world, reason="incident")
    assert world.request("DELETE", "/tasks/a", **query).status == 204
    world.run_for("1m")
    world.register("a", trigger={"every": "30m"})
    world.run_for("1h")
    assert len(world.targets.of("a")) == calls
    assert (world.request("GET", "/tasks/a").json["pause"] or {}).get("reason") == (None if calls else "incident")
