"""A run's place in a trace, as W3C Trace Context describes it."""

import hashlib
import re
from functools import lru_cache

from onbeat.model.document import Document
from onbeat.model.record import KEPT_KEYS

# A later version may add fields, and the version ff is forbidden.
_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


class Trace(Document):
    id: str
    # The span that caused the run. Runs that one event or request starts together, with no traceparent, have none.
    parent: str | None = None
    # The caller's decision. For a trace that began in Onbeat it is None, and the exporter's sampler decides.
    sampled: bool | None = None

    def under(self, span: str) -> "Trace":
        """Returns the place of whatever that span causes."""
        return self.but(parent=span)

    @property
    def traceparent(self) -> str:
        return f"00-{self.id}-{self.parent}-{'00' if self.sampled is False else '01'}"


def parse_traceparent(value: object) -> Trace | None:
    """Returns None for anything that is not a traceparent. The standard has it ignored, not refused."""
    found = _TRACEPARENT.fullmatch(value.strip()) if isinstance(value, str) else None
    if found is None or (found[1] == "00" and found[5]):
        return None
    return Trace(id=found[2], parent=found[3], sampled=bool(int(found[4], 16) & 1))


@lru_cache(maxsize=KEPT_KEYS)
def trace_id_of(cause: str) -> str:
    """Ids are derived, not drawn, so that every process and every replay of the change feed agrees on them."""
    return hashlib.sha256(f"trace\0{cause}".encode()).hexdigest()[:32]


def span_id_of(idempotency_key: str, part: int | str) -> str:
    """`part` is an attempt's number, or a name for another span of that generation of the run."""
    return hashlib.sha256(f"{idempotency_key}\0{part}".encode()).hexdigest()[:16]
