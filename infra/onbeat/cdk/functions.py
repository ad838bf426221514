"""Makes Lambda functions, each with a role and a log group of its own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import aws_cdk as cdk
import jsii
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from onbeat.cdk.bundle import Bundle
from onbeat.cdk.bytecode import require_compiler
from onbeat.cdk.permissions import acknowledge, allow

_NETWORK_ACTIONS = (
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
)


@jsii.implements(cdk.ILocalBundling)
class _Builder:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    def try_bundle(self, output_dir: str, *args: Any, **options: Any) -> bool:
        self._bundle.build(Path(output_dir))
        return True


def _code_of(bundle: Bundle) -> lambda_.Code:
    # The CDK wants an image, but pulls it only if the local build declines, which this one never does.
    bundling = cdk.BundlingOptions(
        image=cdk.DockerImage.from_registry("unused"),
        local=_Builder(bundle),
        output_type=cdk.BundlingOutput.NOT_ARCHIVED,
    )
    return lambda_.Code.from_asset(str(Path(__file__).parent), asset_hash=bundle.fingerprint(), bundling=bundling)


class Functions:
    """Plugins are in a bundle of their own, so that their code is in no function that does not need it."""

    def __init__(
        self,
        scope: Construct,
        bundle: Bundle,
        environment: Mapping[str, str],
        log_retention: logs.RetentionDays,
        plugin_bundle: Bundle | None,
        reserved: Mapping[Any, int],
    ) -> None:
        """`reserved` is the reserved concurrency of the functions that have any, by name."""
        if cdk.Stack.of(scope).bundling_required:
            # The build would fail too, but inside the CDK, which buries the message.
            require_compiler(bundle.python)
        self.reserved = reserved
        self._scope, self._bundle, self._log_retention = scope, bundle, log_retention
        self.environment = dict(environment)
        self.made: dict[str, lambda_.Function] = {}
        self._code = _code_of(bundle)
        self._plugin_code = _code_of(plugin_bundle) if plugin_bundle else None

    def add(
        self,
        name: str,
        module: str,
        description: str,
        *,
        seconds: int,
        megabytes: int = 1024,
        traced: bool = True,
        with_plugins: bool = False,
        vpc: ec2.IVpc | None = None,
        otel: Mapping[str, str] | None = None,
        **options: Any,
    ) -> lambda_.Function:
        """`module` is in `onbeat.handlers`. The role starts with its own logs and traces, and nothing else.

        `otel` are OpenTelemetry's variables, for a function that needs its SDK.
        """
        scope = Construct(self._scope, name)
        group = logs.LogGroup(scope, "Logs", retention=self._log_retention, removal_policy=cdk.RemovalPolicy.DESTROY)
        role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        group.grant_write(role)
        if vpc:
            allow(role, list(_NETWORK_ACTIONS), ["*"])
        if traced or vpc:
            acknowledge(role, "IAM5[Resource::*]", "X-Ray's actions take no resource, and Lambda requires EC2's on all")
        plugin_code = self._plugin_code if with_plugins else None
        arm = self._bundle.architecture == "arm64"
        self.made[name] = lambda_.Function(
            scope,
            "Function",
            description=f"Onbeat: {description}",
            code=_code_of(replace(self._bundle, _otel=True)) if otel else plugin_code or self._code,
            handler=f"onbeat.handlers.{module}.handler",
            runtime=lambda_.Runtime(f"python{self._bundle.python}", lambda_.RuntimeFamily.PYTHON),
            architecture=lambda_.Architecture.ARM_64 if arm else lambda_.Architecture.X86_64,
            timeout=cdk.Duration.seconds(seconds),
            memory_size=megabytes,
            environment=self.environment | ({"ONBEAT_PLUGINS": "true"} if plugin_code else {}) | dict(otel or {}),
            reserved_concurrent_executions=self.reserved.get(name),
            role=role,
            log_group=group,
            tracing=lambda_.Tracing.ACTIVE if traced else lambda_.Tracing.DISABLED,
            vpc=vpc,
            **options,
        )
        return self.made[name]
