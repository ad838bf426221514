"""Claims runs. A worker that receives a wake starts the run if it may, and otherwise records why it cannot.

A wake may arrive early, late, twice or after the run has changed state, so the stored rows decide everything.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.execution import demands
from onbeat.engine.runs import admission, agent_queues, gates, joins, lifecycle, pools, turns
from onbeat.engine.runs.unstarted import NO_KEY
from onbeat.model.access import token_hash
from onbeat.model.delay import Unstarted
from onbeat.model.errors import Invalid, OnbeatError
from onbeat.model.pool import Pool, Turn, Waiter, pool_name, split_pool_name, whole_name
from onbeat.model.record import Key
from onbeat.model.run import MAX_KEPT_ATTEMPTS, Attempt, Lease, Run
from onbeat.model.task import MAX_AWAITED_TIMEOUT, StoredTask, Task
from onbeat.model.tenant import FLAGS_KEY, TENANT_PARTITION, Flags, Limits, Tenant
from onbeat.ports.timers import Wake
from onbeat.rules.keys import with_key
from onbeat.rules.params import params_hash, params_of
from onbeat.rules.runs import misfire, queueing
from onbeat.rules.schedule.timetable import Timetable

# Accepting work that goes on elsewhere takes one short request.
HANDOVER_TIMEOUT = timedelta(minutes=1)
# An attempt whose agent has sent no heartbeat by then has not begun, and is taken back.
CONFIRM_WITHIN = timedelta(seconds=10)


class Claim(NamedTuple):
    """A run that this worker now owns, with the task and limits as they were at the claim."""

    run: Run
    task: Task
    limits: Limits
    callback_token: str | None
    # The window of its throttle, if it has one.
    per: timedelta | None = None


class TooEarly(NamedTuple):
    """The run cannot start before `due_at`."""

    due_at: datetime


class NoTime(NamedTuple):
    """The worker will be gone before the attempt's timeout, so another must take the run."""


class ForJobWorker(NamedTuple):
    """Overlap is settled, and the run waits for a worker that runs jobs."""


ClaimResult = Claim | TooEarly | NoTime | ForJobWorker | None


class Claimant(NamedTuple):
    """The worker that makes a claim, and the limits on what it can run."""

    name: str
    # The worker claims no attempt that could outlast this time.
    until: datetime | None = None
    runs_jobs: bool = True
    # An agent's queues. It runs nothing else, and no worker runs these.
    queues: tuple[str, ...] = ()


def claim_each(engine: Engine, wakes: Sequence[Wake], claimant: Claimant) -> list[ClaimResult | Exception]:
    """Tries to claim the run of each wake, and returns the results in the same order.

    A result is None if the run is gone, is already running, has to wait or has ended.
    """
    return transact_each(
        engine,
        wakes,
        lambda txn, wake: claim(txn, wake, claimant),
        prefetch=prefetch,
        order=rank_of if len(wakes) > 1 else None,
        wait=False,
        read_once=TENANT_PARTITION,
    )


def call_timeout(task: Task) -> timedelta:
    """Returns how long a worker waits for the target's reply."""
    if not task.target.hosted or task.agent_queue:
        return task.timeout
    return min(task.timeout, MAX_AWAITED_TIMEOUT if task.target.awaited else HANDOVER_TIMEOUT)


