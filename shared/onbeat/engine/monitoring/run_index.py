"""Lists runs by their keys alone, because reading an index entry costs much less than reading its run."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, walk_list
from onbeat.engine.tasks.webhooks import delivery_partitions
from onbeat.model.record import Key, stamp
from onbeat.model.run import State, called_off_list, instant_in, later_list, run_list, run_lists
from onbeat.ports.store import Span


def instant_of(key: Key) -> datetime:
    """Returns the time in a run's key: its slot, or when it was requested."""
    return instant_in(key.sort)


def newest_first(since: datetime, until: datetime) -> Span:
    """Returns the span of keys from `until` back to `since`, both inclusive."""
    return Span(stamp(since), stamp(until) + LAST, descending=True)


class RunIndex:
    """Reads the keys in a tenant's lists of runs."""

    def __init__(self, engine: Engine, tenant: str) -> None:
        self._store, self._tenant = engine.store, tenant
        self._deliveries = delivery_partitions(engine, tenant)

    def of_state(self, state: State, span: Span, *, most: int) -> Iterator[Key]:
        """Yields the keys among the first `most` entries of a state's list, except for webhook deliveries."""
        return self.of_tasks(itertools.islice(walk_list(self._store, run_list(self._tenant, state), span), most))

    def between(self, since: datetime, until: datetime, *, called_off: bool = True) -> Iterator[tuple[Key, str]]:
        """Yields each run's key with the name of its list, newest first, including webhook deliveries."""
        left_out = {later_list(self._tenant), *([] if called_off else [called_off_list(self._tenant)])}
        names = [name for name in run_lists(self._tenant) if name not in left_out]
        span = newest_first(since, until)
        lists = [zip(walk_list(self._store, name, span), itertools.repeat(name)) for name in names]
        merged = heapq.merge(*lists, key=lambda entry: entry[0].sort, reverse=True)
        # A run that is moving between two lists may be in both.
        return (next(entries) for _, entries in itertools.groupby(merged, key=lambda entry: entry[0]))

    def in_order(self, span: Span) -> Iterator[Key]:
        """Yields the key of each run in an ascending span, but for delayed runs that have no timer yet."""
        names = (name for name in run_lists(self._tenant) if name != later_list(self._tenant))
        merged = heapq.merge(*(walk_list(self._store, name, span) for name in names), key=lambda key: key.sort)
        return self.of_tasks(key for key, _ in itertools.groupby(merged))

    def of_tasks(self, keys: Iterable[Key]) -> Iterator[Key]:
        """Yields the keys that are not those of webhook deliveries."""
        return (key for key in keys if key.partition not in self._deliveries)
