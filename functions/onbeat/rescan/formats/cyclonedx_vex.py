"""The analyses of vulnerabilities in a CycloneDX document, as VEX statements."""

from collections.abc import Callable, Iterator
from urllib.parse import unquote

from onbeat.rescan.formats.cyclonedx import bom_link, version_of
from onbeat.rescan.formats.fields import Object, child, children, identifier, label, text, timestamp
from onbeat.rescan.formats.inventory import DIGEST
from onbeat.rescan.formats.openvex import MAX_NAMES, revision_of
from onbeat.rescan.formats.purls import parse_purl
from onbeat.rescan.formats.values import Note, Product, Statement
from onbeat.sdk import Invalid, TooLarge

_STATUSES = {
    "not_affected": "not_affected",
    "false_positive": "not_affected",
    "resolved": "fixed",
    "resolved_with_pedigree": "fixed",
    "in_triage": "under_investigation",
    "exploitable": "affected",
}


class _Unclear(Exception):
    """Its text says why it is not known what a reference means."""


def read_cyclonedx_vex(document: Object, on_note: Callable[[Note], object]) -> list[Statement]:
    version_of(document)
    metadata = child(document, "metadata", "")
    products, issued = _Products(document, metadata), timestamp(metadata, "timestamp", "metadata")
    statements = []
    for position, (written, at) in enumerate(children(document, "vulnerabilities", "")):
        name, here = identifier(text(written, "id", at), f"{at}.id"), f"{at}.analysis"
        analysis, subject = child(written, "analysis", at), f"{at} ({name})"
        if not (state := text(analysis, "state", here)):
            on_note(Note("no_analysis", subject, "has no analysis.state, so it says nothing to apply"))
            continue
        if state not in _STATUSES:
            raise Invalid(f"{here}.state", f"must be one of {', '.join(_STATUSES)}")
        meant: list[Product] = []
        for target, there in children(written, "affects", at):
            try:
                meant += products.meant_by(target, there)
            except _Unclear as error:
                on_note(Note("unknown_product", f"{there} ({name})", f"is not applied, because {error}"))
        if not written.get("affects"):
            on_note(Note("unknown_product", subject, "is not applied, because it has no affects"))
        others = (text(each, "id", there) for each, there in children(written, "references", at))
        ids = tuple(dict.fromkeys([name, *(identifier(each, f"{at}.references") for each in others if each)]))
        # With no time at all, it gives way to any statement that has one.
        moment = timestamp(analysis, "lastUpdated", here) or timestamp(analysis, "firstIssued", here) or issued
        reason = label(text(analysis, "justification", here) or text(analysis, "detail", here))
        origin = label(bom_link(document)), revision_of(document), position
        statements += [Statement(ids, tuple(meant), _STATUSES[state], reason, moment, *origin)] if meant else []
    return statements


class _Products:
    """Says what a document's references mean."""

    def __init__(self, document: Object, metadata: Object) -> None:
        self._subject, self._room = child(metadata, "component", "metadata"), MAX_NAMES
        parts = (*_components(document, ""), *_components(self._subject, "metadata.component"))
        self._parts = {text(each, "bom-ref", at): each for each, at in parts}
        self._subject_names = _names_of(self._subject)
        # The analysis may be part of the SBOM that it is about.
        if self._parts and (link := bom_link(document)):
            self._subject_names += (label(link),)

    def meant_by(self, target: Object, at: str) -> list[Product]:
        ref, scope = text(target, "ref", at), self._subject_names
        if ref.startswith("urn:cdx:"):
            link, _, ref = ref.partition("#")
            scope += (label(link.partition("/")[0].lower()),)
            # A purl may have been put there as it is, or encoded once more.
            ref = ref if ref.startswith("pkg:") else unquote(ref)
        versions = _versions(target, at)
        self._room -= len(versions) * (len(scope) + 3)
        if self._room < 0:
            raise TooLarge("body", f"names more than {MAX_NAMES} products and subcomponents")
        if ref in ("", self._subject.get("bom-ref")) and scope:
            return [Product(_names_of(self._subject, version) if version else scope) for version in versions]
        part = self._parts.get(ref, {"purl": ref})
        if purl := parse_purl(text(part, "purl", at)):
            purls = tuple(purl._replace(version=version or purl.version).to_string() for version in versions)
            return [Product(scope, purls)] if scope else [Product((each,)) for each in purls]
        # A document about several products lists them as its components.
        if not scope and _names_of(part):
            return [Product(_names_of(part, version)) for version in versions]
        raise _Unclear(f"{label(ref, 100)!r} is not a purl, or the reference of a component here that has one")


def _components(parent: Object, parent_at: str) -> Iterator[tuple[Object, str]]:
    for component, at in children(parent, "components", parent_at):
        yield component, at
        yield from _components(component, at)


def _versions(target: Object, at: str) -> list[str]:
    """The versions that the analysis is limited to, or [""] if it is not."""
    versions = [text(each, "version", here) for each, here in children(target, "versions", at)]
    if not all(versions):
        raise _Unclear("it gives a range of versions; list them one by one")
    return versions or [""]


def _names_of(component: Object, version: str = "") -> tuple[str, ...]:
    """What an SBOM of this product would be known by. With `version`, that version of it in place of its own."""
    at = "metadata.component"
    name, purl = text(component, "name", at), parse_purl(text(component, "purl", at))
    version = version or text(component, "version", at)
    if DIGEST.fullmatch(version):
        return (version,)
    if purl and version and purl.type not in ("oci", "docker"):
        purl = purl._replace(version=version)
    names = (purl.to_string() if purl else "", name and label(f"{name}:{version}" if version else name))
    return tuple(filter(None, names))
