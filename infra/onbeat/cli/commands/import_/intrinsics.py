"""Works out CloudFormation's functions, as far as a template and the command's options allow."""

import json
import re
from typing import Any

from onbeat.cli.commands.import_ import aws
from onbeat.cli.commands.import_.drafts import Options, Place

# It stands in a value for what is not known until the stack is deployed.
UNKNOWN = "replace-me-"
DEFAULT_REGION = "us-east-1"
MAX_STEPS = 20_000
MAX_DEPTH = 60
MAX_TEXT = 256 * 1024

# For each type of resource: its service, what its name follows in its ARN, and the property that gives the name.
_NAMED = {
    "AWS::Serverless::Function": ("lambda", "function:", "FunctionName"),
    "AWS::Lambda::Function": ("lambda", "function:", "FunctionName"),
    "AWS::Serverless::StateMachine": ("states", "stateMachine:", "Name"),
    "AWS::StepFunctions::StateMachine": ("states", "stateMachine:", "StateMachineName"),
    "AWS::SQS::Queue": ("sqs", "", "QueueName"),
    "AWS::SNS::Topic": ("sns", "", "TopicName"),
    "AWS::Events::EventBus": ("events", "event-bus/", "Name"),
    "AWS::ECS::Cluster": ("ecs", "cluster/", "ClusterName"),
    "AWS::ECS::TaskDefinition": ("ecs", "task-definition/", "Family"),
    "AWS::Scheduler::ScheduleGroup": ("scheduler", "schedule-group/", "Name"),
}
_REF_IS_ARN = ("stateMachine:", "task-definition/")


class Undecided(Exception):
    """Its text is what --var must give."""


def section(holder: Any, name: Any) -> dict[str, Any]:
    found = holder.get(name) if isinstance(holder, dict) and isinstance(name, str) else None
    return found if isinstance(found, dict) else {}


