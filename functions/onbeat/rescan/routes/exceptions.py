"""Routes for exceptions."""

from pydantic import Field

from onbeat.rescan.inputs import waivers
from onbeat.rescan.jobs import jobs
from onbeat.rescan.models import ExceptionState, Paging, Waiver
from onbeat.rescan.storage.paging import page_of, stored_rows
from onbeat.rescan.storage.state import EXCEPTIONS, Record, require
from onbeat.sdk import Response, RouteContext


class ExceptionQuery(Paging):
    state: ExceptionState | None = None
    open: bool = Field(False, description="Only those that have not expired or been revoked")


@jobs.route("POST", "/exceptions", role="admin", status=201)
def create_exception(ctx: RouteContext, body: Waiver) -> Response:
    """Waive an advisory for a time."""
    from onbeat.rescan.inputs.artifacts import check_purl

    if body.scope.purl is not None:
        check_purl(body.scope.purl, "scope.purl")
    waiver = waivers.create(ctx, body)
    ctx.audit("exception.create", waiver["id"], advisory=body.advisory, effect=body.effect, owner=body.owner)
    return Response(waiver, headers={"Location": f"/exceptions/{waiver['id']}"})


@jobs.route("GET", "/exceptions", role="viewer")
def list_exceptions(ctx: RouteContext, query: ExceptionQuery) -> Record:
    """List exceptions, newest first."""
    rows = ((at, waivers.view_of(each, ctx.now())) for at, each in stored_rows(ctx, EXCEPTIONS, query, reverse=True))

    def keeps(state: str) -> bool:
        return query.state in (None, state) and not (query.open and state in waivers.ENDED)

    return page_of(((at, each if keeps(each["state"]) else None) for at, each in rows), query)


@jobs.route("GET", "/exceptions/{id}", role="viewer")
def get_exception(ctx: RouteContext, id: str) -> Record:
    """An exception."""
    return waivers.view_of(require(ctx.store, EXCEPTIONS, id, "exception"), ctx.now())


@jobs.route("DELETE", "/exceptions/{id}", role="admin")
def revoke_exception(ctx: RouteContext, id: str) -> Record:
    """Revoke an exception. It stays on record, and what it covered is evaluated again."""
    waiver = waivers.revoke(ctx, id)
    ctx.audit("exception.revoke", id, advisory=waiver["advisory"])
    return waiver
