"""What a history leaves for the model to judge: plain values, with true times in milliseconds."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Committed(NamedTuple):
    at: int
    by: str
    # When that process began, with its clock's skew. For an operator, this is when the request was made.
    began: int
    # The stored JSON by partition and sort key. None is a deletion.
    rows: dict[tuple[str, str], str | None]
    # What its own clock said.
    clock: int


class Called(NamedTuple):
    at: int
    by: str
    run_id: str
    idempotency_key: str
    attempt: int
    fence: int
    succeeds: bool
    tenant: str
    # The id of the event in its envelope.
    event: str | None
    # What its worker's clock said.
    clock: int


@dataclass
class Jump:
    """How far every clock ran ahead, and when it was corrected. In most histories it does not."""

    by: int = 0
    began_at: int = 0
    corrected_at: int = 0

    def is_ahead(self, time):
        """Whether that time was read from a clock that was ahead. No history lasts for half a jump."""
        return bool(self.by) and time > self.began_at + self.by / 2


@dataclass
class Evidence:
    max_skew: int
    jump: Jump = field(default_factory=Jump)
    commits: list[Committed] = field(default_factory=list)
    calls: list[Called] = field(default_factory=list)
    # By process: the idempotency key and attempt whose callback token it was given.
    bearers: dict[str, tuple[str, int]] = field(default_factory=dict)
    # The tenant and id of each event whose sender was told that it had arrived.
    accepted: set[tuple[str, str]] = field(default_factory=set)
    # For each request to cancel delayed runs that was answered: its tenant and key, and when it began and ended.
    cancels: list[tuple[str, str, int, int]] = field(default_factory=list)
    # By tenant, the SLA report at the end.
    reports: dict[str, dict] = field(default_factory=dict)
    # Each one's id, type and detail, as the bus got them.
    events: list[tuple[str, str, dict]] = field(default_factory=list)
