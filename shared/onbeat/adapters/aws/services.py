"""Clients for the regions that targets name, and what their errors mean for an attempt."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from onbeat.adapters.http.replies import excerpt, is_retryable
from onbeat.ports.targets import CallFailed, Outcome

READ_TIMEOUT_SECONDS = 10
# A connection can die unnoticed while Lambda is frozen. Nothing is sent twice, so using it would cost an attempt.
IDLE_SECONDS = 5

# With these, and with any code that speaks of throttling, AWS turns a request away before it does anything.
_THROTTLES = frozenset(("ExecutionLimitExceeded", "RequestLimitExceeded", "TooManyRequestsException"))
# These pass with time, though they come with a status of 400 or so.
_PASSING = frozenset(
    (
        "CodeArtifactUserPendingException",
        "ExpiredToken",
        "ExpiredTokenException",
        "InternalException",
        "InternalFailure",
        "ResourceConflictException",
        "ServerException",
        "SnapStartNotReadyException",
    )
)


class Keys(NamedTuple):
    """The credentials of an assumed role."""

    id: str
    secret: str
    token: str


def _new_client(service: str, *, region: str | None, read_timeout: float, keys: Keys | None = None) -> Any:
    # Imported here, so that a server with no AWS target never loads boto3.
    from onbeat.adapters.aws.clients import aws_client

    return aws_client(service, retries=False, region=region, read_timeout=read_timeout, keys=keys)


class Services:
    def __init__(self, new_client: Callable[..., Any] | None = None) -> None:
        self._new_client = new_client or _new_client
        self._clients: dict[tuple[str, str | None, float], Any] = {}
        self._used_at: dict[tuple[str, str | None, float], float] = {}
        self._lock = threading.Lock()

    def using(self, keys: Keys) -> "Services":
        """Returns clients that sign with these keys."""
        return Services(partial(self._new_client, keys=keys))

    def client(self, service: str, arn: str, read_timeout: float = READ_TIMEOUT_SECONDS) -> Any:
        """A client for the ARN's region. Given a bare name, for the default region."""
        region = arn.split(":")[3] if arn.startswith("arn:") else None
        key = (service, region, read_timeout)
        with self._lock:
            if key not in self._clients:
                self._clients[key] = self._new_client(service, region=region, read_timeout=read_timeout)
            elif time.time() - self._used_at[key] > IDLE_SECONDS:
                # This drops its idle connections, and it opens new ones.
                self._clients[key].close()
            self._used_at[key] = time.time()
            return self._clients[key]


def code_of(error: Exception) -> str | None:
    """AWS's name for the error, if AWS answered with one."""
    from botocore.exceptions import ClientError

    return error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None


def error_reply(code: str, message: str, status: int | None = None) -> Outcome:
    """What an error in AWS's reply means. After a 5xx the work may have been done, so that is no refusal."""
    refused = code in _THROTTLES or "throttl" in code.lower() or status == HTTPStatus.TOO_MANY_REQUESTS
    retryable = refused or code in _PASSING or (status is not None and is_retryable(status))
    said = excerpt(f"{code}: {message}" if message else code)
    return Outcome("failed", error=said, retryable=retryable, refused=refused)


@contextmanager
def only_reading() -> Iterator[None]:
    """For the look-ups before a call. They begin nothing, so any failure of theirs that may pass is a refusal."""
    try:
        yield
    except Exception as error:
        if (known := failure(error)) and known.retryable:
            raise CallFailed(replace(known, refused=True)) from error
        raise


def is_refusal(error: Exception) -> bool:
    return (known := failure(error)) is not None and known.refused


def failure(error: Exception) -> Outcome | None:
    """What an error from the SDK means, or None if it is not from the SDK."""
    from botocore import exceptions as sdk

    match error:
        case CallFailed():
            return error.outcome
        case sdk.ClientError():
            said, status = (
                error.response.get("Error", {}),
                error.response.get("ResponseMetadata", {}).get("HTTPStatusCode"),
            )
            return error_reply(said.get("Code") or f"HTTP {status}", said.get("Message", ""), status)
        case sdk.NoCredentialsError() | sdk.PartialCredentialsError():
            return Outcome("failed", error="Onbeat was started without AWS credentials", retryable=False)
        case sdk.ReadTimeoutError():
            return Outcome("failed", error="AWS did not answer in time")
        case sdk.EndpointConnectionError() | sdk.ConnectTimeoutError():
            return Outcome("failed", error="no connection could be made", refused=True)
        case sdk.ConnectionError() | sdk.HTTPClientError() | sdk.IncompleteReadError():
            return Outcome("failed", error="the connection to AWS failed")
        case sdk.BotoCoreError():
            return Outcome(
                "failed", error=excerpt(str(error)), retryable=isinstance(error, sdk.CredentialRetrievalError)
            )
        case _:
            return None
