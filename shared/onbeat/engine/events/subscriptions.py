"""Finds the tasks that match an event, without reading the other tasks.

A pattern is indexed by the exact values that it requires at a few paths. Those paths are its shape. An event is looked
up once for each shape in use, and is tested only against the patterns that are indexed by its own values.
"""

import json
from collections.abc import Mapping
from functools import lru_cache

from pydantic import JsonValue

from onbeat.engine.core.context import Engine
from onbeat.engine.core.reader import LAST, PAGE, Reader, walk
from onbeat.engine.core.transaction import Transaction
from onbeat.model.event import OWN_SOURCE, Shape, Shapes, Subscription
from onbeat.model.record import digest
from onbeat.model.run import FINAL_STATES
from onbeat.model.task import StoredTask
from onbeat.model.trigger import Trigger
from onbeat.ports.store import EVERYTHING, Span
from onbeat.rules.patterns import CATCH_ALL, Pattern, compile_pattern, keys_of

# Each shape costs every event a query. Patterns of further shapes are tried on every event instead.
MAX_SHAPES = 32
_ENDS = sorted(FINAL_STATES)


def pattern_of(trigger: Trigger | None) -> dict[str, JsonValue] | None:
    """Returns the pattern of all the events that a trigger acts on, or None if there are none."""
    starting = starting_pattern(trigger)
    return {"$or": [starting, trigger.cancel_on]} if trigger and trigger.cancel_on is not None else starting


def starting_pattern(trigger: Trigger | None) -> dict[str, JsonValue] | None:
    """Returns the event pattern of an `event` or `after` trigger, and None for any other trigger."""
    if trigger and trigger.after:
        # A join also hears of the other ends, so that its run can say which parent has failed.
        detail: JsonValue = {"task": [*trigger.parents], "state": [*_ENDS] if trigger.joins else ["succeeded"]}
        return {"source": [OWN_SOURCE], "detail-type": ["task.execution.updated"], "detail": detail}
    return trigger.event if trigger else None


def check_patterns(trigger: Trigger) -> None:
    """Raises `Invalid`, with the field, if a pattern of the trigger cannot be used."""
    for field, pattern in (("event", trigger.event), ("cancel_on", trigger.cancel_on)):
        if pattern is not None:
            compile_pattern(pattern, f"trigger.{field}")
    if trigger.cancel_on is not None:
        # The two are filed as one, which has the same limits.
        compile_pattern(pattern_of(trigger), "trigger.cancel_on")


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> Pattern:
    """Compiles a pattern from its JSON text, and caches the result."""
    return compile_pattern(json.loads(pattern))


def subscribe(txn: Transaction, stored: StoredTask) -> tuple[str, ...]:
    """Indexes the task's event pattern. Returns what `unsubscribe` needs, which the caller stores on the task."""
    if (pattern := pattern_of(stored.spec.trigger)) is None:
        return ()
    text = json.dumps(pattern)
    anchor, shapes = compiled(text).anchor(), _shapes(txn, stored.tenant)
    if digest(*anchor.shape) not in shapes and len(shapes) >= MAX_SHAPES:
        anchor = CATCH_ALL
    name = digest(*anchor.shape)
    shapes[name] = Shape(paths=anchor.shape, tasks=shapes[name].tasks + 1 if name in shapes else 1)
    txn.put(Shapes(tenant=stored.tenant, shapes=shapes))
    for values in anchor.keys:
        subscription = Subscription(tenant=stored.tenant, shape=name, values=values, task=stored.name, pattern=text)
        txn.get_unlikely(Subscription, subscription.key)
        txn.put(subscription)
    return name, *anchor.keys


def unsubscribe(txn: Transaction, stored: StoredTask) -> None:
    """Removes the task's pattern from the index, and its shape too if no other task uses that."""
    if not stored.subscribed:
        return
    (name, *keys), shapes = stored.subscribed, _shapes(txn, stored.tenant)
    for values in keys:
        txn.delete(Subscription.key_of(stored.tenant, name, values, stored.name))
    if (shape := shapes.pop(name, None)) and shape.tasks > 1:
        shapes[name] = shape.but(tasks=shape.tasks - 1)
    txn.put(Shapes(tenant=stored.tenant, shapes=shapes))


def has_subscribers(reader: Reader, tenant: str) -> bool:
    """Whether any of the tenant's tasks or webhooks has an event pattern."""
    return bool(_shapes(reader, tenant))


def may_be_wanted(reader: Reader, tenant: str, source: str, detail_type: str) -> bool:
    """Returns False only if no pattern of the tenant's matches such an event, whatever else it holds."""
    known: dict[str, JsonValue] = {"source": source, "detail-type": detail_type}
    return any(
        not known.keys() >= set(shape.paths)
        or any(reader.keys(Subscription.partition_of(tenant, name), span, limit=1) for span in _spans(known, shape))
        for name, shape in _shapes(reader, tenant).items()
    )


def subscribers(engine: Engine, reader: Reader, tenant: str, event: Mapping[str, JsonValue]) -> list[str]:
    """Returns the sorted names of the tasks whose pattern matches the event."""
    matched: dict[str, bool] = {}
    for name, shape in _shapes(reader, tenant).items():
        partition = Subscription.partition_of(tenant, name)
        for span in _spans(event, shape):
            found = reader.query(Subscription, partition, span, limit=PAGE, strict=True)
            whole = found if len(found) < PAGE else walk(engine.store, Subscription, partition, span, strict=True)
            for subscription in whole:
                if subscription.task not in matched:
                    matched[subscription.task] = compiled(subscription.pattern).matches(event)
    return sorted(task for task, matches in matched.items() if matches)


def _spans(event: Mapping[str, JsonValue], shape: Shape) -> list[Span]:
    """Returns where the shape's patterns that may match the event are indexed."""
    keys = keys_of(event, shape.paths)
    return [EVERYTHING] if keys is None else [Span(f"{key}#", f"{key}#{LAST}") for key in keys]


def _shapes(source: Reader | Transaction, tenant: str) -> dict[str, Shape]:
    stored = source.get(Shapes, Shapes.key_of(tenant))
    return dict(stored.shapes) if stored else {}
