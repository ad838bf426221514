"""Fetching a URL on a tenant's behalf."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from onbeat.model.document import validate
from onbeat.model.errors import Invalid
from onbeat.model.request import check_header_value
from onbeat.model.target import UrlTarget
from onbeat.rules.safety.allowlist import allows_private, check_allowed

MAX_FETCH_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Fetched:
    status: int
    # Names are in lower case.
    headers: Mapping[str, str]
    data: bytes


def check_url(url: str, allowed: Sequence[str], field: str) -> None:
    try:
        check_allowed(validate(UrlTarget, {"url": url}), allowed)
    except Invalid as error:
        raise Invalid(field, error.faults[0].message) from None


def fetch(url: str, allowed: Sequence[str], headers: Mapping[str, str], max_bytes: int, timeout: timedelta) -> Fetched:
    check_url(url, allowed, "url")
    for name, value in headers.items():
        try:
            check_header_value(value)
        except ValueError as error:
            raise Invalid(f"headers.{name}", str(error)) from None
    # Here, since most job processes never need an HTTP client.
    from onbeat.adapters.http.download import download

    return Fetched(*download(url, headers, max_bytes, timeout, allow_private=allows_private(url, allowed)))
