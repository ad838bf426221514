"""Moves a world's clock ahead and back, and checks that its tasks still fire."""

from collections import Counter
from datetime import timedelta

from onbeat.engine.background import sweep
from onbeat.model.time import parse_duration, parse_instant
from tests.engine import acts

JUMPS = ("8h", "1d", "365d")
MINUTE = timedelta(minutes=1)


def shift(world, by, *, restart=False):
    """Only the wall clock moves. A process measures its periods on a steady one."""
    world.clock.time += by
    world.next_tick += by
    world.next_sweep += by
    if restart:
        acts.restart(world)
        sweep.recover(world.engine)


def jump(world, by="8h", **options):
    shift(world, parse_duration(by), **options)


def correct(world, by="8h", **options):
    shift(world, -parse_duration(by), **options)


def slots_called(world, task="job", since=0):
    flights = [flight for flight in world.targets.flights[since:] if flight.call.task == task]
    return [parse_instant(flight.call.payload["slot"]) for flight in flights if flight.call.attempt == 1]


def assert_fires_each_minute(world, task="job"):
    """From the second tick on, each slot that has not run does so in its own minute, and none has run twice."""
    world.run_for("2m")
    ran, made = set(slots_called(world, task)), len(world.targets.flights)
    first = world.now.replace(second=0, microsecond=0) + MINUTE
    world.run_until(first + 5 * MINUTE - timedelta(seconds=1))
    flights = [flight for flight in world.targets.flights[made:] if flight.call.task == task]
    fired = {parse_instant(flight.call.payload["slot"]): flight.at for flight in flights}
    assert {slot for slot in fired if slot >= first} == {first + n * MINUTE for n in range(5)} - ran
    assert all(slot <= when < slot + MINUTE for slot, when in fired.items())
    assert max(Counter(slots_called(world, task)).values()) == 1
    return fired


def go_ahead(world, by="8h", **options):
    world.run_for("2m10s")
    jump(world, by, **options)
    world.run_for("3m")
