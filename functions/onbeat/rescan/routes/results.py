"""Routes that evaluate, and that read what was found."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import chain
from typing import Literal

from pydantic import Field

from onbeat.rescan.findings import graphs, ledger, queries, reevaluation
from onbeat.rescan.inputs import waivers
from onbeat.rescan.inputs.policies import version_of
from onbeat.rescan.jobs import RESOLVE_JOB, jobs
from onbeat.rescan.models import (
    AdvisoryId,
    ArtifactName,
    Model,
    Paging,
    Purl,
    Reachability,
    Resolution,
    Severity,
    Verdict,
)
from onbeat.rescan.storage import state
from onbeat.rescan.storage.cas import SCHEME, Cas
from onbeat.rescan.storage.paging import Position, page_of, position_of, stored_rows
from onbeat.rescan.storage.state import ARTIFACTS, Record, require
from onbeat.sdk import Invalid, NotFound, RateLimited, Response, RouteContext, RunStatus, Transaction

# A page looks into no more artifacts than this.
_MAX_ARTIFACTS = 2000


class ArtifactQuery(Paging):
    search: str = Field("", max_length=256, description="Text that the name holds, in any case")
    status: Literal["clean", "affected", "incomplete", "pending"] | None = None
    verdict: Verdict | None = None


class FindingQuery(Paging):
    search: str = Field("", max_length=256, description="Text in the artifact, the purl or an id, in any case")
    artifact: ArtifactName | None = None
    advisory: AdvisoryId | None = Field(None, description="An advisory's id, or one of its aliases")
    severity: Severity | None = None
    verdict: Verdict | None = None
    reachability: Reachability | None = None
    suppressed: bool = Field(False, description="Also list the findings that an exception suppresses")


class ImpactQuery(Paging):
    purl: Purl | None = None
    advisory: AdvisoryId | None = None


class GraphRequest(Model):
    artifact: ArtifactName


@jobs.route("GET", "/artifacts", role="viewer")
def list_artifacts(ctx: RouteContext, query: ArtifactQuery) -> Record:
    """List artifacts by name, each with its status and verdict."""
    wanted = query.model_dump(include={"status", "verdict"}, exclude_none=True)
    rows = queries.artifact_rows(ctx, stored_rows(ctx, ARTIFACTS, query), query.search, wanted)
    return page_of(rows, query, _MAX_ARTIFACTS)


@jobs.route("GET", "/artifacts/{name:path}", role="viewer")
def get_artifact(ctx: RouteContext, name: str) -> Record:
    """Get an artifact, with its last evaluation and the packages that could not be judged."""
    return queries.artifact_report(ctx, name)


@jobs.route("GET", "/artifacts/{name:path}/reachability", role="viewer")
def list_reachability(ctx: RouteContext, name: str, query: Paging) -> Record:
    """List the artifact's packages for which there is evidence. The rest are `unknown`."""
    from onbeat.rescan.inputs.reachability import reachability_of

    pointer, after = require(ctx.store, ARTIFACTS, name, "artifact")["facts"], position_of(query)
    facts = [
        (purl, fact) for purl, fact in (Cas(ctx).get(pointer) if pointer else {}).items() if (purl[:1], purl) > after
    ]
    rows = (((purl[:1], purl), {"purl": purl, "reachability": reachability_of(fact), **fact}) for purl, fact in facts)
    return page_of(rows, query)


@jobs.route("GET", "/findings", role="viewer")
def list_findings(ctx: RouteContext, query: FindingQuery) -> Record:
    """List findings, by artifact, purl and advisory."""
    after, advisory = position_of(query), (query.advisory or "").upper()
    wanted = query.model_dump(include={"severity", "verdict", "reachability"}, exclude_none=True)

    def keeps(finding: Record) -> bool:
        texts = (finding["artifact"], finding["purl"], finding["package"], finding["advisory"], *finding["aliases"])
        return (
            (query.suppressed or not queries.is_suppressed(finding))
            and wanted.items() <= finding.items()
            and (not query.search or query.search.casefold() in "\n".join(texts).casefold())
            and (not advisory or advisory in map(str.upper, (finding["advisory"], *finding["aliases"])))
        )

    return page_of(queries.finding_rows(ctx, _artifacts_for(ctx, query, after), after, keeps), query, _MAX_ARTIFACTS)


def _artifacts_for(ctx: RouteContext, query: FindingQuery, after: Position) -> Iterable[Record]:
    if query.artifact:
        return _by_name(ctx, [query.artifact])
    if query.advisory:
        from onbeat.rescan.inputs.advisories import current_library
        from onbeat.rescan.inputs.index import Index

        names = Index(ctx).holders(current_library(ctx).keys_of([query.advisory]))
        return _by_name(ctx, sorted(name for name in names if (name,) >= after[:1]))
    return chain(_by_name(ctx, list(after[:1])), (artifact for _, artifact in stored_rows(ctx, ARTIFACTS, query)))


def _by_name(ctx: RouteContext, names: list[str]) -> Iterator[Record]:
    for batch in state.chunks(names, 100):
        yield from (artifact for _, artifact in sorted(state.named(ctx.store, ARTIFACTS, batch).items()))


