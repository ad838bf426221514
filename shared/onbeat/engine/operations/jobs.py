"""Keeps a task for each job that a plugin defines, triggers those tasks, and lists their runs."""

import heapq
import logging
import secrets
from collections.abc import Iterator
from datetime import datetime, timedelta

from pydantic import JsonValue

from onbeat.engine.core import alerts
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.paging import Page, page_of
from onbeat.engine.core.reader import Reader, past, walk, walk_list
from onbeat.engine.core.transaction import raise_first, transact
from onbeat.engine.operations import delayed_runs, run_commands
from onbeat.engine.runs.quarantine import SYSTEM
from onbeat.engine.runs.queries import RunFilter, span_of_task
from onbeat.engine.tasks import register, throttles, validation
from onbeat.engine.tenants.tenants import every_tenant, require_tenant
from onbeat.model.access import Actor
from onbeat.model.data import Collection
from onbeat.model.document import Document, validate
from onbeat.model.errors import Conflict, Invalid, NotFound
from onbeat.model.names import DEFAULT_TENANT
from onbeat.model.run import Run, run_partition
from onbeat.model.task import Params, StoredTask, definition_list
from onbeat.model.tenant import Limits
from onbeat.ports.catalog import Job
from onbeat.ports.store import Span
from onbeat.rules.defaults import resolve_task
from onbeat.rules.keys import key_in


def sync_all(engine: Engine) -> None:
    """Makes every tenant's job tasks match the loaded definitions."""
    for tenant in every_tenant(engine):
        sync(engine, tenant.name)


def sync(engine: Engine, tenant: str) -> None:
    """Makes the tenant's job tasks match the loaded definitions. Pauses and removed jobs' history are kept."""
    actor = Actor(SYSTEM, "platform", tenant)
    gone = {task.name for task in definitions(engine, tenant)} - {job.kind for job in _wanted(engine, tenant)}
    raise_first(register.delete_each(engine, actor, sorted(gone), definitions=True, keep_pause=True))
    # They are chosen again, since the tenant may have begun to use a plugin meanwhile.
    if not _register(engine, tenant, _wanted(engine, tenant)):
        transact(engine, lambda txn: alerts.resolve(txn, tenant, "plugin", "definitions"))


def _offered(engine: Engine, tenant: str) -> list[Job]:
    return [job for job in engine.catalog.values() if job.per_tenant or tenant == DEFAULT_TENANT]


def _wanted(engine: Engine, tenant: str) -> list[Job]:
    offered = _offered(engine, tenant)
    marks = {Collection(tenant=tenant, name=job.activated_by).key for job in offered if job.activated_by}
    used = {each.name for each in Reader(engine.store).many(Collection, marks)}
    return [job for job in offered if job.activated_by in (None, *used)]


def activate(engine: Engine, tenant: str, collection: str) -> None:
    """Makes tasks of the jobs that wait for a tenant to use this collection."""
    if not (waiting := [job for job in _offered(engine, tenant) if job.activated_by == collection]):
        return
    # The last is registered last.
    if not engine.store.get_many([StoredTask.key_of(tenant, waiting[-1].kind)]):
        transact(engine, lambda txn: txn.overwrite(Collection(tenant=tenant, name=collection)))
        _register(engine, tenant, waiting)


def activate_for(engine: Engine, tenant: str, kind: str, params: dict[str, JsonValue] | None = None) -> None:
    """Makes a task of a dormant job, so that it can be run or paused. `params` are checked first, if given."""
    if (job := engine.catalog.get(kind)) and job.activated_by:
        if params is not None:
            job.check_params((job.document.get("params") or {}) | params)
        activate(engine, tenant, job.activated_by)


def dormant(engine: Engine, tenant: str) -> list[StoredTask]:
    """Returns the tasks that the tenant's dormant jobs would become. They are not stored."""
    wanted, limits = {job.kind for job in _wanted(engine, tenant)}, require_tenant(Reader(engine.store), tenant).limits
    proposals = (_proposal(engine, job, limits) for job in _offered(engine, tenant) if job.kind not in wanted)
    return [each.as_stored(tenant, engine.clock.now()).but(definition=True, revision=0) for each in proposals]


def _proposal(engine: Engine, job: Job, limits: Limits) -> validation.Proposal:
    task = resolve_task(job.document, limits.defaults, engine.settings.sla_classes)
    return validation.Proposal(task, validation.document_of(task), None, [])


