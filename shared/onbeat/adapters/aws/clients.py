"""The one place that builds AWS clients. Build each once and share it: clients are safe across threads."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from onbeat.adapters.aws.tls import share_tls
from onbeat.model.errors import Unavailable

# The SDK waits 60 s for each of these, which is twice what an API request may take.
CONNECT_TIMEOUT_SECONDS = 2.0
READ_TIMEOUT_SECONDS = 5.0
# The SDK keeps 10, and a thread that finds none free pays for a new TLS handshake.
POOL_CONNECTIONS = 128
SDK_TRIES = 3
# A NAT gateway or VPC endpoint forgets a connection that is silent for 350 s, as one that awaits a slow function is.
_KEEPALIVE: dict[str, Any] = {"tcp_keepalive": True, "tcp_keepalive_idle": 60}

# A session is not safe across threads, and a new one would load every service model again.
_session_lock = threading.Lock()
_session = cache(boto3.Session)

# A thread that sets this has it called when its request is signed, just before the request takes a connection.
before_sending: ContextVar[Callable[[], None]] = ContextVar("before_sending", default=lambda: None)

_log = logging.getLogger(__name__)


def aws_client(
    service: str,
    *,
    retries: bool = True,
    read_timeout: float = READ_TIMEOUT_SECONDS,
    region: str | None = None,
    endpoint_url: str | None = None,
    keys: tuple[str, str, str] | None = None,
) -> Any:
    """With `retries=False` each call is sent once. Targets need that, since a hidden retry would run a job twice.

    DynamoDB's client never retries, because `DynamoStore` does.
    """
    config = Config(
        connect_timeout=CONNECT_TIMEOUT_SECONDS,
        read_timeout=read_timeout,
        max_pool_connections=POOL_CONNECTIONS,
        retries={"mode": "standard", "total_max_attempts": SDK_TRIES if retries and service != "dynamodb" else 1},
        **_KEEPALIVE,
        # Or a presigned URL names S3's global host, which redirects for a new bucket and refuses newer regions.
        s3={"addressing_style": "auto" if endpoint_url or _endpoint_is_set() else "virtual"},
    )
    given = (
        dict(zip(("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), keys, strict=True))
        if keys
        else {}
    )
    with _session_lock:
        session: Any = _session()
        client = session.client(service, region_name=region, endpoint_url=endpoint_url, config=config, **given)
        share_tls(client)
    client.meta.events.register("before-send", lambda **_: before_sending.get()())
    return client


def _endpoint_is_set() -> bool:
    return bool(os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT_URL_S3"))


class LazyClient:
    """A client that is built on first use, so that a cold start pays only for the services that it calls."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._built: Any = None

    @property
    def _client(self) -> Any:
        # Two threads that each built one would not share their connections.
        with self._lock:
            self._built = self._built or aws_client(self._service)
            return self._built

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


@contextmanager
def answered_by(service: str) -> Iterator[None]:
    """The SDK's error names accounts and roles, so it goes to the log and not into the sentence that users see."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        _log.warning("aws.unavailable", extra={"fields": {"service": service, "error": str(error)}})
        raise Unavailable(f"{service} did not answer") from error
