"""Typed reads of the store. A reader fetches each item once, so what it returns is consistent with itself."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import filterfalse
from typing import TypeVar, cast

from onbeat.engine.core.log import log
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.record import Key, Record
from onbeat.ports.store import EVERYTHING, Item, Listed, Span, Store

R = TypeVar("R", bound=Record)

PAGE = 500
# Sorts after any character of a key.
LAST = "~"
# A burst's tasks are parsed when they are planned, and not again when their runs are claimed.
SHARED_RECORDS = 2048
MAX_SHARED_BYTES = 4096


@lru_cache(maxsize=SHARED_RECORDS)
def _parsed(kind: type[Record], body: str) -> Record:
    return kind.decode(body)


class Reader:
    """A cache over the store that fetches each item once and decodes it into a record."""

    def __init__(self, store: Store, known: Mapping[Key, Item | None] | None = None) -> None:
        """`known` are items that have been read already."""
        self._store = store
        self._items: dict[Key, Item | None] = dict(known or {})
        # For each fetched item, a number that rises with each request.
        self._requests: dict[Key, int] = {}
        self._records: dict[Key, Record] = {}
        self._ranges: dict[tuple[str, Span], tuple[int, list[Key]]] = {}

    def fetch(self, keys: Iterable[Key]) -> None:
        """Reads ahead, in one request, what `get` would read one at a time."""
        if wanted := dict.fromkeys(filterfalse(self._items.__contains__, keys)):
            self._items.update(wanted | self._store.get_many(list(wanted)))
            self._requests.update(dict.fromkeys(wanted, len(self._items)))

    def get(self, kind: type[R], key: Key) -> R | None:
        """Returns the record at a key, or None if there is none. Raises if the record cannot be decoded."""
        if key not in self._records:
            if key not in self._items:
                self.fetch([key])
            if (item := self._items[key]) is None:
                return None
            shared = kind.seldom_changes and len(item.body) <= MAX_SHARED_BYTES
            self._records[key] = _parsed(kind, item.body) if shared else kind.type_at(key).decode(item.body)
        return cast(R, self._records[key])

    def many(self, kind: type[R], keys: Iterable[Key], *, strict: bool = False) -> list[R]:
        """Returns the records that exist and can be read, in order. One bad record does not hide the others.

        With `strict`, a record of a newer format raises instead, for a caller that would lose work by skipping it.
        """
        keys = list(keys)
        self.fetch(keys)
        records = []
        for key in keys:
            try:
                if record := self.get(kind, key):
                    records.append(record)
            except (Damaged, NewerFormat) as error:
                if strict and isinstance(error, NewerFormat):
                    raise
                log("store.unreadable", logging.ERROR, key=list(key), error=str(error))
        return records

    def keys(self, partition: str, span: Span = EVERYTHING, *, limit: int) -> list[Key]:
        """Returns up to `limit` keys of a range, and caches their items."""
        asked, keys = self._ranges.get((partition, span), (0, []))
        if asked < limit and len(keys) == asked:
            items = self._store.query(partition, span, limit=limit)
            for item in items:
                self._items.setdefault(item.key, item)
            keys = [item.key for item in items]
            self._ranges[partition, span] = limit, keys
        return keys[:limit]

    def query(
        self, kind: type[R], partition: str, span: Span = EVERYTHING, *, limit: int, strict: bool = False
    ) -> list[R]:
        """Returns the readable records among the first `limit` items of a range. `strict` is as for `many`."""
        return self.many(kind, self.keys(partition, span, limit=limit), strict=strict)

    def items_in(self, partition: str) -> dict[Key, Item | None]:
        """Returns what has been fetched from one partition."""
        return {key: item for key, item in self._items.items() if key.partition == partition}

    def mentions(self, key: Key, texts: Iterable[str]) -> bool:
        """Whether a fetched item's body contains all of these texts. This is far cheaper than decoding it."""
        item = self._items[key]
        return item is not None and all(text in item.body for text in texts)

    def read_in_order(self, first: Key, second: Key) -> bool:
        """Whether both items have been fetched, and the second by a later request. One request is not a snapshot."""
        return self._requests.get(first, len(self._items)) < self._requests.get(second, 0)

    def revision(self, key: Key) -> str | None:
        """Returns the revision at which an item was read, or None if it is absent or has not been read."""
        item = self._items.get(key)
        return item and item.revision


def past(span: Span, position: str | None) -> Span:
    """Returns the part of `span` from `position` on. The position itself is included, for the caller to drop."""
    if position is None:
        return span
    if span.descending:
        return Span(span.low, min(position, span.high or position), descending=True)
    return Span(max(position, span.low or position), span.high)


def is_empty(span: Span) -> bool:
    """Whether the span's bounds have crossed, so that no key can be in it."""
    return span.low is not None and span.high is not None and span.low > span.high


def walk(
    store: Store, kind: type[R], partition: str, span: Span = EVERYTHING, *, page: int = PAGE, strict: bool = False
) -> Iterator[R]:
    """Yields every readable record of a range, holding one page in memory at a time."""
    for reader, keys in pages(store, partition, span, page):
        yield from reader.many(kind, keys, strict=strict)


def pages(store: Store, partition: str, span: Span, page: int) -> Iterator[tuple[Reader, list[Key]]]:
    """Yields each page of a range's keys, with the reader that holds its items. Pages grow as the caller reads on."""
    last = None
    while not is_empty(span):
        reader = Reader(store)
        keys = reader.keys(partition, past(span, last), limit=page + 1)
        yield reader, [key for key in keys if key.sort != last]
        if len(keys) <= page:
            return
        last, page = keys[-1].sort, max(page, min(2 * page, PAGE))


def walk_list(store: Store, name: str, span: Span = EVERYTHING, *, page: int = PAGE) -> Iterator[Key]:
    """Yields the key of every entry in a range of a list."""
    return (entry.key for entry in _entries(store, name, span, page))


def walk_positions(store: Store, name: str, span: Span = EVERYTHING, *, page: int = PAGE) -> Iterator[str]:
    """Yields the position of every entry in a range of a list."""
    return (entry.position for entry in _entries(store, name, span, page))


def _entries(store: Store, name: str, span: Span, page: int) -> Iterator[Listed]:
    last = None
    while not is_empty(span):
        entries = store.listed(name, past(span, last), limit=page + 1)
        yield from (entry for entry in entries if entry.position != last)
        if len(entries) <= page:
            return
        last = entries[-1].position


T = TypeVar("T")


def batches(things: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields the things in lists of `size`. The last list may be shorter."""
    batch: list[T] = []
    for thing in things:
        batch.append(thing)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch
