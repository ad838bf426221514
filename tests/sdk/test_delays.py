"""`ctx.trigger` with a key and a delay."""

from datetime import timedelta

import pytest

from onbeat.sdk import Invalid


@pytest.fixture
def harness(jobs, start):
    jobs.add_job(lambda ctx, params: [ctx.key, params], "mail:remind")
    jobs.add_job(
        lambda ctx, params: ctx.trigger("mail:remind", params, key=params["user"], delay="3d").status, "user:join"
    )
    jobs.add_job(lambda ctx, params: ctx.cancel_delayed("mail:remind", params["user"]), "user:activate")
    return start()


def test_a_job_delays_replaces_and_cancels_a_run_by_its_key(harness):
    for user, plan in ((1, "free"), (2, "free"), (1, "paid")):
        assert harness.run("user:join", {"user": user, "plan": plan}).result == "accepted"
        harness.advance("1h")
    assert [harness.run("user:activate", {"user": user}).result for user in (2, 3)] == [True, False]
    harness.advance("4d")

    assert [run.result for run in harness.runs("mail:remind") if run.attempt] == [["1", {"user": 1, "plan": "paid"}]]


def test_delayed_runs_without_a_key_all_run(harness):
    for _ in range(2):
        harness.context().trigger("mail:remind", delay=timedelta(hours=1))
    harness.advance("2h")

    assert [run.state for run in harness.runs("mail:remind")] == ["succeeded"] * 2


def test_overlap_goes_by_the_key_of_a_trigger(harness):
    outcomes = [harness.context().trigger("mail:remind", key=key).status for key in "aba"]

    assert outcomes == ["accepted", "accepted", "already_running"]


@pytest.mark.parametrize(("options", "field"), [({"key": "x" * 257}, "key"), ({"delay": "20000d"}, "delay")])
def test_bad_options_name_their_field(harness, options, field):
    with pytest.raises(Invalid) as raised:
        harness.context().trigger("mail:remind", **options)

    assert raised.value.faults[0].field == field
