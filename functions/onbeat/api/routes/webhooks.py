"""Routes for webhooks."""

from datetime import datetime
from fnmatch import fnmatchcase

from pydantic import BaseModel, Field

from onbeat.api.http.routing import Items, Paging, Request, Routes, items_of
from onbeat.engine.core.paging import page_of
from onbeat.engine.core.reader import Reader
from onbeat.engine.events.own_events import OWN_EVENTS
from onbeat.engine.tasks import webhooks
from onbeat.model.names import Name
from onbeat.model.record import stamp
from onbeat.model.webhook import Format, NewWebhook

routes = Routes()


class WebhookView(BaseModel, from_attributes=True):
    id: str
    url: str = Field(description="The URL, with secrets masked. The whole path of a Slack URL is masked")
    events: tuple[str, ...]
    format: Format
    task: str = Field(description="The task whose runs are this webhook's deliveries")
    created_at: datetime
    created_by: str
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
    return CreatedWebhook(**dict(WebhookView.model_validate(hook)), secret=secret, warnings=warnings)


@routes.add("GET", "/webhooks", "admin")
def list_webhooks(request: Request, query: Paging) -> Items[WebhookView]:
    """List webhooks, oldest first."""
    hooks = webhooks.load(Reader(request.engine.store), request.tenant).hooks
    places = {stamp(hook.created_at) + hook.id: hook for hook in hooks}
    page = page_of(((place, places[place]) for place in sorted(places) if place > (query.cursor or "")), query.limit)
    return items_of(page, [WebhookView.model_validate(hook) for hook in page.items])


@routes.add("DELETE", "/webhooks/{id}", "admin", 204)
def delete_webhook(request: Request, id: Name) -> None:
    """Delete a webhook. Deliveries that wait or retry are cancelled."""
    webhooks.delete(request.engine, request.actor, id)
