"""No window of `per` holds more than `limit` starts, and the rest wait."""

from datetime import timedelta

import pytest

from onbeat.model.pool import Throttle
from tests.engine import acts
from tests.engine.customers.shop import ask, fields_at_fault, started
from tests.support.faults import run_becoming, writing
from tests.support.world import FAIL, SUCCEED

ANY = {"overlap": "allow"}


def throttle(world, limit, per, **options):
    return world.request("PUT", "/throttles/partner", {"limit": limit, "per": per}, **options)


def busiest_window(world, seconds):
    times = [flight.at for flight in world.targets.flights]
    return max(sum(start <= at <= start + timedelta(seconds=seconds) for at in times) for start in times)


@pytest.mark.parametrize("takes", ["0s", "300ms", "5s"])
def test_tasks_that_share_a_throttle_use_nearly_all_of_it_however_long_their_calls_take(world, takes):
    throttle(world, 10, "1s")
    for name in "abc":
        world.register(name, throttle="partner", **ANY)
        world.targets.behave(name, takes=takes)
        ask(world, name, None, times=40)
    assert world.runs("c")[-1].reason == "waiting for throttle partner, which allows 10 in 1s"
    world.run_for("20s")

    flights = world.targets.flights
    assert (len(flights), busiest_window(world, 1)) == (120, 10)
    assert 110 / (flights[-1].at - flights[9].at).total_seconds() > 9


def test_calls_that_go_out_long_after_their_claims_do_not_crowd_the_next_window(world, store):
    throttle(world, 3, "1s")
    world.register("call", throttle="partner")
    world.request("POST", "/tasks/call/delayed", {"put": [{"key": key, "delay": "1s"} for key in range(9)]})
    store.before(run_becoming("running"), lambda: world.freeze("300ms"))
    world.run_for("5s")

    assert (world.targets.flights[0].at, len(world.targets.flights), busiest_window(world, 1)) == (
        acts.at("1300ms"),
        9,
        3,
    )


def test_it_works_on_both_stores_and_across_a_restart(any_world):
    world = any_world
    throttle(world, 2, "10s")
    world.register("call", throttle="partner", **ANY)
    ask(world, "call", None, times=5)
    acts.restart(world)
    world.run_for("70s")

    assert (world.states("call"), busiest_window(world, 10)) == (["succeeded"] * 5, 2)


def test_retries_count_and_waiting_costs_no_attempt(world):
    throttle(world, 1, "10s")
    world.targets.behave("call", FAIL, FAIL, SUCCEED)
    world.register("call", throttle="partner", retry={"max_attempts": 3, "backoff": "1s"})
    run = acts.trigger(world, "call")
    world.run_for("30s")

    assert (acts.outcomes(acts.fresh(world, run)), busiest_window(world, 10)) == (["failed", "failed", "succeeded"], 1)


def test_a_task_s_own_throttle_is_for_each_key(world):
    world.register("mail", key="params.customer", throttle={"limit": 1, "per": "1h"}, max_wait="2h", **ANY)
    for customer in "aab":
        ask(world, "mail", customer)

    assert [key for key, _ in started(world)] == ["a", "b"]
    world.run_for("61m")
    assert [key for key, _ in started(world)] == ["a", "b", "a"]


def test_a_run_that_waits_for_a_throttle_holds_no_mutex(world):
    throttle(world, 1, "1m")
    world.register("call", throttle="partner", mutex=["db"], **ANY)
    world.register("other", mutex=["db"])

    assert ask(world, "call", None, times=2).state == "waiting"
    assert acts.trigger(world, "other").state == "succeeded"


def test_a_change_of_rate_applies_to_the_runs_that_wait(world):
    throttle(world, 1, "1h")
    world.register("call", throttle="partner", **ANY)
    ask(world, "call", None, times=5)
    assert throttle(world, 3, "1h").status == 200
    world.settle()

    seen = world.request("GET", "/throttles/partner").json
    assert (len(world.targets.flights), seen["used"], seen["waiting"]) == (3, 3, 2)
    world.register("call", **ANY)
    world.run_for("1m")
    assert len(world.targets.flights) == 5


def test_each_tenant_has_its_own_and_only_an_admin_changes_it(world):
    world.tenant("other")
    assert throttle(world, 1, "1s", token=world.key("operator")).status == 403
    assert throttle(world, 1, "1s", token=world.key("admin")).status == 201
    assert world.request("GET", "/throttles", token=world.key("admin", "other")).json["items"] == []
    assert fields_at_fault(throttle(world, "ten", "1s")) == ["limit"]


def test_deleting_a_throttle_in_use_is_refused(world):
    throttle(world, 1, "1s")
    world.register("call", throttle="partner")
    world.register("mentions", params={"throttle": "partner"})
    refused = world.request("DELETE", "/throttles/partner")

    assert (refused.status, refused.json["detail"]) == (409, "The throttle partner is used by call")
    acts.delete(world, "call")
    assert [world.request("DELETE", "/throttles/partner").status for _ in range(2)] == [204, 404]


def test_a_task_that_takes_up_a_throttle_during_its_deletion_keeps_it(world, store):
    throttle(world, 1, "1s")
    store.before(writing("audit#", "throttle.delete"), lambda: world.register("call", throttle="partner"))

    assert world.request("DELETE", "/throttles/partner").status == 409


def test_an_apply_with_a_bad_task_sets_none_of_its_throttles(world):
    task = {"name": "call", "target": {"url": "https://target.example"}, "throttle": "partner"}
    throttles = {"partner": {"limit": 1, "per": "1s"}}
    bad = world.request("POST", "/tasks/apply", {"tasks": [task | {"timeout": "soon"}], "throttles": throttles})

    assert (bad.status, world.request("GET", "/throttles/partner").status) == (422, 404)
    assert world.request("POST", "/tasks/apply", {"tasks": [task], "throttles": throttles}).status == 200
    assert acts.stored_task(world, "call").spec.throttle == "partner"


def test_a_slow_clock_never_moves_a_start_earlier():
    throttle = Throttle(tenant="t", name="throttle:a", per=timedelta(seconds=4)).started(acts.at("10s"))
    assert throttle.postponed(acts.at("5s"), acts.at("6s")) == throttle
