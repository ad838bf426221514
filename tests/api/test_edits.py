"""An edit changes what it names, in the version that its sender saw."""

import json

import pytest

from tests.api.scene import TARGET, fields

LOGINS = [{"user": "ann", "password": "first-secret"}, {"user": "bob", "password": "second-secret"}]
HIDDEN = [login | {"password": "[redacted]"} for login in LOGINS]


def patch(world, body, name="a", **options):
    return world.request("PATCH", f"/tasks/{name}", body, **options)


def sent_params(world):
    world.request("POST", "/tasks/a/trigger")
    world.settle()
    return world.targets.of("a")[-1].call.payload["params"]


def test_a_patch_leaves_the_rest_byte_for_byte_though_the_defaults_have_changed(any_world):
    world = any_world
    params = {"z": 1.0, "a": None, "big": 12345678901234567890, "password": "kept-secret"}
    world.register("a", params=params, trigger={"event": {"detail": {"n": [1.0]}}})
    before = world.request("GET", "/tasks/a").json
    world.request("PUT", "/tenants/default", {"defaults": {"sla": {"finish_within": "1h"}, "retry": {"backoff": "9s"}}})
    after = patch(world, {"retry": {"max_attempts": 7}}).json
    before["retry"]["max_attempts"] = 7
    changing = {"revision": 2, "updated_at": after["updated_at"]}
    assert json.dumps(after) == json.dumps(before | changing)
    assert json.dumps(sent_params(world)) == json.dumps(params)


def test_null_restores_the_default_and_replace_stores_a_null(world):
    world.register("a", timeout="1m", params={"x": 1, "y": 2})
    assert patch(world, {"timeout": None, "params": {"x": None}}).json["timeout"] == "5m"
    assert sent_params(world) == {"y": 2}
    assert patch(world, {"params": {"x": None}}, replace="params").json["params"] == {"x": None}


@pytest.mark.parametrize(
    ("body", "query", "field"),
    [
        ({"name": "b"}, {}, "name"),
        ({"paused": True}, {}, "paused"),
        ({"timout": None}, {}, "timout"),
        ({"timeout": "soon"}, {}, "timeout"),
        ({"timeout": "1m"}, {"replace": "params"}, "replace"),
    ],
)
def test_a_bad_patch_names_its_field_and_changes_nothing(world, body, query, field):
    world.register("a")
    assert fields(patch(world, body, **query)) == [field]
    assert world.request("GET", "/tasks/a").json["revision"] == 1


def test_an_edit_of_a_task_that_was_deleted_and_made_again_is_refused(any_world):
    world = any_world
    world.register("a")
    seen = {"If-Match": world.request("GET", "/tasks/a").headers["ETag"]}
    world.request("DELETE", "/tasks/a")
    assert patch(world, {"timeout": "1m"}, headers=seen).status == 404
    world.register("a", description="another")
    assert patch(world, {"timeout": "1m"}, headers=seen).status == 412
    assert world.request("POST", "/tasks", {"name": "a", "target": TARGET}, headers=seen).status == 412


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/tasks", {"name": "a", "target": TARGET}),
        ("PUT", "/tenants/new", {}),
        ("PUT", "/throttles/new", {"limit": 1, "per": "1s"}),
    ],
)
def test_of_two_creates_of_one_name_the_second_is_refused(any_world, method, path, body):
    replies = [any_world.request(method, path, body, headers={"If-None-Match": "*"}) for _ in range(2)]
    assert [reply.status for reply in replies] == [201, 412]


def test_a_stale_edit_of_a_tenant_neither_overwrites_nor_brings_it_back(any_world):
    world = any_world
    seen = {"If-Match": world.request("PUT", "/tenants/acme", {}).headers["ETag"]}
    fresh = {"If-Match": world.request("PUT", "/tenants/acme", {"max_tasks": 5}, headers=seen).headers["ETag"]}
    assert world.request("PUT", "/tenants/acme", {"max_tasks": 9}, headers=seen).status == 412
    assert world.request("DELETE", "/tenants/acme", headers=seen).status == 412
    assert world.request("DELETE", "/tenants/acme", headers=fresh).status == 204
    world.run_for("10m")
    assert world.request("PUT", "/tenants/acme", {"max_tasks": 9}, headers=fresh).status == 412
    assert world.request("GET", "/tenants/acme").status == 404


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (HIDDEN[1:], LOGINS[1:]),
        (HIDDEN[::-1], LOGINS[::-1]),
        ([{"user": "cy", "password": "new"}, *HIDDEN], [{"user": "cy", "password": "new"}, *LOGINS]),
        ([HIDDEN[0] | {"port": 1}, HIDDEN[1]], [LOGINS[0] | {"port": 1}, LOGINS[1]]),
    ],
)
def test_each_entry_of_a_list_keeps_its_own_secret(world, written, meant):
    world.register("a", params={"logins": LOGINS})
    assert patch(world, {"params": {"logins": written}}).status == 200
    assert sent_params(world) == {"logins": meant}


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        ([{"password": "first-secret"}, {"password": "second-secret"}], [{"password": "[redacted]"}]),
        (LOGINS, [HIDDEN[1] | {"port": 1}]),
        (LOGINS, [each | {"port": 1} for each in HIDDEN[::-1]]),
    ],
)
@pytest.mark.parametrize("way", ["patch", "post"])
def test_a_secret_is_not_guessed_at(world, stored, written, way):
    world.register("a", params={"logins": stored})
    edit = {"params": {"logins": written}}
    shown = world.request("GET", "/tasks/a").json
    reply = patch(world, edit) if way == "patch" else world.request("POST", "/tasks", shown | edit)
    assert fields(reply) == ["params.logins[0]"]
    assert sent_params(world) == {"logins": stored}


def test_a_task_that_starts_to_drop_events_says_so(world):
    world.register("a", trigger={"every": "1h"})
    reply = patch(world, {"trigger": {"event": {"source": ["shop"]}}}, replace="trigger").json
    assert any("an event that comes during a run is dropped" in warning for warning in reply["warnings"])


def test_a_viewer_s_dry_run_neither_shows_a_secret_nor_confirms_a_guess(world):
    world.register("a", params={"password": "right-secret"})
    viewer = world.key("viewer")

    def apply(guess, **more):
        task = {"name": "a", "target": TARGET, "params": {"password": guess}}
        return world.request("POST", "/tasks/apply", {"tasks": [task], **more}, token=viewer)

    right, wrong = (apply(guess, dry_run=True) for guess in ("right-secret", "wrong-secret"))
    assert (right.status, right.text, "secret" in right.text) == (200, wrong.text, False)
    assert [apply("x", **more).status for more in ({}, {"dry_run": False}, {"dry_run": "true"})] == [403] * 3
    assert sent_params(world) == {"password": "right-secret"}
