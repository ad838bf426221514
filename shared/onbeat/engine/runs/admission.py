"""What happens when a run comes due: its task's overlap policy lets it in, queues it or skips it."""

import itertools
import math
from datetime import datetime, timedelta
from typing import cast

from onbeat.engine.core.task_stats import stats_of
from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import gates, lifecycle, pools, turns, unstarted
from onbeat.model.policy import Policy
from onbeat.model.pool import Pool, Turn, Waiter, split_pool_name
from onbeat.model.run import Run, Wait
from onbeat.model.task import StoredTask, Task
from onbeat.model.time import format_duration
from onbeat.ports.timers import Wake
from onbeat.rules.runs.overlap import Action, is_hung, settle_overlap
from onbeat.rules.runs.queueing import rank, ranked_at
from onbeat.rules.schedule.timetable import Timetable

# How many runs in progress a new run examines or replaces. This keeps the commit within its limit.
MAX_RIVALS = 3
# This many slots may be skipped for one run, however long it lasts, since `overlap: skip` asks for that.
SKIPS_BEFORE_BREACH = 2


def rank_of(run: Run, task: Task) -> str:
    """Returns the key that orders the run in queues, as if no other run of its key were waiting."""
    return run.wait.rank if run.wait else rank(task.priority, run.fire_at, run.id)


def fair_rank(txn: Transaction, run: Run, task: Task) -> str:
    """Returns the key that orders the run in queues. A waiting run keeps the rank that it already has."""
    return run.wait.rank if run.wait else rank(task.priority, _ranked_at(txn, run, task), run.id)


def _ranked_at(txn: Transaction, run: Run, task: Task) -> datetime:
    if not run.turn_key or not _joins_backlog(run, task):
        return run.fire_at
    turn = cast(Turn, pools.load(txn, run.tenant, run.turn))
    return ranked_at(run.fire_at, turn.backlog, turn.ranked_to)


def _joins_backlog(run: Run, task: Task) -> bool:
    """Whether it would wait behind the other runs of its key. One that has begun, or that they wait for, is ahead."""
    return not (run.attempt or run.refusals or run.shard or (run.has_turn and task.turns))


def admit(txn: Transaction, run: Run, stored: StoredTask, *, catching_up: bool = False, new: bool = False) -> Run:
    """Applies the task's overlap policy to a due run, and returns the updated run.

    If the run gets its turn, the caller must save it. Otherwise it is queued or final, and already saved.
    """
    task = stored.spec
    run = run.but(job=True) if task.is_job else run
    if run.shard:
        return take_turn(txn, run, task)
    if task.trigger and task.trigger.cancel_on is not None and not run.unstarted:
        run = unstarted.add(txn, run)
    turns.tidied(txn, run.tenant, run.turn)
    # A run that is catching up queues whoever is ahead of it.
    rivals = [] if catching_up else _rivals(txn, run, task)
    turn = pools.load(txn, run.tenant, run.turn)
    if task.misfire == "all" and run.triggered_by == "schedule":
        # If the earlier run was picked up after this one came due, they overlap only because the scheduler was behind.
        catching_up |= any(_taken_up_at(rival) >= run.fire_at for rival in rivals)
    action: Action = settle_overlap(
        task.overlap,
        busy=not _turn_is_free(txn, run, task, turn),
        catching_up=catching_up,
        outdated=any(rival.fire_at > run.fire_at for rival in rivals),
    )
    if action == "skip":
        return _skip(txn, run, stored, rivals[0] if rivals else None, new=new)
    if action == "replace":
        for replaced in rivals:
            lifecycle.cancel(
                txn, txn.get(Run, replaced.key) or replaced, f"replaced by run {run.id} (overlap: replace)"
            )
    return take_turn(txn, run, task, new=new)


