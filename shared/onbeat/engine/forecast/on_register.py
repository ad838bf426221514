"""Finds the conflicts that tasks would have once registered. The work is bounded, whatever the tenant's size."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.task_queries import every_task
from onbeat.engine.events.followers import Followers
from onbeat.engine.forecast import inputs, neighbours
from onbeat.engine.forecast.on_request import merged, worst
from onbeat.engine.tasks.validation import Proposal
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.task import StoredTask
from onbeat.model.tenant import Limits
from onbeat.rules.forecast.conflicts import find_conflicts
from onbeat.rules.forecast.miss_report import by_task, deadline_conflicts
from onbeat.rules.forecast.misses import late_for_finish_by, too_slow
from onbeat.rules.forecast.profile import Profile
from onbeat.rules.forecast.remedies import find_remedies
from onbeat.rules.forecast.report import ForecastConflict, report
from onbeat.rules.forecast.scene import Allowance, Scene, TooManyRuns, set_scene
from onbeat.rules.forecast.simulation import predict
from onbeat.rules.forecast.wording import spoken
from onbeat.rules.schedule.cron.zone import DAY, HOUR, MINUTE, to_datetime, to_millis

MAX_NEIGHBOURS = 300
MAX_OPEN_RUNS = 1000
MAX_CONFLICTS = 100
MAX_WARNINGS_PER_TASK = 5
# Each window is a period to forecast, and the most runs that it may hold. The first that fits is used.
WINDOWS = ((7 * DAY, 1000), (DAY, 6000), (6 * HOUR, 6000), (HOUR, 6000), (10 * MINUTE, 6000))
RAPID_RUNS = 2000
EFFORT = 15_000
# A batch may simulate this many more runs for each task in it.
RUNS_PER_TASK = 50

_WHOLE = "`onbeat forecast` looks at everything"


@dataclass
class Findings:
    """The conflicts that a registration would cause, and the warnings about them."""

    conflicts: list[ForecastConflict] = field(default_factory=list)
    # By task: its conflicts in words, and what the check left out.
    warnings: dict[str, list[str]] = field(default_factory=dict)
    caveats: dict[str, list[str]] = field(default_factory=dict)

    def of(self, task: str) -> list[str]:
        """Returns the task's conflict warnings, followed by its caveats."""
        return self.warnings.get(task, []) + self.caveats.get(task, [])


def foresee(engine: Engine, tenant: str, proposals: Sequence[Proposal], after: datetime | None = None) -> Findings:
    """Forecasts the proposals together, from `after` or else from now.

    A failure is returned as a caveat, not raised.
    """
    try:
        return _foresee(engine, tenant, proposals, after or engine.clock.now())
    except Exception as error:
        log("forecast.failed", logging.ERROR, exception=error, tenant=tenant)
        warning = "Conflicts were not checked, because the forecast failed."
        return Findings(caveats={proposal.task.name: [warning] for proposal in proposals})


def _foresee(engine: Engine, tenant: str, proposals: Sequence[Proposal], now: datetime) -> Findings:
    if not any(map(_may_conflict, proposals)):
        return Findings()
    drafts = [_draft(proposal, tenant, now) for proposal in proposals]
    profiles = inputs.profiles_of(engine, drafts)
    judged = [p for p in profiles.values() if (p.schedule or p.parents) and _may_matter(p)]
    if not judged:
        return Findings()
    reader = Reader(engine.store)
    limits = require_tenant(reader, tenant).limits
    others, partial = _others(engine, tenant, drafts, judged, limits, inputs.task_count(reader, tenant))
    profiles = inputs.profiles_of(engine, others) | profiles
    scene = _scene(tenant, limits, profiles, judged, to_millis(now), RUNS_PER_TASK * len(drafts))
    if scene is None:
        return Findings(caveats={p.name: [f"There are too many runs to look for conflicts; {_WHOLE}."] for p in judged})
    if abs(scene.now - to_millis(engine.clock.now())) < MINUTE:
        scene = inputs.under_way(engine, tenant, scene, inputs.open_runs(engine, tenant, profiles, MAX_OPEN_RUNS))

    prediction, names = predict(scene), {profile.name for profile in judged}
    found = [conflict for conflict in find_conflicts(prediction, scene.until) if not names.isdisjoint(conflict.tasks)]
    shown = worst(found, MAX_CONFLICTS)
    remedies = find_remedies(scene, prediction, shown, EFFORT + 4 * RUNS_PER_TASK * len(drafts), names)
    reports = dict(zip(shown, map(report, shown, remedies), strict=True))
    late = by_task((*late_for_finish_by(scene, prediction), *too_slow(scene, prediction)))
    missed = [own for own in late if not names.isdisjoint(scene.above([own[0].task]))][:MAX_CONFLICTS]
    deadlines = list(deadline_conflicts(scene, missed, EFFORT))
    findings = Findings(merged(list(reports.values()), deadlines))
    for profile in judged:
        own = [conflict for conflict in found if profile.name in conflict.stopped or profile.name in conflict.holders]
        listed = [reports[conflict] for conflict in own if conflict in reports][:MAX_WARNINGS_PER_TASK]
        omitted = len(own) - len(listed)
        # In a batch, the task that has the deadline speaks for the steps above it.
        listed += [
            each
            for each in deadlines
            if each.pool == profile.name or (each.pool not in names and profile.name in each.tasks)
        ]
        findings.warnings[profile.name] = [
            f"Conflict: {each.summary}. Suggestion: {each.suggestion}." for each in listed
        ]
        findings.caveats[profile.name] = list(_caveats(scene, profile, omitted, partial))
    return findings


