"""Findings as they are read: from the projection, for artifacts that still exist, and with waivers that still hold."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from onbeat.rescan.storage.cas import Cas
from onbeat.rescan.storage.paging import Position
from onbeat.rescan.storage.state import ARTIFACTS, EVALUATIONS, FINDINGS, Record, named, require, stamp
from onbeat.sdk import Context

if TYPE_CHECKING:
    from onbeat.rescan.formats import Sbom

VERDICTS = ("pass", "warn", "block")
MAX_LISTED = 1000
_BATCH = 50
_SHOWN = ("name", "format", "packages", "digest", "running_digest", "drifted", "sbom", "uploaded_at")


def place(finding: Record) -> tuple[str, str]:
    """What tells a finding from the artifact's others, and orders them."""
    return finding["purl"], finding["advisory"]


def unwaived(finding: Record) -> Record:
    return finding | finding["exception"]["without"] | {"exception": None} if finding["exception"] else finding


def as_of(finding: Record, now: str) -> Record:
    """A waiver ends at its time, even if the evaluation that follows its expiry is late."""
    return unwaived(finding) if finding["exception"] and finding["exception"]["expires_at"] <= now else finding


def is_suppressed(finding: Record) -> bool:
    return bool(finding["exception"]) and finding["exception"]["effect"] == "suppress"


def worst(findings: Iterable[Record]) -> str | None:
    return max((finding["verdict"] for finding in findings), key=VERDICTS.index, default=None)


def verdict_counts(findings: Iterable[Record]) -> dict[str, int]:
    counts = Counter(finding["verdict"] for finding in findings if not is_suppressed(finding))
    return {verdict: counts[verdict] for verdict in VERDICTS}


def finding_rows(
    ctx: Context, artifacts: Iterable[Record], after: Position, keeps: Callable[[Record], bool]
) -> Iterator[tuple[Position, Record | None]]:
    """`artifacts` are in order of name. Each ends with a row of None, which a page counts against its budget."""
    cas, now, remaining = Cas(ctx), stamp(ctx.now()), iter(artifacts)
    while batch := {artifact["name"]: artifact for artifact in islice(remaining, _BATCH)}:
        views = named(ctx.store, FINDINGS, batch)
        for name, artifact in batch.items():
            if (view := views.get(name)) and view["born"] == artifact["born"]:
                for finding in cas.unpack(view["findings"]):
                    if (position := (name, *place(finding))) > after and keeps(finding := as_of(finding, now)):
                        yield position, finding
            # Past every purl.
            yield (name, "~"), None


def artifact_view(artifact: Record) -> Record:
    return {field: artifact[field] for field in _SHOWN}


def notes_view(notes: Iterable[Iterable[str]]) -> list[Record]:
    return [dict(zip(("kind", "subject", "message"), note, strict=True)) for note in islice(notes, MAX_LISTED)]


def _standing(cas: Cas, artifact: Record, last: Record | None, now: str) -> Record:
    """`clean` is only for an image in which everything could be judged."""
    if not last or (last["born"], last["pointers"]["sbom"]) != (artifact["born"], artifact["sbom"]):
        unknown = dict.fromkeys(("verdict", "rule", "findings", "waived", "doubts"))
        return unknown | {"status": "pending", "unjudged": []}
    result = cas.unpack(last["result"])
    findings = [as_of(finding, now) for finding in result["findings"]]
    doubts = len(result["unjudged"]) + (artifact["doubts"] if "doubts" in artifact else _sbom_of(cas, artifact).doubts)
    verdict = worst(findings) or "pass"
    deciding = (each["rule"] for each in findings if each["verdict"] == verdict and not is_suppressed(each))
    return {
        "status": "affected" if findings else "incomplete" if doubts else "clean",
        "verdict": verdict,
        "rule": next(deciding, None),
        "findings": verdict_counts(findings),
        "waived": sum(bool(finding["exception"]) for finding in findings),
        "doubts": doubts,
        "unjudged": result["unjudged"][:MAX_LISTED],
    }


def _sbom_of(cas: Cas, artifact: Record) -> "Sbom":
    from onbeat.rescan.formats import Sbom

    return Sbom.from_json(cas.get(artifact["sbom"]))


def artifact_rows(
    ctx: Context, rows: Iterable[tuple[Position, Record]], search: str, wanted: Record
) -> Iterator[tuple[Position, Record | None]]:
    """Each with its status and verdict, or None if its name lacks `search` or it differs from `wanted`."""
    cas, now, remaining = Cas(ctx), stamp(ctx.now()), iter(rows)
    while batch := list(islice(remaining, _BATCH)):
        matching = {each["name"] for _, each in batch if search.casefold() in each["name"].casefold()}
        lasts = named(ctx.store, EVALUATIONS, matching)
        for position, artifact in batch:
            if artifact["name"] not in matching:
                yield position, None
                continue
            view = artifact_view(artifact) | _standing(cas, artifact, lasts.get(artifact["name"]), now)
            del view["unjudged"]
            yield position, view if wanted.items() <= view.items() else None


def artifact_report(ctx: Context, name: str) -> Record:
    """With its last evaluation, and all that could not be judged."""
    cas, artifact = Cas(ctx), require(ctx.store, ARTIFACTS, name, "artifact")
    last = ctx.store.get(EVALUATIONS + name)
    report = artifact_view(artifact) | _standing(cas, artifact, last, stamp(ctx.now()))
    fields = ("at", "run_id", "decision", "reason", "pointers")
    evaluation = None if report["status"] == "pending" else {field: last[field] for field in fields}
    return report | {"notes": notes_view(_sbom_of(cas, artifact).notes), "evaluation": evaluation}