def _skip(txn: Transaction, run: Run, stored: StoredTask, rival: Run | None, *, new: bool) -> Run:
    """Skips a run for its rival. A slot that a hung run keeps from running breaches its start deadline."""
    how, topics = "was in progress", list[str]()
    if rival and rival.wait and rival.wait.blocker.kind == "maintenance":
        how = "was held by maintenance"
    elif rival and _is_behind_hung_run(txn, run, stored, rival):
        lasted = timedelta(seconds=(txn.now - rival.fire_at).total_seconds() // 1)
        how = f"was in progress, and had been for {format_duration(lasted)}"
        run, topics = run.but(breaches=(*run.breaches, "start")), [lifecycle.BREACHED + "start"]
    reason = f"{f'run {rival.id}' if rival else 'an earlier run'} {how} (overlap: {stored.spec.overlap})"
    return lifecycle.close(txn, run, "skipped", reason, *topics, new=new)


def _is_behind_hung_run(txn: Transaction, run: Run, stored: StoredTask, rival: Run) -> bool:
    schedule = Timetable(stored).schedule if run.slot and run.start_by and not run.breaches else None
    if not (run.slot and schedule and is_hung(stored.spec, rival, (), txn.now)):
        return False
    skipped = itertools.islice(schedule.between(rival.fire_at, run.slot), SKIPS_BEFORE_BREACH + 1)
    if len(list(skipped)) <= SKIPS_BEFORE_BREACH:
        return False
    return is_hung(stored.spec, rival, stats_of(txn.stored, run.tenant, run.task).durations, txn.now)


def take_turn(txn: Transaction, run: Run, task: Task, *, new: bool = False) -> Run:
    """Gives an admitted run its task's turn, or makes it wait.

    As with `admit`, the caller saves a run that gets the turn.
    """
    if run.shard:
        # Its parent bounds how many run at once.
        return run.but(has_turn=True)
    if gate := gates.gate_before_turn(txn, run, task):
        return wait_for(txn, run, task, (gate,), new=new)
    turn = turns.tidied(txn, run.tenant, run.turn)
    if not _turn_is_free(txn, run, task, turn):
        turns.ask_for_release(txn, turn)
        return wait_for(txn, run, task, (turn.name,), new=new)
    if task.turns:
        pools.take(txn, turn, run.id, 1)
    return run.but(has_turn=True)


def submit(txn: Transaction, run: Run, stored: StoredTask, wake: Wake, *, catching_up: bool, new: bool = True) -> Run:
    """Stores a run that is due as soon as it is created, and applies the overlap policy in the same commit."""
    run = admit(txn, run.but(state="waiting"), stored, catching_up=catching_up, new=new)
    if not run.has_turn:
        return run
    txn.wake(wake._replace(key=run.turn_key))
    awaited = f"an agent of the queue {queue}" if (queue := stored.spec.agent_queue) else "a worker"
    return lifecycle.save(txn, run.but(reason=f"waiting for {awaited}"), new=new)


def wait_for(
    txn: Transaction,
    run: Run,
    task: Task,
    names: tuple[str, ...],
    units: dict[str, int] | None = None,
    *,
    new: bool = False,
) -> Run:
    """Puts the run in the queues of these pools, and saves it.

    The last pool is the one that blocks it now. With a `max_wait` of zero, or beyond `max_queued`, the run is skipped
    instead, unless a gate blocks it or it is delayed.
    """
    if not split_pool_name(names[-1]).is_gate and (gate := gates.maintenance_gate(txn, run, task)):
        # In any other queue, the window's length would count towards max_wait.
        names = (gate,)
    blocker = pools.load(txn, run.tenant, names[-1])
    held, delay = split_pool_name(blocker.name).is_gate, run.pending_delay
    # No run reaches an agent without a wait, so a limit of zero cannot be meant for that one.
    for_agent = blocker.kind == "agent"
    if not (held or delay or for_agent) and task.max_wait == timedelta(0):
        reason = pools.describe_wait(txn, blocker, "would have waited")
        return lifecycle.close(txn, _dropped(run, blocker.name), "skipped", f"{reason} (max_wait: 0s)", new=new)
    if run.wait and run.wait.pools == names:
        return pools.requeue(txn, run, run.wait, units)
    unbounded = held and blocker.kind != "maintenance"
    if not unbounded and not run.wait and (task.max_queued or not for_agent) and _queue_is_full(txn, run, task):
        whose = "the task" if run.key_value is None or not run.turn_key else "its key"
        reason = f"{task.max_queued} runs of {whose} were waiting already (max_queued)"
        return lifecycle.close(txn, run.but(dropped_for=run.turn), "skipped", reason, new=new)
    going_on = run.wait if run.wait and run.wait.until else None
    since = going_on.since if going_on else txn.now
    until = delay.until if delay else None if held else since + (task.max_wait or Policy().max_wait)
    counted = run.wait.counted if run.wait else bool(run.turn_key) or task.max_queued is not None
    wait = Wait(since=since, until=until, rank=fair_rank(txn, run, task), pools=names, counted=counted)
    if run.turn_key and not run.wait:
        turn, at = cast(Turn, pools.load(txn, run.tenant, run.turn)), _ranked_at(txn, run, task)
        txn.put(turn.but(ranked_to=max(at, turn.ranked_to or at)))
    run = pools.requeue(txn, run, wait, units)
    state = "retrying" if held and run.state == "retrying" else "waiting"
    reason = pools.describe_wait(txn, pools.load(txn, run.tenant, blocker.name))
    return lifecycle.save(txn, run.but(state=state, reason=reason), new=new)


def _queue_is_full(txn: Transaction, run: Run, task: Task) -> bool:
    asked_for = run.delay or run.generation > 1 or run.step_of or run.triggered_by == "backfill"
    if task.max_queued is None or asked_for or not _joins_backlog(run, task):
        return False
    return pools.load(txn, run.tenant, run.turn).queued >= task.max_queued


def expire(txn: Transaction, run: Run) -> bool:
    """Records a delayed run as missed if it has not started within `expires_after`. Returns whether it did so."""
    if not (delay := run.pending_delay) or delay.until is None or txn.now < delay.until:
        return False
    reason = f"it had not started {format_duration(delay.until - run.fire_at)} after it was due (expires_after)"
    lifecycle.close(txn, run, "missed", reason)
    return True


def give_up_waiting(txn: Transaction, run: Run) -> bool:
    """Records the run as missed if it has waited for `max_wait`. Returns whether it did so."""
    if run.pending_delay:
        return expire(txn, run)
    if not run.wait or not run.wait.until or txn.now < run.wait.until:
        return False
    reason = pools.describe_wait(txn, pools.load(txn, run.tenant, run.wait.pools[-1]))
    limit = format_duration(run.wait.until - run.wait.since)
    lifecycle.close(txn, _dropped(run, run.wait.pools[-1]), "missed", f"gave up after {limit} of {reason} (max_wait)")
    return True


def _dropped(run: Run, pool: str) -> Run:
    """Notes the lock that the run could not get, for the contention rate."""
    return run.but(dropped_for=pool) if split_pool_name(pool).is_lock else run


def _taken_up_at(run: Run) -> datetime:
    """Returns when the run started or began to wait.

    Waiting counts, or slots would pile up behind a run that never starts.
    """
    return run.started_at or (run.wait.since if run.wait else run.changed_at) or run.fire_at


def _turn_is_free(txn: Transaction, run: Run, task: Task, turn: Pool) -> bool:
    # Under skip and replace a new run never passes a queue of caught-up runs, whatever its rank.
    if turn.waiting and run.wait is None and task.overlap in ("skip", "replace"):
        return False
    return pools.has_room(txn, turn, task.turns or math.inf, 1, fair_rank(txn, run, task))


def _rivals(txn: Transaction, run: Run, task: Task) -> list[Run]:
    """Returns the runs in progress that this run would be skipped for, or would replace."""
    if task.overlap not in ("skip", "replace"):
        return []
    turn = pools.load(txn, run.tenant, run.turn)
    rivals = []
    for holder_id in list(turn.holders)[:MAX_RIVALS]:
        holder = txn.get(Run, key := Run.key_of(run.tenant, holder_id))
        if holder and holder.has_turn:
            rivals.append(holder)
        else:
            # The holder is an orphan. Nothing queues behind it, so reconciliation would not find it.
            turns.release_orphan(txn, turn, key)
    if turn.waiting:
        waiters = txn.query(Waiter, turn.key.partition, pools.QUEUE, limit=MAX_RIVALS)
        queued = (txn.get(Run, Run.key_of(run.tenant, waiter.run_id)) for waiter in waiters)
        rivals += [rival for rival in queued if rival and not rival.final and rival.triggered_by != "backfill"]
    return rivals[:MAX_RIVALS]