def _may_matter(profile: Profile) -> bool:
    return (
        bool(profile.demands or profile.throttle)
        or profile.duration.basis != "assumed"
        or profile.finish_by is not None
    )


def _may_conflict(proposal: Proposal) -> bool:
    """Whether the proposal needs a forecast, decided without a read. Only an existing task has a measured duration."""
    task = proposal.task
    timed = task.expected_duration or proposal.current or task.sla.finish_by is not None
    return bool(task.trigger and (task.mutex or task.resources or task.throttle or timed))


def _draft(proposal: Proposal, tenant: str, now: datetime) -> StoredTask:
    """Returns the task as it will be forecast.

    An existing pause is kept, because no update lifts it. A task that is created paused is forecast as if resumed.
    """
    draft, current = proposal.as_stored(tenant, now), proposal.current
    return draft.but(pause=current.pause) if current else draft


def _others(
    engine: Engine, tenant: str, drafts: Sequence[StoredTask], judged: Sequence[Profile], limits: Limits, count: int
) -> neighbours.Neighbours:
    quotas = [size for size in (limits.max_concurrent_runs, limits.runs_per_minute) if size is not None]
    # A quota links every task, but is unlikely to be used up by fewer tasks than it has units.
    if quotas and min(quotas) < count + len(drafts) and count <= MAX_NEIGHBOURS:
        return neighbours.Neighbours(list(every_task(engine, tenant)), partial=False)
    if not any(profile.demands or profile.throttle or profile.parents for profile in judged) and not _are_followed(
        engine, tenant, judged
    ):
        return neighbours.Neighbours([], partial=False)
    found = neighbours.neighbours(engine, tenant, drafts, MAX_NEIGHBOURS)
    neighbours.remember(engine, tenant, drafts)
    return found


def _are_followed(engine: Engine, tenant: str, profiles: Sequence[Profile]) -> bool:
    followers = Followers(engine, tenant, listed=len(profiles) > 1)
    return any(followers.of(profile.name) for profile in profiles)


def _scene(
    tenant: str, limits: Limits, profiles: Mapping[str, Profile], judged: Sequence[Profile], now: int, spare: int
) -> Scene | None:
    """Returns the scene for the first window that fits, or None if all have too many runs.

    The window starts now, or shortly before the first slot if it would otherwise end before that slot.
    """
    slots = (profile.schedule.next_after(to_datetime(now)) for profile in judged if profile.schedule)
    first = min((to_millis(slot) for slot in slots if slot), default=now)
    for length, runs in WINDOWS:
        start = now if first < now + length else first - length // 2
        with suppress(TooManyRuns):
            return set_scene(
                tenant, limits, profiles, range(start, start + length), Allowance(runs + spare, RAPID_RUNS)
            )
    return None


def _caveats(scene: Scene, profile: Profile, omitted: int, partial: bool) -> Iterator[str]:
    if omitted:
        yield f"It has {omitted} more conflicts; `onbeat forecast --task {profile.name}` lists them."
    if not profile.demands:
        return
    length = min([scene.until, *(scene.firings[name][-1][0] for name in scene.cut_short if scene.firings[name])])
    gaps = ["only some of the tenant's tasks"] if partial else []
    if length - scene.now < DAY:
        gaps.append(f"only {spoken(length - scene.now)}")
    if gaps:
        yield f"The check for conflicts was partial: it covered {' and '.join(gaps)}. {_WHOLE}."
