"""The engine on AWS services. It is built by the first invocation, not at import, and kept for the later ones."""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cache, cached_property, partial, wraps
from typing import Any, TypeVar

from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.typing import LambdaContext

from onbeat.adapters.aws.blobs import S3Blobs
from onbeat.adapters.aws.bus import EventBridgeBus
from onbeat.adapters.aws.clients import LazyClient
from onbeat.adapters.aws.connections import TableConnections
from onbeat.adapters.aws.dead_letters import DeadLetterQueue
from onbeat.adapters.aws.metrics import LogMetrics
from onbeat.adapters.aws.secrets import SsmSecrets
from onbeat.adapters.aws.ses import send_with_ses
from onbeat.adapters.aws.timers import MAX_DELAY_SECONDS, AwsTimers, DelayQueue, Executors
from onbeat.adapters.clock import SystemClock
from onbeat.adapters.logs import configure_logging
from onbeat.adapters.mail import Mailer
from onbeat.adapters.targets import RoutedTargets
from onbeat.engine.core.context import Engine, Settings
from onbeat.engine.core.log import log
from onbeat.engine.monitoring import scheduler_health
from onbeat.engine.runs.quota_stripes import MAX_STRIPES
from onbeat.handlers.environment import Environment
from onbeat.handlers.health import StoredHealth
from onbeat.handlers.secrets_folder import secrets_path
from onbeat.handlers.sharding import ShardedStore, record_shards
from onbeat.model.policy import PACKAGED_SLA_CLASSES
from onbeat.sdk._plugins import Plugins, load_plugins

# Two ticks can be 119 s apart, and this outlasts a lost one as well.
HORIZON = timedelta(seconds=240)
GRACE = timedelta(seconds=30)
# The longest delay of an SQS message.
LONGEST_TIMER = timedelta(seconds=MAX_DELAY_SECONDS)
# Each check is some twenty requests, which would cost a small tenant more than its runs do.
CALM_CHECKS = timedelta(seconds=895)
# For one of 16 parts of a tick. All 16 then read about 700 tasks a second, of the 3,000 that a partition serves.
COPIED_FROM = 2000

T = TypeVar("T")


class Wiring:
    def __init__(self, environment: Environment, client: Callable[[str], Any] = LazyClient) -> None:
        self.environment = given = environment
        self.client = client = cache(client)
        sqs = client("sqs")
        self.executors = Executors(client("lambda"), given.executor) if given.executor else None
        self.job_runners = Executors(client("lambda"), given.job_runner) if given.job_runner else None
        self.sweeps = DelayQueue(sqs, given.sweep_queue)
        self.dead_letters = DeadLetterQueue(sqs, given.dead_letter_queue)
        self.metrics = LogMetrics(given.metrics, given.service, by_tenant=given.metrics_by_tenant)
        self.connections = TableConnections(client("dynamodb"), given.table)
        # Whether this process has built its targets' clients during a lead.
        self.warmed = False

    @cached_property
    def targets(self) -> RoutedTargets:
        targets = RoutedTargets(self.environment.bus)
        if sender := self.environment.mail_from:
            targets.add("mail", Mailer(sender, partial(send_with_ses, self.client("ses"))))
        return targets

    @cached_property
    def plugins(self) -> Plugins:
        """Those of this function's bundle. Only the functions that need them have any."""
        given = self.environment
        return load_plugins((), PACKAGED_SLA_CLASSES | given.sla_classes) if given.plugins else Plugins()

    @cached_property
    def health(self) -> StoredHealth:
        return StoredHealth(lambda: self.engine)

    @cached_property
    def engine(self) -> Engine:
        """Raises `Unavailable` if the table cannot be read, and is then built afresh the next time."""
        given, client, clock = self.environment, self.client, SystemClock()
        store = ShardedStore(client("dynamodb"), given.table, given.shards, clock)
        dispatch = DelayQueue(client("sqs"), given.dispatch_queue)
        engine = Engine(
            settings=Settings(
                public_url=given.public_url.rstrip("/"),
                horizon=HORIZON,
                grace=GRACE,
                longest_timer=LONGEST_TIMER,
                planning_spread=timedelta(seconds=45),
                stripes=MAX_STRIPES,
                copied_from=COPIED_FROM,
                calm_checks=CALM_CHECKS,
                # The stack's rules hear of the executions and ECS tasks of its own region and account.
                announced=":".join(("", *given.retry_machine.split(":")[3:5], "")),
                mail=given.mail_from is not None,
                retention=given.retention,
                audit_retention=given.audit_retention,
                sla_classes=PACKAGED_SLA_CLASSES | given.sla_classes,
            ),
            clock=clock,
            store=store,
            blobs=S3Blobs(client("s3"), given.bucket),
            timers=AwsTimers(
                clock, dispatch, self.executors, client("stepfunctions"), given.retry_machine, given.quick_retry_machine
            ),
            targets=self.targets,
            secrets=SsmSecrets(client("ssm"), given.secrets_prefix, clock, given.kms_key),
            bus=EventBridgeBus(client("events"), given.bus),
            metrics=self.metrics,
            catalog=self.plugins.catalog,
            health=self.health,
        )
        if not store.recorded:
            record_shards(engine, given.shards, first_only=True)
        path = secrets_path(engine, given.secrets_prefix)
        return replace(engine, secrets=SsmSecrets(client("ssm"), path, clock, given.kms_key, store=store))


@cache
def _lambda_logger() -> Logger:
    """Tracks the current invocation. It writes no line itself, because Onbeat's formatter also redacts secrets."""
    return Logger(service="onbeat-invocation", logger_handler=logging.NullHandler())


def invocation_fields() -> dict[str, Any]:
    """Returns what every log line says of the current invocation. The log group already names the function."""
    keys = _lambda_logger().get_current_keys()
    return {name: keys[name] for name in ("function_request_id", "cold_start") if name in keys}


def with_lambda_context(handler: Callable[[Any, LambdaContext], T]) -> Callable[[Any, LambdaContext], T]:
    """Puts the request id, and whether this is a cold start, on every line that is logged during the handler."""

    @wraps(handler)
    def logged(event: Any, context: LambdaContext) -> T:
        # An event can hold keys and params, so no environment variable may have it logged.
        result: T = _lambda_logger().inject_lambda_context(handler, log_event=False)(event, context)
        return result

    return logged


@cache
def wiring() -> Wiring:
    """Returns this process's wiring. Logging is set up first, so that a bad environment is logged as JSON too."""
    configure_logging("json", common_fields=invocation_fields)
    environment = Environment()
    configure_logging("json", environment.log_level, invocation_fields)
    return Wiring(environment)


def wired(function: Callable[[Wiring, Any, LambdaContext], T]) -> Callable[[Any, LambdaContext], T]:
    """Makes a Lambda handler. Metrics are flushed before it returns, since the process may then be frozen for good."""

    @wraps(function)
    def handler(event: Any, context: LambdaContext) -> T:
        aws = wiring()
        try:
            return function(aws, event, context)
        finally:
            aws.metrics.flush()

    return with_lambda_context(handler)


def report_health(aws: Wiring) -> None:
    """Brings the scheduler's own alerts up to date. A failure here must not hide the pass's own."""
    try:
        scheduler_health.report(aws.engine)
    except Exception as error:
        log("health.failed", logging.ERROR, exception=error)
