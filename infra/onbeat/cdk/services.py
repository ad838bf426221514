"""The scheduler's functions: what sets each one off, and what each may do."""

from typing import Any, cast

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_scheduler as scheduler
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from onbeat.adapters.aws.dynamodb_layout import STREAM_FILTER
from onbeat.cdk.functions import Functions
from onbeat.cdk.messaging import DISPATCH_SECONDS, INTAKE_SECONDS, SWEEP_SECONDS, Messaging
from onbeat.cdk.permissions import acknowledge, allow, allow_sending, allow_under
from onbeat.cdk.storage import Storage
from onbeat.cdk.workflows import RECONCILE_SECONDS
from onbeat.handlers.reconcile import STEPS

MAX_SOURCE_CONCURRENCY = 1000


class Services:
    def __init__(
        self,
        functions: Functions,
        vpc: ec2.IVpc | None,
        vpc_subnets: ec2.SubnetSelection | None,
        job_memory: int | None,
        trace_runs: bool,
    ) -> None:
        """Without `job_memory` there are no plugins, and so no job runner."""
        add = functions.add
        # A lost invocation loses only a hint, and the sweep repeats that sooner than Lambda would.
        as_hint: dict[str, Any] = {"retry_attempts": 0, "max_event_age": cdk.Duration.minutes(2)}
        network: dict[str, Any] = {"vpc": vpc, "vpc_subnets": vpc_subnets}
        # A job that triggers a job passes three functions again, and Lambda would take a chain of them for a loop.
        chained: dict[str, Any] = {"recursive_loop": lambda_.RecursiveLoop.ALLOW} if job_memory else {}
        self.job_runner = None
        if job_memory:
            self.job_runner = add(
                "JobRunner",
                "job_runner",
                "runs Python jobs",
                seconds=900,
                megabytes=job_memory,
                traced=trace_runs,
                with_plugins=True,
                **network,
                **as_hint,
                **chained,
            )
        self.executor = add(
            "Executor",
            "executor",
            "calls targets",
            seconds=900,
            megabytes=512,
            traced=trace_runs,
            **network,
            **as_hint,
            **chained,
        )
        if self.job_runner:
            self.executor.add_environment("ONBEAT_JOB_RUNNER", self.job_runner.function_name)
        functions.environment["ONBEAT_EXECUTOR"] = self.executor.function_name
        self.api = add("Api", "api", "the HTTP API", seconds=29, with_plugins=True)
        self.preflight = add("Preflight", "preflight", "plans runs each minute", seconds=180, **as_hint)
        self.dispatch = add(
            "Dispatch",
            "dispatch",
            "invokes executors for runs that are due",
            seconds=DISPATCH_SECONDS,
            traced=trace_runs,
            **chained,
        )
        # Its traces, four a minute, would be the largest item on an idle scheduler's bill.
        self.sweep = add(
            "Sweep", "sweep", "recovers overdue runs and expired leases", seconds=SWEEP_SECONDS, traced=False, **as_hint
        )
        self.feed = add("Feed", "feed", "acts on the change feed", seconds=120, megabytes=512, traced=trace_runs)
        self.intake = add("Intake", "intake", "starts runs for events", seconds=INTAKE_SECONDS)
        self.reconcile = add(
            "Reconcile",
            "reconcile",
            "runs one step of reconciliation",
            seconds=RECONCILE_SECONDS // len(STEPS),
            **as_hint,
        )
        self.provision = add(
            "Provision", "provision", "handles the stack's custom resources", seconds=120, with_plugins=True
        )
        self.platform_key = add("PlatformKey", "platform_key", "issues a platform key", seconds=29)
        self.all, self._reserved = functions.made, functions.reserved

    def grant(self, storage: Storage, messaging: Messaging, retries: list[sfn.IStateMachine]) -> None:
        for function in self.all.values():
            if function is not self.dispatch:
                storage.grant_store(function)
        planners = (self.api, self.preflight, self.sweep, self.feed, self.intake, self.reconcile, self.provision)
        for function in (*planners, self.executor):
            allow_sending(function, messaging.dispatch)
        for function in (*planners, self.dispatch):
            allow(function, ["lambda:InvokeFunction"], [self.executor.function_arn])
        for function in (self.dispatch, self.executor, self.sweep, self.feed, self.intake):
            allow_sending(function, messaging.dead_letters)
        allow_sending(self.preflight, messaging.sweeps)
        allow(self.feed, ["states:StartExecution"], [machine.state_machine_arn for machine in retries])
        for function in (self.feed, self.executor):
            allow(function, ["events:PutEvents"], [messaging.bus.event_bus_arn])
            storage.grant_blobs(function)
        # The sweep launches the shards of a fan-out that has stalled.
        for function in (self.intake, self.sweep):
            storage.grant_blobs(function)
        # These two erase deleted tenants.
        storage.grant_blobs(self.api, "DeleteObject")
        storage.grant_blobs(self.reconcile, "DeleteObject")
        storage.grant_secrets(self.api, "GetParametersByPath", "DeleteParameter", "PutParameter")
        storage.grant_secrets(self.reconcile, "GetParameters", "GetParametersByPath", "DeleteParameter")
        storage.grant_stack_key(self.reconcile)
        storage.grant_secrets(self.provision, "PutParameter")
        storage.grant_secrets(self.executor, "GetParameters")
        # These keep secret values out of the results that they poll.
        for function in (self.sweep, self.intake):
            storage.grant_secrets(function)
        if runner := self.job_runner:
            allow(self.executor, ["lambda:InvokeFunction"], [runner.function_arn])
            allow_sending(runner, messaging.dispatch)
            allow_sending(runner, messaging.dead_letters)
            storage.grant_blobs(runner, "DeleteObject")
            storage.grant_secrets(runner)

    def allow_parts(self, scope: Construct) -> None:
        """Lets each function that shares out a pass invoke itself. It waits for its default policy, so not there."""
        for name in ("Preflight", "Sweep", "Reconcile"):
            function = self.all[name]
            invoking = iam.PolicyStatement(actions=["lambda:InvokeFunction"], resources=[function.function_arn])
            iam.Policy(scope, f"{name}Parts", statements=[invoking], roles=[cast(iam.Role, function.role)])

    def allow_mail(self, sender: str) -> None:
        stack = cdk.Stack.of(self.executor)
        reason = "SES may check the sender's domain, a configuration set or a sandbox's recipient. The sender is fixed"
        for kind in ("identity", "configuration-set"):
            resources = stack.format_arn(service="ses", resource=kind, resource_name="*")
            only_from = {"StringEquals": {"ses:FromAddress": sender}}
            allow_under(self.executor, ["ses:SendRawEmail"], resources, reason, conditions=only_from)

    def connect(self, storage: Storage, messaging: Messaging) -> None:
        for name, queue in (
            ("Dispatch", messaging.dispatch),
            ("Sweep", messaging.sweeps),
            ("Intake", messaging.intake),
        ):
            # A throttled delivery counts towards the dead-letter queue, so the source stays within the reservation.
            most = min(self._reserved[name], MAX_SOURCE_CONCURRENCY) if name in self._reserved else None
            self.all[name].add_event_source(
                sources.SqsEventSource(queue, batch_size=10, report_batch_item_failures=True, max_concurrency=most)
            )
        self.feed.add_event_source(
            sources.DynamoEventSource(
                storage.table,
                starting_position=lambda_.StartingPosition.TRIM_HORIZON,
                batch_size=100,
                parallelization_factor=2,
                filters=[lambda_.FilterCriteria.filter(STREAM_FILTER)],
                # The handler sets poison aside, so what fails here is an outage. It is tried until the stream is about
                # to drop it, and then the dead-letter queue is told.
                max_record_age=cdk.Duration.hours(23),
                bisect_batch_on_error=True,
                on_failure=sources.SqsDlq(messaging.dead_letters),
            )
        )
        reason = "The CDK grants a stream's reader dynamodb:ListStreams, which takes no resource"
        acknowledge(cast(iam.Role, self.feed.role), "IAM5[Resource::*]", reason)
        for action in (
            ("kms:GenerateDataKey*", "kms:ReEncrypt*") if messaging.dead_letters.encryption_master_key else ()
        ):
            reason = "The CDK's grant for sending to the dead-letter queue, on that queue's key alone"
            acknowledge(cast(iam.Role, self.feed.role), f"IAM5[Action::{action}]", reason)

    def fence_in(self, scope: Construct, messaging: Messaging, machines: list[sfn.IStateMachine]) -> None:
        """However wide a glob of targets is, no task may issue itself a key or forge another tenant's event."""
        # The executor must reach the job runner, which takes only hints and checks each against the store.
        functions = [function.function_arn for function in self.all.values() if function is not self.job_runner]
        denied = {
            "lambda:InvokeFunction": [*functions, *(f"{arn}:*" for arn in functions)],
            "sqs:SendMessage": [messaging.intake.queue_arn, messaging.sweeps.queue_arn],
            "states:StartExecution": [machine.state_machine_arn for machine in machines],
        }
        statements = [
            iam.PolicyStatement(effect=iam.Effect.DENY, actions=[action], resources=resources)
            for action, resources in denied.items()
        ]
        # Apart from the role's default policy, which the executor waits for and so cannot name it. It is managed,
        # because a role's inline policies share 10 KB, all of which the CDK may fill with the grants for targets.
        assert self.executor.role is not None
        iam.ManagedPolicy(scope, "ExecutorFence", statements=statements, roles=[self.executor.role])


def every(scope: Construct, name: str, rate: str, action: str, arn: str, given: str) -> scheduler.CfnSchedule:
    """A schedule whose role may do one thing. It does not try for long, since the next firing is near."""
    scope = Construct(scope, name)
    own_account = {"StringEquals": {"aws:SourceAccount": cdk.Aws.ACCOUNT_ID}}
    role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("scheduler.amazonaws.com", conditions=own_account))
    allow(role, [action], [arn])
    schedule = scheduler.CfnSchedule(
        scope,
        "Schedule",
        schedule_expression=f"rate({rate})",
        flexible_time_window=scheduler.CfnSchedule.FlexibleTimeWindowProperty(mode="OFF"),
        target=scheduler.CfnSchedule.TargetProperty(
            arn=arn,
            role_arn=role.role_arn,
            input=given,
            retry_policy=scheduler.CfnSchedule.RetryPolicyProperty(
                maximum_event_age_in_seconds=60, maximum_retry_attempts=2
            ),
        ),
    )
    schedule.node.add_dependency(role)
    return schedule
