"""Runs docs/guides/on-call.md as it is written, against a PagerDuty stand-in and a local mail server."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.guides import blocks, command
from tests.support.pagerduty import ROUTING_KEY, PagerDuty
from tests.support.receiver import Reply
from tests.support.server import Server, eventually
from tests.support.smtp import MailServer

PAGING, UNDOING, MAINTAINING = (block.splitlines() for block in blocks("on-call.md", "sh"))


@pytest.fixture
def mail():
    with MailServer() as made:
        yield made


@pytest.fixture
def server(tmp_path, mail, receiver):
    (tmp_path / "billing.yaml").write_text(
        blocks("on-call.md", "yaml")[0].replace("https://billing.example.com", receiver.url(""))
        + "retry: {max_attempts: 1}\n"
    )
    (tmp_path / "onbeat.yaml").write_text(f"smtp: {{host: 127.0.0.1, port: {mail.port}, from: onbeat@example.com}}")
    with Server(tmp_path / "data", "--config", tmp_path / "onbeat.yaml") as started:
        yield started


def test_only_the_critical_task_pages_and_mails_and_its_recovery_resolves_the_incident(server, receiver, mail):
    pager = PagerDuty(receiver)
    for line in PAGING:
        command(server, line.partition(" < ")[0].replace("--format", f"{pager.url} --format"), input=ROUTING_KEY + "\n")
    receiver.answer("/run", Reply(500, "out of paper"))
    ordinary = server.call("GET", "/tasks/billing") | {"name": "cleanup", "labels": {"tier": "low"}}
    server.call("POST", "/tasks", ordinary)
    for name in ("cleanup", "billing"):
        assert server.cli("trigger", name, "--wait").returncode == 3
    eventually(lambda: len(server.items("/alerts?kind=task_failing")) == 2 and pager.incidents and mail.mails)
    receiver.answer("/run", Reply())
    for name in ("cleanup", "billing"):
        command(server, f"onbeat trigger {name} --wait")
    eventually(lambda: len(mail.mails) == 2 and pager.states() == [("billing", "resolved")])
    fired, resolved = (message["Subject"] for _, message in mail.mails)
    assert re.fullmatch(r"\[default] Alert task_failing: Task billing has failed .*out of paper", fired)
    assert (resolved, mail.mails[0][0]) == ("[default] Resolved: task_failing of billing", ["oncall@example.com"])

    paging, mailing = (hook["id"] for hook in server.items("/webhooks"))
    for hook, status in ((paging, "202"), (mailing, "250")):
        assert f"status     {status}\n" in command(server, f"onbeat webhooks test {hook}").stdout
    eventually(lambda: pager.states()[1:] == [(paging, "resolved")])
    mail.unknown.add("oncall@example.com")
    refused = server.cli("webhooks", "test", mailing)
    assert (refused.returncode, "550 no such user" in refused.stderr, ROUTING_KEY in server.log) == (1, True, False)
    assert f"_webhook:{paging}" in command(server, "onbeat secrets --usage").stdout
    assert "will fail until it is set again" in command(server, "onbeat secrets delete pager").stderr


def test_undoing_a_change_maintenance_and_why(server):
    command(server, PAGING[0])
    edit = {"trigger": {"every": "30m"}, "mutex": ["billing-db"]}
    server.call("POST", "/tasks", server.call("GET", "/tasks/billing") | edit)
    # A fixed start, so that the preview and the plan are of one window however the clock ticks between them.
    start = f"--from {datetime.now(UTC) + timedelta(hours=2):%Y-%m-%dT%H}:10:00Z"
    previewed, planned, listed = (command(server, line.replace("--from 2h", start)).stdout for line in MAINTAINING)
    assert ("It displaces 2 runs: 1 will not run" in previewed, previewed.splitlines()[1:]) == (
        True,
        planned.splitlines()[1:],
    )
    assert [row.split()[1:4] for row in listed.splitlines()[1:]] == [["planned", "mutex", "billing-db"]]
    command(server, f"onbeat maintenance delete {listed.splitlines()[1].split()[0]}")
    history, undone = (command(server, line).stdout for line in UNDOING)
    assert '  trigger.every: (none) -> "30m"\n' in history
    assert (undone.endswith("revision 3.\n"), server.call("GET", "/tasks/billing")["mutex"]) == (True, [])
    assert "outcome  not_registered\n" in command(server, "onbeat why billing 3h").stdout


def test_runs_since_takes_in_a_backfill_that_has_just_executed(server):
    command(server, PAGING[0])
    server.call("POST", "/tasks/billing/backfill", {"from": "2020-01-01T00:00:00Z", "to": "2020-01-01T00:30:00Z"})

    def backfilled(*options):
        runs = json.loads(server.cli("runs", "--json", "--since", "20m", *options).stdout)
        return [run for run in runs if run["triggered_by"] == "backfill"]

    (run,) = eventually(lambda: backfilled("--by", "finished"))
    assert (backfilled(), backfilled("--by", "slot")) == ([run], [])
    assert run["started_at"][:19] in command(server, "onbeat runs --since 20m").stdout
