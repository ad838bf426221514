"""The metrics that follow from a run's changes. The feed may replay, so no quota or report uses them."""

from onbeat.engine.runs import lifecycle
from onbeat.model.run import Run
from onbeat.ports.metrics import Metrics

BREACHES = "task.sla.breach_total"
AT_RISK = "task.sla.at_risk_total"
TRIGGER_LATENCY = "task.scheduler.trigger_latency"
REFUSED = "task.execution.refused_total"
BY_STATE = {
    "succeeded": "task.execution.success_total",
    "failed": "task.execution.failure_total",
    "retrying": "task.execution.retry_total",
    "missed": "task.scheduler.missed_total",
    "skipped": "task.scheduler.skipped_total",
}
COUNTERS = (*BY_STATE.values(), BREACHES, AT_RISK, REFUSED)

JOB_DURATION = "job.durationMs"
# These count the runs that the overlap policy rejected, and those among them that were requested manually.
JOB_REJECTED = "job.concurrent.rejected"
JOB_ALREADY_RUNNING = "job.alreadyRunning"
_JOB_COUNTERS = {"succeeded": "job.run.succeeded", "failed": "job.run.failed", "skipped": JOB_REJECTED}


def measure(metrics: Metrics, run: Run, topics: tuple[str, ...]) -> None:
    """Emits the counters and timings for one change to a run."""
    for topic in topics:
        if topic.startswith(lifecycle.BREACHED):
            metrics.count(BREACHES, run.tenant)
    if lifecycle.UPDATED not in topics:
        return
    if run.job:
        _measure_job(metrics, run)
    if run.state == "retrying" and run.refusals:
        metrics.count(REFUSED, run.tenant)
    elif counter := BY_STATE.get(run.state):
        metrics.count(counter, run.tenant, run.slots, run.task)
    elif _is_first_claim(run) and run.started_at and run.start_by and lifecycle.AHEAD not in topics:
        metrics.observe(TRIGGER_LATENCY, run.tenant, (run.started_at - run.fire_at).total_seconds())


def _is_first_claim(run: Run) -> bool:
    return run.state == "running" and run.attempt == 1 and not run.refusals


def _measure_job(metrics: Metrics, run: Run) -> None:
    if _is_first_claim(run):
        metrics.count("job.run.started", run.tenant)
    elif counter := _JOB_COUNTERS.get(run.state):
        metrics.count(counter, run.tenant)
    if run.attempt and run.finished_at and (attempt := run.attempts[-1]).finished_at == run.finished_at:
        metrics.observe(JOB_DURATION, run.tenant, (run.finished_at - attempt.started_at).total_seconds())
