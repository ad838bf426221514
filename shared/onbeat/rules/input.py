"""A target's `input`: JSON in which three kinds of object stand for something else.

`{"$": PATH}` is a value from the envelope, `{"$format": TEMPLATE}` is text, and `{"$secret": NAME}` is a secret.
"""

import re
from collections.abc import Iterator

from pydantic import JsonValue

from onbeat.model.document import MAX_FAULTS, field_path
from onbeat.model.errors import Fault, Invalid, TooLarge
from onbeat.model.names import SECRET_PATTERN
from onbeat.model.target import FORMAT_MARK, SECRET_MARK, payload_bytes
from onbeat.rules import templates
from onbeat.rules.envelope_paths import ROOTS, is_path, steps_of, unknown_step, value_at
from onbeat.rules.templates import Values

# The most that Step Functions takes as input.
MAX_INPUT_BYTES = 256 * 1024
_REFERENCE = "$"
_ROOT = ("target", "input")

Place = tuple[str | int, ...]


def objects_in(node: JsonValue, place: Place = _ROOT) -> Iterator[tuple[str, dict[str, JsonValue]]]:
    """Yields each object that has a key which starts with `$`, or is `secret`, with the path of its field."""
    if isinstance(node, dict) and any(key.startswith("$") or key == "secret" for key in node):
        yield field_path(place), node
    for step, item in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from objects_in(item, (*place, step))


def marked(template: JsonValue, mark: str) -> dict[str, str]:
    """Returns the text of each object whose only key is `mark`, by the path of its field."""
    found = ((place, node.get(mark)) for place, node in objects_in(template) if len(node) == 1)
    return {place: text for place, text in found if isinstance(text, str)}


def check_input(template: JsonValue) -> None:
    """Raises `Invalid` with a fault for each reference or template that is malformed, or leads outside the envelope."""
    faults = [Fault(place, flaw) for place, node in objects_in(template) if (flaw := _flaw_in(node))]
    if faults:
        raise Invalid(*faults[0], more=faults[1:MAX_FAULTS])


def fill_input(template: JsonValue, values: Values) -> JsonValue:
    """What the target gets: the checked template filled in, or the envelope itself if there is no template."""
    whole = dict(values.envelope)
    if template is None:
        return whole
    taken = 0

    def fill(node: JsonValue, place: Place) -> JsonValue:
        nonlocal taken
        if isinstance(node, list):
            return [fill(item, (*place, index)) for index, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        value: JsonValue
        if isinstance(text := node.get(_REFERENCE), str):
            value = value_at(text, whole)
        elif len(node) == 1 and isinstance(text := node.get(FORMAT_MARK), str):
            value = values.fill(text, field_path(place))
        elif len(node) == 1 and isinstance(text := node.get(SECRET_MARK), str):
            value = values.secret(field_path(place), text)
        else:
            return {key: fill(item, (*place, key)) for key, item in node.items()}
        # Counted as it goes: a thousand references to one large event would take gigabytes to measure at the end.
        taken += len(payload_bytes(value))
        _check_size(taken)
        return value

    filled = fill(template, _ROOT)
    _check_size(len(payload_bytes(filled)))
    return filled


def _flaw_in(node: dict[str, JsonValue]) -> str | None:
    if _REFERENCE in node:
        if len(node) > 1:
            return 'a reference must have no key but "$"'
        if not (isinstance(path := node[_REFERENCE], str) and is_path(path)):
            return '"$" must be a path such as params.region or event.detail.items[0].key'
        return unknown_step(steps_of(path)[0], ROOTS)
    # Beside other keys these are plain data, as OData's $format is.
    if node.keys() == {SECRET_MARK} and not (
        isinstance(name := node[SECRET_MARK], str) and re.fullmatch(SECRET_PATTERN, name)
    ):
        return f'"{SECRET_MARK}" must be the name of a secret'
    if node.keys() == {FORMAT_MARK}:
        if not isinstance(text := node[FORMAT_MARK], str):
            return f'"{FORMAT_MARK}" must be text; put it in quotes'
        try:
            templates.parse(text)
        except ValueError as error:
            return str(error)
    return None


def _check_size(size: int) -> None:
    if size > MAX_INPUT_BYTES:
        raise TooLarge("target.input", f"is over {MAX_INPUT_BYTES // 1024} KB once it is filled in")
