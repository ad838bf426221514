"""Acts on a task's `on_failure`, in the commit that counts the failure, so that no replay pauses a task again."""

import math
from contextlib import suppress

from onbeat.engine.core import alerts
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs.quarantine import SYSTEM
from onbeat.engine.tasks import pauses
from onbeat.engine.tasks.rescheduling import FollowUp
from onbeat.model.access import Actor
from onbeat.model.errors import Damaged
from onbeat.model.run import Run
from onbeat.model.task import StoredTask
from onbeat.model.task_stats import TaskStats
from onbeat.rules import alerting


def after_success(txn: Transaction, stats: TaskStats) -> None:
    """Resolves the task's alert, once its failures in a row are over."""
    alerts.resolve(txn, stats.tenant, "task_failing", stats.task)


def after_failure(txn: Transaction, stats: TaskStats, run: Run, follow_up: FollowUp) -> TaskStats:
    """Fires the task's alert and pauses the task, if it is time for either. Returns the statistics to store."""
    stored = policy = None
    with suppress(Damaged):
        stored = txn.get(StoredTask, StoredTask.key_of(stats.tenant, stats.task))
        policy = stored.spec.on_failure if stored else None
    if stored is None or policy is None:
        return stats
    in_a_row, paused = stats.failures_in_a_row, stored.paused(txn.now)
    pausing = not paused and in_a_row - stats.failures_paused_for >= (policy.pause_after or math.inf)
    if pausing:
        reason = f"{in_a_row} in a row failed or were missed (on_failure.pause_after)"
        pauses.pause(txn, Actor(SYSTEM, "platform", stats.tenant), stored, follow_up, reason)
    message = alerting.task_failing(stats.task, in_a_row, run.error or run.reason, paused=paused or pausing)
    firing = pausing or in_a_row >= (policy.alert_after or math.inf)
    (alerts.fire if firing else alerts.reword)(txn, stats.tenant, "task_failing", stats.task, message)
    return stats.but(failures_paused_for=in_a_row) if paused or pausing else stats