class Evaluator:
    """One for each resource, since it notes what that resource's values lack."""

    def __init__(self, template: dict[str, Any], options: Options, place: Place) -> None:
        self._template, self._options, self._place = template, options, place
        self._steps = self._depth = 0
        # By the text that stands for it, what --var must give.
        self.unknown: dict[str, str] = {}
        self.region = options.region or DEFAULT_REGION

    def value(self, written: Any) -> Any:
        """Fields and items that come to AWS::NoValue are left out."""
        self._steps, self._depth = self._steps + 1, self._depth + 1
        try:
            if self._steps > MAX_STEPS or self._depth > MAX_DEPTH:
                raise self._place.refusal("its functions refer to one another in a circle, or are too many")
            if isinstance(written, list):
                return [found for each in written if (found := self.value(each)) is not None]
            if not isinstance(written, dict):
                return written
            if len(written) == 1 and re.fullmatch(r"Ref|Fn::\w+", name := next(iter(written))):
                return self._call(name, written[name])
            return {name: found for name, each in written.items() if (found := self.value(each)) is not None}
        finally:
            self._depth -= 1

    def holds(self, condition: Any) -> bool:
        """Raises `Undecided`."""
        if isinstance(condition, str) and condition in section(self._template, "Conditions"):
            condition = self._template["Conditions"][condition]
        elif isinstance(condition, dict) and isinstance(condition.get("Condition"), str):
            condition = {"Fn::And": [condition["Condition"]]}
        if not isinstance(condition, dict) or not isinstance(result := self.value(condition), bool):
            raise self._place.refusal(f"{str(condition)[:64]} is not one of the template's conditions")
        return result

    def arn_of(self, name: str) -> str:
        if given := self._options.variables.get(f"{name}.Arn"):
            return given
        if (named := self._named(name)) is None:
            return self._unknown(f"{name}.Arn")
        account = self._options.account or aws.NO_ACCOUNT
        return f"arn:{aws.partition_of(self.region)}:{named[0]}:{self.region}:{account}:{named[1]}{self._name_of(name)}"

    def _named(self, name: str) -> tuple[str, str, str] | None:
        return _NAMED.get(str(section(section(self._template, "Resources"), name).get("Type")))

    def _name_of(self, name: str) -> str:
        properties, named = (
            section(section(section(self._template, "Resources"), name), "Properties"),
            self._named(name),
        )
        given = self._options.variables.get(name) or (named and self.value(properties.get(named[2])))
        return self._text(given) if given else self._unknown(name)

    def _unknown(self, name: str) -> str:
        stand_in = UNKNOWN + re.sub(r"\W+", "-", name, flags=re.ASCII)[:40]
        self.unknown[stand_in] = name
        return stand_in

    def _text(self, value: Any) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if len(text) > MAX_TEXT:
            raise self._place.refusal(f"a value comes to more than {MAX_TEXT} characters")
        return text

    def _known(self, value: Any) -> str:
        text = self._text(value)
        if lacking := [name for stand_in, name in self.unknown.items() if stand_in in text]:
            raise Undecided(lacking[-1])
        return text

    def _call(self, function: str, given: Any) -> Any:
        match function.removeprefix("Fn::"), given:
            case "Ref", str(name):
                return self._ref(name)
            case "GetAtt", str(path):
                return self._attribute(path)
            case "GetAtt", [str(name), str(attribute)]:
                return self._attribute(f"{name}.{attribute}")
            case "Sub", str(text):
                return self._sub(text, {})
            case "Sub", [str(text), dict(names)]:
                return self._sub(text, names)
            case "Join", [str(between), parts] if isinstance(parts := self.value(parts), list) and len(between) < 100:
                return self._text(between.join(map(self._text, parts)))
            case "Split", [str(between), text] if between:
                return self._text(self.value(text)).split(between)
            case "Select", [index, items] if isinstance(items := self.value(items), list):
                return {str(at): each for at, each in enumerate(items)}.get(self._known(self.value(index)))
            case "FindInMap", [name, first, second, *more]:
                name, first, second = (self._known(self.value(each)) for each in (name, first, second))
                default = more[0].get("DefaultValue") if more and isinstance(more[0], dict) else None
                found = section(section(section(self._template, "Mappings"), name), first).get(second, default)
                return self._unknown(f"{name}.{first}.{second}") if found is None else self.value(found)
            case "If", [condition, yes, no]:
                return self.value(yes if self.holds(condition) else no)
            case "Equals", [one, other]:
                return self._known(self.value(one)) == self._known(self.value(other))
            case "Not", [condition]:
                return not self.holds(condition)
            case ((("And" | "Or") as how), list(conditions)):
                return (all if how == "And" else any)(map(self.holds, conditions))
            case "ToJsonString", _:
                return self._text(json.dumps(self.value(given)))
            case "ImportValue", _:
                name = self._text(self.value(given))
                return self._options.variables.get(name) or self._unknown(name)
        return self._options.variables.get(function) or self._unknown(function)

    def _ref(self, name: str) -> Any:
        pseudo = {
            "AWS::Region": self.region,
            "AWS::AccountId": self._options.account or aws.NO_ACCOUNT,
            "AWS::Partition": aws.partition_of(self.region),
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::NoValue": None,
        }
        if name in pseudo:
            return pseudo[name]
        if named := self._named(name):
            return self.arn_of(name) if named[1] in _REF_IS_ARN or named[0] == "sns" else self._name_of(name)
        parameter = section(section(self._template, "Parameters"), name)
        kind = str(parameter.get("Type"))
        # The default of one that is read from Parameter Store is the name to look up.
        value = self._options.variables.get(name, None if kind.startswith("AWS::SSM::") else parameter.get("Default"))
        text = self._unknown(name) if value is None else self._text(value)
        return [each.strip() for each in text.split(",")] if "List" in kind else text

    def _attribute(self, path: str) -> str:
        name, _, attribute = path.partition(".")
        if attribute in ("Arn", "TopicArn", "TaskDefinitionArn"):
            return self.arn_of(name)
        if attribute in ("Name", "QueueName") and self._named(name):
            return self._name_of(name)
        return self._options.variables.get(path) or self._unknown(path)

    def _sub(self, text: str, names: dict[str, Any]) -> str:
        length = 0

        def filled(found: re.Match[str]) -> str:
            nonlocal length
            if (name := found[1].strip()).startswith("!"):
                return f"${{{name[1:]}}}"
            piece = self._text(self.value(names.get(name, {"Fn::GetAtt" if "." in name else "Ref": name})))
            # Past the limit, the whole is refused below.
            return piece if (length := length + len(piece)) - len(piece) <= MAX_TEXT else ""

        return self._text(re.sub(r"\$\{([^}]{1,256})\}", filled, text))