def claim(txn: Transaction, wake: Wake, claimant: Claimant) -> ClaimResult:
    """The step of `claim_each`."""
    run = txn.get(Run, Run.key_of(wake.tenant, wake.run_id))
    if run is None or run.final or run.state == "running" or run.awaits_parents:
        return None
    # The turn is read before the task, and every claim writes it. So does every edit, pause and delete, which
    # therefore either is seen here or fails this commit.
    pools.turn_of(txn, run.tenant, run.task)
    stored = txn.get(StoredTask, task_key := StoredTask.key_of(run.tenant, run.task))
    tenant = txn.get(Tenant, Tenant.key_of(run.tenant))
    if stored is None or tenant is None or tenant.deleted_at or outlived_its_task(run, stored):
        withdraw(txn, run)
        # If the task is made again meanwhile, its planner finds this row in place and relies on it.
        txn.check(task_key)
        return None
    if (due_at := run.next_attempt_at or run.fire_at) > txn.now:
        return TooEarly(due_at)
    if admission.expire(txn, run):
        return None
    if run.state == "scheduled" and run.slot and stored.pause and stored.pause.covers(run.fire_at):
        # This is checked before the document is parsed, since the task may be paused because it is broken.
        txn.delete(run.key)
        return None
    hands_over = stored.spec.is_job and not claimant.runs_jobs
    if (
        claimant.until
        and not (hands_over or stored.spec.agent_queue)
        and txn.now + call_timeout(stored.spec) > claimant.until
    ):
        return NoTime()
    if (parent := lifecycle.parent_of(txn, run)) and (plan := parent.open_fan_out):
        if parent.cancel_reason:
            lifecycle.cancel(txn, run, f"its parent, run {parent.id}, was cancelled")
            return None
        # Launches are already spaced out. This check keeps to the rate for retries, and for a backlog after an outage.
        if plan.next_start_at and plan.next_start_at > txn.now:
            return TooEarly(plan.next_start_at)

    if run.state == "scheduled":
        run = _come_due(txn, run, stored)
        if run is None or not run.has_turn:
            return None
    task = stored.spec
    if gate := _closed_gate(txn, run, stored):
        admission.wait_for(txn, lifecycle.excused(run) if split_pool_name(gate).kind == "pause" else run, task, (gate,))
        return None
    if admission.give_up_waiting(txn, run):
        return None
    if not run.has_turn and not (run := admission.take_turn(txn, run, task)).has_turn:
        return None
    if (needed := demands.if_free(txn, run, task, tenant.limits, claimant.name)) is None:
        return None
    if task.agent_queue and task.agent_queue not in claimant.queues:
        needs = {whole_name(name): units for name, units in needed.units.items()}
        agent_queues.await_agent(
            txn, run, task, task.agent_queue, needs | ({needed.throttle: 1} if needed.throttle else {})
        )
        return None
    if claimant.queues and not task.agent_queue:
        # The task has been given another target since the run began to wait.
        _await_job_worker(txn, run)
        txn.wake(lifecycle.wake_for(run, txn.now, "request"))
        return None
    if hands_over:
        _await_job_worker(txn, run)
        return ForJobWorker()
    limits = tenant.limits.but(allowed_targets=(f"job:{run.task}",)) if stored.definition else tenant.limits
    return _start(txn, run, task, limits, needed, wake, claimant.name)


def _await_job_worker(txn: Transaction, run: Run) -> None:
    """Saves the run as waiting for a job worker. It keeps its turn, and its places in pools' queues until it starts."""
    if run.wait and (run.wait.blocker.kind in ("turn", "agent") or run.wait.blocker.is_gate):
        # Its wait for a worker counts from now, not from before the pause.
        due_at = txn.now if run.wait.blocker.kind in ("pause", "maintenance") else run.next_attempt_at
        run = pools.requeue(txn, run, None).but(next_attempt_at=due_at)
    elif run.state != "scheduled" and (stored := txn.get(Run, run.key)) and stored.has_turn:
        return
    lifecycle.save(txn, run.but(state="waiting", reason="waiting for a worker"))


def outlived_its_task(run: Run, stored: StoredTask) -> bool:
    """Whether it is a delayed run of an earlier task of this name, which was deleted."""
    return (delay := run.pending_delay) is not None and delay.made_at < stored.created_at


def withdraw(txn: Transaction, run: Run) -> None:
    """Cancels a run whose task is gone, or deletes it if it was only planned. The run must not be running."""
    if run.state == "scheduled" and run.slot:
        txn.delete(run.key)
    else:
        lifecycle.cancel(txn, run, "the task was deleted")


def _come_due(txn: Transaction, run: Run, stored: StoredTask) -> Run | None:
    task = stored.spec
    if run.params_hash is None:
        run = run.but(params_hash=params_hash(params_of(run, task)))
    if delay := run.delay:
        # A pause or an outage drops no delayed run, even if it makes several of one key come due together.
        held_up = stored.paused(txn.now) or misfire.is_late(task, run.fire_at, txn.now)
        run = run if run.step_of else lifecycle.with_deadlines(txn, run, task)
        return admission.admit(txn, run.but(delay=delay.but(armed=True)), stored, catching_up=held_up)
    if run.slot is None:
        return admission.admit(txn, run, stored)
    timetable = Timetable(stored)
    if not timetable.stands(run.slot, run.fire_at):
        txn.delete(run.key)
        return None
    # The task may have been edited since the run was planned.
    run = lifecycle.with_deadlines(txn, run, task)
    late = misfire.is_late(task, run.fire_at, txn.now)
    following = timetable.after(run.slot or run.fire_at) if late else None
    if misfire.is_missed(task, run.fire_at, following and following.fire_at, txn.now):
        return lifecycle.close(txn, run, "missed", misfire.missed_reason(task))
    try:
        run = with_key(run, task)
    except Invalid as error:
        return lifecycle.close(txn, run, "skipped", f"it has no usable key: {error}")
    ready = joins.come_due(txn, run, stored) if task.joins else run
    return ready and admission.admit(txn, ready, stored, catching_up=late)


