"""Sign-in with the tokens of a provider that runs on loopback."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

from onbeat.api.app import Api
from onbeat.api.http import oidc
from onbeat.local.config import Config
from onbeat.model.document import validate
from onbeat.model.errors import Invalid
from tests.api.scene import TASK, fields
from tests.support.receiver import Receiver, Reply

DISCOVERY = "/pool/.well-known/openid-configuration"
KEYS = {"rsa": rsa.generate_private_key(65537, 2048), "ec": ec.generate_private_key(ec.SECP256R1())}


class Provider:
    def __init__(self, receiver, world):
        self.receiver, self.world, self.issuer = receiver, world, receiver.url("/pool")
        self.describe()
        self.publish("rsa")
        self.trust()

    def trust(self, **settings):
        settings = oidc.OidcSettings(issuer=self.issuer, audience="console", **settings)
        verifier = oidc.OidcVerifier(settings, monotonic=lambda: self.world.now.timestamp())
        self.world.api = Api(self.world.engine, verifier)

    def describe(self, **changes):
        endpoints = {
            name: self.receiver.url(f"/{name}") for name in ("jwks_uri", "authorization_endpoint", "token_endpoint")
        }
        self.receiver.answer(DISCOVERY, Reply(body={"issuer": self.issuer, **endpoints, **changes}))

    def publish(self, *names):
        kinds = {"rsa": RSAAlgorithm, "ec": ECAlgorithm}
        keys = [json.loads(kinds[name].to_jwk(KEYS[name].public_key())) | {"kid": name} for name in names]
        self.receiver.answer("/jwks_uri", Reply(body={"keys": keys}))

    def token(self, *groups, key=KEYS["rsa"], algorithm="RS256", kid="rsa", **changes):
        claims = {"iss": self.issuer, "aud": "console", "sub": "u-1", "exp": time.time() + 600}
        claims |= {"cognito:groups": list(groups or ["onbeat:default:operator"]), **changes}
        return jwt.encode({name: v for name, v in claims.items() if v is not None}, key, algorithm, {"kid": kid})

    def whoami(self, *groups, headers=None, **changes):
        return self.world.request("GET", "/whoami", token=self.token(*groups, **changes), headers=headers)

    @property
    def fetches(self):
        return len(self.receiver.requests(DISCOVERY))


@pytest.fixture
def provider(world):
    with Receiver() as receiver:
        yield Provider(receiver, world)


BY_EC = {"key": KEYS["ec"], "algorithm": "ES256", "kid": "ec"}


def test_tenant_and_the_highest_role_come_from_groups_and_keys_still_work(provider, world):
    reply = provider.whoami("staff", "onbeat:default:admin", "onbeat:default:viewer")
    assert reply.json == {"id": "user:u-1", "tenant": "default", "role": "admin", "tenants": ["default"]}
    assert world.request("GET", "/whoami").json["role"] == "platform"


@pytest.mark.parametrize(
    "claims", [{"aud": ["a", "console"]}, {"aud": None, "token_use": "access", "client_id": "console"}]
)
def test_the_audience_may_be_one_of_several_or_a_cognito_client(provider, claims):
    assert provider.whoami(**claims).status == 200


@pytest.mark.parametrize(
    "changes",
    [
        {"exp": 1},
        {"exp": None},
        {"exp": "never"},
        {"nbf": 2**40},
        {"iss": "https://elsewhere.example"},
        {"iss": None},
        {"aud": "another"},
        {"aud": "console-2"},
        {"aud": None},
        {"aud": "another", "token_use": "access", "client_id": "console"},
        {"aud": None, "token_use": "access", "client_id": "another"},
        {"sub": None},
        {"sub": "a\nb"},
        {"key": rsa.generate_private_key(65537, 2048)},
        BY_EC,
        BY_EC | {"kid": "rsa"},
        {"key": None, "algorithm": "none"},
        {"key": "a shared key of thirty-two bytes", "algorithm": "HS256"},
        {"padding": "x" * 20_000},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_a_token_that_fails_any_check_is_refused(provider, changes):
    assert provider.whoami(**changes).status == 401


def test_what_is_no_token_is_refused_without_asking_the_provider(provider, world):
    assert {world.request("GET", "/whoami", token=token).status for token in ("a", "a.b.c", "é", "W10.W10.")} == {401}
    assert provider.fetches == 0


@pytest.mark.parametrize("group", ["staff", "onbeat:default:root", "x-onbeat:default:admin", "onbeat:default:admin\n"])
def test_no_other_group_or_claim_gives_a_role(provider, group):
    assert provider.whoami(group, **{"custom:tenant": "default", "custom:role": "admin"}).status == 403


def test_the_groups_may_be_in_another_claim(provider):
    provider.trust(groups_claim="roles")
    assert provider.whoami("onbeat:default:admin", roles="onbeat:default:viewer").json["role"] == "viewer"


def test_the_header_chooses_among_the_tokens_own_tenants(provider, world):
    world.tenant("acme")
    world.tenant("globex")
    token = provider.token("onbeat:acme:viewer", "onbeat:globex:admin", "onbeat:absent:platform")

    def register(tenant):
        return world.request("POST", "/tasks", TASK, token=token, headers={"Onbeat-Tenant": tenant})

    assert world.request("GET", "/whoami", token=token).json["tenants"] == ["acme", "globex"]
    assert [register(tenant).status for tenant in ("acme", "default", "absent", "globex")] == [403, 403, 403, 201]
    assert fields(register("")) == ["Onbeat-Tenant"]
    assert provider.whoami("onbeat:absent:admin").status == 401


def test_the_role_platform_holds_in_every_tenant(provider, world):
    world.tenant("acme")
    reply = provider.whoami("onbeat:acme:viewer", "onbeat:default:platform", headers={"Onbeat-Tenant": "acme"})
    assert (reply.json["tenant"], reply.json["role"]) == ("acme", "platform")


def test_a_new_key_is_fetched_but_unknown_ids_cannot_flood_the_provider(provider, world):
    assert provider.whoami().status == 200
    provider.publish("rsa", "ec")
    assert {provider.whoami(kid=f"unknown-{index}").status for index in range(10)} == {401}
    world.freeze(oidc.REFETCH_SECONDS)
    assert (provider.whoami().status, provider.fetches) == (200, 1)
    assert (provider.whoami(**BY_EC).status, provider.fetches) == (200, 2)


def test_a_withdrawn_key_stops_working(provider, world):
    assert provider.whoami().status == 200
    provider.publish("ec")
    world.freeze(oidc.FRESH_SECONDS)
    assert provider.whoami().status == 401


@pytest.mark.parametrize(
    "reply",
    [Reply(500), Reply(body="<html>"), Reply(body=[]), Reply(raw=b"junk"), Reply(302, headers={"Location": "/"})],
)
def test_a_provider_that_is_down_gives_503_until_it_is_back(provider, world, reply):
    provider.receiver.answer(DISCOVERY, reply)
    assert [provider.whoami().status, world.request("GET", "/auth/config").status, provider.fetches] == [503, 503, 1]
    provider.describe()
    world.freeze(oidc.REFETCH_SECONDS)
    assert provider.whoami().status == 200


def test_known_keys_outlast_an_outage_for_a_day(provider, world):
    provider.whoami()
    provider.receiver.answer(DISCOVERY, Reply(503))
    world.freeze("23h")
    assert [provider.whoami().status, provider.whoami(**BY_EC).status] == [200, 503]
    world.freeze("1h")
    assert provider.whoami().status == 503


@pytest.mark.parametrize("changes", [{"issuer": "https://elsewhere.example"}, {"jwks_uri": "ftp://127.0.0.1/keys"}])
def test_a_provider_that_describes_itself_wrongly_is_not_trusted(provider, changes):
    provider.describe(**changes)
    reply = provider.whoami()
    assert reply.status == 503
    assert next(iter(changes)) in reply.json["detail"]


@pytest.mark.parametrize("issuer", ["http://id.example", "http://127.0.0.1.example", "id.example", "https://"])
def test_an_issuer_must_be_https(issuer):
    with pytest.raises(Invalid, match="issuer: must be an https URL"):
        validate(oidc.OidcSettings, {"issuer": issuer, "audience": "a"})


def test_the_server_reads_its_provider_from_the_environment(monkeypatch):
    monkeypatch.setenv("ONBEAT_OIDC__ISSUER", "https://id.example")
    monkeypatch.setenv("ONBEAT_OIDC__AUDIENCE", "console")
    assert Config().oidc == oidc.OidcSettings(issuer="https://id.example", audience="console")


def test_a_browser_is_told_how_to_sign_in(provider, world):
    provider.trust(client_id="browser")
    assert world.request("GET", "/auth/config", token="").json["oidc"] == {
        "issuer": provider.issuer,
        "client_id": "browser",
        "audience": "console",
        "authorization_endpoint": provider.receiver.url("/authorization_endpoint"),
        "token_endpoint": provider.receiver.url("/token_endpoint"),
        "end_session_endpoint": None,
        "scopes": ["openid"],
    }


def test_without_a_provider_only_keys_are_on(world):
    assert world.request("GET", "/auth/config", token="").json == {"oidc": None}


@pytest.mark.parametrize(
    ("claims", "shown"),
    [
        ({"name": "Night operator", "email": "ops@example.com"}, "Night operator"),
        ({"email": "ops@example.com"}, "ops@example.com"),
        ({"name": "two\nlines", "email": "ops@example.com"}, "ops@example.com"),
        ({}, None),
    ],
)
def test_the_audit_log_shows_a_user_by_the_name_or_email_in_their_token(provider, world, claims, shown):
    task = {"name": "a", "target": {"url": "https://target.example/run"}}
    world.request("POST", "/tasks", task, token=provider.token("onbeat:default:admin", **claims))

    newest = world.request("GET", "/audit").json["items"][0]

    assert (newest["actor"], newest["actor_name"]) == ("user:u-1", shown)
