"""What the agent's threads share: when to try the server again, and the agent's own log."""

import random
from contextlib import suppress
from datetime import UTC, datetime

from onbeat.cli import output
from onbeat.cli.client import Refused, Unreachable

FIRST_WAIT_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 5.0


def is_passing(error: Exception) -> bool:
    """Whether the same request may work later."""
    return isinstance(error, Unreachable) or (
        isinstance(error, Refused) and (error.status in (408, 429) or error.status >= 500)
    )


def backoff(failures: int) -> float:
    """Returns the seconds to wait after this many failures in a row. They are spread, since agents fail together."""
    return min(FIRST_WAIT_SECONDS * 2.0 ** min(failures, 10), LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)


def note(text: str) -> None:
    # A closed terminal must not end a command.
    with suppress(OSError):
        output.note(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}")
