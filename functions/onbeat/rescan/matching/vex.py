"""Which VEX statement holds for a finding."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from onbeat.rescan.formats.purls import package_of, parse_purl, qualifiers_of
from onbeat.rescan.formats.values import VEX_STATUSES, Identity, Package, Product, Statement
from onbeat.rescan.matching.selection import purl_selects

_IS_DIGEST = re.compile(r"sha\d+:[0-9a-f]+").fullmatch
_DOCKER_HUB = re.compile(r"^((index\.|registry-1\.)?docker\.io/)?(library/)?")


class _Image(NamedTuple):
    repository: str
    tag: str
    digest: str
    anywhere: bool = False  # `repository` is only the last part of a path, in any registry


def vex_status(statements: Iterable[Statement], artifact: Identity, package: Package, ids: Iterable[str]) -> str:
    """The status in `vex_statement`, or "" if there is none."""
    statement = vex_statement(statements, artifact, package, ids)
    return statement.status if statement else ""


def vex_statement(
    statements: Iterable[Statement], artifact: Identity, package: Package, ids: Iterable[str]
) -> Statement | None:
    """The latest statement about any of `ids` that names this artifact or package, in whatever order they come."""
    wanted = {name.upper() for name in ids}
    apt = [
        statement
        for statement in statements
        if any(name.upper() in wanted for name in statement.vulnerabilities)
        and any(_applies(product, artifact, package) for product in statement.products)
    ]
    # Within a document, the later version and line win a tie of time. Between documents, the more cautious status does.
    apt.sort(key=lambda each: (each.timestamp, each.revision, each.position, _caution(each)))
    last_words = {statement.document: statement for statement in apt}
    return max(last_words.values(), key=lambda each: (each.timestamp, _caution(each)), default=None)


def _caution(statement: Statement) -> tuple[int, Statement]:
    return VEX_STATUSES.index(statement.status), statement


def _applies(product: Product, artifact: Identity, package: Package) -> bool:
    if product.subcomponents and not any(purl_selects(part, package) for part in product.subcomponents):
        return False
    # A product that is pinned to a digest is that build alone, whatever else it is called.
    pinned = [name for name in product.identifiers if (image := _image(name)) and image.digest]
    return any(_names(name, artifact) or purl_selects(name, package) for name in pinned or product.identifiers)


def _names(name: str, artifact: Identity) -> bool:
    if name == artifact.name or name in artifact.aliases:
        return True
    wanted = _image(name)
    if wanted is None:
        root = package_of(artifact.purl)
        return root is not None and purl_selects(name, root)
    held = [image for each in (artifact.name, artifact.reference, artifact.purl) if each and (image := _image(each))]
    if wanted.digest:
        return wanted.digest in (artifact.digest, *(image.digest for image in held))
    return any(
        wanted.repository == (image.repository.rpartition("/")[2] if wanted.anywhere else image.repository)
        and wanted.tag in ("", image.tag)
        for image in held
    )


@lru_cache(8192)
def _image(name: str) -> _Image | None:
    """The image that a purl, a reference or a digest names; None for the purl of anything else."""
    if _IS_DIGEST(name):
        return _Image("", "", name)
    if not name.startswith("pkg:"):
        rest, _, digest = name.partition("@")
        repository, tag = rest.rsplit(":", 1) if ":" in rest.rpartition("/")[2] else (rest, "")
        if digest and not _IS_DIGEST(digest):
            return _Image(name, "", "")
        return _Image(_DOCKER_HUB.sub("", repository), tag, digest)
    purl = parse_purl(name)
    if purl is None or purl.type not in ("oci", "docker"):
        return None
    qualifiers, version = qualifiers_of(purl), purl.version or ""
    path = "/".join(filter(None, (purl.namespace, purl.name)))
    registry = qualifiers.get("repository_url", "").rpartition("://")[2].strip("/")
    # Some tools end repository_url with the image's name, and some stop before it.
    repository = registry if f"/{registry}".endswith(f"/{path}") else f"{registry}/{path}".lstrip("/")
    digest = version.lower() if _IS_DIGEST(version.lower()) else ""
    tag = qualifiers.get("tag", "" if digest else version)
    return _Image(_DOCKER_HUB.sub("", repository), tag, digest, purl.type == "oci" and "/" not in repository)
