"""Runs and quotas that are in use when the clock is corrected."""

import pytest

from onbeat.engine.events.intake import Arrival, receive
from onbeat.engine.operations.plugin_host import host_for
from onbeat.model.event import Event
from onbeat.model.time import format_instant, parse_instant
from onbeat.ports.host import Spread
from tests.engine import acts
from tests.engine.acts import MINUTELY, at
from tests.engine.clock_jumps.jumps import (
    correct,
    go_ahead,
    jump,
)
from tests.support.world import FAIL, HANG, SUCCEED


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("target", [{}, {"target": acts.CALLBACK}])
def test_a_running_attempt_still_ends_and_frees_its_mutex(world, target, restart):
    go_ahead(world)
    run = acts.start(world, "job", SUCCEED if target else HANG, timeout="3m", mutex=["db"], retry=acts.ONCE, **target)
    waiter = acts.start(world, "waiter", mutex=["db"])
    world.run_for("30s")
    correct(world, restart=restart)
    world.run_for("5m")
    assert acts.outcomes(acts.fresh(world, run)) == ["lost" if restart and not target else "timed_out"]
    assert acts.fresh(world, waiter).state == "succeeded"
    assert acts.fresh(world, waiter).finished_at <= world.now


def test_a_running_attempt_is_not_lost_by_the_correction(world):
    go_ahead(world)
    run = acts.hang(world, "job", timeout="10m")
    correct(world)
    world.run_for("5m")
    acts.finish(world, "job")
    assert acts.outcomes(acts.fresh(world, run)) == ["succeeded"]


def test_the_lease_of_a_worker_that_died_still_expires(world):
    go_ahead(world)
    run = acts.start(world, "job", HANG, SUCCEED, timeout="10m")
    correct(world)
    acts.restart(world)
    world.run_for("4m")
    assert acts.outcomes(acts.fresh(world, run)) == ["lost", "succeeded"]


@pytest.mark.parametrize("fails", ["before the correction", "after it, before a tick"])
def test_a_retry_keeps_its_delay(world, fails):
    go_ahead(world)
    run = acts.start(world, "job", HANG, SUCCEED, retry={"max_attempts": 2, "backoff": "4m"})
    if fails == "before the correction":
        acts.finish(world, "job", FAIL)
    correct(world)
    acts.finish(world, "job", FAIL)
    failed = acts.fresh(world, run)
    delay, ticks_at = failed.next_attempt_at - failed.attempts[0].finished_at, world.next_tick
    world.run_for("10m")
    assert acts.calls(world, "job")[1:] == [ticks_at + delay]


def test_waiters_keep_their_order(world):
    go_ahead(world)
    acts.hang(world, "holder", mutex=["db"], timeout="10m")
    for name in acts.a_second_apart(world, "cab"):
        acts.start(world, name, mutex=["db"])
    correct(world)
    world.run_for("2m")
    acts.finish(world, "holder")
    assert acts.called(world) == ["holder", *"cab"]


def send(world, identity):
    event = Event(id=identity, source="shop", detail_type="order", time=world.now, detail={})
    receive(world.engine, [Arrival("default", event)])


@pytest.mark.parametrize("sent", ["b", "ab", "bc", "abc"], ids=lambda sent: f"events {sent}")
def test_a_debounced_run_starts_with_its_latest_event(world, sent):
    """Event a is sent before the jump, b while the clock is ahead, and c after the correction."""
    world.register("job", trigger={"event": {"source": ["shop"]}, "debounce": {"window": "3m"}})
    world.run_for("10s")
    for identity, then in (("a", jump), ("b", correct), ("c", lambda world: None)):
        if identity in sent:
            send(world, identity)
        world.run_for("1m")
        then(world)
    world.run_for("5m")
    assert [flight.call.payload["event"]["id"] for flight in world.targets.flights] == [sent[-1]]


def test_an_earlier_event_that_is_stored_only_after_the_correction_does_not_replace_a_later_one(world):
    world.register("job", trigger={"event": {"source": ["shop"]}, "debounce": {"window": "3m"}})
    world.run_for("10s")
    jump(world)
    earlier = Event(id="earlier", source="shop", detail_type="sale", time=world.now, detail={})
    world.run_for("1m")
    send(world, "later")
    correct(world)
    receive(world.engine, [Arrival("default", earlier, undated=True)])
    world.run_for("5m")
    assert [flight.call.payload["event"]["id"] for flight in world.targets.flights] == ["later"]


class AnyParams:
    def check_params(self, params):
        pass


@pytest.mark.parametrize("begins", ["before the jump", "while the clock is ahead"])
def test_a_fan_out_with_a_rate_goes_on(world, begins):
    world.engine.catalog.update(dict.fromkeys(("a:parent", "a:shard"), AnyParams()))
    world.register("a:shard", target={"job": "a:shard"})
    world.run_for("10s")
    if begins != "before the jump":
        jump(world)
    run = acts.hang(world, "a:parent", target={"job": "a:parent"})
    spread = Spread("a:shard", [(f"[{n}]", 1) for n in range(8)], {}, max_concurrency=2, per_second=0.02, then=None)
    host_for(world.engine, world.targets.flights[0].call).fan_out(spread)
    acts.finish(world, "a:parent")
    if begins == "before the jump":
        jump(world)
    world.run_for("2m")
    correct(world)
    assert acts.fresh(world, run).state == "running"
    world.run_for("10m")
    assert acts.fresh(world, run).state == "succeeded"
    assert sorted(flight.call.payload["params"]["items"][0] for flight in world.targets.of("a:shard")) == [*range(8)]


def test_a_slot_that_was_running_at_the_correction_is_remembered_until_its_time(world):
    world.targets.behave("job", HANG)
    world.register("job", trigger={"at": format_instant(at("365d4m"))}, timeout="10m")
    go_ahead(world, "365d")
    correct(world, "365d")
    world.run_for("2m")
    acts.finish(world, "job")
    world.engine.store.real.purge(at("365d4m"), 1000)
    assert world.states("job") == ["succeeded"]


def test_the_rate_quota_counts_by_the_right_clock_again(world):
    world.tenant("default", runs_per_minute=1)
    world.register("job", overlap="allow")
    go_ahead(world)
    for _ in range(4):
        acts.trigger(world, "job")
    correct(world)
    world.run_for("5m")
    assert world.states("job") == ["succeeded"] * 4
    assert len({when.replace(second=0) for when in acts.calls(world, "job")}) == 4


def test_the_request_quota_counts_by_the_right_clock_again(world):
    world.tenant("acme", requests_per_minute=2)
    token = world.key("viewer", "acme")
    for move in (jump, correct):
        move(world)
        assert [world.request("GET", "/tasks", token=token).status for _ in range(3)] == [200, 200, 429]


def test_a_task_shows_its_last_and_next_run_by_the_right_clock(world):
    world.register("job", trigger=MINUTELY)
    go_ahead(world)
    correct(world)
    world.run_until(at("8m30s"))
    shown = world.request("GET", "/tasks/job").json
    assert parse_instant(shown["last_run"]["slot"]) == at("8m")
    assert parse_instant(shown["next_run_at"]) == at("9m")
