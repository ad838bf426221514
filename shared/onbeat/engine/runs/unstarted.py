"""Keeps track, by key, of the runs that have not started and may be moved or cancelled, and counts the delayed ones.

A row is added and removed in the commit that changes its run. So a cancel that races the start either finds the row
and wins, or does not.
"""

import zlib
from collections.abc import Iterator

from onbeat.engine.core.reader import LAST, Reader
from onbeat.engine.core.transaction import Transaction
from onbeat.model.delay import DelayedCount, Unstarted
from onbeat.model.errors import Conflict
from onbeat.model.run import Run
from onbeat.model.tenant import Limits
from onbeat.ports.store import Span

# The count is spread over rows, so that a request's commits, and those of workers, do not conflict on one.
ADDING_ROWS, REMOVING_ROWS = 24, 8
NO_KEY = "-"
_ROW = Unstarted(tenant="", task="", digest=NO_KEY)

Source = Reader | Transaction


def add(txn: Transaction, run: Run, *, counted: bool = False) -> Run:
    """Files a run under its key, and returns it for the caller to save. With `counted`, the caller counts it."""
    place, delayed = (run.tenant, run.task, run.turn_key or NO_KEY), run.delay is not None
    row = _ROW.but(tenant=run.tenant, task=run.task, digest=place[2], run_id=run.id, delayed=delayed)
    if (first := txn.get(Unstarted, Unstarted.key_of(*place))) is None:
        txn.put(row)
    elif first.run_id is None:
        txn.put(row.but(others=first.others))
    else:
        txn.put(first.but(others=first.others + 1))
        txn.overwrite(row.but(first=False))
    if delayed and not counted:
        count(txn, run.tenant, 1)
    return run if run.unstarted else run.but(unstarted=True)


def remove(txn: Transaction, run: Run, *, counted: bool = False) -> Run:
    """Undoes `add`."""
    place = run.tenant, run.task, run.turn_key or NO_KEY
    first = txn.get(Unstarted, Unstarted.key_of(*place))
    if first and first.run_id == run.id:
        first = first.but(run_id=None)
    elif first:
        txn.delete(Unstarted.key_of(*place, run.id))
        first = first.but(others=max(first.others - 1, 0))
    if first and (first.run_id or first.others):
        txn.put(first)
    elif first:
        txn.delete(first.key)
    if run.delay and not counted:
        count(txn, run.tenant, -1)
    return run.but(unstarted=None)


def rows_of(source: Source, tenant: str, task: str, digest: str | None, most: int) -> Iterator[Unstarted]:
    """Yields the key's first row if it has a run, and up to `most` others, soonest first."""
    first = source.get(Unstarted, key := Unstarted.key_of(tenant, task, digest or NO_KEY))
    if first and first.run_id:
        yield first
    if first and first.others:
        yield from source.query(Unstarted, key.partition, Span(f"{key.sort}#", f"{key.sort}#{LAST}"), limit=most)


def runs_of(source: Source, tenant: str, task: str, digest: str | None, most: int) -> list[Run]:
    """Returns the runs of `rows_of`, soonest first."""
    keys = sorted(Run.key_of(tenant, row.run_id or "") for row in rows_of(source, tenant, task, digest, most))
    source.fetch(keys)
    return [run for key in keys if (run := source.get(Run, key)) and run.unstarted]


def count(txn: Transaction, tenant: str, change: int, number: int | None = None) -> None:
    """Changes the number of pending delayed runs. By default a round's steps share a row, and the next has another."""
    if number is None:
        number = _spread(txn) % ADDING_ROWS if change > 0 else ADDING_ROWS + _spread(txn) % REMOVING_ROWS
    if change:
        row = txn.get(DelayedCount, DelayedCount.key_of(tenant, number)) or DelayedCount(tenant=tenant, number=number)
        txn.put(row.but(runs=row.runs + change))


def total(reader: Reader, tenant: str) -> int:
    """Returns the tenant's number of pending delayed runs."""
    return max(sum(row.runs for row in _counts(reader, tenant)), 0)


def staged_total(txn: Transaction, tenant: str) -> int:
    """Returns that number with what this round has added, which joins the step to those that added it."""
    key = DelayedCount.key_of(tenant, _spread(txn) % ADDING_ROWS)
    staged, stored = (row.runs if (row := source.get(DelayedCount, key)) else 0 for source in (txn, txn.stored))
    return total(txn.stored, tenant) + staged - stored


def ever_delayed(reader: Reader, tenant: str) -> bool:
    """Whether the tenant has had a delayed run."""
    return bool(_counts(reader, tenant))


def _counts(reader: Reader, tenant: str) -> list[DelayedCount]:
    low, high = DelayedCount.key_of(tenant, 0), DelayedCount.key_of(tenant, 99)
    return reader.query(DelayedCount, low.partition, Span(low.sort, high.sort), limit=100)


def _spread(txn: Transaction) -> int:
    return zlib.crc32(str(txn.now).encode())


def check_quota(limits: Limits, pending: int) -> None:
    """Raises `Conflict` if this many pending runs exceed the tenant's `max_delayed_runs`."""
    if limits.max_delayed_runs is not None and pending > limits.max_delayed_runs:
        most = limits.max_delayed_runs
        raise Conflict(f"The tenant may have {most} delayed runs (max_delayed_runs), and this would make {pending}")
