"""Turns a claim into a call, and a call's outcome into something safe to store."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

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
from onbeat.model.names import SECRET_PATTERN
from onbeat.model.request import OAuth2
from onbeat.model.run import Run
from onbeat.model.target import AgentTarget, Command, EventTarget, UrlTarget
from onbeat.model.task import StoredTask, Task
from onbeat.model.time import format_instant, format_optional
from onbeat.model.webhook import secret_name
from onbeat.ports.secrets import SIGNING_KEYS
from onbeat.ports.targets import Call, OAuthClient, Outcome
from onbeat.ports.timers import Wake
from onbeat.rules import requests
from onbeat.rules.input import fill_input
from onbeat.rules.params import params_of
from onbeat.rules.safety.allowlist import allows_private, check_allowed, check_url
from onbeat.rules.safety.redaction import redact, scrub, secrets_in
from onbeat.rules.target_checks import secret_names
from onbeat.rules.templates import Values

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
    if run.is_delivery:
        body, keys = webhook_calls.payload(engine, run, task), webhook_calls.signing_keys(engine, run)
        call = call_of(run, task, body, Values({}), limits.allowed_targets, keys)
        call = webhook_calls.as_mail(call, task, limits.allowed_targets)
    else:
        # An agent keeps its token to itself.
        own = None if isinstance(target, AgentTarget) else token
        values = Values(envelope_of(engine, run, task, own), task.zone_name, partial(read_secret, engine, run.tenant))
        keys = signing_keys(engine, run.tenant) if isinstance(target, UrlTarget) else ()
        call = call_of(run, task, payload_of(engine, task, values), values, limits.allowed_targets, keys)
    in_url = secrets_in(call.url) if call.url else []
    return call, [*secret_values(engine, run, task), *in_url, *filter(None, [token])]


def payload_of(engine: Engine, task: Task, values: Values) -> JsonValue:
    """Returns the target's `input` filled in, or else the envelope."""
    if task.target.input is None:
        return within_limit(dict(values.envelope), task.target.kind, engine.settings.public_url)
    return fill_input(task.target.input, values)


def call_of(
    run: Run, task: Task, payload: JsonValue, values: Values, globs: Sequence[str], keys: tuple[str, ...] = ()
) -> Call:
    """Returns the call of the run's present attempt. `globs` are the tenant's `allowed_targets`."""
    target, headers, url, oauth, private = task.target, {}, None, None, False
    if isinstance(target, UrlTarget):
        headers = requests.own_headers(target, values)
        if target.path or target.query:
            check_url(url := requests.url_of(target, values), globs)
        private = allows_private(url or target.url, globs)
        oauth = (
            _oauth_client(run.tenant, target.auth.oauth2, values, globs) if target.auth and target.auth.oauth2 else None
        )
    return Call(
        tenant=run.tenant,
        task=run.task,
        run_id=run.id,
        attempt=run.attempt,
        target=target,
        payload=payload,
        idempotency_key=run.idempotency_key,
        traceparent=run.span(run.attempt).traceparent,
        timeout=call_timeout(task),
        headers=headers,
        signing_keys=keys,
        allow_private=private,
        as_of=format_instant(run.as_of),
        url=url,
        oauth=oauth,
    )


def _oauth_client(tenant: str, written: OAuth2, values: Values, globs: Sequence[str]) -> OAuthClient:
    return OAuthClient(
        tenant,
        written.token_url,
        requests.text_in(values, "target.auth.oauth2.client_id", written.client_id),
        requests.text_in(values, "target.auth.oauth2.client_secret", written.client_secret),
        written.scopes,
        written.audience,
        in_body=written.client_auth == "body",
        allow_private=allows_private(written.token_url, globs),
    )


def read_secret(engine: Engine, tenant: str, field: str, name: str, *, strip: bool = True) -> str:
    """Returns a secret's value. Raises `Invalid`, for this field, if it does not exist."""
    # A task from a release without $secret may hold any text there, and Onbeat's own secrets are not for tenants.
    if not re.fullmatch(SECRET_PATTERN, name) or (value := engine.secrets.get(tenant, name)) is None:
        raise Invalid(field, f"the secret {name[:128]} does not exist")
    return value.strip() if strip else value


def emission(engine: Engine, run: Run, call: Call) -> StoredEvent | None:
    """Returns the record of the event that an `event` target sends, or None for any other target.

    The tenant's own tasks and webhooks receive the event once the call has succeeded.
    """
    if not isinstance(call.target, EventTarget):
        return None
    entry, detail = call.target.event, EventTarget.detail(call.payload, run.tenant)
    now = engine.clock.now()
    event = Event(id=run.idempotency_key, source=entry.source, detail_type=entry.detail_type, time=now, detail=detail)
    return stash_event(engine, run.tenant, event, (*run.chain, run.task), run.span(run.attempt))


def secret_values(engine: Engine, run: Run, task: Task) -> list[str]:
    """Returns the secret values that the target receives, and might repeat in its output."""
    target = task.target
    values = secrets_in(params_of(run, task)) + secrets_in(target.input)
    if isinstance(target, UrlTarget):
        values += secrets_in(target.url) + (webhook_calls.secrets_of(target.url) if run.is_delivery else [])
        values += filter(None, [webhook_calls.routing_key(engine, run, task)] if run.is_delivery else [])
    elif isinstance(target, Command):
        values += secrets_in(target.command if isinstance(target.command, str) else [*target.command])
    for place, value in target.named_values.items():
        # The word "auth" would make a user's name look secret.
        values += secrets_in({place.rpartition(".")[2]: value}) if isinstance(value, str) else []
    for name in secret_names(target):
        with suppress(Invalid):
            values += filter(None, [read_secret(engine, run.tenant, "", name)])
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
    if run.is_delivery:
        yield secret_name(run.task)
    elif isinstance(task.target, UrlTarget):
        yield SIGNING_KEYS
    yield from (name for name in secret_names(task.target) if re.fullmatch(SECRET_PATTERN, name))


def envelope_of(engine: Engine, run: Run, task: Task, token: str | None) -> dict[str, JsonValue]:
    """Returns what the target is told of the run's present attempt."""
    callback_url = f"{engine.settings.public_url}/callbacks/{run.tenant}/{run.id}"
    envelope: dict[str, JsonValue] = {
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
    if task.is_job:
        envelope |= {"idempotency_key": run.idempotency_key, "parent": run.parent}
    elif isinstance(task.target, EventTarget):
        # Params are redacted because any listener can read an event, whereas a call goes to one target.
        envelope["params"] = redact(envelope["params"])
    return envelope
