"""Puts, moves, cancels and lists the delayed runs of a task, by key.

A run's id comes from its key and its time. So a repeated request finds the run that it made, even after that has ended,
and a run that is moved is a new row, which the timer for the old time cannot start.
"""

import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

from pydantic import JsonValue

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import keep_event
from onbeat.engine.core.paging import Page, page_of
from onbeat.engine.core.reader import LAST, Reader, batches, past, walk_positions
from onbeat.engine.core.task_queries import require_task
from onbeat.engine.core.transaction import Transaction, raise_first, transact, transact_each
from onbeat.engine.execution.claim import outlived_its_task
from onbeat.engine.runs import cancels, lifecycle, unstarted
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.access import Actor
from onbeat.model.delay import Delay, DelayedCount, Unstarted, pending_list
from onbeat.model.errors import Conflict, Fault, Invalid, NotFound, TooLarge
from onbeat.model.json import same_json
from onbeat.model.record import Key, digest, stamp
from onbeat.model.run import Run, run_id, run_partition
from onbeat.model.target import JobTarget
from onbeat.model.task import StoredTask
from onbeat.model.time import EPOCH, format_duration
from onbeat.ports.store import EVERYTHING, Span

MAX_AHEAD = timedelta(days=3653)
# A new run is two rows, and a commit holds 100 writes.
PUTS_PER_COMMIT = 45
# How many of a key's pending runs a request looks at. Only events make more than one.
MAX_PER_KEY = 100
# How many of a task's latest runs are read, to tell a run that has started from one that never was.
RECENT_RUNS = 200

_KEPT_WHEN_MOVED = ("triggered_by", "event", "chain", "upstream", "trace")
_BLANK = Run(id="", tenant="", task="", triggered_by="delayed", fire_at=EPOCH, unstarted=True)
# A put needs each of these several times.
_digest, _run_id = lru_cache(maxsize=4096)(digest), lru_cache(maxsize=4096)(run_id)


class Put(NamedTuple):
    """A request for a key's delayed run."""

    actor: Actor
    key: str
    at: datetime
    params: dict[str, JsonValue] | None = None
    expires_after: timedelta | None = None
    # The field that gave `at`, for an error.
    field: str = "at"


class Placed(NamedTuple):
    """The run that a `Put` stands for. It is `unchanged` if it was pending as asked for, or has started."""

    run: Run
    change: Literal["created", "replaced", "unchanged"]


def put_each(engine: Engine, tenant: str, task: str, puts: Sequence[Put]) -> list[Placed | Exception]:
    """Stores the runs of separate requests, and returns a result or an error for each."""
    reader = Reader(engine.store)
    stored = require_task(reader, tenant, task)
    errors = [_fault_in(engine, stored, put) for put in puts]
    valid = [index for index, error in enumerate(errors) if error is None]
    for index, error in zip(valid, _over_quota(reader, stored, [puts[index] for index in valid], ()), strict=True):
        errors[index] = error
    placed = iter(_store(engine, stored, [put for put, error in zip(puts, errors, strict=True) if error is None]))
    return [error or next(placed) for error in errors]


def change_all(
    engine: Engine, actor: Actor, task: str, puts: Sequence[Put], deletes: Sequence[str]
) -> tuple[list[Placed], list[str]]:
    """Checks every item, and then changes them. Returns each put's result, and the keys whose runs it cancelled."""
    reader, faults, seen = Reader(engine.store), list[Fault](), set[str]()
    stored = require_task(reader, actor.tenant, task)
    for index, put in enumerate(puts):
        if error := _fault_in(engine, stored, put):
            faults += (Fault(f"put[{index}].{field}", message) for field, message in error.faults)
    for index, key in enumerate((*(put.key for put in puts), *deletes)):
        if key in seen:
            field = f"put[{index}].key" if index < len(puts) else f"delete[{index - len(puts)}]"
            faults.append(Fault(field, "is given twice"))
        seen.add(key)
    if faults:
        raise Invalid(*faults[0], more=faults[1:100])
    if refusals := [error for error in _over_quota(reader, stored, puts, deletes) if error]:
        raise refusals[-1]
    cancelled = _cancel_each(engine, actor, task, deletes)
    had_runs = [key for key, some in zip(deletes, cancelled, strict=True) if some]
    return raise_first(_store(engine, stored, puts)), had_runs


