"""What pre-flight does differently when it has much to plan."""

from dataclasses import replace

import pytest

from onbeat.engine.core.reader import Reader
from onbeat.engine.tasks.preflight import preflight
from onbeat.model.task import Cursor
from tests.engine import acts
from tests.support.faults import writing


def configure(world, **settings):
    world.engine = replace(world.engine, settings=replace(world.engine.settings, **settings))
    acts.restart(world)


def copy_of(world, task):
    return Reader(world.engine.store).get(Cursor, Cursor.key_of("default", task)).task_copy


@pytest.mark.parametrize("racing", [False, True])
def test_the_copy_of_a_task_on_its_cursor_never_outlives_an_edit(world, store, racing):
    def edit():
        world.register("beat", trigger={"every": "7m"})

    configure(world, copied_from=1)
    world.register("beat", trigger={"every": "5m"})
    if racing:
        store.before(writing("cursor#", "task_copy"), edit)
    world.run_for("9m")
    if not racing:
        assert copy_of(world, "beat").revision == 1
        edit()
    edited = acts.stored_task(world, "beat").updated_at
    world.run_for("40m")

    later = [call.timestamp() for call in acts.calls(world, "beat") if call > edited]
    assert (len(later) >= 5, {at % 420 for at in later}, copy_of(world, "beat").revision) == (True, {0}, 2)


def test_catching_up_is_rationed_for_each_tick_and_loses_no_slot(world):
    configure(world, catch_up_rows=20)
    world.register("beat", trigger=acts.MINUTELY, misfire="all", overlap="allow")
    world.freeze("100m")
    before = len(world.runs("beat", "scheduled"))
    preflight(world.engine)

    assert len(world.runs("beat", "scheduled")) - before == 20
    world.run_for("10m")
    assert world.states("beat") == ["succeeded"] * 110
