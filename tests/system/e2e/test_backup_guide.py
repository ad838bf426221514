"""Runs docs/guides/backup.md as it is written, on real servers. A second folder stands in for the stack."""

import shlex
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.guides import blocks, command
from tests.support.receiver import Reply
from tests.support.server import Server, eventually

_, SAVING, RESTORING, RESUMING, STOPPING, MOVING, STARTING, BACKFILLING = map(str.splitlines, blocks("backup.md", "sh"))


@pytest.fixture
def first(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("ONBEAT_BACKUP_PASSPHRASE", "correct horse")
    with Server(tmp_path / ".onbeat") as server:
        server.call("PUT", "/secrets/token", {"value": "Bearer abc"})
        target = {"url": receiver.url("/run"), "headers": {"Authorization": {"secret": "token"}}}
        server.call("POST", "/tasks", {"name": "nightly-report", "trigger": {"every": "1s"}, "target": target})
        receiver.wait_for_requests("/run", 2)
        yield server


def slots_called(receiver):
    return sorted(each.json["slot"] for each in receiver.requests("/run"))


@pytest.mark.parametrize("policies", [{}, {"misfire": "all", "overlap": "queue"}], ids=["usual", "every-slot"])
def test_back_up_a_running_server_and_restore_it_without_a_repeat(first, receiver, tmp_path, policies):
    first.call("PATCH", "/tasks/nightly-report", policies)
    saved, checked = (command(first, line).stdout for line in SAVING)
    assert saved.startswith("Saved 1 tenant, 1 task")
    assert checked.startswith("Would restore 1 tenant, 1 task")
    receiver.wait_for_requests("/run", len(receiver.requests()) + 2)
    first.kill()
    command(first, RESTORING[0])
    with Server(tmp_path / "recovered", *shlex.split(RESTORING[1])[2:], cwd=tmp_path) as second:
        eventually(lambda: any("flag dispatch" in run["reason"] for run in second.items("/runs?state=waiting")))
        assert "The flag dispatch is off" in command(second, "onbeat tasks").stderr
        before = len(receiver.requests())
        for line in RESUMING[1:]:
            command(second, line)
        assert receiver.wait_for_requests("/run", before + 2)[-1].headers["Authorization"] == "Bearer abc"
        assert second.request("GET", "/tasks", token=first.token).status == 200
    assert slots_called(receiver) == sorted(set(slots_called(receiver)))


def test_a_move_calls_the_target_once_for_each_slot(first, receiver, tmp_path):
    theirs = {"headers": {"Onbeat-Tenant": "billing"}}
    first.call("PUT", "/tenants/billing", {"allowed_targets": ["http://127.0.0.1:*"]})
    first.call("POST", "/tasks", {"name": "long", "target": {"url": receiver.url("/long")}}, **theirs)
    receiver.answer("/long", Reply(hang=True))
    long = first.call("POST", "/tasks/long/trigger", **theirs)
    receiver.wait_for_requests("/long", 1)
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(command, first, STOPPING[0])
        eventually(lambda: not first.call("GET", "/flags")["items"][0]["enabled"])
        assert not wait([stopping], timeout=3).done
        receiver.release("/long")
        assert "No attempt is running" in stopping.result().stderr
    assert first.call("GET", f"/runs/{long['id']}", **theirs)["state"] == "succeeded"
    assert first.stop() == 0
    for line in MOVING:
        command(first, line.replace("--stack Onbeat", "--data moved"))
    with Server(tmp_path / "moved") as second:
        for line in STARTING:
            command(second, line, env={"ONBEAT_URL": second.url, "ONBEAT_TOKEN": first.token})
        slots = eventually(lambda: second.items("/runs?state=skipped")) and sorted(
            run["slot"] for run in second.items("/runs")
        )
        command(second, BACKFILLING[0].replace("2030-01-07T21:00:00Z", slots[0]))

        def called():
            return [slot for slot in slots_called(receiver) if slot <= slots[-1]]

        eventually(lambda: set(called()) >= set(slots), 60)
    assert called() == slots
