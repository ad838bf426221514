"""The wakes that a worker has been given and has not yet acted on."""

import heapq
import itertools
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from datetime import datetime

from onbeat.ports.timers import Wake


class _Keys:
    """One tenant's due wakes. Its keys take turns, and the runs with no key count as one."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[str | None, deque[Wake]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._by_key)

    @property
    def first(self) -> Wake:
        return next(iter(self._by_key.values()))[0]

    def append(self, wake: Wake) -> None:
        self._by_key.setdefault(wake.key, deque()).append(wake)

    def popleft(self) -> Wake:
        key, queue = self._by_key.popitem(last=False)
        wake = queue.popleft()
        if queue:
            self._by_key[key] = queue
        return wake


class PendingWakes:
    """A thread-safe queue of wakes, ordered by time.

    Tenants take turns, so that one tenant's burst does not make another tenant's runs late.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._future: list[tuple[datetime, int, str, int, Wake]] = []
        self._numbers = itertools.count()
        self._due: dict[str, _Keys] = {}
        # The runs in `_due`, kept to drop duplicates. While workers are busy, the sweep keeps sending the same wakes.
        self._queued: set[tuple[str, str]] = set()

    def __len__(self) -> int:
        return len(self._future) + len(self._queued)

    def add(self, wakes: Iterable[Wake]) -> None:
        """Queues wakes, each to be handed out at its time."""
        with self._lock:
            for wake in wakes:
                heapq.heappush(self._future, (wake.at, -wake.priority, wake.run_id, next(self._numbers), wake))

    def next_at(self, may_start: Callable[[str], bool]) -> datetime | None:
        """Returns the time of the next wake, which may be past. A tenant that may not start a call has none due."""
        with self._lock:
            due = next((queue.first.at for tenant, queue in self._due.items() if may_start(tenant)), None)
            return due or (self._future[0][0] if self._future else None)

    def take(self, now: datetime, most: int, may_start: Callable[[str, int, int], bool]) -> list[Wake]:
        """Removes and returns up to `most` due wakes, taking one from each tenant in turn.

        `may_start` is asked about each, given its tenant, how many have been taken, and how many of that tenant's.
        """
        with self._lock:
            while self._future and self._future[0][0] <= now:
                wake = heapq.heappop(self._future)[-1]
                if (wake.tenant, wake.run_id) not in self._queued:
                    self._queued.add((wake.tenant, wake.run_id))
                    self._due.setdefault(wake.tenant, _Keys()).append(wake)
            taken: list[Wake] = []
            counts: dict[str, int] = {}
            refused = {}
            while self._due and len(taken) < most:
                tenant = next(iter(self._due))
                queue = self._due.pop(tenant)
                if not may_start(tenant, len(taken), counts.get(tenant, 0)):
                    refused[tenant] = queue
                    continue
                taken.append(queue.popleft())
                counts[tenant] = counts.get(tenant, 0) + 1
                self._queued.remove((tenant, taken[-1].run_id))
                if queue:
                    self._due[tenant] = queue
            self._due = refused | self._due if refused else self._due
            return taken
