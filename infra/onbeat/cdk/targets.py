"""The stack's IAM grants on what tasks call."""

import re
from collections.abc import Sequence
from typing import Any

import aws_cdk as cdk
import jsii
from aws_cdk import aws_iam as iam
from aws_cdk import aws_stepfunctions as sfn
from constructs import IValidation

from onbeat.cdk.permissions import allow, allow_sending, allow_under
from onbeat.model.errors import Invalid

# Each kind of resource: the attribute that holds a construct's ARN, and what such an ARN holds.
KINDS = {
    "lambda": ("function_arn", r":lambda:.*:function:"),
    "queue": ("queue_arn", r":sqs:"),
    "state_machine": ("state_machine_arn", r":states:.*:stateMachine:"),
    "bus": ("event_bus_arn", r":events:.*:event-bus/"),
    "cluster": ("cluster_arn", r":ecs:.*:cluster/"),
    "task_definition": ("task_definition_arn", r":ecs:.*:task-definition/"),
    "role": ("role_arn", r":iam::.*:role/"),
}

_GLOB = "The platform team allowed this glob of targets"


def kind_of(target: object, field: str) -> str:
    for kind, (attribute, pattern) in KINDS.items():
        if re.match(f"arn:.*{pattern}", target) if isinstance(target, str) else hasattr(target, attribute):
            return kind
    raise Invalid(
        field,
        "must be a function, queue, state machine, event bus, ECS cluster, task definition or role: "
        "the construct, or an ARN that spells out its service",
    )


def arn_of(target: object, kind: str, field: str) -> str:
    arn = target if isinstance(target, str) else getattr(target, KINDS[kind][0], None)
    if not isinstance(arn, str):
        raise Invalid(field, f"must be an ARN, or a construct with a {KINDS[kind][0]}")
    return arn


@jsii.implements(IValidation)
class TargetGrants:
    """The caller starts work, watchers ask how it stands, and stoppers end it."""

    def __init__(
        self, caller: iam.IGrantable, watchers: Sequence[iam.IGrantable], stoppers: Sequence[iam.IGrantable]
    ) -> None:
        self._caller = caller
        self._stoppers = [caller, *stoppers]
        self._watchers = [*self._stoppers, *watchers]
        self._clusters: list[str] = []
        # Clusters and task definitions are granted in any order, so each new cluster is added to these.
        self._run_task: list[iam.PolicyStatement] = []

    def validate(self) -> list[str]:
        """Returns the faults that show only once every target is known. The CDK calls it at synth."""
        if self._run_task and not self._clusters:
            return ["allowed_targets: has an ECS task definition but no cluster to run it in; add the cluster"]
        return []

    def grant(self, target: Any, kind: str, field: str) -> None:
        arn = arn_of(target, kind, field)
        match kind:
            case "lambda":
                self._allow("lambda:InvokeFunction", arn)
            case "queue" if not isinstance(target, str):
                allow_sending(self._caller, target)
            case "queue":
                self._allow("sqs:SendMessage", arn)
            case "bus":
                self._allow("events:PutEvents", arn)
            case "state_machine":
                self._grant_start(target, arn)
                executions = _beneath(arn, "states", "execution:{}:*", _part(arn, ":", 6))
                self._follow("states:DescribeExecution", "states:StopExecution", executions)
            case "cluster":
                self._follow("ecs:DescribeTasks", "ecs:StopTask", _beneath(arn, "ecs", "task/{}/*", _part(arn, "/", 1)))
                within = {"ArnLike": {"ecs:cluster": arn}}
                allow_under(self._caller, ["ecs:ListTasks"], "*", "Limited to the cluster instead", conditions=within)
                self._clusters.append(arn)
            case "role":
                # Work that was begun as a role is polled and stopped as that role too.
                for grantee in self._watchers:
                    self._allow("sts:AssumeRole", arn, grantee)
            case "task_definition":
                self._grant_task_definition(target, arn)
        for statement in self._run_task if kind in ("cluster", "task_definition") else ():
            statement.add_condition("ArnLike", {"ecs:cluster": list(dict.fromkeys(self._clusters))})

    def _grant_start(self, target: Any, arn: str) -> None:
        """Step Functions authorises an alias or a version by the machine's own ARN, and has a condition for it."""
        qualified = arn.count(":") > 6
        if not qualified:
            self._allow("states:StartExecution", arn)
        # An ARN that is known only at deployment may turn out either way. The grant that does not fit allows nothing.
        unknown = arn.count(":") < 6 and cdk.Token.is_unresolved(arn) and not isinstance(target, sfn.StateMachine)
        if qualified or unknown:
            machine = ":".join(_part(arn, ":", index) for index in range(7))
            qualifier = {"ForAnyValue:StringLike": {"states:StateMachineQualifier": [_part(f"{arn}:", ":", 7)]}}
            self._allow("states:StartExecution", machine, conditions=qualifier)

    def _grant_task_definition(self, target: Any, arn: str) -> None:
        self._run_task.append(self._allow("ecs:RunTask", arn))
        if not cdk.Token.is_unresolved(arn) and not re.search(r"(:\d+|\*)$", arn):
            reason = "With no revision, ECS runs the latest"
            self._run_task.append(allow_under(self._caller, ["ecs:RunTask"], f"{arn}:*", reason))
        if isinstance(target, str):
            return
        # A task definition gains its execution role only when a container needs one, which may be later than this.
        if hasattr(target, "obtain_execution_role"):
            target.obtain_execution_role()
        roles = [role.role_arn for role in (target.task_role, target.execution_role) if role]
        to_ecs = {"StringEquals": {"iam:PassedToService": "ecs-tasks.amazonaws.com"}}
        allow(self._caller, ["iam:PassRole"], roles, conditions=to_ecs)

    def _allow(self, action: str, arn: str, grantee: iam.IGrantable | None = None, **more: Any) -> iam.PolicyStatement:
        if "*" in arn:
            return allow_under(grantee or self._caller, [action], arn, _GLOB, **more)
        return allow(grantee or self._caller, [action], [arn], **more)

    def _follow(self, describe: str, stop: str, work: str) -> None:
        for action, grantees in ((describe, self._watchers), (stop, self._stoppers)):
            for grantee in grantees:
                allow_under(grantee, [action], work, "Executions and ECS tasks get their ids when they start")


def _part(arn: str, separator: str, index: int) -> str:
    return cdk.Fn.select(index, cdk.Fn.split(separator, arn))


def _beneath(arn: str, service: str, resource: str, name: str) -> str:
    partition, region, account = (_part(arn, ":", index) for index in (1, 3, 4))
    return f"arn:{partition}:{service}:{region}:{account}:{resource.format(name)}"
