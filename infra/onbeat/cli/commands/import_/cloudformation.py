"""The schedules of a CloudFormation or SAM template as tasks. Each is put into the shape of EventBridge's API."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onbeat.cli.commands.import_ import aws, eventbridge
from onbeat.cli.commands.import_.drafts import Draft, Findings, Options, Place
from onbeat.cli.commands.import_.intrinsics import DEFAULT_REGION, UNKNOWN, Evaluator, Undecided, section
from onbeat.cli.commands.import_.manifest import Node
from onbeat.cli.commands.import_.search import name_schedules, rebuilt
from onbeat.cli.files.documents import BadInput, Document

_DEFAULT_TIMEOUT = 3
_WITH_EVENTS = ("AWS::Serverless::Function", "AWS::Serverless::StateMachine")
_STACKS = ("AWS::CloudFormation::Stack", "AWS::Serverless::Application")
# What a SAM event has beside its schedule, and the API has in the target.
_OF_THE_TARGET = ("Input", "RetryPolicy", "DeadLetterConfig")
_NOT_NEEDED = ("RoleArn", "PermissionsBoundary", "OmitName", "Tags")
# Without these, it is not known when it runs.
_OF_THE_TIMING = ("ScheduleExpression", "ScheduleExpressionTimezone", "State", "StartDate", "EndDate")

# Makes a schedule's or a rule's fields, and says whether it is a rule.
_Shape = Callable[[Evaluator], tuple[dict[str, Any], bool]]


class Template:
    def __init__(self, document: Document, options: Options, findings: Findings) -> None:
        self._root, self._options, self._findings = Node(document), options, findings

    def add_schedules(self) -> None:
        with self._findings.or_left_out():
            resources = self._root["Resources"]
            for name in resources.names():
                with self._findings.or_left_out(f"resource {name}"):
                    self._add_resource(resources[name])

    def _add_resource(self, resource: Node) -> None:
        # Fn::ForEach is a list.
        kind = resource["Type"].text("resource") if isinstance(resource.value, dict) else "Fn::ForEach"
        if kind == "AWS::Scheduler::Schedule" or (
            kind == "AWS::Events::Rule" and "ScheduleExpression" in resource["Properties"].names()
        ):
            properties, is_rule = resource["Properties"], kind == "AWS::Events::Rule"
            self._add(resource, resource.name, properties, lambda it: (_fields(it, properties), is_rule))
        elif kind in _WITH_EVENTS:
            events = resource["Properties"]["Events"]
            for name in events.names():
                with self._findings.or_left_out(f"event {name} of {resource.name}"):
                    self._add_event(resource, events[name])
        elif not name_schedules(resource.document, self._findings, f"this {kind[:64]}") and kind in _STACKS:
            self._findings.warnings.append(
                resource.place.says("is a nested stack; import its template too", resource.name)
            )

    def _add_event(self, resource: Node, event: Node) -> None:
        if (kind := event["Type"].text("")) not in ("Schedule", "ScheduleV2"):
            name_schedules(event.document, self._findings, "this event")
            return

        def shape(it: Evaluator) -> tuple[dict[str, Any], bool]:
            fields = _fields(it, event["Properties"])
            arn, alias = it.arn_of(resource.name), it.value(self._setting(resource.name, "AutoPublishAlias"))
            target = {"Arn": f"{arn}:{alias}" if alias else arn}
            target |= {name: fields.pop(name) for name in _OF_THE_TARGET if name in fields}
            if kind == "ScheduleV2":
                return fields | {"Target": target}, False
            if str(enabled := fields.pop("Enabled", True)).lower() != "true":
                fields["State"] = "DISABLED" if str(enabled).lower() == "false" else enabled
            fields.pop("Target", None)
            return {"ScheduleExpression": fields.pop("Schedule", None), **fields, "Targets": [target]}, True

        self._add(resource, f"{resource.name}-{event.name}", event["Properties"], shape)

    def _add(self, resource: Node, name: str, properties: Node, shape: _Shape) -> None:
        it = Evaluator(self._root.value, self._options, properties.place)
        if not properties.names():
            raise properties.refusal("is missing")
        try:
            if (condition := resource["Condition"].text("")) and not it.holds(condition):
                why = f"its condition {condition[:64]} is false with these parameters; --var changes them"
                raise resource["Condition"].place.refusal(why)
            fields, is_rule = shape(it)
            if fields.get("ScheduleExpression") is None:
                raise properties.place.refusal("it has no schedule with these parameters")
            for lacking in _lacking(it, [fields.get(each) for each in _OF_THE_TIMING]):
                raise Undecided(lacking)
            timeouts = self._timeouts(fields, properties.place)
        except Undecided as lacking:
            advice = (
                f"it depends on {lacking}, which is not known until the stack is deployed; give --var {lacking}=VALUE"
            )
            raise properties.place.refusal(advice) from None
        for field in ("Name", "GroupName"):
            if UNKNOWN in str(fields.get(field)):
                del fields[field]
        node = Node(rebuilt({"Name": name} | fields, properties.document))
        if is_rule:
            drafts = eventbridge.rule_drafts(node, self._options, timeouts)
        else:
            drafts = [eventbridge.schedule_draft(node, self._options, timeouts)]
        for draft in drafts:
            self._finish(draft, it, name)
        self._findings.drafts += drafts

    def _finish(self, draft: Draft, it: Evaluator, name: str) -> None:
        draft.origin, draft.task["labels"] = f"{name} in the template", {"imported-from": "cloudformation"}
        sent = json.dumps([draft.task["target"], draft.task.get("params")])
        for lacking in _lacking(it, sent):
            draft.warn(
                f"{lacking} is not known until the stack is deployed, so the target has {UNKNOWN}… in its place; "
                f"give --var {lacking}=VALUE"
            )
        if f":{aws.NO_ACCOUNT}:" in sent:
            draft.warn(f"this cannot run until {aws.NO_ACCOUNT} in its ARN is your AWS account; give --account")
        if not self._options.region and f":{DEFAULT_REGION}:" in sent:
            draft.warn(f"the region is taken to be {DEFAULT_REGION}; give --region if it is another")

    def _setting(self, resource: str, name: str) -> Any:
        """A function's own property, or else SAM's global one."""
        found = section(self._root["Resources"].value, resource)
        shared = section(section(self._root.value, "Globals"), "Function")
        default = shared.get(name) if found.get("Type") == "AWS::Serverless::Function" else None
        return section(found, "Properties").get(name, default)

    def _timeouts(self, fields: dict[str, Any], place: Place) -> dict[str, int]:
        """Those of the template's functions that this schedule calls."""
        targets = fields.get("Targets", [fields.get("Target")])
        arns = [str(each.get("Arn")) for each in targets if isinstance(each, dict)] if isinstance(targets, list) else []
        timeouts: dict[str, int] = {}
        for name, resource in self._root["Resources"].value.items():
            if isinstance(resource, dict) and str(resource.get("Type")).endswith("::Function"):
                it = Evaluator(self._root.value, self._options, place)
                with suppress(Undecided, BadInput):
                    own, seconds = it.arn_of(name), str(it.value(self._setting(name, "Timeout")) or _DEFAULT_TIMEOUT)
                    if seconds.isdecimal() and len(seconds) < 4:
                        timeouts |= {arn: int(seconds) for arn in arns if f"{arn}:".startswith(f"{own}:")}
        return timeouts


def _fields(it: Evaluator, properties: Node) -> dict[str, Any]:
    if not isinstance(fields := it.value(_needed(properties.value)), dict):
        raise properties.refusal("must be an object")
    return fields


def _needed(properties: Any) -> Any:
    """Less the roles, which Onbeat does not use, and whose ARNs are seldom known."""
    if isinstance(properties, list):
        return list(map(_needed, properties))
    if not isinstance(properties, dict):
        return properties
    return {
        name: _needed(value) if name in ("Target", "Targets") else value
        for name, value in properties.items()
        if name not in _NOT_NEEDED
    }


def _lacking(it: Evaluator, value: object) -> list[str]:
    return [name for stand_in, name in it.unknown.items() if stand_in in str(value)]
