"""`onbeat delayed`, `onbeat throttles`, and throttles in task files."""

import json
from pathlib import Path

from tests.support.server import eventually

FILE = """\
throttles:
  partner: {limit: 10, per: 1s}
tasks:
  - {name: push, throttle: partner, target: {url: "https://example.com/run"}}
"""


def test_a_delayed_run_is_put_moved_listed_and_cancelled(onbeat, add_task):
    add_task("remind")
    assert "is due at" in onbeat("delayed", "put", "remind", "a/b c", "--in", "3d", "--param", "n=1").out
    onbeat("delayed", "put", "remind", "other", "--in", "2d")
    moved = onbeat("delayed", "move", "remind", "a/b c", "--in", "1d", "--json").json

    assert moved["params"] == {"n": 1}
    assert [run["key"] for run in onbeat("delayed", "list", "remind", "--json").json] == ["a/b c", "other"]
    assert "--limit" in onbeat("delayed", "list", "remind", "--limit", "1").err
    assert onbeat("delayed", "cancel", "remind", "a/b c").out == "cancelled a/b c\n"
    assert "no pending run" in onbeat("delayed", "cancel", "remind", "a/b c", code=1).err
    assert "either --at or --in" in onbeat("delayed", "put", "remind", "a", code=64).err
    assert "10 years" in onbeat("delayed", "put", "remind", "a", "--at", "2100-01-01", code=1).err


def test_a_file_declares_throttles_and_an_export_applies_back_unchanged(onbeat):
    Path("t.yaml").write_text(FILE)
    assert "partner" in onbeat("apply", "--dry-run", "t.yaml", code=2).out
    assert onbeat("throttles", "--json").json == []
    onbeat("apply", "t.yaml")
    Path("export.yaml").write_text(onbeat("tasks", "--yaml").out)
    onbeat("apply", "--dry-run", "export.yaml", code=0)

    assert onbeat("throttles", "set", "partner", "--limit", 5, "--per", "1s").out == "partner allows 5 in 1s\n"
    assert "partner" in onbeat("apply", "--dry-run", "export.yaml", code=2).out
    assert "used by push" in onbeat("throttles", "delete", "partner", code=1).err


def test_a_bad_throttle_is_named_by_its_line_and_nothing_is_applied(onbeat):
    Path("t.yaml").write_text(FILE.replace("limit: 10", "limit: ten"))
    assert onbeat("apply", "t.yaml", code=1).err.startswith("t.yaml:2: ")
    Path("t.yaml").write_text(FILE.replace("throttle: partner", "throttle: parner"))
    assert onbeat("apply", "t.yaml", code=1).err.startswith("t.yaml:4: throttle: there is no throttle parner")

    assert onbeat("throttles", "--json").json == onbeat("tasks", "--json").json == []


def test_a_throttle_may_be_in_another_file_than_its_tasks(onbeat):
    Path("a.json").write_text(json.dumps({"name": "push", "throttle": "p", "target": {"url": "https://example.com"}}))
    Path("b.yaml").write_text("throttles: {p: {limit: 1, per: 1m}}")
    onbeat("apply", "a.json", "b.yaml")

    assert onbeat("tasks", "push", "--json").json["throttle"] == "p"


def test_runs_are_triggered_listed_and_cancelled_by_key(onbeat, add_task, receiver):
    receiver.hang("/sync")
    add_task("sync", overlap="queue", key="params.customer")
    for customer in "aaab":
        onbeat("trigger", "sync", "--param", f"customer={customer}")
    receiver.wait_for_requests("/sync", 2)

    assert [(each["key"], each["waiting"]) for each in onbeat("pools", "--keys", "--json").json["items"]] == [("a", 2)]
    onbeat("cancel", "--task", "sync", "--key", "a")
    eventually(lambda: {run["state"] for run in onbeat("runs", "--key", "a", "--json").json} == {"cancelled"})
    assert [run["state"] for run in onbeat("runs", "--key", "b", "--json").json] == ["running"]
