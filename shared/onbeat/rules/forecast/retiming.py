"""Rewrites a trigger so that it fires later, earlier or less often. Each result is the trigger's fields that change."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise

from pydantic import JsonValue

from onbeat.model.errors import Invalid
from onbeat.model.time import EPOCH, format_duration, format_instant
from onbeat.model.trigger import WEEKDAY_NAMES, Trigger, split_zone_prefix
from onbeat.rules.forecast.profile import Profile, read_trigger
from onbeat.rules.schedule.cron.dialects import parse_cron
from onbeat.rules.schedule.cron.expression import EVERY_WEEK_DAY, Expression
from onbeat.rules.schedule.cron.zone import DAY, HOUR, MILLISECOND, MINUTE, SECOND, to_datetime

# Nobody would want to paste a longer one.
MAX_SUGGESTED_CRON = 200

# A value of None removes the field.
Patch = dict[str, JsonValue]

_CRON_FIELDS = ("cron", "dialect", "on_gap")


def shifted(trigger: Trigger, next_slot: int, by: int) -> Patch | None:
    """None if cron has no way to say it, as when a run on the 31st would cross midnight."""
    match _rhythm(trigger):
        case timedelta() as interval:
            # No slot before start_at can be backfilled, so it moves by the shift alone.
            start = trigger.start_at + by * MILLISECOND if trigger.start_at else EPOCH + by * MILLISECOND % interval
            return trigger.but(start_at=start).model_dump(mode="json", include={"start_at"})
        case datetime():
            return _instead_of_cron(trigger, {"at": format_instant(to_datetime(next_slot + by))})
        case Expression() as expression if 0 <= by < MINUTE:
            seconds = sorted((second + by // SECOND) % 60 for second in expression.seconds)
            return _rewritten(trigger, expression, seconds, expression.minutes, expression.hours)
        case Expression() as expression:
            times = [hour * 60 + minute + by // MINUTE for hour in expression.hours for minute in expression.minutes]
            hours, minutes = sorted({time // 60 % 24 for time in times}), sorted({time % 60 for time in times})
            changes_day = times[-1] >= 24 * 60 and not expression.daily and len(expression.hours) < 24
            # Moving back over midnight would change the day that a run works for.
            if times[0] < 0 or len(hours) * len(minutes) != len(times):
                return None
            if not changes_day:
                return _rewritten(trigger, expression, expression.seconds, minutes, hours)
            if times[0] >= 24 * 60 and not trigger.exclude and (days := _days_after(expression)):
                expression = replace(expression, written=expression.written | {"day-of-week": days})
                return _rewritten(trigger, expression, expression.seconds, minutes, hours)
    return None


def thinned(trigger: Trigger, interval: int) -> Patch | None:
    """The trigger with at least `interval` between its slots."""
    match _rhythm(trigger):
        case timedelta() if not (trigger.local_time and interval % DAY):
            return _instead_of_cron(trigger, {"every": format_duration(interval * MILLISECOND)})
        case Expression() as expression if interval <= DAY:
            seconds = _spaced(expression.seconds, interval / SECOND, 60)
            minutes = _spaced(expression.minutes, interval / MINUTE, 60)
            return _rewritten(trigger, expression, seconds, minutes, _spaced(expression.hours, interval / HOUR, 24))
    return None


def retimed(profile: Profile, patch: Patch | None, now: int) -> Profile | None:
    """The task as it would be if it were given the patch now."""
    if patch is None or profile.trigger is None:
        return None
    written = profile.trigger.model_dump(mode="json", exclude_none=True) | patch
    try:
        trigger, schedule = read_trigger(json.dumps(written))
    except Invalid:
        return None
    return replace(profile, trigger=trigger, schedule=schedule, scheduled_since=now)


def _rhythm(trigger: Trigger) -> Expression | timedelta | datetime | None:
    if trigger.cron is None:
        return trigger.every or trigger.at
    return parse_cron(split_zone_prefix(trigger.cron)[1], trigger.dialect)


def _days_after(expression: Expression) -> str | None:
    """The day-of-week field for the day after each of its days. None if anything but the week chooses them."""
    weekly = replace(expression, week_days=EVERY_WEEK_DAY).daily and not expression.either_day
    if not (weekly and expression.week_days <= EVERY_WEEK_DAY):
        return None
    # From Sunday, which is where a range may start in every dialect.
    numbers = sorted((day.weekday + 2) % 7 for day in expression.week_days)
    names = [WEEKDAY_NAMES[number - 1][:3].upper() for number in numbers]
    return f"{names[0]}-{names[-1]}" if numbers[-1] - numbers[0] + 1 == len(names) > 2 else ",".join(names)


def _instead_of_cron(trigger: Trigger, patch: Patch) -> Patch:
    return patch | {name: None for name in _CRON_FIELDS if getattr(trigger, name)}


def _spaced(values: Sequence[int], least: float, cycle: int) -> list[int]:
    kept = [values[0]]
    for value in values[1:]:
        if min(value - kept[-1], kept[0] + cycle - value) >= least:
            kept.append(value)
    return kept


def _rewritten(
    trigger: Trigger, expression: Expression, seconds: Sequence[int], minutes: Sequence[int], hours: Sequence[int]
) -> Patch | None:
    fields = dict(expression.written)
    patch: Patch = {}
    if "second" not in fields and tuple(seconds) != expression.seconds:
        if "year" in fields:
            return None
        fields, patch = {"second": "0", **fields}, {"dialect": "seconds"}
    for name, values, before, cycle in (
        ("second", seconds, expression.seconds, 60),
        ("minute", minutes, expression.minutes, 60),
        ("hour", hours, expression.hours, 24),
    ):
        if tuple(values) != before:
            fields[name] = _field(values, cycle)
    zone, before_text = split_zone_prefix(trigger.cron or "")
    text = " ".join(fields.values())
    if "(" in before_text:
        text = f"cron({text})"
    elif before_text.strip().startswith("@") and trigger.dialect and not patch:
        patch = {"dialect": None}
    text = f"CRON_TZ={zone} {text}" if zone else text
    return patch | {"cron": text} if len(text) <= MAX_SUGGESTED_CRON else None


def _field(values: Sequence[int], cycle: int) -> str:
    steps = {later - value for value, later in pairwise(values)}
    if len(values) < 3 or len(steps) > 1:
        return ",".join(map(str, values))
    (step,) = steps
    span = "*" if values[0] == 0 and values[-1] + step >= cycle else f"{values[0]}-{values[-1]}"
    return span if step == 1 else f"{span}/{step}"
