"""The slots of a timed trigger."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from onbeat.model.errors import Invalid
from onbeat.model.time import EPOCH
from onbeat.model.trigger import Dialect, Exclude, OnGap, Trigger, split_zone_prefix
from onbeat.rules.schedule.calendar import Calendar
from onbeat.rules.schedule.cron.dialects import parse_cron
from onbeat.rules.schedule.cron.expression import Expression
from onbeat.rules.schedule.cron.notes import clock_change_notes, expression_notes
from onbeat.rules.schedule.cron.rhythms import Cron, Every, EveryDays, Once, Rhythm
from onbeat.rules.schedule.cron.wording import describe, local_time
from onbeat.rules.schedule.cron.zone import (
    DAY,
    END_OF_TIME,
    MILLISECOND,
    NEVER,
    Zone,
    date_of,
    to_datetime,
    to_millis,
    zone_named,
)

CACHED_SCHEDULES = 16_384

# A schedule has ended once this many excluded stretches in a row each hid its next slot: 13 years of nightly windows.
MAX_SKIPS = 5_000


class Schedule:
    """Immutable, and shared between threads and tasks. Takes aware datetimes, and returns them in UTC."""

    def __init__(
        self, rhythm: Rhythm, zone: Zone, start: int, end: int, calendar: Calendar | None, *, ends_on_date: bool = False
    ) -> None:
        self._ends_on_date = ends_on_date
        self._rhythm = rhythm
        self._zone = zone
        self._start = start
        self._end = end
        self._calendar = calendar

    def next_after(self, instant: datetime) -> datetime | None:
        """The first slot strictly after `instant`, or None if there are no more."""
        slot = self._first_from((instant - EPOCH) // MILLISECOND + 1, self._end)
        return None if slot is None else to_datetime(slot)

    def last_by(self, instant: datetime) -> datetime | None:
        """The last slot at or before `instant`, or None. It is found by bisection."""
        high = min(self._end, (instant - EPOCH) // MILLISECOND)
        low = self._first_from(0, high)
        while low is not None and low < high:
            middle = (low + high + 1) // 2
            found = self._first_from(middle, high)
            low, high = (low, middle - 1) if found is None else (found, high)
        return None if low is None else to_datetime(low)

    @cached_property
    def without_exclusions(self) -> "Schedule":
        return Schedule(self._rhythm, self._zone, self._start, self._end, None)

    @property
    def exclusions(self) -> list[str]:
        """What `exclude` leaves out, in English."""
        return self._calendar.phrases() if self._calendar else []

    def includes(self, slot: datetime) -> bool:
        instant, rest = divmod(slot - EPOCH, MILLISECOND)
        return not rest and self._allows(instant) and self._rhythm.first_from(instant) == instant

    def between(self, after: datetime, until: datetime) -> Iterator[datetime]:
        """The slots later than `after` and no later than `until`, each found as it is asked for."""
        end = min(self._end, (until - EPOCH) // MILLISECOND)
        slot = self._first_from((after - EPOCH) // MILLISECOND + 1, end)
        while slot is not None:
            yield to_datetime(slot)
            slot = self._first_from(slot + 1, end)

    def count(self, after: datetime, until: datetime) -> int:
        """How many slots `between` gives. It counts each stretch between exclusions at once, without walking it."""
        end = min(self._end, (until - EPOCH) // MILLISECOND)
        instant, total = (after - EPOCH) // MILLISECOND + 1, 0
        while instant <= end and (slot := self._first_from(instant, end)) is not None:
            instant = min(end + 1, self._calendar.allowed_until(slot) if self._calendar else NEVER)
            total += self._rhythm.count(slot, instant)
        return total

    @cached_property
    def description(self) -> str:
        rhythm, zone = self._rhythm, self._zone
        parts = [describe(rhythm, zone)]
        if self._start and not isinstance(rhythm, Every | EveryDays):
            parts.append(f"starting {local_time(self._start, zone)}")
        if self._end < END_OF_TIME:
            parts.append(f"ending {local_time(self._end, zone)}")
        if self._calendar and (phrases := self._calendar.phrases()):
            parts.append(f"except {', and '.join(phrases)}")
        if isinstance(rhythm, Cron | EveryDays) and not rhythm.fire_after_gap:
            parts.append("skipping times that the clocks jump over")
        return f"{', '.join(parts)} ({zone.name})"

    def notes(self, after: datetime) -> list[str]:
        """Warnings for the task's author. Changes of the clocks are looked for in the schedule's next year."""
        rhythm = self._rhythm
        since = min(max((after - EPOCH) // MILLISECOND, self._start - 1), END_OF_TIME)
        notes = list(clock_change_notes(rhythm, self._zone, since, self._allows))
        if isinstance(rhythm, Cron):
            notes += expression_notes(rhythm.expression)
        if self._calendar:
            notes += self._calendar.notes()
        if self._ends_on_date and self._first_from(self._end + 1, self._end + DAY - 1):
            day = date_of(self._zone.wall_at(self._end))
            notes.append(
                f"end_at is the very start of {day}, so that day's later slots do not run. "
                f"To include them, write {day}T23:59:59."
            )
        if not isinstance(rhythm, Once) and (advice := _fixed_offset_advice(self._zone.name)):
            notes.append(f"The zone {self._zone.name} has no summer time. {advice}")
        return notes

    def _allows(self, instant: int) -> bool:
        return self._start <= instant <= self._end and (not self._calendar or self._calendar.skip(instant) == instant)

    def _first_from(self, instant: int, end: int) -> int | None:
        slot = self._rhythm.first_from(max(instant, self._start))
        if self._calendar is None:
            return slot if slot <= end else None
        for _ in range(MAX_SKIPS):
            if slot > end:
                break
            clear = self._calendar.skip(slot)
            if clear == slot:
                return slot
            slot = self._rhythm.first_from(clear)
        return None


def _fixed_offset_advice(zone: str) -> str | None:
    """For the names that people choose when they mean a place."""
    if place := {"EST": "America/New_York", "MST": "America/Denver"}.get(zone):
        return f"To follow the clocks there all year, use {place}."
    if found := re.fullmatch(r"Etc/GMT([+-])([1-9]\d?)", zone):
        offset = f"UTC{'-' if found[1] == '+' else '+'}{found[2]}"
        return f"Its sign is reversed too: it is {offset}. To follow a place's clocks, name it, as in Europe/Paris."
    return None


def schedule_of(trigger: Trigger) -> Schedule:
    """Raises `Invalid`, naming the field, if the trigger is not timed, cannot be read, or can never fire."""
    # Keyed on the fields, since each load of a task makes a new Trigger, and pydantic is slow to compare two.
    schedule: Schedule = _build(
        trigger.cron,
        trigger.every or trigger.at,
        trigger.timezone,
        trigger.dialect,
        trigger.on_gap,
        trigger.start_at,
        trigger.end_at,
        trigger.exclude,
        bool(trigger.local_time),
    )
    return schedule


@lru_cache(maxsize=CACHED_SCHEDULES)
def _build(
    cron: str | None,
    every_or_at: timedelta | datetime | None,
    timezone: str | None,
    dialect: Dialect | None,
    on_gap: OnGap | None,
    start_at: datetime | None,
    end_at: datetime | None,
    exclude: Exclude | None,
    keeps_time_of_day: bool,
) -> Schedule:
    prefix, text = split_zone_prefix(cron or "")
    zone = _zone_of(timezone, prefix)
    start = zone.instant_of(start_at) if start_at else 0
    end = min(zone.instant_of(end_at), END_OF_TIME) if end_at else END_OF_TIME
    if start_at and end_at and end < start:
        raise Invalid("trigger.end_at", "must not be before start_at")

    rhythm: Rhythm
    match every_or_at if cron is None else parse_cron(text, dialect):
        case Expression() as expression:
            rhythm = Cron(expression, zone, fire_after_gap=on_gap != "skip")
            if rhythm.first_from(0) == NEVER:
                raise Invalid("trigger.cron", f"never fires: there is no such time as {describe(rhythm, zone)!r}")
        case timedelta() as interval if keeps_time_of_day and start_at:
            wall = zone.wall_at(start) if start_at.tzinfo else to_millis(start_at)
            rhythm = EveryDays(interval // MILLISECOND, wall, zone, fire_after_gap=on_gap != "skip")
            # A start in the second pass of a repeated hour is still that day's slot.
            start = min(start, zone.instant_at(wall))
        case timedelta() as interval:
            rhythm = Every(interval // MILLISECOND, origin=start)
        case datetime() as moment:
            rhythm = Once(zone.instant_of(moment), moment)
            if on_gap == "skip" and zone.wall_at(rhythm.slot) != to_millis(moment):
                raise Invalid("trigger.cron", f"never fires: the clocks in {zone.name} jump over that time")
        case _:
            raise Invalid("trigger", "has no schedule; only cron, every and at do")
    on_date = bool(end_at and end_at.tzinfo is None and not to_millis(end_at) % DAY)
    return Schedule(rhythm, zone, start, end, Calendar(exclude, zone) if exclude else None, ends_on_date=on_date)


def _zone_of(timezone: str | None, prefix: str | None) -> Zone:
    named = _zone(timezone, "trigger.timezone") if timezone is not None else None
    prefixed = _zone(prefix, "trigger.cron") if prefix is not None else None
    # Two names for one zone, such as UTC and Etc/UTC, do not disagree.
    if named and prefixed and named.rules != prefixed.rules:
        raise Invalid("trigger.timezone", f"is {timezone}, but the prefix of trigger.cron says {prefix}; remove one")
    return named or prefixed or zone_named("UTC")


def _zone(name: str, field: str) -> Zone:
    try:
        return zone_named(name)
    except ValueError as error:
        raise Invalid(field, str(error)) from None
