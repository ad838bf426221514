"""Optimistic transactions, through which every change to the store goes. A step is run again if its commit conflicts.

A step is a function of a `Transaction`. It may be called several times, so it has no effects but those it stages.

Steps are run in batches. Within a batch each sees what the earlier ones staged, and steps that share an item are
bundled into one commit: fifty claims on one quota are one write of the quota, not fifty races for it.
"""

import logging
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeVar, cast

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import R, Reader
from onbeat.model.errors import Contended, OnbeatError, TooLarge, Unavailable
from onbeat.model.record import Key, Record
from onbeat.ports.store import MAX_COMMIT_WRITES, Check, CommitResult, Delete, Put, Span, Write, check_limits
from onbeat.ports.timers import Wake

# A batch has enough steps to share an fsync or a request, but so few that the first does not wait long for the last.
BATCH = 100
MAX_CONFLICTS = 40
# After this many, a caller that must not wait is given its steps back.
QUICK_CONFLICTS = 2

T = TypeVar("T")
V = TypeVar("V")


class _Staged(NamedTuple):
    # A record of None deletes the item.
    record: Record | None
    topics: tuple[str, ...] = ()


@dataclass(eq=False)
class _Bundle:
    """Steps that commit together."""

    steps: list[int] = field(default_factory=list)
    writes: dict[Key, _Staged] = field(default_factory=dict)
    checks: set[Key] = field(default_factory=set)
    wakes: list[Wake] = field(default_factory=list)
    effects: list[Callable[[], None]] = field(default_factory=list)
    full: bool = False

    def absorb(self, later: "_Bundle") -> None:
        self.steps += later.steps
        self.writes |= later.writes
        self.checks |= later.checks
        self.wakes += later.wakes
        self.effects += later.effects


class _Postponed(BaseException):
    """The step's bundle is full, so it waits for the next round."""


class Transaction:
    """A step's view of the store. It stages writes, and its reads see what the batch has staged so far."""

    def __init__(self, engine: Engine, now: datetime, reader: Reader, bundles: dict[Key, _Bundle], first: bool) -> None:
        self.engine = engine
        # The clock is read once for each round.
        self.now = now
        self._reader = reader
        self._bundles = bundles
        self._first = first
        self._own = _Bundle()
        self._joined: dict[_Bundle, None] = {}

    @property
    def stored(self) -> Reader:
        """Reads what is stored, without what the batch has staged, and without joining the steps that staged it."""
        return self._reader

    def fetch(self, keys: Iterable[Key]) -> None:
        """Reads ahead, as `Reader.fetch` does."""
        self._reader.fetch(keys)

    def get(self, kind: type[R], key: Key) -> R | None:
        """Returns the record as staged, or else as stored. Returns None if it is absent or staged for deletion."""
        staged = self._staged(key)
        return cast("R | None", staged.record) if staged else self._reader.get(kind, key)

    def get_unlikely(self, kind: type[R], key: Key) -> R | None:
        """Returns a record that is about to be put and almost never exists, reading it only after a conflict."""
        # If the reader has already fetched the item, the put's condition would pass, so the step must see the item.
        unread = self._first and not self._staged(key) and not self._reader.revision(key)
        return None if unread else self.get(kind, key)

    def query(self, kind: type[R], partition: str, span: Span, *, limit: int) -> list[R]:
        """Returns up to `limit` records of a range in ascending order, including staged changes.

        The range is not a condition of the commit. Guard it with an item that its writers also write.
        """
        keys = {key for key in (*self._bundles, *self._own.writes) if key.partition == partition}
        # Each staged key may be a delete. Rounding up lets the steps of a batch share a few reads.
        keys.update(self._reader.keys(partition, span, limit=limit + (1 << len(keys).bit_length())))
        records: list[R] = []
        for key in sorted(keys):
            if len(records) < limit and (span.low or "") <= key.sort <= (span.high or key.sort):
                records += filter(None, [self.get(kind, key)])
        return records

    def put(self, record: Record, *topics: str) -> None:
        """Stages a write, and sends it to the change feed if it has topics.

        The write requires that the item is unchanged since it was read or, if it was not read, that it does not exist.
        """
        earlier = self._staged(key := record.key)
        self._own.writes[key] = _Staged(record, tuple(dict.fromkeys((*earlier.topics, *topics))) if earlier else topics)

    def overwrite(self, record: Record, *topics: str) -> None:
        """Puts a record in place of whatever is there, readable or not."""
        self._reader.fetch([record.key])
        self.put(record, *topics)

    def delete(self, key: Key) -> None:
        """Stages the removal of an item, on condition that it is unchanged since it was read."""
        if not self._staged(key):
            self._reader.fetch([key])
        self._own.writes[key] = _Staged(None)

    def check(self, key: Key) -> None:
        """Makes the commit conditional on an item that was read but is not written."""
        self._own.checks.add(key)

    def read_in_order(self, first: Key, second: Key) -> bool:
        """Whether the second item was read after the first, as `Reader.read_in_order` says."""
        return self._reader.read_in_order(first, second)

    def wake(self, wake: Wake) -> None:
        """Arms a timer after the commit. A crash in between leaves the run to the sweep."""
        self._own.wakes.append(wake)

    def afterwards(self, effect: Callable[[], None]) -> None:
        """Registers a function to call once the commit has succeeded."""
        self._own.effects.append(effect)

    def _staged(self, key: Key) -> _Staged | None:
        if key in self._own.writes:
            return self._own.writes[key]
        if (bundle := self._bundles.get(key)) is None:
            return None
        if bundle.full:
            raise _Postponed
        self._joined[bundle] = None
        return bundle.writes[key]

    def _bundle(self, step: int, max_steps: int) -> _Bundle:
        """Merges this step with every bundle whose writes it saw."""
        self._own.steps.append(step)
        parts = [*self._joined, self._own]
        if self._joined:
            items = len({key for part in parts for keys in (part.writes, part.checks) for key in keys})
            if items > MAX_COMMIT_WRITES or sum(len(part.steps) for part in parts) > max_steps:
                for part in self._joined:
                    part.full = True
                raise _Postponed
        merged = parts[0]
        for part in parts[1:]:
            merged.absorb(part)
        for part in parts[1:] or parts:
            self._bundles.update(dict.fromkeys(part.writes, merged))
        return merged


