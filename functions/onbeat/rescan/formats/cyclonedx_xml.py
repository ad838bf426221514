"""CycloneDX's XML, turned into the shape of its JSON so that one reader serves both."""

import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder
from xml.parsers.expat import errors

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from onbeat.rescan.formats.documents import MAX_DEPTH, content_start
from onbeat.rescan.formats.fields import MAX_TEXT_LENGTH, Object
from onbeat.sdk import Invalid, TooLarge, Unreadable

MAX_ELEMENTS = 1_000_000
MAX_ATTRIBUTES = 750_000
MAX_COMPONENTS = 250_000
MAX_ATTRIBUTES_EACH = 1000
# The parser keeps each distinct name several times over, with its namespace spelled out.
MAX_NAMES = 10_000
MAX_NAMESPACE_LENGTH = 1000

_CROWDED_TAG = re.compile(
    rb"""<[^\s<>]++(?:\s++[^\s<>=]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+')){%d}""" % (MAX_ATTRIBUTES_EACH + 1)
)
_NAMESPACE = "{http://cyclonedx.org/schema/bom/"
_OTHER_ROOTS = {"}RDF": "SPDX as RDF", "SoftwareIdentity": "a SWID tag", "cvrf": "CVRF", "Document": "SPDX as XML"}
_CUT_SHORT = {
    errors.codes[message]
    for message in (
        errors.XML_ERROR_NO_ELEMENTS,
        errors.XML_ERROR_UNCLOSED_TOKEN,
        errors.XML_ERROR_PARTIAL_CHAR,
        errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}


class _OverLimit(Exception):
    """Its text says which limit. Whoever catches it adds the position."""


class _BoundedBuilder(TreeBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._depth = self._components = 0
        self._names: set[str] = set()
        self._after_end = False

    def start_ns(self, prefix: str, uri: str, /) -> None:
        if len(uri) > MAX_NAMESPACE_LENGTH:
            raise _OverLimit(f"has a namespace of more than {MAX_NAMESPACE_LENGTH} characters")
        self._names.update((prefix, uri))

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth += 1
        self._after_end = False
        self._components += tag.endswith("}component")
        self._names.add(tag)
        self._names.update(attributes)
        if self._depth > MAX_DEPTH:
            raise _OverLimit(f"is nested more than {MAX_DEPTH} deep")
        if self._components > MAX_COMPONENTS:
            raise _OverLimit(f"has more than {MAX_COMPONENTS} components")
        if len(self._names) > MAX_NAMES:
            raise _OverLimit(f"has more than {MAX_NAMES} different names of elements and attributes")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        self._after_end = True
        return super().end(tag)

    def data(self, text: str, /) -> None:
        # The text between elements is only indentation, which would cost a string for each.
        if not self._after_end:
            super().data(text)


def parse_cyclonedx_xml(data: bytes) -> Object:
    """Takes the document in UTF-8, whatever encoding it declares."""
    root = _parse(data)
    if not (root.tag.startswith(_NAMESPACE) and root.tag.endswith("}bom")):
        known = next((f"is {name}, " for part, name in _OTHER_ROOTS.items() if part in root.tag), "is ")
        raise Invalid("body", f"{known}XML whose root is {root.tag[:100]!r}, not CycloneDX's bom")
    space = root.tag.removesuffix("bom")
    subject = root.find(f"{space}metadata/{space}component")
    return {
        "specVersion": space.removeprefix(_NAMESPACE).removesuffix("}"),
        "bomFormat": "CycloneDX",
        "serialNumber": root.get("serialNumber"),
        "version": root.get("version"),
        "metadata": {
            "component": None if subject is None else _component(subject, space),
            "timestamp": root.findtext(f"{space}metadata/{space}timestamp"),
            "tools": [{"name": each.text} for each in root.iterfind(f"{space}metadata/{space}tools//{space}name")],
        },
        "vulnerabilities": [
            _vulnerability(each, space) for each in _listed(root, space, "vulnerabilities", "vulnerability")
        ],
        "components": [_component(each, space) for each in _listed(root, space, "components", "component")],
        "dependencies": [
            {"ref": each.get("ref"), "dependsOn": [inner.get("ref", "") for inner in each]}
            for each in root.iter(f"{space}dependency")
            if len(each)
        ],
    }


def _check_size(data: bytes) -> None:
    # Counted as text, because parsing that many would take seconds and gigabytes.
    if data.count(b"<") - data.count(b"</") > MAX_ELEMENTS:
        raise TooLarge("body", f"has more than {MAX_ELEMENTS} elements")
    if min(data.count(b"="), (data.count(b'"') + data.count(b"'")) // 2) > MAX_ATTRIBUTES:
        raise TooLarge("body", f"has more than {MAX_ATTRIBUTES} attributes")
    if crowded := _CROWDED_TAG.search(data):
        line = data.count(b"\n", 0, crowded.start()) + 1
        raise TooLarge("body", f"has an element with more than {MAX_ATTRIBUTES_EACH} attributes at line {line}")


def _parse(data: bytes) -> Element:
    _check_size(data)
    parser = DefusedXMLParser(target=_BoundedBuilder(), encoding="utf-8", forbid_dtd=True)
    expat = parser.parser
    # A declaration must come first, but a pasted document often has a blank line above it.
    start = content_start(data)
    skipped = data.count(b"\n", 0, start)

    def position() -> str:
        return f"line {expat.CurrentLineNumber + skipped}, column {expat.CurrentColumnNumber + 1}"

    try:
        parser.feed(memoryview(data)[start:])
        root: Element = parser.close()
    except DefusedXmlException:
        raise Unreadable("body", f"has a DTD at {position()}; DTDs and entities are refused") from None
    except _OverLimit as error:
        raise TooLarge("body", f"{error} at {position()}") from None
    except ParseError as error:
        if error.code in _CUT_SHORT:
            raise Unreadable("body", f"is truncated: the XML stops at {position()}") from None
        raise Unreadable("body", f"is not XML: {errors.messages[error.code]} at {position()}") from None
    return root


def _listed(parent: Element, space: str, plural: str, singular: str) -> list[Element]:
    return [each for group in parent.findall(space + plural) for each in group.findall(space + singular)]


def _texts(element: Element | None, space: str) -> Object:
    """Its children that hold only text."""
    return {each.tag.removeprefix(space): each.text for each in (() if element is None else element) if not len(each)}


def _vulnerability(element: Element, space: str) -> Object:
    return {
        **_texts(element, space),
        "references": [_texts(each, space) for each in _listed(element, space, "references", "reference")],
        "analysis": _texts(element.find(space + "analysis"), space),
        "affects": [
            _texts(each, space) | {"versions": [_texts(v, space) for v in _listed(each, space, "versions", "version")]}
            for each in _listed(element, space, "affects", "target")
        ],
    }


def _component(element: Element, space: str) -> Object:
    """Empties the element, so that its memory serves for the next."""
    component = {
        **element.attrib,
        **{name: element.findtext(space + name) for name in ("name", "version", "purl")},
        "hashes": [
            {"alg": each.get("alg"), "content": each.text} for each in _listed(element, space, "hashes", "hash")
        ],
        "properties": [
            {"name": each.get("name"), "value": (each.text or "")[:MAX_TEXT_LENGTH].strip()}
            for each in _listed(element, space, "properties", "property")
        ],
        "components": [_component(each, space) for each in _listed(element, space, "components", "component")],
    }
    element.clear()
    return component
