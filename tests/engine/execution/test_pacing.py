"""The size of a burst's batches, and whose runs go into them."""

from datetime import timedelta

import pytest

from onbeat.engine.execution.pacing import Pacing
from tests.support.world import START

MS = timedelta(milliseconds=1)


def sizes(pacing, now, each_run, rounds):
    """Plays rounds that are all full, in which each run takes this long."""
    found = []
    for _ in range(rounds):
        found.append(pacing.next_size(now))
        pacing.note_full_batch(now)
        now += found[-1] * each_run
    return found


@pytest.mark.parametrize(
    ("each_run", "expected"), [(MS / 10, [16, 32, 64, 100]), (2 * MS, [16, 30, 30, 30]), (20 * MS, [16] * 4)]
)
def test_batches_are_sized_to_the_length_of_a_round(each_run, expected):
    assert sizes(Pacing(round_length=60 * MS), START, each_run, 4) == expected


def test_the_first_batch_after_a_rest_is_a_whole_one():
    pacing = Pacing(round_length=60 * MS)
    pacing.next_size(START)
    assert sizes(pacing, START + timedelta(minutes=1), 2 * MS, 3) == [100, 30, 30]


def test_without_a_round_length_every_batch_is_a_whole_one():
    assert sizes(Pacing(), START, 20 * MS, 3) == [100] * 3


@pytest.mark.parametrize(("overlap", "first"), [("allow", True), ("queue", False)])
def test_a_slot_that_is_due_passes_its_task_s_backlog_only_if_their_order_does_not_matter(world, overlap, first):
    trigger = {"every": "10s", "start_at": "2030-01-07T00:10:00Z"}
    world.register("beat", trigger=trigger, misfire="all", overlap=overlap)
    world.freeze("20m")
    world.tick()
    world.settle()
    slots = [flight.call.payload["slot"] for flight in world.targets.flights]
    assert len(slots) == 61
    assert ("2030-01-07T00:20:00Z" in slots[:3]) is first


def test_the_highest_priority_gets_the_mutex_however_small_the_batch(world):
    world.worker = world.new_worker(pacing=Pacing(round_length=60 * MS), lead_per_run=MS)
    for number in range(120):
        world.register(f"t{number}", trigger={"at": "2030-01-07T00:00:05Z"}, mutex=["db"], priority=5 * (number == 77))
    world.run_for("6s")
    assert world.targets.flights[0].call.task == "t77"
