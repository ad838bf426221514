"""A conflict and its suggestion, as users are given them."""

import heapq
from datetime import datetime

from pydantic import BaseModel, Field, JsonValue

from onbeat.model.run import Breach
from onbeat.rules.forecast.conflicts import Conflict, Kind, name_of
from onbeat.rules.forecast.remedies import Checked, Remedy
from onbeat.rules.forecast.wording import summary
from onbeat.rules.schedule.cron.zone import SECOND, to_datetime

MAX_TASKS = 30
MAX_TIMES = 200
MAX_BREACHES = 10


class SuggestedChange(BaseModel):
    task: str | None = Field(description="null is the tenant")
    patch: dict[str, JsonValue] = Field(description="A JSON merge patch of the task, or of the tenant's limits")


class ForecastBreach(BaseModel):
    task: str
    breach: Breach
    runs: int
    at: datetime = Field(description="The first deadline that is broken")


class PathStep(BaseModel):
    task: str
    run_id: str | None = Field(description="null if the run does not exist yet")
    fire_at: datetime | None = None
    start: datetime | None = Field(None, description="null if the step is not expected to run")
    end: datetime | None = None
    waits_for: str | None = Field(None, description="Such as mutex:billing-db")
    behind: list[str] = Field(default_factory=list, description="The tasks that hold what it waits for")
    wait_seconds: float = 0
    duration_seconds: float = 0


class ForecastConflict(BaseModel):
    kind: Kind
    pool: str = Field(description="The name of the mutex, pool, quota or throttle, or else that of the task")
    tasks: list[str] = Field(
        description=f"The tasks that hold it, then those that wait, or a deadline's steps; at most {MAX_TASKS}"
    )
    waiting: list[str] = Field(description="The tasks among them that wait, lose runs or miss the deadline")
    task_count: int
    at: datetime = Field(description="When it first happens")
    count: int = Field(description="How many times it happens")
    times: list[datetime] = Field(description=f"The first {MAX_TIMES}")
    runs: int = Field(description="How many runs wait or are lost")
    lost_runs: int = Field(description="How many are skipped, missed or replaced")
    longest_wait_seconds: float
    breaches: list[ForecastBreach] = Field(description=f"The first {MAX_BREACHES} SLA breaches that follow from it")
    summary: str
    suggestion: str
    changes: list[SuggestedChange] = Field(description="The suggestion, ready to apply")
    checked: Checked = Field(description="Whether the conflict was gone when predicted again with the suggestion")
    as_of: datetime | None = Field(None, description="For a deadline, the first instant for which it is missed")
    expected_finish: datetime | None = Field(
        None, description="For a deadline. null if the task is not expected to run"
    )
    path: list[PathStep] = Field(
        default_factory=list, description="For a deadline, the steps and waits that lead to it"
    )


def report(conflict: Conflict, remedy: Remedy) -> ForecastConflict:
    waiting = list(conflict.stopped)[: MAX_TASKS // 2 if len(conflict.tasks) > MAX_TASKS else None]
    holding = [name for name in conflict.holders if name not in waiting][: MAX_TASKS - len(waiting)]
    breaches = heapq.nsmallest(MAX_BREACHES, conflict.breaches(), key=lambda breach: breach.at)
    return ForecastConflict(
        kind=conflict.kind,
        pool=name_of(conflict.pool),
        tasks=holding + waiting,
        waiting=waiting,
        task_count=len(conflict.tasks),
        at=to_datetime(conflict.at),
        count=len(conflict.jams),
        times=[to_datetime(jam.at) for jam in conflict.jams[:MAX_TIMES]],
        runs=len(conflict.runs),
        lost_runs=conflict.dropped,
        longest_wait_seconds=conflict.longest_wait / SECOND,
        breaches=[ForecastBreach(task=b.task, breach=b.breach, runs=b.runs, at=to_datetime(b.at)) for b in breaches],
        summary=summary(conflict),
        suggestion=remedy.suggestion,
        changes=suggested_changes(remedy),
        checked=remedy.checked,
    )


def suggested_changes(remedy: Remedy) -> list[SuggestedChange]:
    return [SuggestedChange(task=task, patch=patch) for task, patch in remedy.changes]
