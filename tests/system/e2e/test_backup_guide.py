"""Runs docs/guides/backup.md as it is written, on real servers. A second folder stands in for the stack."""

import shlex

import pytest

from tests.support.guides import blocks, command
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


def test_back_up_a_running_server_and_restore_it(first, receiver, tmp_path):
    saved, checked = (command(first, line).stdout for line in SAVING)
    assert (saved.startswith("Saved 1 tenant, 1 task"), checked.startswith("Would restore 1 tenant, 1 task")) == (
        True,
    ) * 2
    first.kill()
    command(first, RESTORING[0])
    (tmp_path / "onbeat.yaml").write_text("retention: 7d\n")
    with Server(tmp_path / "recovered", *shlex.split(RESTORING[1])[2:], cwd=tmp_path) as second:
        eventually(lambda: any("flag dispatch" in run["reason"] for run in second.items("/runs?state=waiting")))
        before = len(receiver.requests())
        listed, *_ = [command(second, line).stdout for line in RESUMING[1:]]
        assert "nightly-report" in listed
        assert receiver.wait_for_requests("/run", before + 1)[-1].headers["Authorization"] == "Bearer abc"
        assert second.request("GET", "/tasks", token=first.token).status == 200


def test_a_move_calls_the_target_once_for_each_slot(first, receiver, tmp_path):
    command(first, STOPPING[0])
    eventually(lambda: not command(first, STOPPING[1]).stdout)
    assert first.stop() == 0
    for line in MOVING:
        command(first, line.replace("--stack Onbeat", "--data moved"))
    with Server(tmp_path / "moved") as second:
        for line in STARTING:
            command(second, line, env={"ONBEAT_URL": second.url, "ONBEAT_TOKEN": first.token})
        slots = eventually(lambda: second.items("/runs?state=skipped")) and sorted(
            run["slot"] for run in second.items("/runs")
        )
        command(second, BACKFILLING[0].replace("1h", slots[0]))

        def called():
            return sorted(slot for each in receiver.requests() if (slot := each.json["slot"]) <= slots[-1])

        eventually(lambda: set(called()) >= set(slots), 60)
    assert called() == slots
