"""CycloneDX, with the properties that syft and trivy add."""

from onbeat.rescan.formats.fields import MAX_TEXT_LENGTH, Object, child, children, items, text, texts
from onbeat.rescan.formats.inventory import Inventory, Listing
from onbeat.rescan.formats.values import Sbom
from onbeat.sdk import Invalid

_VERSIONS = ("1.2", "1.3", "1.4", "1.5", "1.6", "1.7")
_TRIVY = "aquasecurity:trivy:"
_IMAGE_PURLS = ("pkg:oci/", "pkg:docker/")
_NOT_SOFTWARE = frozenset({"file", "data", "device", "cryptographic-asset", "machine-learning-model", "container"})


def version_of(document: Object) -> str:
    version = text(document, "specVersion", "")
    if version not in _VERSIONS:
        raise Invalid("specVersion", f"is {version[:20]!r}; CycloneDX 1.2 to 1.7 can be read")
    return version


def bom_link(document: Object) -> str:
    """How other documents name this one, less its version; "" if it has no serial number."""
    serial = document.get("serialNumber")
    return f"urn:cdx:{serial[:100].lower().removeprefix('urn:uuid:')}" if isinstance(serial, str) and serial else ""


def read_cyclonedx(document: Object) -> Sbom:
    inventory = Inventory(f"CycloneDX {version_of(document)}")
    if link := bom_link(document):
        inventory.aliases.append(link)
    metadata = child(document, "metadata", "")
    subject = child(metadata, "component", "metadata")
    inventory.lists_sources = _is_by_cdxgen(metadata.get("tools"))
    _describe(inventory, subject, "metadata.component")
    _add_components(inventory, subject, "metadata.component")
    _add_components(inventory, document, "")
    if document.get("vulnerabilities") and inventory.is_empty:
        raise Invalid("body", "is a CycloneDX VEX document, not an SBOM; send it to POST /vex, or `onbeat rescan vex`")
    for dependency, at in children(document, "dependencies", ""):
        inventory.link(text(dependency, "ref", at), texts(dependency, "dependsOn", at))
    return inventory.finish()


def _is_by_cdxgen(tools: object) -> bool:
    """It drops Trivy's properties, and adds each source package as a component, which later releases tag."""
    listed = tools.get("components") if isinstance(tools, dict) else tools
    return isinstance(listed, list) and any(isinstance(each, dict) and each.get("name") == "cdxgen" for each in listed)


def _describe(inventory: Inventory, subject: Object, at: str) -> None:
    properties = _properties(subject, at)
    inventory.layers.update(value for name, value in properties if name == _TRIVY + "DiffID")
    named = dict(properties)
    hashes = [
        "sha256:" + text(each, "content", here)
        for each, here in children(subject, "hashes", at)
        if each.get("alg") == "SHA-256"
    ]
    name, version = text(subject, "name", at), text(subject, "version", at)
    digests = (named.get(_TRIVY + "RepoDigest", ""), version, *hashes, name, named.get(_TRIVY + "ImageID", ""))
    if name and version:
        inventory.aliases.append(f"{name}:{version}")
    # syft gives an image's tag as its version.
    if subject.get("type") == "container" and version and ":" not in version + name.rpartition("/")[2]:
        name = f"{name}:{version}"
    inventory.describe(name, text(subject, "purl", at), digests)
    if subject.get("type") == "operating-system":
        inventory.runs_on(name, version)
    if ref := text(subject, "bom-ref", at):
        inventory.root_refs.add(ref)


def _add_components(inventory: Inventory, parent: Object, parent_at: str) -> None:
    for component, at in children(parent, "components", parent_at):
        kind, purl = text(component, "type", at), text(component, "purl", at)
        name, written = text(component, "name", at), component.get("version")
        version = str(written) if type(written) in (int, float) else text(component, "version", at)
        properties = dict(_properties(component, at)) if "properties" in component else {}
        if kind == "operating-system":
            system = properties.get("syft:distro:id", name)
            inventory.runs_on(system, version or properties.get("syft:distro:versionCodename", ""))
        elif _is_package(kind, purl, properties):
            ref = text(component, "bom-ref", at) or purl
            inventory.lists_sources |= "tags" in component and component["tags"] == ["source"]
            inventory.add(Listing(ref, purl, name, version, *_origin(inventory, properties)))
        if "components" in component:
            _add_components(inventory, component, at)


def _is_package(kind: str, purl: str, properties: dict[str, str]) -> bool:
    if purl:
        return not purl.startswith(_IMAGE_PURLS) and not (kind in _NOT_SOFTWARE and purl.startswith("pkg:generic/"))
    # trivy lists each lock file and binary as an application with a class.
    return kind not in _NOT_SOFTWARE and _TRIVY + "Class" not in properties


def _properties(component: Object, at: str) -> list[tuple[str, str]]:
    """Those that are text. Any tool may add its own, so an odd one is no reason to refuse the file."""
    return [
        (name, value[:MAX_TEXT_LENGTH])
        for each in items(component, "properties", at)
        if type(each) is dict and type(name := each.get("name")) is str and type(value := each.get("value")) is str
    ]


def _origin(inventory: Inventory, properties: dict[str, str]) -> tuple[str, str, str]:
    """The source package, its version, and the layer."""
    if not properties:
        return "", "", ""
    get = properties.get
    if layer := get("syft:location:0:layerID", ""):
        inventory.layers.update(value for name, value in properties.items() if name.endswith(":layerID"))
    else:
        layer = get(_TRIVY + "LayerDiffID") or get(_TRIVY + "LayerDigest", "")
    if source := get(_TRIVY + "SrcName"):
        epoch, version, release = (get(_TRIVY + part, "") for part in ("SrcEpoch", "SrcVersion", "SrcRelease"))
        if version and release:
            version = f"{version}-{release}"
        return source, f"{epoch}:{version}" if version and epoch not in ("", "0") else version, layer
    source = get("syft:metadata:source") or get("syft:metadata:originPackage") or get("syft:metadata:sourceRpm", "")
    return source, get("syft:metadata:sourceVersion", ""), layer
