"""Acts on the change feed, which is the outbox: the work that follows a commit is done here, at least once."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from onbeat.engine.background import kept_changes
from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import BROADCAST, open_event
from onbeat.engine.core.log import log
from onbeat.engine.core.poison import isolate
from onbeat.engine.core.reader import Reader
from onbeat.engine.events import own_events
from onbeat.engine.events.intake import Arrival, receive
from onbeat.engine.events.subscriptions import may_be_wanted
from onbeat.engine.execution.stopping import stop_work
from onbeat.engine.monitoring.on_run_change import note_changes
from onbeat.engine.monitoring.rollups.marks import mark_changes
from onbeat.engine.monitoring.spans import spans_of
from onbeat.engine.pipelines import backfills
from onbeat.engine.runs import fan_out, joins, lifecycle, pools
from onbeat.engine.runs.metrics import measure
from onbeat.engine.tasks import webhooks
from onbeat.engine.tenants.tenants import read_flags
from onbeat.model.alert import Alert
from onbeat.model.errors import TRANSIENT, Damaged, OnbeatError, Unavailable
from onbeat.model.event import OWN_SOURCE, Event, StoredEvent
from onbeat.model.kept_change import KeptChange
from onbeat.model.pool import Pool
from onbeat.model.run import Breach, Run
from onbeat.model.task import StoredTask
from onbeat.ports.bus import NoBus
from onbeat.ports.feed import ChangeFeed
from onbeat.ports.store import Change, Key
from onbeat.ports.timers import Wake


def consume(engine: Engine, feed: ChangeFeed, interrupt: Callable[[str], None] | None = None) -> int:
    """Acts on the feed's next batch, and returns its size. After a transient error, the batch stays unread."""
    changes = feed.read()
    for change, error in publish(engine, changes, interrupt):
        kept_changes.keep(engine, change, error)
        feed.dead_letter(change, error)
    feed.acknowledge()
    return len(changes)


def publish(
    engine: Engine, changes: Sequence[Change], interrupt: Callable[[str], None] | None = None
) -> list[tuple[Change, Exception]]:
    """Acts on the changes, and returns those that failed with an error that is not transient, each with its error.

    After `Unavailable`, call it again with the same changes. `interrupt` is called with the id of each run that its
    worker should reread now.
    """
    poison: dict[Change, Exception] = {}

    def act(some: Sequence[Change]) -> None:
        batch = _Batch(engine, interrupt)
        batch.read_ahead(some)
        for change in (change for change in some if change not in poison):
            try:
                batch.add(change)
            except TRANSIENT:
                raise
            except Exception as error:
                log("feed.poison", logging.ERROR, exception=error, key=list(change.key), topics=list(change.topics))
                poison[change] = error
        batch.send()

    poison.update(isolate(changes, act))
    return list(poison.items())


class AbortFailed(Exception):
    """A target's work could not be stopped. This is not `Unavailable`, so that it does not hold up the feed."""


