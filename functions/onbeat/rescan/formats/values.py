"""What the readers return: hashable tuples of text and numbers, with "" for what a file does not say.

`json.dumps(value)` stores one, and `from_json` of its class restores it. Fields are stored by position, so a new field
goes last and has a default.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

SEVERITIES = ("unknown", "none", "low", "medium", "high", "critical")
VEX_STATUSES = ("not_affected", "fixed", "under_investigation", "affected")


class Package(NamedTuple):
    purl: str  # Canonical, and unique within an SBOM
    ecosystem: str  # OSV's name without a release, such as "Debian"; "pkg:generic" and the like where OSV has none
    name: str
    version: str  # With its epoch
    distro: str = ""
    release: str = ""  # As advisories scope it: "12" for Debian 12.4
    source: str = ""  # The source package, for a distribution's packages
    source_version: str = ""
    layer: str = ""

    def without_layer(self) -> "Package":
        """All that matching depends on, and so the key under which images can share a result."""
        return Package(*self[:8]) if self.layer else self

    @classmethod
    def from_json(cls, stored: Any) -> "Package":
        return cls(*stored)


# Several times quicker than the constructor. Every stored package has every field.
_package = partial(tuple.__new__, Package)


class Note(NamedTuple):
    """Something odd about a package, or about a VEX statement.

    `kind` is `duplicate`, or says why advisories cannot clear it: `no_purl`, `bad_purl`, `no_version`,
    `no_release`, `no_source` or `unknown_ecosystem`. A VEX document has kinds of its own.
    """

    kind: str
    subject: str  # Its purl, or else its name and version
    message: str


class Identity(NamedTuple):
    """What a VEX statement can call an artifact."""

    name: str
    digest: str = ""
    purl: str = ""
    reference: str = ""  # The SBOM's own name for it, such as "registry.example/shop/web:1.4"
    aliases: tuple[str, ...] = ()


class Sbom(NamedTuple):
    format: str  # Such as "CycloneDX 1.6"
    name: str
    digest: str
    purl: str
    distro: str
    release: str
    layers: tuple[str, ...]  # Sorted, because SBOMs do not keep the image's order
    packages: tuple[Package, ...]  # Sorted by purl
    edges: tuple[tuple[int, int], ...]  # (dependent, dependency), as positions in `packages`
    roots: tuple[int, ...]  # What the artifact itself depends on; empty if the SBOM has no graph
    notes: tuple[Note, ...]
    # What else CycloneDX VEX may call it: the SBOM's BOM-Link, and the subject's name with its version
    aliases: tuple[str, ...] = ()

    def identity(self, artifact: str, aliases: Iterable[str] = ()) -> Identity:
        return Identity(artifact, self.digest, self.purl, self.name, (*self.aliases, *aliases))

    @property
    def doubts(self) -> int:
        """How many of its notes keep it from being clean."""
        return sum(note.kind != "duplicate" for note in self.notes) + (not self.packages and not self.notes)

    @classmethod
    def from_json(cls, stored: Any) -> "Sbom":
        layers, packages, edges, roots, notes, *more = stored[6:]
        return cls._make(
            (
                *stored[:6],
                tuple(layers),
                tuple(map(_package, packages)),
                tuple(map(tuple, edges)),
                tuple(roots),
                tuple([Note(*note) for note in notes]),
                tuple(more[0]) if more else (),
            )
        )


class Rating(NamedTuple):
    severity: str = "unknown"  # One of SEVERITIES
    score: float | None = None  # The CVSS base score, if the severity came from a vector

    def rank(self) -> tuple[int, float]:
        return SEVERITIES.index(self.severity), -1.0 if self.score is None else self.score


class Range(NamedTuple):
    type: str  # SEMVER, ECOSYSTEM or GIT
    events: tuple[tuple[str, str], ...]  # (introduced | fixed | last_affected | limit, version), in any order


class Affected(NamedTuple):
    """What an advisory says of one package."""

    ecosystem: str
    name: str
    release: str  # "" for every release
    ranges: tuple[Range, ...]
    versions: tuple[str, ...]
    rating: Rating  # This entry's own, or else the advisory's
    symbols: tuple[str, ...] = ()  # The vulnerable functions, such as "net/http.Server.Serve"

    @classmethod
    def from_json(cls, stored: Any) -> "Affected":
        ecosystem, name, release, ranges, versions, rating, symbols = stored
        ranges = tuple(Range(kind, tuple(map(tuple, events))) for kind, events in ranges)
        return cls(ecosystem, name, release, ranges, tuple(versions), Rating(*rating), tuple(symbols))


class Advisory(NamedTuple):
    id: str
    modified: str  # Times are UTC and of one width, so they sort as text
    withdrawn: str
    summary: str
    aliases: tuple[str, ...]
    affected: tuple[Affected, ...]

    @classmethod
    def from_json(cls, stored: Any) -> "Advisory":
        return cls._make((*stored[:4], tuple(stored[4]), tuple(map(Affected.from_json, stored[5]))))


class Product(NamedTuple):
    identifiers: tuple[str, ...]  # Purls, names and digests, any of which names it
    subcomponents: tuple[str, ...] = ()  # Empty for the whole product


class Statement(NamedTuple):
    vulnerabilities: tuple[str, ...]  # Its name, then its aliases
    products: tuple[Product, ...]
    status: str  # One of VEX_STATUSES
    justification: str
    timestamp: str
    document: str  # The document's @id
    revision: int  # The document's version
    position: int  # In the document

    @classmethod
    def from_json(cls, stored: Any) -> "Statement":
        products = tuple(Product(tuple(names), tuple(parts)) for names, parts in stored[1])
        return cls._make((tuple(stored[0]), products, *stored[2:]))
