import base64
import hashlib
import json
import os
import pty
import re
import subprocess
import time
from urllib.parse import parse_qsl, urlencode

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from playwright.sync_api import expect

from tests.console.driver import Console
from tests.support.receiver import Reply
from tests.support.server import ONBEAT, Server


class Provider:
    """Signs anyone in as an admin, if they prove that they asked for the code."""

    def __init__(self, receiver):
        self.issuer, self.key = receiver.url("/id"), ec.generate_private_key(ec.SECP256R1())
        self.reset()
        public = json.loads(ECAlgorithm.to_jwk(self.key.public_key()))
        about = {
            "issuer": self.issuer,
            "jwks_uri": receiver.answer("/keys", Reply(body={"keys": [public]})),
            "authorization_endpoint": receiver.answer("/authorize", self.authorize),
            "token_endpoint": receiver.answer("/token", self.token),
            "end_session_endpoint": receiver.answer("/logout", self.log_out),
        }
        receiver.answer("/id/.well-known/openid-configuration", Reply(body=about))

    def reset(self):
        self.asked, self.wrong, self.grants, self.logged_out = {}, {}, [], {}
        self.subject, self.refreshes, self.has_session = "u-1", False, True

    def expire(self, page):
        """Gives the tab the token that it would hold an hour later."""
        token = jwt.encode(self.claims(-3600), self.key, "ES256")
        page.evaluate(
            "async (token) => (await import(`./${document.body.dataset.root}core/session.js`)).session.token = token",
            token,
        )

    def claims(self, lifetime):
        claims = {"iss": self.issuer, "aud": "console", "sub": self.subject, "exp": time.time() + lifetime}
        return claims | {"nonce": self.asked["nonce"], "cognito:groups": ["onbeat:default:admin"]}

    def authorize(self, request):
        self.asked = dict(parse_qsl(request.query)) | self.wrong
        outcome = (
            {"code": "the-code"} if self.has_session or "prompt" not in self.asked else {"error": "login_required"}
        )
        back = urlencode(outcome | {"state": self.asked["state"]})
        return Reply(302, headers={"Location": f"{self.asked['redirect_uri']}?{back}"})

    def token(self, request):
        form, cors = dict(parse_qsl(request.body.decode())), {"Access-Control-Allow-Origin": "*"}
        if not self.is_valid(form):
            return Reply(400, {"error": "invalid_grant"}, cors)
        self.grants.append(form["grant_type"])
        tokens = {"id_token": jwt.encode(self.claims(600), self.key, "ES256"), "access_token": "opaque"}
        return Reply(body=tokens | ({"refresh_token": f"r{len(self.grants)}"} if self.refreshes else {}), headers=cors)

    def is_valid(self, form):
        if form["grant_type"] == "refresh_token":
            # Each is good for one use.
            return form["refresh_token"] == f"r{len(self.grants)}"
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        given = (form["grant_type"], form["code"], form["client_id"], form["redirect_uri"], proof, "S256")
        wanted = (self.asked[name] for name in ("client_id", "redirect_uri", "code_challenge", "code_challenge_method"))
        return given == ("authorization_code", "the-code", *wanted)

    def log_out(self, request):
        self.logged_out = dict(parse_qsl(request.query))
        return Reply(302, headers={"Location": self.logged_out["post_logout_redirect_uri"]})


@pytest.fixture(autouse=True)
def fresh_provider(provider):
    provider.reset()


@pytest.fixture(scope="module")
def provider(receiver):
    return Provider(receiver)


@pytest.fixture(scope="module")
def server(browser, provider, tmp_path_factory):
    env = {"ONBEAT_OIDC__ISSUER": provider.issuer, "ONBEAT_OIDC__AUDIENCE": "console"}
    with Server(tmp_path_factory.mktemp("data"), env=env) as started:
        yield started


def test_the_link_printed_in_a_terminal_signs_in_and_leaves_the_address_bar(page, tmp_path):
    ours, theirs = pty.openpty()
    command = [*ONBEAT, "serve", "--port", "0", "--data", tmp_path]
    with open(ours) as terminal, subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        try:
            os.close(theirs)
            link = next(found[1] for line in terminal if (found := re.search(r"Console: (\S+)", line)))
            page.goto(link)
            expect(page.get_by_text("No tasks yet")).to_be_visible()
            assert page.url == link.partition("#")[0] + "#/?tenant=default"
            page.close()
        finally:
            process.kill()


def test_the_key_is_not_printed_to_a_log(server):
    assert server.wait_for_log(r"Console: (\S+)")[1] == f"{server.url}/"
    assert server.token not in server.log


def test_a_key_opens_the_page_that_was_asked_for_in_every_tab_until_signing_out(page, server, refusals):
    refusals.add(401)
    page.goto(f"{server.url}/#/pools")
    for key, outcome in (("wrong", page.get_by_role("alert")), (server.token, page.get_by_text("No pools in use"))):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(outcome).to_be_visible()
    assert page.evaluate("localStorage.length") == 0
    other = page.context.new_page()
    other.goto(f"{server.url}/#/jobs")
    other.get_by_role("button", name="Continue as").click()
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_oidc_signs_in_with_pkce_and_returns_to_the_page(page, server, provider):
    page.goto(f"{server.url}/#/tasks?prefix=a")
    page.get_by_role("button", name="Continue with").click()
    expect(page.get_by_text("Signed in as admin")).to_be_visible()
    assert page.url == f"{server.url}/#/tasks?prefix=a&tenant=default"


