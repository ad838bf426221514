"""Joins: a run that waits until each of its task's parents has succeeded for the same instant, period or key.

Every arrival writes the join's row, in the commit that changes the run. So however the parents race, repeat or crash,
the run starts once.
"""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.runs import admission, lifecycle
from onbeat.model.errors import Damaged, Invalid
from onbeat.model.listing import first_few
from onbeat.model.pipeline import Joining, JoinState, ParentRun
from onbeat.model.record import Key, digest, stamp
from onbeat.model.run import Run, run_id
from onbeat.model.task import StoredTask, Task
from onbeat.model.time import format_duration, format_instant
from onbeat.model.trace import Trace
from onbeat.model.trigger import Join
from onbeat.ports.blobs import input_lifetime
from onbeat.ports.timers import Wake
from onbeat.rules.keys import keyed, with_key
from onbeat.rules.params import params_hash
from onbeat.rules.schedule.periods import period_of
from onbeat.rules.schedule.timetable import MOMENT, Timetable

# A reason names this many parents, and counts the rest.
MAX_NAMED = 8


class ParentEnd(NamedTuple):
    """The end of a parent's run, as its event tells it."""

    task: str
    run: ParentRun
    key: str | None
    # Whether the run was a slot's, so that the other parents' schedules say whether they will run too.
    on_schedule: bool
    step_of: str | None
    # The stored event's id and chain.
    event: str
    chain: tuple[str, ...]
    trace: Trace | None


def group_of(task: Task, as_of: datetime, key: str | None = None) -> str:
    """Returns the name that the parents' runs share when they belong together."""
    per = _join(task).per or "slot"
    if per == "key":
        return f"key#{digest(repr(key))}"
    return f"{per}#{stamp(period_of(as_of, per, task.zone_name)[0])}"


def arrive(txn: Transaction, stored: StoredTask, end: ParentEnd) -> str | None:
    """Records a parent's end, and creates, starts or reopens the run that joins it. Returns that run's id, if any."""
    task = stored.spec
    state = _load(txn, stored, group_of(task, end.run.as_of, end.key))
    run = _run_of(txn, state)
    before, succeeded = state.success_of(end.task), end.run.state == "succeeded"
    if _join(task).per == "key" and run and not run.awaits_parents and not (before and before.run_id == end.run.run_id):
        # The key's earlier runs have been joined, so this one is the first of the next join.
        state, run, before = JoinState(tenant=state.tenant, task=state.task, group=state.group), None, None
    if not _is_news(state, end, _join(task)):
        return state.run_id
    state = state.but(parents=state.parents | {end.task: end.run})
    if succeeded:
        state = state.but(event=end.event, trace=end.trace, chain=max(state.chain, end.chain, key=len))
    again = succeeded and (before is not None or _predates(run, state))
    if run is None and succeeded and not (task.trigger and task.trigger.timed):
        run = _wait(txn, _new_run(txn, stored, state, end), task, state.group)
    elif run and run.final and succeeded and (again or (lacked_a_parent(run) and not _missing(task, state))):
        run = _wait(txn, lifecycle.reopened(run, txn.now), task, state.group)
    if run and run.awaits_parents:
        run = _decide(txn, run.but(step_of=end.step_of) if succeeded else run, stored, state, end)
    elif run and run.join and again and not run.final:
        # One that has not started takes the new result with it.
        lifecycle.save(txn, run.but(join=run.join.but(outdated=True)) if run.attempt else _informed(run, task, state))
    _save(txn, task, state.but(run_id=run.id if run else None))
    return run.id if run else None


def come_due(txn: Transaction, run: Run, stored: StoredTask) -> Run | None:
    """For a slot of a task with parents. Returns the run if they have succeeded, or saves it and returns None."""
    task = stored.spec
    state = _load(txn, stored, group_of(task, run.as_of))
    earlier = _run_of(txn, state)
    if earlier and earlier.id != run.id and earlier.awaits_parents:
        lifecycle.close(txn, run, "skipped", f"run {earlier.id} was waiting for the same parents")
        return None
    _save(txn, task, state.but(run_id=run.id))
    if not _missing(task, state):
        return _informed(run.but(join=Joining(group=state.group)), task, state)
    _decide(txn, _wait(txn, run, task, state.group), stored, state, None)
    return None


