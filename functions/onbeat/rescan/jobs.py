"""The plugin's jobs. Only reconciliation has a schedule; events and requests start the rest.

Every server and job process imports this, so what needs the extra's libraries is imported inside the functions.
"""

from functools import partial
from importlib.resources import files

from onbeat.rescan.findings import graphs, ledger, reevaluation, simulation, upkeep
from onbeat.rescan.inputs import waivers
from onbeat.rescan.inputs.policies import reference, version_of
from onbeat.rescan.models import ArtifactName, Model, Resolution, UploadId
from onbeat.rescan.storage import state
from onbeat.rescan.storage.state import Record
from onbeat.sdk import DoNotRetry, JobContext, Jobs, NotFound, Unreadable

RESOLVE_JOB = "rescan:images:resolve"
IMPORT_JOB = "rescan:advisories:import"

jobs = Jobs(activated_by="rescan")
jobs.add_page("rescan", "Rescan", files("onbeat.rescan") / "page.js")

_job = partial(
    jobs.job,
    per_tenant=True,
    internal=True,
    timeout="14m",
    retry={"max_attempts": 3, "backoff": "5s"},
    # These wait their turn behind one another by design. A re-evaluation has an SLA of its own.
    sla={"start_within": "15m"},
    labels={"plugin": "rescan"},
)
_shared_job = partial(_job, overlap="allow", max_concurrency=4)


def _on(*events: str) -> Record:
    return {"source": [state.SOURCE], "detail-type": list(events)}


class _Purpose(Model):
    planned: int | None = None
    activation: int | None = None


class _Shard(_Purpose):
    items: list[ArtifactName]


class _Activation(Model):
    activation: int


class _Simulation(Model):
    policy: str
    version: int | None = None
    artifact: ArtifactName | None = None


class _Frozen(Model):
    policy: Record
    inputs: Record
    at: str


class _FrozenShard(_Frozen):
    items: list[Record]


class _Graph(Model):
    id: str
    revision: int


class _Upload(Model):
    upload: UploadId


def _parent(ctx: JobContext) -> str:
    if ctx.parent_id is None:
        raise DoNotRetry(f"{ctx.task} runs only as a part of another rescan job")
    return ctx.parent_id


@_job("rescan:changes:plan", event=_on(state.INPUT_CHANGED), debounce={"window": "1s", "max_wait": "5s"})
def plan_changes(ctx: JobContext) -> Record | None:
    """Evaluate the images that changes to SBOMs, advisories, VEX, signals and exceptions have touched."""
    from onbeat.rescan.findings import planner

    return planner.plan(ctx)


@_shared_job(RESOLVE_JOB, internal=False)
def resolve_images(ctx: JobContext, params: Resolution) -> Record | None:
    """Evaluate one image, or all. Under a policy that is not the active one, it previews and stores nothing."""
    from onbeat.rescan.findings import resolver

    if params.policy and params.policy != ctx.store.get(state.INPUTS, {}).get("policy", {}).get("name"):
        return simulate_policy(ctx, _Simulation(policy=params.policy, artifact=params.artifact))
    artifacts = {params.artifact: {}} if params.artifact else resolver.every_artifact(ctx)
    counts = resolver.resolve(ctx, resolver.drifted_first(artifacts, artifacts), {})
    if counts:
        # So that whoever waits for this run can read its findings. The checkpoint keeps two projectors apart.
        ledger.project(ctx)
    return counts


@_shared_job("rescan:shard:evaluate")
def evaluate_shard(ctx: JobContext, params: _Shard) -> Record:
    """Evaluate one shard of images."""
    from onbeat.rescan.findings import resolver

    if params.activation:
        reevaluation.watch(ctx)
    return resolver.evaluate(ctx, params.items, _parent(ctx))


