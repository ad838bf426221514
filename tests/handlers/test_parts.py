"""A pass with much to do is shared out, and a busy tenant's lists are spread over several keys."""

from collections import Counter
from datetime import timedelta

import pytest

from onbeat.adapters.aws import dynamodb_layout as layout
from onbeat.engine.background import sweep as sweeping
from onbeat.engine.core import sharing
from onbeat.engine.core.reader import Reader, walk_list
from onbeat.engine.core.transaction import transact
from onbeat.engine.runs import queries
from onbeat.engine.tasks.register import register
from onbeat.engine.tenants.tenants import put_tenant
from onbeat.handlers import preflight, reconcile, sharding, sweep
from onbeat.model.errors import Invalid
from onbeat.model.run import Run, run_id
from onbeat.model.tenant import Limits
from onbeat.model.watch import WATCH_PARTITION, Watch
from onbeat.ports.store import Key, Put, Span
from tests.handlers.lambdas import PLATFORM, Context, sample, sqs_event
from tests.support.world import FakeClock

ITSELF = Context(invoked_function_arn="itself")
PARTS = "/2015-03-31/functions/itself/invocations"
TARGET = {"url": "https://target.example/run"}


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(sharing, "MANY_KEYS", 10)
    monkeypatch.setattr(sharing, "MANY_TENANTS", 3)


@pytest.fixture
def parts(receiver):
    return lambda: sorted((request.json for request in receiver.requests(PARTS)), key=lambda e: e["part"]["number"])


def unplanned(aws, count, monkeypatch):
    """Registers tasks, and moves the clock on until their slots are within the horizon."""
    now = aws.engine.clock.now()
    for number in range(count):
        trigger = {"at": (now + timedelta(minutes=30)).replace(microsecond=0).isoformat()}
        register(aws.engine, PLATFORM, {"name": f"task-{number}", "target": TARGET, "trigger": trigger})
    monkeypatch.setattr(aws.engine.clock, "now", lambda: now + timedelta(minutes=28))


def planned(aws):
    return Counter(
        run.task for run in queries.every_run(aws.engine, "default", queries.RunFilter(None, ("scheduled",)))
    )


def test_a_tick_with_little_to_do_does_it_all(aws, parts, monkeypatch):
    unplanned(aws, 9, monkeypatch)
    assert (preflight.handler(sample("preflight"), ITSELF), parts()) == ({"planned": 9}, [])


def test_a_busy_tick_leaves_each_shard_to_an_invocation_of_its_own(aws, parts, monkeypatch):
    unplanned(aws, 20, monkeypatch)
    assert preflight.handler(sample("preflight"), ITSELF) == {"planned": 0}
    counts = [preflight.handler(part, ITSELF)["count"] for part in parts()]
    assert (len(counts), sum(counts), min(counts) > 0) == (2, 20, True)
    assert list(planned(aws).values()) == [1] * 20


def test_if_lambda_refuses_the_parts_the_tick_does_the_work(aws, receiver, monkeypatch):
    unplanned(aws, 20, monkeypatch)
    receiver.fail(PARTS, 1, 429)
    assert preflight.handler(sample("preflight"), ITSELF) == {"planned": 20}


def test_a_busy_sweep_is_shared_out(aws, parts):
    at = aws.engine.clock.now() - timedelta(minutes=5)
    for number in range(20):
        run = Run(id=run_id("default", f"t{number}", at), tenant="default", task=f"t{number}", fire_at=at, wake_at=at)
        transact(aws.engine, lambda txn, run=run: txn.put(run))
    sweep.handler(sqs_event({}), ITSELF)
    counts = [sweep.handler(part, ITSELF)["count"] for part in parts()]
    assert (len(counts), sum(counts), min(counts) > 0) == (2, 20, True)


def test_each_tenant_is_checked_by_one_part(aws, parts):
    for number in range(8):
        put_tenant(aws.engine, PLATFORM, f"team-{number}", Limits())
        watch = Watch(tenant=f"team-{number}", active_until=aws.engine.clock.now() + timedelta(hours=1))
        transact(aws.engine, lambda txn, watch=watch: txn.put(watch))
    sweep.handler(sqs_event({}), ITSELF)
    checked = []
    for part in (each for each in parts() if each["part"]["name"] == "monitor"):
        sweep.handler(part, ITSELF)
        checked.append(sum(bool(w.looked_at) for w in Reader(aws.engine.store).query(Watch, WATCH_PARTITION, limit=99)))
    assert 0 < checked[0] < checked[1] == 8
    reconcile.handler({"step": "leases"}, ITSELF)
    assert Counter(part["part"]["name"] for part in parts()) == {"monitor": 2, "leases": 2, "rollups": 2}


def test_a_part_that_keeps_failing_is_reported_though_the_others_work(aws, monkeypatch):
    def event(number):
        return {"part": {"name": "sweep", "number": number, "of": 2}}

    for _ in range(5):
        with monkeypatch.context() as broken:
            broken.setattr(sweeping, "due_here", None)
            with pytest.raises(TypeError):
                sweep.handler(event(1), ITSELF)
        sweep.handler(event(0), ITSELF)
    assert [trouble.part for trouble in aws.health.troubles()] == ["sweep part 1"]


@pytest.mark.parametrize("part", [{"name": "tenants", "number": 0, "of": 2}, {"name": "sweep", "number": 2, "of": 2}])
def test_a_function_runs_no_part_but_one_of_its_own_passes(aws, part):
    with pytest.raises(Invalid):
        sweep.handler({"part": part}, ITSELF)


def test_a_list_stays_whole_and_in_order_while_its_shards_rise(aws):
    clock, name = FakeClock(aws.engine.clock.now()), "runs#acme#succeeded"
    writer, reader = (sharding.ShardedStore(aws.client("dynamodb"), aws.environment.table, 2, clock) for _ in "wr")

    def write(numbers):
        writer.commit_many(
            [[Put(Key("run#acme", f"{n:03}"), "{}", None, listing=Key(name, f"{n:03}"))] for n in numbers]
        )

    def keys_in_use():
        items = aws.client("dynamodb").scan(TableName=aws.environment.table)["Items"]
        return len({item[layout.LIST_NAME]["S"] for item in items if item[layout.PARTITION]["S"] == "run#acme"})

    sharding.record_list_shards(aws.engine, {"acme": 4})
    sharding.record_list_shards(aws.engine, {"acme": 2})
    clock.sleep(61)
    write(range(0, 120, 2))
    assert keys_in_use() == 1
    clock.sleep(90)
    write(range(1, 120, 2))
    assert keys_in_use() == 4
    everything = [f"{number:03}" for number in range(120)]
    assert [key.sort for key in walk_list(reader, name, page=7)] == everything
    assert [each.position for each in reader.listed(name, Span("010", "099", descending=True), limit=50)] == everything[
        99:49:-1
    ]
    assert [each.position for each in reader.listed(name, limit=500)] == everything
