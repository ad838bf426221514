"""The calls that have ended and are not yet recorded."""

import heapq
import itertools
import threading
from collections.abc import Iterable
from datetime import datetime
from typing import Generic, TypeVar

T = TypeVar("T")


class FinishedCalls(Generic[T]):
    """A thread-safe queue of finished calls.

    Each call must be recorded by its deadline, and before the next claim of a run of its task.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        # Entries that were taken by task stay in the heap until they reach its top.
        self._deadlines: list[tuple[datetime, int, str]] = []
        self._by_task: dict[str, dict[int, T]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, call: T, task: str, deadline: datetime) -> bool:
        """Queues a finished call of `task`, to be recorded by `deadline`. Returns whether it is the only one."""
        with self._lock:
            number = next(self._numbers)
            heapq.heappush(self._deadlines, (deadline, number, task))
            self._by_task.setdefault(task, {})[number] = call
            self._count += 1
            return self._count == 1

    def first_deadline(self) -> datetime | None:
        """Returns the earliest deadline, or None if the queue is empty."""
        with self._lock:
            return self._first_deadline()

    def take(self, tasks: Iterable[str], due_by: datetime, most: int) -> list[T]:
        """Removes and returns all calls of these tasks, and up to `most` others that are due by `due_by`."""
        with self._lock:
            taken = [call for task in tasks for call in self._by_task.pop(task, {}).values()]
            for _ in range(most):
                if (deadline := self._first_deadline()) is None or deadline > due_by:
                    break
                _, number, task = heapq.heappop(self._deadlines)
                taken.append(self._by_task[task].pop(number))
                if not self._by_task[task]:
                    del self._by_task[task]
            self._count -= len(taken)
            return taken

    def _first_deadline(self) -> datetime | None:
        while self._deadlines and self._deadlines[0][1] not in self._by_task.get(self._deadlines[0][2], ()):
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else None
