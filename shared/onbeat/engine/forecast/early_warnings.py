"""Publishes `task.conflict.forecast` ahead of each conflict, reading only the tasks that are due soon.

An event's id names its occurrence, and the event is stored only if it is absent. So passes may overlap or repeat.
"""

import itertools
import logging
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import BROADCAST, DELIVER, stash_event
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, raise_first, raise_if_all_failed, transact_each
from onbeat.engine.events.own_events import own_event
from onbeat.engine.forecast import inputs
from onbeat.engine.forecast.on_request import MAX_TASKS
from onbeat.engine.tenants.tenants import read_flags, tenants_here
from onbeat.model.delay import DELAY_QUEUE
from onbeat.model.event import Event, StoredEvent
from onbeat.model.record import digest
from onbeat.model.run import Run
from onbeat.model.tenant import Tenant
from onbeat.rules.forecast.conflicts import find_conflicts, kind_of
from onbeat.rules.forecast.notice import notice
from onbeat.rules.forecast.odds import Risk, find_risks
from onbeat.rules.forecast.remedies import Remedy, find_remedies
from onbeat.rules.forecast.scene import Allowance, Scene, TooManyRuns, set_scene
from onbeat.rules.forecast.simulation import predict
from onbeat.rules.schedule.cron.zone import MINUTE, to_millis

CONFLICT_FORECAST = "task.conflict.forecast"

# Passes are 5 minutes apart, so a run is first judged 10 to 15 minutes ahead, and once more with 5 to spare.
LOOKAHEAD = timedelta(minutes=15)
# A follower that is due about then may, in some draws, be due a little later.
MARGIN = timedelta(minutes=3)
# A run gets a warning if it is at least this likely to be blocked. Unless it is `LIKELY`, the warning is left to
# the last pass that gives enough notice, which knows most. `LAST_NOTICE` has an extra minute, for a late pass.
LEAST_CHANCE = 1 / 8
LIKELY = 1 / 2
LAST_NOTICE = range(4 * MINUTE, 10 * MINUTE)
MAX_DRAWS = 120
RUNS_FOR_DRAWS = 60_000
ALLOWANCE = Allowance(runs=100_000, rapid_runs=10_000)
MAX_EVENTS_PER_PASS = 200
MAX_DELAYED_RUNS = 2000
# Reading each of this many tenants' lists takes no more requests than reading every shard of the time index.
FEW_TENANTS = 16

# A suggestion is sought among the runs of this period, with every run taking one standard deviation longer than usual.
ADVICE_AHEAD = timedelta(minutes=80)
ADVICE_ALLOWANCE = Allowance(runs=20_000, rapid_runs=10_000)
ADVICE_EFFORT = 20_000
ADVICE_CAUTION = 1.0


def announce_conflicts(engine: Engine) -> None:
    """Publishes a warning for each tenant's coming conflicts, unless `dispatch` is off.

    An error in one tenant is logged, and the other tenants are still checked.
    """
    if "dispatch" in read_flags(engine).off:
        return
    now = engine.clock.now()
    tenants = tenants_here(engine, "forecast")
    announcer = _Announcer(engine, now, {tenant.name for tenant in tenants})
    outcomes: list[Exception | None] = []
    for tenant in tenants:
        try:
            announcer.announce(tenant)
            outcomes.append(None)
        except Exception as error:
            log("forecast.failed", logging.ERROR, exception=error, tenant=tenant.name)
            outcomes.append(error)
    raise_if_all_failed(outcomes)


