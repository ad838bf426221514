"""A clock that runs ahead and is corrected: tasks fire again, and no slot that ran is repeated."""

import pytest

from onbeat.engine.background import clock_jumps
from onbeat.model.time import format_instant, parse_instant
from tests.engine import acts
from tests.engine.acts import MINUTELY, at
from tests.engine.clock_jumps.jumps import (
    JUMPS,
    MINUTE,
    assert_fires_each_minute,
    correct,
    go_ahead,
    jump,
    slots_called,
)
from tests.support.world import HANG, START, SUCCEED


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("by", JUMPS)
def test_tasks_fire_again_once_the_clock_is_corrected(world, by, restart):
    world.register("job", trigger=MINUTELY)
    go_ahead(world, by, restart=restart)
    correct(world, by, restart=restart)
    assert len(assert_fires_each_minute(world)) == 5
    assert world.metrics.counts[clock_jumps.CLOCK_JUMPS, "default"] == 1
    assert sum(run.slots for run in world.runs("job") if run.slot <= world.now) == (world.now - START) // MINUTE


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace", "allow"])
@pytest.mark.parametrize("misfire", ["latest", "skip", "all"])
def test_every_policy_recovers(world, misfire, overlap):
    world.targets.behave("job", takes="20s")
    world.register("job", trigger=MINUTELY, misfire=misfire, overlap=overlap, mutex=["db"])
    go_ahead(world, "1h")
    correct(world, "1h")
    world.run_for("10m")
    assert len(assert_fires_each_minute(world)) >= 4


@pytest.mark.parametrize("fields", [{"trigger": {"cron": "* * * * *"}}, {"trigger": MINUTELY, "jitter": "50s"}])
def test_cron_and_jitter_recover(world, fields):
    world.register("job", **fields)
    go_ahead(world)
    correct(world)
    assert len(assert_fires_each_minute(world)) >= 5


@pytest.mark.parametrize("restart", [False, True])
def test_when_the_time_comes_only_the_slots_that_ran_are_passed_over(world, restart):
    world.register("job", trigger=MINUTELY)
    go_ahead(world, "30m")
    correct(world, "30m", restart=restart)
    early, made = [slot for slot in slots_called(world) if slot > world.now], len(world.targets.flights)
    world.run_until(at("45m"))
    assert early == acts.times("33m", "34m", "35m")
    later = [(parse_instant(flight.call.payload["slot"]), flight.at) for flight in world.targets.flights[made:]]
    assert later == [(slot, slot) for n in range(7, 46) if (slot := START + n * MINUTE) not in early]


@pytest.mark.parametrize(("misfire", "when"), [("latest", "8h3m"), ("skip", "20m")])
def test_a_one_off_runs_once(world, misfire, when):
    world.register("job", trigger={"at": format_instant(at("20m"))}, misfire=misfire)
    go_ahead(world)
    correct(world)
    world.run_until(at("30m"))
    assert (acts.calls(world, "job"), world.states("job")) == ([at(when)], ["succeeded"])
    assert len({event.id for event in world.events}) == len(world.events)


def created(world):
    world.register("new", trigger=MINUTELY)
    return "new"


def edited(world):
    world.register("job", trigger={"cron": "* * * * *"})


def paused_and_resumed(world):
    acts.pause(world, "job")
    world.run_for("1m")
    acts.resume(world, "job")


def made_again(world):
    acts.delete(world, "job")
    world.register("job", trigger=MINUTELY)


@pytest.mark.parametrize("change", [created, edited, paused_and_resumed, made_again])
def test_a_task_that_was_changed_while_the_clock_was_ahead_fires(world, change):
    world.register("job", trigger=MINUTELY)
    go_ahead(world)
    name = change(world) or "job"
    world.run_for("1m")
    correct(world)
    assert len(assert_fires_each_minute(world, name)) == 5
    assert acts.stored_task(world, name).updated_at <= world.now


@pytest.mark.parametrize(
    "stop", [acts.delete, lambda world, name: world.register(name)], ids=["deleted", "unscheduled"]
)
def test_a_task_that_has_no_schedule_at_the_correction_loses_no_slot_once_it_has_one_again(world, stop):
    world.targets.behave("job", HANG, SUCCEED)
    world.register("job", trigger=MINUTELY, overlap="skip", timeout="14m", retry=acts.ONCE)
    go_ahead(world, "10m")
    acts.finish(world, "job")
    assert {run.state for run in world.runs("job") if (run.last_slot or run.slot) > at("10m")} >= {"missed", "skipped"}
    stop(world, "job")
    correct(world, "10m")
    world.run_until(at("9m30s"))
    world.register("job", trigger=MINUTELY)
    world.run_until(at("30m"))
    assert sorted(slots_called(world)) == [at("1m"), *(at(f"{n}m") for n in range(10, 31))]
    assert [run for run in world.runs("job", "missed") if (run.last_slot or run.slot) >= at("10m")] == []


def test_a_resume_before_the_first_tick_after_the_jump_holds(world):
    world.register("job", trigger=MINUTELY)
    acts.pause(world, "job")
    world.run_for("10s")
    jump(world)
    acts.resume(world, "job")
    world.run_for("3m")
    correct(world)
    assert len(assert_fires_each_minute(world)) == 5


def test_a_pause_that_was_made_while_the_clock_was_ahead_holds(world):
    world.register("job", trigger=MINUTELY)
    go_ahead(world)
    acts.pause(world, "job")
    correct(world)
    made, runs = len(world.targets.flights), {run.id for run in world.runs("job")}
    world.run_for("5m")
    assert (len(world.targets.flights), {run.id for run in world.runs("job")} - runs) == (made, set())
    acts.resume(world, "job")
    assert len(assert_fires_each_minute(world)) == 5


def test_a_pause_that_the_jump_passed_over_holds_until_its_time_even_after_an_outage(world):
    world.register("job", trigger=MINUTELY)
    world.run_for("1s")
    acts.pause(world, "job", until=at("1h"))
    world.freeze("30m")
    go_ahead(world)
    correct(world)
    made = len(world.targets.flights)
    world.run_until(at("61m"))
    assert slots_called(world, since=made) == acts.times("60m", "61m")


def test_a_planned_run_that_was_cancelled_stays_cancelled(world):
    world.register("job", trigger=MINUTELY)
    world.run_for("1m")
    acts.cancel(world, world.runs("job", "scheduled")[2])
    correct(world, "30s")
    world.run_until(at("5m"))
    assert slots_called(world) == acts.times("1m", "2m", "3m", "5m")
