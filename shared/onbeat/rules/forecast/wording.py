"""Conflicts and suggestions in English."""

from collections.abc import Sequence

from onbeat.model.time import format_instant
from onbeat.rules.forecast.conflicts import Conflict, shown
from onbeat.rules.schedule.cron.zone import DAY, HOUR, MINUTE, SECOND, to_datetime

MAX_NAMED = 3


def spoken(length: int) -> str:
    """`35 minutes`, or `1 hour 5 minutes`: the largest unit and the next."""
    if length < SECOND:
        return "under a second"
    parts: list[str] = []
    for unit, size in (("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND)):
        count, length = divmod(length, size)
        if count or parts:
            parts.append(counted(count, unit) if count else "")
    return " ".join(parts[:2]).strip()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(phrases: Sequence[str], rest: str = "{} more") -> str:
    if len(phrases) > MAX_NAMED + 1:
        phrases = [*phrases[:MAX_NAMED], rest.format(len(phrases) - MAX_NAMED)]
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def named(tasks: Sequence[str]) -> str:
    return listed([f"`{name}`" for name in tasks])


def instant(at: int) -> str:
    return format_instant(to_datetime(at - at % SECOND))


def summary(conflict: Conflict) -> str:
    """One sentence: who is stopped, by what, when, and at what cost."""
    who, times = named(list(conflict.stopped)), len(conflict.jams)
    if conflict.kind == "overlap":
        text = f"{who} would come due while an earlier run of it is in progress"
    else:
        how_long = f" up to {spoken(conflict.longest_wait)}" if conflict.longest_wait >= SECOND else ""
        verb = f"wait{how_long}" if conflict.longest_wait else "be turned away"
        others = [name for name in conflict.holders if name not in conflict.stopped] or conflict.holders
        behind = f", behind {named(others)}" if others else ""
        text = f"{who} would {verb} for {shown(conflict.pool)}{behind}"
    text += f", {f'{times} times from' if times > 1 else 'at'} {instant(conflict.at)}"
    costs = [f"losing {counted(conflict.dropped, 'run')}"] if conflict.dropped else []
    if late := sum(bool(run.breaches) for run in conflict.runs):
        costs.append(f"breaching the SLA of {counted(late, 'run')}")
    return f"{text}, {listed(costs)}" if costs else text
