from functools import partial

import pytest

from onbeat.engine.background import passes


@pytest.fixture
def world(world):
    world.tick = partial(passes.run_passes, world.engine, passes.passes_of("tick"))
    return world
