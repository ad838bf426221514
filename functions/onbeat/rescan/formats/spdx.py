"""SPDX 2 in JSON, with the remarks that syft and trivy add."""

from onbeat.rescan.formats.fields import Object, children, text, texts
from onbeat.rescan.formats.inventory import DIGEST, Inventory, Listing
from onbeat.rescan.formats.values import Sbom
from onbeat.sdk import Invalid

_VERSIONS = ("SPDX-2.1", "SPDX-2.2", "SPDX-2.3")
_FORWARD = frozenset({"DEPENDS_ON", "CONTAINS", "STATIC_LINK", "DYNAMIC_LINK", "HAS_PREREQUISITE"})
_BACKWARD = ("DEPENDENCY_OF", "CONTAINED_BY", "PREREQUISITE_FOR")  # Also the ends of RUNTIME_DEPENDENCY_OF and its like
_BUILT_FROM = "built package from: "


def read_spdx(document: Object) -> Sbom:
    version = text(document, "spdxVersion", "")
    if version[:8] not in _VERSIONS:
        raise Invalid("spdxVersion", f"is {version[:20]!r}; SPDX-2.1 to SPDX-2.3 can be read, and SPDX 3 as JSON-LD")
    return fill_inventory(Inventory(version[:8].replace("-", " ")), document)


def fill_inventory(inventory: Inventory, document: Object) -> Sbom:
    inventory.describe(text(document, "name", ""), "", ())
    layer_of = _file_layers(document)
    inventory.layers.update(layer_of.values())
    inventory.root_refs.update(texts(document, "documentDescribes", ""))
    _relate(inventory, document, layer_of)
    for package, at in children(document, "packages", ""):
        _add(inventory, package, at, layer_of)
    return inventory.finish()


def _file_layers(document: Object) -> dict[str, str]:
    """syft gives layers for files only, in their comments."""
    return {
        text(file, "SPDXID", at): found[0]
        for file, at in children(document, "files", "")
        if (comment := text(file, "comment", at)).startswith("layerID") and (found := DIGEST.search(comment))
    }


def _relate(inventory: Inventory, document: Object, layer_of: dict[str, str]) -> None:
    """Notes edges and roots, and gives each package in `layer_of` the layer of its first file."""
    files = set(layer_of)
    for relationship, at in children(document, "relationships", ""):
        kind = text(relationship, "relationshipType", at)
        one, other = text(relationship, "spdxElementId", at), text(relationship, "relatedSpdxElement", at)
        if kind in ("DESCRIBES", "DESCRIBED_BY"):
            inventory.root_refs.add(other if kind == "DESCRIBES" else one)
        elif other in files:
            layer_of.setdefault(one, layer_of[other])
        elif kind in _FORWARD:
            inventory.link(one, (other,))
        elif kind.endswith(_BACKWARD):
            inventory.link(other, (one,))


def _add(inventory: Inventory, package: Object, at: str, layer_of: dict[str, str]) -> None:
    ref, name, version = text(package, "SPDXID", at), text(package, "name", at), text(package, "versionInfo", at)
    purpose = text(package, "primaryPackagePurpose", at).replace("_", "-")
    purl, remarks = _purl(package, at), _remarks(package, at)
    is_image = purpose == "CONTAINER" or purl.startswith(("pkg:oci/", "pkg:docker/"))
    if purpose == "OPERATING-SYSTEM" or "SPDXRef-OperatingSystem" in ref:
        inventory.runs_on(name, version)
        return
    if ref in inventory.root_refs and (is_image or len(inventory.root_refs) == 1):
        inventory.layers.update(value for key, value in remarks if key == "DiffID")
        inventory.describe(name, purl, _digests(package, at, dict(remarks)))
        if not purl:
            return
    # trivy lists each lock file and binary as an application.
    if is_image or (not purl and (purpose == "FILE" or "SPDXRef-Application-" in ref)):
        return
    origin = text(package, "sourceInfo", at)
    built_from = origin.removeprefix(_BUILT_FROM) if origin.startswith(_BUILT_FROM) else ""
    source, _, source_version = built_from.partition(" ")
    layer = dict(remarks).get("LayerDiffID") or layer_of.get(ref)
    layer = layer or next((layer_of[file] for file in texts(package, "hasFiles", at) if file in layer_of), "")
    inventory.add(Listing(ref, purl, name, version, source, source_version, layer))


def _purl(package: Object, at: str) -> str:
    for reference, here in children(package, "externalRefs", at):
        if text(reference, "referenceType", here).lower() == "purl":
            return text(reference, "referenceLocator", here)
    return ""


def _remarks(package: Object, at: str) -> list[tuple[str, str]]:
    """trivy's "Key: value" lines: attribution texts in its older releases, and annotations since."""
    lines = texts(package, "attributionTexts", at)
    lines += [text(annotation, "comment", here) for annotation, here in children(package, "annotations", at)]
    return [(key, value.strip()) for key, _, value in (line.partition(":") for line in lines)]


def _digests(package: Object, at: str, remarks: dict[str, str]) -> list[str]:
    checksums = [
        "sha256:" + text(checksum, "checksumValue", here)
        for checksum, here in children(package, "checksums", at)
        if checksum.get("algorithm") == "SHA256"
    ]
    return [remarks.get("RepoDigest", ""), text(package, "versionInfo", at), *checksums, remarks.get("ImageID", "")]
