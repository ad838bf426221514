"""Turns a claim into a call, and a call's outcome into something safe to store."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import JsonValue

from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import load_event, stash_event
from onbeat.engine.core.reader import Reader
from onbeat.engine.execution import webhook_calls
from onbeat.engine.execution.claim import Claim, call_timeout
from onbeat.engine.execution.upstream import upstream_of, within_limit
from onbeat.engine.tenants.secrets import signing_keys
from onbeat.model.errors import Damaged, Invalid, NewerFormat
from onbeat.model.event import Event, StoredEvent
from onbeat.model.json import clip
from onbeat.model.run import Run
from onbeat.model.target import CommandTarget, EventTarget, SecretRef, UrlTarget, check_header_value
from onbeat.model.task import StoredTask, Task
from onbeat.model.time import format_instant, format_optional
from onbeat.model.webhook import secret_name
from onbeat.ports.secrets import SIGNING_KEYS
from onbeat.ports.targets import Call, Outcome
from onbeat.ports.timers import Wake
from onbeat.rules.input import fill_input
from onbeat.rules.params import params_of
from onbeat.rules.safety.allowlist import allows_private, check_allowed
from onbeat.rules.safety.redaction import redact, scrub, secrets_in

MAX_ERROR_BYTES = 1000


def planned(engine: Engine, wakes: Sequence[Wake]) -> list[tuple[Run, Task]]:
    """Returns the runs of these wakes with their tasks, leaving out any that is gone or cannot be read."""
    reader, found = Reader(engine.store), []
    runs = reader.many(Run, (Run.key_of(wake.tenant, wake.run_id) for wake in wakes))
    reader.fetch(StoredTask.key_of(run.tenant, run.task) for run in runs)
    for run in runs:
        with suppress(Damaged, NewerFormat):
            if stored := reader.get(StoredTask, StoredTask.key_of(run.tenant, run.task)):
                found.append((run, stored.spec))
    return found


def read_secrets(engine: Engine, runs: Iterable[tuple[Run, Task]]) -> None:
    """Fetches together the secrets that `prepare` needs for these runs."""
    engine.secrets.read_ahead((run.tenant, name) for run, task in runs for name in _secret_names(run, task))


def prepare(engine: Engine, claim: Claim) -> tuple[Call, list[str]]:
    """Returns the call for a claim, and the secret values in it.

    Raises `Invalid` if the target is no longer allowed or a secret is missing.
    """
    run, task, limits, token = claim.run, claim.task, claim.limits, claim.callback_token
    target = task.target
    check_allowed(target, limits.allowed_targets)
    if webhook_calls.is_delivery(run):
        payload, keys = webhook_calls.payload(engine, run, task), webhook_calls.signing_keys(engine, run)
    else:
        envelope = _envelope(engine, run, task, token)
        if task.is_job:
            envelope |= {"idempotency_key": run.idempotency_key, "parent": run.parent}
        elif isinstance(target, EventTarget):
            # Params are redacted because any listener can read an event, whereas a call goes to one target.
            envelope["params"] = redact(envelope["params"])
        if target.input is None:
            payload = within_limit(envelope, target.kind, engine.settings.public_url)
        else:
            payload = fill_input(target.input, envelope)
        keys = signing_keys(engine, run.tenant) if isinstance(target, UrlTarget) else ()
    span = hashlib.sha256(f"{run.idempotency_key}\0{run.attempt}".encode()).hexdigest()[:16]
    call = Call(
        tenant=run.tenant,
        task=run.task,
        run_id=run.id,
        attempt=run.attempt,
        target=target,
        payload=payload,
        idempotency_key=run.idempotency_key,
        traceparent=f"00-{run.trace_id}-{span}-01",
        timeout=call_timeout(task),
        headers=_headers(engine, run.tenant, task),
        signing_keys=keys,
        allow_private=isinstance(target, UrlTarget) and allows_private(target.url, limits.allowed_targets),
        as_of=format_instant(run.as_of),
    )
    return call, [*secret_values(engine, run, task), *filter(None, [token])]


def emission(engine: Engine, run: Run, call: Call) -> StoredEvent | None:
    """Returns the record of the event that an `event` target sends, or None for any other target.

    The tenant's own tasks and webhooks receive the event once the call has succeeded.
    """
    if not isinstance(call.target, EventTarget):
        return None
    entry, detail = call.target.event, EventTarget.detail(call.payload, run.tenant)
    now = engine.clock.now()
    event = Event(id=run.idempotency_key, source=entry.source, detail_type=entry.detail_type, time=now, detail=detail)
    return stash_event(engine, run.tenant, event, (*run.chain, run.task))


def secret_values(engine: Engine, run: Run, task: Task) -> list[str]:
    """Returns the secret values that the target receives, and might repeat in its output."""
    target = task.target
    values = secrets_in(params_of(run, task)) + secrets_in(target.input)
    if isinstance(target, UrlTarget):
        values += secrets_in(target.url) + (
            webhook_calls.secrets_of(target.url) if webhook_calls.is_delivery(run) else []
        )
    elif isinstance(target, CommandTarget):
        values += secrets_in(target.command if isinstance(target.command, str) else [*target.command])
    for name, value in target.named_values.items():
        if isinstance(value, SecretRef):
            values += filter(None, [(engine.secrets.get(run.tenant, value.secret) or "").strip()])
        else:
            values += secrets_in({name: value})
    return values


def stored_secret_values(engine: Engine, run: Run) -> list[str]:
    """Returns `secret_values` from the stored task, for a process that did not make the call."""
    try:
        stored = Reader(engine.store).get(StoredTask, StoredTask.key_of(run.tenant, run.task))
        return secret_values(engine, run, stored.spec) if stored else secrets_in(run.params)
    except Damaged:
        return secrets_in(run.params)


def sanitise(outcome: Outcome, secrets: list[str]) -> Outcome:
    """Returns the outcome with secrets removed from its result and error, and the error cut to its size limit."""
    if outcome.result is None and outcome.error is None:
        return outcome
    error = outcome.error and clip(scrub(outcome.error, secrets), MAX_ERROR_BYTES)
    return replace(outcome, result=scrub(redact(outcome.result), secrets), error=error)


def _secret_names(run: Run, task: Task) -> Iterator[str]:
    if webhook_calls.is_delivery(run):
        yield secret_name(run.task)
    elif isinstance(task.target, UrlTarget):
        yield SIGNING_KEYS
    yield from (value.secret for value in task.target.named_values.values() if isinstance(value, SecretRef))


def _envelope(engine: Engine, run: Run, task: Task, token: str | None) -> dict[str, JsonValue]:
    callback_url = f"{engine.settings.public_url}/callbacks/{run.tenant}/{run.id}"
    return {
        "run_id": run.id,
        "task": run.task,
        "tenant": run.tenant,
        "slot": format_optional(run.slot),
        "as_of": format_instant(run.as_of),
        "key": run.key_value,
        "attempt": run.attempt,
        "fence": run.attempts[-1].fence,
        "params": params_of(run, task),
        "event": load_event(engine, run.tenant, run.event).as_json() if run.event else None,
        "upstream": upstream_of(engine, run),
        "callback": {"url": callback_url, "token": token} if token else None,
    }


def _headers(engine: Engine, tenant: str, task: Task) -> dict[str, str]:
    headers = task.target.headers if isinstance(task.target, UrlTarget) else {}
    return {
        name: _secret_header(engine, tenant, name, value.secret) if isinstance(value, SecretRef) else value
        for name, value in headers.items()
    }


def _secret_header(engine: Engine, tenant: str, header: str, secret: str) -> str:
    if (value := engine.secrets.get(tenant, secret)) is None:
        raise Invalid(f"target.headers.{header}", f"the secret {secret} does not exist")
    try:
        return check_header_value(value.strip())
    except ValueError as error:
        raise Invalid(f"target.headers.{header}", f"the secret {secret} {error}") from None
