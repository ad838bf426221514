"""Tasks and runs as the API shows them: secrets redacted, bookkeeping left out."""

import logging
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, GetPydanticSchema, JsonValue
from pydantic_core import core_schema

from onbeat.engine.core import actors, task_queries
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.forecast.linked import expected_finishes
from onbeat.engine.runs import queries
from onbeat.model.document import is_none
from onbeat.model.errors import OnbeatError
from onbeat.model.run import Breach, Cause, Ending, Generation, Progress, Run, State, TriggeredBy
from onbeat.model.task import Pause, StoredTask, Task
from onbeat.model.time import format_duration
from onbeat.model.trigger import Trigger
from onbeat.rules.safety.redaction import redact, redact_task
from onbeat.rules.schedule.timetable import Timetable


class AttemptView(BaseModel, from_attributes=True):
    generation: int
    number: int
    started_at: datetime
    finished_at: datetime | None
    outcome: Ending | None
    status: int | None = Field(description="The HTTP status of the target's reply")
    error: str | None
    fence: int
    owner: str
    woken_by: Cause
    waited_for: str | None


class RunView(BaseModel, from_attributes=True):
    id: str
    tenant: str
    task: str
    triggered_by: TriggeredBy
    state: State
    reason: str | None
    slot: datetime | None
    as_of: datetime = Field(description="The instant that the run works for")
    key: str | None = Field(validation_alias="key_value", description="The customer or user that the run is for")
    slots: int = Field(
        description="How many slots this row counts. Consecutive missed slots, up to last_slot, share a row"
    )
    last_slot: datetime | None
    fire_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    next_attempt_at: datetime | None
    start_before: datetime | None = Field(description="For a delayed run with expires_after, when it is missed")
    generation: int
    earlier: tuple[Generation, ...] = Field(description="How its earlier generations ended")
    attempt: int
    attempts: tuple[AttemptView, ...]
    idempotency_key: str
    trace_id: str
    params: dict[str, JsonValue] | None = Field(
        description="The params that were given with a manual trigger or a delayed run"
    )
    params_hash: str | None
    chain: tuple[str, ...]
    parent: str | None = Field(description="For a shard, the run that fanned out")
    upstream: dict[str, str] | None = Field(description="By task, the ids of the runs that this one followed")
    awaits_parents: bool = Field(description="Whether it is a join that is waiting for its parents")
    progress: Progress | None
    result: JsonValue
    error: str | None
    expected_finish: datetime | None = Field(
        None, description="From the forecast. null if it is final, or will not finish unless someone acts"
    )
    start_by: datetime | None
    finish_by: datetime | None
    breaches: tuple[Breach, ...]
    cancel_reason: str | None = Field(
        description="Set when a cancel was requested and the worker has not yet stopped the call"
    )
    dismissed: bool


def run_views(engine: Engine, runs: Sequence[Run], ends: Mapping[str, datetime] | None = None) -> list[RunView]:
    """`ends` are the expected finishes, by id. By default a run that waits has none, since that takes a forecast."""
    ends = expected_finishes(engine, runs, through_queues=False) if ends is None else ends
    shown = (run.but(params=redact(run.params)) if run.params else run for run in queries.explained(engine, runs))
    views = [RunView.model_validate(run) for run in shown]
    for view in views:
        view.expected_finish = ends.get(view.id)
    return views


def forecast_views(engine: Engine, runs: Sequence[Run]) -> list[RunView]:
    """With the expected finish of runs that wait, too."""
    try:
        ends = expected_finishes(engine, runs, through_queues=True)
    except Exception as error:
        # An operator must be able to see runs whatever is wrong with the tasks around them.
        log("forecast.failed", logging.ERROR, exception=error, tenant=runs[0].tenant)
        ends = {}
    return run_views(engine, runs, ends)


def run_view(engine: Engine, run: Run) -> RunView:
    return run_views(engine, [run])[0]


class PauseView(Pause):
    by_name: str | None = Field(None, exclude_if=is_none)


class TaskStatus(BaseModel):
    id: str
    tenant: str
    revision: int
    created_at: datetime
    updated_at: datetime
    state: Literal["active", "paused"]
    pause: PauseView | None
    schedule: str = Field(description="The trigger, in English")
    next_run_at: datetime | None
    finished: bool = Field(description="Whether its schedule has no slot left")
    last_run: RunView | None
    warnings: list[str]


class ShownTask(TaskStatus, Task):
    """The document with its defaults filled in, and the task's status."""


# Shown as stored, without being parsed, so that a task whose document has gone bad can still be seen.
TaskView = Annotated[
    dict[str, Any],
    GetPydanticSchema(
        lambda _, handler: core_schema.no_info_plain_validator_function(
            dict, serialization=core_schema.plain_serializer_function_ser_schema(dict, return_schema=handler(ShownTask))
        )
    ),
]


def describe(stored: StoredTask) -> str:
    trigger = stored.spec.trigger
    if schedule := Timetable(stored).schedule:
        return schedule.description + (f", once {_parents_succeed(trigger)}" if trigger and trigger.after else "")
    if trigger is None:
        return "Only when triggered by hand"
    text = f"After {_parents_succeed(trigger)}" if trigger.after else "On each event that matches"
    text += f", delayed by {format_duration(trigger.delay)}" if trigger.delay else ""
    return text + (", debounced" if trigger.debounce else "")


def _parents_succeed(trigger: Trigger) -> str:
    *others, last = trigger.parents
    per = trigger.joins.per if trigger.joins else "slot"
    text = f"{', '.join(others)} and {last} succeed" if others else f"{last} succeeds"
    return text if per == "slot" else f"{text} for the same {per}"


def task_views(engine: Engine, stored: Sequence[StoredTask], warnings: Sequence[str] = ()) -> list[TaskView]:
    now, last = engine.clock.now(), task_queries.last_runs(engine, stored)
    last_views = dict(zip(last, run_views(engine, list(last.values())), strict=True))
    names = actors.names_of(engine, (task.pause.by for task in stored if task.pause and task.paused(now)))
    return [_task_view(task, now, last_views.get(task.name), list(warnings), names) for task in stored]


def _task_view(
    task: StoredTask, now: datetime, last_run: RunView | None, warnings: list[str], names: Mapping[str | None, str]
) -> TaskView:
    try:
        schedule, upcoming = describe(task), next(Timetable(task).upcoming(now), None)
    except OnbeatError as error:
        schedule, upcoming, warnings = "Cannot be scheduled", None, [*warnings, str(error)]
    paused = task.paused(now)
    status = TaskStatus(
        id=task.name,
        tenant=task.tenant,
        revision=task.revision,
        created_at=task.created_at,
        updated_at=task.updated_at,
        state="paused" if paused else "active",
        pause=PauseView(**dict(task.pause), by_name=names.get(task.pause.by)) if task.pause and paused else None,
        schedule=schedule,
        next_run_at=upcoming.fire_at if upcoming else None,
        finished=upcoming is None and task_queries.is_finished(task, now),
        last_run=last_run,
        warnings=warnings,
    )
    return {"name": task.name, **redact_task(task.document), "paused": paused, **dict(status)}
