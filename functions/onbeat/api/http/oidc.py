"""Sign-in with the tokens of an OpenID Connect provider, such as a Cognito user pool."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

import jwt
import urllib3
from pydantic import AfterValidator, Field

from onbeat.adapters.http.plain import client_for, is_loopback
from onbeat.api.http.auth import SignIn
from onbeat.engine.core.actors import USER_PREFIX
from onbeat.model.access import ROLES, Actor
from onbeat.model.document import Document
from onbeat.model.errors import Forbidden, Unauthenticated, Unavailable
from onbeat.model.json import clip
from onbeat.model.names import TENANT_PATTERN

# With a symmetric algorithm, the provider's public key would do for signing.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
MAX_TOKEN_LENGTH = 16_384
MAX_DOCUMENT_BYTES = 262_144
CLOCK_SKEW_SECONDS = 30
FETCH_TIMEOUT_SECONDS = 5
# Anyone can send a token with an unknown key id, so the provider is asked at most this often.
REFETCH_SECONDS = 10
# A key that the provider has withdrawn stops working after the first; while the provider is down, after the second.
FRESH_SECONDS = 600
USABLE_SECONDS = 86_400

NAME_CLAIMS = ("name", "email", "preferred_username", "cognito:username", "username")
MAX_NAME_BYTES = 200
_GROUP = re.compile(f"onbeat:({TENANT_PATTERN}):({'|'.join(ROLES)})")
_SUBJECT = re.compile(r"[ -~]{1,255}")


def _secure(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or parts.scheme not in (("https", "http") if is_loopback(parts.hostname) else ("https",)):
        raise ValueError("must be an https URL; http is for loopback only")
    return url


_Text = Annotated[str, Field(min_length=1, max_length=512)]


class OidcSettings(Document):
    issuer: Annotated[_Text, AfterValidator(_secure)] = Field(description="Exactly as in the tokens' iss claim")
    audience: _Text = Field(description="The tokens' aud claim. For Cognito, the app client's id")
    client_id: _Text | None = Field(None, description="The client that a browser signs in as. By default, the audience")
    groups_claim: _Text = Field("cognito:groups", description="Lists groups named onbeat:<tenant>:<role>")
    scopes: tuple[_Text, ...] = Field(("openid",), description="What a browser asks for")


@dataclass(frozen=True)
class _Provider:
    """What the provider last said of itself."""

    fetched_at: float
    authorization_endpoint: str | None
    token_endpoint: str | None
    end_session_endpoint: str | None
    keys: list[dict[str, Any]]

    def key(self, identity: object) -> dict[str, Any] | None:
        # A token may leave the id out if the provider has only one key.
        found = [key for key in self.keys if identity in (None, key.get("kid"))]
        return found[0] if found and (identity is not None or len(found) == 1) else None


class OidcVerifier:
    """It may be called from many threads. The provider is not asked for anything until a request needs it."""

    def __init__(self, settings: OidcSettings, *, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._monotonic = settings, monotonic
        self._fetching = threading.Lock()
        self._provider: _Provider | None = None
        self._failure: str | None = None
        self._next_fetch = monotonic()

    def __call__(self, token: str) -> list[Actor]:
        claims = self._claims(token)
        groups = claims.get(self._settings.groups_claim)
        named = (_GROUP.fullmatch(str(group)) for group in (groups if isinstance(groups, list) else [groups]))
        # In rising order, so that the highest role in each tenant is the one that stays.
        ranked = sorted((group[1], ROLES.index(group[2])) for group in named if group)
        if not ranked:
            raise Forbidden(f"The token's {self._settings.groups_claim} has no group named onbeat:<tenant>:<role>")
        names = (
            clip(text.strip(), MAX_NAME_BYTES) for claim in NAME_CLAIMS if isinstance(text := claims.get(claim), str)
        )
        identity, name = (
            USER_PREFIX + claims["sub"],
            next((each for each in names if each and each.isprintable()), None),
        )
        return [Actor(identity, ROLES[rank], tenant, name=name) for tenant, rank in dict(ranked).items()]

    def sign_in(self) -> SignIn:
        settings, provider = self._settings, self._known(lambda _: True)
        return SignIn(
            issuer=settings.issuer,
            client_id=settings.client_id or settings.audience,
            audience=settings.audience,
            authorization_endpoint=provider.authorization_endpoint,
            token_endpoint=provider.token_endpoint,
            end_session_endpoint=provider.end_session_endpoint,
            scopes=list(settings.scopes),
        )

    def _claims(self, token: str) -> dict[str, Any]:
        try:
            if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
                raise jwt.DecodeError
            claims = self._verified(token)
        except jwt.ExpiredSignatureError:
            raise Unauthenticated("The token has expired") from None
        except jwt.InvalidIssuerError:
            raise Unauthenticated("The token is from another issuer") from None
        except jwt.MissingRequiredClaimError as error:
            raise Unauthenticated(f"The token has no {error.claim} claim") from None
        except (jwt.PyJWTError, ValueError, TypeError, RecursionError, OverflowError):
            raise Unauthenticated("The token is not valid") from None
        # A Cognito access token has no audience, and names the client that it was issued to.
        audience = claims.get("aud", claims.get("client_id") if claims.get("token_use") == "access" else None)
        if self._settings.audience not in (audience if isinstance(audience, list) else [audience]):
            raise Unauthenticated("The token is for another audience")
        if not _SUBJECT.fullmatch(claims["sub"]):
            raise Unauthenticated("The token's sub claim must be 1 to 255 ASCII characters")
        return claims

    def _verified(self, token: str) -> dict[str, Any]:
        header = jwt.get_unverified_header(token)
        if (algorithm := header.get("alg")) not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError
        key = self._known(lambda provider: provider.key(header.get("kid"))).key(header.get("kid"))
        if key is None or key.get("alg", algorithm) != algorithm:
            raise Unauthenticated("The token is not signed with one of the provider's keys")
        return jwt.decode(
            token,
            jwt.PyJWK(key, algorithm),
            algorithms=ALGORITHMS,
            issuer=self._settings.issuer,
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "iss", "sub"], "verify_aud": False},
        )

    def _known(self, suffices: Callable[[_Provider], object]) -> _Provider:
        """Asks the provider again if what is known is old, or does not suffice."""

        def within(seconds: float) -> _Provider | None:
            known = self._provider
            return known if known and self._monotonic() - known.fetched_at < seconds and suffices(known) else None

        # A request that can do with what is known does not wait for another's fetch.
        if not within(FRESH_SECONDS) and self._fetching.acquire(blocking=not within(USABLE_SECONDS)):
            try:
                self._refetch()
            finally:
                self._fetching.release()
        if provider := within(USABLE_SECONDS) or (None if self._failure else self._provider):
            return provider
        raise Unavailable(f"The identity provider {self._settings.issuer} cannot be used: {self._failure}")

    def _refetch(self) -> None:
        if self._monotonic() < self._next_fetch:
            return
        try:
            self._provider, self._failure = self._discover(), None
        except (OSError, ValueError, RecursionError, urllib3.exceptions.HTTPError) as error:
            self._failure = str(error)[:200] or type(error).__name__
        self._next_fetch = self._monotonic() + REFETCH_SECONDS

    def _discover(self) -> _Provider:
        about = _fetch(self._settings.issuer.removesuffix("/") + "/.well-known/openid-configuration")
        if about.get("issuer") != self._settings.issuer:
            raise ValueError(f"it gives its issuer as {about.get('issuer')!r}")
        if (keys_url := _endpoint(about, "jwks_uri")) is None:
            raise ValueError("its jwks_uri is missing, or is not https")
        if not isinstance(keys := _fetch(keys_url).get("keys"), list):
            raise ValueError("its jwks_uri lists no keys")
        signing = [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]
        authorize, token, end = (
            _endpoint(about, f"{name}_endpoint") for name in ("authorization", "token", "end_session")
        )
        return _Provider(self._monotonic(), authorize, token, end, signing)


def _endpoint(about: dict[str, Any], name: str) -> str | None:
    with suppress(ValueError):
        return _secure(str(about.get(name)))
    return None


def _fetch(url: str) -> dict[str, Any]:
    """Follows no redirect, because one could lead from https to http."""
    headers = {"Accept": "application/json", "User-Agent": "Onbeat"}
    with (
        client_for(url, FETCH_TIMEOUT_SECONDS) as client,
        client.request("GET", url, headers=headers, redirect=False, preload_content=False) as reply,
    ):
        if reply.status >= 300:
            raise ValueError(f"{url} answered with HTTP {reply.status}")
        document = json.loads(reply.read(MAX_DOCUMENT_BYTES, decode_content=False))
    if not isinstance(document, dict):
        raise ValueError(f"{url} is not a JSON object")
    return document
