"""What can be said of a target's templates and secrets before it is ever called."""

import json
from collections.abc import Callable, Iterator

from onbeat.model.errors import Invalid
from onbeat.model.request import SecretRef
from onbeat.model.target import FORMAT_MARK, SECRET_MARK, BaseTarget, EventTarget, UrlTarget
from onbeat.model.task import Task
from onbeat.rules import requests, templates
from onbeat.rules.envelope_paths import steps_of, value_at
from onbeat.rules.input import check_input, marked, objects_in

MAX_SECRETS_IN_INPUT = 32


def check_target(target: BaseTarget) -> None:
    """Raises `Invalid` for what would fail every call."""
    check_input(target.input)
    if len(set(marked(target.input, SECRET_MARK).values())) > MAX_SECRETS_IN_INPUT:
        raise Invalid("target.input", f"may name at most {MAX_SECRETS_IN_INPUT} secrets")
    if isinstance(target, EventTarget) and (places := marked(target.input, SECRET_MARK)):
        raise Invalid(next(iter(places)), "cannot be a secret, since every listener can read an event")
    if not isinstance(target, UrlTarget):
        return
    requests.url_pattern(target)
    if target.encoding == "form" and target.input is not None:
        requests.body_of(target, {}, target.input)
    if target.auth and target.auth.basic and isinstance(name := target.auth.basic.username, str) and ":" in name:
        raise Invalid("target.auth.basic.username", "must not hold a colon")


def secret_names(target: BaseTarget) -> list[str]:
    """Returns the names of the secrets that a call reads."""
    named = [value.secret for value in target.named_values.values() if isinstance(value, SecretRef)]
    return named if target.input is None else [*named, *marked(target.input, SECRET_MARK).values()]


def secret_warnings(target: BaseTarget, is_secret: Callable[[str], bool]) -> Iterator[str]:
    """Yields a warning for each secret that is missing, and each that is named in a way that has no effect."""
    for name in dict.fromkeys(secret_names(target)):
        if not is_secret(name):
            yield f"The secret {name} does not exist yet. Runs fail until it is set."
    for place, name in list(marked(target.input, "secret").items())[:MAX_SECRETS_IN_INPUT]:
        if is_secret(name):
            wanted = json.dumps({SECRET_MARK: name})
            yield f"{place} is sent as it is written. To send the value of the secret {name}, write {wanted}."


def template_warnings(task: Task) -> Iterator[str]:
    """Yields what is allowed, but probably not what the user meant."""
    target = task.target
    for place, node in objects_in(target.input):
        if len(node) > 1 and (SECRET_MARK in node or "{" in str(node.get(FORMAT_MARK))):
            yield f"{place} is sent as it is written: {FORMAT_MARK} or {SECRET_MARK} must be an object's only key."
    if task.trigger and task.trigger.timed:
        for path in dict.fromkeys(field.path for field in _fields(target)):
            if steps_of(path)[0] in ("params", "event") and value_at(path, {"params": task.params}) is None:
                yield f"The task's slots have no value for {{{path}}}, so their runs will fail."


def _fields(target: BaseTarget) -> Iterator[templates.Field]:
    texts: list[object] = [*marked(target.input, FORMAT_MARK).values()]
    texts += [target.path, *(target.query or {}).values()] if isinstance(target, UrlTarget) else []
    for text in texts:
        yield from (
            part for part in (templates.parse(text) if isinstance(text, str) else ()) if not isinstance(part, str)
        )
