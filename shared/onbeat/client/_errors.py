"""What the client raises once it has given up."""

from dataclasses import dataclass

from onbeat.model.errors import OnbeatError


@dataclass(frozen=True)
class FieldProblem:
    # A path, such as `tasks[0].trigger.cron`.
    field: str
    message: str


@dataclass(frozen=True)
class Problem:
    """The server's RFC 9457 problem. For a reply that is not one, such as a proxy's, the client words `detail`."""

    status: int
    detail: str
    title: str = ""
    type: str = "about:blank"
    errors: tuple[FieldProblem, ...] = ()


class ClientError(OnbeatError):
    """The root of the client's errors. It is itself raised for a reply that is not what the API sends."""


class ApiError(ClientError):
    """The server answered, and refused."""

    problem: Problem
    status: int
    # The seconds in the reply's `Retry-After`, if it had one.
    retry_after: int | None

    def __init__(self, problem: Problem, retry_after: int | None = None) -> None:
        super().__init__(problem.detail)
        self.problem, self.status, self.retry_after = problem, problem.status, retry_after


class ConnectionFailed(ClientError):
    """No answer came."""

    # Such as "Connection refused".
    reason: str
    # Whether the request may have been carried out all the same. Send it again with the same `idempotency_key`.
    maybe_done: bool

    def __init__(self, url: str, reason: str, *, maybe_done: bool) -> None:
        lost = f"The connection to {url} was lost, so the change may or may not have been made."
        super().__init__(lost if maybe_done else f"Cannot reach Onbeat at {url} ({reason}).")
        self.reason, self.maybe_done = reason, maybe_done
