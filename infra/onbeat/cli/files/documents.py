"""Values from users' files that know their lines, and the faults that point at those lines."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from onbeat.cli.output import Failure


class Located(NamedTuple):
    """A fault, and where it was written."""

    source: str
    line: int | None
    field: str
    message: str

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.line else self.source
        return ": ".join(part for part in (place, self.field, self.message) if part)


class BadInput(Failure):
    def __init__(self, faults: Iterable[Located], message: str = "The input cannot be used.") -> None:
        self.located = list(faults)
        super().__init__(message, self.located)


@dataclass(frozen=True, slots=True)
class Document:
    """A value in a file. Values that came from one anchor are one object, so copy before changing."""

    source: str
    # Where it starts; for a field, where its name is.
    line: int
    value: Any
    # What it holds, by name or index.
    parts: dict[Any, "Document"]
    # Whether it, or anything in it, has a YAML anchor.
    anchored: bool = False

    def line_of(self, field: str) -> int:
        """The line of a path such as `mutex[0]`; for a field that is not there, of the nearest one around it."""
        # Names may hold dots, so the path is matched against the names that are there, and not split.
        steps = {f"[{step}]" if isinstance(step, int) else step: part for step, part in self.parts.items()}
        fitting = [step for step in steps if field == step or field.startswith((f"{step}.", f"{step}["))]
        if not field or not fitting:
            return self.line
        step = max(fitting, key=len)
        return steps[step].line_of(field[len(step) :].removeprefix("."))

    def fault(self, field: str, message: str) -> Located:
        return Located(self.source, self.line_of(field), field, message)


# Told of a field that is given twice: its name, the value that is dropped, and the line of the one that wins.
OnRepeat = Callable[[str, Document, int], None]


def yaml_lines(value: object) -> list[str]:
    """YAML that `reading.parse`, and a YAML 1.1 reader too, reads back as `value`. The lines are safe to print."""
    from onbeat.cli.files import scalars

    return scalars.yaml_lines(value)
