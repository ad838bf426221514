"""What would have a deadline met, the least drastic first. Each change is checked by predicting again with it made."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

from onbeat.model.policy import MAX_PRIORITY
from onbeat.model.pool import split_pool_name
from onbeat.model.time import format_duration
from onbeat.model.trigger import format_clock
from onbeat.rules.forecast.links import Links
from onbeat.rules.forecast.misses import Miss, late_for_finish_by
from onbeat.rules.forecast.profile import Profile
from onbeat.rules.forecast.proposals import Proposal, TaskPatch
from onbeat.rules.forecast.queues import Predicted
from onbeat.rules.forecast.remedies import Remedy, remedy_from
from onbeat.rules.forecast.retiming import retimed, shifted
from onbeat.rules.forecast.scene import Scene
from onbeat.rules.forecast.simulation import Prediction, predict
from onbeat.rules.forecast.wording import named, spoken
from onbeat.rules.runs.queueing import PRIORITY_STEP
from onbeat.rules.schedule.cron.zone import DAY, MILLISECOND, MINUTE, SECOND

MAX_TRIES = 8
# A change leaves this share of the path's length to spare.
ROOM = 0.1


class _Trial(NamedTuple):
    proposal: Proposal
    # The tasks whose runs in progress it cancels.
    cancels: frozenset[str] = frozenset()


def remedy_for_miss(scene: Scene, miss: Miss, *, check: bool = True) -> Remedy:
    """Without `check` nothing is predicted again, and the suggestion is the one that needs no search."""
    if miss.stall:
        return Remedy(f"retry run {miss.stall.run_id} of `{miss.stall.task}`", (), None)
    if check and miss.run and miss.deadline == scene.profiles[miss.task].deadline_for(miss.as_of):
        if not any(split_pool_name(jam.pool).kind == "quota" for run in miss.path for jam in run.jams):
            scene = scene.only(Links(scene.profiles).around([miss.task]))
        before = {each.task for each in late_for_finish_by(scene, predict(scene))} - {miss.task}
        for trial in islice(_trials(scene, miss), MAX_TRIES):
            changed = _with(scene, trial)
            late = list(late_for_finish_by(changed, again := predict(changed)))
            cleared = not any(each.task == miss.task and each.deadline == miss.deadline for each in late)
            if cleared and {each.task for each in late} <= {*before, miss.task} and _is_made(again, miss):
                return remedy_from(scene, trial.proposal, again, "alone")
    return _last_resort(scene.profiles[miss.task], miss)


def _is_made(again: Prediction, miss: Miss) -> bool:
    """A change must not clear a miss by losing the run."""
    return any(run.deadline == miss.deadline and run.outcome == "runs" for run in again[miss.task])


def _with(scene: Scene, trial: _Trial) -> Scene:
    ongoing = [run for run in scene.ongoing if run.task not in trial.cancels]
    unbounded = frozenset(filter(None, [trial.proposal.grows]))
    return replace(scene.edited(trial.proposal.edits), ongoing=ongoing, unbounded=unbounded)


def _trials(scene: Scene, miss: Miss) -> Iterator[_Trial]:
    own = scene.above([miss.task])
    waiter = max((run for run in miss.path if run.jams), key=lambda run: run.wait, default=None)
    rivals = [name for name in dict.fromkeys(waiter.jams[-1].holders) if name not in own] if waiter else []
    if waiter:
        yield from _ahead_in_the_queue(waiter)
        yield from _rivals_later(scene, waiter, rivals, own)
    yield from _earlier(scene, miss, own)
    if waiter and split_pool_name(waiter.jams[-1].pool).kind in ("pool", "quota", "throttle"):
        yield _Trial(Proposal("", grows=waiter.jams[-1].pool))
    if running := [name for name in rivals if any(run.task == name for run in scene.ongoing)]:
        yield _Trial(Proposal(f"cancel the runs of {named(running)} that are in progress"), frozenset(running))


def _ahead_in_the_queue(waiter: Predicted) -> Iterator[_Trial]:
    profile, step = waiter.profile, PRIORITY_STEP // MILLISECOND
    priority = min(profile.head_start // step + waiter.wait // step + 1, MAX_PRIORITY)
    # A run that is waiting already keeps its place.
    if not waiter.ongoing and priority * step > profile.head_start:
        change, edited = TaskPatch(profile.name, {"priority": priority}), replace(profile, head_start=priority * step)
        yield _Trial(Proposal(f"give `{profile.name}` priority {priority}", [change], [edited]))


def _rivals_later(scene: Scene, waiter: Predicted, rivals: list[str], own: set[str]) -> Iterator[_Trial]:
    """Moves what holds the pool to after the waiting run has taken it."""
    roots = [root for root in dict.fromkeys(map(scene.root_of, rivals)) if root and root.name not in own]
    before = [max((at for _, at in scene.firings[root.name] if at <= waiter.due), default=None) for root in roots]
    if roots and None not in before:
        first = min(filter(None, before))
        yield from _moved(scene, roots, _rounded_up(round((waiter.due - first) * (1 + ROOM)) + 1))


def _earlier(scene: Scene, miss: Miss, own: set[str]) -> Iterator[_Trial]:
    if miss.expected_finish:
        by = _rounded_up(miss.expected_finish - miss.deadline + round((miss.expected_finish - miss.as_of) * ROOM))
        roots = [scene.profiles[name] for name in sorted(own) if scene.profiles[name].schedule]
        if miss.as_of - by > scene.now:
            yield from _moved(scene, roots, -by)


def _moved(scene: Scene, roots: list[Profile], by: int) -> Iterator[_Trial]:
    proposal = Proposal(
        f"start {named([root.name for root in roots])} {spoken(abs(by))} {'later' if by > 0 else 'earlier'}"
    )
    for root in roots:
        firings = scene.firings[root.name]
        patch = shifted(root.trigger, firings[0][0], by) if root.trigger and firings else None
        if patch is None or (edited := retimed(root, patch, scene.now)) is None:
            return
        proposal.changes.append(TaskPatch(root.name, {"trigger": patch}))
        proposal.edits.append(edited)
    yield _Trial(proposal)


def _last_resort(profile: Profile, miss: Miss) -> Remedy:
    path, end = miss.path, miss.expected_finish
    if end is None:
        name = path[-1].profile.name
        return Remedy(f"give `{name}` a longer max_wait, or clear what it waits for", (), None)
    late, by_clock = end - miss.deadline, miss.deadline == profile.deadline_for(miss.as_of)
    longest = max(path if by_clock else path[-1:], key=lambda run: (run.end or 0) - (run.start or 0))
    shorten = f"make `{longest.profile.name}` {spoken(_rounded_up(late))} quicker"
    later = _rounded_up(late + round((end - (miss.as_of if by_clock else path[-1].due)) * ROOM))
    if not by_clock:
        within = format_duration(((profile.finish_within or 0) + later) * MILLISECOND)
        change = TaskPatch(profile.name, {"sla": {"finish_within": within}})
        return Remedy(f"{shorten}, or allow it {within} (sla.finish_within)", [change], "alone")
    if miss.deadline + later - miss.as_of >= DAY:
        return Remedy(f"{shorten}: the pipeline takes more than a day", (), None)
    clock = format_clock(((profile.finish_by or timedelta(0)) + later * MILLISECOND) % timedelta(days=1))
    change = TaskPatch(profile.name, {"sla": {"finish_by": clock}})
    return Remedy(f"{shorten}, or move the deadline of `{profile.name}` to {clock}", [change], "alone")


def _rounded_up(length: int) -> int:
    unit = 5 * MINUTE if length > 10 * MINUTE else MINUTE if length > MINUTE else SECOND
    return -(-length // unit) * unit
