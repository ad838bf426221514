"""The plugin that the browser tests load. Its page is the example in docs/reference/console.md."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from onbeat.sdk import JobContext, Jobs

jobs = Jobs()
jobs.add_page("exports", "Exports", Path("page.js").resolve())


class Export(BaseModel):
    rows: int = 2
    kind: Literal["csv", "json"] = "csv"
    zipped: bool = False


class Shard(BaseModel):
    items: list[int]


@jobs.job("shop:export", overlap="allow")
def export(context: JobContext, params: Export):
    context.fan_out("shop:shard", range(params.rows), shard_size=1, max_concurrency=1)


@jobs.job("shop:shard", overlap="allow")
def shard(context: JobContext, params: Shard):
    return params.items


class Refund(BaseModel):
    dry_run: bool = True
    share: float = 1
    count: int = 0
    code: str = ""
    amount: Decimal | None = None
    orders: list[int] = []
    notes: list[str] = []
    day: date | None = None
    at: datetime | None = None


@jobs.job("shop:refund", overlap="allow", params={"dry_run": False})
def refund(context: JobContext, params: Refund):
    return params.model_dump(mode="json")
