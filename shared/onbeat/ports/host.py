"""What a job or a plugin's route may ask of the engine, within one tenant.

A job runs in a process of its own, so every argument and result here can be pickled.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Protocol

from pydantic import JsonValue

from onbeat.model.logs import Level
from onbeat.model.run import Progress, Run, State
from onbeat.model.tenant import Limits


class Entry(NamedTuple):
    key: str
    # JSON.
    text: str
    version: str


class Update(NamedTuple):
    key: str
    # JSON, or None to delete.
    text: str | None
    ttl: timedelta | None = None


class Announcement(NamedTuple):
    source: str
    detail_type: str
    detail: dict[str, JsonValue]
    id: str


class Line(NamedTuple):
    message: str
    level: Level
    at: datetime


class Spread(NamedTuple):
    """A fan-out as a job asks for it."""

    kind: str
    # Each shard's items, as a JSON list, and how many they are.
    shards: list[tuple[str, int]]
    params: dict[str, JsonValue]
    max_concurrency: int
    per_second: float | None
    then: str | None


class Refusal(NamedTuple):
    why: Literal["already_running", "paused"]
    detail: str


class Upload(NamedTuple):
    id: str
    # Takes one PUT of the bytes, with no key, until `expires_at`.
    url: str
    expires_at: datetime


class Host(Protocol):
    """For a job, each method that writes to the store raises `LeaseLost` once its attempt no longer owns the run."""

    def read(self, keys: Sequence[str]) -> list[Entry]: ...

    def scan(self, prefix: str, after: str | None, limit: int, reverse: bool) -> tuple[list[Entry], str | None]:
        """A page, and the key to go on after, or None at the end."""

    def commit(
        self, seen: Mapping[str, str | None], updates: Sequence[Update], announcements: Sequence[Announcement]
    ) -> bool:
        """All or nothing. Returns False if a key in `seen` is no longer at that version."""

    def get_blob(self, path: str) -> bytes | None: ...

    def put_blob(self, path: str, data: bytes) -> None: ...

    def delete_blob(self, path: str) -> None: ...

    def blob_paths(self, prefix: str) -> list[str]: ...

    def new_upload(self, size: int) -> Upload: ...

    def get_upload(self, upload_id: str) -> bytes | None: ...

    def delete_upload(self, upload_id: str) -> None: ...

    def limits(self) -> Limits: ...

    def secret(self, name: str) -> str | None: ...

    def measure(self, how: Literal["count", "observe", "gauge"], name: str, value: float) -> None: ...

    def alert(self, name: str, message: str | None) -> None:
        """Fires the alert, or with None resolves it."""

    def audit(self, action: str, subject: str, detail: dict[str, JsonValue]) -> None: ...

    def trigger(self, kind: str, params: dict[str, JsonValue], key: str | None) -> Run | Refusal: ...

    def delay(
        self, kind: str, params: dict[str, JsonValue], key: str | None, at: datetime, expires_after: timedelta | None
    ) -> Run: ...

    def cancel_delayed(self, kind: str, key: str) -> bool: ...

    def get_run(self, run_id: str) -> Run | None: ...

    def list_runs(self, kind: str, states: tuple[State, ...] | None, limit: int) -> list[Run]: ...

    def cancel_run(self, run_id: str, reason: str | None) -> bool: ...

    # For jobs only.

    def report(self, lines: Sequence[Line], progress: Progress | None) -> None: ...

    def fan_out(self, spread: Spread) -> None: ...
