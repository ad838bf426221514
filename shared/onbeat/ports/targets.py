"""How the engine calls what a task points at."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, Protocol

from pydantic import JsonValue

from onbeat.model.target import MailTarget, Target

# What is kept of a target's reply.
MAX_REPLY_BYTES = 16_384


@dataclass(frozen=True, slots=True)
class OAuthClient:
    """What it takes to get a token. Calls whose clients are equal share their tokens."""

    tenant: str
    token_url: str = field(repr=False)
    client_id: str
    client_secret: str = field(repr=False)
    scopes: tuple[str, ...] = ()
    audience: str | None = None
    # Whether the id and the secret go in the form, and not in a header.
    in_body: bool = False
    allow_private: bool = False


@dataclass(frozen=True, slots=True)
class Call:
    """One attempt, with everything resolved: an adapter reads no store."""

    tenant: str
    task: str
    run_id: str
    attempt: int
    target: Target | MailTarget
    # The envelope, or the target's `input` filled in from it.
    payload: JsonValue = field(repr=False)
    # The same for every attempt of one generation of a run. At most 56 of [A-Za-z0-9-].
    idempotency_key: str
    traceparent: str
    # The engine stops the call after this long. Adapters that cannot be stopped use it as their own limit.
    timeout: timedelta
    # The target's headers, secrets filled in.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Standard Webhooks keys (`whsec_...`). Each one signs.
    signing_keys: tuple[str, ...] = field(default=(), repr=False)
    # Whether the URL may lead to an address that is not public. Link-local addresses are refused regardless.
    allow_private: bool = False
    # The instant that the run works for, in RFC 3339.
    as_of: str = ""
    # Where the target has a path or a query: its whole URL, filled in and escaped.
    url: str | None = field(default=None, repr=False)
    oauth: OAuthClient | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a call ended.

    `accepted` means that the work goes on elsewhere, and `handle` names it for `poll` and `abort`.
    `stopped` answers `Flight.stop`. A failure is `refused` if it is certain that nothing was done, and a later try may
    work. It then costs the run no attempt, and its `error` says who refused.
    """

    kind: Literal["succeeded", "failed", "accepted", "stopped"]
    result: JsonValue = None
    error: str | None = None
    status: int | None = None
    retryable: bool = True
    retry_after: timedelta | None = None
    handle: str | None = None
    refused: bool = False


class CallFailed(Exception):
    """Ends a call, within an adapter, before its request has been sent."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.error)
        self.outcome = outcome


class Flight(Protocol):
    """A call in the air."""

    def stop(self) -> None:
        """Ends or abandons the call, without blocking. `done` follows soon, unless it has been called already."""


class Targets(Protocol):
    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        """Begins the call without blocking, and repeats it only if refused. Calls `done` once, from any thread."""

    def poll(self, handle: str) -> Outcome | None:
        """How accepted work ended, or None while it goes on. Raises `Unavailable` if it cannot tell."""

    def abort(self, handle: str) -> None:
        """Stops accepted work, if it still goes on. Raises `Unavailable` if it could not."""
