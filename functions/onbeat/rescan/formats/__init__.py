"""Readers of SBOMs, advisories and VEX documents. They raise only `Unreadable`, `Invalid` and `TooLarge`.

docs/reference/rescan-formats.md is the reference.
"""

from onbeat.rescan.formats.osv import read_advisories
from onbeat.rescan.formats.sbom import read_sbom
from onbeat.rescan.formats.values import (
    SEVERITIES,
    VEX_STATUSES,
    Advisory,
    Affected,
    Identity,
    Note,
    Package,
    Product,
    Range,
    Rating,
    Sbom,
    Statement,
)
from onbeat.rescan.formats.vex import read_vex

__all__ = [
    "SEVERITIES",
    "VEX_STATUSES",
    "Advisory",
    "Affected",
    "Identity",
    "Note",
    "Package",
    "Product",
    "Range",
    "Rating",
    "Sbom",
    "Statement",
    "read_advisories",
    "read_sbom",
    "read_vex",
]
