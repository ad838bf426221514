"""A worker with `claims_next` passes a pool on in the commit that frees it."""

import pytest

from tests.engine import acts
from tests.support.faults import run_becoming
from tests.support.world import HANG


@pytest.fixture
def queued(world):
    world.worker = world.new_worker(wakes_waiters=True, claims_next=True)
    return [acts.start(world, name, HANG, mutex=["db"]) for name in acts.a_second_apart(world, "abc")]


def test_the_end_and_the_next_start_are_one_commit(world, store, queued):
    store.commits.clear()
    acts.finish(world, "a")
    (commit,) = (commit for commit in store.commits if any(map(run_becoming("succeeded"), commit)))

    assert any(map(run_becoming("running"), commit))
    assert [acts.fresh(world, run).state for run in queued] == ["succeeded", "running", "waiting"]


def test_a_pause_that_races_the_hand_over_holds(world, store, queued):
    store.before(run_becoming("succeeded"), lambda: acts.pause(world, "b"))
    acts.finish(world, "a")

    assert acts.called(world) == ["a", "c"]