def _closed_gate(txn: Transaction, run: Run, stored: StoredTask) -> str | None:
    if stored.paused(txn.now) and not run.forced:
        return pool_name("pause", run.task)
    return closed_flag(txn, run) or gates.maintenance_gate(txn, run, stored.spec)


def closed_flag(txn: Transaction, run: Run) -> str | None:
    """Returns the name of the gate of a platform flag that holds this run, or None if no flag does."""
    if not run.internal and (flags := txn.get(Flags, FLAGS_KEY)):
        for flag in flags.off:
            if flag == "dispatch" or (flag == "retries" and run.attempt):
                return pool_name("flag", flag)
    return None


def _start(
    txn: Transaction, run: Run, task: Task, limits: Limits, needed: demands.Demands, wake: Wake, owner: str
) -> Claim:
    queues = [name for name in run.wait.pools if split_pool_name(name).kind != "agent"] if run.wait else None
    waited_for, for_agent = queues[-1] if queues else None, task.agent_queue is not None
    run = pools.requeue(txn, run, None)
    fence = demands.take(txn, run, needed)
    if run.shard and (parent := lifecycle.parent_of(txn, run)) and (plan := parent.open_fan_out) and plan.per_second:
        lifecycle.save(txn, parent.but(fan_out=plan.but(next_start_at=txn.now + plan.time_for(run.shard.items))))

    token = secrets.token_urlsafe(32) if for_agent or task.target.completion == "callback" else None
    attempt = Attempt(
        generation=run.generation,
        number=run.attempt + 1,
        started_at=txn.now,
        fence=fence,
        owner=owner,
        woken_by=wake.cause,
        waited_for=waited_for,
        token_hash=token and token_hash(token),
    )
    lease = Lease(
        length=task.lease,
        expires_at=txn.now + (CONFIRM_WITHIN if for_agent else task.lease),
        agent=for_agent,
        timeout_at=txn.now + task.timeout,
        pools=needed.held,
    )
    started = run.but(
        state="running",
        reason=None,
        started_at=run.started_at or txn.now,
        attempt=attempt.number,
        attempts=(*run.attempts, attempt)[-MAX_KEPT_ATTEMPTS:],
        next_attempt_at=None,
        params_hash=params_hash(params_of(run, task)),
        lease=lease,
        job=task.is_job,
        fan_out=None,
        progress=None,
    )
    topics = () if task.labels or run.internal else (lifecycle.UNLABELLED,)
    return Claim(lifecycle.save(txn, started, *topics), task, limits, token, needed.per)


def prefetch(reader: Reader, wakes: list[Wake]) -> None:
    """Reads ahead for `claim`."""
    tenants = {wake.tenant for wake in wakes}
    keys = [Run.key_of(wake.tenant, wake.run_id) for wake in wakes]
    reader.fetch([FLAGS_KEY, *map(Tenant.key_of, tenants), *keys])
    runs = [run for run in reader.many(Run, keys) if not run.final and run.state != "running"]
    reader.fetch(turn_keys := [Turn.key_for(run.tenant, run.task) for run in runs])
    keys = [StoredTask.key_of(run.tenant, run.task) for run in runs]
    keys += [Waiter.key_of(run.tenant, name, run.wait.rank) for run in runs if run.wait for name in run.wait.pools]
    keys += [Pool.key_of(run.tenant, run.turn) for run in runs if run.turn_key]
    keys += [Unstarted.key_of(run.tenant, run.task, run.turn_key or NO_KEY) for run in runs if run.unstarted]
    keys += filter(None, map(turns.lone_holder, reader.many(Turn, turn_keys)))
    for tenant in reader.many(Tenant, map(Tenant.key_of, {run.tenant for run in runs})):
        keys += [Pool.key_of(tenant.name, name) for name in queueing.quota_demands(tenant.limits)]
    reader.fetch(keys)
    reader.fetch(_locks(reader, runs))


def _locks(reader: Reader, runs: list[Run]) -> Iterator[Key]:
    for run in runs:
        # A task that cannot be parsed fails its own step.
        with suppress(OnbeatError):
            if stored := reader.get(StoredTask, StoredTask.key_of(run.tenant, run.task)):
                yield from demands.keys_read(run, stored.spec)


def rank_of(reader: Reader, wake: Wake) -> str:
    """Returns the run's rank, so that runs that come due together claim in the order in which they would wait."""
    try:
        run = reader.get(Run, Run.key_of(wake.tenant, wake.run_id))
        stored = run and reader.get(StoredTask, StoredTask.key_of(run.tenant, run.task))
        return admission.rank_of(run, stored.spec) if run and stored else ""
    except Exception:
        # The step meets the same error, and reports it for this run alone.
        return ""
