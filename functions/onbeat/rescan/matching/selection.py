"""Whether a purl in a query, a waiver or a VEX statement names a package."""

from functools import lru_cache

from onbeat.rescan.formats.ecosystems import ecosystem_named
from onbeat.rescan.formats.purls import (
    RELEASE_QUALIFIERS,
    SOURCE_QUALIFIERS,
    packages_meant_by,
    parse_purl,
    qualifiers_of,
)
from onbeat.rescan.formats.values import Package
from onbeat.rescan.matching.keys import package_key
from onbeat.rescan.matching.versions import same_version

# These are compared as part of the package, in whichever way a tool spelled them.
_UNDERSTOOD = frozenset({"distro", "epoch", "sourceversion", *SOURCE_QUALIFIERS, *RELEASE_QUALIFIERS})


def purl_selects(purl: str, package: Package) -> bool:
    """What `purl` leaves out matches anything. It may name the package or its source package."""
    return any(_selects(wanted, package) for wanted in packages_meant_by(purl))


def _selects(wanted: Package, package: Package) -> bool:
    if wanted.ecosystem != package.ecosystem:
        return False
    if wanted.release and wanted.release != package.release:
        return False
    key, order = package_key(wanted.ecosystem, wanted.name), ecosystem_named(package.ecosystem).order
    if not any(
        package_key(package.ecosystem, name) == key
        and (not wanted.version or same_version(order, wanted.version, version))
        for name, version in ((package.name, package.version), (package.source, package.source_version))
    ):
        return False
    held = _qualifiers(package.purl) if "?" in wanted.purl else {}
    return not held or all(held.get(name, value) == value for name, value in _qualifiers(wanted.purl).items())


@lru_cache(8192)
def _qualifiers(purl: str) -> dict[str, str]:
    parsed = parse_purl(purl)
    return {name: value for name, value in qualifiers_of(parsed).items() if name not in _UNDERSTOOD} if parsed else {}
