"""How much a worker claims at once, and when it records the calls that have finished. Starting on time comes first."""

from datetime import datetime, timedelta

from onbeat.engine.core.transaction import BATCH
from onbeat.model.time import EPOCH

# A burst is taken to last this long after its latest full batch, while the calls go out.
BURST_TAIL = timedelta(milliseconds=500)
# No end waits longer than this to be recorded.
MAX_DELAY = timedelta(seconds=10)
# How many times in quick succession work is done at once, before it is gathered.
UNGATHERED = 20
# Below this, a batch spends more on its commit than on its runs.
LEAST_BATCH = 16
# After this long without a full batch, the next is a whole one again, so that its runs are ranked together.
SIZE_KEPT = timedelta(seconds=10)


class Gathering:
    """Lets occasional work be done at once, and work that keeps coming be done once in each interval."""

    def __init__(self, interval: timedelta) -> None:
        self._interval = interval
        self._next_at = EPOCH

    def next_at(self, now: datetime) -> datetime:
        """Returns when the work should next be done, which may be past."""
        # It is later than that only if the clock has gone back.
        return self._next_at if self._next_at <= now + self._interval else now

    def done(self, now: datetime) -> None:
        """Notes that the work was done."""
        self._next_at = min(max(self._next_at, now - UNGATHERED * self._interval), now) + self._interval


class Pacing:
    """With `gather`, the ends of a busy worker's calls share a commit even outside a burst.

    With `round_length`, a burst's batches after the first are sized to take about that long, with their calls and ends.
    That bounds how long another tenant's run waits for the batch under way, however slow or busy the machine is.
    """

    def __init__(self, gather: timedelta = timedelta(0), round_length: timedelta | None = None) -> None:
        self._gathering, self._round_length = Gathering(gather), round_length
        self._full_batch_at = EPOCH
        # A server often starts with a backlog, and with nothing warmed up.
        self._size = LEAST_BATCH if round_length else BATCH
        self._sized_at: datetime | None = None
        # Whether the latest round had a full batch.
        self._was_full = False

    def next_size(self, now: datetime) -> int:
        """Begins a round, and returns the most wakes that it should take."""
        self._sized_at = self._sized_at or now
        if self._round_length and self._was_full and now > self._full_batch_at:
            fitting = self._size * self._round_length // (now - self._full_batch_at)
            self._size, self._sized_at = max(min(fitting, 2 * self._size, BATCH), LEAST_BATCH), now
        elif abs(now - self._sized_at) > SIZE_KEPT:
            self._size = BATCH
        self._was_full = False
        return self._size

    def note_full_batch(self, now: datetime) -> None:
        """Notes that the round has taken as many wakes as it may."""
        self._full_batch_at, self._was_full = now, True

    def note_recorded(self, now: datetime) -> None:
        """Notes that the worker has recorded some ends."""
        self._gathering.done(now)

    def in_burst(self, now: datetime) -> bool:
        """Whether the worker has just taken a full batch of wakes."""
        return self._full_batch_at <= now < self._full_batch_at + BURST_TAIL

    def delays_until(self, now: datetime, *, busy: bool, room: int) -> datetime:
        """Returns until when an end may wait for the others, unless its own deadline comes first."""
        if busy and room >= BATCH and self.in_burst(now):
            return self._full_batch_at + BURST_TAIL
        return self._gathering.next_at(now)


def deadline(finished_at: datetime, lease_expires_at: datetime, lease: timedelta, *, awaited: bool) -> datetime:
    """Returns by when a call's end must be recorded. Its lease is no longer renewed, and other runs may await it."""
    return finished_at if awaited else min(finished_at + MAX_DELAY, lease_expires_at - lease / 2)
