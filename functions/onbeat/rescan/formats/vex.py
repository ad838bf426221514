"""Tells the VEX formats apart."""

from collections.abc import Callable

from onbeat.rescan.formats import wrappers
from onbeat.rescan.formats.cyclonedx_vex import read_cyclonedx_vex
from onbeat.rescan.formats.openvex import read_openvex
from onbeat.rescan.formats.values import Note, Statement
from onbeat.sdk import Invalid

_READERS = {wrappers.OPENVEX: read_openvex, wrappers.CYCLONEDX: read_cyclonedx_vex}


def read_vex(data: bytes, on_note: Callable[[Note], object] = lambda _: None) -> list[Statement]:
    """`on_note` is told of each statement that is odd, or that cannot be applied."""
    found = wrappers.documents_in(data)
    documents = [each for each in found if each.kind == wrappers.OPENVEX or each.document.get("vulnerabilities")]
    if not (documents := [each for each in documents if each.kind in _READERS]):
        raise Invalid("body", f"is not OpenVEX, or CycloneDX with vulnerabilities: it is {wrappers.kinds_of(found)}")
    return [statement for kind, document, _ in documents for statement in _READERS[kind](document, on_note)]
