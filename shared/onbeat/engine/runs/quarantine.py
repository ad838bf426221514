"""A task whose schedule or document raises is paused with an alert, so that it harms no other."""

import logging
from contextlib import suppress

from onbeat.engine.core import alerts, audit, task_history
from onbeat.engine.core.context import Engine
from onbeat.engine.core.log import log
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.runs import lifecycle, pools
from onbeat.model.access import Actor
from onbeat.model.errors import TRANSIENT, Damaged, OnbeatError, described
from onbeat.model.json import clip
from onbeat.model.run import Run
from onbeat.model.task import Cursor, Pause, StoredTask

SYSTEM = "onbeat"


def quarantine_task(engine: Engine, tenant: str, name: str, error: Exception) -> None:
    """Pauses the task and fires an alert, unless the error is transient.

    A record of a newer format counts as transient, because an old function meets such records during a deploy.
    """
    if isinstance(error, TRANSIENT):
        log("task.postponed", logging.WARNING, tenant=tenant, task=name, error=str(error))
        return
    log("task.broken", logging.ERROR, exception=error, tenant=tenant, task=name)

    def pause(txn: Transaction) -> None:
        if not _is_mended(txn, tenant, name, error):
            _pause(txn, tenant, name, _told(error))

    try:
        transact(engine, pause)
    except OnbeatError as failure:
        log("quarantine.failed", logging.ERROR, exception=failure, tenant=tenant, task=name)


def quarantine_run(engine: Engine, tenant: str, run_id: str, error: Exception) -> None:
    """Fails a run that could not be claimed, which puts it on the dead-letter list, and pauses its task."""

    def fail(txn: Transaction) -> None:
        run = txn.get(Run, Run.key_of(tenant, run_id))
        if run and not run.final and run.state != "running" and not _is_mended(txn, tenant, run.task, error):
            lifecycle.close(txn, run.but(error=_told(error)), "failed", "its task is broken")
            _pause(txn, tenant, run.task, _told(error))

    log("run.broken", logging.ERROR, exception=error, tenant=tenant, run_id=run_id)
    try:
        transact(engine, fail)
    except OnbeatError as failure:
        log("quarantine.failed", logging.ERROR, exception=failure, tenant=tenant, run_id=run_id)


def _is_mended(txn: Transaction, tenant: str, name: str, error: Exception) -> bool:
    """Whether the fault was in the task's own record, and the task has since been applied again or deleted."""
    if not (isinstance(error, Damaged) and error.kind is StoredTask):
        return False
    key = StoredTask.key_of(tenant, name)
    with suppress(Damaged):
        stored = txn.get(StoredTask, key)
        return stored is None or bool(stored.spec)
    txn.check(key)
    return False


def _told(error: Exception) -> str:
    return clip(described(error), 400)


def _pause(txn: Transaction, tenant: str, name: str, cause: str) -> None:
    txn.overwrite(Cursor(tenant=tenant, task=name))
    with suppress(Damaged):
        stored = txn.get(StoredTask, StoredTask.key_of(tenant, name))
        if stored and not (stored.pause and stored.pause.until is None):
            task_history.keep_pause(txn, stored)
            txn.put(stored.but(pause=Pause(by=SYSTEM, reason=cause, since=txn.now)))
            pools.save(txn, pools.turn_of(txn, tenant, name))
            audit.record(txn, Actor(SYSTEM, "platform", tenant), "task.pause", name, reason=cause)
    alerts.fire(txn, tenant, "broken_task", name, f"Task {name} is paused because it cannot be scheduled: {cause}")
