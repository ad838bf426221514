"""Reads and changes the ledgers of one hour."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, Reader, batches, walk
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.monitoring.rollups.marks import kept_until
from onbeat.model.record import stamp
from onbeat.model.rollup import Entry, Ledger, Stretch, rollup_partition
from onbeat.model.run import Run, instant_in, run_id
from onbeat.model.time import EPOCH
from onbeat.ports.store import Span
from onbeat.rules.runs.sla import NO_LATENESS, VERDICTS, Judgement
from onbeat.rules.schedule.timetable import MOMENT

HOUR = timedelta(hours=1)
# A ledger that runs are added to is split once it has twice this many. Even with the longest names, that fits an item.
LEDGER_RUNS = 500
# How many stored ledgers one commit changes.
MAX_CHANGED = 10
_PLAIN_ID = len(run_id("", "", EPOCH))


class Counted(NamedTuple):
    task: str
    judgement: Judgement


def start_of(at: datetime, length: timedelta) -> datetime:
    """Returns the start of the hour, day or bucket that holds this time."""
    return at - (at - EPOCH) % length


def hour_of(identity: str) -> datetime:
    return start_of(instant_in(identity), HOUR)


def stretch_of(engine: Engine, run: Run, judgement: Judgement) -> Stretch | None:
    """Returns the run as a stretch, if it stands for several slots."""
    if run.slot is None or run.last_slot is None:
        return None
    ends = {"slot": run.slot, "last_slot": run.last_slot, "expires_at": kept_until(engine.settings, run.last_slot)}
    return Stretch(tenant=run.tenant, run_id=run.id, task=run.task, slots=run.slots, code=judgement.code, **ends)


def between(engine: Engine, tenant: str, start: datetime, end: datetime) -> Iterator[Ledger]:
    """Yields the ledgers that may have runs from `start` up to `end`, and perhaps others."""
    partition, hour_ends = rollup_partition(tenant, "ledger"), start_of(end - MOMENT, HOUR) + HOUR
    yield from walk(engine.store, Ledger, partition, Span(stamp(start), stamp(end)), page=50, strict=True)
    if end < hour_ends:
        yield from Reader(engine.store).query(
            Ledger, partition, Span(stamp(end), stamp(hour_ends)), limit=1, strict=True
        )


def id_of(tenant: str, hour: datetime, task: str, entry: Entry) -> str:
    return run_id(tenant, task, hour + entry[0] * MOMENT) + entry[1]


def is_only_overdue(code: int, lateness: int) -> bool:
    """Whether a run was counted as late before anything was done with it. Such a run may yet be withdrawn."""
    return lateness == NO_LATENESS and VERDICTS[code].end == "in_progress"


def enter(txn: Transaction, tenant: str, runs: Mapping[str, Counted | None]) -> tuple[list[str], bool]:
    """Sets the entries of these runs, which are of one hour and in order. None is a run that is gone or uncounted.

    Returns the ids that it has dealt with, which may be only the first of them, and whether it changed a ledger.
    """
    ids = list(runs)
    hour, done, changed = hour_of(ids[0]), list[str](), 0
    partition, hour_ends = rollup_partition(tenant, "ledger"), stamp(hour + HOUR - MOMENT) + LAST
    for _ in range(MAX_CHANGED):
        rest = ids[len(done) :]
        found = txn.stored.query(Ledger, partition, Span(rest[0], hour_ends), limit=1, strict=True) if rest else []
        ledger = found[0] if found else None
        own = [each for each in rest if ledger is None or each <= ledger.last]
        before = _entries(tenant, hour, ledger)
        after = dict(before)
        for identity in own:
            if counted := runs[identity]:
                after[identity] = counted
            elif identity in after and is_only_overdue(*after[identity].judgement):
                del after[identity]
        if after != before:
            _store(txn, tenant, hour, after, ledger.last if ledger else max(after))
            changed += 1
        done += own
        if len(done) == len(ids):
            break
    return done, bool(changed)


def _entries(tenant: str, hour: datetime, ledger: Ledger | None) -> dict[str, Counted]:
    return {
        id_of(tenant, hour, task, entry): Counted(task, Judgement(*entry[2:]))
        for task, entries in (ledger.entries.items() if ledger else ())
        for entry in entries
    }


def _store(txn: Transaction, tenant: str, hour: datetime, runs: dict[str, Counted], last: str) -> None:
    pieces = list(batches(sorted(runs), LEDGER_RUNS if len(runs) > 2 * LEDGER_RUNS else 2 * LEDGER_RUNS)) or [[]]
    kept = kept_until(txn.engine.settings, hour + HOUR)
    for piece, key in itertools.zip_longest(pieces, (each[-1] for each in pieces[:-1]), fillvalue=None):
        entries: dict[str, list[Entry]] = defaultdict(list)
        for identity in piece or ():
            task, (code, lateness) = runs[identity]
            entries[task].append(((instant_in(identity) - hour) // MOMENT, identity[_PLAIN_ID:], code, lateness))
        txn.overwrite(Ledger(tenant=tenant, last=key or last, entries=entries, expires_at=kept))
