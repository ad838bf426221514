"""From a purl, and what its SBOM says beside it, to a package."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from packageurl import PackageURL

from onbeat.rescan.formats import ecosystems
from onbeat.rescan.formats.ecosystems import BY_DISTRO, BY_TYPE, DISTRO_TYPES, Ecosystem
from onbeat.rescan.formats.fields import is_plain
from onbeat.rescan.formats.values import Package

MAX_PURL_BYTES = 2048
_CACHED = 32_768
_NO_VERSION = frozenset({"", "(devel)", "devel", "unknown", "noassertion", "none", "latest", "*"})
# As syft writes it, then osv-scalibr for deb, apk and rpm.
SOURCE_QUALIFIERS = ("upstream", "source", "origin", "sourcerpm")
# cdxgen adds the first, and Docker Scout has the others in place of `distro`.
RELEASE_QUALIFIERS = ("distro_name", "os_version", "os_distro")
_SOURCE_RPM = re.compile(r"(.+)-([^-]+-[^-]+)\.(?:no)?src\.rpm")


class Hints(NamedTuple):
    """What an SBOM says of a package outside its purl."""

    name: str = ""
    version: str = ""
    source: str = ""
    source_version: str = ""
    os_name: str = ""
    os_version: str = ""


_NO_HINTS = Hints()


def has_version(version: str) -> bool:
    # Go writes the zero time as the version of a module that was replaced by a local folder.
    return version.lower() not in _NO_VERSION and "-00010101000000-" not in version


def parse_purl(purl: str) -> PackageURL | None:
    if not is_plain(purl, MAX_PURL_BYTES):
        return None
    try:
        parsed = PackageURL.from_string(purl)
        # The library reads a few that it then cannot write, such as a name of only slashes.
        parsed.to_string()
    except (ValueError, TypeError):
        return None
    if parsed.type == "alpine":
        return parsed._replace(type="apk", namespace="alpine")
    return parsed


def qualifiers_of(purl: PackageURL) -> dict[str, str]:
    # The library decodes values, but leaves the type open to the encoded form.
    return dict(purl.qualifiers) if isinstance(purl.qualifiers, dict) else {}


def package_of(purl: str, hints: Hints = _NO_HINTS) -> Package | None:
    """None if `purl` is not a purl, or is over a limit."""
    # Checked ahead of the cache, whose size is bounded only if its keys are.
    if len(purl) > MAX_PURL_BYTES or sum(map(len, hints)) > MAX_PURL_BYTES:
        return None
    return _package_of(purl, hints)


def reread(package: Package) -> Package:
    """A stored package, with a source that its purl names and that was not read when it was stored."""
    hints = Hints(package.name, package.version, package.source, package.source_version)
    fresh = package_of(package.purl, hints) if package.distro else None
    return package._replace(source=fresh.source, source_version=fresh.source_version) if fresh else package


def packages_meant_by(purl: str) -> tuple[Package, ...]:
    """For a purl with no SBOM around it. Go's subpath is a package in the module, or as syft writes it, more module."""
    if (package := package_of(purl := purl.strip())) is None:
        return ()
    parsed = parse_purl(purl) if package.ecosystem == "Go" and "#" in purl else None
    longer = parsed and parsed.subpath and package_of(purl, Hints(name=f"{package.name}/{parsed.subpath}"))
    return (package, longer) if longer else (package,)


@lru_cache(_CACHED)
def _package_of(purl: str, hints: Hints) -> Package | None:
    parsed = parse_purl(purl)
    if parsed is None:
        return None
    qualifiers = qualifiers_of(parsed)
    qualifiers.pop("package-id", None)  # syft's own serial number
    version = parsed.version or (hints.version if has_version(hints.version) else "")
    parsed = parsed._replace(version=version or None, qualifiers=qualifiers)
    try:
        package = _of_distro(parsed, hints) if parsed.type in DISTRO_TYPES else _of_language(parsed, hints)
    except ValueError:
        return None
    names, versions = (package.ecosystem + package.name, package.source), (package.version, package.source_version)
    plain = all(is_plain(name, ecosystems.MAX_NAME_BYTES) for name in names)
    return package if plain and all(is_plain(each, ecosystems.MAX_VERSION_BYTES) for each in versions) else None


