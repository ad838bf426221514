"""Sends a sample alert to one webhook. It is a delivery like any other, so it proves the whole path."""

import secrets
from datetime import timedelta

from onbeat.engine.core import alerts, audit
from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import stash_event
from onbeat.engine.core.reader import Reader
from onbeat.engine.core.transaction import Transaction, transact
from onbeat.engine.events.own_events import alert_event
from onbeat.engine.runs import admission
from onbeat.engine.runs.queries import require_run
from onbeat.engine.tasks import webhooks
from onbeat.model.access import Actor
from onbeat.model.alert import Alert
from onbeat.model.errors import Conflict
from onbeat.model.event import Event
from onbeat.model.record import stamp
from onbeat.model.run import Run, run_id
from onbeat.model.task import StoredTask
from onbeat.model.webhook import Webhook
from onbeat.ports.timers import Wake
from onbeat.rules.keys import with_key

# A little over a delivery's timeout.
LONGEST_WAIT = timedelta(seconds=18)


def send_sample(engine: Engine, actor: Actor, identity: str) -> Run:
    """Returns the sample's delivery once it has ended, or as it stands after `LONGEST_WAIT`. It has one attempt."""
    hook, now = webhooks.require(engine, actor.tenant, identity), engine.clock.now()
    message = f"This is a test of the webhook {hook.id}, sent by {actor.shown}. Nothing is wrong"
    sample = Alert(
        id=f"{stamp(now)}-{secrets.token_hex(5)}",
        tenant=actor.tenant,
        kind="test",
        subject=hook.id,
        message=message,
        fired_at=now,
    )
    run = _deliver(engine, actor, hook, alert_event(sample, alerts.FIRED, engine.settings.public_url))
    if hook.format == "pagerduty":
        # It waits for the first, and closes the incident that the first opens.
        engine.clock.sleep(0.002)
        _deliver(
            engine, None, hook, alert_event(sample.but(resolved_at=now), alerts.RESOLVED, engine.settings.public_url)
        )
    pause = 0.05
    while not run.final and engine.clock.now() - now < LONGEST_WAIT:
        engine.clock.sleep(pause := min(pause * 1.5, 1))
        run = require_run(Reader(engine.store), run.tenant, run.id)
    return run


def _deliver(engine: Engine, actor: Actor | None, hook: Webhook, event: Event) -> Run:
    tenant = str(event.detail["tenant"])
    kept = stash_event(engine, tenant, event, ())

    def step(txn: Transaction) -> Run:
        if (stored := txn.get(StoredTask, StoredTask.key_of(tenant, hook.task))) is None:
            raise Conflict(f"The webhook {hook.id} is disabled, because it answered 410; delete it and create it again")
        identity = run_id(tenant, hook.task, kept.received_at, kept.id)
        if made := txn.get(Run, Run.key_of(tenant, identity)):
            return made
        txn.put(kept)
        if actor:
            audit.record(txn, actor, "webhook.test", hook.id)
        run = Run(
            id=identity,
            tenant=tenant,
            task=hook.task,
            triggered_by="manual",
            fire_at=txn.now,
            event=kept.id,
            forced=True,
        )
        wake = Wake(tenant, identity, txn.now, "request")
        return admission.submit(txn, with_key(run, stored.spec, event), stored, wake, catching_up=True)

    return transact(engine, step)