def pending_run(engine: Engine, tenant: str, task: str, key: str) -> Run:
    """Returns the key's soonest pending run. Raises `Conflict` if its run has started, and otherwise `NotFound`."""
    reader = Reader(engine.store)
    if found := _pending(reader, require_task(reader, tenant, task), _digest(key)):
        return found[0]
    raise _not_pending(engine, tenant, task, key)


def cancel(engine: Engine, actor: Actor, task: str, key: str) -> None:
    """Cancels the key's pending runs. If there are none, it raises as `pending_run` does."""
    require_task(Reader(engine.store), actor.tenant, task)
    if not _cancel_each(engine, actor, task, [key])[0]:
        raise _not_pending(engine, actor.tenant, task, key)


def move(engine: Engine, task: str, to: Put, only: str | None = None) -> Run:
    """Gives a pending run another time, and keeps all else. It is the key's soonest, unless `only` is another's id."""
    actor = to.actor

    def step(txn: Transaction) -> Run | None:
        stored = require_task(txn, actor.tenant, task)
        found = [run for run in _pending(txn, stored, _digest(to.key)) if only in (None, run.id)]
        if not found or found[0].fire_at == to.at:
            return next(iter(found), None)
        old = found[0]
        until = old.start_before
        put = to._replace(params=old.params, expires_after=until - old.fire_at if until else None)
        if error := _fault_in(engine, stored, put):
            raise error
        moved = _new_run(txn, stored, put, old.event).but(**{name: getattr(old, name) for name in _KEPT_WHEN_MOVED})
        if (there := txn.get(Run, moved.key)) and not _may_reopen(there):
            raise Conflict(f"The key has had a run for that time: {there.id}")
        if old.event:
            keep_event(txn, old.tenant, old.event, to.at)
        audit.record(txn, actor, "delayed.move", task, run_id=old.id, to=moved.id)
        run, change = _replace(txn, lifecycle.working_for(moved, old.as_of) if old.upstream else moved, old, there)
        unstarted.count(txn, run.tenant, change)
        return run

    if (run := transact(engine, step)) is None:
        raise _not_pending(engine, actor.tenant, task, to.key)
    return run


def list_pending(
    engine: Engine, tenant: str, task: str, search: str | None, limit: int, after: str | None
) -> Page[Run]:
    """Returns a page of a task's pending runs, soonest first. `search` is text that their keys contain."""
    stored, wanted = require_task(Reader(engine.store), tenant, task), (search or "").casefold()

    def candidates() -> Iterator[tuple[str, Run | None]]:
        size = 500 if search else limit + 1
        ids = walk_positions(engine.store, pending_list(tenant, task), past(EVERYTHING, after), page=size)
        for batch in batches((each for each in ids if each != after), size):
            runs = Reader(engine.store).many(Run, (Run.key_of(tenant, each) for each in batch))
            kept = {
                run.id: run for run in runs if _is_pending(run, stored) and wanted in (run.key_value or "").casefold()
            }
            yield from ((each, kept.get(each)) for each in batch)

    return page_of(candidates(), limit)


def _fault_in(engine: Engine, stored: StoredTask, put: Put) -> Invalid | Conflict | None:
    now, retention = engine.clock.now(), engine.settings.retention
    if put.at > now + MAX_AHEAD:
        return Invalid(put.field, "may be at most 10 years ahead")
    if put.at <= now - retention:
        # Its run may have been purged, so a repeated request could not be recognised.
        return Invalid(put.field, f"is more than {format_duration(retention)} ago, which is how long runs are kept")
    if isinstance(target := stored.spec.target, JobTarget) and target.job in engine.catalog:
        try:
            engine.catalog[target.job].check_params(stored.spec.params | (put.params or {}))
        except Invalid as error:
            return error
    return None


