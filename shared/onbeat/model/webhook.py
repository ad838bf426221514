"""Webhooks. Each one is also an internal task with an event trigger, whose runs are its deliveries."""

import re
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from onbeat.model.document import Document
from onbeat.model.errors import Invalid
from onbeat.model.mail import SCHEME, is_mailto, recipients_of
from onbeat.model.record import ALONE, Key, Record
from onbeat.model.request import SecretRef, Url
from onbeat.model.task import WEBHOOK_PREFIX

MAX_WEBHOOKS = 20
MAX_GLOBS = 20
MAX_STARS = 5

TASK_PREFIX = WEBHOOK_PREFIX
# The label of a webhook's task that says how its events are sent.
FORMAT_LABEL = "format"
PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
# A task's target cannot be an address, so the task of a mail's webhook has this URL, and the addresses in its params.
MAIL_URL = "https://mail.invalid/"
USUAL_EVENTS = ("alert.*", "task.sla.breached", "task.execution.failed", "task.conflict.forecast")

Format = Literal["json", "slack", "pagerduty", "mail"]


def _checked_glob(glob: str) -> str:
    if not re.fullmatch(r"[ -~]+", glob) or re.search(r'["\\?\[\]]|\*\*', glob) or glob != glob.strip():
        raise ValueError("must be an event's detail-type in ASCII, with single stars for any text, such as alert.*")
    if glob.count("*") > MAX_STARS:
        raise ValueError(f"may have at most {MAX_STARS} stars")
    return glob


Glob = Annotated[str, Field(max_length=128), AfterValidator(_checked_glob)]


def _destination(url: str, check_as_url: ValidatorFunctionWrapHandler) -> str:
    return SCHEME + ",".join(recipients_of(url)) if isinstance(url, str) and is_mailto(url) else str(check_as_url(url))


class NewWebhook(Document):
    url: Annotated[Url, WrapValidator(_destination)] | None = Field(
        None, description="An http, https or mailto URL. For pagerduty, the default is PagerDuty's own"
    )
    events: Annotated[tuple[Glob, ...], Field(min_length=1, max_length=MAX_GLOBS)] = Field(
        USUAL_EVENTS, description="Globs for the detail-types of the events to send. Only * is special"
    )
    match: dict[str, JsonValue] | None = Field(None, description="An event pattern that the events must match as well")
    format: Format = Field("json", description="A mailto URL has the format mail")
    routing_key: SecretRef | None = Field(None, description="For pagerduty, the secret that holds the integration key")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        paging, mailing = self.format == "pagerduty", self.url is not None and is_mailto(self.url)
        if self.url is None and not paging:
            raise Invalid("url", "is required")
        if "format" in self.model_fields_set and mailing != (self.format == "mail") and self.format != "json":
            raise Invalid(
                "format", f"cannot be {self.format} for a mailto URL" if mailing else "mail needs a mailto URL"
            )
        if paging != (self.routing_key is not None):
            raise Invalid(
                "routing_key", "is required for pagerduty, as {secret: NAME}" if paging else "is only for pagerduty"
            )
        return self

    @property
    def destination(self) -> str:
        return self.url or PAGERDUTY_URL

    @property
    def sent_as(self) -> Format:
        return "mail" if is_mailto(self.destination) else self.format


class Webhook(Document):
    id: str
    # As it may be shown. The whole URL is in the webhook's task alone.
    url: str
    events: tuple[str, ...]
    format: Format
    created_at: datetime
    created_by: str
    # When its receiver answered 410. Nothing has been sent since. Since format 2.
    disabled_at: datetime | None = None
    # These two and the formats pagerduty and mail are since format 2.
    match: dict[str, JsonValue] | None = None
    routing_key: SecretRef | None = None

    @property
    def task(self) -> str:
        return TASK_PREFIX + self.id


class Webhooks(Record):
    """All of a tenant's webhooks. They share one item, so that the limit on their number is exact."""

    tenant: str
    hooks: tuple[Webhook, ...] = ()
    # The tasks of deleted webhooks, and until when their deliveries may be in the lists of runs.
    retired: dict[str, datetime] = Field(default_factory=dict)

    @staticmethod
    def key_of(tenant: str) -> Key:
        return Key(f"webhooks#{tenant}", ALONE)

    @property
    def key(self) -> Key:
        return self.key_of(self.tenant)

    @property
    def format_version(self) -> int:
        return (
            2
            if any(hook.disabled_at or hook.match or hook.format in ("pagerduty", "mail") for hook in self.hooks)
            else 1
        )


def secret_name(task: str) -> str:
    """Where the signing secret of this webhook's task is kept. Users' secrets cannot start with an underscore."""
    return task.replace(":", ".")
