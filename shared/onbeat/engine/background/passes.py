"""The background passes. Both runtimes run this one list, and differ only in how often each group runs."""

import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

from onbeat.engine.background.cleanup import clean_up
from onbeat.engine.background.clock_jumps import check_clock
from onbeat.engine.background.delayed_timers import arm_delayed
from onbeat.engine.background.erasure import erase_deleted
from onbeat.engine.background.kept_changes import retry_kept
from onbeat.engine.background.reconcile import free_orphans, poll_executions, repair_cursors
from onbeat.engine.background.sweep import sweep
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.forecast.deadline_watch import watch_deadlines
from onbeat.engine.forecast.early_warnings import announce_conflicts
from onbeat.engine.monitoring.monitor import monitor
from onbeat.engine.monitoring.rollups.counting import roll_up
from onbeat.engine.tasks.preflight import preflight
from onbeat.engine.tenants.tenants import repair_secrets

Group = Literal["tick", "sweep", "monitor", "reconcile"]


class Pass(NamedTuple):
    """One kind of background work, and the group that decides how often it runs."""

    name: str
    group: Group
    # Returns how many things it planned, examined or repaired, if it counts them. It must be safe to repeat.
    run: Callable[[Engine], int | None]


# Within a group they run in this order. On AWS, each pass of `reconcile` is a state of the state machine.
PASSES = [
    Pass("clock", "tick", check_clock),
    Pass("preflight", "tick", preflight),
    Pass("delayed", "tick", arm_delayed),
    Pass("sweep", "sweep", sweep),
    Pass("cleanup", "sweep", clean_up),
    Pass("monitor", "monitor", monitor),
    Pass("deadlines", "monitor", watch_deadlines),
    Pass("rollups", "monitor", roll_up),
    Pass("cursors", "reconcile", repair_cursors),
    Pass("leases", "reconcile", free_orphans),
    Pass("executions", "reconcile", poll_executions),
    Pass("changes", "reconcile", retry_kept),
    Pass("tenants", "reconcile", erase_deleted),
    Pass("secrets", "reconcile", repair_secrets),
    Pass("forecast", "reconcile", announce_conflicts),
]


def passes_of(*groups: Group) -> list[Pass]:
    """Returns the passes of these groups, in order."""
    return [each for each in PASSES if each.group in groups]


def run_passes(engine: Engine, passes: list[Pass]) -> dict[str, int]:
    """Runs every pass, even after one has failed, and then raises the first error. Returns each one's count."""
    counts, errors = {}, []
    for each in passes:
        try:
            counts[each.name] = each.run(engine) or 0
        except Exception as error:
            log(f"{each.name}.failed", logging.ERROR, exception=error)
            errors.append(error)
            engine.health.note(each.name, error)
        else:
            engine.health.note(each.name, None)
    if errors:
        raise errors[0]
    return counts
