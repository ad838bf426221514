"""Routes for maintenance windows."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, StrictBool

from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.engine.core import actors
from onbeat.engine.core.paging import page_of
from onbeat.engine.core.reader import Reader
from onbeat.engine.forecast import on_request
from onbeat.engine.operations import maintenance_windows
from onbeat.engine.runs import pools
from onbeat.model.maintenance import Maintenance, Subject
from onbeat.model.names import Name, Note
from onbeat.model.time import Instant
from onbeat.rules.forecast.maintenance import Displaced

MAX_DISPLACED = 500

routes = Routes()


class NewWindow(Subject):
    start: Instant | None = Field(None, alias="from", description="By default, now")
    end: Instant = Field(alias="to")
    reason: Note | None = None
    dry_run: StrictBool = False


class WindowView(BaseModel, serialize_by_alias=True):
    id: str | None = Field(description="null in a dry run")
    mutex: str | None
    pool: str | None
    labels: dict[str, str] | None
    start: datetime = Field(serialization_alias="from")
    end: datetime = Field(serialization_alias="to")
    state: Literal["planned", "active", "ended"]
    reason: str | None
    waiting: int = Field(description="How many runs it holds now")
    created_by: str
    created_by_name: str | None


class PlannedWindow(WindowView):
    displaced: list[Displaced] = Field(description=f"The first {MAX_DISPLACED}")
    displaced_count: int
    lost_count: int = Field(description="How many of them are skipped, missed or replaced")
    breach_count: int = Field(description="How many of them break a deadline")
    notes: list[str] = Field(description="What the forecast had to leave out")


@routes.add("POST", "/maintenance", "operator", 201, 200)
def create_window(request: Request, body: NewWindow) -> Answer[PlannedWindow]:
    """Hold the runs that need a mutex or a pool, or whose tasks have some labels, for a time (201).

    They go on in order afterwards. No run starts that is expected to reach into the window. A dry run answers 200.
    """
    engine, now = request.engine, request.engine.clock.now()
    window = maintenance_windows.draft(engine, request.tenant, body, body.start, body.end)
    found = on_request.displacement(engine, request.tenant, window)
    if body.dry_run:
        times = {"created_at": now, "expires_at": now}
        made = Maintenance(
            tenant=request.tenant, window=window, reason=body.reason, created_by=request.actor.id, **times
        )
    else:
        made = maintenance_windows.create(engine, request.actor, window, body.reason)
    planned = PlannedWindow(
        **dict(_views(request, [made])[0]) | ({"id": None} if body.dry_run else {}),
        displaced=found.runs[:MAX_DISPLACED],
        displaced_count=len(found.runs),
        lost_count=sum(each.outcome != "runs" for each in found.runs),
        breach_count=sum(bool(each.breaches) for each in found.runs),
        notes=found.notes,
    )
    return Answer(planned, 200) if body.dry_run else Answer(planned, 201, {"Location": f"/maintenance/{window.id}"})


class WindowQuery(Paging):
    since: Instant | None = Field(None, description="Only the windows that end after this. By default, now")


@routes.add("GET", "/maintenance", "viewer")
def list_windows(request: Request, query: WindowQuery) -> Items[WindowView]:
    """List maintenance windows, by their start."""
    found = maintenance_windows.ending_after(request.engine, request.tenant, query.since or request.engine.clock.now())
    page = page_of(((each.window.id, each) for each in found if each.window.id > (query.cursor or "")), query.limit)
    return items_of(page, _views(request, page.items))


@routes.add("GET", "/maintenance/{id}", "viewer")
def get_window(request: Request, id: Name) -> WindowView:
    """Get a maintenance window."""
    return _views(request, [maintenance_windows.require(Reader(request.engine.store), request.tenant, id)])[0]


@routes.add("DELETE", "/maintenance/{id}", "operator", 204)
def end_window(request: Request, id: Name) -> None:
    """End a maintenance window now, or call it off. 409 if it has ended."""
    maintenance_windows.end(request.engine, request.actor, id)


def _views(request: Request, found: list[Maintenance]) -> list[WindowView]:
    reader, now = Reader(request.engine.store), request.engine.clock.now()
    names = actors.names_of(request.engine, (each.created_by for each in found))
    return [
        WindowView(
            **dict(each.window),
            state="ended" if each.window.end <= now else "active" if each.window.start <= now else "planned",
            reason=each.reason,
            waiting=pools.load(reader, request.tenant, each.window.gate).waiting,
            created_by=each.created_by,
            created_by_name=names.get(each.created_by),
        )
        for each in found
    ]
