"""A stack as either end, on the emulator's table, bucket and parameters, with the real handlers over them."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from onbeat.api.app import Api
from onbeat.cli.commands import backup
from onbeat.cli.commands.backup import table
from onbeat.engine.background.change_feed import publish
from onbeat.engine.core.reader import walk_list
from onbeat.engine.tasks.preflight import preflight as plan_ahead
from onbeat.engine.tasks.register import register
from onbeat.engine.tenants import api_keys
from onbeat.engine.tenants.secrets import signing_keys
from onbeat.handlers import preflight
from onbeat.handlers.sharding import WRITERS_REREAD_AFTER, record_list_shards
from onbeat.model.errors import Unavailable
from onbeat.model.run import run_list
from tests.compatibility.story import play, read
from tests.handlers.conftest import aws, services  # noqa: F401 (fixtures)
from tests.handlers.lambdas import PLATFORM, Context, sample
from tests.support.world import FakeClock, World

TASK = {"name": "job", "target": {"url": "https://target.example/"}}


class Clock(FakeClock):
    """`meanwhile` is called when the restore waits for the functions."""

    def meanwhile(self):
        pass

    def sleep(self, seconds):
        super().sleep(seconds)
        if seconds > WRITERS_REREAD_AFTER.seconds:
            self.meanwhile()


@pytest.fixture
def stack(aws, services, dynamodb_store, monkeypatch):  # noqa: F811
    """`--stack` then leads to these services, and waits on a fake clock that the functions' store shares."""
    variables = {f"ONBEAT_{name.upper()}": value for name, value in services.environment.items()}
    aws.clock = aws.engine.store._clock = Clock(datetime.now(UTC))
    aws.table = dynamodb_store

    def client(service):
        return dynamodb_store.client if service == "dynamodb" else services.client(service)

    monkeypatch.setattr(backup, "_in_stack", lambda end, name, _: end(name, variables, client, aws.clock))
    return aws


def items_of(stack):
    items = stack.table.client.scan(TableName=stack.table.table)["Items"]
    return sorted((item["pk"]["S"], item["sk"]["S"], item["b"]["S"]) for item in items)


def as_world(stack, world):
    """The world's requests, answered from the stack's storage at the world's time."""
    there = World.__new__(World)
    there.token, there.api = world.token, Api(replace(stack.engine, clock=world.clock, settings=world.engine.settings))
    return there


def test_data_goes_to_a_stack_and_back_whole(offline, open_folder, contents, stack):
    story = play(old := open_folder("old"))
    record_list_shards(stack.engine, {"default": 4})
    stack.clock.sleep(300)
    own_key = api_keys.issue_key(stack.engine, PLATFORM, "platform")
    offline("backup", "there", "--data", "old")
    offline("restore", "there", "--stack", "Onbeat", "--resume")

    there = as_world(stack, old)
    for path in (path for path in story["replies"] if path != "/audit"):
        assert read(there, path) == read(old, path), path
    assert there.request("GET", "/whoami", token=own_key[1]).status == 200
    # A function would have forgotten the stack's first signing key during the restore's wait.
    stack.engine.secrets._cache.clear()
    assert signing_keys(stack.engine, "default") == signing_keys(old.engine, "default")
    stack.engine.secrets.read_ahead([("billing", "_signing")])
    assert signing_keys(stack.engine, "billing") == signing_keys(old.engine, "billing")
    assert len(list(walk_list(stack.table.store, run_list("default", "succeeded")))) < len(old.runs(None, "succeeded"))
    assert stack.table.drain() == [], "history must not go through the change feed again"

    offline("backup", "back", "--stack", "Onbeat")
    offline("restore", "back", "--data", "new")
    (rows, files), (old_rows, old_files) = contents("new"), contents("old")
    assert ([row for row in rows if own_key[0].id not in row[-1]], files) == (old_rows, old_files)


@pytest.mark.parametrize("what", ["task", "secret", "blob"])
def test_a_stack_that_holds_data_is_left_alone(offline, open_folder, stack, what):
    open_folder("old")
    offline("backup", "b", "--data", "old")
    {
        "task": lambda: register(stack.engine, PLATFORM, TASK),
        "secret": lambda: stack.engine.secrets.put("default", "token", "x"),
        "blob": lambda: stack.engine.blobs.put("lasting/default/a", b""),
    }[what]()
    before = items_of(stack)
    assert "There is data in the stack Onbeat" in offline("restore", "b", "--stack", "Onbeat", code=1).err
    assert items_of(stack) == before


