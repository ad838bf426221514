"""Routes for named throttles."""

from datetime import datetime

from pydantic import Field

from onbeat.api.http.conditions import etag, precondition
from onbeat.api.http.routing import Answer, Items, Paging, Request, Routes, items_of
from onbeat.engine.core.paging import page_of_partition
from onbeat.engine.core.reader import Reader
from onbeat.engine.operations import jobs
from onbeat.engine.runs import pools
from onbeat.engine.tasks import throttles
from onbeat.model.document import validate
from onbeat.model.names import Name
from onbeat.model.pool import Pool, pool_name
from onbeat.model.precondition import UNCONDITIONAL, Precondition
from onbeat.model.throttle import NamedThrottle, Rate, throttle_partition

routes = Routes()


class ThrottleView(Rate):
    name: str
    used: int = Field(description="How many starts count against it now")
    waiting: int
    updated_at: datetime


@routes.add("GET", "/throttles", "viewer")
def list_throttles(request: Request, query: Paging) -> Items[ThrottleView]:
    """List the named throttles."""
    partition = throttle_partition(request.tenant)
    page = page_of_partition(request.engine.store, NamedThrottle, partition, limit=query.limit, after=query.cursor)
    return items_of(page, _views(request, page.items))


@routes.add("GET", "/throttles/{name}", "viewer")
def get_throttle(request: Request, name: Name) -> Answer[ThrottleView]:
    """Get a throttle, with its `ETag`."""
    throttle = throttles.require_throttle(Reader(request.engine.store), request.tenant, name)
    return Answer(_views(request, [throttle])[0], headers=etag(throttle.version))


@routes.add("PUT", "/throttles/{name}", "admin", 201, 200, reads=Rate, remembered=True)
def put_throttle(request: Request, name: Name) -> Answer[ThrottleView]:
    """Create a throttle (201), or change it (200). The change applies to the runs that are waiting too.

    It takes `If-Match` and `If-None-Match: *`.
    """
    read_only = ThrottleView.model_fields.keys() - Rate.model_fields.keys()
    rate = validate(Rate, {field: value for field, value in request.json.items() if field not in read_only})
    throttle, created = put_for_jobs_too(request, name, rate, precondition(request))
    return Answer(_views(request, [throttle])[0], 201 if created else 200, etag(throttle.version))


def put_for_jobs_too(
    request: Request, name: str, rate: Rate, expected: Precondition = UNCONDITIONAL
) -> tuple[NamedThrottle, bool]:
    """A job that names the throttle could not become a task without it."""
    throttle, created = throttles.put_throttle(request.engine, request.actor, name, rate, expected)
    if created and any(job.document.get("throttle") == name for job in request.engine.catalog.values()):
        jobs.sync(request.engine, request.tenant)
    return throttle, created


@routes.add("DELETE", "/throttles/{name}", "admin", 204)
def delete_throttle(request: Request, name: Name) -> None:
    """Delete a throttle. 409 if a task uses it."""
    throttles.delete_throttle(request.engine, request.actor, name)


def _views(request: Request, named: list[NamedThrottle]) -> list[ThrottleView]:
    reader, now = Reader(request.engine.store), request.engine.clock.now()
    names = [pool_name("throttle", each.name) for each in named]
    reader.fetch([*(each.key for each in named), *(Pool.key_of(request.tenant, name) for name in names)])
    return [
        ThrottleView(
            **dict(each.rate), name=each.name, used=pool.used(now), waiting=pool.waiting, updated_at=each.updated_at
        )
        for each, pool in zip(named, (pools.load(reader, request.tenant, name) for name in names), strict=True)
    ]
