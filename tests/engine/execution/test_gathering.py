"""A busy worker records the ends of its calls together, except those for which another run waits."""

from datetime import timedelta

import pytest

from onbeat.engine.execution.pacing import UNGATHERED, Pacing
from onbeat.model.errors import Unavailable

GATHER = timedelta(milliseconds=100)


@pytest.fixture
def hurried():
    return []


@pytest.fixture
def world(world, hurried):
    """Its worker has just recorded so many ends that it has begun to gather them."""
    world.worker = world.new_worker(pacing=Pacing(GATHER), hurry_feed=lambda: hurried.append(world.now))
    world.register("lone", overlap="allow")
    world.register("parent")
    for _ in range(UNGATHERED + 1):
        run(world, "lone")
    assert set(world.states("lone")) == {"succeeded"}
    return world


def run(world, task):
    assert world.request("POST", f"/tasks/{task}/trigger").status == 202
    world.settle()


@pytest.mark.parametrize("trigger", [None, {"after": "lone"}, {"event": {"source": ["shop"]}}], ids=str)
def test_an_end_that_nothing_follows_waits_for_the_interval(world, hurried, trigger):
    world.register("other", trigger=trigger)
    run(world, "parent")
    assert world.states("parent") == ["running"]
    world.run_until(world.now + GATHER)
    assert (world.states("parent"), hurried) == (["succeeded"], [])


@pytest.mark.parametrize("after", ["parent", ["parent", "lone"]], ids=str)
def test_the_end_of_a_parent_is_recorded_at_once_and_hurries_the_feed(world, hurried, after):
    world.register("child", trigger={"after": after})
    run(world, "parent")
    assert (world.states("parent"), len(world.runs("child")), hurried) == (["succeeded"], 1, [world.now])


def test_a_run_is_called_even_if_its_followers_cannot_be_read(world, monkeypatch):
    def unavailable(*_):
        raise Unavailable("down")

    monkeypatch.setattr("onbeat.engine.execution.worker.is_followed", unavailable)
    run(world, "parent")
    world.run_until(world.now + GATHER)
    assert world.states("parent") == ["succeeded"]
