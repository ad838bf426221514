"""A task with no slot left."""

import pytest

from onbeat.model.errors import Conflict
from onbeat.model.time import format_instant
from tests.engine import acts
from tests.support.world import FAIL, SUCCEED


def once(duration):
    return {"at": format_instant(acts.at(duration))}


def names(world, **query):
    return [task["name"] for task in world.request("GET", "/tasks", **query).json["items"]]


def test_it_reads_as_finished_and_can_be_filtered(world):
    world.register("done", trigger=once("1m"))
    world.register("ended", trigger={"every": "20s", "end_at": once("1m")["at"]})
    world.register("later", trigger=once("1h"))
    world.register("manual")
    assert names(world, finished="true") == []
    world.run_for("2m")

    assert (names(world, finished="true"), names(world, finished="false")) == (["done", "ended"], ["later", "manual"])
    assert world.request("GET", "/tasks/done").json["finished"] is True


def test_it_leaves_room_under_max_tasks_and_takes_it_again_with_a_new_slot(any_world):
    world = any_world
    world.tenant("default", max_tasks=1, allowed_targets=["*"])
    world.register("first", trigger=once("10s"))
    with pytest.raises(Conflict, match="max_tasks"):
        world.register("second")
    world.run_for("1m")
    world.register("second")

    with pytest.raises(Conflict, match="max_tasks"):
        world.register("first", trigger=once("1h"))
    acts.delete(world, "first")
    with pytest.raises(Conflict, match="max_tasks"):
        world.register("third")
    acts.delete(world, "second")
    assert world.register("third").name == "third"


def test_delete_when_finished_waits_for_the_last_run_and_keeps_its_history(world):
    world.targets.behave("once", FAIL, SUCCEED, takes="2m")
    world.register("once", trigger=once("1m"), delete_when_finished=True, timeout="5m", retry={"backoff": "1m"})
    world.run_for("4m")

    assert names(world) == ["once"]
    world.run_for("10m")
    assert (names(world), world.states("once")) == ([], ["succeeded"])


@pytest.mark.parametrize("edit", [{"trigger": once("1m")}, {"trigger": once("1h"), "delete_when_finished": True}])
def test_an_edit_calls_the_deletion_off(world, edit):
    world.register("once", trigger=once("1m"), delete_when_finished=True)
    world.register("once", **edit)
    world.run_for("5m")

    assert names(world) == ["once"]


def test_a_pending_delayed_run_keeps_the_task(world):
    world.register("once", trigger=once("1m"), delete_when_finished=True)
    world.request("PUT", "/tasks/once/delayed/a", {"delay": "10m"})
    world.run_for("30m")

    assert (names(world), world.states("once")) == ([], ["succeeded"] * 2)
