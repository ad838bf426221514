"""Bad input gets a problem that names the field, and stores nothing."""

import copy
import json
import random

import pytest

from onbeat.api.http.gateway_events import http_event
from tests.api.scene import TARGET, TASK, USES, fields, served


def task(**changes):
    return json.dumps(TASK | changes).encode()


def with_params(text):
    return task(params="?").replace(b'"?"', text)


BAD_TASKS = [
    (task(timeuot="5m"), 422, "timeuot"),
    (task(schedule="*/5 * * * *"), 422, "schedule"),
    (task(state="paused"), 422, "state"),
    (task(tenant="globex"), 422, "tenant"),
    (task(retry={"attempts": 3}), 422, "retry.attempts"),
    (task(name="a b"), 422, "name"),
    (task(name="_internal"), 422, "name"),
    (task(name="nightly\n"), 422, "name"),
    (task(name="t\u0430sk"), 422, "name"),
    (task(target=None), 422, "target"),
    (task(target={"url": "ftp://a.example/"}), 422, "target.url"),
    (task(target=TARGET | {"headers": {"X-A": "a\r\nX-B: b"}}), 422, "target.headers.X-A"),
    (task(trigger={"cron": "0 0 * * *", "timezone": "Mars/Olympus"}), 422, "trigger.timezone"),
    (task(trigger={"cron": "0 0 30 2 *"}), 422, "trigger.cron"),
    (task(trigger={"cron": "61 * * * *"}), 422, "trigger.cron"),
    (task(trigger={"every": "500ms"}), 422, "trigger.every"),
    (task(trigger={"at": "2020-01-01T00:00:00Z"}), 422, "trigger.at"),
    (task(trigger={"after": "new"}), 422, "trigger.after"),
    (task(trigger={"event": {"source": "shop"}}), 422, "trigger.event.source"),
    (task(timeout="soon"), 422, "timeout"),
    (task(timeout="15m"), 422, "timeout"),
    (task(sla="gold"), 422, "sla"),
    (task(mutex=["db", 5]), 422, "mutex[1]"),
    (task(resources={"gpu": 1}), 422, "resources.gpu"),
    (task(priority=True), 422, "priority"),
    (task(params={"token": "[redacted]"}), 422, "params.token"),
    (task(params={"a": "x" * 40_000}), 422, "params"),
    (task(target=TARGET | {"input": "x" * 140_000}), 413, "task"),
    (task(description="x" * 1_100_000), 413, "body"),
    (with_params(b'{"a":' + b"[" * 40 + b"]" * 40 + b"}"), 422, "params.a" + "[0]" * 30),
    (with_params(b"[" * 100_000), 422, "body"),
    (with_params(b'{"a": 1, "a": 2}'), 422, "a"),
    (with_params(b'{"a": NaN}'), 422, "params.a"),
    (with_params(b'{"a": 1e999}'), 422, "params.a"),
    (with_params(b'{"a": ' + b"9" * 5000 + b"}"), 422, "body"),
    (with_params(b'{"a": "\\ud800"}'), 422, "params.a"),
    (b'{"\\ud800": 1}', 422, "body"),
    (with_params(b'{"a": "\xff"}'), 400, "body"),
    (b"name: yaml", 400, "body"),
    (b"[]", 422, "body"),
]


@pytest.mark.parametrize(("body", "status", "field"), BAD_TASKS, ids=[field[:20] for *_, field in BAD_TASKS])
def test_a_bad_task_is_refused_by_field(world, stored, body, status, field):
    before = stored()
    reply = world.request("POST", "/tasks", body)
    assert (reply.status, reply.json["status"], fields(reply)) == (status, status, [field])
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert stored() == before


def test_every_wrong_field_is_listed_and_a_slip_gets_a_suggestion(world):
    reply = world.request("POST", "/tasks", task(timeuot="5m", lease="x", overlap="never"))
    assert set(fields(reply)) == {"timeuot", "lease", "overlap"}
    assert "did you mean timeout?" in reply.json["detail"]


