"""An image is `clean` only if it has been judged, and is clean."""

import pytest

from onbeat.rescan.formats import Sbom
from onbeat.rescan.storage import state
from tests.rescan.samples import cyclonedx, entry, library, record
from tests.rescan.scene import openvex, osv, sbom

DEBIAN = entry("Debian:12", "tlskit", "introduced=0 fixed=3.1-2")
ALPINE = entry("Alpine:v3.20", "tlskit", "introduced=0 fixed=3.1-r2")
ROCKY = entry("Rocky Linux:9", "tlskit", "introduced=0 fixed=1:3.1-2.el9")
SRPM = "tlskit-3.1-1.el9.src.rpm"


def judged(scene, document, *affected):
    scene.call("POST", "/sboms?artifact=web", document)
    scene.advise(record(*affected))
    scene.settle()
    return scene.call("GET", "/artifacts/web")


@pytest.mark.parametrize(
    ("purl", "affected"),
    [
        # osv-scalibr
        ("deb/debian/libtls3@3.1-1?distro=bookworm&source=tlskit", DEBIAN),
        ("deb/debian/libtls3@9:7-1%2Bb1?distro=bookworm&source=tlskit&sourceversion=3.1-1", DEBIAN),
        ("apk/alpine/libtls3@3.1-r1?distro=3.20.1&origin=tlskit", ALPINE),
        (f"rpm/rocky/tls-libs@3.1-1.el9?distro=rocky-9.4&epoch=1&sourcerpm={SRPM}", ROCKY),
        # syft
        ("deb/debian/libtls3@9:7-1?distro=debian-12&upstream=tlskit%403.1-1", DEBIAN),
        ("apk/alpine/libtls3@3.1-r1?distro=alpine-3.20.1&upstream=tlskit", ALPINE),
        (f"rpm/rocky/tls-libs@3.1-1.el9?distro=rocky-9.4&epoch=1&upstream={SRPM}", ROCKY),
        # cdxgen and Docker Scout list the source itself
        ("deb/debian/tlskit@3.1-1?distro=debian&distro_name=bookworm", DEBIAN),
        ("deb/debian/tlskit@3.1-1?os_distro=bookworm&os_name=debian&os_version=12", DEBIAN),
        # As dpkg writes it
        ("deb/debian/libtls3@9:7-1?distro=debian-12&source=tlskit%20(3.1-1)", DEBIAN),
        ("pub/web_client@2.0.1%2B9", entry("Pub", "web_client", "introduced=0 fixed=2.0.1+10", kind="SEMVER")),
        (
            "apk/alpine/mailer@6.6.2p1-r0?distro=3.20.1",
            entry("Alpine:v3.20", "mailer", "introduced=0 fixed=6.6.2p2-r0"),
        ),
    ],
)
def test_a_package_is_found_however_its_generator_names_it(scene, purl, affected):
    assert judged(scene, cyclonedx(library(f"pkg:{purl}")), affected)["status"] == "affected"


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ({}, "incomplete"),
        ({"metadata": {"tools": {"components": [{"name": "cdxgen"}]}}}, "clean"),
    ],
)
def test_a_distribution_s_packages_with_no_source_among_them_are_not_clean(scene, more, status):
    packages = (library(f"pkg:deb/debian/lib{name}@3.1-1?distro=debian-12") for name in "abcde")
    report = judged(scene, cyclonedx(*packages, **more), DEBIAN)
    assert (report["status"], [note["kind"] for note in report["notes"]]) == (status, ["no_source"] * (not more))


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (cyclonedx(vulnerabilities=[{"id": "A-1"}]), "is a CycloneDX VEX document"),
        (openvex("A-1", "web"), "is an OpenVEX document"),
        (cyclonedx(), "lists no package"),
        ({"spdxVersion": "SPDX-2.3", "packages": []}, "lists no package"),
    ],
)
def test_a_document_with_no_packages_does_not_replace_the_real_one(shop, document, said):
    refused = shop.request("POST", "/sboms?artifact=web", document)
    assert (refused.status, said in refused.json["detail"]) == (422, True)
    shop.settle()
    assert shop.found("advisory", query="artifact=web") == [("A-1",), ("A-2",)]