def test_so_is_one_that_gets_data_before_its_functions_have_stopped(offline, open_folder, stack):
    open_folder("old")
    offline("backup", "b", "--data", "old")
    stack.clock.meanwhile = lambda: register(replace(stack.engine, store=stack.table.store), PLATFORM, TASK)
    assert "There is data" in offline("restore", "b", "--stack", "Onbeat", code=1).err
    assert register(stack.engine, PLATFORM, TASK).change == "none"


def test_nothing_works_on_a_part_of_the_data_and_the_restore_can_be_run_again(offline, open_folder, stack, monkeypatch):
    play(open_folder("first"))
    (second := open_folder("second")).register("only-this")
    for name in ("first", "second"):
        offline("backup", f"{name}.gz", "--data", name)
    with monkeypatch.context() as patch:
        patch.setattr("onbeat.cli.commands.backup.loading._Loading.finish", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            offline("restore", "first.gz", "--stack", "Onbeat")

    partial = items_of(stack)
    for work in (
        lambda: register(stack.engine, PLATFORM, TASK),
        lambda: preflight.handler(sample("preflight"), Context()),
    ):
        with pytest.raises(Unavailable, match="A restore is under way"):
            work()
    assert "A restore is under way" in as_world(stack, second).request("GET", "/ready").json["detail"]
    assert "did not finish" in offline("backup", "b", "--stack", "Onbeat", code=1).err
    assert items_of(stack) == partial

    offline("restore", "second.gz", "--stack", "Onbeat")
    register(stack.engine, PLATFORM, TASK)
    saved = offline("backup", "b", "--stack", "Onbeat", "--json").json
    assert [saved[name] for name in ("tenants", "tasks", "runs", "keys", "blobs", "secrets")] == [1, 2, 0, 1, 0, 1]


def test_writes_that_the_table_leaves_undone_are_sent_again(offline, open_folder, contents, stack, monkeypatch):
    play(open_folder("old"))
    offline("backup", "there", "--data", "old")
    write = stack.table.client.batch_write_item

    def throttled(RequestItems):
        ((name, requests),) = RequestItems.items()
        write(RequestItems={name: requests[:10]})
        return {"UnprocessedItems": {name: requests[10:]} if requests[10:] else {}}

    monkeypatch.setattr(stack.table.client, "batch_write_item", throttled)
    offline("restore", "there", "--stack", "Onbeat")
    offline("backup", "back", "--stack", "Onbeat")
    offline("restore", "back", "--data", "new")
    assert contents("new") == contents("old")


def test_a_change_that_the_feed_had_not_come_to_crosses_in_both_directions(
    offline, open_folder, stack, leave_unread_change
):
    old = open_folder("old")
    old.clock.time = stack.clock.now() - timedelta(seconds=30)
    leave_unread_change(old)
    offline("backup", "there", "--data", "old")
    offline("restore", "there", "--stack", "Onbeat", "--resume")
    assert publish(stack.engine, stack.table.drain()) == []
    (follower,) = [
        json.loads(body)["doc"] for key, _, body in items_of(stack) if key.startswith("run#") and "upstream" in body
    ]

    # The follower's own change is still in the stream.
    offline("backup", "back", "--stack", "Onbeat")
    offline("restore", "back", "--data", "new")
    (new := open_folder("new", old)).settle()
    assert [(event.detail["id"], event.detail["state"]) for event in new.events] == [(follower["id"], "waiting")]


def test_slots_that_a_live_stack_plans_during_the_scan_are_not_lost(offline, open_folder, stack, monkeypatch):
    """The scan reads the runs before a tick and the cursor after it, which is the worst order."""
    old = open_folder("old")
    old.register("job", trigger={"every": "1m"}, misfire="all", overlap="queue")
    offline("backup", "there", "--data", "old")
    offline("restore", "there", "--stack", "Onbeat")
    scan = table.Table.scan

    def torn(self):
        yield from (item for item in scan(self) if not item["pk"]["S"].startswith("cursor#"))
        old.freeze("3m")
        assert plan_ahead(replace(stack.engine, clock=old.clock, timers=old)) == 1
        yield from (item for item in scan(self) if item["pk"]["S"].startswith("cursor#"))

    monkeypatch.setattr(table.Table, "scan", torn)
    offline("backup", "back", "--stack", "Onbeat")
    offline("restore", "back", "--data", "new", "--resume")
    (new := open_folder("new", old)).run_for("17m1s")
    assert [run.slot.minute for run in new.runs("job", "succeeded")] == list(range(1, 21))


def test_tasks_that_run_commands_on_the_machine_are_named(offline, open_folder, stack):
    old = open_folder("old", allow_commands=True)
    old.register("here", target={"command": "true"})
    old.register("there", target={"agent": "db", "command": "true"})
    offline("backup", "b", "--data", "old")
    assert "an agent: default/here." in offline("restore", "b", "--stack", "Onbeat", "--dry-run").err
