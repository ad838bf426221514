"""Builds the URL, headers and body of a `url` target's request. Each value is escaped for the place that it goes to."""

import base64
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, unquote, urlencode, urlsplit

from pydantic import JsonValue

from onbeat.model.errors import Invalid, TooLarge
from onbeat.model.request import Encoding, SecretRef, check_header_value
from onbeat.model.target import UrlTarget, payload_bytes
from onbeat.rules.templates import Field, Values, checked

USER_AGENT = "Onbeat"
# Most servers refuse a longer request line.
MAX_BUILT_URL_LENGTH = 8000
FORM = "application/x-www-form-urlencoded"
_MEDIA_TYPES: dict[Encoding, str] = {"json": "application/json", "form": FORM, "text": "text/plain; charset=utf-8"}
# What RFC 3986 allows in a path as it is, and the start of an escape.
_IN_PATH = "/:@!$&'()*+,;=%"
_PATH = "target.path"


def url_pattern(target: UrlTarget) -> str:
    """Returns the URL with a star for each value, which is what an allow-list can judge before a run.

    Raises `Invalid` if a template is malformed.
    """
    if target.path is None and not target.query:
        return target.url
    path = "".join(_escaped(part, _IN_PATH) if isinstance(part, str) else "*" for part in _path_parts(target))
    if _dot_segments(path):
        raise Invalid(_PATH, "must not have a segment . or ..")

    def value(place: str, written: str | SecretRef) -> str:
        parts = (None,) if isinstance(written, SecretRef) else checked(written, place)
        return "".join(_escaped(part) if isinstance(part, str) else "*" for part in parts)

    return _joined(target, path, value)


def url_of(target: UrlTarget, values: Values) -> str:
    """Returns the URL of one call. Raises `Invalid` if a value is missing, or cannot stand in its place."""
    if target.path is None and not target.query:
        return target.url
    segments: list[tuple[str, list[Field]]] = [("", [])]
    for part in _path_parts(target):
        text = _escaped(part, _IN_PATH) if isinstance(part, str) else _in_path(part, values)
        first, *more = text.split("/")
        segments[-1] = segments[-1][0] + first, segments[-1][1] + ([] if isinstance(part, str) else [part])
        segments += [(each, [] if isinstance(part, str) else [part]) for each in more]
    for text, fields in segments:
        # No escape hides these from a server: it reads %2E%2E as "..", and most read "//" as "/".
        if fields and unquote(text) in ("", ".", ".."):
            raise Invalid(_PATH, f"{fields[0].path} makes the segment {unquote(text)!r}, which would lead elsewhere")

    def value(place: str, written: str | SecretRef) -> str:
        return _escaped(
            values.secret(place, written.secret) if isinstance(written, SecretRef) else values.fill(written, place)
        )

    if len(url := _joined(target, "/".join(text for text, _ in segments), value)) > MAX_BUILT_URL_LENGTH:
        raise TooLarge("target.url", f"is over {MAX_BUILT_URL_LENGTH} characters once its path and query are filled in")
    return url


def _path_parts(target: UrlTarget) -> tuple[str | Field, ...]:
    parts = checked(target.path or "", _PATH)
    if any(isinstance(part, str) and {"?", "#"} & {*part} for part in parts):
        raise Invalid(_PATH, "must not hold ? or #; put parameters in query")
    return parts if not parts or (target.path or "").startswith("/") else ("/", *parts)


def _in_path(field: Field, values: Values) -> str:
    # The slashes and colons of `%Y/%m/%d` and `%H:%M` are the template's own, and no value's.
    return _escaped(values.text_of(field, _PATH), "/:" if field.format else "")


def _dot_segments(path: str) -> bool:
    return not {".", ".."}.isdisjoint(map(unquote, path.split("/")))


def _escaped(text: str, safe: str = "") -> str:
    return quote(text, safe=safe, errors="replace")


def _joined(target: UrlTarget, path: str, value: Callable[[str, str | SecretRef], str]) -> str:
    base = urlsplit(target.url)
    added = (f"{_escaped(name)}={value(f'target.query.{name}', each)}" for name, each in (target.query or {}).items())
    query = "&".join(filter(None, (_escaped(base.query, _IN_PATH + "?"), *added)))
    own = _escaped(base.path.removesuffix("/") if path else base.path, _IN_PATH)
    return base._replace(path=own + path, query=query, fragment="").geturl()


def text_in(values: Values, place: str, written: str | SecretRef) -> str:
    """Returns a field's text, or the value of the secret that it names."""
    return values.secret(place, written.secret) if isinstance(written, SecretRef) else written


def own_headers(target: UrlTarget, values: Values) -> dict[str, str]:
    """Returns the headers that the target names, and the one for basic authentication."""
    headers = {}
    for name, written in target.headers.items():
        headers[name] = text_in(values, place := f"target.headers.{name}", written)
        try:
            check_header_value(headers[name])
        except ValueError as error:
            raise Invalid(place, f"the secret {getattr(written, 'secret', '')} {error}") from None
    if target.auth and (basic := target.auth.basic):
        if ":" in (username := text_in(values, "target.auth.basic.username", basic.username)):
            raise Invalid("target.auth.basic.username", "must not hold a colon")
        headers["Authorization"] = basic_header(username, text_in(values, "target.auth.basic.password", basic.password))
    return headers


def basic_header(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode(errors="replace")).decode()


def encoding_of(target: UrlTarget, headers: Mapping[str, str]) -> Encoding:
    """Returns the target's `encoding`, or else the one that its Content-Type header asks for."""
    if target.encoding or not headers:
        return target.encoding or "json"
    said = next((value for name, value in headers.items() if name.lower() == "content-type"), "json")
    media_type = said.partition(";")[0].strip().lower()
    return "form" if media_type == FORM else "json" if "json" in media_type else "text"


def body_of(target: UrlTarget, headers: Mapping[str, str], payload: JsonValue) -> bytes | None:
    """Returns the body in UTF-8. Raises `Invalid` if the payload cannot be a form."""
    if target.method in ("GET", "HEAD"):
        return None
    encoding = encoding_of(target, headers)
    if encoding != "json" and isinstance(payload, str):
        return payload.encode(errors="replace")
    if encoding != "form":
        return payload_bytes(payload)
    if not isinstance(payload, dict):
        raise Invalid("target.input", "must be an object, or text that is already encoded, to be sent as a form")
    return urlencode(list(_form_fields(payload)), errors="replace").encode()


def _form_fields(payload: dict[str, JsonValue]) -> Iterator[tuple[str, str | bytes]]:
    for name, value in payload.items():
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                yield name, item if isinstance(item, str) else payload_bytes(item)


def with_usual_headers(target: UrlTarget, headers: Mapping[str, str], *, has_body: bool) -> dict[str, str]:
    """Returns the target's headers, after those that Onbeat sends unless the target replaces them."""
    usual = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
    if has_body:
        usual["Content-Type"] = _MEDIA_TYPES[target.encoding or "json"]
    replaced = {name.lower() for name in headers}
    return {name: value for name, value in usual.items() if name.lower() not in replaced} | dict(headers)
