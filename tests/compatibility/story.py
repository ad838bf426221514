"""A story that leaves a record of nearly every kind, and what the API then says of them."""

from dataclasses import replace
from functools import partial
from urllib.parse import parse_qsl

from onbeat.engine.background.passes import passes_of, run_passes
from onbeat.engine.operations import jobs
from onbeat.engine.operations.plugin_host import EngineHost, host_for
from onbeat.ports.host import Spread, Update
from onbeat.ports.targets import Outcome
from onbeat.sdk import Jobs
from onbeat.sdk._plugins import Plugins
from tests.support.pagerduty import ROUTING_KEY
from tests.support.world import FAIL, HANG, PLATFORM, SUCCEED

LISTS = ("/tasks", "/runs", "/runs?state=scheduled", "/pools", "/alerts", "/audit", "/webhooks", "/secrets", "/tenants")


LISTS_OF_FORMAT_2 = (
    "/agents",
    "/throttles",
    "/maintenance",
    "/pipelines",
    "/tasks/remind/delayed",
    "/tasks/sync/revisions",
)
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def _ask(world, method, path, body=None, **options):
    reply = world.request(method, path, body, **options)
    assert reply.status < 300, reply.text
    return reply.json if reply.text else None


def _leave_work_of_format_2(world):
    """Leaves a join open, and runs that wait for a delay, a key's throttle, an agent and a maintenance window."""
    ask, traced = partial(_ask, world), {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
    ask("PUT", "/secrets/pager", {"value": ROUTING_KEY})
    match = {"detail": {"labels": {"tier": ["critical"]}}}
    ask("POST", "/webhooks", {"format": "pagerduty", "routing_key": {"secret": "pager"}, "match": match})
    ask("PUT", "/throttles/partner", {"limit": 10, "per": "1s"})

    for name in ("orders", "users"):
        world.register(name, throttle="partner", on_failure={"alert_after": 3})
    world.register("load", trigger={"after": ["orders", "users"]}, sla={"finish_by": "06:00"})
    ask("POST", "/tasks/orders/trigger", {"as_of": "2030-01-07T00:00:00Z"}, headers=traced)

    by_user = {"trigger": {"event": {"source": ["crm"]}}, "key": "event.detail.user", "overlap": "queue"}
    world.register("sync", **by_user)
    world.register("sync", **by_user, mutex=["user:{key}"], throttle={"limit": 1, "per": "30m"}, max_wait="1h")
    for _ in range(2):
        ask("POST", "/events", {"source": "crm", "detail-type": "changed", "detail": {"user": "zoë"}}, headers=traced)

    auth = {"basic": {"username": "ops", "password": {"secret": "reports"}}}
    world.register("remind", target={"url": "https://target.example", "path": "/{params.plan}", "auth": auth})
    ask("PUT", "/tasks/remind/delayed/u1", {"delay": "30m", "params": {"plan": "trial"}})

    world.register("vacuum", mutex=["disks"])
    ask("POST", "/maintenance", {"mutex": "disks", "to": "2030-01-07T00:40:00Z", "reason": "new disks"})
    ask("POST", "/tasks/vacuum/trigger")

    world.register("dump", target={"agent": "db", "command": "pg_dump"}, max_wait="1d")
    key = ask("POST", "/tenants/default/keys", {"role": "agent", "queues": ["db"]})["key"]
    ask("POST", "/agents/db-1/claim", {"queues": ["db"]}, token=key)
    ask("POST", "/tasks/dump/trigger")
    world.settle()
    run_passes(world.engine, [each for each in passes_of("monitor") if each.name == "rollups"])
    return key


def play(world):
    """Leaves a run in every state. Returns the time, the tokens and the lists' replies."""
    ask = partial(_ask, world)
    ask("PUT", "/tenants/default", {"pools": {"gpu": 2}})
    ask("PUT", "/tenants/billing", {"max_concurrent_runs": 5, "defaults": {"timeout": "1m"}})
    ask("PUT", "/secrets/reports", {"value": "not-a-real-secret"})
    ask("POST", "/webhooks", {"url": "https://hooks.example/in", "events": ["task.execution.failed"]})
    world.register("theirs", "billing", trigger={"every": "5m"})
    world.register("minutely", trigger={"cron": "* * * * *", "timezone": "Europe/Paris"}, jitter="10s")
    world.register("after-flaky", trigger={"after": "flaky"})
    world.register("uploads", trigger={"event": {"source": ["shop"]}, "debounce": {"window": "10m", "key": "detail.k"}})
    world.register("paused", trigger={"every": "1m"}, paused=True, labels={"team": "café"})
    headers = {"Authorization": {"secret": "reports"}}
    target = {"url": "https://target.example/run", "headers": headers, "completion": "callback"}
    world.register(
        "holder", target=target, mutex=["db"], resources={"gpu": 2}, timeout="1h", lease="1h", sla="critical"
    )
    world.register("waiter", mutex=["db"], params={"password": "not-a-real-password"})
    world.register("flaky", retry={"backoff": "20m"})
    world.register("broken", retry={"max_attempts": 1})
    world.targets.behave("flaky", FAIL, SUCCEED)
    world.targets.behave("broken", Outcome("failed", error="HTTP 400", status=400, retryable=False))
    world.run_for("70s")
    world.freeze("8m")
    world.run_for("1s")

    plugin, plugins = Jobs(), Plugins()
    for kind in ("a:parent", "a:shard"):
        plugin.add_job(lambda ctx, params: None, kind)
    plugins.add(plugin, "example", "")
    jobs.sync_all(engine := replace(world.engine, catalog=plugins.catalog))
    EngineHost(engine, PLATFORM).commit({}, [Update("state/cursor", '{"page":7}')], [])
    world.targets.behave("a:parent", HANG)
    for task in ("holder", "waiter", "flaky", "broken", "a:parent"):
        ask("POST", f"/tasks/{task}/trigger", headers={"Idempotency-Key": task})
        world.settle()
    (parent,) = world.targets.of("a:parent")
    host_for(engine, parent.call).fan_out(
        Spread("a:shard", [("[1,2]", 2), ("[3,4]", 2), ("[5]", 1)], {}, 1, 0.001, None)
    )
    parent.end()
    callback = world.targets.of("holder")[0].call.payload["callback"]
    ask(
        "POST",
        callback["url"].removeprefix("http://onbeat.test") + "/logs",
        {"lines": ["héllo"]},
        token=callback["token"],
    )
    ask(
        "POST",
        "/events",
        {"source": "shop", "detail-type": "upload", "id": "e1", "detail": {"k": 1, "big": "x" * 9000}},
    )
    ask("POST", f"/runs/{world.runs('broken')[0].id}/retry")
    agent_key = _leave_work_of_format_2(world)
    world.run_for("20s")

    paths = [
        *LISTS,
        *LISTS_OF_FORMAT_2,
        *(f"/runs/{run.id}/logs" for run in world.runs("holder") + world.runs("broken")),
    ]
    replies = {path: read(world, path) for path in paths}
    tokens = {"token": world.token, "agent_key": agent_key, "callback": callback}
    return {"now": world.now.isoformat(), **tokens, "replies": replies}


def read(world, path):
    path, _, query = path.partition("?")
    return _ask(world, "GET", path, limit=500, **dict(parse_qsl(query)))["items"]
