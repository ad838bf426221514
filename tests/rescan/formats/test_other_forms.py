"""One SBOM, in each form that people have it."""

import base64
import gzip
import json

import pytest

from onbeat.rescan.formats import read_sbom, read_vex
from onbeat.sdk import Invalid, TooLarge, Unreadable
from tests.rescan.samples import cyclonedx, encoded, library, openvex, statement

DIGEST = "ab" * 32
APP, LIB = "pkg:npm/app@2.0.0", "pkg:deb/debian/libtls3@3.1-1?distro=debian-12"
CYCLONEDX = cyclonedx(library(APP))
SPDX = {
    "spdxVersion": "SPDX-2.3",
    "packages": [{"SPDXID": "SPDXRef-a", "externalRefs": [{"referenceType": "purl", "referenceLocator": APP}]}],
}
TAG_VALUE = f"""\
# Made for a test
SPDXVersion: SPDX-2.2
SPDXID: SPDXRef-DOCUMENT
DocumentName: shop

PackageName: shop
SPDXID: SPDXRef-image
PrimaryPackagePurpose: CONTAINER
PackageChecksum: SHA256: {DIGEST}

PackageName: app
SPDXID: SPDXRef-app
PackageDescription: <text>Its manual shows
PackageName: not-a-package
</text>
ExternalRef: SECURITY cpe23Type cpe:2.3:a:shop:app:2.0.0:*:*:*:*:*:*:*
ExternalRef: PACKAGE-MANAGER purl {APP}

FileName: /srv/app.js
SPDXID: SPDXRef-file

PackageName: libtls3
SPDXID: SPDXRef-lib
PackageSourceInfo: <text>built package from: tlskit 3.1-1</text>
ExternalRef: PACKAGE_MANAGER purl {LIB}

Relationship: SPDXRef-DOCUMENT DESCRIBES SPDXRef-image
Relationship: SPDXRef-image CONTAINS SPDXRef-app
Relationship: SPDXRef-lib DEPENDENCY_OF SPDXRef-app
"""
SPDX3 = {
    "@context": "https://spdx.org/rdf/3.0.1/spdx-context.jsonld",
    "@graph": [
        {"type": "SpdxDocument", "spdxId": "urn:doc", "name": "shop", "rootElement": ["urn:sbom"]},
        {"type": "software_Sbom", "spdxId": "urn:sbom", "rootElement": ["urn:image"]},
        {
            "type": "software_Package",
            "spdxId": "urn:image",
            "name": "shop",
            "software_primaryPurpose": "container",
            "verifiedUsing": [{"type": "Hash", "algorithm": "sha256", "hashValue": DIGEST}],
        },
        {"type": "software_Package", "spdxId": "urn:app", "name": "app", "software_packageUrl": APP},
        {"type": "Relationship", "from": "urn:image", "relationshipType": "contains", "to": "urn:app"},
        {
            "type": "LifecycleScopedRelationship",
            "from": "urn:app",
            "relationshipType": "dependsOn",
            "to": [
                {
                    "type": "software_Package",
                    "spdxId": "urn:lib",
                    "name": "libtls3",
                    "software_sourceInfo": "built package from: tlskit 3.1-1",
                    "externalIdentifier": [{"externalIdentifierType": "packageUrl", "identifier": LIB}],
                }
            ],
        },
    ],
}


def attested(predicate, kind="https://cyclonedx.org/bom"):
    return {"subject": [{"name": "shop", "digest": {"sha256": DIGEST}}], "predicateType": kind, "predicate": predicate}


def envelope(content):
    return {"payloadType": "application/vnd.in-toto+json", "payload": base64.b64encode(encoded(content)).decode()}


def lines(*documents):
    return "\n".join(map(json.dumps, documents)).encode()


def as_bytes(document):
    return document if isinstance(document, bytes) else encoded(document)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (TAG_VALUE.encode(), "SPDX 2.2"),
        (gzip.compress(TAG_VALUE.replace("\n", " \r\n").encode("utf-16")), "SPDX 2.2"),
        (TAG_VALUE.replace("\n", "\r").encode(), "SPDX 2.2"),
        (encoded(attested(TAG_VALUE)), "SPDX 2.2"),
        (encoded(SPDX3), "SPDX 3.0"),
    ],
    ids=["tag-value", "as Windows saves it", "with CR", "attested", "SPDX 3"],
)
def test_spdx_gives_the_same_in_each_form(data, name):
    sbom = read_sbom(data)
    assert (sbom.format, sbom.name, sbom.digest, sbom.notes) == (name, "shop", f"sha256:{DIGEST}", ())
    assert [(each.purl, each.source) for each in sbom.packages] == [(LIB, "tlskit"), (APP, "")]
    assert (sbom.edges, sbom.roots) == (((1, 0),), (1,))


