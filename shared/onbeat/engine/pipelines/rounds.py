"""One round of a backfill: an instant, taken through every step of a pipeline.

A round keeps no state of its own. Each look at it delivers its steps' events again, which changes nothing that the
change feed has done already, and learns from that which runs follow. So it is right after any crash.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, raise_first, transact_each
from onbeat.engine.events.intake import Arrival, receive
from onbeat.engine.events.own_events import run_events
from onbeat.engine.operations.run_commands import queue_slot
from onbeat.engine.pipelines.graph import Pipeline
from onbeat.engine.runs import joins, lifecycle
from onbeat.model.pipeline import Round
from onbeat.model.record import Key
from onbeat.model.run import Run, run_id
from onbeat.model.task import StoredTask
from onbeat.rules.schedule.periods import period_of
from onbeat.rules.schedule.timetable import MOMENT, Timetable


class Standing(NamedTuple):
    """How a round stands. It has succeeded if it is not busy and has no failure."""

    busy: bool
    failure: str | None


def rounds_of(pipeline: Pipeline, start: datetime, end: datetime, number: int = 0) -> Iterator[Round]:
    """Yields the rounds from `start` to `end`. Slots that a join ties together by a period are in one round."""
    schedules = filter(None, (Timetable(stored).schedule for stored in pipeline.first_steps))
    slots = heapq.merge(*(schedule.between(start - MOMENT, end) for schedule in schedules))
    per, zone = pipeline.period
    for index, (_, together) in enumerate(itertools.groupby(slots, lambda slot: period_of(slot, per, zone))):
        first, *others = together
        yield Round(first=first, last=others[-1] if others else first, number=number + index)


def drive(engine: Engine, pipeline: Pipeline, backfill: Run, current: Round) -> Standing:
    """Starts whatever the round lacks, and runs again each step that failed before this backfill came to it.

    If the backfill has been cancelled, it cancels the runs that it started instead.
    """
    reached: dict[str, dict[Key, None]] = defaultdict(dict)
    busy, failure, stuck = False, None, None
    for stored in pipeline.tasks.values():
        slots = _slots_of(engine, stored, current)
        runs = _drive_step(engine, stored, backfill, current, dict.fromkeys(reached[stored.name]) | slots)
        if runs is None:
            return Standing(True, None)
        for run in runs:
            busy |= not run.awaits_parents and (not run.final or bool(run.join and run.join.outdated))
            if run.awaits_parents:
                stuck = stuck or f"{run.task} is still {run.reason} (run {run.id})"
            elif _has_failed(run):
                failure = failure or f"{run.task} {_ENDED[run.state]} (run {run.id}): {run.error or run.reason}"
        for follower in _deliver(engine, pipeline, stored, backfill, [run for run in runs if run.final]):
            reached[follower.task][follower.key] = None
    return Standing(busy, failure or stuck)


_ENDED = {"failed": "failed", "missed": "was missed", "skipped": "was skipped", "cancelled": "was cancelled"}


def _has_failed(run: Run) -> bool:
    # A join is skipped when a parent has no run for this instant, or for a failure that is reported above it.
    return run.final and run.state != "succeeded" and not joins.lacked_a_parent(run)


def _slots_of(engine: Engine, stored: StoredTask, current: Round) -> dict[Key, datetime | None]:
    if (schedule := Timetable(stored).schedule) is None:
        return {}
    first, last = current.first, current.last
    if (join := stored.spec.joins) and join.per and join.per != "key":
        # Its own slot may lie anywhere in the period of its parents' runs. One that is still to come runs by itself.
        zone = stored.spec.zone_name
        first, last = period_of(first, join.per, zone)[0], min(period_of(last, join.per, zone)[1], engine.clock.now())
    slots = schedule.between(first - MOMENT, last)
    return {Run.key_of(stored.tenant, run_id(stored.tenant, stored.name, slot)): slot for slot in slots}


def _drive_step(
    engine: Engine, stored: StoredTask, backfill: Run, current: Round, places: dict[Key, datetime | None]
) -> list[Run] | None:
    """Returns the step's runs, or None if the backfill has moved on since it was read."""
    own = backfill.idempotency_key

    def step(txn: Transaction, key: Key) -> Run | _MovedOn | None:
        run, slot = txn.get(Run, key), places[key]
        cancelling = backfill.cancel_reason is not None
        if cancelling and not (run and not run.final and not run.cancel_reason and run.step_of == own):
            return run
        if not cancelling and not (slot if run is None else _has_failed(run) and run.step_of != own):
            return run
        # Nothing may start once the backfill has been cancelled, or has closed this round.
        txn.check(backfill.key)
        latest = txn.get(Run, backfill.key)
        if not (latest and (plan := latest.open_backfill) and current in plan.active):
            return _MovedOn()
        if (latest.idempotency_key, latest.cancel_reason) != (own, backfill.cancel_reason):
            return _MovedOn()
        if run and cancelling:
            return lifecycle.cancel(txn, run, f"its backfill, run {backfill.id}, was cancelled")
        if slot:
            return queue_slot(txn, stored, slot, run, txn.now, own)
        assert run is not None
        return joins.submit(txn, lifecycle.reopened(run, txn.now).but(step_of=own), stored, new=False)

    results = raise_first(transact_each(engine, list(places), step, prefetch=Reader.fetch))
    moved_on = any(isinstance(result, _MovedOn) for result in results)
    return None if moved_on else [result for result in results if isinstance(result, Run)]


class _MovedOn:
    pass


def _deliver(engine: Engine, pipeline: Pipeline, stored: StoredTask, backfill: Run, ended: list[Run]) -> list[Run]:
    """Delivers the runs' events to their followers in the pipeline, and returns the followers' runs."""
    if backfill.cancel_reason:
        # What succeeded before this backfill came to it must start nothing more.
        ended = [run for run in ended if run.step_of == backfill.idempotency_key]
    only, labels = frozenset(pipeline.tasks), stored.spec.labels
    arrivals = [
        Arrival(
            run.tenant,
            run_events(run, labels)[0],
            (*run.chain, run.task),
            only=only,
            step_of=backfill.idempotency_key,
            cause=run,
        )
        for run in ended
        if not run.looped
    ]
    keys = [Run.key_of(stored.tenant, each) for ids in receive(engine, arrivals) for each in ids]
    return Reader(engine.store).many(Run, keys, strict=True)
