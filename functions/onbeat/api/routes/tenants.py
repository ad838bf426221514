"""Routes for what the platform sets: tenants, flags and SLA classes."""

from datetime import datetime

from pydantic import BaseModel, Field, StrictBool

from onbeat.api.http.auth import visit
from onbeat.api.http.conditions import etag, precondition
from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.engine.background import erasure
from onbeat.engine.core.context import Engine
from onbeat.engine.core.paging import page_of, page_of_partition
from onbeat.engine.core.reader import Reader
from onbeat.engine.operations import jobs
from onbeat.engine.runs import queries, unstarted
from onbeat.engine.tenants import tenants
from onbeat.model.alert import open_alert_partition
from onbeat.model.document import Document, validate
from onbeat.model.errors import NotFound
from onbeat.model.names import Name, TenantName
from onbeat.model.policy import Sla
from onbeat.model.tenant import FLAG_ALIASES, FLAGS, TENANT_PARTITION, Flag, Limits, TaskCount, Tenant

MAX_COUNTED = 1000

routes = Routes()


class Health(BaseModel):
    """Counts for one tenant. Each is capped at 1000, except those of tasks and delayed runs."""

    tasks: int
    delayed_runs: int
    waiting: int
    retrying: int
    dead_letters: int
    open_alerts: int


class TenantView(Limits):
    name: str
    created_at: datetime
    health: Health


@routes.add("GET", "/tenants", "platform")
def list_tenants(request: Request, query: Paging) -> Items[TenantView]:
    """List tenants, each with its health."""
    page = page_of_partition(
        request.engine.store,
        Tenant,
        TENANT_PARTITION,
        limit=query.limit,
        after=query.cursor,
        keep=lambda tenant: not tenant.deleted_at,
    )
    return items_of(page, [_view(request.engine, tenant) for tenant in page.items])


@routes.add("GET", "/tenants/{name}", "viewer")
def get_tenant(request: Request, name: TenantName) -> Answer[TenantView]:
    """Get your own tenant, with its `ETag`. The role platform can get any tenant."""
    visit(request.engine, request.actor, name)
    tenant = tenants.require_tenant(Reader(request.engine.store), name)
    return Answer(_view(request.engine, tenant), headers=etag(tenant.version))


@routes.add("PUT", "/tenants/{name}", "platform", 201, 200, reads=Limits, remembered=True)
def put_tenant(request: Request, name: TenantName) -> Answer[TenantView]:
    """Create a tenant (201) or change it (200). A field that is left out keeps its value.

    It takes `If-Match` and `If-None-Match: *`.
    """
    read_only = TenantView.model_fields.keys() - Limits.model_fields.keys()
    given = validate(Limits, {field: value for field, value in request.json.items() if field not in read_only})
    tenant, created = tenants.put_tenant(request.engine, request.actor, name, given, precondition(request))
    jobs.sync(request.engine, name)
    return Answer(_view(request.engine, tenant), 201 if created else 200, etag(tenant.version))


class Deleting(Document):
    force: bool = Field(False, description="Delete it even if it has tasks")


@routes.add("DELETE", "/tenants/{name}", "platform", 204)
def delete_tenant(request: Request, name: TenantName, query: Deleting) -> None:
    """Delete a tenant, with its keys, secrets and history."""
    erasure.delete_tenant(
        request.engine, request.actor.at_home, name, force=query.force, expected=precondition(request)
    )


class SlaClasses(BaseModel):
    classes: dict[str, Sla]


@routes.add("GET", "/sla-classes", "viewer")
def list_sla_classes(request: Request) -> SlaClasses:
    """List the classes that a task's `sla` may name, with their deadlines."""
    return SlaClasses(classes=dict(request.engine.settings.sla_classes))


class Switch(Document):
    enabled: StrictBool


class FlagView(BaseModel):
    name: Flag
    enabled: bool


@routes.add("GET", "/flags", "viewer")
def list_flags(request: Request, query: Paging) -> Items[FlagView]:
    """List the flags, which apply to all tenants."""
    off = tenants.read_flags(request.engine).off
    page = page_of(((flag, flag) for flag in sorted(FLAGS) if flag > (query.cursor or "")), query.limit)
    return items_of(page, [FlagView(name=flag, enabled=flag not in off) for flag in page.items])


@routes.add("PUT", "/flags/{name}", "platform")
def set_flag(request: Request, name: Name, body: Switch) -> FlagView:
    """Turn a flag on or off."""
    if (flag := ({flag: flag for flag in FLAGS} | FLAG_ALIASES).get(name)) is None:
        raise NotFound(f"There is no flag {name}; the flags are {', '.join(FLAGS)}")
    tenants.set_flag(request.engine, request.actor, flag, enabled=body.enabled)
    return FlagView(name=flag, enabled=body.enabled)


def _view(engine: Engine, tenant: Tenant) -> TenantView:
    health = health_of(engine, tenant.name)
    return TenantView(**dict(tenant.limits), name=tenant.name, created_at=tenant.created_at, health=health)


def health_of(engine: Engine, tenant: str) -> Health:
    reader = Reader(engine.store)
    count = reader.get(TaskCount, TaskCount.key_of(tenant))
    return Health(
        tasks=count.tasks if count else 0,
        delayed_runs=unstarted.total(reader, tenant),
        waiting=queries.count_runs(engine, tenant, "waiting", MAX_COUNTED),
        retrying=queries.count_runs(engine, tenant, "retrying", MAX_COUNTED),
        dead_letters=queries.count_runs(engine, tenant, "failed", MAX_COUNTED),
        open_alerts=len(reader.keys(open_alert_partition(tenant), limit=MAX_COUNTED)),
    )
