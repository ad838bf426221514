"""Brings images that were stored under older rules of matching up to date, without another upload."""

from functools import partial

from onbeat.rescan.storage.cas import Cas
from onbeat.rescan.storage.state import ARTIFACTS, RULES, UPGRADE, Record, log_change, seconds_since, stamp
from onbeat.sdk import JobContext

# Well within the period of reconciliation, whose next run goes on from there.
_SECONDS = 120


def upgrade(ctx: JobContext, head: Record) -> None:
    progress = ctx.store.get(UPGRADE, {})
    if RULES in (head.get("rules"), progress.get("rules")):
        return
    from onbeat.rescan.formats import Sbom
    from onbeat.rescan.formats.purls import reread
    from onbeat.rescan.inputs.artifacts import put_sbom

    began = stamp(ctx.now())
    for key, artifact in ctx.store.items(ARTIFACTS, after=progress.get("after")):
        ctx.raise_if_cancelled()
        sbom = Sbom.from_json(Cas(ctx).get(artifact["sbom"]))
        if (packages := tuple(map(reread, sbom.packages))) != sbom.packages:
            fresh = sbom._replace(packages=packages, aliases=tuple(artifact.get("aliases", ())))
            put_sbom(ctx, artifact["name"], fresh, replacing=artifact["sbom"])
        else:
            ctx.store.transact(partial(log_change, cause="rules", artifact=artifact["name"]))
        if seconds_since(ctx, began) > _SECONDS:
            ctx.store.put(UPGRADE, {"after": key})
            return
    ctx.store.put(UPGRADE, {"rules": RULES})
