"""Applies a JSON merge patch (RFC 7396) to a task, so that no default reaches a field which the patch does not name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from onbeat.model.errors import Invalid
from onbeat.model.policy import Sla
from onbeat.model.task import Task
from onbeat.rules.safety.redaction import redact_task


@dataclass(frozen=True)
class Edit:
    # As it is stored.
    before: dict[str, Any]
    patch: dict[str, Any]
    # The dotted paths whose values the patch replaces whole. Merging cannot store a null, or keep the order of keys.
    replaced: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.patch.get("name", self.before["name"]) != self.before["name"]:
            raise Invalid("name", "cannot be changed; create a task of the new name, and delete this one")
        for name, value in self.patch.items():
            if name == "paused":
                raise Invalid(name, "is no part of an edit; pause or resume the task")
            if name not in Task.model_fields and (value is None or name in ("revision", "created_at")):
                raise Invalid(name[:128], "unknown field")
        for path in self.replaced:
            outer, _, inner = path.partition(".")
            within = self.patch.get(outer) if inner else self.patch
            if not isinstance(within, dict) or (inner or outer) not in within:
                raise Invalid("replace", f"names {path}, which is not a field of the patch, or of one of its fields")

    @property
    def document(self) -> dict[str, Any]:
        """The task as a user would write it who had read it, with its stored secrets as `[redacted]`."""
        document: dict[str, Any] = self._merged(redact_task(self.before), self.patch, ())
        return document

    def defaults_from(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The tenant's defaults for what the patch removes or replaces."""
        kept = {}
        for name in defaults.keys() & self.patch.keys():
            given, default = self.patch[name], defaults[name]
            if not isinstance(given, dict) or name in self.replaced:
                kept[name] = default
            elif isinstance(default, dict):
                kept[name] = {field: value for field, value in default.items() if field in given}
        return kept

    def classes_from(self, classes: Mapping[str, Sla]) -> Mapping[str, Sla]:
        """The SLA classes. The task's own stands for nothing unless `sla` is edited, since it may have changed."""
        name = (self.before.get("sla") or {}).get("class")
        return {**classes, name: Sla()} if name and "sla" not in self.patch else classes

    def _merged(self, target: Any, patch: Any, path: tuple[str, ...]) -> Any:
        if not isinstance(patch, dict) or (0 < len(path) <= 2 and ".".join(path) in self.replaced):
            return patch
        merged = dict(target) if isinstance(target, dict) else {}
        for name, value in patch.items():
            if value is None:
                merged.pop(name, None)
            else:
                merged[name] = self._merged(merged.get(name), value, (*path, name))
        return merged