@pytest.mark.parametrize(
    ("wrong", "said"),
    [("state", "did not start in this tab"), ("nonce", "for another sign-in"), ("code_challenge", "invalid_grant")],
)
def test_a_reply_to_another_sign_in_is_refused(page, server, provider, refusals, wrong, said):
    refusals.add(400)
    provider.wrong = {wrong: "another"}
    page.goto(server.url)
    page.get_by_role("button", name="Continue with").click()
    expect(page.get_by_role("alert")).to_contain_text(said)
    assert page.evaluate("sessionStorage.length") == 0


def test_it_works_under_a_path_prefix(page, server):
    strays = []

    def proxy(route):
        path = route.request.url.removeprefix(server.url)
        if not path.startswith("/ops/"):
            strays.append(path)
        reply = server.request("GET", path.removeprefix("/ops"))
        route.fulfill(status=reply.status, headers=dict(reply.headers), body=reply.data)

    page.route("**/*", proxy)
    page.goto(f"{server.url}/ops/#key={server.token}")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    assert (page.url, strays) == (f"{server.url}/ops/#/?tenant=default", [])
    page.unroute_all(behavior="ignoreErrors")


def begin_a_task(page, server, name):
    page.goto(f"{server.url}/#/new-task")
    page.get_by_role("button", name="Continue with").click()
    page.get_by_label("Trigger").select_option("manual")
    page.get_by_label("URL", exact=True).fill("https://example.com/run")
    page.get_by_label("Name", exact=True).fill(name)
    expect(page.get_by_text("None forecast")).to_be_visible()


def test_a_token_that_expires_mid_edit_is_renewed_and_signing_out_reaches_the_provider(
    page, server, provider, refusals
):
    refusals.update((401, 422))
    provider.refreshes = True
    begin_a_task(page, server, "renewed")
    page.evaluate("window.samePage = true")
    for button, outcome in (("Create task", "Saved renewed"), ("Delete", "Delete renewed?")):
        page.get_by_role("button", name=button).wait_for()
        provider.expire(page)
        page.get_by_role("button", name=button).click()
        expect(page.get_by_text(outcome)).to_be_visible()
    assert (provider.grants[1:], page.evaluate("window.samePage")) == (["refresh_token"] * 2, True)
    page.keyboard.press("Escape")
    with page.expect_event("load"):
        page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert jwt.decode(provider.logged_out["id_token_hint"], options={"verify_signature": False})["sub"] == "u-1"
    assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize(
    ("change", "said"),
    [({}, None), ({"has_session": False}, "session has ended"), ({"subject": "u-2"}, "Someone else")],
)
def test_without_a_refresh_token_the_provider_is_asked_and_the_draft_is_kept(
    page, server, provider, refusals, change, said
):
    refusals.update((401, 422))
    begin_a_task(page, server, "drafted")
    vars(provider).update(change)
    with page.expect_event("load"):
        provider.expire(page)
    assert provider.asked["prompt"] == "none"
    if said:
        expect(page.get_by_role("alert")).to_contain_text(said)
        provider.reset()
        page.get_by_role("button", name="Continue with").click()
    expect(page.get_by_label("Name", exact=True)).to_have_value("drafted")


def test_a_revoked_viewer_s_tab_does_not_take_the_platform_s_credential(page, server, refusals):
    refusals.add(401)
    viewer = server.call("POST", "/tenants/default/keys", {"role": "viewer"})
    page.goto(f"{server.url}/#key={server.token}")
    expect(page.get_by_text("Signed in as")).to_contain_text("platform")
    other = page.context.new_page()
    other.goto(f"{server.url}/#key={viewer['key']}")
    expect(other.get_by_text("Signed in as viewer")).to_be_visible()
    server.call("DELETE", f"/tenants/default/keys/{viewer['id']}")
    expect(other.get_by_label("API key")).to_be_visible()
    other.reload()
    expect(other.get_by_role("button", name="Continue as")).to_contain_text("platform")
    assert other.evaluate("sessionStorage.length") == 0

    other.get_by_label("API key").fill(server.call("POST", "/tenants/default/keys", {"role": "viewer"})["key"])
    other.keyboard.press("Enter")
    other.get_by_role("button", name="Sign out").click()
    expect(other.get_by_role("button", name="Continue as")).to_contain_text("platform")


def test_a_copied_link_never_opens_another_tenant_s_task_of_that_name(console, colleague, server, refusals):
    refusals.add(403)
    console.task("nightly")
    console.open("/")
    console.page.goto(f"{server.url}/#/tasks/nightly")
    console.sees("Settings")
    stranger = Console(colleague.page, server, console.receiver)
    stranger.task("nightly")
    stranger.open("/")
    stranger.page.goto(console.page.url)
    stranger.sees(f"The tenant {console.tenant} cannot be opened")
