"""OpenVEX 0.2, and the older form in which vulnerabilities and products are plain text."""

from collections.abc import Callable
from typing import Any

from onbeat.rescan.formats import fields
from onbeat.rescan.formats.fields import MAX_TEXT_LENGTH, Object, child, identifier, label, text, timestamp
from onbeat.rescan.formats.purls import MAX_PURL_BYTES, parse_purl
from onbeat.rescan.formats.values import VEX_STATUSES, Note, Product, Statement
from onbeat.sdk import Invalid, TooLarge

MAX_NAMES = 1_000_000


def read_openvex(document: Object, on_note: Callable[[Note], object]) -> list[Statement]:
    issued = timestamp(document, "timestamp", "") or timestamp(document, "last_updated", "")
    name, revision = label(text(document, "@id", "")), revision_of(document)
    statements: list[Statement] = []
    room = MAX_NAMES
    for position, (written, at) in enumerate(fields.children(document, "statements", "")):
        status = text(written, "status", at)
        if status not in VEX_STATUSES:
            raise Invalid(f"{at}.status", f"must be one of {', '.join(VEX_STATUSES)}")
        moment = timestamp(written, "last_updated", at) or timestamp(written, "timestamp", at) or issued
        if not moment:
            raise Invalid(f"{at}.timestamp", "is required, here or on the document, because the latest statement wins")
        reason = label(text(written, "justification", at) or text(written, "impact_statement", at))
        products, room = _products(written, at, room)
        ids = _vulnerabilities(written, at)
        if status == "not_affected" and not reason:
            lack = "is not_affected with neither a justification nor an impact_statement, which OpenVEX requires"
            on_note(Note("no_justification", f"{at} ({ids[0]})", f"{lack}; it is applied all the same"))
        statements.append(Statement(ids, products, status, reason, moment, name, revision, position))
    return statements


def revision_of(document: Object) -> int:
    # The older form has it as text.
    version = document.get("version")
    written = str(version or 1).removesuffix(".0") if isinstance(version, str | int | float) else ""
    return int(written) if written.isdecimal() and len(written) < 16 else 1


def _vulnerabilities(statement: Object, at: str) -> tuple[str, ...]:
    here = f"{at}.vulnerability"
    if isinstance(statement.get("vulnerability"), str):
        return (identifier(text(statement, "vulnerability", at), here),)
    written = child(statement, "vulnerability", at)
    name = identifier(text(written, "name", here) or text(written, "@id", here).rpartition("/")[2], f"{here}.name")
    aliases = [identifier(alias, f"{here}.aliases") for alias in fields.texts(written, "aliases", here)]
    return tuple(dict.fromkeys([name, *aliases]))


def _products(statement: Object, at: str, room: int) -> tuple[tuple[Product, ...], int]:
    """Also returns what is left of `room`: the older form's subcomponents are repeated for each product."""
    shared = _subcomponents(statement, at)
    products = []
    for index, written in enumerate(fields.items(statement, "products", at)):
        here = f"{at}.products[{index}]"
        own = _subcomponents(written, here) if isinstance(written, dict) else ()
        products.append(product := Product(_identifiers(written, here), own or shared))
        if (room := room - len(product.identifiers) - len(product.subcomponents)) < 0:
            raise TooLarge("body", f"names more than {MAX_NAMES} products and subcomponents")
    if not products:
        raise Invalid(f"{at}.products", "is required, because a statement applies only to the products that it names")
    return tuple(products), room


def _subcomponents(holder: Object, at: str) -> tuple[str, ...]:
    listed = enumerate(fields.items(holder, "subcomponents", at))
    return tuple(name for index, each in listed for name in _identifiers(each, f"{at}.subcomponents[{index}]"))


def _identifiers(component: Any, at: str) -> tuple[str, ...]:
    if isinstance(component, str):
        names = [component[:MAX_TEXT_LENGTH].strip()]
    elif isinstance(component, dict):
        known, hashes = child(component, "identifiers", at), child(component, "hashes", at)
        names = [text(component, "@id", at)]
        names += [text(known, kind, f"{at}.identifiers") for kind in ("purl", "cpe23", "cpe22")]
        for kind in hashes:
            if isinstance(digest := hashes[kind], str):
                algorithm = kind[:MAX_TEXT_LENGTH].replace("-", "")
                names.append(f"{algorithm}:{digest[-MAX_TEXT_LENGTH:].rpartition(':')[2]}".lower())
    else:
        raise Invalid(at, "must be an object or text")
    if not any(names):
        raise Invalid(at, "needs an @id, identifiers or hashes")
    for name in filter(None, names):
        if identifier(name, at, MAX_PURL_BYTES).startswith("pkg:") and parse_purl(name) is None:
            raise Invalid(at, f"has a malformed purl: {name[:200]!r}")
    return tuple(dict.fromkeys(filter(None, names)))
