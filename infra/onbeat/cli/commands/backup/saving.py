"""Writes a source's data to a backup's file."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from onbeat.cli.commands.backup import archive
from onbeat.cli.commands.backup.contents import Contents
from onbeat.cli.commands.backup.entries import BLOB_PREFIXES, Blob, Entry, Source
from onbeat.cli.commands.backup.progress import Bars
from onbeat.cli.output import Failure


def save(source: Source, path: Path, passphrase: str | None, bars: Bars) -> Contents:
    """Without a passphrase, the secrets are left out. The file appears only once it is whole."""
    contents = Contents()
    try:
        descriptor, draft = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                entries = contents.counting(_entries(source, bars, with_secrets=bool(passphrase)))
                archive.write(file, source.name, entries, passphrase)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise Failure(f"{path} cannot be written: {error.strerror}.") from None
    return contents


def _entries(source: Source, bars: Bars, *, with_secrets: bool) -> Iterator[Entry]:
    """A blob or secret is written before any row that needs it, so they are read as soon as the rows are fixed.

    A snapshot fixes them when it is opened, and a scan only by ending.
    """
    rows = bars.track("Items", source.rows(), source.count())
    if not source.is_snapshot:
        yield from rows
    if with_secrets:
        yield from bars.track("Secrets", source.secrets())
    for path in bars.track("Blobs", (path for prefix in BLOB_PREFIXES for path in source.blobs.paths(prefix))):
        if (data := source.blobs.get(path)) is not None:
            yield Blob(path, data)
    if source.is_snapshot:
        yield from rows
