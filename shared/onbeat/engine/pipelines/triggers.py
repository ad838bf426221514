"""Starts every first step of a pipeline for one instant."""

import secrets
from dataclasses import replace
from datetime import datetime

from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import raise_first, transact_each
from onbeat.engine.operations import run_commands
from onbeat.engine.operations.run_commands import Origin
from onbeat.engine.pipelines.graph import require_pipeline
from onbeat.engine.runs import joins
from onbeat.engine.tasks import deadline_rows
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, Paused
from onbeat.model.run import Run
from onbeat.model.target import JobTarget
from onbeat.model.trace import Trace, trace_id_of


def trigger_pipeline(
    engine: Engine, actor: Actor, task: str, as_of: datetime | None = None, origin: Origin | None = None
) -> list[Run]:
    """Returns the first steps' runs. A step that is busy queues its run, and a paused one refuses the whole request.

    The joins for the instant wait for all their parents again, so that none mixes old results with new ones.
    """
    pipeline = require_pipeline(engine, actor.tenant, task)
    origin = origin or Origin(engine.clock.now(), secrets.token_hex(16))
    instant, since = as_of or origin.at, origin.at
    if not (first_steps := pipeline.first_steps):
        raise Conflict(f"The pipeline of {task} has no first step: each of its tasks follows another")
    for stored in first_steps:
        if stored.paused(origin.at):
            raise Paused(f"The task {stored.name} is paused; resume it to run the pipeline")
        if isinstance(target := stored.spec.target, JobTarget) and target.job in engine.catalog:
            engine.catalog[target.job].check_params(stored.spec.params)
    joining = [each for each in pipeline.tasks.values() if (join := each.spec.joins) and join.per != "key"]
    raise_first(transact_each(engine, joining, lambda txn, stored: joins.start_over(txn, stored, instant, since)))
    if actor.trace is None and len(first_steps) > 1:
        actor = replace(actor, trace=Trace(id=trace_id_of(origin.nonce)))
    runs = [run_commands.trigger(engine, actor, s.name, as_of=instant, queue=True, origin=origin) for s in first_steps]
    # If this is lost, the deadlines are looked at a little later.
    timed = [name for name, task in pipeline.specs.items() if task.sla.finish_by is not None]
    transact_each(engine, timed, lambda txn, name: deadline_rows.look_soon(txn, actor.tenant, name))
    return runs
