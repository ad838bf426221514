"""Evaluates images and stores the outcome: in the job itself if they are few, and otherwise in shards."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from onbeat.rescan.findings import ledger
from onbeat.rescan.findings.evaluation import Evaluator
from onbeat.rescan.storage.cas import Cas
from onbeat.rescan.storage.state import (
    ARTIFACTS,
    EVALUATIONS,
    INPUTS,
    PARTS,
    PARTS_KEPT,
    Record,
    chunks,
    named,
    settings_of,
    stamp,
)
from onbeat.sdk import Context, JobContext, Transaction

SHARD_JOB = "rescan:shard:evaluate"
FINISH_JOB = "rescan:images:finish"
# With the longest names, this many fit the SDK's limit on a shard's size.
MAX_SHARD = 200
_SHARD_SECONDS = 5
# An image is three items of a commit, which holds a hundred.
_BATCH = 28
_COUNTS = ("artifacts", "full", "delta", "skip", "added", "changed", "removed", "unjudged")


class Pace(NamedTuple):
    shard_size: int
    concurrency: int
    per_second: float | None


def pace_of(ctx: Context) -> Pace:
    """An image counts as one run against the tenant's `runs_per_minute`."""
    settings, quota = settings_of(ctx), ctx.limits().runs_per_minute
    rate = min(filter(None, (settings.images_per_second, quota and quota / 60)), default=None)
    size = MAX_SHARD if rate is None else max(min(int(rate * _SHARD_SECONDS), MAX_SHARD), 1)
    return Pace(size, settings.concurrency, rate)


def every_artifact(ctx: Context) -> dict[str, Record]:
    return {artifact["name"]: artifact for _, artifact in ctx.store.items(ARTIFACTS)}


def drifted_first(names: Iterable[str], artifacts: dict[str, Record]) -> list[str]:
    return sorted(names, key=lambda name: (not artifacts.get(name, {}).get("drifted"), name))


def resolve(ctx: JobContext, names: list[str], params: Record) -> Record | None:
    """Returns the counts if it is done. If not, it has fanned out, and `FINISH_JOB` finds them with `tally`."""
    pace = pace_of(ctx)
    if len(names) <= pace.shard_size:
        return evaluate(ctx, names, ctx.run_id)
    ctx.fan_out(SHARD_JOB, names, *pace, params=params, then=FINISH_JOB)
    return None


def evaluate(ctx: JobContext, names: list[str], run_id: str) -> Record:
    parts = []
    for batch in chunks(names, _BATCH):
        ctx.raise_if_cancelled()
        parts.append(ctx.store.transact(_Batch(ctx, batch, run_id).step))
        ctx.progress(min(len(parts) * _BATCH, len(names)), len(names))
    counts = _summed(parts)
    ctx.count("rescan_evaluations_total", counts["full"] + counts["delta"])
    ctx.log.info("tenant=%s %s", ctx.tenant, " ".join(f"{name}={count}" for name, count in counts.items()))
    if names:
        ledger.watch_lag(ctx)
    return counts


def tally(ctx: Context, run_id: str | None) -> Record:
    return _summed(part for _, part in ctx.store.items(f"{PARTS}{run_id}/counts/"))


def _summed(parts: Iterable[Record]) -> Record:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return {name: total[name] for name in _COUNTS}


class _Outcome(NamedTuple):
    counts: Counter[str]
    evaluation: Record | None = None
    entry: Record | None = None


class _Batch:
    """One commit, conditional on all that was evaluated. So jobs may overlap, and none can store a stale result."""

    def __init__(self, ctx: JobContext, names: list[str], run_id: str) -> None:
        self._ctx, self._cas, self._names, self._run_id = ctx, Cas(ctx), names, run_id
        # A commit mostly loses only the race for the ledger's next number, and then the work still stands.
        self._done: dict[str, tuple[object, _Outcome]] = {}

    def step(self, txn: Transaction) -> Record:
        part = f"{PARTS}{self._run_id}/counts/{self._names[0]}"
        txn.get_many([INPUTS, part, *(prefix + name for prefix in (ARTIFACTS, EVALUATIONS) for name in self._names)])
        inputs = txn.get(INPUTS, {})
        artifacts, lasts = named(txn, ARTIFACTS, self._names), named(txn, EVALUATIONS, self._names)
        evaluator = Evaluator(self._cas, inputs, self._ctx.now())
        counts: Counter[str] = Counter()
        entries = []
        for name in self._names:
            read = inputs, artifacts.get(name), lasts.get(name)
            if name not in self._done or self._done[name][0] != read:
                self._done[name] = read, self._outcome(evaluator, name, *read[1:])
            outcome = self._done[name][1]
            counts.update(outcome.counts)
            entries += [outcome.entry] if outcome.entry else []
            if outcome.evaluation:
                txn.put(EVALUATIONS + name, outcome.evaluation)
            elif name in lasts and name not in artifacts:
                txn.delete(EVALUATIONS + name)
        ledger.append(self._ctx, txn, entries)
        # A shard that is tried again skips what it had stored, and the first count of that is the true one.
        if self._ctx.parent_id and txn.get(part) is None:
            txn.put(part, counts, ttl=PARTS_KEPT)
        return counts

    def _outcome(self, evaluator: Evaluator, name: str, artifact: Record | None, last: Record | None) -> _Outcome:
        before = self._cas.unpack(last["result"]) if last else {"findings": []}
        counts: Counter[str] = Counter()
        findings, evaluation, born = [], None, artifact["born"] if artifact else None
        if artifact:
            plan = evaluator.plan(artifact, last)
            result = before if plan.decision == "skip" else evaluator.evaluate(artifact, plan, before)
            doubts = len(result["unjudged"]) + plan.sbom.doubts
            counts.update({"artifacts": 1, plan.decision: 1, "unjudged": doubts})
            if plan.decision == "skip":
                return _Outcome(counts)
            findings = result["findings"]
            why = {"decision": plan.decision, "reason": plan.reason, "pointers": plan.pointers}
            when = {"born": born, "at": stamp(self._ctx.now()), "run_id": self._run_id}
            evaluation = why | when | {"result": self._cas.pack(result)}
        changes = ledger.difference(before["findings"], findings)
        counts.update({kind: len(each) for kind, each in changes.items()})
        if not any(changes.values()) and not (findings and last and last["born"] != born):
            return _Outcome(counts, evaluation)
        entry = {"artifact": name, "born": born, "run_id": self._run_id, "changes": self._cas.pack(changes)}
        return _Outcome(counts, evaluation, entry)