def test_odd_but_valid_text_comes_back_as_it_was_sent(world):
    params = {"emoji 🦀": "\u202e<script>\0\u2028é", "big": 2**70, "": None}
    assert world.request("POST", "/tasks", b"\xef\xbb\xbf" + task(params=params)).status == 201
    assert world.request("GET", "/tasks/new").json["params"] == params


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/tasks", {"limit": 0}),
        ("/tasks", {"limit": 501}),
        ("/tasks", {"limit": "many"}),
        ("/tasks", {"limit": [1, 2]}),
        ("/tasks", {"cursor": "not a cursor"}),
        ("/tasks", {"cursor": "é"}),
        ("/tasks", {"cursor": "AAAA"}),
        ("/tasks", {"lable": "a=b"}),
        ("/runs", {"state": "done"}),
        ("/runs", {"since": "yesterday"}),
        ("/runs", {"task": "a#b"}),
        ("/audit", {"until": "2030-13-01T00:00:00Z"}),
    ],
)
def test_a_bad_query_parameter_is_named(world, path, query):
    reply = world.request("GET", path, **query)
    assert (reply.status, fields(reply)) == (422, list(query))


def test_a_query_may_be_written_as_forms_and_shells_write_it(world):
    def status(query):
        headers = {"authorization": f"bearer  {world.token}"}
        return world.api.resolve(http_event("GET", "/runs", query, headers, b""))["statusCode"]

    assert status("state=&cursor=&since=2030-01-01T00:00:00+02:00") == 200
    assert status("task=%ff") == 400


def test_an_unknown_path_or_method_is_a_problem_too(world):
    assert world.request("GET", "/nowhere").json["status"] == 404
    assert world.request("GET", "/tasks/%00%ff").status == 404
    reply = world.request("PUT", "/tasks/a")
    assert (reply.status, reply.headers["Allow"]) == (405, "DELETE, GET, PATCH")


ODD = [
    *(None, True, 0, -1, 1.5, 1e308, 5e-324, 2**63, 10**400, "", " ", "\0", "é" * 300, "\u0663", "²", "a#b", "../a"),
    *("0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "1970-01-01T00:00:00Z", "9999-12-31T00:00:00Z"),
    *("P999999999Y", "99999999999999d", "0s", "[redacted]", "http://[", "http://\u2100/", "x" * 2000),
    *([], [[]], [None], [1, "a"], {}, {"": {}}, {"\0": 1}, {"$": 1}, {"$": "a..b"}, {"secret": 1}, {"class": []}),
]


def places(value, path=()):
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, step)
        if isinstance(inner, dict | list):
            yield from places(inner, (*path, step))


def spoiled(body, path, value):
    inner = body = copy.deepcopy(body)
    for step in path[:-1]:
        inner = inner[step]
    inner[path[-1]] = value
    return body


def assert_handled(reply, sent):
    assert reply.status < 500, sent
    if reply.status in (400, 413, 422):
        assert fields(reply), sent
        assert all(fields(reply)), sent


@pytest.mark.parametrize("name", served(lambda _, use: use.body))
def test_no_body_crashes_a_route_or_what_runs_afterwards(scene, name):
    trials = [(path, value) for path in places(USES[name].body) for value in ODD]
    for trial in random.Random(name).sample(trials, min(len(trials), 100)):
        assert_handled(scene.use(name, body=spoiled(USES[name].body, *trial)), trial)
    scene.world.settle()
    for path in ("/tasks", "/runs", "/audit", "/tenants"):
        assert scene.world.request("GET", path, token=scene.keys["platform"]).status == 200


def test_no_query_or_header_crashes_a_route(scene):
    texts = [str(value) for value in ODD if not isinstance(value, dict | list)] + ["fg", "IA"]
    for route in (route for route in scene.world.api.routes if f"{route.method} {route.path}" in USES):
        for parameter in route.hints["query"].model_fields if "query" in route.hints else ():
            for text in texts:
                assert_handled(scene.use(f"{route.method} {route.path}", **{parameter: text}), (route.path, text))
    for header in ("Authorization", "Onbeat-Tenant", "If-Match", "Idempotency-Key"):
        for text in (*texts, "Bearer é", "Bearer \ud800"):
            assert_handled(scene.world.request("POST", "/tasks", TASK, headers={header: text}), (header, text))
