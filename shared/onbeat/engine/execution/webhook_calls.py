"""What sets a webhook's call apart from a task's: its body, its signing secret, and a URL that may be a secret."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from pydantic import JsonValue

from onbeat.engine.core.alerts import FIRED
from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import load_event
from onbeat.engine.core.reader import Reader
from onbeat.model.alert import Alert
from onbeat.model.errors import Invalid, NotFound
from onbeat.model.event import Event
from onbeat.model.run import Run
from onbeat.model.target import MailTarget
from onbeat.model.task import Task
from onbeat.model.webhook import FORMAT_LABEL, secret_name
from onbeat.ports.targets import Call
from onbeat.rules import notifications
from onbeat.rules.safety.allowlist import check_recipients

# A path segment that is this long may be a token by itself.
SHORTEST_TOKEN = 16


def payload(engine: Engine, run: Run, task: Task) -> JsonValue:
    """Returns the delivery's body: the event as JSON, or as the webhook's format has it."""
    assert run.event is not None, "only an event starts a delivery"
    event = load_event(engine, run.tenant, run.event)
    match task.labels.get(FORMAT_LABEL):
        case "slack":
            return notifications.slack_message(event, run.tenant)
        case "mail":
            return notifications.mail_message(event, run.tenant)
        case "pagerduty":
            if (key := routing_key(engine, run, task)) is None:
                raise Invalid("routing_key", f"the secret {task.params['routing_key']} does not exist")
            return notifications.pagerduty_event(event, run.tenant, key, is_open=_is_open(engine, run, event))
    return event.as_json()


def _is_open(engine: Engine, run: Run, event: Event) -> bool:
    """Deliveries are retried out of order, and a trigger that followed its resolve would leave an incident open."""
    stored = Reader(engine.store).get(Alert, Alert.key_of(run.tenant, str(event.detail["id"])))
    return event.detail_type == FIRED and (run.forced or (stored is not None and stored.state == "open"))


def routing_key(engine: Engine, run: Run, task: Task) -> str | None:
    """Returns the value of a PagerDuty webhook's secret, if it is one and the secret exists."""
    value = engine.secrets.get(run.tenant, name) if isinstance(name := task.params.get("routing_key"), str) else None
    return value and value.strip()


def as_mail(call: Call, task: Task, globs: Sequence[str]) -> Call:
    """Returns the call of a mail's delivery with its addresses as the target, and any other call as it is."""
    if not isinstance(to := task.params.get("to"), list):
        return call
    check_recipients(addresses := tuple(map(str, to)), globs)
    return replace(call, target=MailTarget(to=addresses))


def signing_keys(engine: Engine, run: Run) -> tuple[str, ...]:
    """Returns the webhook's signing secret as the only key. Raises `NotFound` if the secret is gone."""
    if (key := engine.secrets.get(run.tenant, secret_name(run.task))) is None:
        raise NotFound("The webhook's signing secret is gone; delete the webhook and create it again")
    return (key,)


def secrets_of(url: str) -> list[str]:
    """Returns the parts of a webhook's URL to scrub from results, since a receiver's error page may repeat them.

    Viewers can read deliveries, but not webhooks.
    """
    parts = urlsplit(url)
    return [parts.path, parts.query, *(step for step in parts.path.split("/") if len(step) >= SHORTEST_TOKEN)]