def _over_quota(
    reader: Reader, stored: StoredTask, puts: Sequence[Put], deletes: Sequence[str]
) -> list[Conflict | None]:
    """Returns an error for each put that would add a run beyond `max_delayed_runs`."""
    limits = require_tenant(reader, stored.tenant).limits
    errors: list[Conflict | None] = [None] * len(puts)
    if limits.max_delayed_runs is None:
        return errors
    if (pending := unstarted.total(reader, stored.tenant)) + len(puts) <= limits.max_delayed_runs:
        return errors
    _prefetch(reader, stored, puts)
    reader.fetch(Unstarted.key_of(stored.tenant, stored.name, _digest(key)) for key in deletes)
    pending -= sum(len(_pending(reader, stored, _digest(key))) for key in deletes)
    for index, put in enumerate(puts):
        there = reader.get(Run, Run.key_of(stored.tenant, _id_of(stored, put)))
        if not _pending(reader, stored, _digest(put.key)) and (there is None or _may_reopen(there)):
            try:
                unstarted.check_quota(limits, pending := pending + 1)
            except Conflict as error:
                errors[index] = error
    return errors


def _store(engine: Engine, stored: StoredTask, puts: Sequence[Put]) -> list[Placed | Exception]:
    def step(txn: Transaction, numbered: tuple[int, list[Put]]) -> list[Placed]:
        number, group = numbered
        results = [_put(txn, stored, put) for put in group]
        # The groups of one request are counted on different rows, so that they are separate commits.
        unstarted.count(txn, stored.tenant, sum(change for _, change in results), number % unstarted.ADDING_ROWS)
        if group is groups[0] or len(actors) > 1:
            for actor in {put.actor for put in group}:
                audit.record_each_minute(txn, actor, "delayed.put", stored.name)
        return [placed for placed, _ in results]

    def prefetch(reader: Reader, batch: list[tuple[int, list[Put]]]) -> None:
        counts = [DelayedCount.key_of(stored.tenant, number % unstarted.ADDING_ROWS) for number, _ in batch]
        _prefetch(reader, stored, [put for _, group in batch for put in group], counts)

    groups, actors = list(batches(puts, PUTS_PER_COMMIT)), {put.actor for put in puts}
    placed: list[Placed | Exception] = []
    numbered = list(enumerate(groups, zlib.crc32(puts[0].key.encode()) if puts else 0))
    for group, result in zip(groups, transact_each(engine, numbered, step, prefetch=prefetch), strict=True):
        if isinstance(result, TooLarge) and len(group) > 1:
            # Replacing runs takes more writes than making them.
            half = len(group) // 2
            placed += _store(engine, stored, group[:half]) + _store(engine, stored, group[half:])
        else:
            placed += [result] * len(group) if isinstance(result, Exception) else result
    return placed


def _prefetch(reader: Reader, stored: StoredTask, puts: Sequence[Put], more: Sequence[Key] = ()) -> None:
    rows = [Unstarted.key_of(stored.tenant, stored.name, _digest(put.key)) for put in puts]
    reader.fetch([*rows, *(Run.key_of(stored.tenant, _id_of(stored, put)) for put in puts), *more])
    reader.fetch(Run.key_of(row.tenant, row.run_id) for row in reader.many(Unstarted, rows) if row.run_id)


def _put(txn: Transaction, stored: StoredTask, put: Put) -> tuple[Placed, int]:
    """Returns the result, and by how much the caller must change the count of pending runs."""
    run = _new_run(txn, stored, put)
    there = txn.get(Run, run.key)
    if there and (delay := there.pending_delay):
        assert run.delay is not None
        until, same = run.delay.until, same_json(there.params, run.params) and not outlived_its_task(there, stored)
        if same and delay.until == until:
            return Placed(there, "unchanged"), 0
        delay = delay.but(until=until, made_at=run.delay.made_at)
        changed = there.but(params=run.params, delay=delay, wait=there.wait and there.wait.but(until=until))
        return Placed(lifecycle.save(txn, changed), "replaced"), 0
    if there and not _may_reopen(there):
        return Placed(there, "unchanged"), 0
    filed = txn.get(Unstarted, Unstarted.key_of(run.tenant, run.task, run.turn_key or unstarted.NO_KEY))
    old = next(iter(_pending(txn, stored, run.turn_key)), None) if filed else None
    run, change = _replace(txn, run, old, there)
    return Placed(run, "replaced" if old else "created"), change


