"""Writes a backup's entries to a destination, and adds what that runtime needs in order to go on with them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from onbeat.cli.commands.backup.entries import Blob, Destination, Entry, Row, Secret, row_of
from onbeat.engine.background import kept_changes
from onbeat.engine.runs.run_times import far_times
from onbeat.engine.tenants.secrets import first_signing_keys
from onbeat.model.errors import Damaged, NewerFormat
from onbeat.model.run import Run
from onbeat.model.tenant import FLAGS_KEY, TENANT_PARTITION, Flags
from onbeat.ports.secrets import SIGNING_KEYS
from onbeat.ports.store import Change


def load(entries: Iterable[Entry], destination: Destination, *, resume: bool) -> None:
    """The flag `dispatch` ends up off, or with `resume`, on. The entries must have been checked."""
    with destination.restoring():
        loading = _Loading(destination)
        destination.put_rows(loading.rows(entries))
        loading.finish(resume=resume)


class _Loading:
    def __init__(self, destination: Destination) -> None:
        self._destination, self._now = destination, datetime.now(UTC)
        self._flags = Flags()
        self._tenants: set[str] = set()
        self._signing: set[str] = set()
        self._kept: dict[str, Row] = {}

    def rows(self, entries: Iterable[Entry]) -> Iterator[Row]:
        """Yields the rows to write, and writes the other entries as it comes to them."""
        for entry in entries:
            if isinstance(entry, Row):
                yield from self._rows_for(entry)
            elif isinstance(entry, Change):
                self._keep(entry)
            elif isinstance(entry, Blob):
                self._destination.blobs.put(*entry)
            else:
                self._destination.put_secret(entry)
                self._signing |= {entry.tenant} if entry.name == SIGNING_KEYS else set()

    def finish(self, *, resume: bool) -> None:
        for tenant in sorted(self._tenants - self._signing):
            self._destination.put_secret(Secret(tenant, SIGNING_KEYS, first_signing_keys()))
        others = tuple(flag for flag in self._flags.off if flag != "dispatch")
        self._destination.put_rows([row_of(Flags(off=others if resume else (*others, "dispatch")))])
        self._destination.put_rows(self._kept.values(), (kept_changes.AGAIN,))

    def _rows_for(self, row: Row) -> Iterator[Row]:
        match row.kind:
            case "flags" if row[:2] == FLAGS_KEY:
                with suppress(Damaged):
                    self._flags = Flags.decode(row.body)
            case "kept":
                self._kept[row.sort] = row
            case "run-time":
                # The runtimes differ in which runs need these, so they are made afresh.
                pass
            case "run":
                yield row
                with suppress(Damaged, NewerFormat):
                    yield from map(row_of, far_times(self._destination.settings, Run.decode(row.body), self._now))
            case _:
                self._tenants |= {row.sort} if row.partition == TENANT_PARTITION else set()
                yield row

    def _keep(self, change: Change) -> None:
        """A stream takes no change but a write's own, so the change goes in as one that is to be tried again."""
        kept = kept_changes.record_of(change, kept_changes.tenant_of(change), "it is from a backup", self._now)
        self._destination.blobs.put(kept_changes.path_of(kept), change.body.encode())
        self._kept[kept.key.sort] = row_of(kept)
