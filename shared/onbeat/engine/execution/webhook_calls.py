"""What sets a webhook's call apart from a task's: its body, its signing secret, and a URL that may be a secret."""

from urllib.parse import urlsplit

from pydantic import JsonValue

from onbeat.engine.core.context import Engine
from onbeat.engine.core.event_store import load_event
from onbeat.model.errors import NotFound
from onbeat.model.run import Run
from onbeat.model.task import Task
from onbeat.model.webhook import FORMAT_LABEL, secret_name
from onbeat.rules.slack import slack_message

# A path segment that is this long may be a token by itself.
SHORTEST_TOKEN = 16


def payload(engine: Engine, run: Run, task: Task) -> JsonValue:
    """Returns the delivery's body: the event as JSON, or a Slack message if the webhook has that format."""
    assert run.event is not None, "only an event starts a delivery"
    event = load_event(engine, run.tenant, run.event)
    return slack_message(event, run.tenant) if task.labels.get(FORMAT_LABEL) == "slack" else event.as_json()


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
