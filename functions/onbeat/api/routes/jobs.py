"""Routes for jobs written in Python. They are views of the same tasks and runs."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.api.routes.runs import RunId
from onbeat.api.routes.tasks import Triggering
from onbeat.api.routes.views import RunView, run_view, run_views, task_views
from onbeat.engine.core.paging import Page, page_of
from onbeat.engine.core.reader import Reader
from onbeat.engine.operations import jobs
from onbeat.engine.runs import fan_out, queries
from onbeat.model.errors import Invalid
from onbeat.model.names import Name
from onbeat.model.run import Run, State
from onbeat.model.task import StoredTask

routes = Routes()


class JobRunQuery(Paging):
    state: State | None = None


class JobQuery(JobRunQuery):
    kind: Name | None = None


@routes.add("GET", "/jobs", "viewer")
def list_job_runs(request: Request, query: JobQuery) -> Items[RunView]:
    """List the runs of one job or of all, newest first."""
    if query.kind:
        return _runs_of(request, query.kind, query)
    kinds = [task.name for task in jobs.definitions(request.engine, request.tenant)]
    wanted = queries.RunFilter(states=(query.state,) if query.state else None)
    page = jobs.list_runs(request.engine, request.tenant, kinds, wanted, query.limit, query.cursor)
    return items_of(page, run_views(request.engine, page.items))


@routes.add("GET", "/jobs/active", "viewer")
def list_active_job_runs(request: Request, query: Paging) -> Items[RunView]:
    """List the runs of jobs that are waiting, running or retrying."""
    wanted = queries.RunFilter(states=("waiting", "running", "retrying"), jobs_only=True)
    page = queries.list_runs(request.engine, request.tenant, wanted, query.limit, query.cursor)
    return items_of(page, run_views(request.engine, page.items))


class DefinitionView(BaseModel):
    kind: str
    description: str | None
    package: str | None = Field(description="The plugin that defines it")
    per_tenant: bool | None
    internal: bool = Field(description="Whether it is a step of its plugin's own work")
    dormant: bool = Field(description="Whether it is no task yet, because the tenant has not used its plugin")
    params_schema: dict[str, Any] | None = Field(description="A JSON Schema, or null if it takes no params")
    params: dict[str, Any] = Field(
        description="The job's own, which a run gets unless it is given others. Secrets are redacted"
    )
    trigger: dict[str, Any] | None
    schedule: str
    timeout: str
    lease: str
    overlap: str
    paused: bool
    next_run_at: datetime | None
    last_run: RunView | None


class DefinitionQuery(Paging):
    internal: bool | None = Field(None, description="Only plugins' internal steps, or only the other jobs")


def _definition(request: Request, kind: str) -> StoredTask:
    found = (task for task in jobs.dormant(request.engine, request.tenant) if task.name == kind)
    return next(found, None) or jobs.require_definition(request.engine, request.tenant, kind)


@routes.add("GET", "/jobs/definitions", "viewer")
def list_definitions(request: Request, query: DefinitionQuery) -> Items[DefinitionView]:
    """List the tenant's jobs by kind, each with its last run."""
    engine, tenant = request.engine, request.tenant
    tasks = {task.name: task for task in (*jobs.dormant(engine, tenant), *jobs.definitions(engine, tenant))}
    kinds = (kind for kind in sorted(tasks) if kind > (query.cursor or ""))
    page = page_of(((k, tasks[k]) for k in kinds if query.internal in (None, tasks[k].is_plugin_step)), query.limit)
    return items_of(page, _definition_views(request, page.items))


@routes.add("GET", "/jobs/definitions/{kind}", "viewer")
def get_definition(request: Request, kind: Name) -> DefinitionView:
    """Get a job's definition."""
    return _definition_views(request, [_definition(request, kind)])[0]


@routes.add("GET", "/jobs/definitions/{kind}/runs", "viewer")
def list_definition_runs(request: Request, kind: Name, query: JobRunQuery) -> Items[RunView]:
    """List a job's runs, newest first."""
    _definition(request, kind)
    return _runs_of(request, kind, query)


@routes.add("GET", "/jobs/{id}", "viewer")
def get_job_run(request: Request, id: RunId) -> RunView:
    """Get a run."""
    return run_view(request.engine, queries.require_run(Reader(request.engine.store), request.tenant, id))


@routes.add("POST", "/jobs/{kind}", "operator", 202)
def trigger_job(request: Request, kind: Name, body: Triggering) -> Answer[RunView]:
    """Run a job now. 409 if it is already running, 423 if it is paused, and 422 for bad params."""
    run = jobs.trigger(
        request.engine,
        request.actor,
        kind,
        body.params,
        force=body.force,
        key=body.key,
        as_of=body.as_of,
        origin=request.origin,
    )
    return Answer(run_view(request.engine, run), headers={"Location": f"/jobs/{run.id}"})


@routes.add("GET", "/runs/{id}/children", "viewer")
def list_children(request: Request, id: RunId, query: Paging) -> Items[RunView]:
    """List the shards that a run has launched so far, in order."""
    if query.cursor and not (query.cursor.isdecimal() and len(query.cursor) < 9):
        raise Invalid("cursor", "is not a cursor that this list gave")
    reader = Reader(request.engine.store)
    parent = queries.require_run(reader, request.tenant, id)
    plan, start = parent.fan_out, int(query.cursor or 0)
    end = min(start + query.limit, plan.launched if plan else 0)
    children = reader.many(Run, [fan_out.child_key(parent, plan, index) for index in range(start, end)] if plan else [])
    positions = [str(child.shard.index + 1) for child in children if child.shard]
    page = Page(children, str(end) if plan and end < plan.launched else None, positions)
    return items_of(page, run_views(request.engine, children))


def _runs_of(request: Request, kind: str, query: JobRunQuery) -> Items[RunView]:
    wanted = queries.RunFilter(kind, (query.state,) if query.state else None)
    page = queries.list_runs(request.engine, request.tenant, wanted, query.limit, query.cursor)
    return items_of(page, run_views(request.engine, page.items))


def _definition_views(request: Request, tasks: list[StoredTask]) -> list[DefinitionView]:
    views = []
    for stored, task in zip(tasks, task_views(request.engine, tasks), strict=True):
        job = request.engine.catalog.get(stored.name)
        loaded = {
            "package": job.package if job else None,
            "per_tenant": job.per_tenant if job else None,
            "params_schema": job.params_schema() if job else None,
            "internal": stored.is_plugin_step,
            "dormant": not stored.revision,
            "next_run_at": task["next_run_at"] if stored.revision else None,
        }
        views.append(DefinitionView.model_validate({**task, **loaded, "kind": stored.name}))
    return views
