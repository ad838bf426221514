"""Runs that were waiting, or were refused, when a clock that had run ahead was corrected."""

from datetime import timedelta

import pytest

from onbeat.ports.targets import Outcome
from tests.engine import acts
from tests.engine.clock_jumps.jumps import shift
from tests.support.world import HANG, SUCCEED

DAY = timedelta(days=1)


@pytest.fixture
def ahead(world):
    world.run_for("1s")
    shift(world, DAY)
    world.tick()
    return world


def test_a_key_s_runs_keep_their_order(ahead):
    ahead.targets.behave("sync", HANG, SUCCEED)
    ahead.register("sync", key="params.customer", overlap="queue")
    for number in acts.a_second_apart(ahead, range(3)):
        acts.trigger(ahead, "sync", {"customer": "a", "number": number})
    shift(ahead, -DAY)
    ahead.losing_hints = True
    ahead.tick()
    ahead.losing_hints = False
    acts.trigger(ahead, "sync", {"customer": "a", "number": 3})
    acts.finish(ahead, "sync")
    ahead.run_for("2m")
    assert [flight.call.payload["params"]["number"] for flight in ahead.targets.flights] == [0, 1, 2, 3]


def test_a_call_that_is_refused_just_after_the_correction_is_tried_again_soon(ahead):
    run = acts.start(ahead, "job", HANG, SUCCEED)
    shift(ahead, -DAY)
    acts.finish(ahead, "job", Outcome("failed", error="throttled", refused=True))
    ahead.run_for("2m")
    assert acts.fresh(ahead, run).state == "succeeded"
