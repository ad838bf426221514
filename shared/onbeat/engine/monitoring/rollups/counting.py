"""The pass that counts runs into ledgers, and sums those up. It starts at a tenant's oldest run.

Each commit is conditional on the tenant's cursor, which is read before anything else. So a pass may be cut off at any
point, and two may run at once.
"""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import LAST, Reader, batches, pages, walk
from onbeat.engine.core.sharing import owned_here
from onbeat.engine.core.transaction import Transaction, raise_first, raise_if_all_failed, transact, transact_each
from onbeat.engine.monitoring.rollups import ledgers, marks
from onbeat.engine.monitoring.rollups.ledgers import LEDGER_RUNS, Counted, hour_of, start_of
from onbeat.engine.monitoring.rollups.totals import Totals
from onbeat.engine.monitoring.run_index import RunIndex
from onbeat.engine.runs.run_times import far_times
from onbeat.engine.tenants.tenants import every_tenant, find_tenant
from onbeat.model.errors import Damaged
from onbeat.model.record import Key, Record, stamp
from onbeat.model.rollup import (
    DUE_PARTITION,
    LEVELS,
    Level,
    RollupCursor,
    RollupDue,
    Summary,
    SummaryPage,
    Sums,
    rollup_partition,
)
from onbeat.model.run import Run, instant_in
from onbeat.model.tenant import Tenant
from onbeat.model.time import EPOCH
from onbeat.ports.store import Span
from onbeat.rules.runs.sla import judge
from onbeat.rules.schedule.timetable import MOMENT

# A tenant with few runs is counted this often, and always well within the retention of its runs.
LONGEST_WAIT = timedelta(hours=6)
NEW_TENANTS_EVERY = timedelta(minutes=5)
# Under this name is the time at which to look for new tenants.
_ALL_TENANTS = "*"
LONGEST_PASS = timedelta(seconds=12)
# An hour with fewer runs is read as quickly from its ledger.
FEWEST_SUMMARISED = 200
# About how many numbers go on one page of a summary, at no more than 12 bytes each.
PAGE_NUMBERS = 20_000
# How far before a corrected clock's time runs are counted again.
RECOUNTED_AFTER_JUMP = timedelta(minutes=5)


class _Overtaken(Exception):
    """Another pass has moved the cursor, or the tenant has been deleted."""


def roll_up(engine: Engine) -> int:
    """Counts the runs of each tenant that is due for it, and returns how many tenants that was. They take turns."""
    now = engine.clock.now()
    found = (each for each in _dues(engine, now) if each.at <= now)
    due = owned_here(engine, "rollups", found, lambda each: each.tenant)
    turns = [(each, _Count(engine, each).steps()) for each in sorted(due, key=lambda each: each.at)]
    outcomes: list[Exception | None] = []
    while turns and engine.clock.now() - now < LONGEST_PASS:
        each, steps = turns.pop(0)
        try:
            if next(steps, False):
                turns.append((each, steps))
            else:
                outcomes.append(None)
        except _Overtaken:
            outcomes.append(None)
        except Exception as error:
            log("rollups.failed", logging.ERROR, exception=error, tenant=each.tenant)
            outcomes.append(error)
    raise_if_all_failed(outcomes)
    return len(due)


def _dues(engine: Engine, now: datetime) -> list[RollupDue]:
    """Returns each tenant's record. Now and then it looks for tenants that have none, and gives them one."""
    dues = {due.tenant: due for due in walk(engine.store, RollupDue, DUE_PARTITION)}
    wait = min(NEW_TENANTS_EVERY, engine.settings.retention / 4)
    if (looked := dues.pop(_ALL_TENANTS, None)) is None or not now < looked.at <= now + wait:
        new = [RollupDue(tenant=each.name, at=now) for each in every_tenant(engine) if each.name not in dues]
        marks.store_each(engine, [(each.tenant, each) for each in new])
        transact(engine, lambda txn: txn.overwrite(RollupDue(tenant=_ALL_TENANTS, at=now + wait)))
        return [*dues.values(), *new]
    return list(dues.values())


def cursor_of(source: Reader | Transaction, tenant: str) -> RollupCursor | None:
    """Returns the tenant's cursor. Without one, counting starts again, which loses and doubles nothing."""
    with suppress(Damaged):
        return source.get(RollupCursor, RollupCursor.key_of(tenant))
    return None


