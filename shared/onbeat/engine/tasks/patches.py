"""Changing some fields of a task, and leaving the rest as they are."""

from collections.abc import Collection
from typing import Any

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.task_queries import require_task
from onbeat.engine.core.transaction import raise_first
from onbeat.engine.tasks import register, validation
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, Stale
from onbeat.rules.edits import Edit

MAX_TRIES = 8


def patch_task(
    engine: Engine, actor: Actor, name: str, patch: dict[str, Any], replaced: Collection[str], if_revision: int | None
) -> tuple[register.Registered, validation.Proposal]:
    """Applies a merge patch to the task as it stands. A change that comes between the read and the write is kept."""
    for _ in range(MAX_TRIES):
        stored = require_task(Reader(engine.store), actor.tenant, name)
        register.check_revision(name, stored, if_revision)
        (result,) = validation.review_each(engine, actor.tenant, [Edit(stored.document, patch, replaced)])
        (proposal,) = raise_first([result])
        (done,) = register.register_each(engine, actor, [proposal], if_revision=stored.revision)
        if not isinstance(done, Stale):
            return raise_first([done])[0], proposal
    raise Conflict(f"The task {name} is being changed too often; try again")
