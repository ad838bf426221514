"""Stand-ins, on a `Receiver`, for an OAuth provider, for STS and for a service that checks SigV4."""

import base64
import hashlib
import hmac
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote, unquote_plus

from tests.support.receiver import Reply


def form_of(request):
    assert request.headers["Content-Type"].startswith("application/x-www-form-urlencoded")
    return dict(parse_qsl(request.body.decode(), strict_parsing=True))


class OAuthProvider:
    """Issues a new token for each request with the right client. `guard` answers for the API that takes them."""

    def __init__(self, receiver, client_id, client_secret, **reply):
        self.client, self.valid, self.issued, self._reply = (client_id, client_secret), set(), 0, reply
        self.url = receiver.answer("/token", self.issue)

    def issue(self, request):
        form, client = form_of(request), None
        if header := request.headers.get("Authorization"):
            client = tuple(map(unquote_plus, base64.b64decode(header.removeprefix("Basic ")).decode().split(":")))
        client = client or (form.get("client_id"), form.get("client_secret"))
        if client != self.client or form["grant_type"] != "client_credentials":
            return Reply(401, {"error": "invalid_client", "error_description": f"not {client[1]}", "debug": "unseen"})
        self.issued += 1
        self.valid.add(token := f"issued-token-{self.issued}")
        return Reply(body={"access_token": token, "token_type": "Bearer", "expires_in": 3600} | self._reply)

    def guard(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return Reply(200 if token in self.valid else 401, {"got": token})


class Sts:
    """Lets each role be assumed with one external id. `guard` answers for a service that takes one role's keys."""

    def __init__(self, receiver, trust):
        self._trust, self._keys, self.assumed = trust, {}, []
        self.url = receiver.answer("/", self._assume)

    def _assume(self, request):
        form = form_of(request)
        if form["Action"] != "AssumeRole" or self._trust.get(form["RoleArn"]) != form.get("ExternalId"):
            return Reply(
                403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No</Message></Error></ErrorResponse>"
            )
        self.assumed.append(form["RoleArn"])
        number, until = len(self.assumed), datetime.now(UTC) + timedelta(hours=1)
        self._keys[f"ASIA{number}"] = form["RoleArn"], f"role-secret-{number}", f"session-token-{number}"
        keys = f"<AccessKeyId>ASIA{number}</AccessKeyId><SecretAccessKey>role-secret-{number}</SecretAccessKey>"
        keys += f"<SessionToken>session-token-{number}</SessionToken><Expiration>{until.isoformat()}</Expiration>"
        result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
        return Reply(body=f"<AssumeRoleResponse>{result}</AssumeRoleResponse>")

    def signer(self, request, service, region):
        """The role that signed the request for this service, or None. It works the signature out for itself."""
        header = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        if not (found := re.fullmatch(header, request.headers.get("Authorization", ""))) or found[1] not in self._keys:
            return None
        role, secret, token = self._keys[found[1]]
        date, names = request.headers["X-Amz-Date"], found[3].split(";")
        pairs = sorted(
            (quote(a, safe=""), quote(b, safe="")) for a, b in parse_qsl(request.query, keep_blank_values=True)
        )
        canonical = [request.method, quote(request.path), "&".join(map("=".join, pairs))]
        canonical += [*(f"{name}:{request.headers[name]}" for name in names), "", found[3], _hash(request.body)]
        scope, key = [date[:8], region, service, "aws4_request"], f"AWS4{secret}".encode()
        text = "\n".join(["AWS4-HMAC-SHA256", date, "/".join(scope), _hash("\n".join(canonical).encode())])
        for part in (*scope, text):
            key = hmac.digest(key, part.encode(), "sha256")
        sound = key.hex() == found[4] and "host" in names and request.headers["X-Amz-Security-Token"] == token
        return role if sound else None

    def guard(self, role, service, region):
        def answer(request):
            signed = self.signer(request, service, region) == role
            return Reply(200 if signed else 403, {"token": request.headers.get("X-Amz-Security-Token")})

        return answer


def _hash(data):
    return hashlib.sha256(data).hexdigest()
