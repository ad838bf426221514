import subprocess
import sys
from urllib.parse import quote

import pytest

from onbeat import rescan
from onbeat.rescan.inputs import index
from onbeat.rescan.storage.cas import Cas
from tests.rescan.scene import BLOCK_HIGH, openvex, osv, sbom

OLD, NEW = "sha256:" + "a" * 64, "sha256:" + "b" * 64


def test_an_advisory_evaluates_only_the_images_that_hold_its_package(shop):
    before = shop.evaluation("web")
    shop.advise(osv("A-3", "queue"))
    shop.settle()
    assert shop.evaluation("web") == before
    assert shop.runs("rescan:changes:plan")[-1].result["artifacts"] == 1
    assert [shop.evaluation("worker")[each] for each in ("decision", "reason")] == ["delta", "its advisories changed"]
    assert shop.found("artifact", "fixed_in", query="advisory=a-3") == [("worker", "2.0.0")]


def test_the_same_inputs_again_evaluate_nothing(shop):
    runs = len(shop.runs("rescan:changes:plan"))
    shop.upload("web", "zip@1.0.0", "yaml@1.0.0")
    assert (
        shop.advise(osv("A-2", "zip", severity="LOW"), osv("A-1", "zip", modified="2020-01-01T00:00:00Z"))["unchanged"]
        == 2
    )
    shop.settle()
    assert len(shop.runs("rescan:changes:plan")) == runs
    run = shop.call("POST", "/vuln/resolver/jobs", role="operator")
    shop.advance()
    assert shop.call("GET", f"/vuln/resolver/jobs/{run['id']}")["result"]["skip"] == 2


def test_a_withdrawn_advisory_loses_its_findings(shop):
    shop.advise(osv("A-2", "zip", modified="2030-01-02T00:00:00Z", withdrawn="2030-01-02T00:00:00Z"))
    shop.settle()
    assert shop.found("artifact", "advisory") == [("web", "A-1")]
    assert shop.items("/vuln/ledger")[0]["removed"] == 1


def test_a_distributions_package_is_found_by_its_source_and_release(scene):
    for release in ("11", "12"):
        part = {"name": "libssl3", "purl": f"pkg:deb/debian/libssl3@3.0.9-1?distro=debian-{release}&upstream=openssl"}
        scene.call("POST", f"/sboms?artifact=on-{release}", sbom() | {"components": [part]})
    ranges = [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "3.0.11-1~deb12u2"}]}]
    scene.settle()
    scene.advise(
        osv("D-1", "", affected=[{"package": {"ecosystem": "Debian:12", "name": "openssl"}, "ranges": ranges}])
    )
    scene.settle()
    assert scene.found("artifact", "fixed_in") == [("on-12", "3.0.11-1~deb12u2")]


def test_a_removed_artifact_leaves_every_answer_at_once_and_never_returns(shop):
    shop.run("rescan:index:compact")
    graph = shop.call("POST", "/graphs/build", {"artifact": "web"})
    shop.call("DELETE", "/artifacts/web")
    for _ in range(3):
        assert shop.found("artifact") == [("worker",)]
        assert [each["artifact"] for each in shop.items("/impact?purl=pkg:npm/zip")] == ["worker"]
        assert shop.items("/impact?advisory=CVE-2030-1") == []
        assert shop.request("GET", f"/graphs/jobs/{graph['id']}").status == 404
        shop.run("rescan:index:compact")
        shop.settle()


def test_a_name_that_is_used_again_does_not_show_the_old_findings(shop):
    shop.call("DELETE", "/artifacts/web")
    shop.upload("web", "zip@1.0.0")
    assert shop.found("advisory", query="artifact=web") == []
    assert shop.call("GET", "/artifacts/web")["status"] == "pending"
    shop.settle()
    assert shop.found("advisory", query="artifact=web") == [("A-2",)]


def test_vex_clears_only_the_product_that_it_names_until_a_later_version_retracts_it(shop):
    shop.activate({"rules": [], "default": "block"})
    shop.call("POST", "/vex", openvex("A-2", "worker"))
    shop.settle()
    expected = [("web", None, "block"), ("worker", "not_affected", "pass")]
    assert shop.found("artifact", "vex", "verdict", query="advisory=A-2") == expected
    shop.call("POST", "/vex", openvex("CVE-2030-1", "web", version=2))
    shop.settle()
    assert shop.found("artifact", "advisory", query="verdict=pass") == [("web", "A-1")]


