"""When a stored task fires: its schedule, moved by jitter, less its pause."""

import hashlib
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.model.task import StoredTask
from onbeat.model.time import LAST_INSTANT
from onbeat.rules.schedule.cron.zone import SECOND, to_millis
from onbeat.rules.schedule.schedule import Schedule, schedule_of

MOMENT = timedelta(milliseconds=1)


class Firing(NamedTuple):
    # The nominal time, which names the run.
    slot: datetime
    # The slot plus jitter.
    fire_at: datetime


def fraction(*parts: object) -> float:
    """A number from 0 up to 1 that looks random, and is the same wherever it is worked out."""
    hashed = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()
    return int.from_bytes(hashed[:6]) / 2**48


def jitter(tenant: str, task: str, slot: int, following: int | None, window: int) -> int:
    """Returns how long after its slot a run fires, always short of the following slot. All are in milliseconds."""
    window = window if following is None else min(window, following - slot)
    return int(window * fraction(tenant, task, slot / SECOND))


class Timetable:
    def __init__(self, task: StoredTask) -> None:
        self._task = task
        trigger = task.spec.trigger
        self.schedule: Schedule | None = schedule_of(trigger) if trigger and trigger.timed else None

    def firing(self, slot: datetime) -> Firing:
        window = self._task.spec.jitter
        if not window or self.schedule is None:
            return Firing(slot, slot)
        following = self.schedule.next_after(slot)
        times = to_millis(slot), to_millis(following) if following else None, window // MOMENT
        return Firing(slot, slot + MOMENT * jitter(self._task.tenant, self._task.name, *times))

    def after(self, instant: datetime) -> Firing | None:
        """The first slot after `instant` that does not fire during the pause."""
        pause = self._task.pause
        while self.schedule and (slot := self.schedule.next_after(instant)):
            firing = self.firing(slot)
            if pause is None or not pause.covers(firing.fire_at):
                return firing
            if pause.until is None:
                break
            instant = max(slot, self._look_back(pause.until - MOMENT))
        return None

    def last_where(self, first: Firing, holds: Callable[[Firing], bool], until: datetime) -> Firing:
        """Returns the last firing for which `holds` is true, by bisection, however many slots there are.

        It must be true of `first`, of no slot later than `until`, and never again once it has been false.
        """
        while (following := self.after(first.slot)) and holds(following):
            middle = following.slot + (until - following.slot) // (2 * MOMENT) * MOMENT
            if (probe := self.after(middle)) and holds(probe):
                first = probe
            else:
                first, until = following, middle
        return first

    def count(self, first: Firing, last: Firing) -> int:
        """Returns how many firings there are from `first` to `last`, both included, without walking them."""
        assert self.schedule is not None
        pause = self._task.pause
        if pause and first.fire_at < pause.since <= last.fire_at:
            before = self.last_where(first, lambda firing: firing.fire_at < pause.since, pause.since)
            return self.count(first, before) + self.count(self.after(before.slot) or last, last)
        return self.schedule.count(first.slot - MOMENT, last.slot)

    def starting_at(self, slot: datetime) -> Iterator[Firing]:
        firing = self.after(slot - MOMENT)
        while firing:
            yield firing
            firing = self.after(firing.slot)

    def upcoming(self, now: datetime) -> Iterator[Firing]:
        """Every firing after `now`. The first one's slot may have passed, if jitter puts its firing later."""
        start = max(self._look_back(now), min(now, self._task.scheduled_since))
        return (firing for firing in self.starting_at(start + MOMENT) if firing.fire_at > now)

    def is_finished(self, now: datetime) -> bool:
        """Whether it has a schedule, and that has no firing left. A pause makes no difference."""
        return self.schedule is not None and next(self._unpaused().upcoming(now), None) is None

    def last_firing(self, now: datetime) -> Firing | None:
        """The last of the firings after `now`, whatever the pause."""
        whole = self._unpaused()
        first = next(whole.upcoming(now), None)
        return first and whole.last_where(first, lambda _: True, LAST_INSTANT)

    def _unpaused(self) -> "Timetable":
        return Timetable(self._task.but(pause=None)) if self._task.pause else self

    def stands(self, slot: datetime, fire_at: datetime) -> bool:
        """Whether a run that was planned for this slot should still happen, after any edit or pause since."""
        if self._task.pause and self._task.pause.covers(fire_at):
            return False
        scheduled = self.schedule is not None and self.schedule.includes(slot)
        if fire_at <= self._task.created_at:
            # It was planned for a deleted task of this name, unless `at` names a moment that had just passed.
            return scheduled and bool((trigger := self._task.spec.trigger) and trigger.at)
        return scheduled or fire_at <= self._task.scheduled_since

    def _look_back(self, instant: datetime) -> datetime:
        """A time before every slot that may fire after `instant`."""
        # Jitter stays short of the next slot, so only the latest past slot matters. Doubling the look back finds it
        # without walking through all the slots of a frequent schedule.
        back = timedelta(0)
        while self.schedule and back < self._task.spec.jitter:
            if (slot := self.schedule.next_after(instant - back)) and slot <= instant:
                break
            back = back * 2 or timedelta(seconds=1)
        return instant - back
