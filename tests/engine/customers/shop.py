"""Shorthand for tests of keys, throttles and delayed runs."""

import sqlite3
from contextlib import closing
from urllib.parse import quote

from onbeat.engine.core.reader import Reader
from onbeat.engine.runs import unstarted
from onbeat.model.time import format_instant
from tests.engine import acts

SALES = {"trigger": {"event": {"detail-type": ["sale"]}}, "key": "event.detail.customer"}


def send(world, *customers, kind="sale", apart="1s", identity=None):
    for customer in customers:
        event = {"id": identity, "source": "shop", "detail-type": kind, "detail": {"customer": customer}}
        assert world.request("POST", "/events", event).status in (200, 202)
        world.run_for(apart)


def ask(world, task, customer, times=1):
    """Triggers a task whose key is `params.customer`, a millisecond apart, so that the runs have an order."""
    for _ in range(times):
        world.freeze("1ms")
        run = acts.trigger(world, task, {"customer": customer})
    return run


def when(duration):
    return format_instant(acts.at(duration))


def delayed(world, method, key, body=None, task="remind", **options):
    return world.request(method, f"/tasks/{task}/delayed/{quote(key, safe='')}", body, **options)


def put(world, key, due, **fields):
    return delayed(world, "PUT", key, {"at": when(due), **fields})


def pending(world, task="remind", **query):
    return [run["key"] for run in world.request("GET", f"/tasks/{task}/delayed", **query).json["items"]]


def counted(world, tenant="default"):
    return unstarted.total(Reader(world.engine.store), tenant)


def started(world, task=None):
    """Returns each call's key and time."""
    flights = world.targets.of(task) if task else world.targets.flights
    return [(flight.call.payload["key"], flight.at) for flight in flights]


def rows(folder):
    """Returns the key of every row in the `world` fixture's store, but for the counts of requests."""
    with closing(sqlite3.connect(folder / "store.db")) as database:
        return set(database.execute("SELECT pk, sk FROM items WHERE pk NOT LIKE 'requests#%'"))


def fields_at_fault(reply):
    assert reply.status == 422, reply.text
    return [error["field"] for error in reply.json["errors"]]
