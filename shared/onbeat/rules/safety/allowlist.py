"""Whether a tenant's `allowed_targets` cover a target. In a glob, only `*` is special."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from onbeat.model.errors import Fault, Invalid
from onbeat.model.mail import SCHEME, is_mailto
from onbeat.model.request import SecretRef
from onbeat.model.target import DEFAULT_SHELL, Command, CommandTarget, JobTarget, Target, UrlTarget
from onbeat.rules.requests import url_pattern
from onbeat.rules.safety.addresses import address_in, plain_host, reach_of_host

EVERYTHING = "*"

_DEFAULT_PORTS = {"http": 80, "https": 443}
_SHELL_SYNTAX = re.compile(r"[^\w@%+=:,./ -]|\.\.", re.ASCII)
_URL_GLOB = re.compile(
    r"(?P<scheme>[A-Za-z*]+)://(?P<host>\[[^\]]+\]|[^:/?#]+)(?::(?P<port>[0-9*]+))?"
    r"(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?:#.*)?"
)


def check_allowed(target: Target, globs: Sequence[str]) -> None:
    """Raises `Invalid` unless the tenant may call the target. A host name is judged again when it is dialled."""
    if isinstance(target, UrlTarget):
        check_url(url_pattern(target), globs)
        if target.auth and target.auth.oauth2:
            check_url(target.auth.oauth2.token_url, globs, "target.auth.oauth2.token_url")
    elif isinstance(target, JobTarget) and not any(_matches(f"job:{target.job}", glob) for glob in globs):
        raise Invalid("target.job", f"job:{target.job} is not in this tenant's allowed_targets")
    elif isinstance(target, CommandTarget) and not any(_command_matches(target, glob) for glob in globs):
        raise Invalid("target.command", "is not in this tenant's allowed_targets")
    faults = [
        Fault(f"target.{field}", f"{arn} is not in this tenant's allowed_targets")
        for field, arn in target.arns.items()
        if not allows_arn(arn, globs)
    ]
    if faults:
        raise Invalid(*faults[0], more=faults[1:])


def allows_arn(arn: str, globs: Sequence[str]) -> bool:
    return any(_arn_matches(arn, glob) for glob in globs)


def allows_private(url: str, globs: Sequence[str]) -> bool:
    """Whether this URL may lead to an address that is not public."""
    return EVERYTHING in globs or any(_url_matches(url, glob) for glob in globs)


def check_url(url: str, globs: Sequence[str], field: str = "target.url") -> None:
    """Raises `Invalid` if the URL names an address that the tenant may not call."""
    host = urlsplit(url).hostname or ""
    reach = reach_of_host(host)
    if reach == "forbidden":
        raise Invalid(field, f"{host} is a link-local or metadata address, which allowed_targets cannot allow")
    if reach == "private" and not allows_private(url, globs):
        raise Invalid(field, f"{host} is private, and the URL is not in this tenant's allowed_targets")


def _command_matches(target: CommandTarget, glob: str) -> bool:
    """A narrower glob than `command:*` means that program alone, so nothing may be set that would run another."""
    if glob in (EVERYTHING, "command:*"):
        return True
    plain = not target.env and target.cwd is None and target.shell == DEFAULT_SHELL
    return plain and glob.startswith("command:") and _words_match(target.text, glob.removeprefix("command:"))


def _words_match(text: str, glob: str) -> bool:
    # A star stands only for plain words: the text has no shell syntax, and no `..`, but what the glob spells out.
    return _SHELL_SYNTAX.findall(text) == _SHELL_SYNTAX.findall(glob.replace("*", "")) and _matches(text, glob)


class HostRules(NamedTuple):
    """What an agent's host allows."""

    globs: Sequence[str] = ()
    # Commands in which a star is only a star.
    exact: Sequence[str] = ()
    # `NAME=GLOB`, or `NAME` for any value.
    variables: Sequence[str] = ()

    def refusal(self, command: Command) -> str | None:
        """Returns why the command, whose secrets are filled in, may not run. Returns None if it may."""
        globs = [glob.removeprefix("command:") for glob in self.globs]
        if EVERYTHING in globs:
            return None
        if command.text not in self.exact and not any(_words_match(command.text, glob) for glob in globs):
            return "it matches no --allow"
        for what, name, value in settings_of(command):
            if not any(
                rule == name or (rule.startswith(f"{name}=") and _matches(f"{name}={value}", rule))
                for rule in self.variables
            ):
                return f"it sets {what}, which matches no --allow-env {name}"
        return None


def settings_of(command: Command) -> Iterator[tuple[str, str, str | SecretRef]]:
    """Yields each field that could make a command run another program, with the variable that it counts as."""
    yield from ((f"env.{name}", name, value) for name, value in command.env.items())
    if command.shell != DEFAULT_SHELL:
        yield "shell", "SHELL", command.shell
    if command.cwd is not None:
        yield "cwd", "PWD", command.cwd


def _arn_matches(arn: str, glob: str) -> bool:
    # Part by part, as IAM does, or a function named like an account would meet a glob that pins the account.
    wanted = glob.split(":", 5)
    return all(map(_matches, arn.split(":", len(wanted) - 1), wanted))


def _url_matches(url: str, glob: str) -> bool:
    wanted = _URL_GLOB.fullmatch(glob)
    if wanted is None:
        return False
    parts = urlsplit(url)
    default_port = _DEFAULT_PORTS.get(parts.scheme)
    port = wanted["port"] or ("*" if wanted["host"].endswith("*") else str(default_port))
    return (
        _matches(parts.scheme, wanted["scheme"].lower())
        and _host_matches(plain_host(parts.hostname or ""), plain_host(wanted["host"]))
        and _matches(str(parts.port or default_port), port)
        and all(map(_matches, _readings(parts.path), _readings(wanted["path"] or "/*")))
        and (wanted["query"] is None or _matches(parts.query, wanted["query"]))
    )


def _host_matches(host: str, glob: str) -> bool:
    address = address_in(host)
    if address is not None:
        return address == address_in(glob) or _matches(str(address), glob)
    # `10.0.*` means addresses. Anyone can register 10.0.example.com and point it anywhere.
    of_addresses = re.fullmatch(r"[0-9.*]+", glob) and re.search(r"[0-9]", glob)
    return not of_addresses and _matches(host, glob)


def _readings(path: str) -> tuple[str, str]:
    """The path as a strict server reads it, and as a lax one does, for which `..%2f`, `..%5c` and `..;/` climb too."""
    strict = re.sub("%2e", ".", path, flags=re.IGNORECASE)
    lax = re.sub(r";[^/]*", "", unquote(unquote(strict)).replace("\\", "/"))
    return _without_dots(strict), _without_dots(re.sub("/+", "/", lax))


def _without_dots(path: str) -> str:
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def _matches(text: str, glob: str) -> bool:
    if "*" not in glob:
        return text == glob
    first, *middle, last = glob.split("*")
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text.endswith(last, position)


def check_recipients(addresses: Sequence[str], globs: Sequence[str]) -> None:
    """Raises `Invalid` unless each address matches `*`, or a glob such as `mailto:*@example.com` in any case."""
    own = [glob.lower() for glob in globs if glob == EVERYTHING or is_mailto(glob)]
    for url in (SCHEME + address.lower() for address in addresses):
        if not any(_matches(url, glob) for glob in own):
            raise Invalid("url", f"{url} is not in this tenant's allowed_targets")
