"""Reads `If-Match` and `If-None-Match`, and writes `ETag`."""

import re

from onbeat.api.http.routing import Request
from onbeat.engine.tasks.register import ANY_REVISION
from onbeat.model.errors import Invalid
from onbeat.model.precondition import ANY_VERSION, Precondition

_TAG = re.compile(r'(?:W/)?"?([0-9a-z]{1,32}|\*)"?')


def etag(version: str | int) -> dict[str, str]:
    return {"ETag": f'"{version}"'}


def precondition(request: Request) -> Precondition:
    if (header := request.header("if-match")) is None:
        return Precondition(absent=must_be_new(request))
    if not (tag := _TAG.fullmatch(header.strip())):
        raise Invalid("If-Match", "must be the ETag of an earlier reply, or *")
    return Precondition(tag[1], must_be_new(request))


def must_be_new(request: Request) -> bool:
    if (header := request.header("if-none-match")) is not None and header.strip() != ANY_VERSION:
        raise Invalid("If-None-Match", "must be *")
    return header is not None


def if_match(request: Request) -> int | None:
    """For a task, whose ETag is its revision."""
    if (header := request.header("if-match")) is None:
        return None
    if header.strip() == ANY_VERSION:
        return ANY_REVISION
    if revision := re.fullmatch(r'(?:W/)?"?([0-9]{1,12})"?', header.strip()):
        return int(revision[1])
    raise Invalid("If-Match", 'must be a revision, such as "3"')
