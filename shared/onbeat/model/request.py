"""The parts of an HTTP request that a `url` target spells out: its URL, headers, query and credentials."""

import json
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, WithJsonSchema, model_validator

from onbeat.model.aws_names import Region, RoleArn, SigningName
from onbeat.model.document import HIDDEN_TAG, Document, is_none
from onbeat.model.names import SecretName, upper_case

MAX_URL_LENGTH = 2048
MAX_HEADERS = 32
MAX_QUERY_PARAMETERS = 50
# Onbeat or the HTTP client sets these.
_RESERVED_HEADERS = re.compile(
    "host|content-length|transfer-encoding|connection|upgrade|expect|te|idempotency-key|traceparent|webhook-.*"
)


def _checked_url(url: str) -> str:
    if re.search(r"[\s\x00-\x1f\x7f\\]", url):
        raise ValueError("must not hold spaces, backslashes or control characters; percent-encode them")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise ValueError("has a host or port that cannot be read") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0:
        raise ValueError("must be an http:// or https:// URL with a host")
    if parts.username is not None:
        raise ValueError("must not hold a user name or password; send an Authorization header from a secret")
    # URL parsers disagree about stray brackets, and the allowlist must judge the host that the client will dial.
    if not re.fullmatch(r"(\[[^\[\]]+\]|[^\[\]:]+)(:[0-9]*)?", parts.netloc):
        raise ValueError("has a host or port that cannot be read")
    return url


def _checked_header_name(name: str) -> str:
    if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,128}", name):
        raise ValueError("is not a valid header name")
    if _RESERVED_HEADERS.fullmatch(name.lower()):
        raise ValueError("is set by Onbeat and cannot be replaced")
    return name


def check_header_value(value: str) -> str:
    if len(value) > 8192 or re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
        raise ValueError("must be at most 8192 characters, with no line breaks or control characters")
    return value


class SecretRef(Document):
    """Stands for the value of one of the tenant's secrets, read at each call."""

    secret: SecretName


TEXT_OR_SECRET = Discriminator(lambda value: HIDDEN_TAG + ("secret" if isinstance(value, dict | SecretRef) else "text"))
Url = Annotated[str, Field(max_length=MAX_URL_LENGTH), AfterValidator(_checked_url)]
HeaderName = Annotated[str, AfterValidator(_checked_header_name)]
HeaderValue = Annotated[
    Annotated[str, AfterValidator(check_header_value), Tag(HIDDEN_TAG + "text")]
    | Annotated[SecretRef, Tag(HIDDEN_TAG + "secret")],
    TEXT_OR_SECRET,
]
Method = Annotated[Literal["POST", "PUT", "PATCH", "GET", "HEAD", "DELETE"], BeforeValidator(upper_case)]
Encoding = Literal["json", "form", "text"]


def _as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


_Text = Annotated[
    str,
    Field(max_length=MAX_URL_LENGTH),
    BeforeValidator(_as_text),
    WithJsonSchema({"type": ["string", "number", "boolean"], "maxLength": MAX_URL_LENGTH}),
]
TextOrSecret = Annotated[
    Annotated[_Text, Tag(HIDDEN_TAG + "text")] | Annotated[SecretRef, Tag(HIDDEN_TAG + "secret")], TEXT_OR_SECRET
]
Query = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=128)], TextOrSecret], Field(max_length=MAX_QUERY_PARAMETERS)
]


def _checked_scope(scope: str) -> str:
    if not re.fullmatch(r"[!#-\[\]-~]{1,256}", scope):
        raise ValueError("must be one scope, of 1 to 256 ASCII characters with no space, quote or backslash")
    return scope


class OAuth2(Document):
    """The client credentials grant."""

    token_url: Url
    client_id: TextOrSecret
    client_secret: TextOrSecret
    scopes: tuple[Annotated[str, AfterValidator(_checked_scope)], ...] = Field((), max_length=50)
    audience: _Text | None = Field(
        None, description="Sent to the token URL, for providers that ask for it", exclude_if=is_none
    )
    client_auth: Literal["basic", "body"] = Field(
        "basic", description="Whether the id and secret go to the token URL in a header or in the form"
    )


class Basic(Document):
    username: TextOrSecret
    password: TextOrSecret


class SigV4(Document):
    """Signs the request as a role, which is assumed with the tenant's name as the external id."""

    role_arn: RoleArn
    service: SigningName
    region: Region


class Auth(Document):
    """Has exactly one of its fields."""

    oauth2: OAuth2 | None = Field(None, exclude_if=is_none)
    basic: Basic | None = Field(None, exclude_if=is_none)
    sigv4: SigV4 | None = Field(None, exclude_if=is_none)

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if sum(way is not None for way in (self.oauth2, self.basic, self.sigv4)) != 1:
            raise ValueError("must have exactly one of oauth2, basic and sigv4")
        return self

    @property
    def values(self) -> dict[str, str | SecretRef]:
        """Those that may name a secret, by the path of the field."""
        if self.oauth2:
            return {"oauth2.client_id": self.oauth2.client_id, "oauth2.client_secret": self.oauth2.client_secret}
        return {"basic.username": self.basic.username, "basic.password": self.basic.password} if self.basic else {}
