"""The SLA report."""

from datetime import datetime

from pydantic import BaseModel, Field, computed_field

from onbeat.model.document import is_none
from onbeat.model.time import Duration


class Targets(BaseModel):
    on_time_rate: float = 0.98
    success_rate: float = 0.97
    lateness_p95: float = Field(60, description="In seconds. It is met below this")


TARGETS = Targets()


class Met(BaseModel):
    """Whether each target is met, or null where there is nothing to judge."""

    on_time_rate: bool | None
    success_rate: bool | None
    lateness_p95: bool | None
    finish_rate: bool | None = Field(
        None, description="Its target is that of on_time_rate. Left out unless a run overran", exclude_if=is_none
    )


class Lateness(BaseModel):
    """Seconds from fire_at to the first attempt, of the runs that started. Percentiles are within 2.5%."""

    p50: float | None
    p95: float | None
    p99: float | None
    max: float | None


class Figures(BaseModel):
    runs: int = Field(0, description="A stretch of missed slots counts as that many runs, here and below")
    on_time: int = 0
    late: int = Field(0, description="Started after their deadline, or passed it without starting")
    missed: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    cancelled: int = 0
    in_progress: int = 0
    breaches: int = Field(0, description="Of start and finish deadlines")
    overran: int = Field(0, description="Passed their finish deadline")
    on_time_rate: float | None = Field(description="on_time / (on_time + late + missed)")
    success_rate: float | None = Field(description="succeeded / (succeeded + failed)")
    finish_rate: float | None = Field(description="1 - overran / runs")
    lateness: Lateness

    @computed_field  # type: ignore[prop-decorator]
    @property
    def met(self) -> Met:
        on_time, success, p95 = self.on_time_rate, self.success_rate, self.lateness.p95
        return Met(
            on_time_rate=None if on_time is None else on_time >= TARGETS.on_time_rate,
            success_rate=None if success is None else success >= TARGETS.success_rate,
            lateness_p95=None if p95 is None else p95 < TARGETS.lateness_p95,
            finish_rate=(self.finish_rate or 0) >= TARGETS.on_time_rate if self.overran else None,
        )


class TaskFigures(Figures):
    task: str


class Bucket(Figures):
    start: datetime


class SlaReport(BaseModel):
    since: datetime
    until: datetime
    targets: Targets = TARGETS
    partial: bool = Field(description="Whether runs of the period were left out. The notes say which")
    covered_since: datetime = Field(description="Later than since if older runs were left out")
    covered_until: datetime = Field(description="Earlier than until if the latest runs were left out")
    notes: list[str]
    totals: Figures
    task_count: int = Field(description="How many tasks had runs, listed or not")
    tasks: list[TaskFigures] = Field(description="The worst first")
    bucket: Duration
    series: list[Bucket] = Field(description="Oldest first, empty buckets included, from covered_since on")
