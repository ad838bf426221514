"""Fills in the parameters of an OpenShift Template, as `oc process` does."""

import re
from typing import Any

from onbeat.cli.commands.import_.drafts import Options
from onbeat.cli.commands.import_.manifest import Node
from onbeat.cli.commands.import_.search import rebuilt
from onbeat.cli.files.documents import Document
from onbeat.model.task import MAX_TASK_BYTES

_PARAMETER = re.compile(r"\$\{\{(\w+)\}\}|\$\{(\w+)\}")


def processed(document: Document, template: Node, options: Options) -> Document:
    """One of the template's objects. A parameter's value is that of --var, or else its default."""
    declared = {each["name"].text(): each for each in template["parameters"].items()}
    room = MAX_TASK_BYTES

    def value_of(found: re.Match[str]) -> str:
        nonlocal room
        if (name := found[1] or found[2]) not in declared:
            # It is the container's shell's.
            return found[0]
        parameter = declared[name]
        default = parameter["value"].value
        value = options.variables.get(
            name, str(default).lower() if isinstance(default, bool) else parameter["value"].text("")
        )
        if not value and (parameter["required"].flag(default=False) or parameter["generate"].value):
            raise parameter.place.refusal(f"the template's parameter {name} has no value; give --var {name}=VALUE")
        if (room := room - len(value)) < 0:
            raise parameter.place.refusal(f"the template's parameters come to more than {MAX_TASK_BYTES} bytes")
        return value

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: filled(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return _PARAMETER.sub(value_of, value) if isinstance(value, str) else value

    return rebuilt(filled(document.value), document)