@jobs.route("GET", "/impact", role="viewer")
def get_impact(ctx: RouteContext, query: ImpactQuery) -> Record:
    """List the artifacts that hold a package, or a version that an advisory affects or may affect."""
    from onbeat.rescan.findings import impact

    if query.purl and not query.advisory:
        holders = impact.of_purl(ctx, query.purl)
    elif query.advisory and not query.purl:
        holders = impact.of_advisory(ctx, query.advisory)
    else:
        raise Invalid("purl", "or advisory is required, and not both")
    after = position_of(query)
    names = (name for name in sorted(holders) if (name,) > after)
    rows = (((name,), {"artifact": name, "purls": [each.purl for each in holders[name]]}) for name in names)
    return page_of(rows, query) | {"total": len(holders)}


@jobs.route("POST", "/vuln/resolver/jobs", role="operator", status=202)
def start_resolver_job(ctx: RouteContext, body: Resolution) -> RunStatus:
    """Evaluate one artifact, or all of them."""
    if body.artifact:
        require(ctx.store, ARTIFACTS, body.artifact, "artifact")
    if body.policy:
        version_of(ctx, body.policy)
    allowed, (minute, second) = state.settings_of(ctx).resolver_jobs_per_minute, divmod(int(ctx.now().timestamp()), 60)

    def count(txn: Transaction) -> None:
        if (used := txn.get(key := f"rescan-rates/resolver-{minute}", 0)) >= allowed:
            raise RateLimited(f"This tenant may start {allowed} resolver jobs a minute", timedelta(seconds=60 - second))
        txn.put(key, used + 1, ttl="5m")

    ctx.store.transact(count)
    return ctx.trigger(RESOLVE_JOB, body).require()


@jobs.route("GET", "/vuln/resolver/jobs/{id}", role="viewer")
def get_resolver_job(ctx: RouteContext, id: str) -> RunStatus:
    """Get a resolver job's run."""
    if (run := ctx.get_run(id)) is None or run.task != RESOLVE_JOB:
        raise NotFound(f"There is no resolver job {id[:128]}")
    return run


@jobs.route("GET", "/vuln/projector/lag", role="viewer")
def get_projector_lag(ctx: RouteContext) -> Record:
    """Show how far the findings are behind the ledger."""
    return ledger.lag_of(ctx)


@jobs.route("GET", "/vuln/ledger", role="viewer")
def list_ledger(ctx: RouteContext, query: Paging) -> Record:
    """List the ledger's entries, newest first, with how many findings each added, changed and removed."""
    page, cas = page_of(stored_rows(ctx, state.LEDGER, query, reverse=True), query), Cas(ctx)
    for entry in page["items"]:
        del entry["born"]
        entry |= {kind: len(each) for kind, each in cas.unpack(entry.pop("changes")).items()}
    return page


@jobs.route("GET", "/rescan/status", role="viewer")
def get_rescan_status(ctx: RouteContext) -> Record:
    """Get the plugin's counts and pending work. `settled` means that the findings reflect every change."""
    from onbeat.rescan.inputs.advisories import current_library
    from onbeat.rescan.inputs.index import Index

    # Read in the order in which work flows, so that none slips between two reads.
    index, policy_run = Index(ctx), reevaluation.latest(ctx)
    pending, inputs = max(index.seq - ctx.store.get(state.PLANNED, 0), 0), ctx.store.get(state.INPUTS, {})
    lag, states = (
        ledger.lag_of(ctx),
        [waivers.state_at(each, ctx.now()) for each in waivers.open_waivers(Cas(ctx), inputs)],
    )
    return {
        "settled": not (pending or lag["entries"] or (policy_run and policy_run["state"] == "running")),
        "artifacts": len(index),
        "advisories": len(current_library(ctx)),
        "policy": inputs.get("policy"),
        "pending_changes": pending,
        "uncompacted_changes": index.seq - index.snapshot["seq"],
        "projector": lag,
        "policy_run": policy_run,
        "exceptions_expiring": states.count("expiring"),
        "osv_fetched_at": ctx.store.get(state.OSV_CURSOR, {}).get("fetched_at"),
    }


def _graph_requested(ctx: RouteContext, kind: str, artifact: str) -> Response:
    job = graphs.request(ctx, kind, artifact)
    ctx.audit(f"graph.{kind}", artifact, graph_id=job["id"])
    return Response(graphs.view_of(job), headers={"Location": f"/graphs/jobs/{job['id']}"})


@jobs.route("POST", "/graphs/build", role="operator", status=202)
def build_graph(ctx: RouteContext, body: GraphRequest) -> Response:
    """Build an artifact's dependency graph."""
    return _graph_requested(ctx, "build", body.artifact)


@jobs.route("POST", "/graphs/overlays", role="operator", status=202)
def build_overlay(ctx: RouteContext, body: GraphRequest) -> Response:
    """Build an artifact's dependency graph, with its findings and verdicts laid over it."""
    return _graph_requested(ctx, "overlay", body.artifact)


@jobs.route("GET", "/graphs/jobs/{id}", role="viewer")
def get_graph_job(ctx: RouteContext, id: str) -> Record:
    """Get a graph job. Once it has succeeded, the graph is at its `result_uri`."""
    return graphs.view_of(graphs.require_job(ctx, id))


@jobs.route("GET", "/graphs/jobs/{id}/results/{digest}", role="viewer")
def get_graph(ctx: RouteContext, id: str, digest: str) -> Record:
    """Get a graph's nodes and edges."""
    if graphs.require_job(ctx, id)["result"] != SCHEME + digest:
        raise NotFound("This result has been replaced; the job's result_uri points to the current one")
    return dict(Cas(ctx).get(SCHEME + digest))
