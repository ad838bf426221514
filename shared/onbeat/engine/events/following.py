"""What a run takes from the event that starts it: its instant, its key, and the run that it follows."""

from contextlib import suppress
from datetime import datetime
from typing import cast

from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import joins, lifecycle
from onbeat.model.event import OWN_SOURCE, Absorbed, Event, StoredEvent
from onbeat.model.pipeline import ParentRun
from onbeat.model.run import RUN_ID, Run, instant_in
from onbeat.model.task import StoredTask
from onbeat.model.time import EPOCH, parse_instant
from onbeat.model.trace import Trace


def informed(run: Run, event: Event, step_of: str | None) -> Run:
    """Returns the run with what it takes from its event. `step_of` replaces the backfill that the event names."""
    if run.internal:
        return run
    detail, run = event.detail, lifecycle.working_for(run, _as_of(event))
    if not _is_of_a_run(event):
        return run
    upstream = {str(detail["task"]): str(detail["id"])}
    key, backfill = (cast(str | None, detail.get(name)) for name in ("key", "backfill"))
    return run.but(upstream=upstream, key_value=key, step_of=step_of or backfill)


def join(
    txn: Transaction, stored: StoredTask, event: Event, kept: StoredEvent, step_of: str | None, trace: Trace | None
) -> str | None:
    """Tells a join of a parent's end, and returns the id of the join's run if it has one."""
    task, detail = stored.spec, event.detail
    if not _is_of_a_run(event) or detail["task"] not in task.parents:
        # The task was edited after the event had been matched.
        return None
    by_key = task.joins is not None and task.joins.per == "key"
    # A key's row forgets each join as the next begins, so it cannot recognise a replay by itself.
    if by_key and (seen := txn.get(Absorbed, Absorbed.key_of(kept.tenant, kept.id, stored.name))):
        return seen.run_id or None
    ended = ParentRun(
        run_id=str(detail["id"]),
        generation=cast(int, detail["generation"]),
        state=str(detail["state"]),
        as_of=_as_of(event),
        at=event.time,
    )
    key, backfill = (cast(str | None, detail.get(name)) for name in ("key", "backfill"))
    on_schedule = detail.get("slot") is not None
    end = joins.ParentEnd(str(detail["task"]), ended, key, on_schedule, step_of or backfill, kept.id, kept.chain, trace)
    joined = joins.arrive(txn, stored, end)
    if by_key:
        place = {"tenant": kept.tenant, "event": kept.id, "task": stored.name}
        txn.put(Absorbed(**place, run_id=joined or "", expires_at=kept.expires_at))
    return joined


def _is_of_a_run(event: Event) -> bool:
    return (
        event.source == OWN_SOURCE and "generation" in event.detail and bool(RUN_ID.match(str(event.detail.get("id"))))
    )


def _as_of(event: Event) -> datetime:
    if _is_of_a_run(event):
        # The events of an earlier release have no `as_of`.
        with suppress(ValueError):
            return parse_instant(event.detail.get("as_of") or instant_in(str(event.detail["id"])))
    with suppress(ValueError):
        return parse_instant((event.source == OWN_SOURCE and event.detail.get("as_of")) or event.time)
    return EPOCH
