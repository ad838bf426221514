"""A run's key: the value, from its event or params, that says which customer or user it is for."""

import json
from urllib.parse import quote

from pydantic import JsonValue

from onbeat.model.errors import Invalid
from onbeat.model.event import Event
from onbeat.model.names import KEY_MARK, MAX_KEY_LENGTH
from onbeat.model.pool import pool_name
from onbeat.model.record import digest
from onbeat.model.run import Run
from onbeat.model.task import Task
from onbeat.rules.envelope_paths import value_at
from onbeat.rules.params import params_of

# A longer name of a keyed mutex ends in the key's digest.
MAX_MUTEX_NAME = 200


def with_key(run: Run, task: Task, event: Event | None = None) -> Run:
    """Returns the run with the key that its task's `key` leads to. Raises `Invalid` if that value cannot be a key."""
    return run if task.key is None else keyed(run, key_in(task.key, params_of(run, task), event))


def key_in(path: str, params: dict[str, JsonValue], event: Event | None) -> str | None:
    """Returns the key that a path leads to. Raises `Invalid` if that value cannot be a key."""
    return _as_text(value_at(path, {"params": params, "event": event.for_matching() if event else None}), path)


def keyed_mutexes(task: Task, key: str | None) -> list[str]:
    """Returns the pools that the task's mutexes with `{key}` stand for. Two keys never give the same name."""
    return [keyed_mutex(pool_name("mutex", name), key) for name in task.mutex if KEY_MARK in name]


def keyed_mutex(name: str, key: str | None) -> str:
    """Returns a pool's name with the key in place of `{key}`."""
    key = key or ""
    filled = name.replace(KEY_MARK, quote(key, safe=":", errors="surrogatepass"))
    return filled if len(filled) <= MAX_MUTEX_NAME else name.replace(KEY_MARK, f"%{digest(key, length=32)}")


def throttle_of(task: Task, key: str | None) -> str | None:
    """Returns the pool of the task's throttle, if it has one."""
    if task.throttle is None:
        return None
    own = f"{task.name}/{'-' if key is None else digest(key)}"
    return pool_name("throttle", task.throttle if isinstance(task.throttle, str) else own)


def keyed(run: Run, key: str | None) -> Run:
    """Returns the run with this key, by which its overlap goes. Runs without one share their task's own turn."""
    return run.but(key_value=key, turn_key=None if key is None else digest(key))


def _as_text(value: JsonValue, path: str) -> str | None:
    if isinstance(value, dict | list):
        raise Invalid(
            path, f"is {'a list' if isinstance(value, list) else 'an object'}; a key must be text or a number"
        )
    text = value if value is None or isinstance(value, str) else json.dumps(value)
    if text and len(text) > MAX_KEY_LENGTH:
        raise Invalid(path, f"is {len(text)} characters long; the limit for a key is {MAX_KEY_LENGTH}")
    return text
