"""Turns the scheduler's own troubles into alerts and a gauge. They belong to the platform, so to the default tenant."""

from datetime import timedelta

from onbeat.engine.core import alerts
from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import Transaction, raise_first, transact_each
from onbeat.model.errors import ClockBehind
from onbeat.model.json import clip
from onbeat.model.names import DEFAULT_TENANT
from onbeat.ports.health import Trouble
from onbeat.rules.health import pass_trouble

# How many of the scheduler's parts have stopped working.
STOPPED_PARTS = "task.scheduler.stopped_parts"


def trouble_of(name: str, failures: int, error: str, silent_for: timedelta, allowed: timedelta) -> list[Trouble]:
    """Returns the pass's trouble, if it has any. `error` is what `error_text` gave for its last failure."""
    if (cause := pass_trouble(name, failures, silent_for, allowed)) is None:
        return []
    kind, _, text = error.partition(": ")
    return [
        Trouble(
            name, f"{cause}: {text}" if kind == ClockBehind.__name__ else f"{cause} ({kind})" if kind else cause, text
        )
    ]


def error_text(error: Exception | None) -> str:
    """Returns an error's type and text, which is all that is kept of it."""
    return clip(f"{type(error).__name__}: {error}", 400) if error else ""


def report(engine: Engine) -> None:
    """Sets the gauge, fires an alert for each part that is in trouble, and resolves those of the others."""
    troubles = {trouble.part: trouble for trouble in engine.health.troubles()}
    engine.metrics.gauge(STOPPED_PARTS, DEFAULT_TENANT, sum(trouble.stops for trouble in troubles.values()))
    alerted = {each.subject for each in alerts.open_alerts(engine, DEFAULT_TENANT, "scheduler_health")}

    def step(txn: Transaction, part: str) -> None:
        if trouble := troubles.get(part):
            said = trouble.cause if trouble.detail in trouble.cause else f"{trouble.cause}: {trouble.detail}"
            alerts.fire(txn, DEFAULT_TENANT, "scheduler_health", part, said)
        else:
            alerts.resolve(txn, DEFAULT_TENANT, "scheduler_health", part)

    raise_first(transact_each(engine, sorted(alerted | troubles.keys()), step))
