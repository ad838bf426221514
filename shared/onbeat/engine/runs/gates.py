"""Says whether a maintenance window holds a run, and keeps the runs that a gate has held in their order."""

from datetime import timedelta

from onbeat.engine.core.task_stats import stats_of
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import pools
from onbeat.model.maintenance import DRAINING, Window, with_key_filled
from onbeat.model.pool import Waiter, pool_name
from onbeat.model.run import Run
from onbeat.model.task import StoredTask, Task
from onbeat.model.tenant import Tenant
from onbeat.rules.forecast.profile import estimate
from onbeat.rules.runs.queueing import rank
from onbeat.rules.schedule.timetable import MOMENT


def maintenance_gate(txn: Transaction, run: Run, task: Task) -> str | None:
    """Returns the gate of a window at which the run must wait, if any. A fan-out that has begun is left to finish."""
    for window in _windows_of(txn, run, task):
        expected = _expected(txn, run, task) if txn.now < window.start else timedelta(0)
        if window.holds(txn.now, expected) or (txn.now >= window.end and _is_behind(txn, run, task, window.gate)):
            return window.gate
    return None


def gate_before_turn(txn: Transaction, run: Run, task: Task) -> str | None:
    """Returns a gate that still has an earlier run, if any. A run that took its turn now would overtake that one."""
    if not task.turns or task.overlap in ("skip", "replace") or run.forced:
        return None
    gates = [window.gate for window in _windows_of(txn, run, task)]
    stored = txn.get(StoredTask, StoredTask.key_of(run.tenant, run.task))
    if stored and stored.pause and (stored.pause.until is None or txn.now < stored.pause.until + DRAINING):
        gates.append(pool_name("pause", run.task))
    if run.wait and run.wait.blocker.is_gate:
        gates.append(run.wait.pools[-1])
    return next((gate for gate in gates if _is_behind(txn, run, task, gate)), None)


def _windows_of(txn: Transaction, run: Run, task: Task) -> list[Window]:
    if run.internal or run.shard or not (task.mutex or task.resources or task.labels):
        return []
    tenant = txn.get(Tenant, Tenant.key_of(run.tenant))
    if not (tenant and tenant.maintenance):
        return []
    needs = with_key_filled(task.mutex, run.key_value), task.resources, task.labels
    return [window for window in tenant.maintenance if txn.now < window.end + DRAINING and window.concerns(*needs)]


def _expected(txn: Transaction, run: Run, task: Task) -> timedelta:
    """Returns the length that the forecast leaves room for, which 19 runs in 20 stay within."""
    durations = stats_of(txn.stored, run.tenant, run.task).durations
    return estimate(durations, task.expected_duration // MOMENT if task.expected_duration else None).roomy * MOMENT


def _is_behind(txn: Transaction, run: Run, task: Task, name: str) -> bool:
    """Whether a run that comes before this one is at the gate."""
    if not (gate := pools.load(txn, run.tenant, name)).waiting:
        return False
    own = run.wait.rank if run.wait else rank(task.priority, run.fire_at, run.id)
    return any(first.rank < own for first in txn.query(Waiter, gate.key.partition, pools.QUEUE, limit=1))
