"""What each released format stored still opens, whole, and its work goes on. The files are never rewritten."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from onbeat.adapters.local.sqlite import SqliteStore
from onbeat.cli.main import run
from onbeat.engine.operations.plugin_host import EngineHost
from onbeat.model.record import FORMAT_VERSION
from tests.compatibility.record_format import PASSPHRASE
from tests.compatibility.story import TRACE_ID, read
from tests.support.stores import SqliteUnderTest
from tests.support.world import PLATFORM, World

SAMPLES = [(version, store) for version in range(1, FORMAT_VERSION + 1) for store in ("data", "dynamodb", "backup")]
# The first release made no backups.
SAMPLES.remove((1, "backup"))


@pytest.fixture(params=SAMPLES, ids=str)
def opened(request, tmp_path, monkeypatch):
    version, store = request.param
    source, folder = Path(__file__).with_name(f"format-{version}"), tmp_path / "copy"
    if store == "backup":
        monkeypatch.setenv("ONBEAT_BACKUP_PASSPHRASE", PASSPHRASE)
        assert run(["restore", str(source / "backup.gz"), "--data", str(folder), "--resume"]) == 0
        store = "data"
    else:
        shutil.copytree(source / store, folder)
    if store == "data":
        subject = SqliteUnderTest(SqliteStore(folder / "onbeat.db", durable=False))
    else:
        subject = request.getfixturevalue("dynamodb_store")
        for line in (folder / "items.jsonl").read_text().splitlines():
            subject.client.put_item(TableName=subject.table, Item=json.loads(line))
        subject.drain()
    then = json.loads((source / f"{store}.json").read_text())
    yield (
        World(subject.store, subject.drain, folder, now=datetime.fromisoformat(then["now"]), token=then["token"]),
        then,
    )
    subject.store.close()


def with_fields_of(old, new):
    """`new`, less the fields that later releases have added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: with_fields_of(value, new[name]) for name, value in old.items() if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(with_fields_of, old, new))
    if isinstance(old, str) and "/runbooks/" in old:
        # The link has gained a query, which names the tenant and the task.
        return new.partition("?")[0] if "?" not in old else new
    return new


def test_everything_reads_as_it_did(opened):
    world, then = opened
    for path, old in then["replies"].items():
        assert old, f"{path} was empty, and so shows nothing"
        assert with_fields_of(old, read(world, path)) == old, path
    assert [entry.text for entry in EngineHost(world.engine, PLATFORM).read(["state/cursor"])] == ['{"page":7}']


def test_the_work_in_progress_goes_on(opened):
    world, then = opened
    world.tick_every = world.sweep_every = world.engine.settings.horizon
    path = then["callback"]["url"].removeprefix("http://onbeat.test")
    assert world.request("POST", f"{path}/complete", {}, token=then["callback"]["token"]).status == 200
    assert world.request("POST", "/tasks/broken/trigger", headers={"Idempotency-Key": "broken"}).headers[
        "Idempotent-Replayed"
    ]
    world.run_for("8m")
    slots = [run.slot for run in world.runs("minutely") for _ in range(run.slots)]
    assert len(slots) in (17, 18)
    world.request("PUT", "/tasks/minutely/pause")
    world.request("PUT", "/tasks/theirs/pause", headers={"Onbeat-Tenant": "billing"})
    world.run_for("72m")
    for task in ("holder", "waiter", "flaky", "after-flaky", "uploads", "a:parent"):
        assert world.states(task) == ["succeeded"], task
    assert world.states("paused") == []
    assert world.targets.of("waiter")[0].call.payload["params"] == {"password": "not-a-real-password"}
    assert len(world.targets.of("uploads")[0].call.payload["event"]["detail"]["big"]) == 9000
    assert [flight.call.payload["params"]["items"] for flight in world.targets.of("a:shard")] == [[3, 4], [5]]


@pytest.mark.parametrize("opened", [sample for sample in SAMPLES if sample[0] >= 2], indirect=True, ids=str)
def test_so_does_the_work_that_format_2_added(opened):
    world, then = opened
    world.tick_every = world.sweep_every = world.engine.settings.horizon
    world.request("PUT", "/tasks/minutely/pause")
    world.request("POST", "/tasks/users/trigger", {"as_of": "2030-01-07T00:00:00Z"})
    claimed = world.request("POST", "/agents/db-1/claim", {"queues": ["db"]}, token=then["agent_key"]).json
    assert [attempt["task"] for attempt in claimed["attempts"]] == ["dump"]
    world.run_for("28m")
    # The timers were lost with the process that wrote the data, so the sweep must come round as often as usual.
    world.next_sweep, world.sweep_every = world.now, World.sweep_every
    world.run_for("4m")

    calls = {task: world.targets.of(task) for task in ("load", "sync", "remind", "vacuum")}
    minutes = {task: [flight.at.minute for flight in flights] for task, flights in calls.items()}
    assert minutes == {"load": [9], "sync": [39], "remind": [39], "vacuum": [40]}
    assert TRACE_ID in calls["sync"][0].call.traceparent
    assert calls["remind"][0].call.payload["params"] == {"plan": "trial"}
