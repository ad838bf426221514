"""Routes by which a target with `completion: callback` reports. The bearer is the attempt's own token."""

import json
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, JsonValue, StrictBool, StrictInt

from onbeat.api.http.routing import Request, Routes
from onbeat.api.routes.runs import RunId
from onbeat.engine.execution import callbacks
from onbeat.engine.runs import run_logs
from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.logs import Level
from onbeat.model.names import TenantName
from onbeat.model.run import Progress, Run, State
from onbeat.model.time import Duration, Instant
from onbeat.ports.targets import MAX_REPLY_BYTES, Outcome

routes = Routes()


class Receipt(BaseModel):
    state: State
    lease_expires_at: datetime | None = Field(description="The target must send its next heartbeat before this time")
    timeout_at: datetime | None
    cancelled: bool = Field(description="Tells an agent to stop the command, and then complete the attempt")


class Heartbeat(Document):
    progress: Progress | None = None


@routes.add("POST", "/callbacks/{tenant}/{id}/heartbeat", "callback")
def callback_heartbeat(request: Request, tenant: TenantName, id: RunId, body: Heartbeat) -> Receipt:
    """Renew the attempt's lease. 409 means that the attempt has ended, and the work should stop."""
    return _receipt(callbacks.heartbeat(request.engine, callbacks.Bearer(tenant, id, request.bearer), body.progress))


class Line(Document):
    message: str
    level: Level = "info"
    at: Instant | None = None


def _as_line(value: object) -> object:
    return {"message": value} if isinstance(value, str) else value


class Lines(Document):
    lines: list[Annotated[Line, BeforeValidator(_as_line, json_schema_input_type=Line | str)]] = Field(
        max_length=run_logs.MAX_LINES_PER_APPEND
    )
    offset: Annotated[StrictInt, Field(ge=0)] | None = Field(
        None,
        description="How many lines targets had added to the run's log before these. A repeat then adds none twice",
    )


@routes.add("POST", "/callbacks/{tenant}/{id}/logs", "callback")
def callback_logs(request: Request, tenant: TenantName, id: RunId, body: Lines) -> Receipt:
    """Add lines to the run's log."""
    lines = [run_logs.Written(line.message, line.level, line.at) for line in body.lines]
    return _receipt(
        callbacks.append_logs(request.engine, callbacks.Bearer(tenant, id, request.bearer), lines, body.offset)
    )


def _small(result: JsonValue) -> JsonValue:
    if (size := len(json.dumps(result, ensure_ascii=False).encode())) > MAX_REPLY_BYTES:
        raise ValueError(f"is {size} bytes as JSON; the limit is {MAX_REPLY_BYTES}")
    return result


class Completion(Document):
    state: Literal["succeeded", "failed"] | None = Field(
        None, description="How the attempt ended. The default is failed if error is given"
    )
    result: Annotated[JsonValue, AfterValidator(_small)] = None
    error: str | None = None
    retry: StrictBool = Field(True, description="If false, a failed run is not retried")
    retry_after: Duration | None = None
    stopped: Literal["cancelled", "timed_out", "lost"] | None = Field(
        None, description="Why the work was stopped before its end. It is recorded in place of failed"
    )


@routes.add("POST", "/callbacks/{tenant}/{id}/complete", "callback")
def callback_complete(request: Request, tenant: TenantName, id: RunId, body: Completion) -> Receipt:
    """End the attempt."""
    if body.state == "succeeded" and body.error:
        raise Invalid("error", "cannot be given with state: succeeded")
    # One worker sends this for an exception with no message, and another for no exception.
    if body.state is None and body.error == "":
        raise Invalid("error", "is empty; leave it out for a success, or add state: succeeded or failed")
    if body.state == "succeeded" and body.stopped:
        raise Invalid("stopped", "cannot be given with state: succeeded")
    if body.stopped == "cancelled" and not body.error:
        outcome = Outcome("stopped")
    elif body.state == "failed" or body.error or body.stopped:
        error = body.error or "the target reported a failure"
        outcome = Outcome("failed", error=error, retryable=body.retry, retry_after=body.retry_after)
    else:
        outcome = Outcome("succeeded", result=body.result)
    return _receipt(
        callbacks.complete(request.engine, callbacks.Bearer(tenant, id, request.bearer), outcome, body.stopped)
    )


def _receipt(run: Run) -> Receipt:
    lease = run.lease
    return Receipt(
        state=run.state,
        lease_expires_at=lease.expires_at if lease else None,
        timeout_at=lease.timeout_at if lease else None,
        cancelled=run.cancel_reason is not None,
    )
