"""Tasks and throttles that a CloudFormation stack declares, and the `allowed_targets` that come and go with them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from onbeat.engine.core import audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, raise_first, transact
from onbeat.engine.operations import jobs
from onbeat.engine.tasks import throttles
from onbeat.engine.tasks.register import delete_each, register
from onbeat.engine.tasks.validation import readable_task
from onbeat.engine.tenants.tenants import put_tenant
from onbeat.model.access import Actor
from onbeat.model.document import validate
from onbeat.model.errors import Conflict, Invalid, NotFound
from onbeat.model.record import Key, Record
from onbeat.model.target import JobTarget, Target, UrlTarget
from onbeat.model.tenant import Limits, Tenant
from onbeat.model.throttle import Rate
from onbeat.rules.defaults import resolve_task
from onbeat.rules.requests import url_pattern
from onbeat.rules.safety.allowlist import allows_arn, allows_private, check_allowed


class Declarer(NamedTuple):
    stack: str
    logical_id: str
    tenant: str
    task: str

    @property
    def actor(self) -> Actor:
        """Its id is the task's `managed_by` too."""
        return Actor(f"cdk:{self.stack}"[:128], "platform", self.tenant)

    @property
    def resource(self) -> str:
        return f"{self.stack}/{self.logical_id}"


class Declarations(Record):
    tenant: str
    # The resources that declare each task, or `throttle/NAME`. While a construct is being renamed there are two, and
    # the removal of the old one must not take the task along.
    resources: dict[str, tuple[str, ...]]
    # The entries that were added to `allowed_targets`, each with the tasks that need it.
    allowed: dict[str, tuple[str, ...]]

    @property
    def key(self) -> Key:
        return Key("declarations", self.tenant)


def declare(engine: Engine, declarer: Declarer, document: dict[str, Any]) -> None:
    """Creates the tenant if need be. If this fails half-way, CloudFormation's rollback puts it right."""
    actor = declarer.actor
    written = document | {"name": declarer.task, "managed_by": actor.id}
    current = readable_task(Reader(engine.store), declarer.tenant, declarer.task)
    if current and current.document.get("managed_by") != actor.id:
        raise Conflict(
            f"The tenant {declarer.tenant} has a task {declarer.task} that this stack does not manage; "
            f"delete it, or hand it over with managed_by: {actor.id}"
        )
    tenant, _ = put_tenant(engine, actor, declarer.tenant, Limits())
    jobs.sync(engine, declarer.tenant)
    target = resolve_task(written, tenant.limits.defaults, engine.settings.sla_classes).target
    # The old target stays allowed until the task has stopped naming it.
    transact(engine, lambda txn: _record(txn, declarer, target, keep_earlier=True))
    register(engine, actor, written)
    transact(engine, lambda txn: _record(txn, declarer, target))


def withdraw(engine: Engine, declarer: Declarer) -> None:
    """A task that somebody has taken over, by changing its `managed_by`, stays."""
    reader = Reader(engine.store)
    resources = _declarations(reader, declarer.tenant).resources.get(declarer.task, ())
    if declarer.resource not in resources:
        return
    current = readable_task(reader, declarer.tenant, declarer.task)
    if current and len(resources) == 1 and current.document.get("managed_by") == declarer.actor.id:
        raise_first(delete_each(engine, declarer.actor, [declarer.task], keep_pause=True))
        current = None
    transact(engine, lambda txn: _record(txn, declarer, None, keep_earlier=current is not None))


def declare_throttle(engine: Engine, declarer: Declarer, document: dict[str, Any]) -> None:
    """Creates or changes the throttle that `declarer.task` names, and creates the tenant if need be."""
    rate = validate(Rate, document)
    put_tenant(engine, declarer.actor, declarer.tenant, Limits())
    transact(engine, lambda txn: _record_throttle(txn, declarer, declared=True))
    throttles.put_throttle(engine, declarer.actor, declarer.task, rate)
    jobs.sync(engine, declarer.tenant)


def withdraw_throttle(engine: Engine, declarer: Declarer) -> None:
    """A throttle that a task still uses stays."""
    resources = _declarations(Reader(engine.store), declarer.tenant).resources.get(f"throttle/{declarer.task}")
    if resources == (declarer.resource,):
        with suppress(Conflict, NotFound):
            throttles.delete_throttle(engine, declarer.actor, declarer.task)
    transact(engine, lambda txn: _record_throttle(txn, declarer, declared=False))


def _record_throttle(txn: Transaction, declarer: Declarer, *, declared: bool) -> None:
    before = _declarations(txn, declarer.tenant)
    _save(txn, before.but(resources=_resources(before, f"throttle/{declarer.task}", declarer, declared=declared)))


def _resources(before: Declarations, name: str, declarer: Declarer, *, declared: bool) -> dict[str, tuple[str, ...]]:
    resources = {each: set(declaring) for each, declaring in before.resources.items()}
    declaring = resources.setdefault(name, set())
    (declaring.add if declared else declaring.discard)(declarer.resource)
    return _kept(resources)


def _save(txn: Transaction, declarations: Declarations) -> None:
    if declarations.resources or declarations.allowed:
        txn.put(declarations)
    else:
        txn.delete(declarations.key)


def _declarations(source: Reader | Transaction, tenant: str) -> Declarations:
    empty = Declarations(tenant=tenant, resources={}, allowed={})
    return source.get(Declarations, empty.key) or empty


def _record(txn: Transaction, declarer: Declarer, target: Target | None, *, keep_earlier: bool = False) -> None:
    """Notes that the resource declares the task with this target, or with None, that it no longer does."""
    before, task = _declarations(txn, declarer.tenant), declarer.task
    tenant = txn.get(Tenant, Tenant.key_of(declarer.tenant))
    listed = tenant.limits.allowed_targets if tenant else ()
    others = [entry for entry in listed if entry not in before.allowed]

    # An entry that the platform has since removed by hand is not brought back for another task's sake.
    allowed = {entry: set(tasks) for entry, tasks in before.allowed.items() if entry in listed}
    for tasks in () if keep_earlier else allowed.values():
        tasks.discard(task)
    for entry in _lacking(target, others) if target else ():
        allowed.setdefault(entry, set()).add(task)

    after = before.but(resources=_resources(before, task, declarer, declared=bool(target)), allowed=_kept(allowed))
    _save(txn, after)
    if tenant and not tenant.deleted_at and {*others, *after.allowed} != {*listed}:
        entries = validate(Limits, {"allowed_targets": [*others, *after.allowed]}).allowed_targets
        txn.put(tenant.but(limits=tenant.limits.but(allowed_targets=entries)))
        audit.record(txn, declarer.actor, "tenant.update", tenant.name, limits={"allowed_targets": list(entries)})


def _kept(sets: dict[str, set[str]]) -> dict[str, tuple[str, ...]]:
    return {name: tuple(sorted(members)) for name, members in sets.items() if members}


def _lacking(target: Target, globs: Sequence[str]) -> list[str]:
    lacking = [arn for arn in target.arns.values() if not allows_arn(arn, globs)]
    if isinstance(target, UrlTarget):
        oauth2 = target.auth.oauth2 if target.auth else None
        # Even a name that looks public may lead to a private address. The query is left out, as it may hold a secret.
        urls = (
            url for url in (url_pattern(target), oauth2 and oauth2.token_url) if url and not allows_private(url, globs)
        )
        return [*lacking, *(url.partition("#")[0].partition("?")[0] for url in urls)]
    if isinstance(target, JobTarget):
        try:
            check_allowed(target, globs)
        except Invalid:
            return [f"job:{target.job}"]
    return lacking
