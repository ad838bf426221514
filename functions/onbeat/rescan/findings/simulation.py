"""What a policy would change. Inputs and the time are frozen at the start, and no finding is written."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from onbeat.rescan.findings.queries import VERDICTS, is_suppressed, unwaived
from onbeat.rescan.inputs.policies import DEFAULT_RULE, rules_at
from onbeat.rescan.storage.cas import Cas
from onbeat.rescan.storage.paging import Position
from onbeat.rescan.storage.state import (
    ARTIFACTS,
    INPUTS,
    PARTS,
    PARTS_KEPT,
    SOURCE,
    Record,
    require,
    seconds_since,
    stamp,
)
from onbeat.sdk import Context, JobContext

JOB = "rescan:policy:simulate"
SHARD_JOB = "rescan:shard:simulate"
FINISH_JOB = "rescan:simulation:finish"
KINDS = ("added", "removed", "changed")
_FROZEN = ("name", "sbom", "facts", "drifted")
_MAX_SHARD = 100
_PART_BYTES = 16_000
# A run's result may be 16 KB.
_RESULT_BYTES = 15_000
_MAX_SAMPLE = 20


def begin(ctx: JobContext, policy: Record, only: str | None) -> Record | None:
    from onbeat.rescan.findings import resolver

    frozen = {"policy": policy, "inputs": ctx.store.get(INPUTS, {}), "at": stamp(ctx.now())}
    artifacts = [require(ctx.store, ARTIFACTS, only, "artifact")] if only else resolver.every_artifact(ctx).values()
    items, pace = [{field: artifact[field] for field in _FROZEN} for artifact in artifacts], resolver.pace_of(ctx)
    ctx.log.info("tenant=%s policy=%s version=%d images=%d", ctx.tenant, policy["name"], policy["version"], len(items))
    if len(items) > (size := min(pace.shard_size, _MAX_SHARD)):
        ctx.fan_out(SHARD_JOB, items, size, pace.concurrency, pace.per_second, params=frozen, then=FINISH_JOB)
        return None
    compare(ctx, frozen, items, ctx.run_id)
    return finish(ctx, frozen, ctx.run_id)


def compare(ctx: JobContext, frozen: Record, artifacts: list[Record], run_id: str) -> None:
    """Leaves its counts and rows under keys that a repeat writes again."""
    from onbeat.rescan.findings.evaluation import Evaluator

    cas, at = Cas(ctx), datetime.fromisoformat(frozen["at"])
    active, proposed = (Evaluator(cas, frozen["inputs"] | change, at) for change in ({}, {"policy": frozen["policy"]}))
    counts: Counter[str] = Counter(artifacts=len(artifacts))
    hits: Counter[str] = Counter()
    rows = []
    for done, artifact in enumerate(artifacts, 1):
        ctx.raise_if_cancelled()
        plan = active.plan(artifact | {"layers": None})
        packages, identity = (
            {each.purl: each for each in plan.sbom.packages},
            plan.sbom.identity(artifact["name"], artifact.get("aliases", ())),
        )
        for before in active.evaluate(artifact, plan)["findings"]:
            if not is_suppressed(before):
                after = proposed.judge(unwaived(before), identity, packages[before["purl"]])
                hits[after["rule"]] += 1
                counts[after["verdict"]] += 1
                rows += [_row(before, after)] if before["verdict"] != after["verdict"] else []
        ctx.progress(done, len(artifacts))
    counts.update(row["change"] for row in rows)
    first = artifacts[0]["name"] if artifacts else ""
    parts: Record = {f"{PARTS}{run_id}/rows/{first} {number:06}": part for number, part in enumerate(_parts(rows))}
    parts[f"{PARTS}{run_id}/hits/{first}"] = {"counts": counts, "hits": hits}
    ctx.store.put_many(parts, ttl=PARTS_KEPT)


def _row(before: Record, after: Record) -> Record:
    change = "added" if before["verdict"] == "pass" else "removed" if after["verdict"] == "pass" else "changed"
    about = {field: after[field] for field in ("artifact", "purl", "advisory", "severity", "rule")}
    return {"change": change, **about, "before": before["verdict"], "after": after["verdict"]}


def _parts(rows: list[Record]) -> Iterator[list[Record]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        if (size := size + len(json.dumps(row))) > _PART_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def finish(ctx: JobContext, frozen: Record, run_id: str) -> Record:
    policy, active = frozen["policy"], frozen["inputs"].get("policy")
    counts: Counter[str] = Counter()
    hits = Counter(dict.fromkeys([*rules_at(Cas(ctx), policy["pointer"]).names, DEFAULT_RULE], 0))
    for _, part in ctx.store.items(f"{PARTS}{run_id}/hits/"):
        counts.update(part["counts"])
        hits.update(part["hits"])
    result = {
        "policy": policy["name"],
        "version": policy["version"],
        "against": active and {"policy": active["name"], "version": active["version"]},
        "frozen_at": frozen["at"],
        **{name: counts[name] for name in ("artifacts", *KINDS)},
        # Lists, since a run's result is redacted under any key that looks like a secret's, such as "pass".
        "verdicts": [{"verdict": verdict, "count": counts[verdict]} for verdict in VERDICTS],
        "hits": [{"rule": rule, "count": count} for rule, count in hits.items()],
        "diff_uri": f"/policy-simulations/{run_id}/diff",
    }
    _announce(ctx, run_id, "succeeded", result)
    sample = [row for _, part in ctx.store.items(f"{PARTS}{run_id}/rows/", limit=1) for row in part][:_MAX_SAMPLE]
    while sample and len(json.dumps(result | {"sample": sample})) > _RESULT_BYTES:
        sample.pop()
    if run := ctx.get_run(run_id):
        ctx.observe("policy_simulation_latency_seconds", seconds_since(ctx, stamp(run.fire_at)))
    measure_queue(ctx, ending=run_id)
    return result | {"sample": sample}


def diff_rows(ctx: Context, run_id: str, after: Position) -> Iterator[tuple[Position, Record]]:
    prefix = f"{PARTS}{run_id}/rows/"
    # The part that the last page ended in, and then those after it, a few at a time.
    last = prefix + after[0] if after else None
    parts = list(ctx.store.get_many([last]).items()) if last else []
    while parts := parts or list(ctx.store.items(prefix, after=last, limit=10)):
        for last, part in parts:
            rows = (((last.removeprefix(prefix), f"{at:06}"), row) for at, row in enumerate(part))
            yield from (each for each in rows if each[0] > after)
        parts = []


def _announce(ctx: Context, run_id: str, state: str, detail: Record) -> None:
    ctx.publish("policy.simulation.finished", {"id": run_id, "state": state, **detail}, source=SOURCE, id=run_id)


def measure_queue(ctx: Context, ending: str | None = None) -> None:
    runs = ctx.list_runs(JOB, "waiting", "running", "retrying", limit=500)
    ctx.gauge("policy_simulation_queue_depth", sum(run.id != ending for run in runs))


def reconcile(ctx: JobContext) -> None:
    """Announces those that ended without reaching `finish`. The event's id keeps it to once."""
    for run in ctx.list_runs(JOB, "failed", "cancelled", "missed"):
        if run.finished_at and seconds_since(ctx, stamp(run.finished_at)) < 3600:
            _announce(ctx, run.id, run.state, {"error": run.error or run.reason})
    measure_queue(ctx)


def is_kept(ctx: Context, run_id: str) -> bool:
    return any(ctx.store.items(f"{PARTS}{run_id}/hits/", limit=1))