def transact(engine: Engine, step: Callable[[Transaction], V]) -> V:
    """Runs one step and commits it, retrying on conflicts. Returns what the step returned, or raises its error."""
    (result,) = transact_each(engine, [step], lambda txn, step: step(txn))
    if isinstance(result, Exception):
        raise result
    return result


def transact_each(
    engine: Engine,
    subjects: Sequence[T],
    step: Callable[[Transaction, T], V],
    *,
    prefetch: Callable[[Reader, list[T]], Any] | None = None,
    order: Callable[[Reader, T], str] | None = None,
    wait: bool = True,
    read_once: str | None = None,
) -> list[V | Exception]:
    """Runs `step` on each subject, and returns what it returned or raised. A step that raises writes nothing.

    `Unavailable` as a result means that the step may or may not have been committed. Without `wait`, this never sleeps
    between conflicts: a step that keeps losing has `Contended` as its result, and the caller tries it again later.
    `read_once` is a partition on which no commit depends, and whose items a batch therefore need not read again.
    """
    results: list[Any] = [None] * len(subjects)
    for start in range(0, len(subjects), BATCH):
        batch = _Batch(engine, subjects, step, results, MAX_CONFLICTS if wait else QUICK_CONFLICTS)
        pending = list(range(start, min(start + BATCH, len(subjects))))
        reader = None
        try:
            while pending:
                reader = Reader(engine.store, reader.items_in(read_once) if reader and read_once else None)
                if prefetch:
                    prefetch(reader, [subjects[index] for index in pending])
                if order:
                    pending = [index for _, index in sorted((order(reader, subjects[i]), i) for i in pending)]
                pending = batch.run_round(reader, pending)
        except Unavailable as error:
            for index in pending:
                results[index] = error
        _arm(engine, batch.wakes)
    return results


def raise_if_all_failed(results: Iterable[object]) -> None:
    """Raises the first error if there is nothing else, for a pass that carries on past single failures.

    A fault of one record, such as damage, does not count as a failure of the pass.
    """
    first = None
    for result in results:
        if not isinstance(result, Exception):
            return
        if isinstance(result, Unavailable) or not isinstance(result, OnbeatError):
            first = first or result
    if first:
        raise first