def _replace(txn: Transaction, run: Run, old: Run | None, there: Run | None) -> tuple[Run, int]:
    """Stores a run in place of `old`. `there` is the cancelled run that has its id, if there is one."""
    change = 1
    if old and old.revision == 0:
        # Nobody has been told of it.
        unstarted.remove(txn, old, counted=True)
        txn.delete(old.key)
        change = 0
    elif old:
        lifecycle.cancel(txn, old, f"replaced by run {run.id}")
    if there:
        again = lifecycle.reopened(there, run.fire_at)
        run = run.but(generation=again.generation, revision=again.revision)
    return lifecycle.schedule_delayed(txn, unstarted.add(txn, run, counted=True), new=there is None), change


def _id_of(stored: StoredTask, put: Put, event: str | None = None) -> str:
    return _run_id(stored.tenant, stored.name, put.at, event or f"delayed {put.key}")


def _new_run(txn: Transaction, stored: StoredTask, put: Put, event: str | None = None) -> Run:
    delay = Delay(made_at=max(txn.now, stored.created_at), until=put.expires_after and put.at + put.expires_after)
    return _BLANK.but(
        id=_id_of(stored, put, event),
        tenant=stored.tenant,
        task=stored.name,
        fire_at=put.at,
        params=put.params or None,
        key_value=put.key,
        turn_key=_digest(put.key),
        delay=delay,
    )


def _may_reopen(run: Run) -> bool:
    return run.state == "cancelled" and not run.attempts


def _is_pending(run: Run, stored: StoredTask) -> bool:
    return run.pending_delay is not None and not outlived_its_task(run, stored)


def _pending(source: Reader | Transaction, stored: StoredTask, key_digest: str | None) -> list[Run]:
    runs = unstarted.runs_of(source, stored.tenant, stored.name, key_digest, MAX_PER_KEY)
    return [run for run in runs if _is_pending(run, stored)]


def _cancel_each(engine: Engine, actor: Actor, task: str, keys: Sequence[str]) -> list[bool]:
    """Returns whether each key had a run to cancel."""

    def step(txn: Transaction, key: str) -> cancels.Cancelled:
        if (done := cancels.cancel_key(txn, actor.tenant, task, key, f"cancelled by {actor.shown}")).run_ids:
            audit.record_each_minute(txn, actor, "delayed.cancel", task)
        return done

    def prefetch(reader: Reader, batch: list[str]) -> None:
        rows = reader.many(Unstarted, (Unstarted.key_of(actor.tenant, task, _digest(key)) for key in batch))
        reader.fetch(Run.key_of(row.tenant, row.run_id) for row in rows if row.run_id)

    had, left = set[str](), list(keys)
    while left:
        results = dict(zip(left, raise_first(transact_each(engine, left, step, prefetch=prefetch)), strict=True))
        had.update(key for key, done in results.items() if done.run_ids)
        left = [key for key, done in results.items() if not done.complete]
    return [key in had for key in keys]


def _not_pending(engine: Engine, tenant: str, task: str, key: str) -> Conflict | NotFound:
    """Nothing leads from a key to a run that has started, so this looks among the task's latest."""
    reader, until = Reader(engine.store), stamp(engine.clock.now() + timedelta(seconds=1)) + LAST
    keys = reader.keys(run_partition(tenant, task), Span(high=until, descending=True), limit=RECENT_RUNS)
    own = reader.many(Run, (each for each in keys if reader.mentions(each, [f'"turn_key":"{_digest(key)}"'])))
    if (run := next((run for run in own if run.delay), None)) and run.attempts:
        return Conflict(f"The run {run.id} of that key has started: it is {run.state}")
    return NotFound(f"The task {task} has no pending run for that key")