def submit(txn: Transaction, run: Run, stored: StoredTask, *, new: bool) -> Run:
    """Stores a run that is due now because it was retried or backfilled. It first waits for any parents it lacks."""
    task, wake = stored.spec, Wake(run.tenant, run.id, txn.now, "request")
    if task.joins and (run.slot or run.join) and not (run.join and run.join.timed_out):
        state = _load(txn, stored, run.join.group if run.join else group_of(task, run.as_of))
        # A key's row goes on to its next join, and a row expires. The run then keeps the parents that it had.
        if run.slot or state.run_id == run.id:
            if (other := _run_of(txn, state)) and other.id != run.id and other.awaits_parents:
                return lifecycle.close(txn, run, "skipped", f"run {other.id} was waiting for the same parents", new=new)
            _save(txn, task, state.but(run_id=run.id))
            return _decide(txn, _wait(txn, run, task, state.group), stored, state, None, asked=True)
    return admission.submit(txn, run, stored, wake, catching_up=True, new=new)


def reconsider(txn: Transaction, run: Run, stored: StoredTask) -> Run:
    """Decides again for a run that waits for its parents: its time is up, or its task or a parent has changed."""
    assert run.join is not None
    if not stored.spec.joins:
        return lifecycle.close(txn, run, "skipped", "its task no longer joins its parents")
    state = _load(txn, stored, run.join.group)
    txn.check(state.key)
    return _decide(txn, run, stored, state, None)


def run_again(engine: Engine, key: Key) -> None:
    """Reopens a run that has ended, if one of its parents succeeded again while it ran."""

    def step(txn: Transaction) -> None:
        run = txn.get(Run, key)
        if run is None or not run.final or not (run.join and run.join.outdated):
            return
        stored = txn.get(StoredTask, StoredTask.key_of(run.tenant, run.task))
        if stored is None or run.state == "cancelled":
            lifecycle.save(txn, run.but(join=run.join.but(outdated=False)))
        else:
            submit(txn, lifecycle.reopened(run, txn.now), stored, new=False)

    transact(engine, step)


def start_over(txn: Transaction, stored: StoredTask, as_of: datetime, since: datetime) -> None:
    """Makes the join for this instant wait for all its parents again, since they are all about to run again."""
    state = _load(txn, stored, group_of(stored.spec, as_of))
    if any(end.at < since for end in state.parents.values()):
        kept = {name: end for name, end in state.parents.items() if end.at >= since}
        _save(txn, stored.spec, state := state.but(parents=kept, since=since))
        if (run := _run_of(txn, state)) and run.awaits_parents:
            _decide(txn, run, stored, state, None)


def lacked_a_parent(run: Run) -> bool:
    """Whether it was skipped for want of a parent. It is reopened if they all succeed after all."""
    return run.state == "skipped" and run.join is not None and run.upstream is None


def _join(task: Task) -> Join:
    assert task.joins is not None
    return task.joins


def _load(txn: Transaction, stored: StoredTask, group: str) -> JoinState:
    found = txn.get(JoinState, JoinState.key_of(stored.tenant, stored.name, group))
    return found or JoinState(tenant=stored.tenant, task=stored.name, group=group)


def _save(txn: Transaction, task: Task, state: JoinState) -> None:
    txn.put(state.but(expires_at=txn.now + _join(task).within + input_lifetime(txn.engine.settings.retention)))


def _run_of(txn: Transaction, state: JoinState) -> Run | None:
    if state.run_id is None:
        return None
    # Whatever is decided rests on the run's state, even if the run is not written.
    txn.check(key := Run.key_of(state.tenant, state.run_id))
    return txn.get(Run, key)


def _is_news(state: JoinState, end: ParentEnd, join: Join) -> bool:
    known, succeeded = state.parents.get(end.task), end.run.state == "succeeded"
    if state.since and end.run.at < state.since:
        return False
    if known is None or (succeeded and known.state != "succeeded"):
        return True
    if known.state == "succeeded" and not (succeeded and (known.as_of == end.run.as_of or join.per == "key")):
        # A success stands, and of a parent's several runs in one period, the first counts.
        return False
    if known.run_id == end.run.run_id:
        return end.run.generation > known.generation
    return end.run.position > known.position


def _predates(run: Run | None, state: JoinState) -> bool:
    """Whether the run had stopped waiting before the pipeline was triggered again."""
    return bool(run and state.since and not run.awaits_parents and run.fire_at < state.since)


