"""What a check is, and what it is given.

A check is a generator. It yields what it is waiting for, and is resumed a moment later, so all checks advance together
on one thread. It returns what it has proved, or raises `Failed` or `Skipped`.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from onbeat.cli.client import Client, Refused
from onbeat.cli.commands.doctor.canaries import Canaries
from onbeat.cli.stack import Stack
from onbeat.ports.clock import Clock

T = TypeVar("T")
Waiting = Generator[str, None, T]


class Failed(Exception):
    def __init__(self, detail: str, remedy: str) -> None:
        super().__init__(detail)
        self.remedy = remedy


class Skipped(Exception):
    """The check does not apply, or could not be made. Its text says why."""


@dataclass
class Installation:
    client: Client
    canaries: Canaries
    clock: Clock
    on_aws: bool
    # None without --stack.
    stack: Stack | None
    # Both are in seconds.
    max_lateness: float
    patience: float

    def wait(self, what: str, look: Callable[[], T | None], extra_seconds: float = 0) -> Waiting[T | None]:
        """Returns the first true value of `look()`, or None if there is none in time."""
        began = self.clock.now()
        while not (found := look()):
            if (self.clock.now() - began).total_seconds() > self.patience + extra_seconds:
                return None
            yield what
        return found

    @property
    def in_time(self) -> str:
        return f"within {self.patience:g} s"

    def remedy(self, on_aws: str) -> str:
        """One machine has one log to read, whichever part has failed."""
        return on_aws if self.on_aws else "Read the server's log and `onbeat alerts`, then restart the server."

    def require_stack(self, otherwise: str) -> Stack:
        """Returns the stack, or skips the check. `otherwise` says why it does not apply on one machine."""
        if self.stack is None:
            raise Skipped("It needs --stack." if self.on_aws else f"It does not apply: {otherwise}.")
        return self.stack

    def require_flag(self, flag: str) -> None:
        if flag in self._flags_off:
            raise Failed(f"The flag {flag} is off.", f"Run `onbeat flags set {flag} on`.")

    @cached_property
    def _flags_off(self) -> set[str]:
        return {flag["name"] for flag in self.client.items("/flags") if not flag["enabled"]}

    @cached_property
    def not_ready(self) -> str | None:
        """Why /ready does not answer 200."""
        try:
            self.client.get("/ready")
        except Refused as refusal:
            return str(refusal)
        return None