def turn_back(engine: Engine, tenant: str) -> None:
    """Forgets what was counted while the clock was ahead. A run that is still stored is counted when its time comes."""
    now, reader = engine.clock.now(), Reader(engine.store)
    partition = rollup_partition(tenant, "ledger")
    ahead = _keys_after(engine, partition, now)
    # A ledger that reaches beyond now goes whole, so counting goes on from the one before it.
    before = reader.keys(partition, Span(stamp(start_of(now, ledgers.HOUR)), stamp(now), descending=True), limit=1)
    kept_to = now if not ahead else instant_in(before[0].sort) if before else start_of(now, ledgers.HOUR)
    until = min(kept_to, now - RECOUNTED_AFTER_JUMP)

    def step(txn: Transaction) -> None:
        txn.overwrite(RollupDue(tenant=tenant, at=now))
        if (cursor := cursor_of(txn, tenant)) and cursor.until > until:
            stale = {level: tuple(sorted({*cursor.stale[level], start_of(now, LEVELS[level][0])})) for level in LEVELS}
            txn.put(cursor.but(until=until, after=None, version=cursor.version + 1, stale=stale))

    transact(engine, step)
    ahead += _keys_after(engine, rollup_partition(tenant, "stretch"), now)
    for level, (length, _) in LEVELS.items():
        ahead += _keys_after(engine, rollup_partition(tenant, level), now - length)
    raise_first(transact_each(engine, ahead, Transaction.delete, prefetch=Reader.fetch))


def _keys_after(engine: Engine, partition: str, at: datetime) -> list[Key]:
    return [key for _, keys in pages(engine.store, partition, Span(low=stamp(at) + LAST), 50) for key in keys]


