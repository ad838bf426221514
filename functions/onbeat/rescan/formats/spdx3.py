"""SPDX 3 in JSON-LD, turned into the shape of SPDX 2's JSON so that one reader serves both."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from onbeat.rescan.formats.fields import MAX_TEXT_LENGTH, Object, children, text
from onbeat.rescan.formats.inventory import MAX_EDGES, Inventory
from onbeat.rescan.formats.spdx import fill_inventory
from onbeat.rescan.formats.values import Sbom
from onbeat.sdk import TooLarge

_CONTEXT = re.compile(r"spdx\.org/rdf/(3\.\d+)")
_PACKAGES = ("Package", "AIPackage", "DatasetPackage")
_NEEDS = re.compile(r"dependsOn|contains|has(Static|Dynamic)Link|has(Optional|Provided)Dependency|hasPrerequisite")
_PURPOSES = {"container": "CONTAINER", "operatingSystem": "OPERATING-SYSTEM", "file": "FILE"}


def spdx3_version(document: Object) -> str:
    """Such as "3.0", or "" for any other document."""
    found = (_CONTEXT.search(each) for each in _listed(document.get("@context")) if isinstance(each, str))
    return next((each[1] for each in found if each), "")


def read_spdx3(document: Object) -> Sbom:
    shape: Object = {"name": "", "documentDescribes": [], "packages": [], "files": [], "relationships": []}
    remarks = defaultdict(list)
    for element, at in _elements(document, ""):
        kind = (text(element, "type", at) or text(element, "@type", at)).rpartition("_")[2]
        if kind in _PACKAGES:
            shape["packages"].append(_package(element, at))
        elif kind == "File":
            shape["files"].append({"SPDXID": _id(element), "comment": text(element, "comment", at)})
        elif kind in ("SpdxDocument", "Sbom", "Bom"):
            shape["name"] = shape["name"] or text(element, "name", at)
            shape["documentDescribes"] += map(_id, _listed(element.get("rootElement")))
        elif kind == "Annotation":
            remarks[_id(element.get("subject"))].append(text(element, "statement", at))
        elif kind.endswith("Relationship"):
            _relate(shape["relationships"], element, text(element, "relationshipType", at))
    for package in shape["packages"]:
        package["attributionTexts"] += remarks.pop(package["SPDXID"], ())
    # A document's root is often its Sbom, which is no package.
    shape["documentDescribes"] = list({each["SPDXID"] for each in shape["packages"]} & {*shape["documentDescribes"]})
    return fill_inventory(Inventory(f"SPDX {spdx3_version(document)}"), shape)


def _listed(value: Any) -> list[Any]:
    """JSON-LD may leave the brackets off a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _id(element: Any) -> str:
    """An element may be given by its id, or in full."""
    named = element.get("spdxId", element.get("@id")) if isinstance(element, dict) else element
    return named[:MAX_TEXT_LENGTH] if isinstance(named, str) else ""


def _elements(element: Object, at: str) -> Iterator[tuple[Object, str]]:
    yield element, at
    for name in ("@graph", "element", "rootElement", "from", "to"):
        for index, inner in enumerate(_listed(element.get(name))):
            if isinstance(inner, dict):
                yield from _elements(inner, f"{at}.{name}[{index}]".lstrip("."))


def _relate(relationships: list[Object], element: Object, kind: str) -> None:
    if kind == "describes" or _NEEDS.fullmatch(kind):
        named = {
            "spdxElementId": _id(element.get("from")),
            "relationshipType": "DESCRIBES" if kind == "describes" else "DEPENDS_ON",
        }
        if len(relationships) + len(ends := _listed(element.get("to"))) > MAX_EDGES:
            raise TooLarge("body", f"has more than {MAX_EDGES} dependency edges")
        relationships += (named | {"relatedSpdxElement": _id(end)} for end in ends)


def _package(element: Object, at: str) -> Object:
    # Drafts of 3.0 had no prefix for the profile.
    own = {name.removeprefix("software_"): value for name, value in element.items()}
    own |= {name: _listed(own.get(name)) for name in ("externalIdentifier", "verifiedUsing")}
    purls = [
        text(each, "identifier", here)
        for each, here in children(own, "externalIdentifier", at)
        if each.get("externalIdentifierType") in ("packageUrl", "purl")
    ]
    purl = text(own, "packageUrl", at) or next(iter(purls), "")
    return {
        "SPDXID": _id(element),
        "name": text(own, "name", at),
        "versionInfo": text(own, "packageVersion", at),
        "sourceInfo": text(own, "sourceInfo", at),
        "primaryPackagePurpose": _PURPOSES.get(text(own, "primaryPurpose", at)),
        "externalRefs": [{"referenceType": "purl", "referenceLocator": purl}],
        "attributionTexts": [each for each in _listed(own.get("attributionText")) if isinstance(each, str)],
        "checksums": [
            {"algorithm": "SHA256", "checksumValue": text(each, "hashValue", here)}
            for each, here in children(own, "verifiedUsing", at)
            if each.get("algorithm") == "sha256"
        ],
    }
