"""What a backup holds, in a form that belongs to neither runtime, and the two ends that it is copied between."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Annotated, NamedTuple, Protocol

from pydantic import Field

from onbeat.adapters.local.sqlite_reads import milliseconds
from onbeat.engine.core.context import Settings
from onbeat.model.record import Record
from onbeat.ports.blobs import Blobs
from onbeat.ports.store import Change

_Text = Annotated[str, Field(min_length=1)]
# Milliseconds since 1970, up to the end of the year 9999.
_Time = Annotated[int, Field(ge=0, le=253_402_300_799_999)]

# Every blob is under one of these.
BLOB_PREFIXES = ("expiring/", "lasting/")


class Row(NamedTuple):
    """An item with its places in the indexes. The order is that of SQLite's columns."""

    partition: _Text
    sort: _Text
    queue: _Text | None
    due_at: _Time | None
    list: _Text | None
    position: _Text | None
    expires_at: _Time | None
    body: str

    @property
    def kind(self) -> str:
        return self.partition.partition("#")[0]


def row_of(record: Record) -> Row:
    due, listing, expiry = record.due, record.listing, record.expiry
    return Row(
        *record.key,
        due and due.queue,
        milliseconds(due.at) if due else None,
        listing and listing.partition,
        listing and listing.sort,
        milliseconds(expiry) if expiry else None,
        record.encode(),
    )


class Blob(NamedTuple):
    path: str
    data: bytes


class Secret(NamedTuple):
    tenant: str
    name: str
    value: str


# A `Change` is one that the change feed may not have acted on yet.
Entry = Row | Change | Blob | Secret


class Source(Protocol):
    # For messages, such as "the stack Onbeat".
    name: str
    blobs: Blobs
    # Whether `rows` gives them as they were when the source was opened.
    is_snapshot: bool

    def count(self) -> int | None:
        """Returns how many rows there are, if that is cheap to find out."""

    def rows(self) -> Iterator[Row | Change]: ...

    def secrets(self) -> Iterator[Secret]: ...


class Destination(Protocol):
    name: str
    blobs: Blobs
    # Those of the engine that will read the rows.
    settings: Settings
    runs_commands: bool

    def check_empty(self) -> None:
        """Raises if it holds data, unless an unfinished restore wrote that. It changes nothing."""

    def restoring(self) -> AbstractContextManager[None]:
        """Clears what an unfinished restore left. Nothing runs there until this has ended without an error."""

    def put_rows(self, rows: Iterable[Row], topics: tuple[str, ...] = ()) -> None:
        """With `topics`, the rows also enter the change feed."""

    def put_secret(self, secret: Secret) -> None: ...
