"""Turns the arguments of `add_task` into a task's document, and checks it as the API would."""

import json
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any, NamedTuple

import aws_cdk as cdk
from constructs import Construct

from onbeat.cdk.targets import arn_of, kind_of
from onbeat.model.errors import Invalid
from onbeat.model.json import check_json
from onbeat.model.policy import Sla
from onbeat.model.target import QueueTarget
from onbeat.model.time import format_duration
from onbeat.rules.defaults import check_trigger_and_key, resolve_task
from onbeat.rules.patterns import compile_pattern
from onbeat.rules.safety.allowlist import EVERYTHING, check_allowed
from onbeat.rules.schedule.schedule import schedule_of
from onbeat.rules.target_checks import check_target

_PLACE = "us-east-1:123456789012"
# What stands in, during the check, for a value that is known only at deployment. By the key that holds it.
_STAND_INS = {
    "url": "https://example.com/",
    "lambda": f"arn:aws:lambda:{_PLACE}:function:name",
    "queue": f"arn:aws:sqs:{_PLACE}:name",
    "state_machine": f"arn:aws:states:{_PLACE}:stateMachine:name",
    "bus": f"arn:aws:events:{_PLACE}:event-bus/name",
    "cluster": f"arn:aws:ecs:{_PLACE}:cluster/name",
    "task_definition": f"arn:aws:ecs:{_PLACE}:task-definition/name:1",
    "token_url": "https://example.com/",
    "role_arn": "arn:aws:iam::123456789012:role/name",
    "region": "us-east-1",
    "subnets": "subnet-0",
    "security_groups": "sg-0",
}
# The keys that may hold a construct, by the part of the target that they are in.
_RESOURCES = {None: ("lambda", "queue", "state_machine"), "event": ("bus",), "ecs": ("cluster", "task_definition")}


class Resource(NamedTuple):
    """A construct or ARN that the task calls."""

    target: Any
    kind: str
    field: str


def task_document(
    name: str, target: Any, fields: Mapping[str, Any], sla_classes: Mapping[str, Sla]
) -> tuple[dict[str, Any], list[Resource]]:
    """What depends on the tenant, such as its pools and quotas, is checked at deployment."""
    if "managed_by" in fields:
        raise Invalid("managed_by", "is set to the stack, and cannot be given")
    spelled, resources = _with_arns(_spelled_out(target))
    document = plain({**fields, "name": name, "target": spelled})
    check_json(document)
    task = resolve_task(_with_stand_ins(document), {}, sla_classes)
    check_target(task.target)
    check_allowed(task.target, [EVERYTHING])
    check_trigger_and_key(task)
    if not task.target.hosted:
        raise Invalid(
            f"target.{task.target.kind}",
            "runs only under onbeat serve --allow-commands; here, give the target an agent",
        )
    if task.trigger and task.trigger.event is not None:
        compile_pattern(task.trigger.event, "trigger.event")
    if task.trigger and task.trigger.cancel_on is not None:
        compile_pattern(task.trigger.cancel_on, "trigger.cancel_on")
    if task.trigger and task.trigger.timed:
        schedule_of(task.trigger)
    if isinstance(task.target, QueueTarget) and not task.target.role and spelled["queue"].startswith("https://"):
        if cdk.Token.is_unresolved(spelled["queue"]):
            raise Invalid("target.queue", "must be the queue itself or its ARN, so that it can be granted")
        resources = [resources[0]._replace(target=task.target.arn)]
    return document, resources


def as_text(scope: Construct, document: dict[str, Any]) -> str:
    """CloudFormation would turn each number and boolean of an object into a string."""
    text = json.dumps(document)
    # Only the CDK can write out a list that is known at deployment. It drops nulls, so it is not the first choice.
    return cdk.Stack.of(scope).to_json_string(document) if "#{Token[" in text else text


def plain(value: Any) -> Any:
    """As JSON, with the CDK's durations and Python's dates and durations written as text."""
    match value:
        case cdk.Duration():
            return format_duration(timedelta(milliseconds=value.to_milliseconds()))
        case timedelta():
            return format_duration(value)
        case date():
            return value.isoformat()
        case Mapping():
            return {key: plain(inner) for key, inner in value.items()}
        case list() | tuple():
            return [plain(inner) for inner in value]
        case _:
            return value


def _spelled_out(target: Any) -> Mapping[str, Any]:
    if isinstance(target, Mapping):
        return target
    if isinstance(target, str) and target.startswith(("http://", "https://")):
        return {"url": target}
    if (kind := kind_of(target, "target")) not in _RESOURCES[None]:
        raise Invalid("target", "must be written out for event and ecs targets, as in a task's YAML")
    return {kind: target}


def _with_arns(target: Mapping[str, Any]) -> tuple[dict[str, Any], list[Resource]]:
    spelled, resources = dict(target), []
    for part, kinds in _RESOURCES.items():
        if part and not isinstance(target.get(part), Mapping):
            continue
        holder = spelled
        if part:
            holder = spelled[part] = dict(target[part])
        for kind in kinds:
            if holder.get(kind) is not None:
                resources.append(Resource(holder[kind], kind, ".".join(filter(None, ("target", part, kind)))))
                holder[kind] = arn_of(*resources[-1])
    holder, field = spelled, "target.role_arn"
    if isinstance(auth := target.get("auth"), Mapping) and isinstance(auth.get("sigv4"), Mapping):
        holder, field = dict(auth["sigv4"]), "target.auth.sigv4.role_arn"
        spelled["auth"] = {**auth, "sigv4": holder}
    if holder.get("role_arn") is not None:
        # The role's own policy says what it may call, so the stack is granted nothing else.
        resources = [Resource(holder["role_arn"], "role", field)]
        holder["role_arn"] = arn_of(*resources[0])
    return spelled, resources


def _with_stand_ins(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_stand_ins(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_stand_ins(inner, key) for inner in value]
    deferred = isinstance(value, str) and ("${Token[" in value or "#{Token[" in value)
    return _STAND_INS.get(key, "name") if deferred else value
