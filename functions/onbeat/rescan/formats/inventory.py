"""Gathers what either SBOM format lists into one `Sbom`: merges repeats, notes oddities and builds the graph."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from onbeat.rescan.formats.ecosystems import BY_DISTRO, BY_NAME, ecosystem_named, normal_release
from onbeat.rescan.formats.fields import label
from onbeat.rescan.formats.purls import Hints, has_version, package_of, parse_purl
from onbeat.rescan.formats.values import Note, Package, Sbom
from onbeat.sdk import Invalid, TooLarge

MAX_PACKAGES = 100_000
MAX_EDGES = 1_000_000
# Among this many of a distribution's packages, some are built from a source of another name.
_ALWAYS_SPLIT = 5
_MAX_CACHED_LENGTH = 1000
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


class Listing(NamedTuple):
    """One package as the file lists it."""

    ref: str
    purl: str
    name: str
    version: str
    source: str
    source_version: str
    layer: str


class Inventory:
    def __init__(self, format: str) -> None:
        self.layers: set[str] = set()
        self.root_refs: set[str] = set()
        self.aliases: list[str] = []
        # Whether the generator lists source packages as packages of their own.
        self.lists_sources = False
        self._format = format
        self._name = self._digest = self._purl = ""
        self._os = ("", "")
        self._listings: list[Listing] = []
        self._needs: defaultdict[str, set[str]] = defaultdict(set)

    def describe(self, name: str, purl: str, digests: Iterable[str]) -> None:
        """Names the artifact. `digests` are texts that may hold its digest, the most telling first."""
        parsed = parse_purl(purl)
        self._name, self._purl = label(name, 512), parsed.to_string() if parsed else ""
        places = (parsed.version or "" if parsed else "", *digests, name)
        self._digest = next((found[0] for place in places if (found := DIGEST.search(place.lower()))), "")

    def runs_on(self, name: str, version: str) -> None:
        if not self._os[0]:
            self._os = label(name, 64).lower(), label(version, 64)

    @property
    def is_empty(self) -> bool:
        return not self._listings

    def add(self, listing: Listing) -> None:
        if len(self._listings) >= MAX_PACKAGES:
            raise TooLarge("body", f"lists more than {MAX_PACKAGES} packages")
        self._listings.append(listing)

    def link(self, dependent: str, dependencies: Collection[str]) -> None:
        if dependencies:
            self._needs[dependent].update(dependencies)

    def finish(self) -> Sbom:
        if self.is_empty:
            raise Invalid(
                "body", f"is {self._format} that lists no package but its own subject, so nothing could be judged"
            )
        packages, purl_of, notes = self._packages()
        notes.update(self._missing_sources(packages))
        position = {package.purl: index for index, package in enumerate(packages)}
        edges, roots = self._graph({ref: position[purl] for ref, purl in purl_of.items()})
        layers = {label(layer) for layer in self.layers}.union(package.layer for package in packages) - {""}
        return Sbom(
            self._format,
            self._name,
            self._digest,
            self._purl,
            *self._system(packages),
            tuple(sorted(layers)),
            packages,
            edges,
            roots,
            tuple(sorted(notes)),
            tuple(map(label, self.aliases)),
        )

    def _packages(self) -> tuple[tuple[Package, ...], dict[str, str], set[Note]]:
        found: dict[str, Package] = {}
        purl_of: dict[str, str] = {}
        notes: set[Note] = set()
        for ref, purl, name, version, source, source_version, layer in self._listings:
            # The cache's size is bounded only if its keys are.
            fits = len(purl) + len(name) + len(version) + len(source) + len(source_version) < _MAX_CACHED_LENGTH
            package, note = (_read_cached if fits else _read)(purl, name, version, source, source_version, self._os)
            if package is None:
                notes.add(_unnamed(purl, name, version))
                continue
            if layer:
                package = Package(*package[:8], layer if layer.isprintable() and len(layer) < 300 else label(layer))
            if package.purl in found:
                notes.add(Note("duplicate", package.purl, "is listed more than once, and counted once"))
                package = min(package, found[package.purl], key=_fullest_first)
            elif note:
                notes.add(note)
            found[package.purl] = package
            if ref:
                purl_of[ref] = package.purl
        return tuple([found[purl] for purl in sorted(found)]), purl_of, notes

    def _missing_sources(self, packages: tuple[Package, ...]) -> Iterator[Note]:
        """Generators leave out a source that has the package's own name, so only a whole file can show the lack."""
        # Docker Scout lists sources too.
        if self.lists_sources or any(each.source or "os_name=" in each.purl for each in self._listings):
            return
        for name, count in Counter(package.ecosystem for package in packages if package.distro).items():
            named = (each.source != each.name for each in packages if each.ecosystem == name)
            if count >= _ALWAYS_SPLIT and ecosystem_named(name).by_source and not any(named):
                lack = f"none of its {count} packages names its source package, which advisories go by"
                yield Note("no_source", name, f"{lack}; make the SBOM with syft, Trivy, osv-scalibr or cdxgen")

    def _system(self, packages: tuple[Package, ...]) -> tuple[str, str]:
        name, version = self._os
        if known := BY_DISTRO.get(name):
            return known.distros[0], normal_release(known, f"{name} {version}")
        if name:
            return name, version
        systems = Counter((package.distro, package.release) for package in packages if package.distro)
        return systems.most_common(1)[0][0] if systems else ("", "")

    def _graph(self, position: dict[str, int]) -> tuple[tuple[tuple[int, int], ...], tuple[int, ...]]:
        budget = MAX_EDGES

        def reached_from(start: str) -> set[int]:
            # Lock files, the operating system and packages without a purl are not nodes: edges pass through them.
            nonlocal budget
            reached, seen, waiting = set(), {start}, [start]
            while waiting:
                needs = self._needs.get(waiting.pop(), ())
                if (budget := budget - len(needs)) < 0:
                    raise TooLarge("body", f"has more than {MAX_EDGES} dependency edges")
                for ref in needs:
                    if ref in position:
                        reached.add(position[ref])
                    elif ref not in seen:
                        seen.add(ref)
                        waiting.append(ref)
            return reached

        edges = {(position[ref], end) for ref in self._needs if ref in position for end in reached_from(ref)}
        edges = {(start, end) for start, end in edges if start != end}
        roots = {end for ref in self.root_refs for end in ({position[ref]} if ref in position else reached_from(ref))}
        if not roots:
            roots = {start for start, _ in edges} - {end for _, end in edges}
        return tuple(sorted(edges)), tuple(sorted(roots))


def _read(
    purl: str, name: str, version: str, source: str, source_version: str, os: tuple[str, str]
) -> tuple[Package | None, Note | None]:
    package = package_of(purl, Hints(name, version, source, source_version, *os)) if purl else None
    return package, package and _oddity(package)


# Images share most of their packages.
_read_cached = lru_cache(32_768)(_read)


def _fullest_first(package: Package) -> tuple[bool, int, Package]:
    return package.source == package.name, package.count(""), package


def _unnamed(purl: str, name: str, version: str) -> Note:
    subject = label(f"{name} {version}".strip()) or "(unnamed)"
    if purl:
        return Note("bad_purl", subject, f"has a purl that is malformed or too long: {purl[:200]!r}")
    return Note("no_purl", subject, "has no purl, so no advisory can be matched to it")


def _oddity(package: Package) -> Note | None:
    ecosystem = BY_NAME.get(package.ecosystem.lower())
    if not has_version(package.version):
        return Note("no_version", package.purl, "has no version that can be compared")
    if ecosystem is None:
        return Note("unknown_ecosystem", package.purl, "is matched only by advisories that give its purl")
    if ecosystem.release_parts and not package.release:
        return Note("no_release", package.purl, f"does not say which release of {ecosystem.name} it is from")
    return None
