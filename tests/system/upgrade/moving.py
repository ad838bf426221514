"""Takes a data folder of the first release to this code, to the emulated stack and back, by the guide's cut-over.

Its tasks fire throughout. It takes minutes, so its name keeps it out of the suite, and `make upgrade-test` runs it.
"""

import shlex
import sys
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from onbeat.model.time import format_instant
from tests.compatibility.test_stored_data import with_fields_of
from tests.support.collector import collected
from tests.support.ministack import REGION
from tests.support.server import Server, run_cli
from tests.support.stack import ROOT, STACK, run_cdk
from tests.system.blackbox.client import Client
from tests.system.deployed.observing import until
from tests.system.upgrade import releases
from tests.system.upgrade.from_first_release import deploy, emulator, receiver, say  # noqa: F401 (fixtures)
from tests.system.upgrade.workload import TASKS, TENANTS, Workload, secret_of

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(2400)]
each_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.path)
STOPS = ("this code", "the stack", "back")
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def now():
    return datetime.now(UTC)


def answers(workload, cut):
    """What the API says of the time before the cut, and of all that does not change by itself."""
    said, past = {}, f"until={format_instant(cut)}&limit=500"
    for tenant, client in workload.clients.items():
        report = f"/reports/sla?since={format_instant(workload.start)}&until={format_instant(cut)}"
        said[tenant, "report"] = {name: client.call("GET", report)["totals"][name] for name in ("runs", "succeeded")}
        for path in (f"/runs?{past}", f"/audit?{past}", "/secrets", "/webhooks", "/tasks"):
            said[tenant, path] = client.call("GET", path)["items"]
        # The entry for a delayed run that is put after the cut is filed under the start of its minute.
        said[tenant, f"/audit?{past}"] = [e for e in said[tenant, f"/audit?{past}"] if e["action"] != "delayed.put"]
        for task in said[tenant, "/tasks"]:
            del task["last_run"], task["next_run_at"]
        for run in said[tenant, f"/runs?{past}"]:
            said[tenant, run["id"]] = client.call("GET", f"/runs/{run['id']}/logs")["items"]
    return said


def reach(workload, url):
    """The keys are those that the first release issued."""
    workload.clients = {tenant: replace(client, url=url) for tenant, client in workload.clients.items()}


def stop_dispatch(platform, workload):
    platform.call("PUT", "/flags/dispatch", {"enabled": False})
    until(lambda: not any(each.call("GET", "/runs?state=running")["items"] for each in workload.clients.values()))


