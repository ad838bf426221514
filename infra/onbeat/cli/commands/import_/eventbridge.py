"""EventBridge's schedules and scheduled rules, in the shape of its API, as tasks."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from onbeat.cli.commands.import_ import aws
from onbeat.cli.commands.import_.drafts import Draft, Findings, Options
from onbeat.cli.commands.import_.manifest import Node
from onbeat.model.policy import MAX_ATTEMPTS
from onbeat.model.task import MAX_AWAITED_TIMEOUT
from onbeat.model.time import EPOCH, format_duration, format_instant, parse_instant

_DEFAULT_RETRIES = 185
_DEFAULT_AGE = timedelta(days=1)
_ARN = re.compile(r"arn:[\w-]+:(?P<service>[\w-]+):(?P<region>[\w-]*):(?P<account>\d*):(?P<resource>.+)")
_RULE_STATES = ("ENABLED", "DISABLED", "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS")
# In seconds, by ARN, for the functions whose timeouts are known.
Timeouts = Mapping[str, int]
_NO_TIMEOUTS: Timeouts = {}
_HARMLESS = {
    **dict.fromkeys(("CreationDate", "LastModificationDate", "ResponseMetadata"), ...),
    **dict.fromkeys(("EnableECSManagedTags", "EnableExecuteCommand"), False),
    "ActionAfterCompletion": "NONE",
    "PlatformVersion": "LATEST",
    "TaskCount": 1,
}


def add_schedule(node: Node, options: Options, findings: Findings) -> None:
    with findings.or_left_out():
        if plural := next((name for name in ("Schedules", "Rules") if name in node.names()), None):
            for schedule in node[plural].items():
                add_schedule(schedule, options, findings)
            if node["NextToken"].value:
                raise node["NextToken"].refusal("shows that this is one page of a longer list; import every page")
        elif "EventBusName" in node.names() or "Targets" in node.names() or ":rule/" in node["Arn"].text(""):
            _add_rule(node, options, findings)
        else:
            with findings.or_left_out(f"EventBridge schedule {node['Name'].text()}"):
                findings.drafts.append(schedule_draft(node, options))


def _add_rule(rule: Node, options: Options, findings: Findings) -> None:
    name = rule["Name"].text()
    if rule["ScheduleExpression"].value is None:
        findings.warnings.append(rule.place.says(f"skipped, since the rule {name[:64]} has no schedule"))
        return
    with findings.or_left_out(f"EventBridge rule {name}"):
        if "Targets" not in rule.names():
            raise rule.place.refusal(
                "its targets are not in this output; add the `Targets` that "
                f"`aws events list-targets-by-rule --rule {name[:64]}` prints to the same object"
            )
        findings.drafts += rule_drafts(rule, options)


def rule_drafts(rule: Node, options: Options, timeouts: Timeouts = _NO_TIMEOUTS) -> list[Draft]:
    """One for each of its targets."""
    name, targets, drafts = rule["Name"].text(), rule["Targets"].items(), []
    if not targets:
        raise rule.place.refusal("it has no target, so it ran nothing")
    for position, target in enumerate(targets, 1):
        own = target["Id"].text(str(position))
        task: dict[str, Any] = {
            "name": name if len(targets) == 1 else f"{name}.{own}",
            "description": rule["Description"].text("")[:500] or None,
            "labels": {"imported-from": "eventbridge"},
            "trigger": aws.trigger_of(rule["ScheduleExpression"], "UTC"),
            "overlap": "allow",
            "paused": rule["State"].choice(_RULE_STATES, "ENABLED") == "DISABLED" or None,
        }
        draft = Draft(rule.place, f"EventBridge rule {name}", task, schedule_place=rule["ScheduleExpression"].place)
        if "every" in task["trigger"]:
            rule["ScheduleExpression"].warn(draft, "the interval now counts from the Unix epoch")
        kind = _target(target, rule["Arn"].text(""), "aws.events", options, draft, timeouts)
        _policy(target["RetryPolicy"], kind, draft)
        rule.warn_of_unread(draft, dict.fromkeys(("EventBusName", "CreatedBy", "RoleArn", "ResponseMetadata"), ...))
        target.warn_of_unread(draft, _HARMLESS)
        drafts.append(draft)
    return drafts


def schedule_draft(schedule: Node, options: Options, timeouts: Timeouts = _NO_TIMEOUTS) -> Draft:
    if schedule["ScheduleExpression"].value is None:
        advice = "is missing; list-schedules leaves it out, so run `aws scheduler get-schedule` for each"
        raise schedule["ScheduleExpression"].refusal(advice)
    name, group = schedule["Name"].text(), schedule["GroupName"].text("default")
    task: dict[str, Any] = {"name": name if group == "default" else f"{group}.{name}"}
    origin = f"EventBridge schedule {group}/{name}"
    draft = Draft(schedule.place, origin, task, schedule_place=schedule["ScheduleExpression"].place)
    task |= {
        "description": schedule["Description"].text("")[:500] or None,
        "labels": {"imported-from": "eventbridge"},
        "trigger": _trigger(schedule, draft),
        "overlap": "allow",
        "paused": schedule["State"].choice(("ENABLED", "DISABLED"), "ENABLED") == "DISABLED" or None,
    }
    window = schedule["FlexibleTimeWindow"]
    minutes = window["MaximumWindowInMinutes"].number()
    if window["Mode"].choice(("OFF", "FLEXIBLE"), "OFF") == "FLEXIBLE":
        if minutes is None:
            raise window["MaximumWindowInMinutes"].refusal("is missing")
        task["jitter"] = f"{minutes}m"
    kind = _target(schedule["Target"], schedule["Arn"].text(""), "aws.scheduler", options, draft, timeouts)
    _policy(schedule["Target"]["RetryPolicy"], kind, draft)
    schedule.warn_of_unread(draft, _HARMLESS)
    return draft


def _trigger(schedule: Node, draft: Draft) -> dict[str, str]:
    trigger = aws.trigger_of(schedule["ScheduleExpression"], schedule["ScheduleExpressionTimezone"].text("UTC"))
    start, end = _instant(schedule["StartDate"]), _instant(schedule["EndDate"])
    if "at" in trigger:
        # Scheduler ignores both dates for a one-time schedule.
        return trigger
    if "every" in trigger and not start:
        start = _instant(schedule["CreationDate"])
        origin = "CreationDate" if start else "the Unix epoch"
        schedule["ScheduleExpression"].warn(draft, f"with no StartDate, the interval now counts from {origin}")
    return trigger | {name: value for name, value in (("start_at", start), ("end_at", end)) if value}


def _instant(node: Node) -> str | None:
    if node.value in (None, ""):
        return None
    try:
        # Version 1 of the AWS CLI prints seconds since the epoch.
        value = EPOCH + timedelta(seconds=node.value) if isinstance(node.value, int | float) else node.value
        return format_instant(parse_instant(value).replace(microsecond=0))
    except ValueError as error:
        raise node.refusal(str(error)) from None
    except OverflowError:
        raise node.refusal("is too far from the present to be a date") from None


def _target(old: Node, own_arn: str, source: str, options: Options, draft: Draft, timeouts: Timeouts) -> str | None:
    """Returns the kind of target that the old one equals, if there is one."""
    arn, role = old["Arn"].text(""), old["RoleArn"]
    parts = _ARN.fullmatch(arn)
    account, region = (parts["account"], parts["region"]) if parts else ("", "")
    event = aws.scheduled_event(source, account, region, [own_arn] if own_arn else [])
    given, payload = _payload(old, event, own_arn, draft)
    target = _equal_of(parts, old, payload, draft) if parts else None
    kind = next(iter(target)) if target else None
    if options.target_url or not (parts and target):
        work = "an ECS task with overrides" if parts and parts["service"] == "ecs" else arn[:200] or "this schedule"
        settings = {name: old[name].value for name in old.names() if name.endswith("Parameters")}
        aws.hand_over(draft, options.target_url, {"arn": arn, **settings}, payload, work)
        draft.limit_time(None)
        return kind
    if not given and kind != "ecs":
        payload = {} if kind == "event" else event
    draft.task["target"] = target | ({} if payload is None or kind == "ecs" else {"input": payload})
    if kind == "lambda" and arn in timeouts:
        draft.limit_time(timedelta(seconds=timeouts[arn] + aws.COLD_START))
    elif kind == "lambda":
        draft.limit_time(MAX_AWAITED_TIMEOUT)
        old["Arn"].warn(draft, "the function's own timeout is not in this file; Onbeat waits for it for 14m at most")
    else:
        draft.limit_time(timedelta(minutes=1) if kind in ("queue", "event") else None)
    if role.value:
        role.warn(draft, "is not used: Onbeat calls with its own credentials, which need the same permissions")
    return kind


def _payload(old: Node, event: dict[str, Any], own_arn: str, draft: Draft) -> tuple[bool, Any]:
    """Whether the target has an input of its own, and that input."""
    if old["Input"].text(""):
        context = aws.SCHEDULER_CONTEXT | ({"aws.scheduler.schedule-arn": own_arn} if own_arn else {})
        return True, aws.read_input(old["Input"], context if event["source"] == "aws.scheduler" else {}, draft)
    if (transformer := old["InputTransformer"]).value:
        paths = transformer["InputPathsMap"]
        placeholders = {name: aws.part_of(event, paths[name], draft) for name in paths.names()}
        return True, aws.read_input(transformer["InputTemplate"], placeholders, draft)
    return (True, aws.part_of(event, old["InputPath"], draft)) if old["InputPath"].value else (False, None)


def _equal_of(arn: re.Match[str], old: Node, payload: Any, draft: Draft) -> dict[str, Any] | None:
    match arn["service"], arn["resource"].replace("/", ":").partition(":")[0]:
        case "lambda", "function":
            return {"lambda": arn[0]}
        case "states", "stateMachine":
            return {"state_machine": arn[0]}
        case "sqs", _:
            group = old["SqsParameters"]["MessageGroupId"].text("")
            return {"queue": arn[0]} | ({"group_id": group} if group else {})
        case "events", "event-bus" if old["EventBridgeParameters"].value:
            entry = old["EventBridgeParameters"]
            return {
                "event": {"source": entry["Source"].text(), "detail-type": entry["DetailType"].text(), "bus": arn[0]}
            }
        # Without its overrides, the task would run the image's own command, which may be something else entirely.
        case "ecs", "cluster" if not payload:
            return {"ecs": _ecs(arn[0], old["EcsParameters"], draft)}
    return None


def _ecs(cluster: str, given: Node, draft: Draft) -> dict[str, Any]:
    definition = given["TaskDefinitionArn"].text()
    family = definition.rpartition("/")[2].partition(":")[0]
    given["TaskDefinitionArn"].warn(draft, f"the container's name is not in this file; check that it is {family[:64]}")
    # The API and CloudFormation spell it in three ways.
    networks = given["NetworkConfiguration"]
    network = networks[next((name for name in networks.names() if name.lower() == "awsvpcconfiguration"), "")]
    placement = {
        "subnets": network["Subnets"].value,
        "security_groups": network["SecurityGroups"].value,
        "assign_public_ip": network["AssignPublicIp"].text("") == "ENABLED",
    }
    return {
        "cluster": cluster,
        "task_definition": definition,
        "container": family,
        "launch_type": given["LaunchType"].text("") or None,
    } | {name: value for name, value in placement.items() if value}


def _policy(policy: Node, kind: str | None, draft: Draft) -> None:
    """Scheduler's policy covers handing the work over. A task's covers the work's own failure too."""
    given, seconds = policy["MaximumRetryAttempts"].number(), policy["MaximumEventAgeInSeconds"].number()
    retries = _DEFAULT_RETRIES if given is None else given
    age = min(timedelta(seconds=seconds), _DEFAULT_AGE) if seconds else _DEFAULT_AGE
    draft.task |= (
        {"misfire": "all"}
        if age == _DEFAULT_AGE
        else {"misfire": "skip", "sla": {"start_within": format_duration(age)}}
    )
    if kind in ("state_machine", "ecs"):
        draft.task["retry"] = {"max_attempts": 1}
        if retries:
            policy.warn(
                draft, "retried only a failure to start. Work that failed never ran again, so max_attempts is 1"
            )
        return
    if kind == "lambda" and retries == _DEFAULT_RETRIES:
        draft.task["retry"] = aws.lambda_retry(aws.LAMBDA_RETRIES)
        policy.warn(
            draft, "retried only a failure to invoke; max_attempts is 3, since Lambda tried a failing function 3 times"
        )
        return
    attempts = min(retries + 1, MAX_ATTEMPTS)
    # However many the attempts are, their waits fit within the event's greatest age.
    longest = timedelta(seconds=max(1, age.total_seconds() // attempts))
    waits = {"backoff": format_duration(min(timedelta(seconds=10), longest)), "max_backoff": format_duration(longest)}
    draft.task["retry"] = {"max_attempts": attempts} | (waits if retries else {})
    if attempts <= retries:
        policy.warn(draft, f"is reduced to {MAX_ATTEMPTS} attempts, the most that a task may have")
    if kind == "lambda" and retries != aws.LAMBDA_RETRIES:
        policy.warn(draft, "now covers the function's own errors too, for which Lambda made 3 attempts by default")
