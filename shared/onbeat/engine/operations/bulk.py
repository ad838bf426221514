"""Retrying, cancelling and dismissing the runs that a filter matches or a list names, a bounded number to a request."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, batches
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.operations import run_commands
from onbeat.engine.runs.queries import RunFilter, list_runs, require_run
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, NotFound
from onbeat.model.run import Run, State

Action = Literal["retry", "cancel", "dismiss"]

MAX_RUNS = 1000
MAX_IDS = 5000
# Retries are paced by timers. Cancels and dismissals are paced by sleeping, and API Gateway allows a request 30 s.
MAX_PACED_SECONDS = 15

# The states that each action applies to, and those that it takes when the filter names none.
APPLIES_TO: dict[Action, tuple[State, ...]] = {
    "retry": ("failed", "missed", "skipped", "cancelled", "succeeded"),
    "cancel": ("waiting", "retrying", "running", "scheduled"),
    "dismiss": ("failed",),
}
USUAL_STATES: dict[Action, tuple[State, ...]] = {
    "retry": ("failed",),
    "cancel": ("waiting", "retrying", "running"),
    "dismiss": ("failed",),
}
# And those that it takes for a list of ids. Work that succeeded is done again only if the request says so.
NAMED_STATES: dict[Action, tuple[State, ...]] = APPLIES_TO | {"retry": ("failed", "missed", "skipped", "cancelled")}


class Position(NamedTuple):
    """Where and when the next request continues, so that the rate holds across requests."""

    after: str
    not_before: datetime


class Named(NamedTuple):
    """Runs by their ids. One that is no longer in one of the states, or at its generation, is passed over."""

    ids: Collection[str]
    generations: Mapping[str, int]
    states: tuple[State, ...]


class Done(NamedTuple):
    """The result of one bulk request."""

    matched: int
    # The runs that were acted on, as they were before.
    generations: dict[str, int]
    # The others, with the reason for each.
    passed_over: dict[str, str]
    position: Position | None

    @property
    def run_ids(self) -> list[str]:
        return list(self.generations)


def act_on_each(
    engine: Engine,
    actor: Actor,
    action: Action,
    wanted: RunFilter | Named,
    *,
    limit: int = MAX_RUNS,
    per_second: float | None = None,
    dry_run: bool = False,
    position: Position | None = None,
    reason: str | None = None,
) -> Done:
    """Applies the action to one page of runs. A run that has changed by the time it is reached is passed over."""
    paced = per_second if per_second and action != "retry" and not dry_run else None
    if paced:
        limit = min(limit, max(int(paced * MAX_PACED_SECONDS), 1))
    seen, after = _page(engine, actor.tenant, action, wanted, limit, position.after if position else None)
    reader, began = Reader(engine.store), engine.clock.now()
    start = max(began, position.not_before) if position else began

    def time_of(index: int) -> datetime:
        return start + timedelta(milliseconds=int(index * 1000 / per_second) if per_second else 0)

    def prefetch(source: Reader, batch: list[tuple[int, str]]) -> None:
        source.fetch(Run.key_of(actor.tenant, run_id) for _, run_id in batch)

    def step(txn: Transaction, numbered: tuple[int, str]) -> None:
        index, run_id = numbered
        _check(txn, actor.tenant, action, wanted, run_id, chosen[run_id])
        if action == "retry":
            run_commands.retry(txn, actor, run_id, time_of(index))
        elif action == "cancel":
            run_commands.cancel(txn, actor, run_id, reason)
        else:
            run_commands.dismiss(txn, actor, run_id)

    chosen, passed_over = {}, {}
    prefetch(reader, list(enumerate(seen)))
    for run_id, generation in seen.items():
        try:
            chosen[run_id] = _check(reader, actor.tenant, action, wanted, run_id, generation).generation
        except (Conflict, NotFound) as error:
            passed_over[run_id] = str(error)
    for batch in [] if dry_run else batches(enumerate(chosen), max(int(paced), 1) if paced else MAX_RUNS):
        if paced:
            wait = min(time_of(batch[0][0]), began + engine.settings.longest_request) - engine.clock.now()
            engine.clock.sleep(max(wait.total_seconds(), 0))
        for (_, run_id), result in zip(batch, transact_each(engine, batch, step, prefetch=prefetch), strict=True):
            if isinstance(result, Conflict | NotFound):
                passed_over[run_id] = str(result)
            elif isinstance(result, Exception):
                raise result
    done = {run_id: generation for run_id, generation in chosen.items() if run_id not in passed_over}
    return Done(len(seen), done, passed_over, Position(after, time_of(len(chosen))) if after else None)


def _page(
    engine: Engine, tenant: str, action: Action, wanted: RunFilter | Named, limit: int, after: str | None
) -> tuple[Mapping[str, int | None], str | None]:
    """Returns the ids to act on in order, each with its generation if that is known, and where the next page starts.

    Retries go oldest first. Cancels go newest first, so that the end of one run does not start the next in its queue.
    """
    if isinstance(wanted, RunFilter):
        page = list_runs(engine, tenant, wanted, limit, after)
        return {run.id: run.generation for run in page.items[:: -1 if action == "retry" else 1]}, page.after
    ids = sorted(set(wanted.ids), reverse=action != "retry")
    ids = ids[ids.index(after) + 1 :] if after in ids else ids
    return {each: wanted.generations.get(each) for each in ids[:limit]}, ids[limit - 1] if len(ids) > limit else None


def _check(
    source: Reader | Transaction, tenant: str, action: Action, wanted: RunFilter | Named, run_id: str, seen: int | None
) -> Run:
    """Returns the run, or raises `Conflict` or `NotFound` with the reason to pass it over."""
    run = require_run(source, tenant, run_id)
    run_commands.check_generation(source, tenant, run_id, seen)
    if run.dismissed:
        raise Conflict(f"The run {run_id} has been dismissed")
    if run.state not in (wanted.states or APPLIES_TO[action]):
        raise Conflict(f"The run {run_id} is {run.state}")
    if action == "retry":
        run_commands.task_for_retry(source, run)
        if run.called_off:
            raise Conflict(f"The run {run_id} was cancelled before it was due; retry it by itself")
        for_its_shards = run.state == "failed" and run.fan_out and run.fan_out.launched
        if for_its_shards and isinstance(wanted, RunFilter) and wanted.task is None:
            raise Conflict(f"The run {run_id} would run all its shards again; retry it by itself, or name its task")
    return run