def _of_language(purl: PackageURL, hints: Hints) -> Package:
    ecosystem = BY_TYPE[purl.type].name if purl.type in BY_TYPE else f"pkg:{purl.type}"
    name = (":" if ecosystem == "Maven" else "/").join(filter(None, (purl.namespace, purl.name)))
    # syft puts all but the first three parts of a module's path in the subpath.
    if ecosystem == "Go" and purl.subpath and hints.name.lower() == f"{name}/{purl.subpath}".lower():
        name = f"{name}/{purl.subpath}"
        namespace, _, last = name.rpartition("/")
        purl = purl._replace(namespace=namespace, name=last, subpath=None)
    if hints.name.lower() == name.lower():
        name = hints.name  # Purls often lose the capitals
    return Package(purl.to_string(), ecosystem, ecosystems.normal_name(ecosystem, name), purl.version or "")


def _of_distro(purl: PackageURL, hints: Hints) -> Package:
    qualifiers = qualifiers_of(purl)
    written = qualifiers.get("distro", "").lower()
    vendor = (purl.namespace or "").lower()
    system = re.sub(r"-[0-9].*", "", written)
    ecosystem = _distro(purl.type, system, vendor, hints.os_name)
    # A derivative numbers its own releases: kali-2024.1 is not Debian 2024.
    derivative = system != written and system not in ecosystem.distros
    release = "" if derivative else ecosystems.normal_release(ecosystem, written)
    if not release and not derivative:
        release = ecosystems.normal_release(
            ecosystem, " ".join(qualifiers.get(name, "") for name in RELEASE_QUALIFIERS)
        )
    if not release and BY_DISTRO.get(hints.os_name) is ecosystem:
        release = ecosystems.normal_release(ecosystem, f"{hints.os_name} {hints.os_version}")

    version = purl.version or ""
    epoch = qualifiers.get("epoch", "0")
    if version and ":" not in version:
        if epoch != "0":
            version = f"{epoch}:{version}"
        elif hints.version.partition(":")[2] == version:
            version = hints.version

    name = ecosystems.normal_name(ecosystem.name, purl.name)
    source, source_version = _source(next(filter(None, map(qualifiers.get, SOURCE_QUALIFIERS)), hints.source))
    source = ecosystems.normal_name(ecosystem.name, source) or name
    source_version = source_version or qualifiers.get("sourceversion") or hints.source_version or version
    # The name of a source RPM leaves out the epoch.
    if purl.type == "rpm" and version.partition(":")[2] == source_version:
        source_version = version
    distro = ecosystem.distros[0] if ecosystem.distros else ecosystem.name.partition("/")[2]
    return Package(purl.to_string(), ecosystem.name, name, version, distro, release, source, source_version)


def _distro(purl_type: str, qualifier: str, vendor: str, os_name: str) -> Ecosystem:
    """The distribution. The image's operating system decides only if the purl names none."""
    for name in (qualifier, vendor or os_name):
        if (known := BY_DISTRO.get(name)) and known.purl_type == purl_type:
            return known
    return ecosystems.ecosystem_named(f"pkg:{purl_type}/{vendor or os_name}".rstrip("/"))


def _source(written: str) -> tuple[str, str]:
    """The name and version in "glibc", "glibc@2.36-9", "glibc (2.36-9)" or "glibc-2.34-60.el9.src.rpm"."""
    if found := _SOURCE_RPM.fullmatch(written):
        return found[1], found[2]
    name, _, version = unquote(written).replace(" (", "@").removesuffix(")").partition("@")
    return name, version
