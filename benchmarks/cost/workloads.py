"""The cases, and how each is played."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache

from benchmarks.cost import assumed
from benchmarks.cost.cloud import Cloud
from benchmarks.cost.limits import Limits
from benchmarks.cost.stack import synthesised
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.tasks.register import register_each
from onbeat.engine.tasks.validation import review_each
from onbeat.engine.tenants.tenants import put_tenant
from onbeat.handlers.sharding import LIST_WRITERS_WAIT
from onbeat.handlers.wiring import HORIZON, LONGEST_TIMER
from onbeat.model import tenant
from onbeat.model.access import Actor
from onbeat.model.run import Run, run_id
from onbeat.model.time import format_instant
from onbeat.rules.alerting import WINDOW
from onbeat.rules.runs.task_stats import KNOWN_AFTER
from tests.simulation.timeline import millis
from tests.support.world import START

# Of each hundred tasks, these fail once in every run.
FAILING = 16, 49, 82
# A run is lost if it has not succeeded this many seconds after the measured time.
PATIENCE = 110
IDLE_PERIOD = 300


@dataclass(frozen=True)
class Case:
    """Times are in seconds."""

    title: str
    tasks: int = 100
    # New tenants, with their default quotas. With none, the tasks are in `default`, which has no quotas.
    tenants: int = 0
    period: int = 300
    # The tasks' slots are spread evenly over this long.
    spread: int = 0
    # The options of `Scheduler`.
    options: dict = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)

    def scaled(self, size):
        """Scales the tasks and tenants, but not AWS's limits."""
        return replace(self, tasks=math.ceil(self.tasks * size), tenants=math.ceil(self.tenants * size))


COST_CASES = {
    "groups": Case("100 to a second"),
    "tenants": Case("100 to a second, from 100 tenants", tenants=100),
    "spread": Case("Spread out", spread=300),
    "hourly": Case("100 to a second, hourly", period=3600),
    "groups-quotas": Case("100 to a second, with quotas", tenants=1),
    "spread-quotas": Case("Spread out, with quotas", tenants=1, spread=300),
}
# AWS's default quota for one table.
_WARM = {part: {"reads": 40_000, "writes": 40_000} for part in ("table", "due", "list")}
# With this period, one tick plans the tasks' next runs in the very minute in which their first runs fire.
_LOAD = {"tasks": 100_000, "period": HORIZON.seconds - 60, "spread": 60}
_LARGE = {"warm_throughput": _WARM}
LOAD_CASES = {
    "load": Case("One tenant", options=_LARGE | {"list_shards": {"default": 32}}, **_LOAD),
    "load-tenants": Case("1,000 tenants", tenants=1000, options=_LARGE, **_LOAD),
}


@dataclass
class Result:
    case: Case
    # How many were due in the measured time.
    runs: int
    used: dict
    troubles: Counter
    places: Counter
    peaks: dict
    # For each run, in order of size, the seconds from its slot to its first call. Infinite if there was none.
    lateness: list
    lost: int
    doubled: int
    # How many tasks' next runs had been planned when the measured time ended.
    planned: int

    def late(self, share):
        return self.lateness[math.ceil(share * len(self.lateness)) - 1]


def idle(options, seed=0):
    """Returns what a stack with no tasks uses in `IDLE_PERIOD`."""
    return _idle(synthesised(options), IDLE_PERIOD, IDLE_PERIOD, seed)


def cost(case, seed=0):
    """Plays one cycle of planning, once tasks' durations are known, and subtracts what an idle stack uses meanwhile."""
    # Pre-flight plans a frequent task's slots together, as far as a timer reaches.
    length = max(case.period, LONGEST_TIMER.seconds)
    # It begins between two sweeps, so that the idle stack has just as many.
    begin = max(WINDOW.seconds // case.period + 1, KNOWN_AFTER) * case.period + 5
    return less_idle(_play(case, seed, first=10, begin=begin, length=length), begin, length, seed)


def less_idle(result, begin, length, seed):
    """Subtracts what an idle stack uses in the same time."""
    for step, counts in _idle(synthesised(result.case.options), begin, length, seed).items():
        result.used[step].subtract(counts)
    return result


def load(case, seed=0):
    """Plays one minute of runs, all of which one tick plans, once the lists' shards are in use."""
    tick = assumed.TICK_AT / 1000 + LIST_WRITERS_WAIT.seconds + HORIZON.seconds
    return _play(case, seed, first=math.ceil(tick), begin=tick, length=60)


@cache
def _idle(stack, begin, length, seed):
    with Cloud(stack, Limits(), seed).running() as cloud:
        cloud.deploy(lambda engine: None)
        cloud.run_until(begin)
        cloud.meter.reset()
        cloud.run_until(begin + length)
        return _copied(cloud.meter.used)


def _copied(used):
    return defaultdict(Counter, {step: counts.copy() for step, counts in used.items()})


def _play(case, seed, first, begin, length):
    documents, runs, following = defaultdict(list), {}, []
    with Cloud(synthesised(case.options), case.limits, seed).running() as cloud:
        for number in range(case.tasks):
            name = f"sync-account-{number:04}"
            owner = f"team-{number % case.tenants}" if case.tenants else "default"
            start = first + number * case.spread // case.tasks
            trigger = {"every": f"{case.period}s", "start_at": format_instant(START + timedelta(seconds=start))}
            documents[owner].append(
                {"name": name, "trigger": trigger, "target": {"url": "https://jobs.example.com/sync"}}
            )
            if fails := number % 100 in FAILING:
                cloud.targets.failing.add(name)
            second = start + math.ceil((begin - start) / case.period) * case.period
            *measured, later = (
                START + timedelta(seconds=at)
                for at in range(second, math.ceil(begin + length) + case.period, case.period)
            )
            runs |= {run_id(owner, name, slot): (millis(slot), 1 + fails) for slot in measured}
            following.append(Run.key_of(owner, run_id(owner, name, later)))
        cloud.deploy(lambda engine: add_tasks(engine, documents))
        cloud.run_until(begin)
        # The peaks and troubles of the time before still count, since the measured runs were planned then.
        cloud.meter.used.clear()
        return result_of(cloud, case, runs, begin + length, following)


def result_of(cloud, case, runs, end, following=()):
    """Plays to the end of the measured time, and judges the runs. Each is given with its due time and its calls."""
    cloud.run_until(end)
    used, calls, planned = _copied(cloud.meter.used), cloud.targets.calls, sum(map(cloud.table.has, following))
    for extra in range(5, PATIENCE + 1, 5):
        cloud.run_until(end + extra)
        if not (lost := sum(len(calls[run]) < needed for run, (_, needed) in runs.items())):
            break
    return Result(
        case,
        len(runs),
        used,
        cloud.meter.troubles.copy(),
        cloud.meter.places.copy(),
        cloud.meter.peaks.copy(),
        sorted((calls[run][0] - due) / 1000 if calls[run] else math.inf for run, (due, _) in runs.items()),
        lost,
        sum(len(calls[run]) > needed for run, (_, needed) in runs.items()),
        planned,
    )


def add_tasks(engine, documents):
    """Registers the documents, which are by tenant."""
    for owner, some in documents.items():
        actor = Actor("cost", "platform", owner)
        if owner != "default":
            put_tenant(engine, actor, owner, tenant.Limits())
        raise_first(register_each(engine, actor, raise_first(review_each(engine, owner, some))))
