"""Routes for webhooks."""

from datetime import datetime
from fnmatch import fnmatchcase

from pydantic import BaseModel, Field, JsonValue

from onbeat.api.http.routing import Items, Paging, Request, Routes, items_of
from onbeat.api.routes.views import RunView, run_view
from onbeat.engine.core import actors, alerts
from onbeat.engine.core.paging import page_of
from onbeat.engine.core.reader import Reader
from onbeat.engine.events.own_events import OWN_EVENTS
from onbeat.engine.operations import webhook_tests
from onbeat.engine.tasks import webhooks
from onbeat.model.names import Name
from onbeat.model.record import stamp
from onbeat.model.request import SecretRef
from onbeat.model.webhook import Format, NewWebhook, Webhook

routes = Routes()


class WebhookView(BaseModel, from_attributes=True):
    id: str
    url: str = Field(description="The URL, with secrets masked. The whole path of a Slack URL is masked")
    events: tuple[str, ...]
    match: dict[str, JsonValue] | None
    format: Format
    routing_key: SecretRef | None
    task: str = Field(description="The task whose runs are this webhook's deliveries")
    created_at: datetime
    created_by: str
    created_by_name: str | None = None
    failing: bool = Field(False, description="Whether its alert webhook_failing is open")
    disabled_at: datetime | None = Field(description="When its receiver answered 410. Nothing is sent after that")


class CreatedWebhook(WebhookView):
    secret: str | None = Field(
        description="The secret that signs deliveries. It is shown only once; a repeat returns null here"
    )
    warnings: list[str]


@routes.add("POST", "/webhooks", "admin", 201, shown_once=("secret",))
def create_webhook(request: Request, body: NewWebhook) -> CreatedWebhook:
    """Create a webhook."""
    hook, secret = webhooks.create(request.engine, request.actor, body)
    warnings = [
        f"{glob} matches none of Onbeat's events ({', '.join(OWN_EVENTS)}), so it matches only your tasks' own events"
        for glob in hook.events
        if not any(fnmatchcase(name, glob) for name in OWN_EVENTS)
    ]
    if hook.routing_key and request.engine.secrets.get(request.tenant, hook.routing_key.secret) is None:
        warnings.append(f"The secret {hook.routing_key.secret} does not exist yet. Deliveries fail until it is set.")
    return CreatedWebhook(**dict(_views(request, [hook])[0]), secret=secret, warnings=warnings)


@routes.add("GET", "/webhooks", "admin")
def list_webhooks(request: Request, query: Paging) -> Items[WebhookView]:
    """List webhooks, oldest first."""
    hooks = webhooks.load(Reader(request.engine.store), request.tenant).hooks
    places = {stamp(hook.created_at) + hook.id: hook for hook in hooks}
    page = page_of(((place, places[place]) for place in sorted(places) if place > (query.cursor or "")), query.limit)
    return items_of(page, _views(request, page.items))


@routes.add("DELETE", "/webhooks/{id}", "admin", 204)
def delete_webhook(request: Request, id: Name) -> None:
    """Delete a webhook. Deliveries that wait or retry are cancelled."""
    webhooks.delete(request.engine, request.actor, id)


class Tested(BaseModel):
    ok: bool = Field(description="Whether the receiver took the sample")
    status: int | None = Field(description="The HTTP or SMTP status of its reply")
    reply: JsonValue = Field(description="The body of a reply that took it")
    error: str | None
    run: RunView


@routes.add("POST", "/webhooks/{id}/test", "admin")
def test_webhook(request: Request, id: Name) -> Tested:
    """Send a sample alert of the kind `test`, whatever the webhook's `events` and `match`, and say what came back."""
    run = webhook_tests.send_sample(request.engine, request.actor, id)
    error = (run.error or run.reason) if run.final else f"there is no answer yet; its delivery is {run.state}"
    status = run.attempts[-1].status if run.attempts else None
    return Tested(
        ok=run.state == "succeeded", status=status, reply=run.result, error=error, run=run_view(request.engine, run)
    )


def _views(request: Request, hooks: list[Webhook]) -> list[WebhookView]:
    names = actors.names_of(request.engine, (hook.created_by for hook in hooks))
    failing = {each.subject for each in alerts.open_alerts(request.engine, request.tenant, "webhook_failing")}
    return [
        WebhookView(
            **dict(hook), task=hook.task, created_by_name=names.get(hook.created_by), failing=hook.id in failing
        )
        for hook in hooks
    ]
