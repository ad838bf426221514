"""Progress bars, on standard error. They are drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

T = TypeVar("T")


class Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def track(
        self, title: str, things: Iterable[T], total: int | None = None, done: Callable[[], int] | None = None
    ) -> Iterator[T]:
        """Yields the things. `done` says how much of `total` is done, if that is not their number."""
        bar, count = self._progress.add_task(title, total=total, count=0), 0
        for count, thing in enumerate(things, 1):
            if count < 1000 or count % 200 == 0:
                self._progress.update(bar, completed=done() if done else count, count=count)
            yield thing
        self._progress.update(bar, total=1, completed=1, count=count)


@contextmanager
def progress_bars() -> Iterator[Bars]:
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[count]:>9,}")
    with Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), disable=not sys.stderr.isatty()
    ) as shown:
        yield Bars(shown)
