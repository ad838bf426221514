"""The items that were lately read or written, for the one process that makes every write."""

import threading
from collections.abc import Callable, Iterable, Sequence

from onbeat.ports.store import Item, Key

# Of each of the two generations. A burst of some thousands of runs fits, with their tasks and turns.
MAX_BYTES = 9_000_000
# What Python spends on an entry besides its body.
ENTRY_BYTES = 500


class ItemCache:
    """Safe to share between threads. It also remembers that an item is absent."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._young: dict[tuple[str, str], Item | None] = {}
        self._old: dict[tuple[str, str], Item | None] = {}
        self._bytes = 0
        self._writes = 0
        self._writing = False

    def get_many(self, keys: Sequence[Key], read: Callable[[list[Key]], dict[Key, Item]]) -> dict[Key, Item]:
        """Returns the items that exist, and calls `read` for those that it does not know."""
        found, unknown = {}, []
        with self._lock:
            writes = self._writes
            for key in keys:
                if key in self._young:
                    item = self._young[key]
                elif key in self._old:
                    self._keep(key, item := self._old[key])
                else:
                    unknown.append(key)
                    continue
                if item:
                    found[key] = item
        if unknown:
            found |= (fresh := read(unknown))
            with self._lock:
                # After a write, what was read may be older than what the cache holds or has just dropped.
                for key in unknown if writes == self._writes and not self._writing else ():
                    self._keep(key, fresh.get(key))
        return found

    def writing(self, keys: Iterable[tuple[str, str]]) -> None:
        """Forgets the items of a commit that is about to be made. Whoever sees it in the file must see it here too."""
        with self._lock:
            self._writing = True
            for key in keys:
                self._young.pop(key, None)
                self._old.pop(key, None)

    def written(self, items: Iterable[tuple[Key, Item | None]]) -> None:
        """Ends `writing`, with what the commit has stored."""
        with self._lock:
            self._writes, self._writing = self._writes + 1, False
            for key, item in items:
                self._keep(key, item)

    def clear(self) -> None:
        with self._lock:
            self._young, self._old, self._bytes, self._writes = {}, {}, 0, self._writes + 1

    def _keep(self, key: Key, item: Item | None) -> None:
        self._young[key] = item
        self._bytes += ENTRY_BYTES + (len(item.body) if item else 0)
        if self._bytes > MAX_BYTES:
            self._young, self._old, self._bytes = {}, self._young, 0
