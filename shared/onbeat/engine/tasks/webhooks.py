"""Creating, listing and deleting webhooks."""

import secrets
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from pydantic import JsonValue

from onbeat.engine.core import alerts, audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.events import subscriptions
from onbeat.engine.runs import pools
from onbeat.engine.runs.quarantine import SYSTEM
from onbeat.engine.tasks import rescheduling
from onbeat.engine.tenants.secrets import new_signing_key
from onbeat.engine.tenants.tenants import require_tenant
from onbeat.model.access import Actor
from onbeat.model.document import validate
from onbeat.model.errors import Conflict, Invalid, NotFound
from onbeat.model.event import OWN_SOURCE
from onbeat.model.mail import is_mailto, recipients_of
from onbeat.model.pool import pool_name
from onbeat.model.run import run_partition
from onbeat.model.target import UrlTarget
from onbeat.model.task import DELIVERY_POLICY, StoredTask, Task
from onbeat.model.webhook import FORMAT_LABEL, MAIL_URL, MAX_WEBHOOKS, NewWebhook, Webhook, Webhooks, secret_name
from onbeat.rules.patterns import compile_pattern
from onbeat.rules.safety.allowlist import check_allowed, check_recipients
from onbeat.rules.safety.redaction import REDACTED, redact

# The most calls to one webhook at once. A delivery that waits to be tried again is not counted.
MAX_IN_PROGRESS = 16
MAX_RETIRED = 1000
_PAGED = (alerts.FIRED, alerts.RESOLVED)
# DynamoDB may take days to remove an item that has expired.
EXPIRY_LAG = timedelta(days=7)


def load(source: Reader | Transaction, tenant: str) -> Webhooks:
    """Returns the record of the tenant's webhooks, which is empty if it has never had any."""
    return source.get(Webhooks, Webhooks.key_of(tenant)) or Webhooks(tenant=tenant)


def delivery_partitions(engine: Engine, tenant: str) -> frozenset[str]:
    """Returns the partitions that hold webhook deliveries, so that a run's key shows whether it is a delivery."""
    known = load(Reader(engine.store), tenant)
    return frozenset(run_partition(tenant, task) for task in (*(hook.task for hook in known.hooks), *known.retired))


def create(engine: Engine, actor: Actor, wanted: NewWebhook) -> tuple[Webhook, str]:
    """Creates a webhook and the internal task that delivers to it. Returns the webhook and its signing secret."""
    url = wanted.destination
    _check(engine, wanted)
    hook = Webhook(
        id=secrets.token_hex(8),
        url=url if is_mailto(url) else _masked(url) if _is_slack(wanted) else redact(url),
        events=_PAGED if wanted.format == "pagerduty" else tuple(dict.fromkeys(wanted.events)),
        match=wanted.match,
        format=wanted.sent_as,
        routing_key=wanted.routing_key,
        created_at=engine.clock.now(),
        created_by=actor.id,
    )
    stored, secret = _as_task(actor.tenant, hook, url), new_signing_key()

    def step(txn: Transaction) -> None:
        known = _with_room(txn, actor.tenant, url)
        txn.put(known.but(hooks=(*known.hooks, hook)))
        txn.put(stored.but(subscribed=subscriptions.subscribe(txn, stored)))
        shown = url if is_mailto(url) else _masked(url)
        audit.record(txn, actor, "webhook.create", hook.id, url=shown, events=list(hook.events), format=hook.format)

    _with_room(Reader(engine.store), actor.tenant, url)
    # The secret is stored first, so a crash can leave an unused secret, but never a webhook that cannot sign.
    engine.secrets.put(actor.tenant, secret_name(hook.task), secret)
    try:
        transact(engine, step)
    except (Conflict, Invalid, NotFound):
        engine.secrets.delete(actor.tenant, secret_name(hook.task))
        raise
    return hook, secret


def delete(engine: Engine, actor: Actor, identity: str) -> None:
    """Deletes a webhook and its secret. Its history is kept, and waiting or retrying deliveries are cancelled."""
    tenant, follow_up = actor.tenant, rescheduling.FollowUp(engine, actor.tenant)

    def step(txn: Transaction) -> Webhook:
        known, kept_until = load(txn, tenant), txn.now + engine.settings.retention
        if (hook := next((hook for hook in known.hooks if hook.id == identity), None)) is None:
            raise NotFound(f"There is no webhook {identity}")
        retired: list[tuple[str, datetime]] = [each for each in known.retired.items() if each[1] > txn.now]
        retired.append((hook.task, kept_until + EXPIRY_LAG))
        others = tuple(other for other in known.hooks if other is not hook)
        txn.put(known.but(hooks=others, retired=dict(retired[-MAX_RETIRED:])))
        _remove_task(txn, tenant, hook, follow_up)
        alerts.resolve(txn, tenant, "webhook_disabled", identity)
        audit.record(txn, actor, "webhook.delete", identity)
        return hook

    hook = transact(engine, step)
    follow_up.run()
    engine.secrets.delete(tenant, secret_name(hook.task))


