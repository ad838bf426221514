"""An event's run that waits for a time, unless another event cancels it."""

import pytest

from tests.engine import acts
from tests.engine.customers.shop import SALES, counted, delayed, pending, send, started, when
from tests.support.world import HANG

REFUND = {"detail-type": ["refund"]}


def register(world, **trigger):
    world.register("remind", overlap="queue", **SALES | {"trigger": SALES["trigger"] | trigger})


def test_the_second_event_cancels_every_run_of_its_key_and_no_other(any_world):
    world = any_world
    register(world, delay="6m", cancel_on=REFUND)
    send(world, "a", "a", "b")
    assert pending(world) == ["a", "a", "b"]
    send(world, "a", "nobody", kind="refund")
    world.run_for("7m")

    assert started(world) == [("b", acts.at("6m2s"))]
    assert world.states("remind") == ["cancelled", "cancelled", "succeeded"]
    assert world.runs("remind")[0].reason.endswith("(cancel_on)")
    assert counted(world) == 0


def test_it_cancels_the_runs_that_wait_for_their_turn_but_not_the_one_that_has_started(world):
    register(world, cancel_on=REFUND)
    world.targets.behave("remind", HANG)
    send(world, "a", "a", "a")
    send(world, "a", kind="refund")

    assert world.states("remind") == ["running", "cancelled", "cancelled"]


def test_an_event_that_matches_both_patterns_starts_the_wait_again(world):
    register(world, delay="1m", cancel_on=SALES["trigger"]["event"])
    send(world, "a", "a", "a", apart="40s")
    world.run_for("2m")

    assert started(world) == [("a", acts.at("2m20s"))]


@pytest.mark.parametrize("kind", ["sale", "refund"])
def test_a_repeated_event_does_nothing(world, kind):
    register(world, delay="1m", cancel_on=REFUND)
    send(world, "a", kind=kind, identity="same")
    send(world, "a")
    send(world, "a", kind=kind, identity="same")

    assert pending(world) == ["a"] * (2 if kind == "sale" else 1)


def test_the_event_is_kept_for_as_long_as_its_run_is_pending_even_if_that_is_moved(world, store):
    register(world, delay="100d")
    send(world, "a")
    assert delayed(world, "PATCH", "a", {"at": when("300d")}).status == 200
    for _ in range(3):
        world.freeze("100d")
        store.real.purge(world.now, 1000)
        world.run_for("1m")

    assert [flight.call.payload["event"]["detail"] for flight in world.targets.flights] == [{"customer": "a"}]


def test_an_event_beyond_the_quota_leaves_a_skipped_run_that_says_so(world):
    world.tenant("default", max_delayed_runs=1, allowed_targets=["*"])
    register(world, delay="1h")
    send(world, "a", "b")

    assert pending(world) == ["a"]
    assert "max_delayed_runs" in world.runs("remind", "skipped")[0].reason
