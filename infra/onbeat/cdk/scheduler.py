"""The construct that platform teams put in their stacks."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from constructs import Construct, IConstruct

from onbeat.cdk.bundle import Bundle
from onbeat.cdk.canary_queue import add_canary_queue
from onbeat.cdk.functions import Functions
from onbeat.cdk.gateway import Gateway, SignIn
from onbeat.cdk.messaging import Messaging
from onbeat.cdk.monitoring import Monitoring, Watched
from onbeat.cdk.options import Cognito, Oidc, Options, check_table_options, sla_classes_json
from onbeat.cdk.permissions import allow
from onbeat.cdk.platform_key import OUTPUT_SUFFIX
from onbeat.cdk.plugins import check_plugins
from onbeat.cdk.services import Services, every
from onbeat.cdk.storage import Storage
from onbeat.cdk.targets import TargetGrants, kind_of
from onbeat.cdk.tasks import as_text, plain, task_document
from onbeat.cdk.traces import add_traces
from onbeat.cdk.workflows import reconciliation_machine, retry_machines
from onbeat.handlers.provision import SETUP, TASK, THROTTLE
from onbeat.handlers.reconcile import STEPS
from onbeat.model.document import Document, validate
from onbeat.model.errors import Invalid, OnbeatError
from onbeat.model.names import DEFAULT_TENANT, Name, TenantName
from onbeat.model.policy import PACKAGED_SLA_CLASSES
from onbeat.model.throttle import Rate
from onbeat.model.time import format_duration
from onbeat.rescan import plugin as rescan_plugin
from onbeat.rules.patterns import compile_pattern

Span = str | timedelta | cdk.Duration


class _TaskId(Document):
    name: Name
    tenant: TenantName


class Scheduler(Construct):
    """A whole Onbeat. docs/reference/aws.md describes each option."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        allowed_targets: Sequence[Any] = (),
        aws_events: Sequence[Mapping[str, Any]] = (),
        identity: Cognito | Oidc | None = None,
        shards: int = 16,
        list_shards: Mapping[str, int] | None = None,
        retention: Span = "30d",
        audit_retention: Span = "400d",
        sla_classes: Mapping[str, Mapping[str, Any]] | None = None,
        encryption_key: kms.IKey | None = None,
        vpc: ec2.IVpc | None = None,
        vpc_subnets: ec2.SubnetSelection | None = None,
        public_url: str | None = None,
        requests_per_second: int = 200,
        reserved_concurrency: Mapping[str, int] | None = None,
        warm_throughput: Mapping[str, Mapping[str, int]] | None = None,
        provisioned_capacity: Mapping[str, Mapping[str, int]] | None = None,
        existing_storage: Mapping[str, str] | None = None,
        mail_from: str | None = None,
        alarm_topic: sns.ITopic | None = None,
        dashboard: bool = True,
        trace_runs: bool = False,
        otel: Mapping[str, str] | None = None,
        metrics: Literal["cloudwatch", "datadog"] = "cloudwatch",
        metrics_by_tenant: bool = False,
        log_level: Literal["debug", "info", "warning", "error"] = "info",
        log_retention: logs.RetentionDays = logs.RetentionDays.ONE_MONTH,
        bundle: Bundle | None = None,
        plugins: Sequence[str] = (),
        rescan: bool | None = None,
        job_memory: int = 1024,
        job_grants: Sequence[iam.PolicyStatement] = (),
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Options.model_fields and value is not None}
        options = self._options = validate(Options, plain(given))
        _check(options, allowed_targets, identity)
        bundle = bundle or Bundle()
        plugin_bundle = _plugin_bundle(bundle, options)
        if job_grants and not plugin_bundle:
            raise Invalid("job_grants", "has no effect without plugins")
        if "JobRunner" in options.reserved_concurrency and not plugin_bundle:
            raise Invalid("reserved_concurrency.JobRunner", "has no effect without plugins")
        super().__init__(scope, id)
        stack = cdk.Stack.of(self)
        self._label = re.sub(r"[^A-Za-z0-9]", "", self.node.path.removeprefix(stack.node.path))
        # Names this deployment in metrics, as its bus, and in the paths of its secrets.
        self.service = f"{stack.stack_name}-{self._label}"

        storage = Storage(self, self.service, options, encryption_key)
        messaging = Messaging(self, self.service, encryption_key)
        gateway = Gateway(self, self.service, options.requests_per_second, log_retention)
        retries, quick_retries = retry_machines(self, messaging.dispatch)
        self.url = (options.public_url or gateway.api.api_endpoint).rstrip("/")
        environment = self._environment(storage, messaging) | {"ONBEAT_RETRY_MACHINE": retries.state_machine_arn}
        environment["ONBEAT_QUICK_RETRY_MACHINE"] = quick_retries.state_machine_arn
        if encryption_key:
            environment["ONBEAT_KMS_KEY"] = encryption_key.key_arn
        if options.mail_from:
            environment["ONBEAT_MAIL_FROM"] = options.mail_from
        functions = Functions(self, bundle, environment, log_retention, plugin_bundle, options.reserved_concurrency)
        services = Services(functions, vpc, vpc_subnets, options.job_memory if plugin_bundle else None, trace_runs)
        reconciliation = reconciliation_machine(self, self.service, services.reconcile, list(STEPS), log_retention)
        services.grant(storage, messaging, [retries, quick_retries])
        services.connect(storage, messaging)
        if options.otel:
            add_traces(functions, storage, options.otel, vpc, vpc_subnets)
        services.fence_in(self, messaging, [retries, quick_retries, reconciliation])
        services.allow_parts(self)
        if options.mail_from:
            services.allow_mail(options.mail_from)
        gateway.serve(services.api)
        messaging.route_endings(retries.state_machine_arn)
        messaging.route_aws_events(options.aws_events)
        add_canary_queue(self, messaging.bus, encryption_key)

        self._services = services
        # When the plugins change, so does this resource, and their jobs are synced to tasks.
        code = plugin_bundle.fingerprint() if plugin_bundle else "none"
        setup = {"Shards": options.shards, "Plugins": code}
        if options.list_shards:
            setup["ListShards"] = json.dumps(options.list_shards, sort_keys=True)
        if existing := options.existing_storage:
            setup |= {"ExistingStream": existing.stream_arn, "ExistingSecrets": existing.secrets_prefix or ""}
            describing = ["dynamodb:DescribeTable", "dynamodb:DescribeTimeToLive"]
            allow(services.provision, describing, [storage.table.table_arn])
        self._setup = self._custom_resource("Setup", SETUP, setup)
        self.job_runner = services.job_runner
        if self.job_runner:
            self._setup.node.add_dependency(self.job_runner)
            for statement in job_grants:
                self.job_runner.add_to_role_policy(statement)
        tick = json.dumps({"scheduled_at": "<aws.scheduler.scheduled-time>"})
        every(self, "Tick", "1 minute", "lambda:InvokeFunction", services.preflight.function_arn, tick)
        every(self, "Repair", "5 minutes", "states:StartExecution", reconciliation.state_machine_arn, "{}")

        self.user_pool = None
        if isinstance(identity, Cognito):
            sign_in = SignIn(self, identity, self.url)
            self.user_pool, identity = sign_in.pool, sign_in.oidc
            self._output("UserPool", sign_in.pool.user_pool_id, "The Cognito user pool")
        if identity:
            services.api.add_environment("ONBEAT_OIDC", identity.model_dump_json(exclude_none=True))

        self._grants = TargetGrants(
            services.executor, [services.sweep, services.intake, services.reconcile], [services.feed]
        )
        self.node.add_validation(self._grants)
        for target in allowed_targets:
            self.allow_target(target)

        queues = {"Dispatch": messaging.dispatch, "Intake": messaging.intake}
        watched = Watched(
            self.service,
            self.url,
            services.all,
            messaging.dead_letters,
            queues,
            reconciliation,
            retries,
            metrics == "cloudwatch",
        )
        self.alarms = Monitoring(self, watched, alarm_topic, dashboard=options.dashboard).alarms
        self.http_api, self.bus, self.table, self.bucket = gateway.api, messaging.bus, storage.table, storage.bucket
        self.dead_letter_queue, self.executor = messaging.dead_letters, services.executor
        self._output("Url", self.url, "The API and the console: ONBEAT_URL")
        self._output(
            "Bus", self.bus.event_bus_name, "Receives the events that start tasks, and the events that Onbeat publishes"
        )
        self._output("DeadLetterQueue", messaging.dead_letters.queue_url, "Holds messages that could not be processed")
        self._output(OUTPUT_SUFFIX, services.platform_key.function_name, "Invoke this function to get a platform key")

    def allow_target(self, target: Any) -> None:
        """Grants the stack a construct, an ARN or a glob of ARNs. Each tenant's `allowed_targets` still applies."""
        self._grants.grant(target, kind_of(target, "target"), "target")

    def add_task(self, name: str, *, target: Any, tenant: str = DEFAULT_TENANT, **fields: Any) -> cdk.CustomResource:
        """Declares a task, grants its target and allows it to the tenant. The task goes when the declaration does.

        `fields` are a task's, as in YAML. `target` is as in YAML too, with constructs where it has ARNs; a function,
        queue, state machine or URL may stand alone.
        """
        try:
            validate(_TaskId, {"name": name, "tenant": tenant})
            if self.node.try_find_child(f"Task {tenant} {name}"):
                raise Invalid("name", f"is declared twice for the tenant {tenant}")
            document, resources = task_document(name, target, fields, PACKAGED_SLA_CLASSES | self._options.sla_classes)
        except OnbeatError as error:
            error.add_note(f"In the task {name!r} of {self.node.path}")
            raise
        for resource in resources:
            self._grants.grant(*resource)
        given = {"Tenant": tenant, "Name": name, "Document": as_text(self, document)}
        task = self._custom_resource(f"Task {tenant} {name}", TASK, given)
        task.node.add_dependency(self._setup)
        if isinstance(throttle := document.get("throttle"), str):
            task.node.add_dependency(self._throttle_scope(tenant, throttle))
        return task

    def add_throttle(self, name: str, *, limit: int, per: Any, tenant: str = DEFAULT_TENANT) -> cdk.CustomResource:
        """Declares a throttle that tasks share. It goes when the declaration does, unless a task still uses it."""
        document = plain({"limit": limit, "per": per})
        try:
            validate(_TaskId, {"name": name, "tenant": tenant})
            validate(Rate, document)
            if (scope := self._throttle_scope(tenant, name)).node.children:
                raise Invalid("name", f"is declared twice for the tenant {tenant}")
        except OnbeatError as error:
            error.add_note(f"In the throttle {name!r} of {self.node.path}")
            raise
        given = {"Tenant": tenant, "Name": name, "Document": as_text(self, document)}
        throttle = self._custom_resource("Default", THROTTLE, given, scope)
        throttle.node.add_dependency(self._setup)
        return throttle

    def _throttle_scope(self, tenant: str, name: str) -> IConstruct:
        """Tasks depend on this, so a throttle may be declared before or after them, or not at all."""
        identity = f"Throttle {tenant} {name}"
        return self.node.try_find_child(identity) or Construct(self, identity)

    def _custom_resource(
        self, name: str, kind: str, properties: Mapping[str, Any], scope: Any = None
    ) -> cdk.CustomResource:
        return cdk.CustomResource(
            scope or self,
            name,
            resource_type=kind,
            service_token=self._services.provision.function_arn,
            service_timeout=cdk.Duration.minutes(5),
            properties=properties,
        )

    def _environment(self, storage: Storage, messaging: Messaging) -> dict[str, str]:
        options = self._options
        values = {
            "service": self.service,
            "public_url": self.url,
            "table": storage.table.table_name,
            "shards": str(options.shards),
            "bucket": storage.bucket.bucket_name,
            "bus": messaging.bus.event_bus_name,
            "secrets_prefix": storage.secrets_prefix,
            "dispatch_queue": messaging.dispatch.queue_url,
            "sweep_queue": messaging.sweeps.queue_url,
            "dead_letter_queue": messaging.dead_letters.queue_url,
            "retention": format_duration(options.retention),
            "audit_retention": format_duration(options.audit_retention),
            "sla_classes": sla_classes_json(options.sla_classes),
            "metrics": options.metrics,
            "metrics_by_tenant": json.dumps(options.metrics_by_tenant),
            "log_level": options.log_level,
        }
        return {f"ONBEAT_{name.upper()}": value for name, value in values.items()}

    def _output(self, name: str, value: str, description: str) -> None:
        cdk.CfnOutput(self, f"{name}Output", key=f"{self._label}{name}", value=value, description=description)


def _plugin_bundle(bundle: Bundle, options: Options) -> Bundle | None:
    rescan = rescan_plugin() is not None if options.rescan is None else options.rescan
    if not (options.plugins or rescan):
        return None
    plugin_bundle = replace(bundle, packages=(*bundle.packages, *options.plugins), _rescan=rescan)
    if options.plugins:
        check_plugins(options.plugins, PACKAGED_SLA_CLASSES | options.sla_classes, rescan=rescan)
    return plugin_bundle


def _check(options: Options, allowed_targets: Sequence[Any], identity: object) -> None:
    check_table_options(options)
    for index, pattern in enumerate(options.aws_events):
        compile_pattern(pattern, f"aws_events[{index}]")
    if isinstance(allowed_targets, str):
        raise Invalid("allowed_targets", "must be a list")
    for index, target in enumerate(allowed_targets):
        kind_of(target, f"allowed_targets[{index}]")
    if identity is not None and not isinstance(identity, Cognito | Oidc):
        raise Invalid("identity", "must be onbeat.cdk.Cognito() or onbeat.cdk.Oidc(...)")
