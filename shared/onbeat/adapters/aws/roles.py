"""Assumes tenants' roles, and signs requests with them. The tenant's name is always the external id."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from onbeat.adapters.aws.services import Keys, Services, failure
from onbeat.model.request import SigV4
from onbeat.ports.targets import CallFailed, Outcome

# Keys last an hour, the most for a role that is assumed by a role. They are replaced this long before they expire.
MARGIN_SECONDS = 300
MAX_KEPT = 1024


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    keys: Keys | None = field(default=None, repr=False)
    good_until: float = 0
    failure: Outcome | None = None


class Roles:
    def __init__(self, services: Services | None = None, now: Callable[[], float] = time.time) -> None:
        self._services, self._now = services or Services(), now
        self._lock = threading.Lock()
        self._entry = lru_cache(MAX_KEPT)(lambda role, tenant: _Entry())

    def assume(self, role: str, tenant: str) -> Keys:
        """Returns the role's keys, or raises `CallFailed`. The calls that wait for one request share its answer."""
        with self._lock:
            entry = self._entry(role, tenant)
        before = entry.failure
        with entry.lock:
            if self._now() >= entry.good_until and entry.failure is before:
                self._renew(entry, role, tenant)
            if entry.failure:
                raise CallFailed(entry.failure)
            assert entry.keys is not None
            return entry.keys

    def _renew(self, entry: _Entry, role: str, tenant: str) -> None:
        try:
            sts = self._services.client("sts", "")
            given = sts.assume_role(RoleArn=role, RoleSessionName=f"onbeat-{tenant}"[:64], ExternalId=tenant)[
                "Credentials"
            ]
        except Exception as error:
            if (known := failure(error)) is None:
                raise
            # Nothing has been sent to the target, so a failure that may pass costs no attempt.
            entry.failure = replace(
                known, error=f"the role could not be assumed: {known.error}", refused=known.retryable
            )
        else:
            entry.keys = Keys(given["AccessKeyId"], given["SecretAccessKey"], given["SessionToken"])
            entry.good_until, entry.failure = given["Expiration"].timestamp() - MARGIN_SECONDS, None


def sign(
    keys: Keys, sigv4: SigV4, method: str, url: str, headers: Mapping[str, str], body: bytes | None
) -> dict[str, str]:
    """Returns the headers that sign the request, whose URL is as it will be sent."""
    # Imported here, so that a server with no AWS target never loads botocore.
    from botocore.auth import S3SigV4Auth, SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    # A proxy may change the others.
    signed = {name: value for name, value in headers.items() if name.lower().startswith(("content-type", "x-amz-"))}
    address, _, query = url.partition("#")[0].partition("?")
    # Pairs, since a name may be repeated. The signer takes them, though its annotation does not say so.
    pairs: Any = parse_qsl(query, keep_blank_values=True)
    request = AWSRequest(method, address, signed, body or b"", pairs)
    (S3SigV4Auth if sigv4.service == "s3" else SigV4Auth)(Credentials(*keys), sigv4.service, sigv4.region).add_auth(
        request
    )
    return {name: value for name, value in request.headers.items() if name not in signed}