@pytest.fixture(scope="module")
def moved(emulator, receiver, tmp_path_factory):  # noqa: F811
    folder, seen, fired = tmp_path_factory.mktemp("moving"), {}, {}

    def onbeat(*arguments):
        env = emulator.aws_env | {"ONBEAT_BACKUP_PASSPHRASE": "correct horse"}
        done = run_cli(*arguments, env=env, cwd=folder, timeout=600)
        say(done.stdout + done.stderr)
        assert done.returncode == 0

    def go_on(stop, url):
        reach(workload, url)
        seen[stop], began = answers(workload, cut), now()
        seen[stop, "delayed"] = workload.clients["shop"].call("GET", "/tasks/paused/delayed")["items"]
        replace(platform, url=url).call("PUT", "/flags/dispatch", {"enabled": True})
        for task in TASKS:
            until(
                lambda task=task: any(r.json["slot"] > format_instant(began) for r in receiver.requests(task.path)), 300
            )
        fired[stop] = [
            request for task in TASKS for request in receiver.requests(task.path) if request.arrived_at > began
        ]
        say(f"{len(fired[stop])} calls at the stop {stop!r}")

    say("Deploying an empty stack")
    app = ["env", f"PYTHONPATH={ROOT}", sys.executable, str(Path(__file__).with_name("empty_app.py")), receiver.url("")]
    run_cdk(emulator, "bootstrap", f"aws://000000000000/{REGION}")
    stack_url = deploy(emulator, shlex.join(app))["SchedulerUrl"]

    with Server(folder / "first", command=[*releases.released_python(folder / "released"), "-m", "onbeat.cli"]) as old:
        workload = Workload(platform := Client(old.url, old.token, "default"), receiver)
        shop = workload.clients["shop"]
        shop.register("paused", receiver.url("/paused"), trigger={"every": "1s"}, paused=True)
        shop.register("large", receiver.url("/large"), trigger={"event": {"source": ["shop"]}})
        shop.call("POST", "/events", {"source": "shop", "detail-type": "a", "detail": {"text": "x" * 20_000}})
        shop.call("POST", "/webhooks", {"url": receiver.url("/hook"), "events": ["never"]})
        until(lambda: len(receiver.requests(TASKS[-1].path)) == 2, 120)
        cut = now()
        time.sleep(2)
        stop_dispatch(platform, workload)
        seen["released"] = answers(workload, cut)
        assert old.stop() == 0

    with Server(folder / "first") as server:
        reach(workload, server.url)
        workload.clients["shop"].call("PUT", "/tasks/paused/delayed/user-1", {"delay": "30d"})
        go_on("this code", server.url)
        stop_dispatch(replace(platform, url=server.url), workload)
        onbeat("backup", "there.gz", "--data", "first")
        onbeat("restore", "there.gz", "--stack", STACK)
        go_on("the stack", stack_url)

    shop = workload.clients["shop"]
    shop.register("after-large", receiver.url("/after-large"), trigger={"after": "large"})
    shop.call("POST", "/tasks/large/trigger", headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})
    spans = until(lambda: len(own := [span for span in collected(receiver) if span.trace == TRACE]) >= 6 and own)
    shop.call("DELETE", "/tasks/after-large")
    stop_dispatch(replace(platform, url=stack_url), workload)
    onbeat("backup", "back.gz", "--stack", STACK)
    onbeat("restore", "back.gz", "--data", "second")

    with Server(folder / "second") as server:
        go_on("back", server.url)
        last = now()
        until(lambda: all(all(run["finished_at"] for run in workload.runs(task, last)) for task in TASKS), 300)
        runs = {task.path: workload.runs(task, last) for task in TASKS}
        (large,) = workload.clients["shop"].call("GET", f"/runs?task=large&until={format_instant(cut)}")["items"]
        workload.clients["shop"].call("POST", f"/runs/{large['id']}/retry")
        again = receiver.wait_for_requests("/large", 3)[2]
    return SimpleNamespace(**locals())


@pytest.mark.parametrize("stop", STOPS)
def test_the_api_gives_the_same_answers(moved, stop):
    assert len(moved.seen["released"]) > 20
    for question, answer in moved.seen["released"].items():
        assert with_fields_of(answer, moved.seen[stop][question]) == answer, question
    assert [run["key"] for run in moved.seen[stop, "delayed"]] == ["user-1"]
    assert moved.seen[stop, "delayed"] == moved.seen[STOPS[0], "delayed"]


@pytest.mark.parametrize("stop", STOPS)
def test_calls_have_the_first_secrets_and_signatures(moved, stop):
    assert {request.json["tenant"] for request in moved.fired[stop]} == set(TENANTS)
    for request in moved.fired[stop]:
        tenant, headers = request.json["tenant"], request.headers
        assert headers["Authorization"] == secret_of(tenant)
        # `verify` would refuse a call from over five minutes ago.
        at = datetime.fromtimestamp(int(headers["webhook-timestamp"]), UTC)
        signature = Webhook(moved.workload.signing_keys[tenant]).sign(headers["webhook-id"], at, request.body.decode())
        assert signature in headers["webhook-signature"].split()


@each_task
def test_no_slot_is_lost_or_doubled(moved, task):
    slots = moved.workload.slots(task, moved.last)
    found = [(datetime.fromisoformat(run["slot"]), run["state"]) for run in moved.runs[task.path]]
    calls = Counter(datetime.fromisoformat(each.json["slot"]) for each in moved.receiver.requests(task.path))

    assert found == [(slot, task.state) for slot in slots]
    assert [calls[slot] for slot in slots] == [task.attempts] * len(slots)


def test_a_blob_and_a_pause_have_come_all_the_way(moved):
    assert len(moved.again.json["event"]["detail"]["text"]) == 20_000
    assert moved.receiver.requests("/paused") == []


def test_the_stack_exports_one_trace_for_a_run_and_its_follower(moved):
    assert {span.name for span in moved.spans} == {"wait", "attempt", "run large", "run after-large"}
