"""Hints that a run needs a worker. Losing or repeating one changes only lateness."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from onbeat.model.run import Cause


class Wake(NamedTuple):
    tenant: str
    run_id: str
    at: datetime
    cause: Cause
    # The digest of the run's key, if it is known. A busy worker takes a tenant's keys in turn.
    key: str | None = None
    # Its task's priority, if it is known. Of the wakes for one instant, the highest is taken first.
    priority: int = 0


class Timers(Protocol):
    """Both methods raise `Unavailable` if some hint could not be sent."""

    def arm(self, wakes: Sequence[Wake]) -> None:
        """Hands each wake to a worker at its time, which is past or within `Settings.reach`."""

    def arm_retry(self, wake: Wake, name: str) -> None:
        """The same, however far off the time is. `name` is unique to the attempt: at most 80 of [A-Za-z0-9-]."""
