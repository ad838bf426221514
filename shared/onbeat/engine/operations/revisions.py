"""A task's revisions, with what each one changed, and going back to one of them."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from onbeat.engine.core import task_history
from onbeat.engine.core.context import Engine
from onbeat.engine.core.task_history import Version
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.tasks import register, validation
from onbeat.model.access import Actor
from onbeat.model.errors import Invalid, NotFound
from onbeat.model.json import same_json
from onbeat.model.task_history import KEPT_REVISIONS
from onbeat.rules.safety.redaction import redact_task


class FieldChange(NamedTuple):
    field: str
    before: Any
    after: Any


def kept_versions(engine: Engine, tenant: str, task: str) -> Iterator[Version]:
    """Yields the versions that are kept, newest first. Raises `NotFound` if the name has none."""
    found = itertools.islice(task_history.versions(engine, tenant, task), KEPT_REVISIONS)
    if (newest := next(found, None)) is None:
        raise NotFound(f"There is no task {task}")
    return itertools.chain([newest], found)


def changes_in(version: Version) -> list[FieldChange]:
    """Returns the fields that a revision changed, with secrets redacted. One that changed is still listed."""
    if version.change.actor is None and version.change.action != "create":
        return []
    before, after = (each.document if each else {} for each in (version.change.before, version.after))
    return list(_differences("", before, after, redact_task(before), redact_task(after)))


def _differences(path: str, before: Any, after: Any, shown_before: Any, shown_after: Any) -> Iterator[FieldChange]:
    # Redaction may change a key as well as a value.
    pairs = (before, shown_before), (after, shown_after)
    if all(isinstance(own, dict) and isinstance(shown, dict) and own.keys() == shown.keys() for own, shown in pairs):
        for name in after | before:
            values = (each.get(name) for each in (before, after, shown_before, shown_after))
            yield from _differences(f"{path}.{name}" if path else name, *values)
        return
    if not same_json(before, after) and not (before in (None, [], {}) and after in (None, [], {})):
        yield FieldChange(path, shown_before, shown_after)


def roll_back(engine: Engine, actor: Actor, task: str, revision: int, if_revision: int | None) -> register.Registered:
    """Registers the task as a revision left it, as a new revision. It is checked as any other change is."""
    found = next((each for each in kept_versions(engine, actor.tenant, task) if each.change.revision <= revision), None)
    if found is None or found.change.revision != revision:
        raise Invalid("revision", f"the task {task} has no revision {revision}; the last {KEPT_REVISIONS} are kept")
    if found.after is None:
        raise Invalid("revision", f"{revision} deleted the task; give the revision before it")
    proposals = raise_first(validation.review_each(engine, actor.tenant, [found.after.document]))
    return raise_first(register.register_each(engine, actor, proposals, if_revision=if_revision, restored=revision))[0]
