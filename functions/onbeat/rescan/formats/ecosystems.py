"""How purls, operating systems and OSV each name an ecosystem, its packages and its releases."""

import re
from typing import NamedTuple

MAX_NAME_BYTES = 512
MAX_VERSION_BYTES = 256


class Ecosystem(NamedTuple):
    name: str  # OSV's
    purl_type: str
    order: str  # How its versions compare; "" where only equality is known
    distros: tuple[str, ...] = ()  # What os-release, syft and trivy call it; the usual name is first
    release_parts: int = 0  # How many numbers of a release advisories go by; 0 if it has no releases
    by_source: bool = False  # Its advisories name source packages only


_ALL = (
    Ecosystem("npm", "npm", "semver"),
    Ecosystem("PyPI", "pypi", "pypi"),
    Ecosystem("Maven", "maven", "maven"),
    Ecosystem("Go", "golang", "go"),
    Ecosystem("RubyGems", "gem", "gem"),
    Ecosystem("crates.io", "cargo", "semver"),
    Ecosystem("NuGet", "nuget", "nuget"),
    Ecosystem("Packagist", "composer", "composer"),
    Ecosystem("Hex", "hex", "semver"),
    Ecosystem("Pub", "pub", "pub"),
    Ecosystem("Debian", "deb", "deb", ("debian",), 1, by_source=True),
    Ecosystem("Ubuntu", "deb", "deb", ("ubuntu",), 2, by_source=True),
    Ecosystem("Alpine", "apk", "apk", ("alpine",), 2, by_source=True),
    Ecosystem("Wolfi", "apk", "apk", ("wolfi",)),
    Ecosystem("Chainguard", "apk", "apk", ("chainguard",)),
    Ecosystem("Red Hat", "rpm", "rpm", ("redhat", "rhel"), 1),
    Ecosystem("Rocky Linux", "rpm", "rpm", ("rocky", "rocky-linux", "rockylinux"), 1),
    Ecosystem("AlmaLinux", "rpm", "rpm", ("almalinux", "alma"), 1),
    Ecosystem("SUSE", "rpm", "rpm", ("suse", "sles", "sled", "sles_sap"), 2),
    Ecosystem("openSUSE", "rpm", "rpm", ("opensuse", "opensuse-leap", "opensuse.leap", "opensuse-tumbleweed"), 2),
    Ecosystem("Mageia", "rpm", "rpm", ("mageia",), 1),
    Ecosystem("Photon OS", "rpm", "rpm", ("photon",), 1),
    Ecosystem("Azure Linux", "rpm", "rpm", ("azurelinux", "mariner", "cbl-mariner"), 1),
)
DISTRO_TYPES = frozenset({"deb", "apk", "rpm"})
BY_NAME = {each.name.lower(): each for each in _ALL}
BY_TYPE = {each.purl_type: each for each in _ALL if not each.distros}
BY_DISTRO = {distro: each for each in _ALL for distro in each.distros}

_CODENAMES = {
    "Debian": {
        "wheezy": "7",
        "jessie": "8",
        "stretch": "9",
        "buster": "10",
        "bullseye": "11",
        "bookworm": "12",
        "trixie": "13",
        "forky": "14",
        "duke": "15",
    },
    "Ubuntu": {
        "trusty": "14.04",
        "xenial": "16.04",
        "bionic": "18.04",
        "focal": "20.04",
        "jammy": "22.04",
        "noble": "24.04",
        "oracular": "24.10",
        "plucky": "25.04",
        "questing": "25.10",
        "resolute": "26.04",
    },
}
_NUMBERS = re.compile(r"(?<![a-z0-9])v?([0-9]+)(?:(?:\.|[ -]sp)([0-9]+))?")
# Streams with builds of their own, whose fixed versions say nothing about the ordinary release's packages.
_SIDE_STREAM = re.compile(r"fips|realtime|bluefield|^(?!enterprise_linux:)[a-z_]+:[0-9.]+::|^rhel_")


def ecosystem_named(name: str) -> Ecosystem:
    if known := BY_NAME.get(name.lower()):
        return known
    purl_type = name.removeprefix("pkg:").partition("/")[0]
    return Ecosystem(name, purl_type, purl_type if purl_type in DISTRO_TYPES else "")


def normal_name(ecosystem: str, name: str) -> str:
    if ecosystem == "PyPI":
        return re.sub(r"[-_.]+", "-", name).lower()
    return name.lower() if ecosystem in ("NuGet", "Packagist", "Hex", "Pub", "Debian", "Ubuntu") else name


def normal_release(ecosystem: Ecosystem, written: str) -> str:
    """Gives "12" for Debian's "12.4" or "bookworm", "3.19" for Alpine's "v3.19"; "" if `written` names no release."""
    written = written.lower()
    if not ecosystem.release_parts:
        return ""
    if "tumbleweed" in written:
        return "tumbleweed"
    if found := _NUMBERS.search(written):
        return found[1] if ecosystem.release_parts == 1 else f"{found[1]}.{found[2] or 0}"
    codenames = _CODENAMES.get(ecosystem.name, {})
    return next((codenames[word] for word in re.findall("[a-z]+", written) if word in codenames), "")


def split_osv_ecosystem(written: str) -> tuple[str, str]:
    """("Ubuntu", "22.04") for "Ubuntu:Pro:22.04:LTS". A scope that is no ordinary release is kept as written."""
    name, _, scope = written.partition(":")
    ecosystem = ecosystem_named(name.strip())
    if not ecosystem.release_parts:
        return ecosystem.name, ""
    if _SIDE_STREAM.search(scope.lower()):
        return ecosystem.name, scope
    return ecosystem.name, normal_release(ecosystem, scope) or scope
