"""Retrying, cancelling and dismissing every run that a filter matches, a bounded number to a request."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader, batches
from onbeat.engine.core.transaction import Transaction, transact_each
from onbeat.engine.operations import run_commands
from onbeat.engine.runs.queries import RunFilter, list_runs
from onbeat.model.access import Actor
from onbeat.model.errors import Conflict, NotFound
from onbeat.model.run import Run, State

Action = Literal["retry", "cancel", "dismiss"]

MAX_RUNS = 1000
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


class Position(NamedTuple):
    """Where and when the next request continues, so that the rate holds across requests."""

    after: str
    not_before: datetime


class Done(NamedTuple):
    """The result of one bulk request: how many runs matched, which were acted on, and where to continue."""

    matched: int
    run_ids: list[str]
    position: Position | None


def act_on_each(
    engine: Engine,
    actor: Actor,
    action: Action,
    wanted: RunFilter,
    *,
    limit: int = MAX_RUNS,
    per_second: float | None = None,
    dry_run: bool = False,
    position: Position | None = None,
    reason: str | None = None,
) -> Done:
    """Applies the action to one page of matching runs. A run that no longer matches when it is reached is skipped."""
    paced = per_second if per_second and action != "retry" and not dry_run else None
    if paced:
        limit = min(limit, max(int(paced * MAX_PACED_SECONDS), 1))
    page = list_runs(engine, actor.tenant, wanted, limit, position.after if position else None)
    began = engine.clock.now()
    start = max(began, position.not_before) if position else began

    def time_of(index: int) -> datetime:
        return start + timedelta(milliseconds=int(index * 1000 / per_second) if per_second else 0)

    def step(txn: Transaction, numbered: tuple[int, Run]) -> str | None:
        index, listed = numbered
        if (run := txn.get(Run, listed.key)) is None or not wanted.keeps(run):
            return None
        if action == "retry":
            return run_commands.retry(txn, actor, run.id, time_of(index)).id
        return (
            run_commands.cancel(txn, actor, run.id, reason)
            if action == "cancel"
            else run_commands.dismiss(txn, actor, run.id)
        ).id

    def prefetch(reader: Reader, batch: list[tuple[int, Run]]) -> None:
        reader.fetch(run.key for _, run in batch)

    # Retries go oldest first. Cancels go newest first, so that the end of one run does not start the next in its queue.
    runs = [run for run in reversed(page.items) if _is_for_retry(run, wanted)] if action == "retry" else page.items
    run_ids = [run.id for run in runs] if dry_run else []
    for batch in [] if dry_run else batches(enumerate(runs), max(int(paced), 1) if paced else MAX_RUNS):
        if paced:
            wait = min(time_of(batch[0][0]), began + engine.settings.longest_request) - engine.clock.now()
            engine.clock.sleep(max(wait.total_seconds(), 0))
        for result in transact_each(engine, batch, step, prefetch=prefetch):
            if isinstance(result, str):
                run_ids.append(result)
            elif isinstance(result, Exception) and not isinstance(result, Conflict | NotFound):
                raise result
    return Done(len(page.items), run_ids, Position(page.after, time_of(len(runs))) if page.after else None)


def _is_for_retry(run: Run, wanted: RunFilter) -> bool:
    """Whether a bulk retry includes the run. It never includes missed slots that share a row, or a called-off run.

    Retrying a parent that failed after starting its shards would run them all again, so such a parent is included only
    if the filter names its task.
    """
    for_its_shards = run.state == "failed" and run.fan_out and run.fan_out.launched
    return run.slots == 1 and not run.called_off and not (for_its_shards and wanted.task is None)