def _register(engine: Engine, tenant: str, wanted: list[Job]) -> dict[str, Exception]:
    """Returns the faults, by kind.

    They raise an alert and do not stop startup. They depend on the tenant, such as a pool that it lacks, and can be
    fixed only through a running server.
    """
    actor = Actor(SYSTEM, "platform", tenant)
    faults: dict[str, Exception] = {}
    reader = Reader(engine.store)
    proposals, limits = [], require_tenant(reader, tenant).limits
    for job in wanted:
        try:
            proposal = _proposal(engine, job, limits)
            validation.check_resources(proposal.task, limits)
            throttles.check_throttle(reader, tenant, proposal.task)
            proposals.append(proposal)
        except Invalid as error:
            faults[job.kind] = error
    for proposal, result in zip(
        proposals, register.register_each(engine, actor, proposals, definitions=True), strict=True
    ):
        if isinstance(result, Conflict):
            faults[proposal.task.name] = result
        elif isinstance(result, Exception):
            raise result
    for kind, fault in faults.items():
        log(
            "job.unsynced",
            logging.ERROR,
            tenant=tenant,
            task=kind,
            package=engine.catalog[kind].package,
            error=str(fault),
        )
    if faults:
        message = "Jobs could not become tasks. " + " ".join(f"{kind}: {fault}." for kind, fault in faults.items())
        transact(engine, lambda txn: alerts.fire(txn, tenant, "plugin", "definitions", message[:1000]))
    return faults


def definitions(engine: Engine, tenant: str, after: str | None = None) -> list[StoredTask]:
    """Returns the tenant's job tasks, sorted by kind. Loaded jobs are also read by key, because the index may lag."""
    keys = {*walk_list(engine.store, definition_list(tenant)), *(StoredTask.key_of(tenant, k) for k in engine.catalog)}
    tasks = Reader(engine.store).many(StoredTask, sorted(key for key in keys if key.sort > (after or "")))
    return [task for task in tasks if task.definition]


def require_definition(engine: Engine, tenant: str, kind: str) -> StoredTask:
    """Returns the task of a job, or raises `NotFound`."""
    stored = Reader(engine.store).get(StoredTask, StoredTask.key_of(tenant, kind)) if 0 < len(kind) <= 128 else None
    if stored is None or not stored.definition:
        raise NotFound(f"There is no job {kind[:128]}")
    return stored


def trigger(
    engine: Engine,
    actor: Actor,
    kind: str,
    params: dict[str, JsonValue],
    *,
    force: bool = False,
    key: str | None = None,
    as_of: datetime | None = None,
    origin: run_commands.Origin | None = None,
) -> Run:
    """Checks that the job exists and that the params are valid, then creates a manual run of it."""
    checked = validate(_Given, {"params": params}).params
    activate_for(engine, actor.tenant, kind, checked)
    require_definition(engine, actor.tenant, kind)
    return run_commands.trigger(engine, actor, kind, checked, force=force, key=key, as_of=as_of, origin=origin)


def delay(
    engine: Engine,
    actor: Actor,
    kind: str,
    params: dict[str, JsonValue],
    key: str | None,
    at: datetime,
    expires_after: timedelta | None,
) -> Run:
    """Puts a delayed run of a job. Without a key, from the caller or from the job's `key`, it replaces none."""
    checked = validate(_Given, {"params": params}).params
    activate_for(engine, actor.tenant, kind, checked)
    task = require_definition(engine, actor.tenant, kind).spec
    key = key or (task.key and key_in(task.key, task.params | checked, None)) or secrets.token_hex(8)
    put = delayed_runs.Put(actor, key, at, checked, expires_after)
    return raise_first(delayed_runs.put_each(engine, actor.tenant, kind, [put]))[0].run


class _Given(Document):
    params: Params


def list_runs(
    engine: Engine, tenant: str, kinds: list[str], wanted: RunFilter, limit: int, after: str | None
) -> Page[Run]:
    """Returns a page of the runs of all these jobs, newest first."""
    span: Span = past(span_of_task(engine, tenant, wanted), after)
    each: list[Iterator[Run]] = [walk(engine.store, Run, run_partition(tenant, k), span, page=limit + 1) for k in kinds]
    runs = heapq.merge(*each, key=lambda run: run.id, reverse=True)
    return page_of(((run.id, run if wanted.keeps(run) else None) for run in runs if run.id != after), limit)
