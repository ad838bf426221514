"""A tenant with one of everything, and for every route, who may call it and a request that succeeds there."""

import re
from typing import NamedTuple

from onbeat.api.routes.resources import ROUTES
from onbeat.engine.core import alerts
from onbeat.engine.core.transaction import transact
from onbeat.engine.tasks import register, validation
from tests.support.world import FAIL, HANG, PLATFORM

TARGET = {"url": "https://target.example/run"}
TASK = {"name": "new", "target": TARGET}
FULL_TASK = TASK | {
    "trigger": {"cron": "30 2 * * *", "timezone": "Europe/Paris", "end_at": "2031-01-01T00:00:00Z"},
    "target": TARGET
    | {
        "headers": {"X-A": "b", "X-B": {"secret": "kept"}},
        "input": {"a": {"$": "params.a"}},
        "path": "/{as_of:%F}",
        "query": {"a": "{params.a}"},
        "encoding": "form",
        "auth": {"basic": {"username": "a", "password": {"secret": "kept"}}},
    },
    "params": {"a": 1},
    "labels": {"team": "a"},
    "mutex": ["db"],
    "resources": {"gpu": 1},
    "timeout": "1m",
    "jitter": "5s",
    "retry": {"max_attempts": 2, "backoff": "1s"},
    "sla": {"class": "batch", "start_within": "5s", "finish_by": "06:00"},
    "key": "params.a",
    "throttle": {"limit": 10, "per": "1s"},
    "max_queued": 5,
    "on_failure": {"alert_after": 1, "pause_after": 5},
}
EVENT_TASK = TASK | {"trigger": {"event": {"source": ["shop"]}, "debounce": {"window": "5s", "key": "detail.a"}}}
JOIN_TASK = TASK | {"trigger": {"after": ["a", "b"], "join": {"per": "day", "within": "1h", "on_timeout": "run"}}}
EVENT = {"source": "shop", "detail-type": "sold", "detail": {"a": 1}, "id": "e", "time": "2030-01-07T00:00:00Z"}
PERIOD = {"from": "2030-01-06T00:00:00Z", "to": "2030-01-06T02:00:00Z"}
PIPELINE_PERIOD = PERIOD | {"parallel": 2, "on_failure": "continue"}
LIMITS = {"max_tasks": 5, "pools": {"a": 1}, "defaults": {"sla": "batch"}, "allowed_events": [{"source": ["a"]}]}
WEBHOOK = {"url": "https://hooks.example/", "events": ["alert.*"], "format": "json", "match": {"source": ["onbeat"]}}
WINDOW = {"labels": {"team": "a"}, "from": "2030-01-08T00:00:00Z", "to": "2030-01-08T02:00:00Z", "reason": "upgrade"}
LATER = {"at": "2030-02-01T00:00:00Z", "params": {"a": 1}, "expires_after": "1h"}
BULK = {"state": "failed", "since": "2030-01-01T00:00:00Z", "per_second": 5, "limit": 5}


class Use(NamedTuple):
    # The least role, as the contract gives it.
    access: str
    status: int = 200
    # The action that it leaves in the audit log.
    audited: str | None = None
    body: object = None
    # What goes in each place of the path: keys of `Scene.things`.
    things: tuple[str, ...] = ()


