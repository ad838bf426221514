"""Who a request is from. The tenant comes from the credential alone, unless a platform credential names another."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Request, Route
from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.operations.request_quota import RequestQuota
from onbeat.engine.tenants import api_keys
from onbeat.engine.tenants.tenants import find_tenant, require_tenant
from onbeat.model.access import Actor, KeyRole
from onbeat.model.errors import Forbidden, Invalid, NotFound, Unauthenticated
from onbeat.model.names import TENANT_PATTERN
from onbeat.model.tenant import Tenant
from onbeat.model.trace import parse_traceparent

TENANT_HEADER = "Onbeat-Tenant"


class SignIn(BaseModel):
    """What a browser needs for the authorization code flow with PKCE."""

    issuer: str
    client_id: str
    audience: str
    authorization_endpoint: str | None
    token_endpoint: str | None
    end_session_endpoint: str | None = None
    scopes: list[str]


class TokenVerifier(Protocol):
    def __call__(self, token: str) -> Sequence[Actor]:
        """Checks a bearer token that is not an API key. Returns its holder in each of its tenants, or raises."""

    def sign_in(self) -> SignIn: ...


class AuthConfig(BaseModel):
    oidc: SignIn | None = Field(description="null if API keys are the only way in")


class Doorkeeper:
    def __init__(self, engine: Engine, verify_token: TokenVerifier | None) -> None:
        self._engine, self._verify_token = engine, verify_token
        self._quota = RequestQuota(engine)

    def route(self) -> Route:
        def get_auth_config(request: Request) -> AuthConfig:
            """How to sign in. API keys always work."""
            return AuthConfig(oidc=self._verify_token.sign_in() if self._verify_token else None)

        return Route("GET", "/auth/config", "anyone", get_auth_config)

    def admit(self, request: Request, role: KeyRole) -> Actor:
        reader = Reader(self._engine.store)
        own = self._identify(reader, request.bearer)
        reader.fetch(Tenant.key_of(actor.tenant) for actor in own)
        limits = {actor.tenant: found.limits for actor in own if (found := find_tenant(reader, actor.tenant))}
        if not limits:
            raise Unauthenticated("The credential's tenant does not exist")
        request.own_tenants = list(limits)
        named = request.header(TENANT_HEADER)
        actor = _chosen([actor for actor in own if actor.tenant in limits], named, request.event.http_method)
        # The platform is not limited, or a tenant that has used up its quota could not be helped.
        # Nor are an agent's requests for work, any more than its reports are.
        if not actor.may("platform") and not (role == "agent" and actor.may(role)):
            self._quota.spend(actor.tenant, limits[actor.tenant].requests_per_minute)
        if named and named != actor.tenant and not actor.may("platform"):
            raise Forbidden(f"Only the role platform may name another tenant in the header {TENANT_HEADER}")
        if not actor.may(role):
            raise Forbidden(f"This request needs the role {role}, but the credential has the role {actor.role}")
        if trace := parse_traceparent(request.header("traceparent")):
            actor = replace(actor, trace=trace)
        return visit(self._engine, actor, named) if named else actor

    def _identify(self, reader: Reader, token: str) -> Sequence[Actor]:
        if not token:
            raise Unauthenticated("Send a key in the header Authorization: Bearer <key>")
        if self._verify_token and not token.startswith(api_keys.PREFIX):
            return self._verify_token(token)
        return [api_keys.authenticate_key(reader, token)]


def _chosen(own: list[Actor], named: str | None, method: str) -> Actor:
    """Which of a credential's tenants it acts from. The role platform holds in all of them."""
    own = [actor for actor in own if actor.may("platform")] or own
    if len(own) > 1 and not named and method != "GET":
        raise Invalid(TENANT_HEADER, f"must say which tenant to change: {', '.join(actor.tenant for actor in own)}")
    return next((actor for actor in own if actor.tenant == named), own[0])


def visit(engine: Engine, actor: Actor, tenant: str) -> Actor:
    """The actor, acting in `tenant`. To all but the platform, other tenants do not exist."""
    if tenant == actor.tenant:
        return actor
    if not actor.may("platform") or not re.fullmatch(TENANT_PATTERN, tenant):
        raise NotFound(f"There is no tenant {tenant[:64]}")
    require_tenant(Reader(engine.store), tenant)
    visitor = actor.acting_in(tenant)
    audit.record_visit(engine, visitor)
    return visitor
