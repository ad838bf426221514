"""Warnings about schedules that are valid, but may not do what their author expects."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from onbeat.rules.schedule.cron import fields
from onbeat.rules.schedule.cron.expression import EVERY_MONTH_DAY, EVERY_WEEK_DAY, Expression
from onbeat.rules.schedule.cron.rhythms import Cron, Every, EveryDays, Once, Rhythm
from onbeat.rules.schedule.cron.wording import clock, length, listed, month_days, month_names, week_days
from onbeat.rules.schedule.cron.zone import DAY, HOUR, MINUTE, Span, Zone, date_of, to_millis

LOOK_AHEAD = 366 * DAY

_SHORTEST_MONTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_OPEN_STEP = re.compile(r"(?:\*|\w+)/([0-9]+)")


def expression_notes(expression: Expression) -> Iterator[str]:
    yield from _either_day(expression)
    yield from _uneven_steps(expression)
    yield from _missing_days(expression)


def clock_change_notes(rhythm: Rhythm, zone: Zone, after: int, allowed: Callable[[int], bool]) -> Iterator[str]:
    """What the coming changes of the clocks do to the slots. `allowed` applies the bounds and exclusions."""
    if isinstance(rhythm, Once):
        changes = zone.changes(rhythm.slot - DAY, rhythm.slot + DAY) if rhythm.slot > after else []
    else:
        changes = zone.changes(after, after + LOOK_AHEAD)
    for change in changes:
        match rhythm:
            case Cron():
                effect = _effect_on_cron(rhythm, change, allowed)
            case Every():
                effect = _effect_on_every(rhythm, change, allowed)
            case EveryDays():
                effect = _effect_on_days(rhythm, change, allowed)
            case Once():
                effect = _effect_on_once(rhythm, change) if allowed(rhythm.slot) else None
        if effect:
            old, new = change.start + change.offset_before, change.start + change.offset
            yield (
                f"On {date_of(old)} the clocks in {zone.name} go {'forward' if new > old else 'back'} "
                f"from {clock(old)} to {clock(new)}, so {effect}."
            )


def _effect_on_cron(cron: Cron, change: Span, allowed: Callable[[int], bool]) -> str | None:
    expression = cron.expression
    old, new = change.start + change.offset_before, change.start + change.offset
    if expression.real_time and _keeps_its_beat(expression, new - old):
        return None
    walls = []
    wall = expression.first_from(min(old, new))
    while wall < max(old, new):
        if allowed(change.start if new > old else wall - change.offset_before):
            walls.append(wall)
        wall = expression.first_from(wall + 1)
    if not walls:
        return None
    if len(walls) > 3:
        slots = f"the slots from {clock(walls[0])} to {clock(walls[-1])}"
    else:
        slots = f"the {listed(map(clock, walls))} slot{'s' if len(walls) > 1 else ''}"
    if new < old:
        return f"{slots} will fire {'twice, once on each pass' if expression.real_time else 'on the first pass only'}"
    if expression.real_time or not cron.fire_after_gap:
        return f"{slots} will be skipped"
    return f"{slots} will fire once, at {clock(new)}"


def _keeps_its_beat(expression: Expression, shift: int) -> bool:
    """An expression that is the same in every hour goes through the change at its usual intervals."""
    shifted = {(minute * MINUTE + shift) % HOUR // MINUTE for minute in expression.minutes}
    return len(expression.hours) == fields.HOURS.size and shifted == set(expression.minutes)


def _effect_on_every(every: Every, change: Span, allowed: Callable[[int], bool]) -> str | None:
    slot = every.first_from(change.start)
    # Only whole days promise a time of day.
    if every.interval % DAY or not any(allowed(slot + count * every.interval) for count in range(7)):
        return None
    return (
        f"the slots will move from {clock(slot + change.offset_before)} to {clock(slot + change.offset)} local time, "
        "since an interval counts real time; set local_time: true, or use a cron expression, to keep the time of day"
    )


def _effect_on_days(days: EveryDays, change: Span, allowed: Callable[[int], bool]) -> str | None:
    old, new = change.start + change.offset_before, change.start + change.offset
    wall = min(old, new) + (days.origin - min(old, new)) % days.interval
    if wall >= max(old, new) or not allowed(days.zone.instant_at(wall)):
        return None
    if new < old:
        return f"the {clock(wall)} slot will fire on the first pass only"
    return f"the {clock(wall)} slot will {f'fire once, at {clock(new)}' if days.fire_after_gap else 'be skipped'}"


def _effect_on_once(once: Once, change: Span) -> str | None:
    old, new = change.start + change.offset_before, change.start + change.offset
    wall = to_millis(once.written)
    if once.written.tzinfo or not min(old, new) <= wall < max(old, new):
        return None
    return f"the {clock(wall)} slot will fire {f'once, at {clock(new)}' if new > old else 'on the first pass only'}"


def _either_day(expression: Expression) -> Iterator[str]:
    by_month, by_week = expression.written["day-of-month"], expression.written["day-of-week"]
    if expression.either_day:
        yield (
            f"Both day fields are set, so it fires on {month_days(expression.month_days)} and also on "
            f"{week_days(expression.week_days)}, not only when they coincide."
        )
    elif not (expression.month_days >= EVERY_MONTH_DAY or expression.week_days >= EVERY_WEEK_DAY):
        yield (
            f"One day field starts with *, so it fires only on days that match both day-of-month {by_month} "
            f"and day-of-week {by_week}."
        )


def _uneven_steps(expression: Expression) -> Iterator[str]:
    for field, cycle, values in (
        (fields.SECONDS, "minute", expression.seconds),
        (fields.MINUTES, "hour", expression.minutes),
        (fields.HOURS, "day", expression.hours),
        (fields.MONTHS, "year", expression.months),
    ):
        text = expression.written.get(field.name, "")
        if (step := _step_of(text)) > 1:
            gaps = {later - earlier for earlier, later in pairwise((*values, values[0] + field.size))} - {step}
            if gaps:
                gap = gaps.pop()
                advice = "" if field is fields.MONTHS else "; use every for an even interval"
                yield (
                    f"The {field.name} step {text} starts again each {cycle}, which leaves a gap of "
                    f"{gap} {field.name}{'s' if gap > 1 else ''}, not {step}{advice}."
                )
    text = expression.written["day-of-month"]
    if (step := _step_of(text)) > 1:
        yield (
            f"The day-of-month step {text} starts again each month, so the gap is not always {length(step * DAY)}; "
            "use every for an even interval."
        )


def _step_of(text: str) -> int:
    step = _OPEN_STEP.fullmatch(text)
    return int(step[1]) if step else 0


def _missing_days(expression: Expression) -> Iterator[str]:
    if expression.any_day:
        return
    # Ranges and steps such as 25-31 mean "to the end of the month", so only days that were named one by one count.
    named = [item for item in expression.written["day-of-month"].split(",") if re.fullmatch(r"\d+[Ww]?|[Ll]-.*", item)]
    for day in sorted(fields.read_month_days(",".join(named))) if named else ():
        needs = day.number if day.number > 0 else 1 - day.number
        if short := [month for month in expression.months if _SHORTEST_MONTHS[month - 1] < needs]:
            advice = "; L means the last day of any month" if day.number > 0 else ""
            yield (
                f"There is no slot for {month_days(frozenset({day}))} in {month_names(short)}"
                f"{', except in leap years' if needs == 29 else ''}{advice}."
            )
    if fifths := frozenset(day for day in expression.week_days if day.nth == 5):
        yield f"Most months have no slot for {week_days(fifths)}; L in place of #5 means the last one."