class _Count:
    """One tenant's part of a pass."""

    def __init__(self, engine: Engine, due: RollupDue) -> None:
        self._engine, self._tenant, self._due = engine, due.tenant, due
        self._stored: RollupCursor | None = None
        self._cursor = RollupCursor(
            tenant=due.tenant, began_at=engine.clock.now(), until=EPOCH, stale=dict.fromkeys(LEVELS, ())
        )

    def steps(self) -> Iterator[bool]:
        """Does a few commits each time that it is advanced."""
        self._stored = cursor_of(Reader(self._engine.store), self._tenant)
        self._cursor = self._stored or self._cursor
        yield from self._recount()
        edge = self._engine.clock.now() - marks.settling(self._engine.settings)
        span = Span(self._cursor.after or stamp(self._cursor.until), stamp(edge))
        keys = (key for key in RunIndex(self._engine, self._tenant).in_order(span) if key.sort != self._cursor.after)
        for _, of_hour in itertools.groupby(keys, key=lambda key: key.sort[:11]):
            for batch in batches(of_hour, LEDGER_RUNS):
                self._count(batch)
                self._summarise()
                yield True
        if self._cursor.until < edge:
            self._commit(lambda _: self._cursor.but(until=start_of(edge, MOMENT), after=None))
        self._summarise()
        transact(self._engine, self._come_back)

    def _count(self, keys: list[Key]) -> None:
        runs = self._judged(keys)

        def step(txn: Transaction) -> RollupCursor:
            done, cursor = self._enter(txn, runs)
            return cursor.but(until=max(instant_in(done[-1]), cursor.until), after=done[-1])

        while runs:
            self._commit(step)
            runs = {identity: each for identity, each in runs.items() if identity > (self._cursor.after or "")}

    def _recount(self) -> Iterator[bool]:
        partition, span = rollup_partition(self._tenant, "recount"), Span(high=stamp(self._cursor.until))
        for reader, page in pages(self._engine.store, partition, span, LEDGER_RUNS):
            for _, of_hour in itertools.groupby(page, key=lambda key: key.sort[:11]):
                for batch in batches(of_hour, LEDGER_RUNS):
                    self._recount_marked({key: reader.revision(key) for key in batch})
                    yield True

    def _recount_marked(self, marked: dict[Key, str | None]) -> None:
        """The marks were read before their runs. One that has been written again since stays, for the next pass."""
        runs = self._judged([Run.key_of(self._tenant, key.sort) for key in marked])
        done: list[str] = []

        def step(txn: Transaction) -> RollupCursor:
            nonlocal done
            done, cursor = self._enter(txn, runs)
            return cursor

        while runs:
            self._commit(step)
            runs = {identity: each for identity, each in runs.items() if identity > done[-1]}

        def unmark(txn: Transaction, key: Key) -> None:
            if txn.stored.revision(key) == marked[key]:
                txn.delete(key)

        raise_first(transact_each(self._engine, list(marked), unmark, prefetch=Reader.fetch))

    def _judged(self, keys: list[Key]) -> dict[str, Counted | None]:
        """Reads and judges the runs, and stores what they need besides their entries."""
        engine, now = self._engine, self._engine.clock.now()
        judged: dict[str, Counted | None] = dict.fromkeys(key.sort for key in keys)
        records: list[Record] = []
        for run in Reader(engine.store).many(Run, keys, strict=True):
            if (run.changed_at or now) < self._cursor.began_at:
                # A release without roll-ups may have made this change, and its feed filed nothing.
                records += far_times(engine.settings, run, now)
            if (judgement := judge(run)) is None:
                continue
            if stretch := ledgers.stretch_of(engine, run, judgement):
                records.append(stretch)
                continue
            judged[run.id] = Counted(run.task, judgement)
            if run.state == "scheduled":
                # It may be withdrawn, and the feed does not tell of deletions.
                records.append(marks.recount(engine.settings, run, now))
        marks.store_each(engine, [(self._tenant, record) for record in records])
        return judged

    def _enter(self, txn: Transaction, runs: dict[str, Counted | None]) -> tuple[list[str], RollupCursor]:
        done, changed = ledgers.enter(txn, self._tenant, runs)
        stale = dict(self._cursor.stale)
        for level, (length, _) in LEVELS.items() if changed else ():
            if (start := start_of(hour_of(done[0]), length)) not in stale[level]:
                txn.delete(Summary.key_of(self._tenant, level, start))
                stale[level] = tuple(sorted((*stale[level], start)))
        return done, self._cursor.but(stale=stale)

    def _summarise(self) -> None:
        """Makes the summaries of the stale hours and days that have ended."""
        for level, (length, _) in reversed(LEVELS.items()):
            for start in self._cursor.stale[level]:
                if start + length <= self._cursor.until:
                    self._make_summary(level, start)

    def _make_summary(self, level: Level, start: datetime) -> None:
        (length, part), version = LEVELS[level], self._cursor.version
        totals = Totals(self._engine, self._tenant, part)
        totals.add_counted((start, start + length))
        total, kept = totals.total, marks.kept_until(self._engine.settings, start + length)
        wanted = level == "day" or sum(total.codes.values()) >= FEWEST_SUMMARISED
        shared = {"tenant": self._tenant, "level": level, "start": start, "version": version, "expires_at": kept}
        made = [
            SummaryPage(**shared, number=n, tasks=tasks) for n, tasks in enumerate(_paged(totals) if wanted else ())
        ]
        for page in made[1:]:
            transact(self._engine, partial(self._put_page, page))

        def step(txn: Transaction) -> RollupCursor:
            if made:
                parts = {number - totals.number_of(start): each.binned() for number, each in totals.buckets.items()}
                txn.overwrite(made[0])
                txn.overwrite(Summary(**shared, total=total.binned(), parts=parts, pages=len(made)))
            rest = tuple(each for each in self._cursor.stale[level] if each != start)
            return self._cursor.but(stale=self._cursor.stale | {level: rest})

        self._commit(step)

    def _put_page(self, page: SummaryPage, txn: Transaction) -> None:
        self._require_cursor(txn)
        txn.check(self._cursor.key)
        txn.overwrite(page)

    def _commit(self, step: Callable[[Transaction], RollupCursor]) -> None:
        """Commits what the step stages, with the cursor that it returns."""

        def guarded(txn: Transaction) -> RollupCursor:
            self._require_cursor(txn)
            txn.put(cursor := step(txn).but(version=self._cursor.version + 1))
            return cursor

        self._stored = self._cursor = transact(self._engine, guarded)

    def _require_cursor(self, txn: Transaction) -> None:
        txn.fetch([self._cursor.key, Tenant.key_of(self._tenant)])
        if cursor_of(txn, self._tenant) != self._stored or not find_tenant(txn, self._tenant):
            raise _Overtaken

    def _come_back(self, txn: Transaction) -> None:
        """Sets the time of the next count. A hurried one is followed by another, for the runs that were too new."""
        settings, asked = txn.engine.settings, self._due.hurried
        again = not asked and any(each.hurried for each in txn.stored.many(RollupDue, [self._due.key]))
        wait = marks.settling(settings) if asked or again else min(LONGEST_WAIT, settings.retention / 4)
        if find_tenant(txn, self._tenant):
            txn.overwrite(RollupDue(tenant=self._tenant, at=txn.now + wait, hurried=again))


def _paged(totals: Totals) -> Iterator[dict[str, Sums]]:
    page: dict[str, Sums] = {}
    numbers = 0
    for task, tally in sorted(totals.tasks.items()):
        if numbers > PAGE_NUMBERS:
            yield page
            page, numbers = {}, 0
        page[task] = sums = tally.binned()
        numbers += 2 * (len(sums[0]) + len(sums[1])) + len(task) // 8 + 2
    if page:
        yield page
