"""Rhythms in plain English. The words come from the parsed values, never from the text, so they match what fires."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from itertools import pairwise

from onbeat.model.trigger import WEEKDAY_NAMES, format_clock
from onbeat.rules.schedule.cron.expression import EVERY_MONTH_DAY, EVERY_WEEK_DAY, Expression
from onbeat.rules.schedule.cron.fields import HOURS, LAST, MINUTES, MONTH_NAMES, MONTHS, MonthDay, WeekDay
from onbeat.rules.schedule.cron.rhythms import Cron, Every, EveryDays, Once, Rhythm
from onbeat.rules.schedule.cron.zone import DAY, HOUR, MINUTE, SECOND, Zone, date_of

# The year 2100.
_UNDER_TODAYS_RULES = 47_482 * DAY
_MOST_TIMES_LISTED = 6
_MOST_STRETCHES_LISTED = 3


def describe(rhythm: Rhythm, zone: Zone) -> str:
    match rhythm:
        case Once(slot):
            return f"Once, at {local_time(slot, zone)}"
        case Every(interval, origin):
            # From the epoch, only an interval that divides an hour, and the zone's offset, lands on times that a reader
            # would guess.
            odd = origin or HOUR % interval or zone.span_at(_UNDER_TODAYS_RULES).offset % interval
            counted = f", counted from {local_time(origin, zone)}" if odd else ""
            return _every(interval) + counted
        case EveryDays(interval, origin):
            return f"{_every(interval)} at {clock(origin)}, counted from {date_of(origin)}"
        case Cron(expression):
            return _times(expression) + _dates(expression)


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def clock(wall: int) -> str:
    whole = format_clock(timedelta(milliseconds=wall % DAY))
    return f"{whole}{':00' if wall % MINUTE < SECOND else ''}.{wall % SECOND:03}" if wall % SECOND else whole


def local_time(instant: int, zone: Zone) -> str:
    span = zone.span_at(instant)
    wall = instant + span.offset
    return f"{date_of(wall)} {clock(wall)}{' (second pass)' if wall < span.start + span.offset_before else ''}"


def length(millis: int) -> str:
    """`1 hour 30 minutes`."""
    parts = []
    for unit, size in (("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND), ("millisecond", 1)):
        count, millis = divmod(millis, size)
        if count:
            parts.append(f"{count} {unit}{'' if count == 1 else 's'}")
    return " ".join(parts)


def weekday_names(weekdays: Iterable[int]) -> str:
    return listed(_ranges(sorted(set(weekdays)), lambda weekday: WEEKDAY_NAMES[weekday].title()))


def month_names(months: Sequence[int]) -> str:
    return listed(_ranges(months, lambda month: MONTH_NAMES[month - 1].title()))


def month_days(days: frozenset[MonthDay]) -> str:
    plain = sorted(day.number for day in days if day.number > 0 and not day.nearest_weekday)
    special = sorted(day for day in days if day.number <= 0 or day.nearest_weekday)
    words = _ranges(plain, _ordinal) + [_special_month_day(day) for day in special]
    return f"{'the ' if plain else ''}{listed(words)} of the month"


def week_days(days: frozenset[WeekDay]) -> str:
    words = _ranges(sorted(day.weekday for day in days if not day.nth), lambda day: WEEKDAY_NAMES[day].title())
    counted = [
        f"the {'last' if nth == LAST else _ordinal(nth)} {WEEKDAY_NAMES[weekday].title()}"
        for weekday, nth in sorted(days)
        if nth
    ]
    return listed(words + counted) + (" of the month" if counted else "")


def _every(step: int) -> str:
    return f"Every {length(step).removeprefix('1 ') if step in (SECOND, MINUTE, HOUR, DAY) else length(step)}"


def _times(expression: Expression) -> str:
    hours, minutes, seconds = expression.hours, expression.minutes, expression.seconds
    times = [
        hour * HOUR + minute * MINUTE + second * SECOND for hour in hours for minute in minutes for second in seconds
    ]
    if len(times) <= _MOST_TIMES_LISTED:
        return f"At {listed(map(clock, times))}"
    step = min(later - earlier for earlier, later in pairwise(times))
    every = _every(step)
    if times[0] == 0 and len(times) * step == DAY and HOUR % step == 0:
        return every
    stretches = _stretches(times, step)
    if len(hours) < HOURS.size and len(stretches) <= _MOST_STRETCHES_LISTED and all(a < b for a, b in stretches):
        return f"{every} {listed(f'from {clock(first)} to {clock(last)}' for first, last in stretches)}"
    parts = [] if seconds == (0,) else [_numbered("second", seconds)]
    parts.append("every minute" if len(minutes) == MINUTES.size else _numbered("minute", minutes))
    if len(hours) < HOURS.size:
        parts.append(_numbered("hour", hours))
    elif len(minutes) < MINUTES.size:
        parts.append("every hour")
    return f"At {' of '.join(parts)}"


def _dates(expression: Expression) -> str:
    by_month, by_week = expression.month_days, expression.week_days
    if expression.any_day:
        text = " every day" if len(expression.hours) < HOURS.size else ""
    elif by_month >= EVERY_MONTH_DAY:
        text = f" on {week_days(by_week)}"
    elif by_week >= EVERY_WEEK_DAY:
        text = f" on {month_days(by_month)}"
    else:
        joint = "and also" if expression.either_day else "but only"
        text = f" on {month_days(by_month)}, {joint} on {week_days(by_week)}"
    if len(expression.months) < MONTHS.size:
        text += f", in {month_names(expression.months)}"
    if expression.years:
        text += f", in {listed(_ranges(expression.years, str))}"
    return text


def _special_month_day(day: MonthDay) -> str:
    if day == MonthDay(0, nearest_weekday=True):
        return "the last weekday"
    if day.number > 0:
        which = f"the {_ordinal(day.number)}"
    else:
        which = f"the {_ordinal(1 - day.number)}-last day" if day.number else "the last day"
    return f"the weekday nearest {which}" if day.nearest_weekday else which


def _numbered(unit: str, values: Sequence[int]) -> str:
    return f"{unit}{'s' if len(values) > 1 else ''} {listed(_ranges(values, str))}"


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 11 <= number <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _ranges(values: Sequence[int], name: Callable[[int], str]) -> list[str]:
    words: list[str] = []
    for first, last in _stretches(values, 1):
        words += [f"{name(first)} to {name(last)}"] if last - first > 1 else map(name, range(first, last + 1))
    return words


def _stretches(values: Sequence[int], step: int) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for value in values:
        if found and found[-1][1] + step == value:
            found[-1] = (found[-1][0], value)
        else:
            found.append((value, value))
    return found
