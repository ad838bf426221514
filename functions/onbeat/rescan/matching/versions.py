"""Each ecosystem's order of versions. Compare the keys with `<` alone: univers's `==` is not always in step with it."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from univers import maven
from univers import versions as univers

from onbeat.rescan.formats.ecosystems import MAX_VERSION_BYTES
from onbeat.rescan.formats.purls import has_version

# A source RPM's name has no epoch, so its version can only be compared without one.
RPM_WITHOUT_EPOCH = "rpm-without-epoch"

_SEMVER = re.compile(r"[v=]?(\d+)(?:\.(\d+))?(?:\.(\d+))?(?:-([\w-]+(?:\.[\w-]+)*))?(?:\+[\w.+-]+)?", re.ASCII)
_GO_RELEASE = re.compile(r"(?:go|v)?(1(?:\.\d+){0,2})(?:(beta|rc)(\d+))?(?:[ -]X:.*)?")
_APK = re.compile(r"(\d+(?:\.\d+)*)(?:([a-z])(\d+(?:\.\d+)*)?)?((?:_[a-z]+\d*)*)(?:~[0-9a-f]+)?(?:-r(\d+))?")
_APK_SUFFIXES = ("alpha", "beta", "pre", "rc", "", "cvs", "svn", "git", "hg", "p")
_GEM_PLATFORM = re.compile(r"-(java|(x86|x86_64|x64|arm|arm64|aarch64|universal)-.+)$")
_COMPOSER = re.compile(r"v?(\d+(?:\.\d+){0,3})[-._]?(?:(?!dev)([a-z]+)((?:[-.]?\d++)*))?([-.]?dev)?(?:\+.*)?")
_COMPOSER_STAGES = {"alpha": 1, "a": 1, "beta": 2, "b": 2, "rc": 3, "": 4, "stable": 4, "patch": 5, "pl": 5, "p": 5}
_MAVEN = re.compile(r"(?=.*\d)\w[\w.+-]*")


def version_key(order: str, version: str) -> Any:
    """What sorts `version` among others of its ecosystem, or None if it is not a version there."""
    return _version_key(order, version) if len(version) <= MAX_VERSION_BYTES else None


def same_version(order: str, one: str, other: str) -> bool:
    if one == other:
        return True
    first, second = version_key(order, one), version_key(order, other)
    return first is not None and second is not None and not (first < second or second < first)


@lru_cache(65_536)
def _version_key(order: str, version: str) -> Any:
    if order not in _ORDERS or not (version.isascii() and has_version(version)):
        return None
    try:
        return _ORDERS[order](version)
    except (ValueError, LookupError):
        return None


def _matched(pattern: re.Pattern[str], version: str) -> tuple[str, ...]:
    if not (found := pattern.fullmatch(version)):
        raise ValueError(version)
    return found.groups("")


def _semver(version: str) -> object:
    """Not univers's, which orders by build metadata (so by Go's +incompatible) and reads 1.2.3.4 as 1.2.3+4."""
    *numbers, prerelease = _matched(_SEMVER, version)
    return *(int(number or 0) for number in numbers), not prerelease, _identifiers(prerelease)


def _identifiers(dotted: str) -> tuple[tuple[int, int, str], ...]:
    return tuple((0, int(part), "") if part.isdigit() else (1, 0, part) for part in dotted.split(".") if dotted)


def _pub(version: str) -> object:
    """Unlike SemVer, Pub orders by the build, and puts a version that has one after the same without."""
    return _semver(version), _identifiers(version.partition("+")[2])


def _go(version: str) -> object:
    """Modules use semver, pseudo-versions included. The standard library's are spelled go1.21.5 or go1.22rc1."""
    if found := _GO_RELEASE.fullmatch(version):
        version = f"{found[1]}-{found[2]}.{found[3]}" if found[2] else found[1]
    return _semver(version)


def _apk(version: str) -> object:
    """Not univers's, which follows Gentoo and refuses Alpine's _git, _cvs, _svn, _hg and ~hash."""
    numbers, letter, after_letter, suffixes, revision = _matched(_APK, version)
    first, *rest = numbers.split(".")
    # After the first, a number with a leading zero sorts as text, and so below every number without one.
    parts = tuple((0, 0, part) if part.startswith("0") else (1, int(part), "") for part in rest)
    stages = [(_APK_SUFFIXES.index(name), int(count or -1)) for name, count in re.findall(r"_([a-z]+)(\d*)", suffixes)]
    return (
        int(first),
        parts,
        (letter, _identifiers(after_letter)),
        (*stages, (_APK_SUFFIXES.index(""), 0)),
        int(revision or 0),
    )


def _composer(version: str) -> object:
    """Not univers's, which reads these as semver, where 1.0.0-p1 comes before 1.0.0."""
    numbers, stage, counts, dev = _matched(_COMPOSER, version.lower())
    # 1.0-dev is before every stage of 1.0, and 1.0-beta2-dev is just before 1.0-beta2.
    rank = 0 if dev and not stage else _COMPOSER_STAGES[stage]
    return (
        (*map(int, numbers.split(".")), 0, 0, 0)[:4],
        rank,
        (*map(int, re.findall(r"\d+", counts)), -2 if dev else -1),
    )


def _by_univers(kind: Any, shape: str) -> Callable[[str], object]:
    """`shape` keeps out what univers would order although it is no version, such as ${project.version} or ^1.2."""
    pattern = re.compile(shape)

    def parse(version: str) -> object:
        _matched(pattern, version)
        return kind(version).value

    return parse


def _maven(version: str) -> object:
    """univers predates two of Maven's rules: 1.0.RC1 is 1.0-RC1, and 1.0.RELEASE is 1.0."""
    _matched(_MAVEN, version)
    hyphenated = re.sub(r"\.(?=[a-z]+(\d|$))", "-", version.lower())
    # Not MavenVersion, which drops a leading v. To Maven that is a qualifier, and sorts before any number.
    return maven.Version(re.sub(r"(?<![a-z])release(?![a-z])", "ga", hyphenated))  # type: ignore[no-untyped-call]


def _gem(version: str) -> object:
    """Lock files add the platform, which would be read as a pre-release."""
    return _plain_gem(_GEM_PLATFORM.sub("", version))


_plain_gem = _by_univers(univers.RubygemsVersion, r"v?\d\S*")
_rpm = _by_univers(univers.RpmVersion, r"(\d+:)?\w[\w.+~^-]*")
_ORDERS: dict[str, Callable[[str], object]] = {
    "semver": _semver,
    "pub": _pub,
    "go": _go,
    "apk": _apk,
    "composer": _composer,
    "pypi": _by_univers(univers.PypiVersion, r"\S+"),
    "maven": _maven,
    "gem": _gem,
    "nuget": _by_univers(univers.NugetVersion, r"v?\d+(\.\d+){0,3}(-[\w.-]+)?(\+[\w.-]+)?"),
    "deb": _by_univers(univers.DebianVersion, r"\d\S*"),
    "rpm": _rpm,
    RPM_WITHOUT_EPOCH: lambda version: _rpm(version.rpartition(":")[2]),
}