@_shared_job("rescan:images:finish")
def finish_images(ctx: JobContext, params: _Purpose) -> Record:
    """Sum up an evaluation whose shards have all succeeded."""
    from onbeat.rescan.findings import planner, resolver

    counts = resolver.tally(ctx, _parent(ctx))
    if params.planned:
        planner.mark_planned(ctx, params.planned)
    else:
        ledger.project(ctx)
    if params.activation:
        reevaluation.finish(ctx, params.activation, counts)
    return counts


@_job("rescan:ledger:project", event=_on(state.LEDGER_GREW), debounce={"window": "1s", "max_wait": "3s"})
def project_ledger(ctx: JobContext) -> Record:
    """Fold the ledger's new entries into the findings."""
    return ledger.project(ctx)


@_job(
    "rescan:index:compact", event=_on(state.INDEX_GREW, state.DAY_BEGAN), debounce={"window": "5s", "max_wait": "30s"}
)
def compact_index(ctx: JobContext) -> Record:
    """Fold the change log into a new snapshot of the impact index."""
    from onbeat.rescan.inputs import index

    return index.compact(ctx)


@_shared_job(reevaluation.JOB)
def reevaluate_policy(ctx: JobContext, params: _Activation) -> Record | None:
    """Evaluate every image under the policy that was activated."""
    return reevaluation.reevaluate(ctx, params.activation)


@_shared_job(simulation.JOB, max_concurrency=2)
def simulate_policy(ctx: JobContext, params: _Simulation) -> Record | None:
    """Preview what a version of a policy would change."""
    try:
        return simulation.begin(ctx, reference(version_of(ctx, params.policy, params.version)), params.artifact)
    except NotFound as error:
        raise DoNotRetry(str(error)) from None


@_shared_job(simulation.SHARD_JOB)
def simulate_shard(ctx: JobContext, params: _FrozenShard) -> None:
    """Compare two policies on one shard of images."""
    simulation.compare(ctx, dict(params), params.items, _parent(ctx))


@_shared_job(simulation.FINISH_JOB)
def finish_simulation(ctx: JobContext, params: _Frozen) -> Record:
    """Sum up a simulation whose shards have all succeeded."""
    return simulation.finish(ctx, dict(params), _parent(ctx))


@_shared_job(graphs.JOB)
def build_graph(ctx: JobContext, params: _Graph) -> Record:
    """Build an image's dependency graph, or lay verdicts over it."""
    return graphs.build(ctx, params.id, params.revision)


@_job(upkeep.FETCH_JOB, internal=False, retry={"max_attempts": 4, "backoff": "30s"})
def fetch_advisories(ctx: JobContext) -> Record:
    """Fetch OSV advisories from the configured URL, if they have changed."""
    from onbeat.rescan.inputs import source

    return source.fetch(ctx)


@_job(IMPORT_JOB, overlap="queue")
def import_advisories(ctx: JobContext, params: _Upload) -> Record:
    """Read the advisories of an upload that was too large for a request."""
    from onbeat.rescan.formats import read_advisories
    from onbeat.rescan.inputs.advisories import add_advisories

    if (data := ctx.blobs.get_upload(params.upload)) is None:
        raise DoNotRetry("Nothing has been sent to this upload's URL, or it has been read already")
    try:
        counts = add_advisories(ctx, read_advisories(data))
    except Unreadable as error:
        raise DoNotRetry(str(error)) from None
    ctx.blobs.delete_upload(params.upload)
    return counts


@_job("rescan:exceptions:digest", event=_on(state.DAY_BEGAN))
def digest_exceptions(ctx: JobContext) -> Record:
    """Publish the day's digest of exceptions that are expiring, or have just expired."""
    return waivers.digest(ctx)


@_job("rescan:storage:clean", event=_on(state.DAY_BEGAN))
def clean_storage(ctx: JobContext) -> Record:
    """Trim the ledger, and remove blobs that nothing points to."""
    return upkeep.clean(ctx)


@_job("rescan:state:reconcile", every="5m", jitter="4m")
def reconcile_state(ctx: JobContext) -> Record:
    """Move exceptions on, queue lost work again, and raise alerts on what is late."""
    return upkeep.reconcile(ctx)
