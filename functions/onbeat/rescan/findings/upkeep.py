"""The plugin's one scheduled job, and the daily clean-up."""

import json
from itertools import takewhile

from onbeat.rescan.findings import graphs, ledger, reevaluation, simulation, upgrade
from onbeat.rescan.inputs import waivers
from onbeat.rescan.storage import state
from onbeat.rescan.storage.cas import DISCARDED, KEPT, POINTER, SCHEME, Cas
from onbeat.rescan.storage.state import Record, seconds_since, stamp
from onbeat.sdk import JobContext

FETCH_JOB = "source:osv:fetch"
LEDGER_KEPT_SECONDS = 30 * 86_400
_LAST_SWEEP = "rescan/last-sweep"
_LAST_DAY = "rescan/last-day"
# Longer than any request, attempt or simulation goes on using a pointer that it has read.
_GRACE_SECONDS = 20 * 3600
# Within the job's timeout. What is left waits for the next day.
_SWEEP_SECONDS = 600
_WITH_POINTERS = (
    *("rescan/", state.ARTIFACTS, state.CHANGES, state.EVALUATIONS, state.FINDINGS),
    *(state.GRAPHS, state.LEDGER, state.POLICY_VERSIONS),
)


def reconcile(ctx: JobContext) -> Record:
    found = ctx.store.get_many([state.HEAD, state.PLANNED, state.ACTIVATION, state.SETTINGS, _LAST_DAY])
    if not found:
        return {"in_use": False}
    if state.HEAD in found:
        upgrade.upgrade(ctx, found[state.HEAD])
    waivers.review(ctx)
    for part in (reevaluation, simulation, graphs):
        part.reconcile(ctx)
    # Either job may have failed, or been paused when its event came.
    if unplanned := found.get(state.HEAD, {"seq": 0})["seq"] - found.get(state.PLANNED, 0):
        ctx.publish(state.INPUT_CHANGED, {"cause": "reconciliation"}, source=state.SOURCE)
    if unprojected := ledger.watch_lag(ctx)["entries"]:
        ctx.publish(state.LEDGER_GREW, source=state.SOURCE)
    if found.get(_LAST_DAY) != (today := ctx.now().date().isoformat()):
        ctx.publish(state.DAY_BEGAN, {"date": today}, source=state.SOURCE, id=f"day-{today}")
        ctx.store.put(_LAST_DAY, today)
    if source := state.settings_of(ctx).osv:
        last = ctx.list_runs(FETCH_JOB, limit=1)
        # Less a minute, or a run that began just after its turn would miss the next one.
        if not last or seconds_since(ctx, stamp(last[0].fire_at)) >= (source.every_minutes - 1) * 60:
            ctx.trigger(FETCH_JOB)
    return {"in_use": True, "unplanned": unplanned, "unprojected": unprojected}


def clean(ctx: JobContext) -> Record:
    """Trims the ledger, and removes the blobs that nothing points to.

    A blob is first set aside, where it can still be read, and removed a day later if it is still not wanted. So an
    upload of the same content that races this loses nothing.
    """
    checkpoint = ctx.store.get(state.CHECKPOINT, 0)

    def is_old(row: tuple[str, Record]) -> bool:
        return row[1]["seq"] <= checkpoint and seconds_since(ctx, row[1]["at"]) > LEDGER_KEPT_SECONDS

    ctx.store.delete_many(trimmed := [key for key, _ in takewhile(is_old, ctx.store.items(state.LEDGER))])
    counts = {"ledger_entries": len(trimmed), "set_aside": 0, "removed": 0}
    if (last := ctx.store.get(_LAST_SWEEP)) and seconds_since(ctx, last) < _GRACE_SECONDS:
        return counts
    ctx.store.put(_LAST_SWEEP, began := stamp(ctx.now()))
    wanted = _wanted(ctx)

    def in_time(path: str) -> bool:
        return seconds_since(ctx, began) < _SWEEP_SECONDS

    for path in takewhile(in_time, ctx.blobs.paths(DISCARDED)):
        if (name := path.removeprefix(DISCARDED)) in wanted:
            _move(ctx, path, KEPT + name)
        else:
            ctx.blobs.delete(path)
            counts["removed"] += 1
    for path in takewhile(in_time, ctx.blobs.paths(KEPT)):
        if (name := path.removeprefix(KEPT)) not in wanted:
            _move(ctx, path, DISCARDED + name)
            counts["set_aside"] += 1
    return counts


def _wanted(ctx: JobContext) -> set[str]:
    pointers: set[str] = set()
    for prefix in _WITH_POINTERS:
        for _, record in ctx.store.items(prefix):
            pointers.update(POINTER.findall(json.dumps(record)))
    trees = ctx.store.get(state.INPUTS, {}).get("advisories"), ctx.store.get(state.SNAPSHOT, {}).get("manifest")
    for root in filter(None, trees):
        pointers.update(POINTER.findall(json.dumps([root, Cas(ctx).get(root)])))
    return {pointer.removeprefix(SCHEME) for pointer in pointers}


def _move(ctx: JobContext, source: str, destination: str) -> None:
    ctx.raise_if_cancelled()
    if (data := ctx.blobs.get(source)) is not None:
        ctx.blobs.put(destination, data)
        ctx.blobs.delete(source)
