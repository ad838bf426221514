"""Fills in a task's defaults: the task's own values, over its tenant's, over the packaged ones."""

from collections.abc import Mapping
from typing import Any

from onbeat.model.document import validate
from onbeat.model.errors import Fault, Invalid
from onbeat.model.policy import Policy, Sla
from onbeat.model.task import Task
from onbeat.rules.envelope_paths import check_key_path
from onbeat.rules.schedule.cron.zone import zone_named

# What the API adds to a task when it returns one. They are ignored in a reply that has been edited and sent back, and
# refused anywhere else: whoever writes `schedule:` or `state: paused` by hand expects it to have an effect.
READ_ONLY_FIELDS = frozenset(
    {"id", "tenant", "revision", "created_at", "updated_at"}
    | {"state", "schedule", "next_run_at", "pause", "last_run", "warnings", "finished"}
)


def resolve_task(written: object, defaults: Mapping[str, Any], sla_classes: Mapping[str, Sla]) -> Task:
    if not isinstance(written, dict):
        raise Invalid("", "a task must be an object, with a name and a target")
    ignored = READ_ONLY_FIELDS if "revision" in written or "created_at" in written else ()
    if "schedule" in written and not ignored:
        raise Invalid("schedule", 'unknown field; did you mean trigger: {cron: "..."}?')
    # `params:` with nothing after it is null in YAML, and means the same as leaving it out.
    own = {
        name: value
        for name, value in written.items()
        if name not in ignored and (value is not None or name not in Task.model_fields)
    }
    if "completion" in own and isinstance(own.get("target"), dict):
        own["target"] = {"completion": own.pop("completion"), **own["target"]}
    trigger = own.get("trigger")
    if (
        isinstance(trigger, dict)
        and (trigger.get("event") is not None or trigger.get("after") is not None)
        and not trigger.get("cron")
    ):
        defaults = {"overlap": "allow", **defaults}
    if isinstance(own.get("mutex"), str):
        own["mutex"] = [own["mutex"]]
    task = validate(Task, _laid_over(_with_class(own, sla_classes), _with_class(defaults, sla_classes)))
    return task.but(mutex=tuple(dict.fromkeys(task.mutex)))


def check_defaults(defaults: Mapping[str, Any], sla_classes: Mapping[str, Sla]) -> None:
    try:
        validate(Policy, _with_class(defaults, sla_classes))
    except Invalid as error:
        first, *more = [Fault(f"defaults.{field}", message) for field, message in error.faults]
        raise Invalid(*first, more=more) from None


def _laid_over(own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    merged = defaults | own
    for name in ("retry", "sla", "on_failure"):
        if isinstance(own.get(name), dict) and isinstance(defaults.get(name), dict):
            merged[name] = defaults[name] | own[name]
    return merged


def _with_class(document: Mapping[str, Any], sla_classes: Mapping[str, Sla]) -> dict[str, Any]:
    """Spells out `sla: critical`, or `sla: {class: critical}` with one of its deadlines replaced."""
    sla = document.get("sla")
    if isinstance(sla, str):
        sla = {"class": sla}
    if not isinstance(sla, dict) or not isinstance(name := sla.get("class"), str):
        return dict(document)
    if name not in sla_classes:
        raise Invalid("sla", f"there is no SLA class {name[:64]!r}; the classes are {', '.join(sla_classes)}")
    return {**document, "sla": sla_classes[name].model_dump(mode="json") | sla}


def check_trigger_and_key(task: Task) -> None:
    """Raises `Invalid` for a bad `key`, or for an unknown zone on a trigger that has no schedule to check it."""
    if task.key is not None:
        check_key_path(task.key)
    if task.trigger and task.trigger.on_event and task.trigger.timezone is not None:
        try:
            zone_named(task.trigger.timezone)
        except ValueError as error:
            raise Invalid("trigger.timezone", str(error)) from None
