"""Cancels a key's runs that have not started, as many as fit in a commit."""

from collections.abc import Collection
from typing import NamedTuple

from onbeat.engine.core.transaction import Transaction
from onbeat.engine.runs import lifecycle, unstarted
from onbeat.model.record import digest

# The cancels of one step write about this many items at most.
MAX_WRITES = 40


class Cancelled(NamedTuple):
    """The result of one step."""

    run_ids: list[str]
    # Whether the key has none left. If it has, the caller must run the step again.
    complete: bool


def cancel_key(
    txn: Transaction, tenant: str, task: str, key: str | None, reason: str, *, spared: Collection[str] = ()
) -> Cancelled:
    """Cancels the runs that have an `Unstarted` row under this key, except those in `spared`."""
    found = unstarted.runs_of(txn, tenant, task, None if key is None else digest(key), MAX_WRITES // 2 + len(spared))
    run_ids, writes = list[str](), 0
    for run in (run for run in found if run.id not in spared):
        if writes >= MAX_WRITES:
            return Cancelled(run_ids, complete=False)
        writes += 3 + (len(run.wait.pools) if run.wait else 0)
        run_ids.append(lifecycle.cancel(txn, run, reason).id)
    return Cancelled(run_ids, complete=True)
