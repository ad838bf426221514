"""Tenants, their limits, and the platform's flags."""

from datetime import datetime
from operator import not_
from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue, StrictInt

from onbeat.model.document import Document
from onbeat.model.maintenance import Window
from onbeat.model.names import Name
from onbeat.model.policy import PACKAGED
from onbeat.model.record import ALONE, Key, Record, digest
from onbeat.model.task import MAX_POOL_UNITS, Units

TENANT_PARTITION = "tenant"

_NEW = PACKAGED["new_tenant"]
# A tenant in format 1 has no such field, and so has this limit.
_UNSTORED_MAX_DELAYED_RUNS = 1_000_000
_Quota = Annotated[StrictInt, Field(ge=0, le=10**9)]


class Limits(Document):
    """What the platform sets for a tenant. A quota of null is no quota."""

    max_tasks: _Quota | None = _NEW["max_tasks"]
    max_delayed_runs: _Quota | None = _NEW["max_delayed_runs"]
    max_concurrent_runs: Annotated[StrictInt, Field(ge=0, le=MAX_POOL_UNITS)] | None = _NEW["max_concurrent_runs"]
    runs_per_minute: _Quota | None = _NEW["runs_per_minute"]
    requests_per_minute: Annotated[StrictInt, Field(ge=1, le=10**9)] | None = _NEW["requests_per_minute"]
    pools: dict[Name, Units] = Field(default_factory=dict, max_length=200, description="Units in each resource pool")
    allowed_targets: tuple[Annotated[str, Field(min_length=1, max_length=512)], ...] = Field(
        (), max_length=200, description="Globs for the ARNs and private URLs that the tenant's tasks may call"
    )
    allowed_events: tuple[dict[str, JsonValue], ...] = Field(
        (), max_length=20, description="Patterns for the events on the AWS bus that the tenant receives"
    )
    defaults: dict[str, JsonValue] = Field(
        default_factory=dict, description="The tenant's task defaults, which override the packaged ones"
    )


UNLIMITED = Limits(
    max_tasks=None,
    max_concurrent_runs=None,
    runs_per_minute=None,
    requests_per_minute=None,
    allowed_targets=("*",),
    allowed_events=({"source": [{"exists": True}]},),
)


class Tenant(Record):
    omits_defaults = False
    seldom_changes = True

    name: str
    limits: Limits
    created_at: datetime
    # Set at deletion. The row stays until all that the tenant stored is gone, so that its name cannot be taken sooner.
    deleted_at: datetime | None = None
    # Every claim needs them, and reads this record anyway. Since format 2.
    maintenance: tuple[Window, ...] = Field((), exclude_if=not_)

    @staticmethod
    def key_of(name: str) -> Key:
        return Key(TENANT_PARTITION, name)

    @property
    def key(self) -> Key:
        return self.key_of(self.name)

    @property
    def version(self) -> str:
        """It differs between two tenants of one name, and whenever their limits do."""
        return digest(self.created_at.isoformat(), self.limits.model_dump_json())

    @property
    def format_version(self) -> int:
        newer = self.maintenance or "on_failure" in self.limits.defaults
        return 2 if newer or self.limits.max_delayed_runs != _UNSTORED_MAX_DELAYED_RUNS else 1

    def encode(self) -> str:
        unknown = {"limits": {"max_delayed_runs"}} if self.format_version == 1 else None
        return f'{{"v":{self.format_version},"doc":{self.model_dump_json(exclude=unknown)}}}'


class TaskCount(Record):
    """Written in the commit that creates or deletes a task, so `max_tasks` is exact."""

    tenant: str
    tasks: int = 0

    @staticmethod
    def key_of(tenant: str) -> Key:
        return Key(f"count#{tenant}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant)


class FinishedCount(Record):
    """How many of a tenant's tasks have a `Finished` row, and so do not count towards `max_tasks`."""

    tenant: str
    tasks: int = 0

    @staticmethod
    def key_of(tenant: str) -> Key:
        return Key(TaskCount.key_of(tenant).partition, "finished")

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant)


Flag = Literal["dispatch", "sla-monitor", "retries"]
FLAGS: tuple[Flag, ...] = get_args(Flag)
FLAG_ALIASES: dict[str, Flag] = {
    "task-scheduler-v3": "dispatch",
    "task-sla-monitor": "sla-monitor",
    "task-retry-queue": "retries",
}
FLAGS_KEY = Key("flags", ALONE)


class Flags(Record):
    """For all tenants. Every flag is on until it is turned off."""

    off: tuple[Flag, ...] = ()

    @property
    def key(self) -> Key:
        return FLAGS_KEY
