"""Where Onbeat's own events go."""

from collections.abc import Sequence
from typing import Protocol

from onbeat.model.event import Event


class Bus(Protocol):
    def publish(self, events: Sequence[Event]) -> None:
        """Raises `Unavailable` unless every event was accepted. The change feed then sends them again."""


class NoBus:
    """On one machine, Onbeat's events go only to the tenant's own tasks and webhooks, which the engine sees to."""

    def publish(self, events: Sequence[Event]) -> None:
        return
