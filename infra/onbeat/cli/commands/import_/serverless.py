"""The schedules of a Serverless Framework service as tasks."""

import json
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from onbeat.cli.commands.import_ import aws
from onbeat.cli.commands.import_.drafts import Draft, Findings, Options, Place
from onbeat.cli.commands.import_.manifest import Node
from onbeat.cli.commands.import_.names import digest
from onbeat.cli.commands.import_.variables import MAX_DEPTH, Variables
from onbeat.cli.files.documents import BadInput, Document

_DEFAULT_TIMEOUT = 6
# Any other section may be a plugin's, with schedules of its own.
_SETTINGS = ("service", "app", "org", "frameworkVersion", "provider", "functions", "custom", "params", "stages")
_SCHEDULE_KEY = re.compile("schedule(Expression)?", re.IGNORECASE)
_EXPRESSION = re.compile(r"\s*(cron|rate|at)\(")


class Service:
    def __init__(self, document: Document, options: Options, findings: Findings) -> None:
        self._options, self._findings = options, findings
        self._variables = Variables(document, options)
        self._root = Node(document, resolve=self._variables.resolve)

    def add_schedules(self) -> None:
        with self._findings.or_left_out():
            provider = self._root["provider"]
            if (provider if isinstance(provider.value, str) else provider["name"]).text("aws") != "aws":
                raise provider.refusal("is not aws, and no other provider's schedules are read")
            for group in self._root["functions"].one_or_many():
                with self._findings.or_left_out():
                    for key in group.names():
                        self._add_function(group[key])
        self._name_other_schedules()
        self._findings.warnings += self._variables.warnings

    def _add_function(self, function: Node) -> None:
        self._variables.start_afresh()
        with self._findings.or_left_out():
            for event in function["events"].items():
                with self._findings.or_left_out():
                    # That is the one event which may be a bare word.
                    for kind in event.names() if event.value not in ("", "alexaSkill") else ():
                        self._add_event(function, event[kind])

    def _add_event(self, function: Node, event: Node) -> None:
        if event.name == "schedule":
            rates = event["rate"] if isinstance(event.value, dict) else event
        elif event.name == "eventBridge" and event["schedule"].value is not None:
            rates = event["schedule"]
        elif re.search("schedul|cron", event.name, re.IGNORECASE):
            raise event.refusal("is a plugin's event, which is not read")
        else:
            return
        settings = event if isinstance(event.value, dict) else Node(Document(*event.place, None, {}))
        for rate in rates.one_or_many():
            with self._findings.or_left_out(f"function {function.name}"):
                self._findings.drafts.append(self._draft(function, settings, rate))

    def _draft(self, function: Node, event: Node, rate: Node) -> Draft:
        if isinstance(rate.value, dict):
            raise rate.refusal("comes from CloudFormation, so it is not known until the stack is deployed")
        named = self._root["service"]
        service = (named["name"] if isinstance(named.value, dict) else named).text()
        stem = f"{service}-{self._variables.stage()}-{function.name}"
        task: dict[str, Any] = {
            "description": (event["description"].text("") or _description(function))[:500] or None,
            "labels": {"imported-from": "serverless", "service": service},
            "trigger": aws.trigger_of(rate, event["timezone"].text("UTC")),
            "overlap": "allow",
            "misfire": "all",
            "paused": not event["enabled"].flag(default=True) or None,
        }
        draft = Draft(rate.place, f"function {function.name} of {service}", task)
        if "every" in task["trigger"]:
            rate.warn(draft, "the interval now counts from the Unix epoch, and not from the deployment")
        payload = self._target(function, event, function["name"].text(stem), draft)
        task["name"] = event["name"].text(f"{stem}-{digest(task['trigger'], payload)}")
        self._policy(function, draft)
        if "condition" in function.names():
            function["condition"].warn(draft, "is not evaluated; remove this task if the function was not deployed")
        event.warn_of_unread(draft, {})
        return draft

    def _target(self, function: Node, event: Node, name: str, draft: Draft) -> Any:
        """Returns the input as it is written, which tells two events with one schedule apart."""
        region, account = self._variables.region(), self._options.account or aws.NO_ACCOUNT
        source = "aws.scheduler" if event["method"].text("") == "scheduler" else "aws.events"
        usual = aws.scheduled_event(source, account, region, [])
        payload = self._input(event, usual, draft)
        if self._options.target_url:
            aws.hand_over(draft, self._options.target_url, {"function": name}, payload, "the function")
        else:
            arn = f"arn:{aws.partition_of(region)}:lambda:{region}:{account}:function:{name}{_alias(function)}"
            draft.task["target"] = {"lambda": arn, "input": usual if payload is None else payload}
            if account == aws.NO_ACCOUNT:
                draft.warn(f"this cannot run until {aws.NO_ACCOUNT} in its ARN is your AWS account; give --account")
        return [event.value[key] for key in ("input", "inputPath", "inputTransformer") if key in (event.value or ())]

    def _input(self, event: Node, usual: dict[str, Any], draft: Draft) -> Any:
        given, path, transformer = event["input"], event["inputPath"], event["inputTransformer"]
        context = aws.SCHEDULER_CONTEXT if event["method"].text("") == "scheduler" else {}
        if isinstance(given.value, str) and given.value:
            return aws.read_input(given, context, draft)
        if given.value not in (None, ""):
            value = self._variables.whole(given.document)
            if re.search(r'\{"(Ref|Fn::\w+)": ', json.dumps(value)):
                given.warn(draft, "holds a CloudFormation function, which is sent as it is; put its value in its place")
            # The framework reads a `body` that is text as JSON.
            if isinstance(value, dict) and isinstance(value.get("body"), str) and value["body"]:
                body = aws.read_input(given["body"], context, draft)
                return aws.as_input(value, given, context, draft) | {"body": body}
            return aws.as_input(value, given, context, draft)
        if transformer.value:
            paths = transformer["inputPathsMap"]
            placeholders = {name: aws.part_of(usual, paths[name], draft) for name in paths.names()}
            return aws.read_input(transformer["inputTemplate"], placeholders, draft)
        return aws.part_of(usual, path, draft) if path.value else None

    def _policy(self, function: Node, draft: Draft) -> None:
        provider = self._root["provider"]
        shared = provider["timeout"].number() if isinstance(provider.value, dict) else None
        draft.limit_time(
            timedelta(seconds=(function["timeout"].number() or shared or _DEFAULT_TIMEOUT) + aws.COLD_START)
        )
        retries = function["maximumRetryAttempts"].number()
        draft.task["retry"] = aws.lambda_retry(aws.LAMBDA_RETRIES if retries is None else retries)
        if age := function["maximumEventAge"].number():
            draft.task |= {"misfire": "skip", "sla": {"start_within": f"{age}s"}}
        if limit := function["reservedConcurrency"].number():
            draft.task["max_concurrency"] = limit
        elif limit == 0:
            draft.task["paused"] = True
            function["reservedConcurrency"].warn(draft, "is 0, so the function cannot run, and the task is paused")
        for name in ("destinations", "onError"):
            if name in function.names():
                function[name].warn(draft, "applies only to asynchronous calls, and Onbeat waits for the function")

    def _name_other_schedules(self) -> None:
        """Those of plugins, and of raw CloudFormation resources."""
        sections = {name: part for name, part in self._root.document.parts.items() if name not in _SETTINGS}
        # The one plugin in wide use whose schedules are among the settings.
        if (custom := self._root.document.parts.get("custom")) and "warmup" in custom.parts:
            sections["custom.warmup"] = custom.parts["warmup"]
        for section, document in sections.items():
            self._variables.start_afresh()
            self._findings.left_out += [
                place.says(f"a schedule under {section} is not read; only functions' events are")
                for place in self._schedules_in(document, section)
            ]

    def _schedules_in(self, document: Document, section: str, depth: int = 0) -> Iterator[Place]:
        text = document.value if isinstance(document.value, str) else ""
        try:
            # Deeper down, any variable but a file is only a value.
            if depth < MAX_DEPTH and (text.startswith("${file(") or (text and depth <= 1)):
                document = self._variables.resolve(document)
        except BadInput as error:
            message = f"was not searched for schedules: {error.located[0].message}"
            self._findings.warnings.append(Place(document.source, document.line).says(message, section))
        for name, part in document.parts.items():
            by_name = _SCHEDULE_KEY.fullmatch(str(name)) and "Type" not in part.parts
            if by_name or (isinstance(part.value, str) and _EXPRESSION.match(part.value)):
                yield Place(part.source, part.line)
            else:
                yield from self._schedules_in(part, section, depth + 1)


def _description(function: Node) -> str:
    """A variable in it that is not known is no reason to leave a schedule out."""
    try:
        return function["description"].text("")
    except BadInput:
        return ""


def _alias(function: Node) -> str:
    """The framework points events at an alias of a function that is kept ready."""
    provisioned = function["provisionedConcurrency"]
    if function["snapStart"].flag(default=False):
        return ":snapstart"
    if isinstance(provisioned.value, dict):
        return f":{provisioned['alias'].text('provisioned')}"
    return ":provisioned" if provisioned.number() else ""