class _Announcer:
    def __init__(self, engine: Engine, now: datetime, tenants: set[str]) -> None:
        self._engine, self._now, self._tenants = engine, now, tenants
        # The period runs to the end of a minute, so that one pass sees all the runs of an occurrence.
        self._until = to_millis(now + LOOKAHEAD) // MINUTE * MINUTE + MINUTE - 1
        self._due: dict[timedelta, dict[str, list[str]]] = {}

    @cached_property
    def _delaying(self) -> Container[str]:
        """The tenants that may have delayed runs due soon, which spares the others a read."""
        if len(self._tenants) <= FEW_TENANTS:
            return self._tenants
        keys = list(itertools.islice(self._engine.store.due(DELAY_QUEUE, self._now + LOOKAHEAD), MAX_DELAYED_RUNS))
        if len(keys) == MAX_DELAYED_RUNS:
            return self._tenants
        return {key.partition.split("#")[1] for key in keys}

    def announce(self, tenant: Tenant) -> None:
        # An open join costs nothing until a parent's run is due, and the join's row then says what it has.
        runs = inputs.open_runs(self._engine, tenant.name, joining=False)
        if tenant.name in self._delaying:
            runs += inputs.delayed_runs(self._engine, tenant.name, self._now + LOOKAHEAD, most=MAX_DELAYED_RUNS)
        scene = self._scene(tenant, runs, LOOKAHEAD + MARGIN, ALLOWANCE)
        occurrences: dict[str, list[Risk]] = defaultdict(list)
        for risk in find_risks(scene, MAX_DRAWS, RUNS_FOR_DRAWS):
            # Waiting is what a throttle is for, so that is worth a warning only if it costs something.
            harmless = kind_of(risk.pool) == "throttle" and risk.outcome == "runs" and not risk.breaches
            if risk.chance >= LEAST_CHANCE and not harmless:
                occurrences[_identity(tenant.name, risk)].append(risk)
        ready = [
            identity
            for identity, risks in occurrences.items()
            if any(risk.chance >= LIKELY or risk.due - scene.now in LAST_NOTICE for risk in risks)
        ]
        fresh = self._unannounced(tenant.name, ready)
        if not fresh:
            return
        if len(fresh) > MAX_EVENTS_PER_PASS:
            log("forecast.deferred", logging.WARNING, tenant=tenant.name, events=len(fresh) - MAX_EVENTS_PER_PASS)
        news = {identity: occurrences[identity] for identity in fresh[:MAX_EVENTS_PER_PASS]}
        remedies = self._remedies(tenant, runs, [risk for risks in news.values() for risk in risks])
        drafts = []
        for identity, risks in news.items():
            remedy = next(filter(None, (remedies.get((risk.pool, risk.task)) for risk in risks)), None)
            event = own_event(identity, CONFLICT_FORECAST, self._now, notice(tenant.name, risks, remedy))
            drafts.append(stash_event(self._engine, tenant.name, event, ()))
        raise_first(transact_each(self._engine, drafts, _put_if_absent))

    def _scene(self, tenant: Tenant, runs: Sequence[Run], ahead: timedelta, allowance: Allowance) -> Scene:
        engine, edge = self._engine, self._now + ahead
        if ahead not in self._due:
            self._due[ahead] = inputs.tasks_due(engine, edge, MAX_TASKS)
        # A task whose run is planned already has its cursor further on.
        names = [*self._due[ahead].get(tenant.name, ()), *(run.task for run in runs)]
        profiles = inputs.profiles_of(engine, inputs.with_followers(engine, tenant.name, names) if names else ())
        scene = set_scene(
            tenant.name,
            tenant.limits,
            profiles,
            range(to_millis(self._now), to_millis(edge)),
            allowance,
            to_millis(edge),
        )
        scene = replace(scene, until=self._until, windows=tenant.maintenance)
        return inputs.under_way(engine, tenant.name, scene, runs) if runs or scene.dependants else scene

    def _unannounced(self, tenant: str, identities: Sequence[str]) -> list[str]:
        events: list[Event] = [own_event(identity, CONFLICT_FORECAST, self._now, {}) for identity in identities]
        keys = [StoredEvent.key_of(tenant, StoredEvent.id_of(event)) for event in events]
        reader = Reader(self._engine.store)
        reader.fetch(keys)
        return [identity for identity, key in zip(identities, keys, strict=True) if reader.revision(key) is None]

    def _remedies(self, tenant: Tenant, runs: Sequence[Run], risks: Sequence[Risk]) -> dict[tuple[str, str], Remedy]:
        """Returns suggestions by pool and waiting task. A warning is published even if none is found."""
        try:
            scene = replace(self._scene(tenant, runs, ADVICE_AHEAD, ADVICE_ALLOWANCE), caution=ADVICE_CAUTION)
        except TooManyRuns:
            return {}
        prediction, wanted = predict(scene), {(risk.pool, risk.task) for risk in risks}
        conflicts = [
            conflict
            for conflict in find_conflicts(prediction, scene.until)
            if any((conflict.pool, name) in wanted for name in conflict.stopped)
        ]
        found = zip(conflicts, find_remedies(scene, prediction, conflicts, ADVICE_EFFORT), strict=True)
        return {(conflict.pool, name): remedy for conflict, remedy in found for name in conflict.stopped}


def _identity(tenant: str, risk: Risk) -> str:
    """Returns the event id of an occurrence, which is a pool and a minute.

    A follower's due time is only predicted, so its task and its chain's slot are used instead of the minute.
    """
    when = (risk.task, str(risk.origin)) if risk.follows else (str(risk.due // MINUTE),)
    return f"forecast-{digest(tenant, risk.pool, *when, length=24)}"


def _put_if_absent(txn: Transaction, draft: StoredEvent) -> None:
    if txn.get_unlikely(StoredEvent, draft.key) is None:
        txn.put(draft, DELIVER, BROADCAST)
