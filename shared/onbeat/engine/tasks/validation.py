"""Checks tasks as users write them, and says what registering each would change. It changes no task."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any, Literal

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.events.subscriptions import check_patterns
from onbeat.engine.tasks import finished, parents, throttles
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.errors import Conflict, Damaged, Invalid, OnbeatError, TooLarge
from onbeat.model.json import same_json
from onbeat.model.names import KEY_MARK, NAME_PATTERN, SECRET_PATTERN
from onbeat.model.target import CommandTarget, JobTarget
from onbeat.model.task import MAX_TASK_BYTES, StoredTask, Task
from onbeat.model.tenant import FinishedCount, Limits, TaskCount, Tenant
from onbeat.model.time import format_duration
from onbeat.rules import target_checks
from onbeat.rules.defaults import check_trigger_and_key, resolve_task
from onbeat.rules.edits import Edit
from onbeat.rules.safety.allowlist import check_allowed
from onbeat.rules.safety.redaction import redact_task
from onbeat.rules.safety.restoring import restore
from onbeat.rules.schedule.schedule import schedule_of

Effect = Literal["create", "update", "none"]

DEFINED_IN_CODE = "a plugin's job, which can be paused here but changed only in the plugin"


@dataclass(frozen=True)
class Proposal:
    """A task that has passed validation and is not yet stored."""

    task: Task
    # The task's document as it would be stored.
    document: dict[str, Any]
    # The task as it was when the proposal was checked.
    current: StoredTask | None
    warnings: list[str]

    @property
    def change(self) -> Effect:
        """Returns what registering the task would do: create it, update it, or nothing."""
        if self.current is None:
            return "create"
        return "none" if same_json(self.current.document, self.document) else "update"

    def as_stored(self, tenant: str, now: datetime) -> StoredTask:
        """Returns the record that would be stored if the task were created at `now`."""
        times = {"created_at": now, "updated_at": now, "scheduled_since": now}
        return StoredTask(tenant=tenant, name=self.task.name, document=self.document, **times).knowing(self.task)


def review_each(
    engine: Engine,
    tenant: str,
    written: Sequence[object],
    now: datetime | None = None,
    *,
    declared: Collection[str] = (),
) -> list[Proposal | OnbeatError]:
    """Validates tasks, and returns a proposal or an error for each.

    The tasks are checked together: a name may appear only once, and all the new tasks must fit the quota.
    Each is a document, or an `Edit` of a stored one. `declared` are the throttles that are about to be made.
    """
    reader, now = Reader(engine.store), now or engine.clock.now()
    names = [_name_in(document) for document in written]
    tasks = (StoredTask.key_of(tenant, name) for name in names if name)
    reader.fetch([Tenant.key_of(tenant), TaskCount.key_of(tenant), FinishedCount.key_of(tenant), *tasks])
    limits = require_tenant(reader, tenant).limits
    count = finished.counted_tasks(reader, tenant)
    if limits.max_tasks is not None and count + len(names) > limits.max_tasks:
        new = sum(1 for name in names if name and not reader.revision(StoredTask.key_of(tenant, name)))
        if (lacking := count + new - limits.max_tasks) > 0:
            finished.make_room(engine, tenant, lacking)
            count = finished.counted_tasks(Reader(engine.store), tenant)
    results: list[Proposal | OnbeatError] = []
    for index, (name, document) in enumerate(zip(names, written, strict=True)):
        try:
            if name and name in names[:index]:
                raise Invalid("name", f"{name} is given twice")
            current = readable_task(reader, tenant, name) if name else None
            if current and current.definition:
                raise Conflict(f"The task {name} is {DEFINED_IN_CODE}")
            task = _checked(engine, document, current, limits, now)
            if task.target.role and len(tenant) < 2:
                raise Invalid(
                    "target",
                    "cannot have a role: the tenant's name is the external id, for which AWS needs two characters",
                )
            throttles.check_throttle(reader, tenant, task, declared)
            # A damaged record is still counted, so replacing it adds nothing.
            if current is None and not (name and _is_damaged(reader, tenant, name)):
                check_task_quota(limits, count := count + 1)
            warnings = _warnings(engine, tenant, task, current, now)
            results.append(Proposal(task, document_of(task), current, warnings))
        except (Invalid, TooLarge, Conflict) as error:
            results.append(error)
    return _with_parents_checked(reader, tenant, results, now)


def _with_parents_checked(
    reader: Reader, tenant: str, results: list[Proposal | OnbeatError], now: datetime
) -> list[Proposal | OnbeatError]:
    proposed = {each.task.name: each.task for each in results if isinstance(each, Proposal)}

    @cache
    def lookup(name: str) -> Task | None:
        with suppress(Damaged):
            return proposed.get(name) or ((stored := readable_task(reader, tenant, name)) and stored.spec) or None
        return None

    def checked(proposal: Proposal) -> Proposal | OnbeatError:
        try:
            parents.check_cycles(proposal.task, lookup)
        except Invalid as error:
            return error
        return replace(proposal, warnings=[*parents.warnings_about(proposal.task, lookup, now), *proposal.warnings])

    return [checked(each) if isinstance(each, Proposal) and each.task.parents else each for each in results]


def document_of(task: Task) -> dict[str, Any]:
    """Returns the JSON that is stored for a task. It omits `paused`, and names a cron trigger's time zone."""
    document = task.model_dump(mode="json", exclude={"paused"})
    if task.trigger:
        document["trigger"] = task.trigger.model_dump(mode="json", exclude_none=True)
    if task.trigger and task.trigger.cron:
        document["trigger"]["timezone"] = task.trigger.zone_name
    return document