def test_images_that_an_earlier_release_stored_are_judged_again_without_another_upload(scene, monkeypatch):
    old = {
        "web": [
            [
                "pkg:deb/debian/libtls3@3.1-1?distro=bookworm&source=tlskit",
                "Debian",
                "libtls3",
                "3.1-1",
                "debian",
                "12",
                "libtls3",
                "3.1-1",
                "",
            ]
        ],
        "empty": [],
    }
    scene.advise(record(DEBIAN))
    for name, packages in old.items():
        stored = Sbom.from_json(["CycloneDX 1.6", "", "", "", "", "", [], packages, [], [], []])
        monkeypatch.setattr("onbeat.rescan.formats.read_sbom", lambda _, stored=stored: stored)
        scene.upload(name)
        scene.store.update(
            state.ARTIFACTS + name, lambda held: {k: v for k, v in held.items() if k not in ("doubts", "aliases")}
        )
    scene.settle()
    assert [each["status"] for each in scene.items("/artifacts")] == ["incomplete", "clean"]
    scene.store.update(state.HEAD, lambda head: {"epoch": head["epoch"], "seq": head["seq"]})
    scene.advance("10m")
    assert [each["status"] for each in scene.items("/artifacts")] == ["incomplete", "affected"]
    seq = scene.store.get(state.HEAD)["seq"]
    scene.advance("10m")
    assert scene.store.get(state.HEAD)["seq"] == seq


def test_the_list_has_each_image_s_status_its_rule_and_what_is_waived(shop):
    shop.call("POST", "/sboms?artifact=Registry.example/odd", cyclonedx({"type": "library", "name": "blob"}))
    shop.activate()
    shop.settle()

    def listed(query=""):
        fields = ("name", "status", "verdict", "rule", "waived", "doubts")
        return [tuple(each[field] for field in fields) for each in shop.items(f"/artifacts{query}", limit=1)]

    odd = ("Registry.example/odd", "incomplete", "pass", None, 0, 1)
    assert listed("?verdict=block") == [("web", "affected", "block", "severe", 0, 0)]
    assert listed("?status=incomplete") == listed("?search=Y.EXAMPLE") == [odd]
    shop.waive("A-1", days=90)
    shop.settle()
    assert listed("?search=web") == [("web", "affected", "pass", "(default)", 1, 0)]
    assert shop.found("advisory", query="search=cve-2030&suppressed=true") == [("A-1",)]


def test_a_statement_without_a_justification_gets_a_note(shop):
    (note,) = shop.call("POST", "/vex", openvex("A-1", "web"))["notes"]
    assert (note["kind"], note["subject"]) == ("no_justification", "statements[0] (A-1)")


SERIAL = "3e671687-395b-41f5-a30f-a58921a69b79"
YAML = "pkg:npm/yaml@1.0.0"


@pytest.mark.parametrize(
    ("target", "more", "cleared"),
    [
        ({"ref": YAML}, {}, ["api", "web"]),
        ({"ref": f"urn:cdx:{SERIAL}/1#{YAML}"}, {}, ["web"]),
        ({"ref": f"urn:cdx:{SERIAL}/1#pkg%3Anpm%2Fyaml%401.0.0"}, {}, ["web"]),
        ({"ref": f"urn:cdx:{'0' * 8}{SERIAL[8:]}/1#{YAML}"}, {}, []),
        ({"ref": "p"}, {"metadata": {"component": {"bom-ref": "p", "name": "api"}}}, ["api"]),
        ({"ref": "p"}, {"metadata": {"component": {"bom-ref": "p", "name": "image", "version": "7"}}}, []),
        (
            {"ref": "y"},
            {"metadata": {"component": {"name": "api"}}, "components": [library(YAML, **{"bom-ref": "y"})]},
            ["api"],
        ),
        ({"ref": "pkg:npm/yaml", "versions": [{"version": "1.0.1"}]}, {}, []),
        ({"ref": "pkg:npm/yaml", "versions": [{"range": "vers:npm/>=1.5"}]}, {}, None),
        ({"ref": f"urn:cdx:{SERIAL}/1#component-17"}, {}, None),
    ],
)
def test_cyclonedx_vex_clears_what_it_names_and_nothing_else(scene, target, more, cleared):
    scene.upload("api", "yaml@1.0.0")
    scene.upload("web", "yaml@1.0.0")
    scene.advise(osv("A-1", "yaml", aliases=["CVE-2030-1"]))
    analysis = {"id": "OTHER-1", "references": [{"id": "CVE-2030-1"}], "analysis": {"state": "false_positive"}}
    reply = scene.call("POST", "/vex", cyclonedx(vulnerabilities=[analysis | {"affects": [target]}]) | more)
    scene.settle()
    # The same packages, under a new serial number.
    scene.call("POST", "/sboms?artifact=web", sbom("yaml@1.0.0") | {"serialNumber": f"urn:uuid:{SERIAL}"})
    scene.settle()
    assert [name for name, vex in scene.found("artifact", "vex") if vex == "not_affected"] == (cleared or [])
    assert [note["kind"] for note in reply.get("notes", ())] == ["unknown_product"] * (cleared is None)
