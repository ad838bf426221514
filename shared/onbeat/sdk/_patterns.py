"""Event patterns, for plugins whose users write rules."""

from collections.abc import Mapping
from typing import Any

from onbeat.rules.patterns import compile_pattern


class EventPattern:
    """The language of event triggers, which docs/reference/patterns.md describes. One can be shared between threads."""

    def __init__(self, pattern: Any, field: str = "pattern") -> None:
        """Raises `Invalid`, naming the bad part by its path under `field`."""
        self._compiled = compile_pattern(pattern, field)

    def matches(self, document: Mapping[str, Any]) -> bool:
        return self._compiled.matches(document)