USES = {
    "POST /tasks": Use("admin", 201, "task.create", FULL_TASK),
    "POST /internal/tasks/register": Use("admin", 201, "task.create", EVENT_TASK),
    "POST /tasks/apply": Use("admin", 200, "task.create", {"tasks": [JOIN_TASK]}),
    "POST /tasks/dry-run": Use("viewer", body=FULL_TASK),
    "PATCH /tasks/{id}": Use("admin", 200, "task.update", {"timeout": "7m"}, ("task",)),
    "POST /tasks/{id}/dry-run": Use("viewer", body={"timeout": "7m"}, things=("task",)),
    "GET /sla-classes": Use("viewer"),
    "GET /runs/failing": Use("viewer"),
    "GET /tasks": Use("viewer"),
    "GET /tasks/{id}": Use("viewer", things=("task",)),
    "DELETE /tasks/{id}": Use("admin", 204, "task.delete", things=("task",)),
    "PUT /tasks/{id}/pause": Use("operator", 200, "task.pause", {"until": "2031-01-01T00:00:00Z"}, ("task",)),
    "PUT /internal/tasks/{id}/pause": Use("operator", 200, "task.pause", things=("task",)),
    "PUT /tasks/{id}/resume": Use("operator", 200, "task.resume", {"reason": "fixed"}, ("paused",)),
    "PUT /internal/tasks/{id}/resume": Use("operator", 200, "task.resume", things=("paused",)),
    "PUT /tasks/pause": Use("operator", 200, "task.pause", {"labels": {"team": "a"}}),
    "PUT /tasks/resume": Use("operator", 200, "task.resume", {"all": True}),
    "PUT /internal/tasks/pause": Use("operator", 200, "task.pause", {"labels": {"team": "a"}}),
    "PUT /internal/tasks/resume": Use("operator", 200, "task.resume", {"all": True}),
    "POST /tasks/{id}/trigger": Use(
        "operator", 202, "task.trigger", {"params": {"a": 1}, "as_of": EVENT["time"]}, ("task",)
    ),
    "POST /tasks/{id}/backfill": Use("operator", 202, "task.backfill", PERIOD, ("task",)),
    "GET /tasks/{id}/followers": Use("viewer", things=("task",)),
    "PUT /tasks/{id}/delayed/{key}": Use("operator", 201, "delayed.put", LATER, ("listener", "new key")),
    "PATCH /tasks/{id}/delayed/{key}": Use("operator", 200, "delayed.move", {"delay": "2d"}, ("task", "pending")),
    "GET /tasks/{id}/delayed/{key}": Use("viewer", things=("task", "pending")),
    "DELETE /tasks/{id}/delayed/{key}": Use("operator", 204, "delayed.cancel", things=("task", "pending")),
    "GET /tasks/{id}/delayed": Use("viewer", things=("task",)),
    "POST /tasks/{id}/delayed": Use(
        "operator", 200, "delayed.put", {"put": [LATER | {"key": "a"}], "delete": ["b"]}, ("listener",)
    ),
    "GET /throttles": Use("viewer"),
    "GET /throttles/{name}": Use("viewer", things=("throttle",)),
    "PUT /throttles/{name}": Use("admin", 200, "throttle.update", {"limit": 5, "per": "1m"}, ("throttle",)),
    "DELETE /throttles/{name}": Use("admin", 204, "throttle.delete", things=("throttle",)),
    "GET /pools/keys": Use("viewer"),
    "GET /pipelines": Use("viewer"),
    "GET /pipelines/{task}": Use("viewer", things=("task",)),
    "GET /pipelines/{task}/runs": Use("viewer", things=("task",)),
    "POST /pipelines/{task}/trigger": Use("operator", 202, "task.trigger", {"as_of": EVENT["time"]}, ("task",)),
    "POST /pipelines/{task}/backfill": Use("operator", 202, "pipeline.backfill", PIPELINE_PERIOD, ("task",)),
    "POST /pipelines/{task}/backfill/dry-run": Use("viewer", body=PIPELINE_PERIOD, things=("task",)),
    "GET /runs/{id}/followers": Use("viewer", things=("failed",)),
    "GET /runs": Use("viewer"),
    "GET /runs/{id}": Use("viewer", things=("failed",)),
    "GET /runs/{id}/logs": Use("viewer", things=("failed",)),
    "GET /runs/{id}/stream": Use("viewer", things=("failed",)),
    "POST /runs/{id}/retry": Use("operator", 202, "run.retry", things=("failed",)),
    "POST /runs/{id}/cancel": Use("operator", 202, "run.cancel", {"reason": "no"}, ("running",)),
    "POST /runs/{id}/dismiss": Use("operator", 202, "run.dismiss", things=("failed",)),
    "POST /runs/retry": Use("operator", 202, "run.retry", BULK),
    "POST /runs/cancel": Use("operator", 202, "run.cancel", {"state": "running"}),
    "POST /runs/dismiss": Use("operator", 202, "run.dismiss", BULK),
    "POST /callbacks/{tenant}/{id}/heartbeat": Use(
        "callback", body={"progress": {"done": 1}}, things=("tenant", "running")
    ),
    "POST /callbacks/{tenant}/{id}/logs": Use(
        "callback", body={"lines": ["a", {"message": "b", "at": EVENT["time"]}]}, things=("tenant", "running")
    ),
    "POST /callbacks/{tenant}/{id}/complete": Use(
        "callback", body={"error": "no", "retry_after": "5s", "result": 1}, things=("tenant", "running")
    ),
    "POST /events": Use("operator", 202, "event.publish", EVENT),
    "POST /events/test": Use("viewer", body={"pattern": {"detail": {"a": [{"numeric": [">", 0]}]}}, "event": EVENT}),
    "GET /runs/{id}/children": Use("viewer", things=("failed",)),
    "GET /jobs": Use("viewer"),
    "GET /jobs/active": Use("viewer"),
    "GET /jobs/definitions": Use("viewer"),
    "GET /jobs/definitions/{kind}": Use("viewer", things=("job",)),
    "GET /jobs/definitions/{kind}/runs": Use("viewer", things=("job",)),
    "GET /jobs/{id}": Use("viewer", things=("failed",)),
    "POST /jobs/{kind}": Use("operator", 202, "task.trigger", {"force": True}, ("job",)),
    "POST /tasks/{id}/preview": Use("viewer", body={"params": {"a": 1}, "as_of": EVENT["time"]}, things=("task",)),
    "POST /agents/{name}/claim": Use("agent", body={"queues": ["db"], "concurrency": 2}, things=("agent",)),
    "DELETE /agents/{name}": Use("agent", 204, things=("agent",)),
    "GET /agents": Use("viewer"),
    "GET /pools": Use("viewer"),
    "GET /forecast": Use("viewer"),
    "GET /reports/sla": Use("viewer"),
    "GET /alerts": Use("viewer"),
    "POST /alerts/{id}/ack": Use("operator", 200, "alert.acknowledge", things=("alert",)),
    "GET /runbooks/{kind}": Use("anyone", things=("alert kind",)),
    "POST /webhooks": Use("admin", 201, "webhook.create", WEBHOOK),
    "GET /webhooks": Use("admin"),
    "DELETE /webhooks/{id}": Use("admin", 204, "webhook.delete", things=("webhook",)),
    "POST /webhooks/{id}/test": Use("admin", 200, "webhook.test", things=("webhook",)),
    "GET /overview": Use("viewer"),
    "GET /tasks/{id}/explain": Use("viewer", things=("task",)),
    "GET /tasks/{id}/revisions": Use("viewer", things=("task",)),
    "POST /tasks/{id}/rollback": Use("admin", 200, "task.update", {"revision": 1}, ("listener",)),
    "POST /maintenance": Use("operator", 201, "maintenance.create", WINDOW),
    "GET /maintenance": Use("viewer"),
    "GET /maintenance/{id}": Use("viewer", things=("window",)),
    "DELETE /maintenance/{id}": Use("operator", 204, "maintenance.end", things=("window",)),
    "GET /secret-usage": Use("admin"),
    "GET /audit": Use("viewer"),
    "GET /tenants": Use("platform"),
    "GET /tenants/{name}": Use("viewer", things=("tenant",)),
    "PUT /tenants/{name}": Use("platform", 200, "tenant.update", LIMITS, ("neighbour",)),
    "DELETE /tenants/{name}": Use("platform", 204, "tenant.delete", things=("neighbour",)),
    "GET /flags": Use("viewer"),
    "PUT /flags/{name}": Use("platform", 200, "flag.set", {"enabled": False}, ("flag",)),
    "POST /tenants/{name}/keys": Use("admin", 201, "key.create", {"role": "viewer"}, ("tenant",)),
    "GET /tenants/{name}/keys": Use("admin", things=("tenant",)),
    "DELETE /tenants/{name}/keys/{id}": Use("admin", 204, "key.revoke", things=("tenant", "key")),
    "PUT /secrets/{name}": Use("admin", 200, "secret.put", {"value": "another"}, ("secret",)),
    "GET /secrets": Use("admin"),
    "DELETE /secrets/{name}": Use("admin", 204, "secret.delete", things=("secret",)),
    "POST /signing-key/rotate": Use("admin", 200, "signing-key.rotate", {"overlap": "1h"}),
    "GET /whoami": Use("viewer"),
    "GET /": Use("anyone"),
    "GET /console/": Use("anyone", 302),
    "GET /console/{folder}/{file}": Use("anyone", things=("folder", "file")),
    "GET /console/{version}/{folder}/{file}": Use("anyone", things=("version", "folder", "file")),
    "GET /health": Use("anyone"),
    "GET /ready": Use("anyone"),
    "GET /auth/config": Use("anyone"),
    "GET /openapi.json": Use("anyone"),
}

