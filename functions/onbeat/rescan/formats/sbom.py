"""Tells the SBOM formats apart."""

from onbeat.rescan.formats import wrappers
from onbeat.rescan.formats.cyclonedx import read_cyclonedx
from onbeat.rescan.formats.inventory import DIGEST
from onbeat.rescan.formats.spdx import read_spdx
from onbeat.rescan.formats.spdx3 import read_spdx3
from onbeat.rescan.formats.values import Sbom
from onbeat.sdk import Invalid

_FORMATS = "CycloneDX 1.2 to 1.7 (JSON or XML), SPDX 2.1 to 2.3 (JSON or tag-value), or SPDX 3 (JSON-LD)"
_READERS = {wrappers.CYCLONEDX: read_cyclonedx, wrappers.SPDX2: read_spdx, wrappers.SPDX3: read_spdx3}


def read_sbom(data: bytes) -> Sbom:
    found = wrappers.documents_in(data)
    sboms = [each for each in found if each.kind in _READERS]
    if not sboms and any(each.kind == wrappers.OPENVEX for each in found):
        raise Invalid("body", "is an OpenVEX document, not an SBOM; send it to POST /vex, or `onbeat rescan vex`")
    if not sboms:
        raise Invalid("body", f"is {wrappers.kinds_of(found)}; send {_FORMATS}")
    kind, document, digest = sboms[0]
    if any(each.document != document for each in sboms[1:]):
        raise Invalid("body", f"holds {len(sboms)} SBOMs, as for several platforms or builds; send one at a time")
    sbom = _READERS[kind](document)
    return sbom._replace(digest=digest) if not sbom.digest and DIGEST.fullmatch(digest) else sbom