def readable_task(source: Reader | Transaction, tenant: str, name: str) -> StoredTask | None:
    """Returns the stored task, or None. A damaged record counts as absent, so applying the task again replaces it."""
    try:
        return source.get(StoredTask, StoredTask.key_of(tenant, name))
    except Damaged:
        return None


def check_task_quota(limits: Limits, tasks: int) -> None:
    """Raises `Conflict` if this number of tasks exceeds the tenant's `max_tasks`."""
    if limits.max_tasks is not None and tasks > limits.max_tasks:
        raise Conflict(f"The tenant may have {limits.max_tasks} tasks (max_tasks), and this would be one more")


def _is_damaged(reader: Reader, tenant: str, name: str) -> bool:
    try:
        reader.get(StoredTask, StoredTask.key_of(tenant, name))
    except Damaged:
        return True
    return False


def _name_in(document: object) -> str | None:
    document = document.document if isinstance(document, Edit) else document
    name = document.get("name") if isinstance(document, dict) else None
    return name if isinstance(name, str) and re.fullmatch(NAME_PATTERN, name) else None


def _checked(engine: Engine, written: object, current: StoredTask | None, limits: Limits, now: datetime) -> Task:
    before = current.document if current else {}
    defaults, classes = limits.defaults, engine.settings.sla_classes
    if isinstance(written, Edit):
        defaults, classes = written.defaults_from(defaults), written.classes_from(classes)
        written = written.document
    if isinstance(written, dict):
        sent = {part: written[part] for part in ("params", "target") if part in written}
        written = written | restore(sent, redact_task(before), before)
    task = resolve_task(written, defaults, classes)
    if (size := len(task.model_dump_json().encode())) > MAX_TASK_BYTES:
        raise TooLarge("task", f"is {size} bytes as JSON; the limit is {MAX_TASK_BYTES}")
    target_checks.check_target(task.target)
    check_allowed(task.target, limits.allowed_targets)
    check_trigger_and_key(task)
    check_resources(task, limits)
    _check_runnable(engine, task)
    trigger = task.trigger
    if trigger:
        check_patterns(trigger)
    if trigger and trigger.timed:
        ended = schedule_of(trigger).next_after(first_instant(task, now)) is None
        # A task that has had its last slot may be applied again, as long as its trigger stays as it is.
        if ended and before.get("trigger") != document_of(task)["trigger"]:
            field = "at" if trigger.at else "end_at" if trigger.end_at else "exclude" if trigger.exclude else "cron"
            raise Invalid(f"trigger.{field}", "is in the past" if trigger.at else "leaves no slot from now on")
    return task


