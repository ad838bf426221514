"""Whether a version lies in an OSV range."""

from functools import lru_cache
from typing import Any, NamedTuple

from onbeat.rescan.formats.values import Range
from onbeat.rescan.matching.versions import version_key


class CannotTell(Exception):
    """Its text says why."""


class _Event(NamedTuple):
    key: Any
    kind: str


def contains(span: Range, order: str, version: str) -> bool:
    """Raises `CannotTell`. `order` is the ecosystem's own."""
    if span.type == "GIT":
        raise CannotTell("the advisory gives only Git commits")
    if set(span.events) - {("limit", "*")} == {("introduced", "0")}:
        return True
    if span.type == "SEMVER" and order not in ("go", "pub", "deb", "apk") and not order.startswith("rpm"):
        try:
            return _contains(span, "semver", version)
        except CannotTell:
            # Feeds also put this label on versions that only their ecosystem can read, such as 2.0rc1.
            if not order:
                raise
    if not order:
        raise CannotTell("the order of this ecosystem's versions is not known")
    return _contains(span, order, version)


def _contains(span: Range, order: str, version: str) -> bool:
    key = version_key(order, version)
    if key is None:
        raise CannotTell(unreadable(version))
    inside, steps, limits = _steps(span, order)
    if limits and not any(key < limit for limit in limits):
        return False
    for step, kinds in steps:
        if key < step:
            break
        # At one version, an end and a start leave things as they were: they join two spans, or make an empty one.
        ends = "fixed" in kinds or ("last_affected" in kinds and step < key)
        if "introduced" not in kinds:
            inside = inside and not ends
        elif not ends:
            inside = True
    return inside


def unreadable(version: str) -> str:
    return f"the version {version!r} cannot be compared" if version else "the package has no version"


@lru_cache(16_384)
def _steps(span: Range, order: str) -> tuple[bool, list[tuple[Any, set[str]]], list[Any]]:
    """Whether the range starts before every version; its events, sorted and grouped by version; and its limits."""
    if not any(kind == "introduced" for kind, _ in span.events):
        raise CannotTell("a range of the advisory has no introduced event")
    events = []
    for kind, version in span.events:
        if (kind, version) not in (("introduced", "0"), ("limit", "*")):
            if (key := version_key(order, version)) is None:
                raise CannotTell(f"the advisory's version {version!r} cannot be compared")
            events.append(_Event(key, kind))
    steps: list[tuple[Any, set[str]]] = []
    for key, kind in sorted((event for event in events if event.kind != "limit"), key=lambda event: event.key):
        if not steps or steps[-1][0] < key:
            steps.append((key, set()))
        steps[-1][1].add(kind)
    limits = [] if ("limit", "*") in span.events else [event.key for event in events if event.kind == "limit"]
    return ("introduced", "0") in span.events, steps, limits
