"""Corrections that are interrupted, raced or unrecorded, and clocks that go too far back."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from onbeat.engine.background import clock_jumps
from onbeat.engine.background.clock_jumps import check_clock
from onbeat.engine.core.transaction import transact
from onbeat.engine.tasks.preflight import preflight
from onbeat.model.clock_mark import CLOCK_KEY, ClockMark
from onbeat.model.errors import ClockBehind
from onbeat.model.time import parse_duration
from tests.engine import acts
from tests.engine.acts import MINUTELY, at
from tests.engine.clock_jumps.jumps import (
    JUMPS,
    MINUTE,
    assert_fires_each_minute,
    correct,
    go_ahead,
    jump,
)
from tests.support.faults import Crash
from tests.support.world import HANG, SUCCEED


@pytest.mark.parametrize("by", JUMPS)
def test_a_clock_that_was_ahead_from_the_first_start(world, by):
    world.register("job", trigger=MINUTELY)
    world.run_for("3m10s")
    correct(world, by)
    assert len(assert_fires_each_minute(world)) == 5


@pytest.mark.parametrize("commits_made", range(1, 9))
def test_a_crash_in_the_middle_of_turning_back_loses_nothing(world, monkeypatch, commits_made):
    world.register("job", trigger=MINUTELY, misfire="skip")
    go_ahead(world)
    acts.pause(world, "job")
    acts.resume(world, "job")
    world.register("other", trigger=MINUTELY, overlap="queue")
    world.targets.behave("other", HANG, SUCCEED)
    world.run_for("7m")
    correct(world)
    commit_many, made = world.engine.store.commit_many, []

    def crashing(commits):
        answers = []
        for commit in commits:
            answers += commit_many([commit])
            made.append(commit)
            if len(made) == commits_made:
                raise Crash
        return answers

    with monkeypatch.context() as patch, suppress(Crash):
        patch.setattr(world.engine.store, "commit_many", crashing)
        check_clock(world.engine)
    assert len(made) == commits_made
    preflight(world.engine)
    assert len(assert_fires_each_minute(world)) == len(assert_fires_each_minute(world, "other")) == 5
    slots = [run.slot for run in world.runs("job") if at("13m") <= run.slot <= world.now]
    assert slots == [at("13m") + n * MINUTE for n in range((world.now - at("12m")) // MINUTE)]


def test_a_correction_during_the_check_is_not_overlooked(world, monkeypatch):
    world.register("job", trigger=MINUTELY)
    go_ahead(world)
    world.freeze("1m")
    with monkeypatch.context() as patch:
        patch.setattr(clock_jumps, "transact", lambda engine, step: (correct(world), transact(engine, step)))
        check_clock(world.engine)
    assert len(assert_fires_each_minute(world)) == 5


def test_a_write_that_was_under_way_at_the_correction_is_turned_back_too(world):
    go_ahead(world)
    correct(world)
    world.tick()
    jump(world)
    world.register("job", trigger=MINUTELY)
    correct(world)
    assert len(assert_fires_each_minute(world)) == 5


def without_a_mark(world):
    """As a release that kept no mark leaves its store."""
    transact(world.engine, lambda txn: txn.delete(CLOCK_KEY))


@pytest.mark.parametrize("misfire", ["latest", "skip"])
def test_a_store_that_was_left_ahead_with_no_mark_is_healed(world, misfire):
    world.register("job", trigger=MINUTELY, misfire=misfire)
    go_ahead(world, "1d")
    without_a_mark(world)
    correct(world, "1d", restart=True)
    assert len(assert_fires_each_minute(world)) == 5


def believed_after_a_week(world):
    later = world.now + timedelta(days=8)
    acts.plant(world, ClockMark(seen_at=later, believed=later))


@pytest.mark.parametrize("past", [without_a_mark, believed_after_a_week])
def test_a_clock_that_goes_back_beyond_history_is_refused_until_retention_is_longer(world, past):
    world.register("job", trigger=MINUTELY)
    go_ahead(world, "365d")
    past(world)
    correct(world, "365d")
    with pytest.raises(
        ClockBehind, match=r"says 2030-01-07T00:05:10.*has said 2031-01.*set retention to at least 3\d\dd"
    ) as no:
        world.tick()

    advised = parse_duration(re.search(r"at least (\w+)", str(no.value))[1])
    patient = replace(world.engine, settings=replace(world.engine.settings, retention=advised))
    check_clock(patient)
    assert len(assert_fires_each_minute(world)) == 5
    correct(world, "1m30s")
    assert len(assert_fires_each_minute(world)) == 5


def test_a_clock_that_was_wrongly_far_behind_changes_nothing(world):
    world.register("job", trigger=MINUTELY)
    world.run_for("1s")
    acts.plant(world, ClockMark(seen_at=at("60d"), believed=at("60d")))
    jump(world, "60d")
    world.run_for("2m")
    correct(world, "50d")
    with pytest.raises(ClockBehind):
        world.tick()
    jump(world, "50d")
    assert len(assert_fires_each_minute(world)) == 5
