"""With no bus, a run's events are made only if some pattern of its tenant's may match them."""

from dataclasses import replace

import pytest

from onbeat.engine.events import own_events
from onbeat.ports.bus import NoBus
from tests.engine import acts
from tests.support.world import FAIL

UPDATED = "task.execution.updated"


@pytest.fixture
def world(world):
    world.engine = replace(world.engine, bus=NoBus())
    return world


@pytest.mark.parametrize(
    "pattern",
    [
        {"source": ["onbeat"]},
        {"detail-type": [UPDATED]},
        {"source": ["shop", "onbeat"], "detail-type": [UPDATED]},
        {"source": [{"prefix": "on"}]},
        {"detail": {"task": ["job"]}},
        {"$or": [{"source": ["shop"]}, {"detail": {"state": ["succeeded"]}}]},
    ],
    ids=str,
)
def test_every_kind_of_pattern_still_hears_a_run_end(world, pattern):
    world.register("listener", trigger={"event": pattern})
    acts.start(world, "job")
    heard = [flight.call.payload["event"]["detail"] for flight in world.targets.of("listener")]
    assert ("job", "succeeded") in [(detail["task"], detail["state"]) for detail in heard]


@pytest.mark.parametrize("pattern", [{"source": ["shop"]}, {"source": ["onbeat"], "detail-type": ["other"]}], ids=str)
def test_no_event_is_made_for_patterns_that_cannot_match_it(world, pattern):
    world.register("listener", trigger={"event": pattern})
    assert acts.start(world, "job").state == "succeeded"
    assert acts.events(world, own_events.RUN_UPDATED) == []


def test_a_failure_is_heard_by_a_pattern_for_failures_alone(world):
    world.register("listener", trigger={"event": {"source": ["onbeat"], "detail-type": [own_events.RUN_FAILED]}})
    acts.start(world, "job", FAIL, retry={"max_attempts": 1})
    assert world.states("listener") == ["succeeded"]
