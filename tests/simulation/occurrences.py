"""Counts what happened in a history, to show that each feature and each fault is really exercised."""

from collections import Counter

from tests.simulation.cluster import JUMPS
from tests.simulation.workload import END, PARENT, SHARD

# The soak prints these, in this order, and the quick set must have each.
FEATURES = (
    "tenants: calls for acme",
    "tenants: calls for zenith",
    "tenants: one mutex name held by both",
    "events: accepted",
    "events: sent again",
    "events: runs started",
    "events: runs that followed another task",
    "debounce: runs",
    "debounce: events folded into a pending run",
    "callbacks: taken",
    "callbacks: refused",
    "refusals: attempts taken back",
    "claims made ahead",
    "joins: attempts started",
    "joins: run again after a parent was",
    "pipeline backfills: succeeded",
    "pipeline backfills: failed",
    "keys: runs that started with others queued",
    "keys: runs that waited for a throttle",
    "keys: runs beyond max_queued",
    *(f"delayed runs: {end}" for end in ("started", "cancelled", "missed")),
    "fan-outs: succeeded",
    "fan-outs: failed",
    "fan-outs: shards",
    *(f"clock jumps: {name}" for name in JUMPS),
    "clock jumps: slots that ran early",
    "clock jumps: runs turned back",
    "clock jumps: runs under way at the correction",
)
_RUNS_OF = {
    "listener": "events: runs started",
    "follower": "events: runs that followed another task",
    "debounced": "debounce: runs",
    SHARD: "fan-outs: shards",
}


def features_of(cluster):
    """How often each of FEATURES occurred in a history that has been played."""
    evidence, fired, tenants = cluster.evidence, cluster.chaos.fired, cluster.model.tenants
    seen = Counter(f"tenants: calls for {call.tenant}" for call in evidence.calls)
    seen["tenants: one mutex name held by both"] = _shared_mutex_names(evidence.commits)
    seen["events: accepted"] = len(evidence.accepted)
    seen["events: sent again"] = fired["event sent again"] + fired["event repeated"]
    seen["callbacks: taken"], seen["callbacks: refused"] = fired["callback taken"], fired["callback refused"]
    for tenant in tenants.values():
        seen["debounce: events folded into a pending run"] += sum(
            len(ids) - 1 for ids in tenant.triggers.folded.values()
        )
        seen += tenant.customers.seen
        seen["joins: attempts started"] += tenant.pipelines.started
        seen["joins: run again after a parent was"] += tenant.pipelines.reopened
        seen["claims made ahead"] += tenant.claims_ahead
        seen["refusals: attempts taken back"] += tenant.refusals
        seen["clock jumps: runs turned back"] += tenant.turned_back
        seen["clock jumps: runs under way at the correction"] += len(tenant.under_way_at_correction)
        for run in tenant.runs.values():
            if run.task in _RUNS_OF and run.attempts:
                seen[_RUNS_OF[run.task]] += 1
            elif "backfill" in run.row:
                seen[f"pipeline backfills: {run.state}"] += 1
            elif run.task == PARENT and "fan_out" in run.row:
                seen[f"fan-outs: {run.state}"] += 1
    seen.update(f"clock jumps: {name}" for name, by in JUMPS.items() if by == evidence.jump.by)
    for call in evidence.calls:
        slot = tenants[call.tenant].runs[call.run_id].time("slot") or 0
        seen["clock jumps: slots that ran early"] += call.attempt == 1 and call.at + 10_000 < slot < END + 90_000
    return +seen


def _shared_mutex_names(commits):
    """How often a tenant took its mutex `x` while the other held its own."""
    holding, times = set(), 0
    for commit in commits:
        for (partition, sort), body in commit.rows.items():
            if sort == "-" and partition.endswith("#mutex:x"):
                if body and '"holders":{"' in body:
                    times += bool(holding) and partition not in holding
                    holding.add(partition)
                else:
                    holding.discard(partition)
    return times
