"""What has been learned from a task's runs. The change feed keeps it, so that no run has to write it."""

from datetime import datetime

from onbeat.model.pool import Turn
from onbeat.model.record import Key, Record


class TaskStats(Record):
    """A position is the time of a run's change and then the run's id. It is how a replayed change is recognised."""

    tenant: str
    task: str
    # The latest run that has come due, unless the turn names a later one.
    last_run: str | None = None
    # Of the latest successful attempts, in seconds, oldest first, and the position of the last.
    durations: tuple[float, ...] = ()
    timed: str = ""
    breaches_in_a_row: int = 0
    # The positions of the latest of those breaches, and of the last run that met its deadlines.
    breached: tuple[str, ...] = ()
    met: str = ""
    # The same for runs that failed or were missed, and for the last that succeeded.
    failures_in_a_row: int = 0
    failed: tuple[str, ...] = ()
    succeeded: str = ""
    # How many of those failures came before the task was last resumed, and so do not count towards another pause.
    failures_paused_for: int = 0
    # Set when the task is deleted.
    expires_at: datetime | None = None

    @staticmethod
    def key_of(tenant: str, task: str) -> Key:
        # Beside the turn, where deleting the tenant finds it. It sorts before the turn's queue.
        return Key(Turn.key_for(tenant, task).partition, "+stats")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant, self.task)

    @property
    def expiry(self) -> datetime | None:
        return self.expires_at