def test_a_package_that_cannot_be_judged_is_never_counted_clean(shop):
    shop.upload("odd", "yaml@(devel)")
    shop.upload("fine", "yaml@3.0.0")
    shop.settle()
    odd = shop.call("GET", "/artifacts/odd")
    assert (odd["status"], [each["advisory"] for each in odd["unjudged"]]) == ("incomplete", ["A-1"])
    assert shop.call("GET", "/artifacts/fine")["status"] == "clean"


def test_thousands_of_findings_in_one_image_fit_the_store_and_page_in_order(scene):
    name = "registry.example/shop/web:1.4@" + OLD
    scene.upload(quote(name), *(f"p{n}@1.0.0" for n in range(1500)))
    scene.advise(*(osv(f"A-{n}", f"p{n}", summary=str(7**n)[:150]) for n in range(1500)))
    scene.settle()
    purls = [each["purl"] for each in scene.items("/findings", limit=400)]
    assert purls == sorted(f"pkg:npm/p{n}@1.0.0" for n in range(1500))
    assert scene.call("GET", f"/artifacts/{quote(name, safe='')}")["findings"]["warn"] == 1500


def test_reachability_needs_evidence_and_follows_both_signals_and_sbom(scene):
    packages = [f"{name}@1.0.0" for name in "abcde"]
    scene.upload("web", *packages, needs={"a@1.0.0": ["b@1.0.0"]}, digest=OLD)
    scene.advise(*(osv(f"A-{name}", name, functions=["parse"] * (name in "de")) for name in "abcde"))
    events = [("a", "run", 3), ("d", "parse", 0), ("e", "dump", 1), ("stranger", "", 1)]
    report = {
        "artifact": "web",
        "events": [{"purl": f"pkg:npm/{n}", "symbol": s, "hit_count": c} for n, s, c in events],
    }
    assert scene.call("POST", "/signals/runtime-facts", report)["unmatched"] == ["pkg:npm/stranger"]
    scene.settle()
    assert sum(scene.found("reachability"), ()) == ("reachable", "possible", "unknown", "unreachable", "possible")
    assert scene.items("/artifacts/web/reachability", limit=1)[1]["via"] == "pkg:npm/a@1.0.0"
    scene.upload("web", *packages, needs={"a@1.0.0": ["c@1.0.0"]}, digest=NEW)
    scene.settle()
    assert sum(scene.found("reachability"), ()) == ("reachable", "unknown", "possible", "unknown", "possible")


def test_drifted_images_are_evaluated_first(scene):
    for name in "abc":
        scene.upload(name, "zip@1.0.0", digest=OLD)
    assert scene.call("POST", "/signals/runtime-facts", {"artifact": "c", "digest": NEW})["drifted"]
    scene.advise(osv("A-1", "zip"))
    scene.settle()
    assert [entry["artifact"] for entry in scene.items("/vuln/ledger")][::-1] == ["c", "a", "b"]


def test_a_projector_that_falls_behind_is_announced_once_and_so_is_its_recovery(shop):
    shop.call("PUT", "/tasks/rescan:ledger:project/pause")
    shop.advise(osv("A-3", "zip"))
    shop.advance("16m")
    lag = shop.call("GET", "/vuln/projector/lag")
    assert (lag["entries"], lag["breached"], shop.kinds_heard("projector.backlog.")) == (2, True, ["breached"])
    shop.call("PUT", "/tasks/rescan:ledger:project/resume")
    shop.advance("11m")
    assert shop.kinds_heard("projector.backlog.") == ["breached", "recovered"]
    assert len(shop.found("artifact", query="advisory=A-3")) == 2
    assert shop.metric("projector_lag_entries")[-1] == 0


