"""Finds the SBOMs and VEX documents in an upload, inside wrappers and attestations, and names what else it holds."""

import base64
from collections.abc import Iterator
from typing import Any, NamedTuple

from onbeat.rescan.formats.cyclonedx_xml import parse_cyclonedx_xml
from onbeat.rescan.formats.documents import as_utf8, content_start, json_values, unpack
from onbeat.rescan.formats.fields import Object, label
from onbeat.rescan.formats.spdx3 import spdx3_version
from onbeat.rescan.formats.spdx_tag_value import is_tag_value, parse_tag_value
from onbeat.sdk import TooLarge, Unreadable

CYCLONEDX, SPDX2, SPDX3, OPENVEX = "CycloneDX", "SPDX 2", "SPDX 3", "OpenVEX"
UNKNOWN = "JSON of no known format"
MAX_WRAPPERS = 10
MAX_DOCUMENTS = 1000
# For the upload and all that is encoded in it, as estimated while it is read.
MAX_PARSED_BYTES = 576 * 2**20

# In the replies of GitHub, Docker, cosign and gh, and in Sigstore's bundles and in-toto's statements.
_HOLDERS = ("sbom", "SBOM", "SPDX", "attestations", "attestation", "bundle", "dsseEnvelope", "predicate", "Data")
# DSSE's, and that of a request to Dependency-Track.
_ENCODED = ("payload", "bom")
# By fields at their top.
_OTHER_JSON = {
    ("artifacts", "descriptor"): "syft's own JSON (use `-o cyclonedx-json`)",
    ("matches", "descriptor"): "a report of grype",
    ("SchemaVersion", "ArtifactName"): "Trivy's own JSON (use `--format cyclonedx`)",
    ("document", "product_tree"): "CSAF",
    ("document", "vulnerabilities"): "CSAF",
    ("runs", "version"): "SARIF",
    ("manifests", "detector"): "a GitHub dependency snapshot",
    ("lockfileVersion",): "an npm lock file (use `npm sbom`)",
    ("id", "modified"): "an OSV advisory (send it to POST /advisories)",
    ("results",): "a scanner's report",
    ("layers", "config"): "an image's manifest",
    ("RepoDigests",): "the output of `docker inspect`",
}
_OTHER_TEXT = {b"spdxVersion:": "SPDX as YAML", b"bomFormat:": "CycloneDX as YAML", b"@prefix ": "RDF as Turtle"}


class Found(NamedTuple):
    # One of the four formats, or else what to call it in an error.
    kind: str
    document: Object
    # What the attestation around it is about, if it names one digest.
    digest: str = ""


def documents_in(data: bytes) -> list[Found]:
    found: list[Found] = []
    for each in _Search().in_bytes(data, "body", 0):
        if len(found) == MAX_DOCUMENTS:
            raise TooLarge("body", f"holds more than {MAX_DOCUMENTS} documents")
        found.append(each)
    return found or [Found(UNKNOWN, {})]


class _Search:
    def __init__(self) -> None:
        self._room = MAX_PARSED_BYTES

    def _reserve(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLarge("body", f"would take more than {MAX_PARSED_BYTES // 2**20} MiB; send the document itself")

    def in_bytes(self, data: bytes, field: str, depth: int) -> Iterator[Found]:
        data = as_utf8(unpack(data, field), field)
        start = content_start(data)
        if data.startswith((b"{", b"["), start):
            values = [value for _, value in json_values(data, field, self._reserve)]
            del data
            for value in values:
                yield from self._in_value(value, depth)
            return
        self._reserve(8 * len(data))
        if data.startswith(b"<", start):
            yield Found(CYCLONEDX, parse_cyclonedx_xml(data))
        elif is_tag_value(data):
            yield Found(SPDX2, parse_tag_value(data))
        elif name := next((name for mark, name in _OTHER_TEXT.items() if mark in data), None):
            yield Found(name, {})
        else:
            raise Unreadable(field, "is neither JSON nor XML at line 1, column 1, and is not SPDX tag-value")

    def _in_value(self, value: Any, depth: int) -> Iterator[Found]:
        if depth > MAX_WRAPPERS:
            raise TooLarge("body", f"has more than {MAX_WRAPPERS} wrappers around its document")
        if isinstance(value, list):
            for each in value:
                yield from self._in_value(each, depth + 1) if isinstance(each, dict) else ()
        elif not isinstance(value, dict):
            return
        elif kind := _format_of(value):
            yield Found(kind, value)
        else:
            inner = list(self._inside(value, depth + 1))
            if "predicateType" in value:
                unread = [Found(f"an attestation of the type {label(str(value['predicateType']), 100)}", {})]
                inner = [each._replace(digest=_subject(value)) for each in inner if each.document] or unread
            other = (name for fields, name in _OTHER_JSON.items() if all(field in value for field in fields))
            yield from inner or [Found(next(other, UNKNOWN), {})]

    def _inside(self, wrapper: Object, depth: int) -> Iterator[Found]:
        for name, value in wrapper.items():
            # Docker has an entry for each platform.
            if name not in _HOLDERS and name not in _ENCODED and not name.startswith(("linux/", "windows/")):
                continue
            if not isinstance(value, str):
                yield from self._in_value(value, depth)
            elif name in _ENCODED:
                yield from self.in_bytes(_decoded(value, name), name, depth)
            elif name in ("predicate", "Data") and (
                is_tag_value(data := value.encode()) or value.lstrip()[:1] in ("{", "<")
            ):
                yield from self.in_bytes(data, name, depth)


def _format_of(document: Object) -> str | None:
    if document.get("bomFormat") == "CycloneDX":
        return CYCLONEDX
    if "spdxVersion" in document:
        return SPDX2
    context = document.get("@context", "openvex")
    if isinstance(context, str) and "openvex" in context and document.get("statements") is not None:
        return OPENVEX
    return SPDX3 if spdx3_version(document) else None


def _decoded(encoded: str, field: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(encoded + "==")
    except ValueError:
        raise Unreadable(field, "is not base64") from None


def _subject(statement: Object) -> str:
    subjects = statement.get("subject")
    digests = (
        each.get("digest") for each in (subjects if isinstance(subjects, list) else ()) if isinstance(each, dict)
    )
    hashes = {each["sha256"] for each in digests if isinstance(each, dict) and isinstance(each.get("sha256"), str)}
    return f"sha256:{hashes.pop()[:64].lower()}" if len(hashes) == 1 else ""


def kinds_of(found: list[Found]) -> str:
    """For an error."""
    return " and ".join(list(dict.fromkeys(each.kind for each in found))[:3])
