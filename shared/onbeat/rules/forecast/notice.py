"""The detail of a `task.conflict.forecast` event. Its schema is in events/schemas."""

from collections.abc import Sequence

from pydantic import JsonValue

from onbeat.model.time import format_instant
from onbeat.rules.forecast.conflicts import kind_of, name_of, shown
from onbeat.rules.forecast.odds import Risk
from onbeat.rules.forecast.remedies import Remedy
from onbeat.rules.forecast.report import MAX_TASKS, suggested_changes
from onbeat.rules.forecast.wording import instant, named
from onbeat.rules.schedule.cron.zone import SECOND, to_datetime

MAX_RUNS = 100
# From this chance on, the summary says that a run will be stopped, rather than that it may be.
LIKELY = 0.8


def notice(tenant: str, risks: Sequence[Risk], remedy: Remedy | None) -> dict[str, JsonValue]:
    """`risks` are for one pool, earliest first."""
    pool, chance = risks[0].pool, max(risk.chance for risk in risks)
    waiting = list(dict.fromkeys(risk.task for risk in risks))
    holding = [name for name in dict.fromkeys(name for risk in risks for name in risk.holders) if name not in waiting]
    if kind_of(pool) == "overlap":
        fate = "come due while an earlier run of it is in progress"
    else:
        fate = f"wait for {shown(pool)}" + (f", behind {named(holding)}" if holding else "")
    return {
        "tenant": tenant,
        "kind": kind_of(pool),
        "pool": name_of(pool),
        "tasks": [*holding[: MAX_TASKS // 2], *waiting[: MAX_TASKS // 2]],
        "at": format_instant(to_datetime(risks[0].due)),
        "chance": round(chance, 2),
        "summary": f"{named(waiting)} {'will' if chance >= LIKELY else 'may'} {fate}, at {instant(risks[0].due)}",
        "suggestion": remedy.suggestion if remedy else None,
        "changes": [change.model_dump() for change in suggested_changes(remedy)] if remedy else [],
        "run_count": len(risks),
        "runs": [_run(risk) for risk in risks[:MAX_RUNS]],
    }


def _run(risk: Risk) -> JsonValue:
    return {
        "task": risk.task,
        "slot": format_instant(to_datetime(risk.origin)),
        "fire_at": format_instant(to_datetime(risk.due)),
        "chance": round(risk.chance, 2),
        "wait_seconds": risk.wait / SECOND,
        "outcome": risk.outcome,
        "breaches": [*risk.breaches],
    }
