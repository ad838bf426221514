"""A crowd of runs is claimed a moment before it is due, and called when it is."""

from datetime import timedelta

import pytest

from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import transact
from onbeat.engine.execution.pacing import Pacing
from onbeat.engine.operations import run_commands
from onbeat.engine.runs import quota_stripes
from onbeat.engine.runs.metrics import TRIGGER_LATENCY
from tests.engine import acts
from tests.support.world import PLATFORM, START

MS = timedelta(milliseconds=1)
DUE = START + timedelta(seconds=10)


@pytest.fixture
def world(world):
    # At this lead, five runs are a crowd.
    world.worker = world.new_worker(lead_per_run=4 * MS)
    return world


def crowd(world, count=10, tenant="default", apart=timedelta(0), due=DUE, **fields):
    for number in range(count):
        world.register(f"t{number}", tenant, trigger={"at": (due + number * apart).isoformat()}, **fields)


def claimed(world, tenant="default"):
    """The tenant's own list shows a run only once it is due."""
    return sum(len(world.runs(f"t{number}", tenant=tenant)) for number in range(150))


def times_of_calls(world):
    return [flight.at for flight in world.targets.flights]


def test_a_crowd_is_claimed_ahead_and_called_when_it_is_due(world):
    crowd(world)
    world.run_until(DUE - 41 * MS)
    assert claimed(world) == 0
    world.run_until(DUE - MS)
    assert (claimed(world), times_of_calls(world)) == (10, [])
    world.run_for("1s")
    assert times_of_calls(world) == [DUE] * 10
    assert {(run.state, run.started_at, run.attempt) for run in world.runs()} == {("succeeded", DUE, 1)}


def test_a_few_runs_are_left_until_they_are_due(world):
    crowd(world, 4)
    world.run_until(DUE - MS)
    assert claimed(world) == 0
    world.run_for("1s")
    assert times_of_calls(world) == [DUE] * 4


def test_no_run_is_claimed_more_than_half_a_second_ahead(world):
    crowd(world, 150)
    world.run_until(DUE - 501 * MS)
    assert claimed(world) == 0
    world.run_until(DUE - 500 * MS)
    assert claimed(world) > 0


def test_a_stream_s_claims_share_commits_and_each_call_keeps_its_own_time(world):
    crowd(world, 40, apart=10 * MS)
    world.run_until(DUE - MS)
    assert claimed(world) > 10
    world.run_for("1s")
    assert times_of_calls(world) == [DUE + number * 10 * MS for number in range(40)]