def _new_run(txn: Transaction, stored: StoredTask, state: JoinState, end: ParentEnd) -> Run:
    identity = run_id(stored.tenant, stored.name, txn.now, f"{state.group} {end.event}")
    run = Run(id=identity, tenant=stored.tenant, task=stored.name, triggered_by="event", fire_at=txn.now)
    run = run.but(params_hash=params_hash(stored.spec.params), key_value=end.key)
    if _join(stored.spec).per == "key":
        return keyed(run, end.key)
    with suppress(Invalid):
        return with_key(run, stored.spec)
    return run


def _wait(txn: Transaction, run: Run, task: Task, group: str) -> Run:
    """Returns the run as one that waits for its parents. Its start deadline counts from the last one's success."""
    joining = Joining(group=group, until=txn.now + _join(task).within)
    return run.but(state="waiting", join=joining, upstream=None, start_by=None, finish_by=None)


def _missing(task: Task, state: JoinState) -> list[str]:
    return [parent for parent in task.parents if not state.success_of(parent)]


def _informed(run: Run, task: Task, state: JoinState, *, released: bool = True) -> Run:
    """Returns the run with what it takes from the parents that have succeeded."""
    ends = {parent: end for parent in task.parents if (end := state.success_of(parent))}
    if ends and not run.slot:
        run = lifecycle.working_for(run, min(end.as_of for end in ends.values()))
    upstream = {parent: end.run_id for parent, end in ends.items()}
    return run.but(upstream=upstream if released else None, chain=state.chain, event=state.event, trace=state.trace)


def _decide(
    txn: Transaction, run: Run, stored: StoredTask, state: JoinState, end: ParentEnd | None, *, asked: bool = False
) -> Run:
    """Starts, ends or goes on holding a run that waits for its parents, and saves it."""
    task, join, missing = stored.spec, _join(stored.spec), _missing(stored.spec, state)
    assert run.join is not None
    assert run.join.until is not None
    until, joining = run.join.until, run.join
    run = _informed(run, task, state, released=False)
    unhurried = asked or run.generation > 1 or run.step_of is not None or run.triggered_by == "backfill"
    if not unhurried:
        run = lifecycle.with_time_of_day(txn, run, task)
    if missing and txn.now < until:
        if join.on_timeout == "miss" and (cause := _hopeless(txn, run, stored, state, end)):
            return lifecycle.close(txn, run, "skipped", f"its parents can never all succeed: {cause}")
        return lifecycle.save(txn, run.but(reason=f"waiting for {_described(state, missing)}"))
    if missing and join.on_timeout == "miss":
        reason = f"gave up after {format_duration(join.within)} of waiting for {_described(state, missing)}"
        return lifecycle.close(txn, run, "missed", f"{reason} (join.within)")
    run = _informed(run, task, state).but(join=joining.but(until=None, timed_out=bool(missing)), fire_at=txn.now)
    if stored.paused(txn.now) and not asked:
        return lifecycle.close(txn, run, "skipped", "the task was paused when its last parent succeeded")
    if not unhurried:
        run = lifecycle.with_deadlines(txn, run, task)
    wake = Wake(run.tenant, run.id, txn.now, "event")
    return admission.submit(txn, run, stored, wake, catching_up=unhurried, new=False)


def _hopeless(txn: Transaction, run: Run, stored: StoredTask, state: JoinState, end: ParentEnd | None) -> str | None:
    """Returns why one of the missing parents will never succeed for this join, if that is certain."""
    task, per = stored.spec, _join(stored.spec).per or "slot"
    missing = _missing(task, state)
    txn.fetch(StoredTask.key_of(run.tenant, parent) for parent in missing)
    for name in missing:
        if (known := state.parents.get(name)) and known.state == "skipped" and per == "slot":
            return f"{name} was skipped (run {known.run_id})"
        with suppress(Damaged, Invalid):
            if (parent := txn.get(StoredTask, StoredTask.key_of(run.tenant, name))) is None:
                return f"there is no task {name}"
            on_schedule = end.on_schedule if end else run.slot is not None
            if per != "key" and on_schedule and not known and (schedule := Timetable(parent).schedule):
                first, last = period_of(run.as_of, per, task.zone_name)
                if next(schedule.between(first - MOMENT, last), None) is None:
                    when = "at" if per == "slot" else f"in the {per} of"
                    return f"{name} has no slot {when} {format_instant(run.as_of)}"
    return None


def _described(state: JoinState, missing: list[str]) -> str:
    def said(name: str) -> str:
        known = state.parents.get(name)
        return f"{name} ({known.state}: run {known.run_id})" if known else name

    # Those that need someone's attention come first.
    ordered = sorted(missing, key=lambda name: name not in state.parents)
    return first_few([said(name) for name in ordered], MAX_NAMED)
