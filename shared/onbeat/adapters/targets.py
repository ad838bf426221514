"""The Targets port, for every kind of target."""

from collections.abc import Callable
from typing import Protocol

from onbeat.adapters.aws.roles import Roles
from onbeat.adapters.aws.targets import AwsTargets
from onbeat.adapters.http.targets import HttpTargets
from onbeat.model.errors import Invalid
from onbeat.ports.targets import Call, Flight, Outcome

_SERVICES = {"lambda": "lambda", "queue": "sqs", "state_machine": "stepfunctions", "ecs": "ecs", "event": "events"}


class Starter(Protocol):
    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight: ...


class RoutedTargets:
    """`done` must not block: for `url` targets it runs on the thread that carries all of them."""

    def __init__(self, own_bus: str | None = None) -> None:
        roles = Roles()
        self._http = HttpTargets(roles=roles)
        self._aws = AwsTargets(own_bus, roles=roles)
        self._starters: dict[str, Starter | None] = {"url": self._http, "job": None, "command": None, "mail": None}

    def add(self, kind: str, starter: Starter) -> None:
        """For the kinds of target that only some servers have: `job`, `command` and `mail`."""
        self._starters[kind] = starter

    def start(self, call: Call, done: Callable[[Outcome], None]) -> Flight:
        if (starter := self._starters.get(call.target.kind, self._aws)) is None:
            what = "send mail" if call.target.kind == "mail" else f"run {call.target.kind}s"
            raise Invalid(f"target.{call.target.kind}", f"this server does not {what}")
        return starter.start(call, done)

    def warm(self, kind: str) -> None:
        """Does ahead what makes the first call to this kind of target slow. It sends nothing."""
        if kind == "url":
            self._http.warm()
        elif service := _SERVICES.get(kind):
            # Imported here, so that a server with no AWS target never loads boto3.
            from onbeat.adapters.aws.clients import aws_client

            # Most of a client's cost is the service's model, which the process keeps for its later clients.
            aws_client(service).close()

    def catch_up(self, longest: float) -> None:
        self._http.catch_up(longest)

    def poll(self, handle: str) -> Outcome | None:
        return self._aws.poll(handle)

    def abort(self, handle: str) -> None:
        self._aws.abort(handle)

    def close(self) -> None:
        self._http.close()
        self._aws.close()
