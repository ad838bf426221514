"""Runs docs/guides/customers.md as it is written."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.server import Server, eventually

GUIDE = (Path(__file__).parents[3] / "docs/guides/customers.md").read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("customers")
    with Server(home / "data", "--allow-commands", env={"HOME": str(home)}) as started:
        yield started


def follow(server, heading):
    """Saves the section's file, and runs its commands. Returns what each printed, by its first two words."""
    section, home = GUIDE.partition(f"## {heading}\n")[2].partition("\n## ")[0], server.folder.parent
    name, text = re.search(r"`(\w+\.yaml)`:\s+```yaml\n(.*?)```", section, re.S).groups()
    (home / name).write_text(text)
    printed = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines():
        _, *words = shlex.split(line, comments=True)
        done = server.cli(*words, cwd=home)
        assert done.returncode == 0, done.stderr
        printed[" ".join(words[:2])] = done.stdout
    return printed


def succeeded(server, task, count):
    eventually(lambda: len(server.items(f"/runs?task={task}&state=succeeded")) == count)
    return server.items(f"/runs?task={task}&state=succeeded")[::-1]


def test_one_sync_at_a_time_for_each_customer(server):
    printed = follow(server, "One sync at a time for each customer")
    runs = succeeded(server, "sync-customer", 3)

    assert [run["key"] for run in runs] == ["acme", "acme", "globex"]
    assert runs[1]["started_at"] >= runs[0]["finished_at"]
    assert [run["id"] in printed["runs --task"] for run in runs] == [True, True, False]


def test_stay_within_a_partner_s_rate_limit(server):
    printed = follow(server, "Stay within a partner's rate limit")

    assert succeeded(server, "push-orders", 1)
    assert re.search(r"partner-api +20 +1s", printed["throttles"])


def test_send_a_reminder_unless_they_activate(server):
    printed = follow(server, "Send a reminder unless they activate")
    succeeded(server, "remind", 1)

    assert ("u1" in printed["delayed list"], "u2" in printed["delayed list"]) == (False, True)
    assert json.loads((server.folder.parent / "reminders.json").read_text())["event"]["detail"] == {"user": "u2"}
    assert [(run["key"], run["params"]) for run in server.items("/tasks/remind/delayed")] == [("u3", {"plan": "trial"})]


def test_a_server_that_is_killed_keeps_its_throttle_and_its_delayed_runs(tmp_path, receiver):
    with Server(tmp_path / "data") as server:
        task = {"name": "call", "target": {"url": receiver.url("/call")}, "retry": {"backoff": "0s"}}
        server.call(
            "POST", "/tasks/apply", {"tasks": [task | {"throttle": "p"}], "throttles": {"p": {"limit": 2, "per": "1h"}}}
        )
        server.call("POST", "/tasks/call/delayed", {"put": [{"key": key, "delay": "0s"} for key in "abc"]})
        succeeded(server, "call", 2)
        server.restart()
        assert len(server.items("/tasks/call/delayed")) == 1
        server.call("PUT", "/throttles/p", {"limit": 3, "per": "1h"})
        succeeded(server, "call", 3)

    assert sorted(request.json["key"] for request in receiver.requests("/call")) == ["a", "b", "c"]
