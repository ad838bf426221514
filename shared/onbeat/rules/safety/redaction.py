"""Keeps the values of secret-looking params and headers out of logs, events and replies."""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

from onbeat.model.target import SECRET_MARK

REDACTED = "[redacted]"
# Shorter values turn up in ordinary text by chance, and are not searched for.
SHORTEST_SCRUBBED = 4
SHORTEST_SCRUBBED_LINE = 8

# Matched against a name's words joined by "_", so `apiKey` and `X-Api-Key` look secret and `max_tokens` does not.
_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|cookie|connection_?string"
    r"|(api|access|private|signing|license|encryption|ssh)_?key"
    r"|token(_|$)|(^|_)(auth|pass|pwd|jwt|bearer|signature|sig|dsn)(_|$)|(^x|_subscription|_functions)_.*key$"
)
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_QUERY_PAIR = re.compile(r"(?<=[?&])([^=&#?]{1,128})=([^&#]+)")
_URL_PASSWORD = re.compile(r"^([A-Za-z][A-Za-z0-9+.:-]{0,30}://[^/:]*:)([^/]+)(?=@)")
# A connection string, as libpq, ODBC, JDBC and Azure write one: `host=db password=x`, or `Server=db;Password=x y`.
_SETTINGS = re.compile(r"\w{1,64} ?=|[\w ]{1,64}=[^;]{0,512};|[\w+.:-]{1,31}://[^\s;]{0,512};")
_SETTING = re.compile(
    r"""(?:^|(?P<semicolon>;) ?| )(?P<name>[\w-]{1,64}) ?= ?"""
    r"""(?P<value>'(?:\\.|[^'\\]){0,1024}'|"[^"]{0,1024}"|\{[^}]{0,1024}\}|(?(semicolon)[^;]+|[^;\s]+))"""
)
# A command can start as a connection string does. These stand for a secret, and are not one.
_SHELL_EXPANSION = re.compile(r"""^"?(`|\$[({]|\$[A-Z_][A-Z0-9_]*"?$)""")
_SECRET_IN_QUERY = ("key", "code")
_SWITCHES = ("true", "false", "none", "yes", "no", "on", "off")

T = TypeVar("T")


def looks_secret(name: str) -> bool:
    return _looks_secret(name[:256])


@lru_cache(maxsize=4096)
def _looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(_WORD_BREAK.sub("_", name).lower()))


def redact(value: T) -> T:
    """JSON with every secret-looking value replaced, those within URLs and connection strings included."""
    return cast(T, _redact(value, []))


def secrets_in(value: object) -> list[str]:
    """The texts that `redact` would take out."""
    found: list[str] = []
    _redact(value, found)
    return found


def _redact(value: Any, found: list[str]) -> Any:
    if isinstance(value, list):
        return [_redact(inner, found) for inner in value]
    if isinstance(value, str):
        text = _redact_url(value, found) if "://" in value[:40] else value
        return _redact_settings(text, found) if "=" in text and _SETTINGS.match(text) else text
    if not isinstance(value, dict) or _names_secret(value):
        return value
    shown = {}
    pair = hidden_by_name(value)
    for name, inner in value.items():
        if (looks_secret(name) or name in pair) and not isinstance(inner, bool | None) and not _names_secret(inner):
            found.extend(_texts(inner))
            shown[name] = REDACTED
        else:
            shown[name] = _redact(inner, found)
    return shown


def hidden_by_name(value: dict[str, Any]) -> tuple[str, ...]:
    """The fields that are secret because of the object's name, as in `{"name": "DB_PASSWORD", "value": "..."}`."""
    named = value.get("name", value.get("Name"))
    return ("value", "Value") if isinstance(named, str) and looks_secret(named) else ()


def _names_secret(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get(SECRET_MARK), str)


def _redact_url(url: str, found: list[str]) -> str:
    def hide(opening: str, secret: str) -> str:
        found.extend({secret, unquote(secret)})
        return opening + REDACTED

    url = _URL_PASSWORD.sub(lambda match: hide(match[1], match[2]), url)
    return _QUERY_PAIR.sub(
        lambda pair: hide(f"{pair[1]}=", pair[2]) if looks_secret(pair[1]) or pair[1] in _SECRET_IN_QUERY else pair[0],
        url,
    )


def _redact_settings(text: str, found: list[str]) -> str:
    def hide(setting: re.Match[str]) -> str:
        name, value = setting["name"], setting["value"]
        if not (looks_secret(name) or name.lower() == "accountkey"):
            # After a semicolon a value runs to the next, and in a command it may hold more settings.
            more = setting["semicolon"] and " " in value and "=" in value
            return setting[0].removesuffix(value) + _redact_settings(value, found) if more else setting[0]
        if _SHELL_EXPANSION.match(value) or value.lower() in _SWITCHES:
            return setting[0]
        found.append(value[1:-1] if value[0] + value[-1] in ("''", '""', "{}") else value)
        return setting[0].removesuffix(value) + REDACTED

    return _SETTING.sub(hide, text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif not isinstance(value, bool | None):
        yield str(value)


def redact_task(document: dict[str, Any]) -> dict[str, Any]:
    """A task's document as it may be shown. Only the parts that are sent to the target can hold a secret."""
    shown = {**document, "params": redact(document["params"])} if "params" in document else dict(document)
    if isinstance(target := document.get("target"), dict):
        shown["target"] = redact(target)
        # A header or variable that names a secret holds only its name.
        for part in ("headers", "env", "query"):
            for name, value in target[part].items() if isinstance(target.get(part), dict) else ():
                if isinstance(value, dict):
                    shown["target"][part][name] = value
                elif part == "query" and name in _SECRET_IN_QUERY:
                    shown["target"][part][name] = REDACTED
        if isinstance(auth := target.get("auth"), dict) and all(isinstance(way, dict) for way in auth.values()):
            shown["target"]["auth"] = {way: _redact_auth(fields) for way, fields in auth.items()}
    return shown


def _redact_auth(fields: dict[str, Any]) -> dict[str, Any]:
    hidden = {name: REDACTED for name in ("password", "client_secret") if isinstance(fields.get(name), str)}
    return {name: redact(value) if isinstance(value, str) else value for name, value in fields.items()} | hidden


def scrub(value: T, secrets: Collection[str]) -> T:
    """Text or JSON from a target, less any of `secrets` that the target echoed."""
    forms = {form for secret in secrets for form in _forms(secret)}
    if not forms:
        return value
    # In one pass, longest first, so that no secret is found within another or within what replaced one.
    return cast(T, _scrub(value, re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))))


def _forms(secret: str) -> Iterator[str]:
    """As sent, and as JSON and URLs escape it; each with and without a scheme such as `Bearer`."""
    scheme, _, credential = secret.partition(" ")
    for text in (secret, credential) if scheme.lower() in ("bearer", "basic", "token") else (secret,):
        if len(text) >= SHORTEST_SCRUBBED:
            data = text.encode(errors="replace")
            yield from (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
            yield from (quote(data, safe=""), quote_plus(data))
    # Output is logged a line at a time, so a private key would never be seen whole.
    if len(lines := secret.splitlines()) > 1:
        yield from (line.strip() for line in lines if len(line.strip()) >= SHORTEST_SCRUBBED_LINE)


def _scrub(value: Any, forms: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return forms.sub(REDACTED, value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return REDACTED if forms.fullmatch(str(value)) else value
    if isinstance(value, list):
        return [_scrub(inner, forms) for inner in value]
    if isinstance(value, dict):
        return {_scrub(name, forms): _scrub(inner, forms) for name, inner in value.items()}
    return value
