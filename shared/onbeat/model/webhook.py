"""Webhooks. Each one is also an internal task with an event trigger, whose runs are its deliveries."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from onbeat.model.document import Document
from onbeat.model.record import ALONE, Key, Record
from onbeat.model.request import Url
from onbeat.model.task import WEBHOOK_PREFIX

MAX_WEBHOOKS = 20
MAX_GLOBS = 20
MAX_STARS = 5

TASK_PREFIX = WEBHOOK_PREFIX
# The label of a webhook's task that says how its events are sent.
FORMAT_LABEL = "format"

Format = Literal["json", "slack"]


def _checked_glob(glob: str) -> str:
    if not re.fullmatch(r"[ -~]+", glob) or re.search(r'["\\?\[\]]|\*\*', glob) or glob != glob.strip():
        raise ValueError("must be an event's detail-type in ASCII, with single stars for any text, such as alert.*")
    if glob.count("*") > MAX_STARS:
        raise ValueError(f"may have at most {MAX_STARS} stars")
    return glob


Glob = Annotated[str, Field(max_length=128), AfterValidator(_checked_glob)]


class NewWebhook(Document):
    url: Url
    events: tuple[Glob, ...] = Field(
        ("alert.*", "task.sla.breached", "task.execution.failed", "task.conflict.forecast"),
        min_length=1,
        max_length=MAX_GLOBS,
        description="Globs for the detail-types of the events to send. Only * is special",
    )
    format: Format = "json"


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
        return 2 if any(hook.disabled_at for hook in self.hooks) else 1


def secret_name(task: str) -> str:
    """Where the signing secret of this webhook's task is kept. Users' secrets cannot start with an underscore."""
    return task.replace(":", ".")