def test_resolver_jobs_are_limited_by_the_minute(shop):
    shop.call("PUT", "/rescan/settings", {"resolver_jobs_per_minute": 2})
    replies = [shop.request("POST", "/vuln/resolver/jobs", {"artifact": "web"}) for _ in range(3)]
    assert [reply.status for reply in replies] == [202, 202, 429]
    shop.advance(int(replies[-1].headers["Retry-After"]))
    assert shop.request("POST", "/vuln/resolver/jobs").status == 202


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "said"),
    [
        ("POST", "/sboms?artifact=web", b'{"bomFormat": "Cyc', 400, "line 1"),
        ("POST", "/sboms?artifact=a%0Ab", sbom(), 422, "artifact"),
        ("POST", "/sboms?artifact=web&upload=" + "0" * 32, None, 422, "upload"),
        ("POST", "/advisories", [osv("A-9", "zip"), {"modified": "x"}], 422, "record 2"),
        ("POST", "/vex", {"statements": 3, "@context": "other"}, 422, "OpenVEX"),
        ("POST", "/signals/runtime-facts", {"artifact": "web", "events": [{"purl": "x"}]}, 422, "events[0].purl"),
        ("PUT", "/policies/p", {"rules": [{"when": {"severty": ["x"]}, "verdict": "warn"}]}, 422, "when.severty"),
        ("PUT", "/policies/p", {"rules": [{"when": {"severity": "x"}, "verdict": "warn"}]}, 422, "rules[0].when"),
        ("PUT", "/policies/a%2Fb", BLOCK_HIGH, 422, "name"),
        ("POST", "/policies/none/activate", None, 404, "policy"),
        ("POST", "/vuln/resolver/jobs", {"artifact": "none"}, 404, "artifact"),
        ("GET", "/impact", None, 422, "purl"),
        ("GET", "/findings?cursor=e30", None, 422, "cursor"),
        ("GET", "/artifacts/%00", None, 404, "artifact"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(shop, method, path, body, status, said):
    before = list(shop.store.items("rescan/")), shop.blobs.paths()
    reply = shop.request(method, path, body)
    assert (reply.status, said in reply.data.decode()) == (status, True), reply.data
    assert (list(shop.store.items("rescan/")), shop.blobs.paths()) == before


def test_roles_and_tenants_are_kept_apart(shop):
    for path in ("/sboms?artifact=a", "/advisories", "/vex", "/vuln/resolver/jobs", "/graphs/build"):
        assert shop.request("POST", path, role="viewer").status == 403
    for method, path in (("PUT", "/policies/a"), ("POST", "/policies/a/activate"), ("POST", "/exceptions")):
        assert shop.request(method, path, role="operator").status == 403
    shop.add_tenant("other")
    for path in ("/findings", "/impact?purl=pkg:npm/zip", "/artifacts"):
        assert shop.call("GET", path, tenant="other")["items"] == []
        assert shop.call("GET", path, role="viewer")["items"]


def test_it_is_off_without_its_libraries_and_loads_none_of_them_to_start(monkeypatch):
    code = "import sys, onbeat.rescan as r; assert r.plugin(); sys.exit(bool(set(r._LIBRARIES) & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    monkeypatch.setattr(rescan, "_LIBRARIES", ("pyroaring", "not_installed_anywhere"))
    assert rescan.plugin() is None


def test_the_clean_up_removes_only_blobs_that_nothing_points_to(shop):
    shop.activate()
    shop.call("POST", "/vex", openvex("A-2", "worker"))
    old = shop.call("GET", "/artifacts/web")["sbom"].rpartition("/")[2]
    shop.upload("web", "yaml@1.1.0")
    shop.settle()
    for _ in range(4):
        shop.leap(days=1)
        shop.advance("6m")
    assert not [path for path in shop.blobs.paths() if old in path]
    kept = {path.rpartition("/")[2] for path in shop.blobs.paths("rescan/cas/")}
    inputs, snapshot = shop.store.get("rescan/inputs"), shop.store.get("rescan/snapshot")
    assert {each.rpartition("/")[2] for each in (inputs["vex"], inputs["advisories"], snapshot["manifest"])} <= kept
    rescan.storage.cas._shared.cache_clear()
    shop.upload("api", "yaml@1.0.0")
    shop.settle()
    assert shop.found("artifact", query="verdict=block") == [("api",), ("web",)]
    assert len(shop.items("/impact?advisory=A-1")) == 2


@pytest.mark.parametrize("written", ["ghcr.example/team/app:1", "ghcr.example%2Fteam%2Fapp%3A1"])
def test_an_images_name_may_hold_slashes_in_a_path_whether_or_not_a_gateway_has_decoded_it(shop, written):
    shop.upload("ghcr.example/team/app:1", "zip@1.0.0")
    shop.settle()

    assert shop.call("GET", f"/artifacts/{written}")["name"] == "ghcr.example/team/app:1"
    assert "items" in shop.call("GET", f"/artifacts/{written}/reachability")
    assert shop.request("PUT", f"/artifacts/{written}").status == 405
    shop.call("DELETE", f"/artifacts/{written}")
    assert shop.request("GET", f"/artifacts/{written}").status == 404


GIT = "pkg:golang/git.example/go/git@v5.4.2#v5"


@pytest.fixture
def go(scene):
    """An image with a module whose purl is as syft writes it, and a function that advises of it."""
    part = {"type": "library", "name": "git.example/go/git/v5", "version": "v5.4.2", "purl": GIT}
    scene.call("POST", "/sboms?artifact=go", sbom() | {"components": [part]})

    def advise(**specific):
        record = osv("GO-1", "", fixed="5.11.0")
        record["affected"][0] |= {"package": {"ecosystem": "Go", "name": part["name"]}, "ecosystem_specific": specific}
        scene.advise(record)

    return advise


def report(scene, artifact, *events, **more):
    scene.call("POST", "/signals/runtime-facts", {"artifact": artifact, "events": events, **more})
    scene.settle()


def test_a_go_purl_with_a_subpath_selects_the_module_that_it_came_from(scene, go):
    go()
    scene.waive("GO-1", 30, effect="defer", scope={"purl": GIT})
    report(scene, "go", {"purl": GIT, "hit_count": 3})
    ((reachability, exception),) = scene.found("reachability", "exception")
    assert (reachability, exception["effect"]) == ("reachable", "defer")
    assert scene.call("GET", f"/impact?purl={quote(GIT, safe='')}")["total"] == 1


def test_idle_functions_do_not_clear_a_go_package_that_is_vulnerable_as_a_whole(scene, go):
    go(imports=[{"path": "git/a", "symbols": ["F"]}, {"path": "git/b"}])
    calls = {"git/a.F": 0, "git/b.G": 9}
    report(scene, "go", *({"purl": GIT, "symbol": symbol, "hit_count": count} for symbol, count in calls.items()))
    assert scene.found("reachability") == [("reachable",)]


def test_what_an_old_build_did_not_call_is_forgotten_though_its_report_named_no_digest(scene):
    scene.advise(osv("A-1", "zip"))
    scene.upload("web", "zip@1.0.0", digest=OLD)
    report(scene, "web", {"purl": "pkg:npm/zip", "hit_count": 0})
    assert scene.found("reachability") == [("unreachable",)]
    report(scene, "web", digest=NEW)
    scene.upload("web", "zip@1.0.0", "new@1.0.0", digest=NEW)
    scene.settle()
    assert scene.found("reachability") == [("unknown",)]


def test_what_cdxgen_and_others_write_oddly_refuses_no_sbom(scene):
    document = sbom("zip@1.0.0", needs={"zip@1.0.0": [None]})
    document["components"] += [
        {"type": "library", "name": "yaml", "version": 1.0, "purl": "pkg:npm/yaml@1.0.0"},
        {"type": "file", "name": "bash", "purl": "pkg:generic/bash#usr/bin/bash"},
    ]
    assert scene.call("POST", "/sboms?artifact=web", document)["packages"] == 2
    assert scene.request("GET", f"/impact?purl={quote('pkg:huggingface/%2F %2F@a', safe='')}").status == 422


def test_impact_reads_each_upload_once_however_many_wait_for_compaction(scene, monkeypatch):
    def holders(package):
        return [each["artifact"] for each in scene.items(f"/impact?purl=pkg:npm/{package}")]

    for number in range(520):
        scene.upload(f"image-{number}", f"own-{number}@1.0.0")
    # As in a process other than the one that took the uploads.
    index._recent_of.cache_clear()
    assert holders("own-7") == ["image-7"]
    read, get = [], Cas.get
    monkeypatch.setattr(Cas, "get", lambda cas, pointer: read.append(pointer) or get(cas, pointer))
    assert (holders("own-8"), read) == (["image-8"], [])
    scene.upload("image-8", "own-7@2.0.0")
    read.clear()
    assert (holders("own-7"), holders("own-8"), len(read)) == (["image-7", "image-8"], [], 0)
