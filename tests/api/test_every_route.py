"""What holds for each route: who may call it, whose things it reaches, its audit entry and its schema."""

import re

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from onbeat.api.http.openapi import openapi
from onbeat.api.routes.resources import ROUTES
from tests.api.scene import SERVED, USES, fields, served

ROLES = ["viewer", "operator", "admin", "platform"]


@pytest.fixture(scope="module")
def document():
    return openapi(ROUTES)


def test_every_route_has_an_entry_in_the_table_of_access(world):
    assert {f"{route.method} {route.path}" for route in world.api.routes} == set(SERVED)
    assert set(SERVED) - set(USES) == set()


@pytest.mark.parametrize("name", served(lambda _, use: use.access in ROLES))
def test_a_route_is_open_to_its_role_and_those_above_and_audits_its_change(scene, stored, name):
    use, before = USES[name], stored()
    least = ROLES.index(use.access)
    for token in ("", "nonsense", scene.keys["platform"][:-1] + "x", scene.keys["callback"]):
        refused = scene.use(name, token)
        assert (refused.status, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert [scene.use(name, scene.keys[role]).status for role in ROLES[:least]] == [403] * least
    assert stored() == before

    reply = scene.use(name)
    assert reply.status == use.status, reply.text
    if use.audited:
        actor = scene.world.request("GET", "/whoami", token=scene.keys[use.access]).json["id"]
        log = scene.world.request("GET", "/audit", token=scene.keys["viewer"], action=use.audited, actor=actor)
        new = [entry for entry in log.json["items"] if f"audit#acme {entry['id']}" not in before]
        assert {entry["role"] for entry in new} == {use.access}
    else:
        assert stored() == before
    for role in ROLES[least + 1 :]:
        # The change has been made, so there may be nothing left to make it to.
        assert scene.use(name, scene.keys[role]).status in ((use.status, 200, 404, 409) if use.audited else (200,))


@pytest.mark.parametrize("name", served(lambda _, use: use.access == "anyone"))
def test_an_open_route_needs_no_key_and_minds_no_query(scene, name):
    tokens = ("", "nonsense", *scene.keys.values())
    assert [scene.use(name, token, _="123").status for token in tokens] == [USES[name].status] * len(tokens)


@pytest.mark.parametrize("name", served(lambda _, use: use.access == "callback"))
def test_a_callback_takes_the_attempts_token_and_no_key(scene, name):
    assert [scene.use(name, token).status for token in ("", *map(scene.keys.get, ROLES))] == [401] * 5
    assert scene.use(name).status == 200


def test_an_agent_s_key_opens_the_agents_routes_and_no_other(scene, stored):
    before, others = stored(), served(lambda _, use: use.access in ROLES)
    assert {name: scene.use(name, scene.keys["agent"]).status for name in others} == dict.fromkeys(others, 403)
    assert stored() == before
    for name in served(lambda _, use: use.access == "agent"):
        statuses = [scene.use(name, scene.keys.get(role, "")).status for role in ("nobody", *ROLES, "agent")]
        assert statuses == [401, 403, 403, *[USES[name].status] * 3]
        assert scene.use(name, headers={"Onbeat-Tenant": "globex"}).status == 403


def test_another_tenants_things_do_not_exist(scene, stored):
    stranger = scene.world.key("admin", "globex")
    before, making = stored(), ("PUT /secrets/{name}", "PUT /throttles/{name}")
    names = served(lambda name, use: use.things and use.access in ROLES[:3] and name not in making)
    assert {name: scene.use(name, stranger).status for name in names} == dict.fromkeys(names, 404)
    assert scene.world.request("DELETE", f"/tenants/globex/keys/{scene.things['key']}", token=stranger).status == 404
    assert stored() == before


def test_no_list_or_bulk_action_reaches_another_tenant(scene, stored):
    stranger = scene.world.key("admin", "globex")

    def acmes():
        return {key: value for key, value in stored().items() if "acme" in key}

    before = acmes()
    for name in served(lambda _, use: not use.things and use.access in ROLES[:3]):
        text = scene.use(name, stranger).text
        assert not re.search(f'acme|hourly|resting|"failing"[^:]|{scene.things["failed"]}', text), name
    assert acmes() == before


@pytest.mark.parametrize("name", served(lambda name, use: use.access != "anyone" and not name.startswith("GET")))
def test_a_change_is_not_made_if_part_of_the_request_would_be_ignored(scene, stored, name):
    before = stored()
    assert fields(scene.use(name, pretend="")) == ["pretend"]
    assert fields(scene.use(name, body=(USES[name].body or {}) | {"pretend": True})) == ["pretend"]
    assert stored() == before


@pytest.mark.parametrize("name", served(lambda _, use: use.access != "anyone"))
def test_requests_and_replies_match_the_openapi_document(scene, document, name):
    def check(value, content):
        Draft202012Validator(content["schema"] | {"components": document["components"]}).validate(value)

    method, path = name.split()
    operation = document["paths"][path][method.lower()]
    assert operation["x-access"] == USES[name].access
    if USES[name].body:
        check(USES[name].body, operation["requestBody"]["content"]["application/json"])
    refused, reply = scene.use(name, ""), scene.use(name)
    check(refused.json, operation["responses"]["default"]["content"][refused.headers["Content-Type"]])
    described = operation["responses"][str(reply.status)]
    if not reply.text:
        assert "content" not in described
    elif reply.headers["Content-Type"] == "application/json":
        check(reply.json, described["content"]["application/json"])
    else:
        assert "*/*" in described["content"]


def test_the_openapi_document_is_valid_and_its_names_are_fit_for_classes(world):
    document = world.request("GET", "/openapi.json", token="").json
    validate(document)
    assert "(?P<" not in str(document)
    names = set(document["components"]["schemas"])
    assert {"Task", "TaskInput", "TaskPage", "Run", "RunPage", "Problem", "UrlTarget"} <= names
    assert "UrlTargetInput" not in names
    assert [name for name in names if not re.fullmatch(r"[A-Z][A-Za-z]{1,30}[0-9]?", name)] == []