def first_instant(task: Task, now: datetime) -> datetime:
    """Returns the time from which a new schedule counts.

    This is now, except for an `at` trigger. That counts from `sla.start_within` earlier, because its time may have
    passed while the request was in transit.
    """
    return now - task.sla.start_within if task.trigger and task.trigger.at else now


def _check_runnable(engine: Engine, task: Task) -> None:
    target = task.target
    if isinstance(target, CommandTarget) and not engine.settings.allow_commands:
        raise Invalid("target.command", "runs only under onbeat serve --allow-commands, or on an agent")
    if isinstance(target, JobTarget):
        if target.job not in engine.catalog:
            raise Invalid("target.job", f"no plugin that is installed defines {target.job}")
        # A task with no trigger may leave some of its params to whoever triggers it.
        if task.trigger:
            engine.catalog[target.job].check_params(task.params)


def check_resources(task: Task, limits: Limits) -> None:
    """Raises `Invalid` if the task needs a pool that the tenant lacks, or more units than the pool has."""
    for name, units in task.resources.items():
        if name not in limits.pools:
            known = f"its pools are {', '.join(limits.pools)}" if limits.pools else "it has no pools"
            raise Invalid(f"resources.{name}", f"is not a pool of this tenant; {known}")
        if units > limits.pools[name]:
            raise Invalid(f"resources.{name}", f"asks for {units} units, and the pool has {limits.pools[name]}")


def secret_warnings(engine: Engine, tenant: str, task: Task) -> list[str]:
    """Returns the warnings about the secrets that the task's target names."""

    def is_secret(name: str) -> bool:
        return bool(re.fullmatch(SECRET_PATTERN, name)) and engine.secrets.get(tenant, name) is not None

    return list(target_checks.secret_warnings(task.target, is_secret))


def _warnings(
    engine: Engine,
    tenant: str,
    task: Task,
    current: StoredTask | None,
    now: datetime,
) -> list[str]:
    trigger = task.trigger
    warnings = schedule_of(trigger).notes(now) if trigger and trigger.timed else []
    warnings += [*secret_warnings(engine, tenant, task), *target_checks.template_warnings(task)]
    if trigger and trigger.timed and task.key is None and any(KEY_MARK in name for name in task.mutex):
        warnings.append(f"The task has no key, so its slots hold its mutex with nothing in place of {KEY_MARK}.")
    if task.retry.max_attempts > 1 and task.retry.backoff > task.retry.max_backoff:
        longest = format_duration(task.retry.max_backoff)
        warnings.append(f"retry.backoff is longer than retry.max_backoff, so no retry waits more than {longest}.")
    if current and (owner := current.document.get("managed_by")) and owner != task.managed_by:
        warnings.append(f"The task is managed by {owner}, which may change it back.")
    if current and _starts_dropping_events(current.document, task):
        warnings.append(
            "overlap is still skip, so an event that comes during a run is dropped. Use allow or queue to keep it."
        )
    if current and task.paused and not current.paused(now):
        warnings.append("paused is read only when a task is created. Pause the task to stop it.")
    return warnings


def _starts_dropping_events(before: dict[str, Any], task: Task) -> bool:
    old = before.get("trigger") or {}
    followed_events = "event" in old or ("after" in old and "cron" not in old)
    follows_events = bool(task.trigger and task.trigger.on_event)
    return follows_events and not followed_events and task.overlap == before.get("overlap") == "skip"
