"""Shows the call that a run would make, with secrets redacted. Nothing is stored or sent, and no secret is read."""

import json
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from pydantic import JsonValue

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.execution import calls
from onbeat.engine.runs import lifecycle
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.document import validate
from onbeat.model.errors import Invalid, TooLarge
from onbeat.model.run import Attempt, Run, run_id
from onbeat.model.target import KINDS, Command, UrlTarget
from onbeat.model.task import StoredTask, Task
from onbeat.ports.targets import Call
from onbeat.rules import requests
from onbeat.rules.keys import keyed, with_key
from onbeat.rules.safety.allowlist import check_allowed
from onbeat.rules.safety.redaction import REDACTED, redact, redact_task
from onbeat.rules.templates import Values

_AT_THE_CALL = "[set at the call]"


class Preview(NamedTuple):
    kind: str
    # A URL, an ARN, a job or a command.
    to: str = ""
    method: str | None = None
    headers: dict[str, str] | None = None
    body: str | None = None
    # The paths that have no value here. Their fields are shown as written.
    missing: tuple[str, ...] = ()
    error: str | None = None


def preview(
    engine: Engine,
    stored: StoredTask,
    as_of: datetime,
    params: dict[str, JsonValue] | None = None,
    key: str | None = None,
    *,
    slot: datetime | None = None,
) -> Preview:
    """Returns the first attempt's call, for a slot or else for a run that is triggered by hand."""
    # It is built from what a viewer may see, so no template can bring a secret out by another name.
    document, tenant, missing = redact_task(stored.document), stored.tenant, list[str]()
    globs = require_tenant(Reader(engine.store), tenant).limits.allowed_targets
    run = Run(
        id=run_id(tenant, stored.name, as_of, None if slot else "preview"),
        tenant=tenant,
        task=stored.name,
        slot=slot,
        fire_at=as_of,
        params=redact(params) or None,
        attempt=1,
        attempts=(Attempt(started_at=as_of, fence=1, owner=""),),
    )
    try:
        task = validate(Task, document)
        check_allowed(task.target, ["*"] if stored.definition else globs)
        run = lifecycle.working_for(with_key(run, task) if key is None else keyed(run, key), as_of)
        envelope = calls.envelope_of(engine, run, task, REDACTED if task.target.completion == "callback" else None)
        values = Values(envelope, task.zone_name, lambda *_: REDACTED, missing)
        call = calls.call_of(run, task, calls.payload_of(engine, task, values), values, globs)
        shown = _request(call, task.target) if isinstance(task.target, UrlTarget) else _other(call)
    except (Invalid, TooLarge) as error:
        return Preview(next(kind for kind in reversed(KINDS) if kind in document["target"]), error=str(error))
    return shown._replace(missing=tuple(dict.fromkeys(missing)))


def _request(call: Call, target: UrlTarget) -> Preview:
    body = requests.body_of(target, call.headers, call.payload)
    headers = requests.with_usual_headers(target, call.headers, has_body=body is not None)
    if auth := target.auth:
        headers["Authorization"] = (
            f"{'Bearer' if auth.oauth2 else 'Basic' if auth.basic else 'AWS4-HMAC-SHA256'} {REDACTED}"
        )
    headers |= {
        "Idempotency-Key": call.idempotency_key,
        "traceparent": call.traceparent,
        "webhook-id": call.idempotency_key,
    }
    headers |= dict.fromkeys(("webhook-timestamp", "webhook-signature"), _AT_THE_CALL)
    url = (call.url or target.url).replace(quote(REDACTED), REDACTED)
    return Preview(
        "url",
        url,
        target.method,
        headers,
        None if body is None else body.decode().replace(quote_plus(REDACTED), REDACTED),
    )


def _other(call: Call) -> Preview:
    target = call.target
    to = target.text if isinstance(target, Command) else getattr(target, "job", ", ".join(target.arns.values()))
    return Preview(target.kind, to, body=json.dumps(call.payload, ensure_ascii=False))