@dataclass
class _Batch:
    engine: Engine
    interrupt: Callable[[str], None] | None
    wakes: list[Wake] = field(default_factory=list)
    freed: set[Key] = field(default_factory=set)
    parents: dict[Key, None] = field(default_factory=dict)
    backfills: dict[Key, None] = field(default_factory=dict)
    for_bus: list[Event] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    runs: list[tuple[Run, tuple[str, ...]]] = field(default_factory=list)
    _runs: dict[Change, Run] = field(default_factory=dict)
    _hearing: dict[str, bool] = field(default_factory=dict)

    def add(self, change: Change) -> None:
        match change.key.partition.partition("#")[0]:
            case "run":
                self._add_run(self._runs.get(change) or Run.decode(change.body), change.topics)
            case "pool" if change.key not in self.freed:
                self.freed.add(change.key)
                pool = Pool.type_at(change.key).decode(change.body)
                self.wakes += pools.next_in_line(self.engine, pool.tenant, pool.name)
            case "pool":
                pass
            case "alert":
                alert, url = Alert.decode(change.body), self.engine.settings.public_url
                self._announce(alert.tenant, [own_events.alert_event(alert, topic, url) for topic in change.topics])
            case "event":
                stored = StoredEvent.decode(change.body)
                event = open_event(self.engine, stored)
                self.for_bus += [event] if BROADCAST in change.topics else []
                self.arrivals.append(Arrival(stored.tenant, event, stored.chain, for_webhooks=True, trace=stored.trace))
            case "kept":
                kept = KeptChange.decode(change.body)
                kept_changes.try_again(self.engine, kept, lambda old: not publish(self.engine, [old], self.interrupt))
            case other:
                raise ValueError(f"nothing acts on changes to {other} records")

    def send(self) -> None:
        # Waiters, the tenant's own listeners and alerts come first, so that an outage of the bus delays none of them.
        if self.wakes:
            self.engine.timers.arm(self.wakes)
        for parent in self.parents:
            self._advance(parent, fan_out.advance)
        receive(self.engine, self.arrivals)
        for run, _ in self.runs:
            if run.final and run.join and run.join.outdated:
                joins.run_again(self.engine, run.key)
        for key in self.backfills:
            self._advance(key, backfills.advance)
        note_changes(self.engine, self.runs)
        mark_changes(self.engine, self.runs)
        if self.for_bus:
            self.engine.bus.publish(self.for_bus)
        for run, topics in self.runs:
            measure(self.engine.metrics, run, topics)
        if self.engine.traces:
            self.engine.traces.export(spans_of(self.engine.store, self.runs))

    def _advance(self, parent: Key, advance: Callable[[Engine, Key], object]) -> None:
        try:
            advance(self.engine, parent)
        except Exception as error:
            # The sweep revisits every open fan-out and backfill, so one that fails here need not hold up the feed.
            log("fan_out.failed", logging.ERROR, exception=error, run_id=parent.sort)

    def _labels(self, run: Run, topics: tuple[str, ...]) -> dict[str, str]:
        if lifecycle.UNLABELLED not in topics:
            with suppress(Damaged):
                if stored := self._reader.get(StoredTask, StoredTask.key_of(run.tenant, run.task)):
                    return dict(stored.document.get("labels") or {})
        return {}

    def read_ahead(self, changes: Sequence[Change]) -> None:
        """Reads in one request the tasks whose labels the events will need."""
        keys = []
        for change in changes:
            if lifecycle.UPDATED in change.topics and lifecycle.UNLABELLED not in change.topics:
                with suppress(OnbeatError):
                    run = self._runs[change] = Run.decode(change.body)
                    keys.append(StoredTask.key_of(run.tenant, run.task))
        self._reader.fetch(keys)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.engine.store)

    @cached_property
    def _monitors_sla(self) -> bool:
        return "sla-monitor" not in read_flags(self.engine).off

    def _hears_updates(self, tenant: str) -> bool:
        """Whether anything may receive the commonest event, which otherwise need not be made."""
        if tenant not in self._hearing:
            self._hearing[tenant] = not isinstance(self.engine.bus, NoBus) or may_be_wanted(
                self._reader, tenant, OWN_SOURCE, own_events.RUN_UPDATED
            )
        return self._hearing[tenant]

    def _announce(self, tenant: str, events: list[Event], run: Run | None = None) -> None:
        chain, for_tasks = ((*run.chain, run.task), not run.looped) if run else ((), True)
        self.for_bus += events
        self.arrivals += [Arrival(tenant, event, chain, for_tasks, for_webhooks=True, cause=run) for event in events]

    def _add_run(self, run: Run, topics: tuple[str, ...]) -> None:
        self.runs.append((run, topics))
        if run.final and run.step_of:
            self.backfills[backfills.key_of(run)] = None
        for topic in topics:
            if topic == lifecycle.UPDATED:
                if run.state == "failed" or self._hears_updates(run.tenant):
                    self._announce(run.tenant, own_events.run_events(run, self._labels(run, topics)), run)
            elif topic == lifecycle.RETRY and run.next_attempt_at:
                wake = Wake(run.tenant, run.id, run.next_attempt_at, "retry")
                again = f"-r{run.refusals.count}" if run.refusals else ""
                self.engine.timers.arm_retry(wake, f"{run.idempotency_key}-a{run.attempt + 1}{again}")
            elif topic == lifecycle.STOP:
                stop_work(self.engine, run)
            elif topic == lifecycle.GONE:
                webhooks.disable(self.engine, run.tenant, run.task)
            elif topic == lifecycle.BACKFILL:
                self.backfills[run.key] = None
            elif topic == lifecycle.SHARDS:
                self.parents[run.key] = None
            elif topic == lifecycle.INTERRUPT and self.interrupt:
                self.interrupt(run.id)
            elif topic.startswith(lifecycle.BREACHED) and self._monitors_sla:
                breach = cast(Breach, topic.removeprefix(lifecycle.BREACHED))
                self._announce(run.tenant, [own_events.breach_event(run, breach, self._labels(run, topics))], run)
        for handle in (topic.removeprefix(lifecycle.ABORT) for topic in topics if topic.startswith(lifecycle.ABORT)):
            try:
                self.engine.targets.abort(handle)
            except Unavailable as error:
                raise AbortFailed(f"{handle} could not be stopped: {error}") from error
