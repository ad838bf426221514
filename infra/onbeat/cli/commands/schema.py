"""`onbeat schema`: a JSON Schema of task files, for editors."""

from typing import Any

import typer

from onbeat.cli import output
from onbeat.cli.options import TASKS

Schema = dict[str, Any]

_KINDS = ("cron", "every", "at", "event", "after")
_NULL = {"type": "null"}


def add_commands(app: typer.Typer) -> None:
    app.command(rich_help_panel=TASKS)(schema)


def schema() -> None:
    """Print a JSON Schema of task files, for editors. Needs no server."""
    output.print_json(task_file_schema())


def task_file_schema() -> Schema:
    """The model's own schema, with the shorter spellings that are filled out before a task meets the model."""
    from pydantic.json_schema import GenerateJsonSchema

    from onbeat.model.policy import PACKAGED_SLA_CLASSES
    from onbeat.model.task import Task

    class ForEditors(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def dict_schema(self, schema: Any) -> Schema:
            made = super().dict_schema(schema)
            # Pydantic leaves a name that does not fit the pattern unchecked, where the model refuses it.
            return made | {"additionalProperties": False} if "patternProperties" in made else made

    task = Task.model_json_schema(schema_generator=ForEditors)
    definitions, fields = task.pop("$defs"), task["properties"]
    name = {key: value for key, value in fields["name"].items() if key != "description"}
    _allow(fields, "sla", name | {"examples": list(PACKAGED_SLA_CLASSES)})
    _allow(fields, "mutex", fields["mutex"]["items"])
    fields["completion"] = definitions["UrlTarget"]["properties"]["completion"]
    for optional in fields.keys() - task["required"]:
        _allow(fields, optional, _NULL)
    _allow_any_case(definitions["UrlTarget"]["properties"], "method")
    given: dict[str, Schema] = {kind: {"required": [kind], "properties": {kind: {"not": _NULL}}} for kind in _KINDS}
    # `after` counts as the trigger's kind only without cron.
    given["after"] |= {"not": given["cron"]}
    definitions["Trigger"]["oneOf"] = list(given.values())
    one = {"$ref": "#/$defs/Task"}
    many = {"type": "array", "items": one}
    throttles = {"type": "object", "propertyNames": name, "additionalProperties": {"$ref": "#/$defs/Rate"}}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "Onbeat task file",
        "description": "One task, a list of tasks, or `tasks:` with a list and perhaps `throttles:`.",
        # Not `anyOf`, under which an editor could only say that the whole file fits none of the three.
        "if": {"type": "array"},
        "then": many,
        "else": {
            "if": {"type": "object", "anyOf": [{"required": ["tasks"]}, {"required": ["throttles"]}]},
            "then": {
                "properties": {"tasks": many, "throttles": throttles},
                "patternProperties": {r"^(x-|\$schema$)": {}},
                "additionalProperties": False,
            },
            "else": one,
        },
        "$defs": {"Task": task, **definitions},
    }


def _allow(fields: Schema, name: str, other: Schema) -> None:
    notes = {key: value for key, value in fields[name].items() if key in ("description", "default")}
    own = {key: value for key, value in fields[name].items() if key not in notes}
    choices = own.get("anyOf", [own])
    fields[name] = {"anyOf": choices if other in choices else [*choices, other], **notes}


def _allow_any_case(fields: Schema, name: str) -> None:
    _allow(fields, name, {"enum": [word.lower() for word in fields[name]["enum"]]})