@pytest.mark.parametrize(
    "fields",
    [
        {"mutex": ["db"]},
        {"throttle": {"limit": 5, "per": "1s"}},
        {"overlap": "replace"},
        {"retry": {"max_attempts": 1}},
        {"target": {"lambda": "arn:aws:lambda:eu-west-1:111122223333:function:work"}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_run_that_contends_or_has_one_attempt_or_no_url_is_left_until_it_is_due(world, fields):
    crowd(world, **fields)
    world.run_until(DUE - MS)
    assert claimed(world) == 0
    world.run_for("1s")
    assert times_of_calls(world) == [DUE] * 10


def test_half_of_a_quota_is_left_for_the_runs_that_come_first_when_they_are_due(world):
    world.tenant("acme", max_concurrent_runs=4)
    crowd(world, tenant="acme")
    world.register("urgent", "acme", trigger={"at": DUE.isoformat()}, priority=5, mutex=["db"])
    world.run_until(DUE - MS)
    assert claimed(world, "acme") == 2
    world.run_for("1s")
    assert "urgent" in [flight.call.task for flight in world.targets.flights[:4]]
    assert world.states(tenant="acme") == ["succeeded"] * 11


def test_a_slot_is_not_skipped_for_a_run_that_ends_just_before_it(world):
    crowd(world)
    world.targets.behave("t0", takes="9999ms")
    acts.trigger(world, "t0")
    world.run_for("30s")
    assert world.states("t0") == ["succeeded"] * 2
    assert acts.calls(world, "t0") == [START, DUE]


def test_a_pause_before_the_claim_stops_the_slot_and_one_after_it_does_not(world):
    crowd(world)
    world.run_until(DUE - 41 * MS)
    acts.pause(world, "t0")
    world.run_until(DUE - MS)
    acts.pause(world, "t1")
    world.run_for("1s")
    assert (world.states("t0"), world.states("t1")) == ([], ["succeeded"])


def test_a_run_that_is_cancelled_before_its_time_is_never_called(world):
    crowd(world)
    world.run_until(DUE - 10 * MS)
    transact(world.engine, lambda txn: run_commands.cancel(txn, PLATFORM, world.runs("t0")[0].id, None))
    # The change feed has not told the worker.
    world.clock.time = DUE
    world.worker.step()
    world.run_for("1m")
    assert (world.states("t0"), world.targets.of("t0")) == (["cancelled"], [])


def test_a_worker_that_is_draining_still_makes_the_calls_that_it_has_claimed(world):
    crowd(world)
    world.run_until(DUE - MS)
    world.worker.stop_claiming()
    assert not world.worker.idle
    world.run_for("1s")
    assert (world.states(), world.worker.idle) == (["succeeded"] * 10, True)


def test_a_crash_before_the_call_costs_an_attempt_and_no_slot(world):
    crowd(world)
    world.run_until(DUE - MS)
    acts.restart(world)
    world.run_for("10m")
    assert {tuple(acts.outcomes(run)) for run in world.runs()} == {("lost", "succeeded")}
    assert len(times_of_calls(world)) == 10
    assert min(times_of_calls(world)) >= DUE


def test_claimed_runs_do_not_wait_for_a_clock_that_has_gone_back(world):
    crowd(world)
    world.run_until(DUE - MS)
    world.clock.time -= timedelta(hours=8)
    world.settle()
    assert len(times_of_calls(world)) == 10


def test_a_run_claimed_just_after_the_clock_went_back_still_waits_for_its_time(world, monkeypatch):
    crowd(world)
    world.run_until(DUE - 41 * MS)
    # The clock is ahead as the worker's round begins, and is corrected before it claims.
    readings = iter([world.now + timedelta(hours=8)])
    world.clock.time = DUE - 10 * MS
    monkeypatch.setattr(world.clock, "now", lambda: next(readings, world.clock.time))
    world.worker.step()
    assert claimed(world) == 10
    world.run_for("1s")
    assert (times_of_calls(world), world.states()) == ([DUE] * 10, ["succeeded"] * 10)


def test_another_tenant_s_call_does_not_wait_behind_a_crowd_s(world):
    world.worker = world.new_worker(lead_per_run=4 * MS, pacing=Pacing(round_length=60 * MS))
    world.tenant("other")
    crowd(world, 150)
    world.register("beat", "other", trigger={"at": DUE.isoformat()}, mutex=["own"])
    world.run_for("11s")
    assert [flight.call.task for flight in world.targets.flights].index("beat") <= 100
    assert times_of_calls(world) == [DUE] * 151


def test_a_held_call_that_goes_out_late_is_recorded_as_late_and_has_its_whole_timeout(world):
    crowd(world, sla={"start_within": "2s"}, timeout="2s")
    world.targets.behave("t0", takes="1s")
    world.run_until(DUE - MS)
    world.freeze("3001ms")
    world.run_for("1m")
    late = DUE + timedelta(seconds=3)
    found = {(run.state, run.attempt, run.started_at, run.attempts[0].started_at, run.breaches) for run in world.runs()}
    assert found == {("succeeded", 1, late, late, ("start",))}
    assert world.metrics.observed[TRIGGER_LATENCY, "default"] == [3.0] * 10


@pytest.mark.parametrize(("limit", "ahead"), [(20, 0), (60_000, 10)])
def test_starts_at_the_turn_of_a_minute_count_in_their_own_minute(world, limit, ahead):
    due = START + timedelta(minutes=1)
    world.tenant("acme", runs_per_minute=limit)
    crowd(world, tenant="acme", due=due)
    world.register("manual", "acme", overlap="allow")
    for _ in range(12):
        acts.trigger(world, "manual", tenant="acme")
    world.run_until(due - MS)
    assert claimed(world, "acme") == ahead
    acts.trigger(world, "manual", tenant="acme")
    world.run_for("1s")
    assert len(world.targets.of("manual")) == 13
    # A start in the last moment of the old minute may count in the new one too.
    assert quota_stripes.rate_quota(Reader(world.engine.store), "acme", world.now).starts == 10 + bool(ahead)