def raise_first(results: Sequence[V | Exception]) -> list[V]:
    """Raises the first exception among the results, or returns them all if there is none."""
    for result in results:
        if isinstance(result, Exception):
            raise result
    return cast(list[V], results)


@dataclass
class _Batch:
    engine: Engine
    subjects: Sequence[Any]
    step: Callable[[Transaction, Any], Any]
    results: list[Any]
    max_conflicts: int
    wakes: list[Wake] = field(default_factory=list)
    conflicts: int = 0
    max_steps: int = BATCH

    def run_round(self, reader: Reader, pending: list[int]) -> list[int]:
        """Decides and commits. Returns the steps that have to be run again."""
        bundles, again = self._decide(reader, pending)
        commits: dict[_Bundle, list[Write]] = {}
        for bundle in bundles:
            try:
                commits[bundle] = _writes(bundle, reader)
            except TooLarge as error:
                if len(bundle.steps) == 1:
                    self.results[bundle.steps[0]] = error
                else:
                    self.max_steps = min(self.max_steps, len(bundle.steps) // 2)
                    again += bundle.steps
        to_write = {bundle: writes for bundle, writes in commits.items() if writes}
        answers = self.engine.store.commit_many(list(to_write.values())) if to_write else []
        by_bundle = dict(zip(to_write, answers, strict=True))
        self.conflicts += CommitResult.CONFLICT in answers
        for bundle in commits:
            answer = by_bundle.get(bundle, CommitResult.COMMITTED)
            if answer is CommitResult.COMMITTED:
                self.wakes += bundle.wakes
                for effect in bundle.effects:
                    effect()
            elif answer is CommitResult.CONFLICT and self.conflicts < self.max_conflicts:
                again += bundle.steps
            else:
                for index in bundle.steps:
                    self.results[index] = _refusal(answer)
        if again and CommitResult.CONFLICT in answers and QUICK_CONFLICTS <= self.conflicts < self.max_conflicts:
            self.engine.clock.sleep(random.uniform(0, backoff(self.conflicts)))
        return sorted(again)

    def _decide(self, reader: Reader, pending: list[int]) -> tuple[list[_Bundle], list[int]]:
        now = self.engine.clock.now()
        by_key: dict[Key, _Bundle] = {}
        bundles: dict[_Bundle, None] = {}
        postponed = []
        for index in pending:
            txn = Transaction(self.engine, now, reader, by_key, first=not self.conflicts)
            try:
                try:
                    self.results[index] = self.step(txn, self.subjects[index])
                except Exception as error:
                    # The step stays in the bundles that it read from. If they are not committed, the error may no
                    # longer apply, and the step has to run again.
                    self.results[index] = error
                    txn._own = _Bundle()
                merged = txn._bundle(index, self.max_steps)
            except _Postponed:
                postponed.append(index)
                continue
            for absorbed in txn._joined:
                del bundles[absorbed]
            bundles[merged] = None
        return list(bundles), postponed


def backoff(conflicts: int) -> float:
    """Returns the longest pause, in seconds, before trying again after this many conflicts in a row."""
    return float(min(0.002 * 2**conflicts, 0.25))


def _refusal(answer: CommitResult) -> Unavailable:
    if answer is CommitResult.CONFLICT:
        return Contended("The same records kept being changed by others, so nothing was stored; try again")
    return Unavailable("The store did not confirm the change; try again")


def _writes(bundle: _Bundle, reader: Reader) -> list[Write]:
    writes: list[Write] = []
    for key, (record, topics) in bundle.writes.items():
        revision = reader.revision(key)
        if record is not None:
            writes.append(Put(key, record.encode(), revision, record.due, record.listing, record.expiry, topics))
        elif revision:
            writes.append(Delete(key, revision))
    if writes:
        writes += [Check(key, reader.revision(key)) for key in bundle.checks - bundle.writes.keys()]
        check_limits(writes)
    return writes


def _arm(engine: Engine, wakes: list[Wake]) -> None:
    try:
        if wakes:
            engine.timers.arm(wakes)
    except Unavailable as error:
        log("timers.unavailable", logging.WARNING, runs=len(wakes), error=str(error))
