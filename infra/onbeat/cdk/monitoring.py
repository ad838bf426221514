"""The alarms and the dashboard."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import aws_cdk as cdk
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from aws_cdk.aws_cloudwatch_actions import SnsAction
from constructs import Construct

from onbeat.adapters.aws.metrics import NAMESPACE
from onbeat.engine.monitoring.scheduler_health import STOPPED_PARTS
from onbeat.model.alert import AlertKind

MINUTE = cdk.Duration.minutes(1)
FIVE_MINUTES = cdk.Duration.minutes(5)
ABOVE = cloudwatch.ComparisonOperator.GREATER_THAN_THRESHOLD
FROM = cloudwatch.ComparisonOperator.GREATER_THAN_OR_EQUAL_TO_THRESHOLD
_RUNBOOK = "Runbook: docs/reference/aws.md#alarms"


class _Rule(NamedTuple):
    gauge: str
    comparison: cloudwatch.ComparisonOperator
    threshold: float
    meaning: str
    kind: AlertKind


# The engine's own alerts, for the tenant that is worst off.
_ALERTS = {
    "FailureRate": _Rule(
        "task.alert.failure_rate", ABOVE, 0.05, "Scheduling failures are above 5%", "scheduling_failures"
    ),
    "SlaBreaches": _Rule("task.sla.consecutive_breaches", FROM, 3, "Three SLA breaches in a row", "sla_breaches"),
    "LockContention": _Rule(
        "task.alert.contention_rate", ABOVE, 0.7, "Lock contention is above 70%", "lock_contention"
    ),
    "Backlog": _Rule("task.backlog.age", ABOVE, 300, "A run has been due for over 5 minutes", "backlog"),
    "FailedRuns": _Rule("task.dead_letters", ABOVE, 0, "The dead-letter list holds failed runs", "dead_letters"),
    "StoppedParts": _Rule(STOPPED_PARTS, ABOVE, 0, "A part of the scheduler has stopped", "scheduler_health"),
}
# No run waits for these.
_NOT_FOR_RUNS = ("Api", "Provision", "PlatformKey", "Traces")
_ASYNCHRONOUS = ("Preflight", "Executor", "JobRunner", "Sweep", "Reconcile")


@dataclass(frozen=True)
class Watched:
    service: str
    url: str
    functions: Mapping[str, lambda_.Function]
    dead_letters: sqs.IQueue
    queues: Mapping[str, sqs.IQueue]
    reconciliation: sfn.StateMachine
    retries: sfn.StateMachine
    # Whether the engine's own metrics go to CloudWatch.
    engine_metrics: bool


class Monitoring(Construct):
    def __init__(self, scope: Construct, watched: Watched, topic: sns.ITopic | None, *, dashboard: bool) -> None:
        super().__init__(scope, "Monitoring")
        self._watched, self._topic = watched, topic
        self.alarms: dict[str, cloudwatch.Alarm] = {}
        self._heartbeat("Tick", watched.functions["Preflight"])
        self._heartbeat("Sweep", watched.functions["Sweep"])
        dead_letters = watched.dead_letters.metric_approximate_number_of_messages_visible(period=MINUTE)
        stream_age = watched.functions["Feed"].metric("IteratorAge", statistic="Maximum", period=MINUTE)
        failed = watched.reconciliation.metric_failed(period=FIVE_MINUTES)
        api_throttles = watched.functions["Api"].metric_throttles(period=MINUTE)
        for name, metric, threshold, periods, meaning in (
            ("DeadLetters", dead_letters, 0, 1, "The dead-letter queue holds messages that could not be processed"),
            ("StreamAge", stream_age, 60_000, 3, "The change feed is over a minute behind"),
            ("ReconciliationFailing", failed, 0, 2, "Reconciliation has failed twice in a row"),
            ("ApiThrottles", api_throttles, 0, 3, "Lambda has throttled the API for 3 minutes"),
        ):
            self._alarm(name, metric, ABOVE, threshold, f"{meaning}. {_RUNBOOK}", periods)
        for name, function in watched.functions.items():
            self._capacity(name, function)
        for name, rule in _ALERTS.items() if watched.engine_metrics else ():
            runbook = f"{rule.kind} in docs/reference/runbooks.md, or {watched.url}/runbooks/{rule.kind}"
            description = f"{rule.meaning}. Runbook: {runbook}"
            self._alarm(name, self._own(rule.gauge, "Maximum"), rule.comparison, rule.threshold, description)
        if dashboard:
            self._dashboard(stream_age, dead_letters)

    def _own(self, name: str, statistic: str) -> cloudwatch.Metric:
        dimensions = {"service": self._watched.service}
        return cloudwatch.Metric(
            namespace=NAMESPACE, metric_name=name, dimensions_map=dimensions, statistic=statistic, period=MINUTE
        )

    def _capacity(self, name: str, function: lambda_.Function) -> None:
        if name not in _NOT_FOR_RUNS:
            meaning = f"Lambda throttled {name}, so runs may start late. {_RUNBOOK}"
            self._alarm(f"{name}Throttles", function.metric_throttles(period=MINUTE), ABOVE, 0, meaning, 1)
        if name in _ASYNCHRONOUS:
            dropped = function.metric("AsyncEventsDropped", statistic="Sum", period=MINUTE)
            meaning = f"Lambda dropped an invocation of {name}, so runs will start late. {_RUNBOOK}"
            self._alarm(f"{name}DroppedEvents", dropped, ABOVE, 0, meaning, 1)

    def _heartbeat(self, name: str, function: lambda_.Function) -> None:
        below, silent = cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD, cloudwatch.TreatMissingData.BREACHING
        calls, errors = function.metric_invocations(period=MINUTE), function.metric_errors(period=MINUTE)
        self._alarm(f"Silent{name}", calls, below, 1, f"No {name.lower()} for 5 minutes. {_RUNBOOK}", 5, silent)
        self._alarm(f"{name}Failing", errors, ABOVE, 0, f"The {name.lower()} has failed for 3 minutes. {_RUNBOOK}", 3)

    def _alarm(
        self,
        name: str,
        metric: cloudwatch.IMetric,
        comparison: cloudwatch.ComparisonOperator,
        threshold: float,
        description: str,
        periods: int = 1,
        missing: cloudwatch.TreatMissingData = cloudwatch.TreatMissingData.NOT_BREACHING,
    ) -> None:
        alarm = self.alarms[name] = cloudwatch.Alarm(
            self,
            name,
            metric=metric,
            comparison_operator=comparison,
            threshold=threshold,
            evaluation_periods=periods,
            treat_missing_data=missing,
            alarm_description=description,
        )
        if self._topic:
            alarm.add_alarm_action(SnsAction(self._topic))
            alarm.add_ok_action(SnsAction(self._topic))

    def _dashboard(self, stream_age: cloudwatch.Metric, dead_letters: cloudwatch.Metric) -> None:
        watched, own = self._watched, self._own
        endings = ("execution.success", "execution.failure", "execution.retry", "scheduler.missed", "scheduler.skipped")
        engine = {
            "Runs": [own(f"task.{name}_total", "Sum") for name in endings],
            "Trigger latency (s)": [own("task.scheduler.trigger_latency", each) for each in ("p50", "p99", "Maximum")],
            "Rates, worst tenant": [
                own("task.scheduler.on_time_rate", "Minimum"),
                own("task.scheduler.failure_rate", "Maximum"),
                own("task.lock.contention_rate", "Maximum"),
            ],
            "SLA breaches": [own("task.sla.breach_total", "Sum"), own("task.sla.consecutive_breaches", "Maximum")],
            "Backlog, worst tenant": [own("task.backlog.runs", "Maximum"), own("task.backlog.age", "Maximum")],
            "Failed runs, worst tenant": [own("task.dead_letters", "Maximum")],
        }
        platform = {
            "Function errors": [each.metric_errors(label=name) for name, each in watched.functions.items()],
            "Function throttles": [each.metric_throttles(label=name) for name, each in watched.functions.items()],
            "Oldest message (s)": [
                queue.metric_approximate_age_of_oldest_message(label=name) for name, queue in watched.queues.items()
            ],
            "Change feed age (ms)": [stream_age],
            "Dead-letter queue": [dead_letters],
            "Retries begun": [watched.retries.metric_started()],
        }
        graphs = [
            cloudwatch.GraphWidget(title=title, left=metrics, width=8)
            for title, metrics in ((engine if watched.engine_metrics else {}) | platform).items()
        ]
        status = cloudwatch.AlarmStatusWidget(alarms=list(self.alarms.values()), title="Alarms", width=24)
        cloudwatch.Dashboard(self, "Dashboard", widgets=[[status], graphs])
