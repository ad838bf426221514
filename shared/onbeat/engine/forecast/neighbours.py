"""Finds the tasks that share a mutex, pool or chain, without reading all of a large tenant at each registration.

Each call reads one more page of the tenant's tasks into a cache in this process, and starts a new round after the last
page. So a tenant whose tasks fit in one page is always seen in full. The cache holds only names: the tasks themselves
are read each time.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.pool import pool_name
from onbeat.model.task import StoredTask, task_partition
from onbeat.ports.store import Span, Store
from onbeat.rules.forecast.profile import demands_in

PAGE = 1000
MAX_REMEMBERED_TENANTS = 32
# A round that began longer ago than this counts as partial, because another process may have changed the tasks.
FRESH_FOR = timedelta(minutes=15)


class Neighbours(NamedTuple):
    """The stored tasks that may conflict with the tasks being registered."""

    tasks: list[StoredTask]
    # Whether there may be more.
    partial: bool


@dataclass
class _LinkCache:
    lock: threading.Lock = field(default_factory=threading.Lock)
    # By task: the revision of its item, and its links.
    seen: dict[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    members: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The tasks that this round has come across. The others are forgotten at its end.
    met: set[str] = field(default_factory=set)
    position: str | None = None
    round_began: datetime | None = None
    # When the latest finished round began.
    whole_as_of: datetime | None = None

    def note(self, name: str, revision: str, links: tuple[str, ...]) -> None:
        self.forget(name)
        for link in links:
            self.members[link].add(name)
        self.seen[name] = revision, links
        self.met.add(name)

    def forget(self, name: str) -> None:
        for link in set(self.seen.pop(name, ("", ()))[1]):
            self.members[link].discard(name)
            if not self.members[link]:
                del self.members[link]

    def end_round(self) -> None:
        for name in self.seen.keys() - self.met:
            self.forget(name)
        self.met, self.whole_as_of = set(), self.round_began


_caches: WeakKeyDictionary[Store, dict[str, _LinkCache]] = WeakKeyDictionary()
_caches_lock = threading.Lock()


def neighbours(engine: Engine, tenant: str, drafts: Iterable[StoredTask], most: int) -> Neighbours:
    """Returns up to `most` stored tasks that are linked to the drafts, directly or indirectly, nearest first."""
    cache, now = _cache_of(engine.store, tenant), engine.clock.now()
    with cache.lock:
        _read_next_page(engine.store, tenant, cache, now)
        whole = cache.whole_as_of is not None and now - cache.whole_as_of <= FRESH_FOR
    newest = list(drafts)
    known, tried, found = {draft.name for draft in newest}, set[str](), list[StoredTask]()
    while newest:
        links = {link for task in newest for link in (*_links(task.document), task.name)} - tried
        tried |= links
        with cache.lock:
            names = {name for link in links for name in cache.members.get(link, ())}
        names |= {parent for task in newest for parent in _parents(task.document)}
        wanted = sorted(names - known)
        known.update(wanted)
        keys = (StoredTask.key_of(tenant, name) for name in wanted[: most - len(found)])
        newest = Reader(engine.store).many(StoredTask, keys)
        if len(wanted) > most - len(found):
            return Neighbours(found + newest, partial=True)
        found += newest
    return Neighbours(found, partial=not whole)


def remember(engine: Engine, tenant: str, drafts: Iterable[StoredTask]) -> None:
    """Caches the links of tasks that may be about to be stored. A link that is never stored costs one extra read."""
    cache = _cache_of(engine.store, tenant)
    with cache.lock:
        for draft in drafts:
            before = cache.seen.get(draft.name, ("", ()))[1]
            cache.note(draft.name, "", tuple({*before, *_links(draft.document)}))


def _cache_of(store: Store, tenant: str) -> _LinkCache:
    with _caches_lock:
        caches = _caches.setdefault(store, {})
        caches[tenant] = caches.pop(tenant) if tenant in caches else _LinkCache()
        if len(caches) > MAX_REMEMBERED_TENANTS:
            del caches[next(iter(caches))]
        return caches[tenant]


def _read_next_page(store: Store, tenant: str, cache: _LinkCache, now: datetime) -> None:
    if cache.position is None:
        cache.round_began = now
    items = store.query(task_partition(tenant), Span(low=cache.position), limit=PAGE + 1)
    for item in items:
        if cache.seen.get(item.key.sort, ("",))[0] != item.revision:
            with suppress(Damaged, NewerFormat):
                cache.note(item.key.sort, item.revision, _links(StoredTask.decode(item.body).document))
    cache.met.update(item.key.sort for item in items)
    cache.position = items[-1].key.sort if len(items) > PAGE else None
    if cache.position is None:
        cache.end_round()


def _links(document: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the names of the task's mutexes, pools and named throttle, and of the tasks that it runs after."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        shared = [pool_name("throttle", name)] if isinstance(name := document.get("throttle"), str) else []
        return (*demands_in(document), *shared, *_parents(document))
    return ()


def _parents(document: Mapping[str, Any]) -> list[str]:
    after = trigger.get("after") if isinstance(trigger := document.get("trigger"), dict) else None
    return [name for name in (after if isinstance(after, list) else [after]) if isinstance(name, str)]
