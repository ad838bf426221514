"""Finds the tasks that run after a task by their subscriptions, so that no other task is read."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import combinations

from pydantic import JsonValue

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, walk
from onbeat.engine.events import subscriptions
from onbeat.engine.events.own_events import RUN_UPDATED
from onbeat.model.errors import OnbeatError
from onbeat.model.event import OWN_SOURCE, Shapes, Subscription
from onbeat.model.record import digest
from onbeat.model.task import INTERNAL_PREFIX, StoredTask
from onbeat.model.trigger import MAX_PARENTS, Trigger

# With more `after` tasks than this, each task's followers are looked up instead of all being read.
MAX_LISTED_FOLLOWERS = 2000


class Followers:
    """The tasks that may follow each of a tenant's tasks. A task whose `event` is like an `after` counts."""

    def __init__(self, engine: Engine, tenant: str, *, listed: bool = True) -> None:
        """With `listed`, it reads all the subscriptions at once if they are few, which suits many questions."""
        self._engine, self._tenant, self._reader = engine, tenant, Reader(engine.store)
        self._shapes = (self._reader.get(Shapes, Shapes.key_of(tenant)) or Shapes(tenant=tenant)).shapes
        count = sum(self._shapes[shape].tasks for shape in _shapes_of_after() if shape in self._shapes)
        self._all = self.every() if listed and count <= MAX_LISTED_FOLLOWERS else None

    def every(self) -> dict[str, list[str]]:
        """Returns the followers of every task that has any."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        # The shape with no paths also has the patterns that came after the limit on shapes was reached.
        for shape in self._shapes.keys() & {*_shapes_of_after(), *_shapes_with_cancel_on()}:
            for filed in walk(self._engine.store, Subscription, Subscription.partition_of(self._tenant, shape)):
                with suppress(LookupError, TypeError):
                    pattern = json.loads(filed.pattern)
                    # With `cancel_on`, the pattern that starts the task is the first of two.
                    pattern = pattern.get("$or", [pattern])[0]
                    for parent in pattern["detail"]["task"] if pattern["source"] == [OWN_SOURCE] else ():
                        found[parent][filed.task] = None
        return {parent: sorted(_of_users(names)) for parent, names in found.items()}

    def of(self, task: str) -> list[str]:
        """Returns the names of the tasks that may run after this task."""
        if self._all is not None:
            return self._all.get(task, [])
        detail: JsonValue = {"task": task, "state": "succeeded"}
        success: dict[str, JsonValue] = {"source": OWN_SOURCE, "detail-type": RUN_UPDATED, "detail": detail}
        return _of_users(subscriptions.subscribers(self._engine, self._reader, self._tenant, success))

    def tasks_after(self, task: str) -> list[StoredTask]:
        """Returns the tasks whose `after` names this task."""
        found = self._reader.many(StoredTask, (StoredTask.key_of(self._tenant, name) for name in self.of(task)))
        return [stored for stored in found if task in parents_of(stored)]


def is_followed(engine: Engine, tenant: str, task: str) -> bool:
    """Whether some task runs after this one. In a tenant that has no `after`, that takes one read."""
    stored = Reader(engine.store).get(Shapes, Shapes.key_of(tenant))
    if not stored or stored.shapes.keys().isdisjoint(_shapes_of_after()):
        return False
    return bool(Followers(engine, tenant, listed=False).of(task))


def parents_of(stored: StoredTask) -> tuple[str, ...]:
    """Returns the tasks that this one runs after, or none if its document cannot be read."""
    with suppress(OnbeatError):
        return stored.spec.parents
    return ()


def _of_users(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(INTERNAL_PREFIX)]


@cache
def _shapes_with_cancel_on() -> frozenset[str]:
    """Such a pattern is filed under the paths that both of its parts require, which may be none."""
    paths = ("detail-type", "detail.state", "detail.task", "source")
    return frozenset(digest(*some) for count in range(len(paths) + 1) for some in combinations(paths, count))


@cache
def _shapes_of_after() -> frozenset[str]:
    """A long list may be filed under fewer paths than one name is."""
    afters = ("one", *(tuple(f"task-{n}" for n in range(count)) for count in range(1, MAX_PARENTS + 1)))
    patterns = (json.dumps(subscriptions.pattern_of(Trigger(after=after))) for after in afters)
    return frozenset(digest(*subscriptions.compiled(pattern).anchor().shape) for pattern in patterns)