PROVENANCE = envelope(attested({"builder": {}}, "https://slsa.dev/provenance/v1"))
WRAPPED = {
    "CycloneDX 1.2": CYCLONEDX | {"specVersion": "1.2"},
    "CycloneDX 1.3 as XML": (
        '<bom xmlns="http://cyclonedx.org/schema/bom/1.3"><components>'
        f'<component type="library"><purl>{APP}</purl></component></components></bom>'
    ).encode(),
    "GitHub's API": {"sbom": SPDX},
    "Docker": {"SPDX": SPDX, "AdditionalSPDXs": [SPDX | {"name": "build stage"}]},
    "Docker, one platform": {"linux/amd64": {"SPDX": SPDX}},
    "Dependency-Track": {"project": "shop", "bom": base64.b64encode(encoded(CYCLONEDX)).decode()},
    "in-toto": attested(CYCLONEDX),
    "older cosign": attested({"Data": json.dumps(CYCLONEDX), "Timestamp": ""}),
    "DSSE": envelope(attested(CYCLONEDX)),
    "cosign download": lines(PROVENANCE, envelope(attested(CYCLONEDX)), envelope(attested(CYCLONEDX))),
    "Sigstore bundle": {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "dsseEnvelope": envelope(attested(SPDX)),
    },
    "gh attestation verify": [{"attestation": {"bundle": {"dsseEnvelope": envelope(attested(SPDX))}}}],
}


@pytest.mark.parametrize("form", WRAPPED)
def test_an_sbom_is_found_in_its_wrapper(form):
    assert [package.purl for package in read_sbom(as_bytes(WRAPPED[form])).packages] == [APP]


def test_an_attestation_gives_the_digest_and_may_hold_vex():
    assert read_sbom(encoded(envelope(attested(CYCLONEDX)))).digest == f"sha256:{DIGEST}"
    vex = openvex(statement("shop"))
    assert read_vex(lines(PROVENANCE, envelope(attested(vex)))) == read_vex(encoded(vex)) != []


def test_cyclonedx_vex_is_the_same_as_xml():
    written = {"id": "A-1", "analysis": {"state": "resolved", "detail": "patched"}}
    written["affects"] = [{"ref": "pkg:npm/app", "versions": [{"version": "2.0.0"}]}]
    xml = """<bom xmlns="http://cyclonedx.org/schema/bom/1.6"><vulnerabilities><vulnerability><id>A-1</id>
        <analysis><state>resolved</state><detail>patched</detail></analysis><affects><target><ref>pkg:npm/app</ref>
        <versions><version><version>2.0.0</version></version></versions></target></affects>
        </vulnerability></vulnerabilities></bom>"""
    (found,) = read_vex(xml.encode())
    assert (found.status, found.products[0].identifiers) == ("fixed", (APP,))
    assert read_vex(encoded(cyclonedx(vulnerabilities=[written], version=2.0)))[0].revision == 2
    assert [found] == read_vex(encoded(cyclonedx(vulnerabilities=[written])))


def nested(depth):
    return {"sbom": nested(depth - 1)} if depth else SPDX


@pytest.mark.parametrize(
    ("document", "kind", "said"),
    [
        ({"artifacts": [], "descriptor": {"name": "syft"}}, Invalid, "is syft's own JSON"),
        ({"SchemaVersion": 2, "ArtifactName": "shop"}, Invalid, "is Trivy's own JSON"),
        ({"document": {}, "product_tree": {}}, Invalid, "is CSAF"),
        (PROVENANCE, Invalid, "is an attestation of the type https://slsa.dev/provenance/v1"),
        (b"spdxVersion: SPDX-2.3\npackages: []", Invalid, "is SPDX as YAML"),
        (b'<r:RDF xmlns:r="urn:r"/>', Invalid, "is SPDX as RDF"),
        (CYCLONEDX | {"specVersion": "1.1"}, Invalid, "CycloneDX 1.2 to 1.7 can be read"),
        ({"linux/amd64": {"SPDX": SPDX}, "linux/arm64": {"SPDX": SPDX | {"name": "arm"}}}, Invalid, "holds 2 SBOMs"),
        ({"payload": "é"}, Unreadable, "payload: is not base64"),
        (nested(11), TooLarge, "more than 10 wrappers"),
        (TAG_VALUE.partition("</text>")[0].encode(), Unreadable, "the <text> at line 13 is not closed"),
        (TAG_VALUE.replace("FileName:", "FileName").encode(), Unreadable, "is not SPDX tag-value at line 19"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_by_its_name(document, kind, said):
    with pytest.raises(kind) as refused:
        read_sbom(as_bytes(document))
    assert said in str(refused.value)
