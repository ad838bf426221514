"""Email addresses, and `mailto:` URLs that hold some."""

import re
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator

SCHEME = "mailto:"
MAX_RECIPIENTS = 10
_ATOM = r"[A-Za-z0-9#$&'*+/=^_`{|}~-]+"
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
# No quoted names, and no % or !, with which an address that is allowed could be relayed to one that is not.
_ADDRESS = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})*")


def checked_address(address: str) -> str:
    if len(address) > 254 or not _ADDRESS.fullmatch(address):
        raise ValueError(f"{address[:100]!r} is not a plain email address in ASCII, such as oncall@example.com")
    return address


Address = Annotated[str, AfterValidator(checked_address)]


def is_mailto(url: str) -> bool:
    return url[: len(SCHEME)].lower() == SCHEME


def recipients_of(url: str) -> tuple[str, ...]:
    """Returns the addresses of a `mailto:` URL. Raises `ValueError` if it has anything else."""
    if "?" in url:
        raise ValueError("must hold only addresses, with commas between them; Onbeat writes the subject and the body")
    addresses = url[len(SCHEME) :].split(",")
    if len(addresses) > MAX_RECIPIENTS:
        raise ValueError(f"may have at most {MAX_RECIPIENTS} addresses")
    return tuple(dict.fromkeys(checked_address(unquote(each).strip()) for each in addresses))
