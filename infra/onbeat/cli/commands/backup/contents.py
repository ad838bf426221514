"""Counts what goes into or comes out of a backup, for the summary and its warnings."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from onbeat.cli.commands.backup.entries import Blob, Entry, Row, Secret
from onbeat.cli.output import counted

_NOUNS = {"tenant": "tenants", "task": "tasks", "run": "runs", "key": "keys"}


class Contents:
    def __init__(self) -> None:
        self.counts = dict.fromkeys((*_NOUNS.values(), "items", "blobs", "secrets"), 0)
        # The tasks that run a command on the scheduler's own machine, as `tenant/name`.
        self.commands: list[str] = []

    def counting(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if isinstance(entry, Row):
                self._count_row(entry)
            elif isinstance(entry, Blob | Secret):
                self.counts["blobs" if isinstance(entry, Blob) else "secrets"] += 1
            yield entry

    def __str__(self) -> str:
        *most, last = (counted(count, noun[:-1]) for noun, count in self.counts.items() if noun != "items")
        return f"{', '.join(most)} and {last}"

    def _count_row(self, row: Row) -> None:
        self.counts["items"] += 1
        if noun := _NOUNS.get(row.kind):
            self.counts[noun] += 1
        if noun == "tasks":
            with suppress(ValueError, LookupError, TypeError):
                task = json.loads(row.body)["doc"]
                if "command" in (target := task["document"]["target"]) and "agent" not in target:
                    self.commands.append(f"{task['tenant']}/{task['name']}")
