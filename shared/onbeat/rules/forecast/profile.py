"""What the forecast knows of one task: when it fires, what it holds, and for how long."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from statistics import NormalDist, median
from typing import Any, Literal, NamedTuple

from onbeat.model.document import validate
from onbeat.model.errors import Damaged, Invalid
from onbeat.model.policy import Overlap
from onbeat.model.pool import pool_name
from onbeat.model.record import digest
from onbeat.model.task import StoredTask
from onbeat.model.throttle import Rate, counted_for
from onbeat.model.time import parse_duration
from onbeat.model.trigger import Join, Trigger, parse_time_of_day
from onbeat.rules.runs.queueing import PRIORITY_STEP, demands
from onbeat.rules.schedule.cron.zone import MILLISECOND, NEVER, SECOND, to_datetime, to_millis
from onbeat.rules.schedule.periods import next_time_of_day, period_of
from onbeat.rules.schedule.schedule import CACHED_SCHEDULES, Schedule, schedule_of

# Long enough that two tasks which want a mutex at the same instant collide, and no longer.
ASSUMED_DURATION = SECOND
# The spread of a duration that has no history. It counts as one sample beside those that there are.
PRIOR_SPREAD = 0.1
# A suggestion leaves room for 19 runs in 20, and for at least a tenth more than the usual duration.
ROOMY_DEVIATIONS = 1.65
LEAST_ROOM = 1.1

Basis = Literal["history", "expected_duration", "assumed"]

_NORMAL = NormalDist()
_NEARLY_ONE = 1 - 1e-9


class Estimate(NamedTuple):
    """A lognormal duration: `usual` is its median, and `spread` the standard deviation of its logarithm."""

    usual: int = ASSUMED_DURATION
    spread: float = 0.0
    basis: Basis = "assumed"

    def at(self, deviations: float) -> int:
        return max(round(self.usual * math.exp(self.spread * deviations)), 1)

    @property
    def roomy(self) -> int:
        return max(self.at(ROOMY_DEVIATIONS), math.ceil(self.usual * LEAST_ROOM))

    def having_lasted(self, elapsed: int, deviations: float) -> int:
        """The length of a run that is still going. One that is far overdue is given another tenth."""
        passed = _NORMAL.cdf(math.log(max(elapsed, 1) / self.usual) / self.spread) if self.spread else 0.0
        share = min(passed + (1 - passed) * _NORMAL.cdf(deviations), _NEARLY_ONE)
        length = self.at(_NORMAL.inv_cdf(share))
        return length if length > elapsed else math.ceil(elapsed * LEAST_ROOM) + 1


def estimate(durations: Sequence[float], expected: int | None) -> Estimate:
    """`durations` are in seconds, as the engine learns them."""
    if not durations:
        return Estimate() if expected is None else Estimate(max(expected, 1), PRIOR_SPREAD, "expected_duration")
    logs = [math.log(max(seconds * SECOND, 1)) for seconds in durations]
    # The median, and deviations that are capped, so that one freak run does not move the forecast for many more.
    centre = median(logs)
    squares = sum(min((value - centre) ** 2, 1) for value in logs)
    # The second factor is the doubt about the centre itself, which is large while there are few runs.
    variance = (squares + PRIOR_SPREAD**2) / len(logs) * (1 + 1 / len(logs))
    return Estimate(round(math.exp(centre)), math.sqrt(variance), "history")


class Pace(NamedTuple):
    """A task's throttle. Each start counts against it for `length`."""

    pool: str
    limit: int
    length: int

    @property
    def by_key(self) -> bool:
        return "/" in self.pool


