"""Every method, against a real server."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

from onbeat.client import ApiError, FieldProblem
from tests.support.receiver import Reply
from tests.support.server import eventually

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE}-00f067aa0ba902b7-01"


@pytest.fixture
def task(receiver):
    return lambda name, **fields: {"name": name, "target": {"url": receiver.url(f"/{name}")}, **fields}


def status_of(call, *arguments, **options):
    with pytest.raises(ApiError) as raised:
        call(*arguments, **options)
    return raised.value.status


def test_tasks_are_applied_read_changed_and_deleted(client, task):
    hourly = task("sync", trigger={"every": timedelta(hours=1)}, labels={"team": "a&b"}, params={"password": "hunter2"})
    assert [each.change for each in client.tasks.apply(hourly, dry_run=True)] == ["create"]
    assert list(client.tasks.list()) == []
    client.tasks.apply([hourly, task("other", throttle="partner")], throttles={"partner": {"limit": 1, "per": "1s"}})

    read = client.tasks.get("sync")
    assert read.next_run_at - read.created_at <= timedelta(hours=1)
    assert [each.change for each in client.tasks.apply(read.document)] == ["none"]
    assert [each.name for each in client.tasks.list(labels={"team": "a&b"})] == ["sync"]
    patched = client.tasks.patch("sync", {"timeout": timedelta(seconds=1.5)}, if_revision=read.revision)
    assert (patched.revision, patched.document["timeout"]) == (read.revision + 1, "1s500ms")
    assert status_of(client.tasks.delete, "sync", if_revision=read.revision) == 412

    until = datetime(2100, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    assert client.tasks.pause("sync", reason="why", until=until).pause.until == until
    assert [each.name for each in client.tasks.list(state="paused")] == ["sync"]
    assert client.tasks.resume("sync").state == "active"
    assert client.tasks.backfill("sync", read.created_at - timedelta(hours=3), read.created_at, dry_run=True).slots >= 3
    assert client.tasks.delete("sync") is None
    assert status_of(client.tasks.get, "sync") == 404


def test_an_error_carries_the_problem_and_nothing_has_changed(client, task):
    with pytest.raises(ApiError, match="did you mean timeout") as raised:
        client.tasks.apply([task("good"), task("bad", timeuot="1s")])
    problem = raised.value.problem
    assert (problem.status, problem.title) == (422, "Unprocessable Entity")
    assert problem.errors == (FieldProblem("tasks[1].timeuot", "unknown field; did you mean timeout?"),)
    assert list(client.tasks.list()) == []


def test_runs_are_triggered_awaited_and_acted_on(client, task, receiver):
    receiver.answer("/job", Reply(500, "no"), Reply(body={"rows": 3}))
    client.tasks.apply(task("job", retry={"max_attempts": 1}, on_failure={"alert_after": 1}))
    asked = {"params": {"a": 1}, "key": "k", "idempotency_key": "once", "traceparent": TRACEPARENT}
    run = client.tasks.trigger("job", **asked)
    assert (client.tasks.trigger("job", **asked).id, run.trace_id, run.params) == (run.id, TRACE, {"a": 1})

    failed = client.runs.wait(run.id)
    assert (failed.state, failed.final, failed.attempts[0].status) == ("failed", True, 500)
    lines = list(client.runs.logs(run.id))
    assert list(client.runs.logs(run.id, after=lines[0].position)) == lines[1:] != []
    (alert,) = eventually(lambda: list(client.alerts.list(state="open", kind="task_failing")))
    assert client.alerts.acknowledge(alert.id).acknowledged_at >= alert.fired_at
    assert client.runs.dismiss(run.id).dismissed
    client.runs.retry(run.id, generation=1)
    assert status_of(client.runs.retry, run.id, generation=1) == 409
    assert client.runs.wait(run.id).result == {"rows": 3}
    assert list(client.runs.list(task="job", key="k", since=run.as_of)) == [client.runs.get(run.id)]

    receiver.hang("/job")
    hung = client.tasks.trigger("job")
    with pytest.raises(TimeoutError, match="is still"):
        client.runs.wait(hung.id, timeout=0.1)
    client.runs.cancel(hung.id, reason="enough")
    assert client.runs.wait(hung.id).reason.endswith("enough")


@pytest.mark.parametrize("key", ["user-1", "a/../b?c=d#e %2F é"])
def test_a_delayed_run_is_put_moved_and_cancelled(client, task, key):
    client.tasks.apply(task("remind"))
    put = client.delayed.put("remind", key, delay=timedelta(days=1), params={"n": 1}, expires_after="1h")
    assert (put.key, put.state) == (key, "scheduled")
    moved = client.delayed.move("remind", key, at=put.fire_at + timedelta(days=1))
    assert client.delayed.get("remind", key) == moved
    assert (moved.fire_at - put.fire_at, moved.params) == (timedelta(days=1), {"n": 1})
    assert [client.delayed.cancel("remind", key) for _ in range(2)] == [True, False]
    assert status_of(client.delayed.cancel, "misspelt", key) == 404
    client.runs.wait(client.delayed.put("remind", key, at=datetime.now(UTC)).id)
    assert client.delayed.cancel("remind", key) is False


def test_iteration_goes_through_every_page(client, task):
    client.tasks.apply(task("remind"))
    ids = client.delayed.put_many(
        "remind", ({"key": f"{n}", "delay": timedelta(days=1, seconds=n)} for n in range(700))
    )
    assert tuple(run.id for run in client.delayed.list("remind")) == ids
    assert len(ids) == 700


def test_an_event_starts_one_run_however_often_it_is_published(client, task, receiver):
    client.tasks.apply(task("take", trigger={"event": {"source": ["shop"]}}))
    first, again = (
        client.events.publish("shop", "order", {"n": 1}, id="e1", traceparent=TRACEPARENT) for _ in range(2)
    )
    assert (first, len(first.runs)) == (again, 1)
    (call,) = receiver.wait_for_requests("/take")
    assert (call.json["event"]["detail"], call.headers["traceparent"][3:35]) == ({"n": 1}, TRACE)


def test_any_other_route_can_be_requested(client):
    client.request("PUT", "/secrets/token", {"value": "x"})
    reply = client.request("get", "/secrets", query={"limit": 1})
    assert (reply.json()["items"], reply.headers["cache-control"]) == ([{"name": "token"}], "no-store")


def test_using_the_client_loads_neither_the_engine_nor_boto3(server):
    script = f"""
import asyncio, sys
from onbeat.client import AsyncClient, Client

async def main():
    async with AsyncClient({server.url!r}, {server.token!r}) as client:
        tasks = [task async for task in client.tasks.list()]
    assert tasks == list(Client({server.url!r}, {server.token!r}).tasks.list())

asyncio.run(main())
print(*sys.modules)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert (done.stderr, "onbeat.client" in done.stdout.split()) == ("", True)
    assert {"boto3", "botocore", "onbeat.engine", "onbeat.api", "typer"} & {*done.stdout.split()} == set()
