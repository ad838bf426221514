"""SPDX 2's tag-value text, turned into the shape of its JSON so that one reader serves both.

SPDX's own library takes seconds for a small file, which is too slow for a request.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from onbeat.rescan.formats.documents import MAX_CONTAINERS, MAX_VALUES
from onbeat.rescan.formats.fields import MAX_TEXT_LENGTH, Object
from onbeat.sdk import TooLarge, Unreadable

_VERSION = re.compile(rb"(?:^|\r)[ \t]*+SPDXVersion[ \t]*+:", re.MULTILINE)
# The next line that is neither blank nor a comment.
_LINE = re.compile(rb"(?:\s++|#[^\r\n]*+)*+(?:([A-Za-z0-9]{1,64}+)[ \t]*+:[ \t]*+(<text>)?([^\r\n]*+)|(\Z))?")
_STARTS = {"PackageName": "packages", "FileName": "files", "SnippetSPDXID": "snippets", "LicenseID": "licenses"}
_FIELDS = {
    "PackageName": "name",
    "SPDXID": "SPDXID",
    "PackageVersion": "versionInfo",
    "PackageSourceInfo": "sourceInfo",
    "PrimaryPackagePurpose": "primaryPackagePurpose",
    "FileComment": "comment",
}
_OF_THE_DOCUMENT = {"SPDXVersion": "spdxVersion", "DocumentName": "name"}


def is_tag_value(data: bytes) -> bool:
    return bool(_VERSION.search(data, 0, 65_536))


def parse_tag_value(data: bytes) -> Object:
    document: Object = {"packages": [], "files": [], "relationships": []}
    # The element that the next tags describe, and the one that the next annotation is about.
    element: Object = {}
    annotated, annotations = "", defaultdict(list)
    for tag, value in _pairs(data):
        words = value.split()
        if tag in _STARTS:
            document.get(_STARTS[tag], []).append(element := {})
        if tag in _FIELDS:
            element[_FIELDS[tag]] = value
        elif tag in _OF_THE_DOCUMENT:
            document[_OF_THE_DOCUMENT[tag]] = value
        elif tag == "ExternalRef" and len(words) > 2 and words[1].lower() == "purl":
            element.setdefault("externalRefs", [{"referenceType": "purl", "referenceLocator": words[2]}])
        elif tag == "PackageChecksum" and value.startswith("SHA256"):
            element["checksums"] = [{"algorithm": "SHA256", "checksumValue": value.partition(":")[2]}]
        elif tag == "PackageAttributionText":
            element.setdefault("attributionTexts", []).append(value)
        elif tag == "Relationship" and len(words) == 3:
            names = ("spdxElementId", "relationshipType", "relatedSpdxElement")
            document["relationships"].append(dict(zip(names, words, strict=True)))
        elif tag == "SPDXREF":
            annotated = value
        elif tag == "AnnotationComment":
            annotations[annotated].append(value)
    for package in document["packages"]:
        package.setdefault("attributionTexts", []).extend(annotations.pop(package.get("SPDXID"), ()))
    return document


def _pairs(data: bytes) -> Iterator[tuple[str, str]]:
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if data.count(b"\n") > MAX_VALUES or sum(data.count(tag) for tag in (b"Name:", b"Relationship:")) > MAX_CONTAINERS:
        raise TooLarge("body", f"has more than {MAX_VALUES} lines, or {MAX_CONTAINERS} elements and relationships")

    def line_at(position: int) -> int:
        return data.count(b"\n", 0, position) + 1

    position = 0
    while (found := _LINE.match(data, position)) and found[4] is None:
        if not found[1]:
            raise Unreadable("body", f"is not SPDX tag-value at line {line_at(found.end())}; a line must be Tag: value")
        start, end = found.span(3)
        position = end
        if found[2]:
            if (end := data.find(b"</text>", start)) < 0:
                raise Unreadable("body", f"is truncated: the <text> at line {line_at(start)} is not closed")
            position = end + len(b"</text>")
        yield found[1].decode(), data[start : min(end, start + MAX_TEXT_LENGTH)].decode(errors="ignore").strip()