@dataclass(slots=True, eq=False)
class Profile:
    """The defaults describe a task that is gone while a run of it goes on."""

    name: str
    # What orders two runs of one slot: the part of a run's id that stands for its task.
    tiebreak: str = ""
    trigger: Trigger | None = None
    schedule: Schedule | None = None
    scheduled_since: int = 0
    jitter: int = 0
    pause: range = range(0)
    parents: tuple[str, ...] = ()
    join: Join | None = None
    # How long after its parent's end it is due, by `debounce` or `delay`.
    debounce: int = 0
    demands: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    throttle: Pace | None = None
    max_queued: int | None = None
    overlap: Overlap = "allow"
    turns: int | None = None
    head_start: int = 0
    max_wait: int = 0
    timeout: int = NEVER
    start_within: int = NEVER
    finish_within: int | None = None
    finish_by: timedelta | None = None
    duration: Estimate = field(default_factory=Estimate)

    @property
    def turn(self) -> str:
        return pool_name("turn", self.name)

    @property
    def after(self) -> str | None:
        """The first of the tasks that start it. Estimates that need a tree, and not a graph, follow only this one."""
        return self.parents[0] if self.parents and not self.schedule else None

    @property
    def zone_name(self) -> str:
        return self.trigger.zone_name if self.trigger else "UTC"

    def group_of(self, as_of: int) -> int:
        """What the runs that its join ties together have in common. Those of a key are taken to share an instant."""
        if self.join is None or self.join.per is None or self.join.per == "key":
            return as_of
        return to_millis(period_of(to_datetime(as_of), self.join.per, self.zone_name)[0])

    def deadline_for(self, as_of: int) -> int | None:
        if self.finish_by is None:
            return None
        return to_millis(next_time_of_day(to_datetime(as_of), self.finish_by, self.zone_name))


def profile_of(stored: StoredTask, durations: Sequence[float], shared: Rate | None = None) -> Profile:
    """Reads the stored document, whose defaults are filled in. `stored.spec` would check its target and params too.

    `shared` is the rate of the throttle that it names.
    """
    try:
        return _read(stored, stored.document, durations, shared)
    except (Invalid, LookupError, TypeError, ValueError, AttributeError) as error:
        raise Damaged(f"The stored task {stored.name} is not valid: {error}") from None


def demands_in(document: Mapping[str, Any]) -> dict[str, int]:
    return demands(document["mutex"], document["resources"])


@lru_cache(maxsize=CACHED_SCHEDULES)
def read_trigger(as_json: str) -> tuple[Trigger, Schedule | None]:
    trigger = validate(Trigger, json.loads(as_json))
    return trigger, schedule_of(trigger) if trigger.timed else None


def _read(stored: StoredTask, document: Mapping[str, Any], durations: Sequence[float], shared: Rate | None) -> Profile:
    trigger, schedule = read_trigger(json.dumps(document["trigger"])) if document["trigger"] else (None, None)
    pause, debounce = stored.pause, trigger and trigger.debounce
    expected, finish_within = document["expected_duration"], document["sla"]["finish_within"]
    cap, finish_by = document["max_concurrency"], document["sla"].get("finish_by")
    throttle, delay = document.get("throttle"), debounce.window if debounce else trigger and trigger.delay
    rate = validate(Rate, throttle) if isinstance(throttle, dict) else shared
    pool = pool_name("throttle", throttle if isinstance(throttle, str) else f"{stored.name}/-")
    return Profile(
        name=stored.name,
        tiebreak=digest(stored.tenant, stored.name),
        trigger=trigger,
        schedule=schedule,
        scheduled_since=to_millis(stored.scheduled_since),
        jitter=_length(document["jitter"]),
        pause=range(to_millis(pause.since), to_millis(pause.until) if pause.until else NEVER) if pause else range(0),
        parents=trigger.parents if trigger else (),
        join=trigger.joins if trigger else None,
        debounce=delay // MILLISECOND if delay else 0,
        demands=demands_in(document),
        labels=document["labels"],
        throttle=Pace(pool, rate.limit, counted_for(rate.per)) if rate else None,
        max_queued=document.get("max_queued"),
        overlap=document["overlap"],
        turns=(cap and int(cap)) if document["overlap"] == "allow" else 1,
        head_start=int(document["priority"]) * (PRIORITY_STEP // MILLISECOND),
        max_wait=_length(document["max_wait"]),
        timeout=_length(document["timeout"]),
        start_within=_length(document["sla"]["start_within"]),
        finish_within=finish_within and _length(finish_within),
        finish_by=finish_by and parse_time_of_day(finish_by),
        duration=estimate(durations, expected and _length(expected)),
    )


@lru_cache(maxsize=4096)
def _length(written: str) -> int:
    return parse_duration(written) // MILLISECOND