def disable(engine: Engine, tenant: str, task: str) -> None:
    """Stops sending to a webhook whose receiver has answered 410, cancels its other deliveries, and fires an alert."""
    follow_up = rescheduling.FollowUp(engine, tenant)

    def step(txn: Transaction) -> None:
        known = load(txn, tenant)
        if hook := next((hook for hook in known.hooks if hook.task == task and not hook.disabled_at), None):
            txn.put(
                known.but(hooks=tuple(each.but(disabled_at=txn.now) if each is hook else each for each in known.hooks))
            )
            _remove_task(txn, tenant, hook, follow_up)
            message = f"The webhook {hook.id} is disabled, because its receiver answered 410 Gone"
            alerts.fire(txn, tenant, "webhook_disabled", hook.id, message)
            audit.record(txn, Actor(SYSTEM, "platform", tenant), "webhook.disable", hook.id)

    transact(engine, step)
    follow_up.run()


def _remove_task(txn: Transaction, tenant: str, hook: Webhook, follow_up: rescheduling.FollowUp) -> None:
    if stored := txn.get(StoredTask, StoredTask.key_of(tenant, hook.task)):
        subscriptions.unsubscribe(txn, stored)
        txn.delete(stored.key)
    kept_until = txn.now + txn.engine.settings.retention
    pools.save(txn, pools.turn_of(txn, tenant, hook.task).but(expires_at=kept_until), freed=True)
    pools.recheck(txn, tenant, pool_name("pause", hook.task))
    alerts.resolve(txn, tenant, "broken_task", hook.task)
    alerts.resolve(txn, tenant, "webhook_failing", hook.id)
    follow_up.note(txn, hook.task, None, withdraw=False, disturb=True)


def require(engine: Engine, tenant: str, identity: str) -> Webhook:
    """Returns one of the tenant's webhooks, or raises `NotFound`."""
    for hook in load(Reader(engine.store), tenant).hooks:
        if hook.id == identity:
            return hook
    raise NotFound(f"There is no webhook {identity}")


def _check(engine: Engine, wanted: NewWebhook) -> None:
    if wanted.match is not None:
        compile_pattern(wanted.match, "match")
        if _names_type(wanted.match):
            raise Invalid("match", "cannot name detail-type; choose that with events")
    if wanted.sent_as == "mail" and not engine.settings.mail:
        raise Invalid("url", "needs the server's smtp setting, or on AWS the stack's mail_from")
    if wanted.format == "pagerduty" and not any(fnmatchcase(alerts.FIRED, glob) for glob in wanted.events):
        raise Invalid("events", "must take in alert.fired, since only alerts go to PagerDuty; choose them with match")


def _names_type(pattern: JsonValue) -> bool:
    """A second condition on the path would replace that of `events`."""
    branches = pattern.get("$or") if isinstance(pattern, dict) else None
    named = isinstance(pattern, dict) and "detail-type" in pattern
    return named or (isinstance(branches, list) and any(map(_names_type, branches)))


def _with_room(source: Reader | Transaction, tenant: str, url: str) -> Webhooks:
    """Returns the tenant's webhooks. Raises if the URL is not allowed, or the tenant may have no more webhooks."""
    globs = require_tenant(source, tenant).limits.allowed_targets
    try:
        if is_mailto(url):
            check_recipients(recipients_of(url), globs)
        else:
            check_allowed(UrlTarget(url=url), globs)
    except Invalid as error:
        raise Invalid("url", error.faults[0].message) from None
    if len((known := load(source, tenant)).hooks) >= MAX_WEBHOOKS:
        raise Conflict(f"A tenant may have at most {MAX_WEBHOOKS} webhooks; delete one first")
    return known


def _as_task(tenant: str, hook: Webhook, url: str) -> StoredTask:
    types: JsonValue = [{"wildcard": glob} if "*" in glob else glob for glob in hook.events]
    pattern = {**(hook.match or {}), "detail-type": types}
    written: dict[str, object] = {
        "name": f"webhook-{hook.id}",
        "trigger": {"event": pattern},
        "target": {"url": MAIL_URL if hook.format == "mail" else url},
        "labels": {FORMAT_LABEL: hook.format},
        "overlap": "allow",
        "max_concurrency": MAX_IN_PROGRESS,
        "lease": "15s",
        **DELIVERY_POLICY,
    }
    if hook.format == "mail":
        written["params"] = {"to": list(recipients_of(url))}
    elif hook.routing_key:
        # A task's own event may have an alert's detail-type. The two calls for one alert are never made at once.
        pattern["source"] = [OWN_SOURCE]
        written |= {"params": {"routing_key": hook.routing_key.secret}, "key": "event.detail.id", "max_concurrency": 1}
    compile_pattern(pattern, "match")
    document, now = validate(Task, written).model_dump(mode="json"), hook.created_at
    return StoredTask(
        tenant=tenant, name=hook.task, document=document, created_at=now, updated_at=now, scheduled_since=now
    )


def _is_slack(wanted: NewWebhook) -> bool:
    return wanted.format == "slack" or urlsplit(wanted.destination).hostname == "hooks.slack.com"


def _masked(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}/{REDACTED}"
