"""The plugin has tasks only in the tenants that use it, and keeps its steps apart from users' tasks."""

import pytest

from onbeat.engine.operations import jobs
from tests.rescan.scene import osv

OFFERED = ["rescan:images:resolve", "source:osv:fetch"]


def names(scene, query=""):
    return [task["name"] for task in scene.items(f"/tasks{query}")]


def test_a_tenant_that_never_uses_it_has_no_task_no_run_and_no_data_and_is_answered(scene):
    assert scene.call("GET", "/rescan/status")["settled"]
    assert scene.items("/findings") == scene.items("/artifacts") == []
    assert scene.request("POST", "/sboms?artifact=web", {"not": "an SBOM"}).status == 422
    assert scene.request("POST", "/jobs/rescan:images:resolve", {"params": {"artifact": 7}}).status == 422
    offered = scene.items("/jobs/definitions?internal=false")
    assert [(job["kind"], job["dormant"]) for job in offered] == [(kind, True) for kind in OFFERED]
    assert scene.call("GET", "/jobs/definitions/rescan:state:reconcile")["next_run_at"] is None
    scene.advance("30m")
    assert (names(scene), scene.runs(), list(scene.store.items("rescan/")), scene.blobs.paths()) == ([], [], [], [])


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/jobs/rescan:images:resolve"),
        ("POST", "/tasks/rescan:images:resolve/trigger"),
        ("POST", "/vuln/resolver/jobs"),
        ("PUT", "/tasks/source:osv:fetch/pause"),
        ("PUT", "/rescan/settings"),
    ],
)
def test_any_use_makes_its_tasks_and_they_outlast_a_restart(scene, method, path):
    scene.call(method, path, {})
    jobs.sync_all(scene._engine)
    scene.advance("10m")
    assert (len(names(scene)), names(scene, "?internal=false")) == (16, OFFERED)
    assert {run.state for run in scene.runs() if run.final} == {"succeeded"}


def test_the_first_upload_is_evaluated_at_once_and_only_its_tenant_gets_tasks(scene):
    scene.add_tenant("other")
    scene.upload("web", "yaml@1.0.0")
    scene.advance("10s")
    assert scene.call("GET", "/artifacts/web")["status"] == "clean"
    scene.advise(osv("A-1", "yaml"))
    assert scene.call("GET", "/tasks", tenant="other")["items"] == []


def test_the_tasks_that_an_earlier_release_made_are_removed_where_they_were_never_used(scene):
    jobs._register(scene._engine, "default", list(scene._engine.catalog.values()))
    scene.advance("10m")
    assert len(names(scene)) == 16
    jobs.sync_all(scene._engine)
    assert names(scene) == []
