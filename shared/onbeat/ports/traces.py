"""Where spans go. A span is handed over once it has ended, and a replay of the change feed may repeat it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from onbeat.model.trace import Trace


class Span(NamedTuple):
    name: str
    kind: Literal["consumer", "internal", "client"]
    # Its trace, and its parent there.
    trace: Trace
    id: str
    start: datetime
    end: datetime
    attributes: Mapping[str, str | int]
    error: str | None = None
    # The other spans that it waited for.
    links: Sequence[Trace] = ()


class Traces(Protocol):
    def export(self, spans: Sequence[Span]) -> None:
        """Never waits for a collector. Spans that cannot be sent are dropped."""
