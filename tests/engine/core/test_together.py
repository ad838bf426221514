"""Events that one tenant publishes at the same time are taken in together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from onbeat.engine.core import together
from onbeat.engine.events.intake import Arrival, receive_one
from onbeat.model.errors import Unavailable
from onbeat.model.event import Event
from tests.support.faults import writing
from tests.support.server import eventually
from tests.support.world import START


def publish(world, identity, tenant="default"):
    event = Event(id=identity, source="shop", detail_type="sale", time=START, detail={})
    return receive_one(world.engine, Arrival(tenant, event))


@pytest.fixture
def held(world, store):
    """Publishes one event whose commit is held, and five that wait behind it. Gives their futures, and the release."""
    world.register("ship", trigger={"event": {"source": ["shop"]}}, overlap="queue")
    reached, release = threading.Event(), threading.Event()
    store.before(writing("event#"), lambda: reached.set() or release.wait(30))
    with ThreadPoolExecutor(6) as threads:
        futures = [threads.submit(publish, world, "first")]
        assert reached.wait(30)
        futures += [threads.submit(publish, world, f"e{number}") for number in range(5)]
        eventually(lambda: sum(map(len, together._queues.values())) == 5)
        store.commits.clear()
        yield futures, release
        release.set()
    assert together._queues == {}


def test_those_that_waited_share_one_commit_and_each_gets_its_own_run(world, store, held):
    futures, release = held
    release.set()
    runs = [run for future in futures for run in future.result(30)]
    assert sorted(runs) == sorted(run.id for run in world.runs("ship"))
    assert (len(set(runs)), len(store.commits)) == (6, 1)


def test_a_failure_reaches_every_caller_of_its_group_and_no_other(world, store, held):
    (first, *others), release = held
    store.lose_reply(writing("event#"), committed=False)
    release.set()
    assert len(first.result(30)) == 1
    assert [type(future.exception(30)) for future in others] == [Unavailable] * 5
    assert len(publish(world, "later")) == 1


def test_another_tenant_does_not_wait_for_them(world, held):
    world.tenant("other")
    world.register("ship", "other", trigger={"event": {"source": ["shop"]}})
    assert len(publish(world, "theirs", "other")) == 1