SERVED = sorted({f"{route.method} {route.path}" for route in ROUTES} | {"GET /auth/config", "GET /openapi.json"})


def served(keep=lambda name, use: True):
    return [name for name in SERVED if name in USES and keep(name, USES[name])]


class Scene:
    def __init__(self, world):
        self.world = world
        world.tenant("acme", pools={"gpu": 2})
        world.tenant("globex")
        self.keys = {role: world.key(role, "acme") for role in ("viewer", "operator", "admin", "platform")}
        world.register("hourly", "acme", trigger={"every": "1h"}, labels={"team": "a"})
        world.register("follower", "acme", trigger={"after": ["hourly"]})
        world.register("resting", "acme", paused=True)
        world.register("listener", "acme", trigger={"event": {"source": ["shop"]}})
        world.register("listener", "acme", trigger={"event": {"source": ["shop"]}}, timeout="1m")
        world.register("failing", "acme", retry={"max_attempts": 1})
        world.register("reporting", "acme", target=TARGET | {"completion": "callback"}, resources={"gpu": 1})
        job = validation.review_each(world.engine, "acme", [TASK | {"name": "sales:export"}])
        register.register_each(world.engine, PLATFORM.acting_in("acme"), job, definitions=True)
        world.targets.behave("failing", FAIL)
        world.targets.behave("reporting", HANG)
        failed, running = (self.post(f"/tasks/{name}/trigger")["id"] for name in ("failing", "reporting"))
        transact(world.engine, lambda txn: alerts.fire(txn, "acme", "broken_task", "resting", "It is broken"))
        world.engine.secrets.put("acme", "kept", "a secret value")
        world.request("PUT", "/tasks/hourly/delayed/user-1", LATER, token=self.keys["operator"])
        world.request("PUT", "/throttles/partner", {"limit": 10, "per": "1s"}, token=self.keys["admin"])
        world.settle()
        self.keys["callback"] = world.targets.of("reporting")[0].call.payload["callback"]["token"]
        self.keys["agent"] = self.post("/tenants/acme/keys", {"role": "agent", "queues": ["db"]})["key"]
        self.things = {
            "agent": "db-1",
            "tenant": "acme",
            "neighbour": "globex",
            "task": "hourly",
            "paused": "resting",
            "listener": "listener",
            "pending": "user-1",
            "new key": "user-2",
            "throttle": "partner",
            "job": "sales:export",
            "failed": failed,
            "running": running,
            "alert": world.request("GET", "/alerts", token=self.keys["viewer"]).json["items"][0]["id"],
            "key": self.post("/tenants/acme/keys", {"role": "viewer"})["id"],
            "webhook": self.post("/webhooks", WEBHOOK)["id"],
            "window": self.post("/maintenance", WINDOW)["id"],
            "alert kind": "broken_task",
            "secret": "kept",
            "flag": "retries",
            "version": "0123456789ab",
            "folder": "core",
            "file": "main.js",
        }

    def post(self, path, body=None):
        reply = self.world.request("POST", path, body, token=self.keys["admin"])
        assert reply.status < 300, reply.text
        return reply.json

    def path(self, name):
        things = iter(USES[name].things)
        return re.sub(r"\{\w+\}", lambda _: self.things[next(things)], name.split()[1])

    def use(self, name, token=None, **changes):
        """Makes the route's request, by default with the least role that may."""
        token = self.keys.get(USES[name].access, "") if token is None else token
        return self.world.request(name.split()[0], self.path(name), token=token, **{"body": USES[name].body} | changes)


def fields(reply):
    return [error["field"] for error in reply.json["errors"]]
