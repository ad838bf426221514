"""Paths into the envelope, such as `event.detail.items[0].key`."""

import difflib
import re
from collections.abc import Sequence

from pydantic import JsonValue

from onbeat.model.errors import Invalid

MAX_PATH_LENGTH = 512
ROOTS = (
    "run_id",
    "task",
    "tenant",
    "slot",
    "as_of",
    "key",
    "attempt",
    "fence",
    "params",
    "event",
    "upstream",
    "callback",
)

_STEP = re.compile(r"""\.([^.\[\]\s]+)|\[([0-9]+)\]|\["([^"]+)"\]|\['([^']+)'\]""")
_PATH = re.compile(f"(?:{_STEP.pattern})+")


def is_path(text: object) -> bool:
    return isinstance(text, str) and len(text) <= MAX_PATH_LENGTH and bool(_PATH.fullmatch("." + text))


def unknown_step(step: str, known: Sequence[str], within: str = "the envelope") -> str | None:
    """Returns what to tell the user if the step is none of those that are known."""
    if step in known:
        return None
    near = difflib.get_close_matches(step, known, n=1, cutoff=0.7)
    hint = f"did you mean {near[0]}?" if near else f"a path starts with one of {', '.join(known)}"
    return f"{step} is not in {within}; {hint}"


def check_key_path(path: str) -> None:
    """Raises `Invalid` unless it is a path to a value under `event` or `params`."""
    if not _PATH.fullmatch("." + path) or len(steps := steps_of(path)) < 2 or steps[0] not in ("event", "params"):
        raise Invalid("key", "must be a path under event or params, such as event.detail.customer or params.region")


def steps_of(path: str) -> list[str]:
    return ["".join(groups) for groups in _STEP.findall("." + path)]


def value_at(path: str, value: JsonValue) -> JsonValue:
    """Returns what a checked path leads to, or None if it leads nowhere."""
    for step in steps_of(path):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
