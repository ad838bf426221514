"""Event intake: an event starts one run of each task that it matches, however many times it arrives."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import open_event, stash_event
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.together import together
from onbeat.engine.core.transaction import Transaction, transact, transact_each
from onbeat.engine.events import delays, following
from onbeat.engine.events.subscriptions import compiled, has_subscribers, subscribers
from onbeat.engine.runs import admission, lifecycle, unstarted
from onbeat.engine.runs.quarantine import quarantine_task
from onbeat.engine.tenants.tenants import every_tenant
from onbeat.model.access import Actor
from onbeat.model.errors import TRANSIENT, Invalid, NotFound
from onbeat.model.event import MAX_CHAIN, OWN_SOURCE, Absorbed, Debouncing, Event, Shapes, StoredEvent
from onbeat.model.pool import Turn
from onbeat.model.record import Key, digest
from onbeat.model.run import Run, run_id
from onbeat.model.task import INTERNAL_PREFIX, StoredTask
from onbeat.model.trace import Trace, parse_traceparent, trace_id_of
from onbeat.model.trigger import Debounce
from onbeat.ports.timers import Wake
from onbeat.rules.clock import SET_BACK
from onbeat.rules.input import fill_input
from onbeat.rules.keys import with_key
from onbeat.rules.params import params_hash
from onbeat.rules.templates import Values


class Arrival(NamedTuple):
    """An event for one tenant, with the chain of tasks that led to it."""

    tenant: str
    event: Event
    chain: tuple[str, ...] = ()
    # These say who receives the event. Webhooks receive only what Onbeat, its targets and its jobs publish.
    for_tasks: bool = True
    for_webhooks: bool = False
    # Who published it, if that should be audited. An event that no task wants changes nothing, and is not.
    actor: Actor | None = None
    # Whether its time is only when it was received, which its runs' ids can then stand for.
    undated: bool = False
    # For a pipeline's backfill: the only tasks that receive it, and the backfill that their runs are steps of.
    only: frozenset[str] | None = None
    step_of: str | None = None
    # The trace that its runs continue, or the run that it tells of, whose trace they continue.
    trace: Trace | None = None
    cause: Run | None = None


class _Match(NamedTuple):
    arrival: int
    event: Event
    stored: StoredEvent
    task: str
    # Whether `stored` is a draft, which the first of its matches to commit stores.
    new: bool
    # For the first match of an audited event: who published it, and how many tasks it matches.
    audited: tuple[Actor, int] | None
    step_of: str | None
    trace: Trace | None
    # The runs that later events of the same batch have started, which this one must not cancel.
    spared: frozenset[str] = frozenset()


class _MoreToCancel(NamedTuple):
    """The step has cancelled as many runs as one commit holds, and must be run again."""


class _Overtaken(Exception):
    """Another arrival of the same event was stored first, and its record names the runs."""


def receive_from_bus(engine: Engine, events: Sequence[Event]) -> None:
    """Delivers each event from the bus to the tenants whose `allowed_events` match it."""
    tenants = list(every_tenant(engine, strict=True))
    arrivals = []
    # Onbeat's own events reach their tenant through the change feed, and must not reach any other tenant.
    for event in (event for event in events if event.source != OWN_SOURCE):
        as_json = event.for_matching()
        for tenant in tenants:
            if any(compiled(json.dumps(pattern)).matches(as_json) for pattern in tenant.limits.allowed_events):
                arrivals.append(Arrival(tenant.name, event))
    receive(engine, arrivals)


def receive_one(engine: Engine, arrival: Arrival) -> list[str]:
    """Starts one event's runs, and returns their ids. A tenant's events that come at once do not race each other."""
    return together((receive, id(engine), arrival.tenant), arrival, partial(receive, engine))


def receive(engine: Engine, arrivals: Sequence[Arrival]) -> list[list[str]]:
    """Starts the runs that match each event, and returns their ids by event.

    After a transient error, the caller should send the same events again.
    """
    reader = Reader(engine.store)
    reader.fetch(map(Shapes.key_of, {arrival.tenant for arrival in arrivals}))
    wanted = {index: tasks for index, arrival in enumerate(arrivals) if (tasks := _listeners(engine, reader, arrival))}
    records = _records(engine, reader, [arrivals[index] for index in wanted])
    matches: list[_Match] = []
    for (index, tasks), stored in zip(wanted.items(), records, strict=True):
        event, actor, new = arrivals[index].event, arrivals[index].actor, not reader.revision(stored.key)
        # Runs receive the event as it first arrived, so a repeat with different content is matched as the first was.
        with suppress(NotFound):
            event = open_event(engine, stored)
        if event != arrivals[index].event:
            tasks = _listeners(engine, reader, arrivals[index]._replace(event=event))
        audited = (actor, len(tasks)) if actor else None
        step_of, trace = arrivals[index].step_of, _trace_of(arrivals[index], stored, tasks)
        matches += [
            _Match(index, event, stored, task, new, None if n else audited, step_of, trace)
            for n, task in enumerate(tasks)
        ]
    results = transact_each(engine, matches, _deliver, prefetch=_prefetch)
    if any(isinstance(result, _Overtaken) for result in results):
        return receive(engine, arrivals)
    run_ids: list[list[str]] = [[] for _ in arrivals]
    for index, match in enumerate(matches):
        while isinstance(result := results[index], _MoreToCancel):
            spared = frozenset(later for later in results[index:] if isinstance(later, str))
            results[index] = transact(engine, partial(_start, match=match._replace(spared=spared)))
        if isinstance(result, TRANSIENT):
            raise result
        if isinstance(result, Exception):
            quarantine_task(engine, match.stored.tenant, match.task, result)
        elif result:
            run_ids[match.arrival].append(result)
    return run_ids


def _trace_of(arrival: Arrival, stored: StoredEvent, tasks: list[str]) -> Trace | None:
    """The bus has no headers, so an event may have a traceparent in its detail. Its runs always share a trace."""
    if arrival.cause:
        return arrival.cause.span()
    if trace := arrival.trace or parse_traceparent(arrival.event.detail.get("traceparent")):
        return trace
    several = sum(not task.startswith(INTERNAL_PREFIX) for task in tasks) > 1
    return Trace(id=trace_id_of(f"{stored.tenant} {stored.id}")) if several else None


def _listeners(engine: Engine, reader: Reader, arrival: Arrival) -> list[str]:
    if not has_subscribers(reader, arrival.tenant):
        return []
    tasks = subscribers(engine, reader, arrival.tenant, arrival.event.for_matching())
    tasks = tasks if arrival.only is None else [task for task in tasks if task in arrival.only]
    return [task for task in tasks if (arrival.for_webhooks if task.startswith(INTERNAL_PREFIX) else arrival.for_tasks)]


def _records(engine: Engine, reader: Reader, arrivals: list[Arrival]) -> list[StoredEvent]:
    """Returns the record of each event's first arrival, or a draft of it.

    Run ids derive from that record's time, so a repeated event maps to the same runs.
    """
    keys = [StoredEvent.key_of(arrival.tenant, StoredEvent.id_of(arrival.event)) for arrival in arrivals]
    reader.fetch(keys)
    records: dict[Key, StoredEvent] = {}
    for arrival, key in zip(arrivals, keys, strict=True):
        if (known := records.get(key) or reader.get(StoredEvent, key)) is None:
            known = stash_event(engine, arrival.tenant, arrival.event, arrival.chain)
            known = known.but(received_at=arrival.event.time) if arrival.undated else known
        records[key] = known
    return [records[key] for key in keys]


def _run_id(match: _Match) -> str:
    return run_id(match.stored.tenant, match.task, match.stored.received_at, match.stored.id)


def _prefetch(reader: Reader, matches: list[_Match]) -> None:
    keys = []
    for match in matches:
        tenant = match.stored.tenant
        keys += [Run.key_of(tenant, _run_id(match)), StoredTask.key_of(tenant, match.task)]
        keys += [Turn.key_for(tenant, match.task), *([match.stored.key] if match.new else [])]
    reader.fetch(keys)


def _deliver(txn: Transaction, match: _Match) -> str | _MoreToCancel | None:
    """Stores the event, its run and its audit entry in one commit."""
    if match.new:
        if (first := txn.get(StoredEvent, match.stored.key)) is None:
            txn.put(match.stored)
        elif (first.received_at, first.event) != (match.stored.received_at, match.stored.event):
            raise _Overtaken
    if match.audited:
        (actor, runs), event = match.audited, match.event
        audit.record(
            txn, actor, "event.publish", event.id, source=event.source, detail_type=event.detail_type, runs=runs
        )
    return _start(txn, match)


def _start(txn: Transaction, match: _Match) -> str | _MoreToCancel | None:
    event, identity = match.stored, _run_id(match)
    stored = txn.get(StoredTask, StoredTask.key_of(event.tenant, match.task))
    if stored is None or txn.get(Run, Run.key_of(event.tenant, identity)):
        return identity if stored else None
    if deferring := delays.spec_if_deferring(stored):
        if seen := txn.get(Absorbed, Absorbed.key_of(event.tenant, event.id, match.task)):
            return seen.run_id or None
        if not delays.cancel_some(txn, event.tenant, deferring, match.event, match.spared):
            return _MoreToCancel()
        if not delays.starts_a_run(deferring, match.event):
            delays.absorb(txn, event, match.task, "")
            return None
    run = Run(
        id=identity,
        tenant=event.tenant,
        task=match.task,
        triggered_by="event",
        fire_at=txn.now,
        event=event.id,
        chain=event.chain,
        trace=None if match.task.startswith(INTERNAL_PREFIX) else match.trace,
    )
    run = following.informed(run, match.event, match.step_of)
    if match.task in event.chain or (len(event.chain) >= MAX_CHAIN and not run.internal):
        why = "this task led to the event" if match.task in event.chain else f"the chain is {MAX_CHAIN} tasks long"
        reason = f"loop guard: {why} ({' > '.join(event.chain)})"
        txn.afterwards(lambda: log("event.looped", logging.WARNING, tenant=run.tenant, task=run.task, run_id=run.id))
        return lifecycle.close(txn, run.but(looped=True), "skipped", reason, new=True).id
    if _joins(stored):
        return following.join(txn, stored, match.event, event, match.step_of, match.trace)
    if _debounces(stored) and (absorbed := txn.get(Absorbed, Absorbed.key_of(event.tenant, event.id, match.task))):
        return absorbed.run_id
    delay = deferring.trigger.delay if deferring and deferring.trigger and not run.step_of else None
    if stored.paused(txn.now) and not delay:
        return lifecycle.close(txn, run, "skipped", "the task was paused when the event arrived", new=True).id
    task = stored.spec
    run = run.but(params_hash=params_hash(task.params))
    try:
        run = with_key(run, task, match.event)
    except Invalid as error:
        return lifecycle.close(txn, run, "skipped", f"it has no usable key: {error}", new=True).id
    if delay:
        return delays.delay(txn, run, stored, event, delay).id
    if task.trigger and task.trigger.debounce:
        return _debounce(txn, match, run, stored, task.trigger.debounce)
    if not run.internal and not run.step_of:
        run = lifecycle.with_deadlines(txn, run, task)
    wake = Wake(run.tenant, run.id, txn.now, "event")
    return admission.submit(txn, run, stored, wake, catching_up=run.step_of is not None).id


def _debounces(stored: StoredTask) -> bool:
    # This reads the raw document, so that events are still recorded for a task that is broken and paused.
    trigger = stored.document.get("trigger")
    return isinstance(trigger, dict) and bool(trigger.get("debounce"))


def _joins(stored: StoredTask) -> bool:
    trigger = stored.document.get("trigger")
    if not isinstance(trigger, dict):
        return False
    return isinstance(trigger.get("after"), list) or bool(trigger.get("after") and trigger.get("cron"))


def _debounce(txn: Transaction, match: _Match, fresh: Run, stored: StoredTask, debounce: Debounce) -> str:
    """Merges the event into its key's `scheduled` run and delays that run, or else creates one. Returns its id."""
    event = match.stored
    value = (
        fill_input({"$": f"event.{debounce.key}"}, Values({"event": match.event.as_json()})) if debounce.key else None
    )
    group = digest(json.dumps(value, sort_keys=True))
    pending = txn.get(Debouncing, Debouncing.key_of(event.tenant, match.task, group))
    run = pending and txn.get(Run, Run.key_of(event.tenant, pending.run_id))
    first_at, latest_at = txn.now, event.received_at
    if pending and run and run.state == "scheduled":
        # Times from a clock that was ahead, and has been corrected, say nothing of the order of events.
        if pending.latest_at <= txn.now + SET_BACK:
            first_at, latest_at = pending.first_at, max(pending.latest_at, latest_at)
        elif latest_at > txn.now + SET_BACK:
            # This event was received by that clock too, and was slow to be stored.
            latest_at = max(pending.latest_at, latest_at)
        if latest_at == event.received_at:
            run = unstarted.remove(txn, run) if run.unstarted and run.turn_key != fresh.turn_key else run
            taken = {
                name: getattr(fresh, name)
                for name in ("event", "chain", "upstream", "key_value", "turn_key", "step_of", "trace")
            }
            run = run.but(**taken) if run.internal else lifecycle.working_for(run.but(**taken), fresh.as_of)
    else:
        run = fresh
    if stored.spec.trigger and stored.spec.trigger.cancel_on is not None and not run.unstarted:
        run = unstarted.add(txn, run)
    fire_at = txn.now + debounce.window
    if debounce.max_wait:
        fire_at = min(fire_at, first_at + debounce.max_wait)
    lifecycle.save(txn, lifecycle.with_deadlines(txn, run.but(fire_at=fire_at), stored.spec))
    if fire_at - txn.now <= txn.engine.settings.reach:
        txn.wake(Wake(run.tenant, run.id, fire_at, "event"))
    place = {"tenant": event.tenant, "task": match.task, "run_id": run.id}
    kept_until = fire_at + timedelta(days=1)
    txn.put(Debouncing(**place, group=group, first_at=first_at, latest_at=latest_at, expires_at=kept_until))
    delays.absorb(txn, event, match.task, run.id)
    return run.id
