"""Fires a webhook's alert when its deliveries keep failing, and resolves it when one gets through."""

from onbeat.engine.core import alerts
from onbeat.engine.core.transaction import Transaction
from onbeat.model.run import Run
from onbeat.model.task import WEBHOOK_PREFIX, StoredTask

# That is about 15 seconds after the event, if the receiver refuses at once.
FAILING_AFTER = 3


def note_attempt(txn: Transaction, run: Run, *, succeeded: bool, last: bool) -> None:
    """Takes note of a delivery's attempt that has ended. A test that fails is reported only to whoever asked for it."""
    hook = run.task.removeprefix(WEBHOOK_PREFIX)
    if succeeded:
        alerts.resolve(txn, run.tenant, "webhook_failing", hook)
        return
    key = StoredTask.key_of(run.tenant, run.task)
    if not run.forced and (last or run.attempt == FAILING_AFTER) and txn.get(StoredTask, key):
        # Deleting the webhook resolves its alert, so none may fire after that.
        txn.check(key)
        alerts.fire(txn, run.tenant, "webhook_failing", hook, f"Deliveries to the webhook {hook} fail: {run.error}")
