"""Runs "Call an API that needs OAuth" and "Replace a crontab" as they are written, against stand-ins."""

import re
import subprocess

import pytest

from tests.support.agent import running_agent
from tests.support.guides import blocks, command
from tests.support.providers import OAuthProvider, Sts, form_of
from tests.support.receiver import Receiver
from tests.support.server import Server


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "data") as started:
        yield started


def test_call_an_api_that_needs_oauth(server, receiver, tmp_path):
    provider = OAuthProvider(receiver, "onbeat", "the client's secret")
    receiver.answer(path := "/v1/reports/2030-02-01/eu%20west", provider.guard)
    (tmp_path / "report.yaml").write_text(
        re.sub(r"https://\w+\.example\.com", receiver.url(""), blocks("oauth.md", "yaml")[0])
    )
    printed = [
        command(server, line, input="the client's secret\n").stdout for line in blocks("oauth.md", "sh")[0].splitlines()
    ]

    (request,) = receiver.requests(path)
    assert (request.query, form_of(request)) == ("since=2030-01-31", {"title": "Report for 01 February", "pages": "3"})
    assert form_of(*receiver.requests("/token"))["scope"] == "reports"
    shown = blocks("oauth.md", "text")[0].replace("https://api.example.com", receiver.url("")).splitlines()
    assert [line for line in printed[2].splitlines() if line in shown] == [line for line in shown if line != "..."]
    everything = "".join(printed) + server.log + str(server.items("/runs"))
    assert ("issued-token" in everything, "client's secret" in everything) == (False, False)
    failed = server.cli("trigger", "daily-report", "--dry-run", "-p", "region=null")
    assert (failed.returncode, "no value for params.region" in failed.stderr) == (1, True)


def test_a_request_is_signed_as_the_tenant_s_role(receiver, tmp_path):
    role = "arn:aws:iam::210987654321:role/reports"
    with Receiver() as other:
        sts = Sts(other, {role: "default"})
        url = receiver.answer("/run", sts.guard(role, "execute-api", "eu-west-1"))
        auth = {"sigv4": {"role_arn": role, "service": "execute-api", "region": "eu-west-1"}}
        with Server(tmp_path / "data", env={"AWS_ENDPOINT_URL_STS": sts.url}) as server:
            server.call(
                "POST", "/tasks", {"name": "a", "target": {"url": url, "query": {"a": "{as_of} é"}, "auth": auth}}
            )
            command(server, "onbeat trigger a --wait")
    assert (sts.assumed, len(receiver.requests())) == ([role], 1)


@pytest.mark.parametrize(
    "more", ["", "SHELL=/bin/bash\nDB_PASSWORD=hunter22\n@daily printf '[\\%s]' \"it's\ta\" $DB_PASSWORD\n"]
)
def test_replace_a_crontab(server, tmp_path, more):
    (tmp_path / "crontab.txt").write_text(blocks("crontab.md", "cron")[0] + more)
    importing, applying, issuing = blocks("crontab.md", "sh")[0].splitlines()
    imported = command(server, importing.partition(">")[0])
    (tmp_path / "tasks.yaml").write_text(imported.stdout)
    command(server, applying)
    key = command(server, issuing).stdout.strip()

    printed = re.search(r"(?ms)^onbeat agent .*", imported.stderr)[0]
    assert more or printed == blocks("crontab.md", "sh")[1]
    assert "hunter22" not in printed
    # A shell reads it, as one would on the host.
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {printed}"], text=True).split("\0")[2:-1]
    with running_agent(server.url, key, *words, home=tmp_path):
        for task in server.items("/tasks"):
            command(server, f"onbeat trigger {task['name']} --wait")
    assert list(tmp_path.glob("disk-*.txt"))
