"""A busy tenant's quotas are spread over several rows, and stay exact."""

from collections import Counter
from dataclasses import replace

import pytest

from onbeat.engine.background.erasure import delete_tenant
from onbeat.engine.background.reconcile import free_orphans
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import transact
from onbeat.engine.tenants.tenants import listed_pools
from onbeat.model.pool import CONCURRENCY_QUOTA, RATE_QUOTA, Pool, Stripe
from tests.engine import acts
from tests.support.faults import run_becoming
from tests.support.world import HANG, PLATFORM


@pytest.fixture
def world(world, store):
    world.engine = replace(world.engine, settings=replace(world.engine.settings, stripes=4, striped_from=5))
    acts.restart(world)
    return world


def start(world, count, **limits):
    if limits:
        world.tenant("acme", **limits)
        world.register("sync", "acme", overlap="allow", timeout="14m")
        world.targets.behave("sync", HANG)
    for _ in range(count):
        world.clock.sleep(0.1)
        acts.trigger(world, "sync", tenant="acme")


def states(world):
    return Counter(world.states(tenant="acme"))


def shown(world, name):
    items = world.request("GET", "/pools", token=world.key("viewer", "acme")).json["items"]
    assert [item["name"] for item in items] == [CONCURRENCY_QUOTA, RATE_QUOTA]
    return next(item for item in items if item["name"] == name)


def test_claims_and_ends_well_within_the_quotas_do_not_write_their_rows(world, store):
    start(world, 10, max_concurrent_runs=200, runs_per_minute=1000)
    store.commits.clear()
    start(world, 40)
    acts.finish(world, "sync")
    written = Counter(write.key.partition for commit in store.commits for write in commit)
    assert not {Pool.key_of("acme", name).partition for name in (CONCURRENCY_QUOTA, RATE_QUOTA)} & written.keys()
    assert len([partition for partition in written if "#quota:" in partition]) == 8
    assert (shown(world, CONCURRENCY_QUOTA)["used"], shown(world, RATE_QUOTA)["used"]) == (49, 50)
    assert all(holder["task"] == "sync" for holder in shown(world, CONCURRENCY_QUOTA)["holders"])


def test_every_unit_is_used_before_a_run_waits_and_the_waiters_start_in_order(world):
    start(world, 43, max_concurrent_runs=40)
    assert states(world) == {"running": 40, "waiting": 3}
    waiting = world.runs("sync", "waiting", tenant="acme")
    # These took their units from stripes, and give them back to the quota.
    for flight in world.targets.flights[10:12]:
        flight.end()
        world.settle()
    assert [acts.fresh(world, run).state for run in waiting] == ["running", "running", "waiting"]


def test_the_rate_is_exact_in_each_minute_and_what_was_lent_does_not_carry_over(world):
    start(world, 20, runs_per_minute=40)
    assert any(isinstance(pool, Stripe) and pool.size for pool in listed_pools(world.engine, "acme"))
    world.run_for("1m")
    start(world, 45)
    assert states(world) == {"running": 60, "waiting": 5}


def test_a_lower_limit_holds_at_once(world):
    start(world, 20, max_concurrent_runs=200)
    world.tenant("acme", max_concurrent_runs=22)
    start(world, 5)
    assert states(world) == {"running": 22, "waiting": 3}


def test_an_end_that_races_the_taking_back_frees_its_unit(world, store):
    start(world, 20, max_concurrent_runs=40)
    rival = world.new_worker()

    def fill():
        world.worker, ending = rival, world.worker
        start(world, 21)
        world.worker = ending

    store.before(run_becoming("succeeded"), fill)
    world.targets.flights[15].end()
    world.settle()
    assert states(world) == {"running": 40, "succeeded": 1}
    assert shown(world, CONCURRENCY_QUOTA)["used"] == 40


def test_reconciliation_frees_an_orphan_in_a_stripe_and_leaves_the_loan_alone(world):
    start(world, 20, max_concurrent_runs=200)
    assert free_orphans(world.engine) == 0
    holder = world.runs("sync", "running", tenant="acme")[15]
    transact(world.engine, lambda txn: txn.delete(holder.key))
    assert free_orphans(world.engine) == 1
    start(world, 182)
    assert states(world) == {"running": 200, "waiting": 1}
    assert free_orphans(world.engine) == 0


def test_the_stripes_go_with_their_tenant(world):
    start(world, 20, max_concurrent_runs=200)
    keys = [pool.key for pool in listed_pools(world.engine, "acme")]
    delete_tenant(world.engine, PLATFORM, "acme", force=True)
    assert (len(keys), Reader(world.engine.store).many(Pool, keys)) == (10, [])


def test_a_quiet_tenant_counts_its_starts_on_the_row_that_its_claims_write_anyway(world, store):
    start(world, 3, runs_per_minute=8)
    written = {write.key for commit in store.commits for write in commit}

    assert (Pool.key_of("acme", RATE_QUOTA) in written, shown(world, RATE_QUOTA)["used"]) == (False, 3)
    start(world, 7)
    assert states(world) == {"running": 8, "waiting": 2}
