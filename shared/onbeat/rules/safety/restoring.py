"""Puts stored secrets back where a user sends a document in as they read it, with `[redacted]` in it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from onbeat.model.document import field_path
from onbeat.model.errors import Invalid
from onbeat.rules.safety.redaction import REDACTED, hidden_by_name

_Path = tuple[str | int, ...]


def restore(written: Any, shown: Any, stored: Any, path: _Path = ()) -> Any:
    """`shown` is `stored`, redacted. Raises `Invalid` wherever it is not certain which stored value is meant."""
    if isinstance(written, str) and REDACTED in written:
        if written != shown:
            raise Invalid(field_path(path), f"holds {REDACTED}, but no stored value can replace it; write the real one")
        return stored
    if isinstance(written, dict):
        shown, stored = (shown, stored) if isinstance(shown, dict) else ({}, {})
        # Under another name it would be another variable's secret, or be shown.
        if hidden_by_name(shown) and any(written.get(name) != shown.get(name) for name in ("name", "Name")):
            shown = {name: value for name, value in shown.items() if name not in hidden_by_name(shown)}
        return {name: restore(v, shown.get(name), stored.get(name), (*path, name)) for name, v in written.items()}
    if isinstance(written, list) and REDACTED in _text(written):
        shown, stored = (shown, stored) if isinstance(shown, list) else ([], [])
        return _restore_list(written, shown, stored, path)
    return written


def _restore_list(written: list[Any], shown: list[Any], stored: list[Any], path: _Path) -> list[Any]:
    restored = list(written)
    for index, origin in _origins(written, shown, stored):
        if origin is None and shown:
            raise Invalid(
                field_path((*path, index)),
                f"holds {REDACTED}, but the list has changed, and it is not certain which stored value is meant; "
                "write the real one",
            )
        seen, known = (None, None) if origin is None else (shown[origin], stored[origin])
        restored[index] = restore(written[index], seen, known, (*path, index))
    return restored


def _origins(written: list[Any], shown: list[Any], stored: list[Any]) -> Iterator[tuple[int, int | None]]:
    """Yields the place of each entry that holds `[redacted]`, and that of the stored entry that it is, if certain."""
    now, before = _places(written), _places(shown)
    edited = [index for text, places in now.items() if before.get(text) != places for index in places]
    traits = Counter(trait for entry in shown for trait in _traits(entry))
    for text, places in now.items():
        if REDACTED not in text:
            continue
        alike = before.get(text, [])
        if alike == places:
            yield from zip(places, places, strict=True)
        elif alike:
            # Entries that look the same and moved can be told apart only if there is no difference to tell.
            same = len({_text(stored[index]) for index in alike}) == 1
            yield from ((index, alike[0] if same else None) for index in places)
        elif len(written) != len(shown):
            yield from ((index, None) for index in places)
        else:
            for index in places:
                # It was edited in place: it has what only that entry had, and nothing that only another had.
                marks = {trait for trait in _traits(written[index]) if traits[trait] == 1}
                certain = marks <= _traits(shown[index]) and (marks or edited == [index])
                yield index, index if certain else None


def _places(entries: list[Any]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for index, entry in enumerate(entries):
        places[_text(entry)].append(index)
    return places


def _traits(value: Any, path: _Path = ()) -> set[tuple[_Path, str]]:
    """An entry's values that are not secret, each with its path."""
    if isinstance(value, dict | list):
        steps = value.items() if isinstance(value, dict) else enumerate(value)
        return {trait for step, inner in steps for trait in _traits(inner, (*path, step))}
    return set() if value == REDACTED else {(path, _text(value))}


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
