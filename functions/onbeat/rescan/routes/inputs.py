"""Routes that take SBOMs, advisories, VEX, signals and settings."""

from pydantic import Field

from onbeat.rescan.findings.queries import artifact_view, notes_view
from onbeat.rescan.jobs import IMPORT_JOB, jobs
from onbeat.rescan.models import ArtifactName, Model, RuntimeFacts, Settings, UploadId
from onbeat.rescan.storage.state import SETTINGS, Record, settings_of
from onbeat.sdk import Invalid, Response, RouteContext


class Uploaded(Model):
    upload: UploadId | None = Field(None, description="The id of an upload to read instead of the request's body")


class SbomQuery(Uploaded):
    artifact: ArtifactName


class NewUpload(Model):
    size: int = Field(description="In bytes")


def _content(ctx: RouteContext, query: Uploaded) -> bytes:
    if query.upload is None:
        return ctx.data
    _refuse_body(ctx)
    if (data := ctx.blobs.get_upload(query.upload)) is None:
        raise Invalid("upload", "has not been sent to its URL, or has been read already")
    return data


def _refuse_body(ctx: RouteContext) -> None:
    if ctx.data:
        raise Invalid("upload", "takes the place of the body, so send one or the other")


@jobs.route("POST", "/rescan/uploads", role="operator", status=201)
def create_rescan_upload(ctx: RouteContext, body: NewUpload) -> Record:
    """Get a URL to PUT a large file to. Then pass its id as `upload`, in place of a body."""
    return ctx.blobs.new_upload(body.size)._asdict()


@jobs.route("POST", "/sboms", role="operator", status=201)
def upload_sbom(ctx: RouteContext, query: SbomQuery) -> Record:
    """Add or replace an artifact's SBOM: CycloneDX or SPDX, as it is or in an attestation, gzipped or not."""
    from onbeat.rescan.formats import read_sbom
    from onbeat.rescan.inputs.artifacts import put_sbom
    from onbeat.rescan.inputs.index import note_upload

    sbom = read_sbom(_content(ctx, query))
    artifact = put_sbom(ctx, query.artifact, sbom)
    note_upload(ctx, artifact["number"], sbom)
    ctx.audit("sbom.upload", query.artifact, sbom=artifact["sbom"])
    if query.upload:
        ctx.blobs.delete_upload(query.upload)
    return {"artifact": query.artifact, **artifact_view(artifact), "notes": notes_view(sbom.notes)}


@jobs.route("DELETE", "/artifacts/{name:path}", role="operator", status=204)
def delete_artifact(ctx: RouteContext, name: str) -> None:
    """Remove an artifact. It disappears from findings, impact, diffs and graphs at once."""
    from onbeat.rescan.inputs.artifacts import remove

    remove(ctx, name)
    ctx.audit("artifact.delete", name)


@jobs.route("POST", "/advisories", role="operator", status=201)
def upload_advisories(ctx: RouteContext, query: Uploaded) -> Response:
    """Add or update OSV advisories: a record, a list, JSON Lines or a zip. With `upload`, answers 202 and a run."""
    from onbeat.rescan.formats import read_advisories
    from onbeat.rescan.inputs.advisories import add_advisories

    if query.upload:
        _refuse_body(ctx)
        return Response(ctx.trigger(IMPORT_JOB, query).require(), 202)
    counts = add_advisories(ctx, read_advisories(ctx.data))
    ctx.audit("advisories.upload", "advisories", **counts)
    return Response(counts)


@jobs.route("POST", "/vex", role="operator", status=201)
def upload_vex(ctx: RouteContext, query: Uploaded) -> Record:
    """Add an OpenVEX or CycloneDX VEX document. A later version of a document replaces the earlier ones."""
    from onbeat.rescan.formats import Note, read_vex
    from onbeat.rescan.inputs.statements import add_statements

    notes: list[Note] = []
    statements = read_vex(_content(ctx, query), notes.append)
    counts = add_statements(ctx, statements)
    ctx.audit("vex.upload", (statements and statements[0].document) or "vex", **counts)
    if query.upload:
        ctx.blobs.delete_upload(query.upload)
    return counts | ({"notes": notes_view(notes), "note_count": len(notes)} if notes else {})


@jobs.route("POST", "/signals/runtime-facts", role="operator", status=202)
def report_runtime_facts(ctx: RouteContext, body: RuntimeFacts) -> Record:
    """Report what an artifact called at run time, and the digest that was seen running."""
    from onbeat.rescan.inputs.artifacts import add_signals

    receipt = add_signals(ctx, body)
    ctx.audit("signals.report", body.artifact, events=len(body.events))
    return receipt


@jobs.route("GET", "/rescan/settings", role="admin")
def get_rescan_settings(ctx: RouteContext) -> Settings:
    """Get the tenant's rescan settings, with their defaults filled in."""
    return settings_of(ctx)


@jobs.route("PUT", "/rescan/settings", role="admin")
def put_rescan_settings(ctx: RouteContext, body: Settings) -> Settings:
    """Replace the tenant's rescan settings."""
    if body.osv:
        ctx.check_url(body.osv.url, "osv.url")
    ctx.store.put(SETTINGS, given := body.model_dump(exclude_unset=True))
    ctx.audit("rescan.settings", "settings", fields=sorted(given))
    return body
