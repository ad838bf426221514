"""Finds the tasks and webhooks that use each of a tenant's secrets."""

from collections import defaultdict
from contextlib import suppress

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import PAGE, Reader, pages
from onbeat.engine.tasks import webhooks
from onbeat.model.errors import Damaged
from onbeat.model.task import StoredTask, task_partition
from onbeat.ports.store import EVERYTHING
from onbeat.rules.target_checks import secret_names


def users_of_secrets(engine: Engine, tenant: str) -> dict[str, list[str]]:
    """Returns, by secret, the names of its tasks. A webhook's is `_webhook:ID`. It reads every task."""
    users = defaultdict(list)
    for hook in webhooks.load(Reader(engine.store), tenant).hooks:
        if hook.routing_key:
            users[hook.routing_key.secret].append(hook.task)
    for reader, keys in pages(engine.store, task_partition(tenant), EVERYTHING, PAGE):
        for stored in reader.many(StoredTask, (key for key in keys if reader.mentions(key, ['secret":']))):
            with suppress(Damaged):
                for name in dict.fromkeys(secret_names(stored.spec.target)):
                    users[name].append(stored.name)
    return dict(users)
