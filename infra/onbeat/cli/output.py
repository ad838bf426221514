"""Everything that the commands print. Text passes through `safe` on its way, and is never read as markup."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

import typer

from onbeat.model.errors import OnbeatError

MAX_CELL = 140

# Control characters, line separators, lone surrogates and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A command's code for a colour. In a stored log, U+FFFD stands for the escape character.
_COLOUR_CODE = re.compile(r"[\x1b\ufffd]\[([0-9;]{0,40})m")
# Reset, bold, and the text's colour. Others could hide text.
_HARMLESS_CODES = re.compile(r"(?:(?:0?[01]?|22|[39][1-7]|39|38;5;[0-9]+|38;2(?:;[0-9]+){3})(?:;|$))+")
_COLOURS = {
    **dict.fromkeys(("succeeded", "active", "on"), "green"),
    **dict.fromkeys(("failed", "missed", "timed_out", "lost", "off"), "red"),
    **dict.fromkeys(("waiting", "retrying", "paused"), "yellow"),
    "running": "cyan",
}


class Failure(OnbeatError):
    """Ends the command with this message and exit code 1. Each of `lines` is printed before it, as it is."""

    def __init__(self, message: str, lines: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.lines = [str(line) for line in lines]


def safe(text: object) -> str:
    """One line that cannot move the cursor or change the terminal: such characters are spelt out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def say(text: object = "", colour: str | None = None) -> None:
    """One line of the result, on standard output."""
    print(_painted(safe(text), sys.stdout, colour))


def say_coloured(text: str, colour: str | None = None) -> None:
    """One line of a log. Its colour codes colour it in a terminal, and are dropped elsewhere."""
    parts = _COLOUR_CODE.split(text)
    if len(parts) == 1 or not _in_colour(sys.stdout):
        say("".join(parts[::2]), colour)
        return
    parts[::2] = map(safe, parts[::2])
    parts[1::2] = (f"\x1b[{code}m" if _HARMLESS_CODES.fullmatch(code) else "" for code in parts[1::2])
    print("".join(parts) + "\x1b[0m")


def note(text: object, colour: str | None = None) -> None:
    """One line that is no part of the result, on standard error."""
    print(_painted(safe(text), sys.stderr, colour), file=sys.stderr)


def warn(text: object) -> None:
    note(f"Warning: {text}", "yellow")


def note_more(shown: int, found: int) -> None:
    if found > shown:
        note(f"These are the first {shown}; --limit shows more.")


def report(error: OnbeatError) -> None:
    for line in error.lines if isinstance(error, Failure) else ():
        note(line)
    note(f"Error: {error}", "red")


def print_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if one_line else 2))


def deleted(names: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        print_json({"deleted": list(names)})
    for name in () if as_json else names:
        say(f"deleted {name}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "Nothing to show.") -> None:
    """One line a row whatever the terminal's width, so that an id can be copied whole and `grep` finds its row."""
    cells = [[_clipped(cell(value)) for value in row] for row in rows]
    if not cells:
        note(empty)
        return
    lines = [[heading.upper() for heading in headings], *cells]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (
            _painted(text, sys.stdout, _COLOURS.get(text)) + " " * (width - _width(text))
            for text, width in zip(line, widths, strict=True)
        )
        print(_painted("  ".join(padded).rstrip(), sys.stdout, bold=line is lines[0]))


def details(fields: Iterable[tuple[str, object]]) -> None:
    """One thing, a field to a line. Empty fields are left out."""
    shown = [(safe(name), cell(value)) for name, value in fields if value not in (None, "", [], {})]
    width = max((len(name) for name, _ in shown), default=0)
    for name, text in shown:
        print(
            _painted(name.ljust(width), sys.stdout, bold=True), _painted(text, sys.stdout, _COLOURS.get(text)), sep="  "
        )


def cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    return safe(json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else value)


def when(instant: str | None) -> str | None:
    """An instant from the API, to the second."""
    return instant and re.sub(r"\.\d+", "", instant)


def actor(record: Mapping[str, Any], field: str) -> str | None:
    """Who did it: their name if they have one, and their id."""
    identity: str | None = record[field]
    return f"{name} ({identity})" if (name := record.get(f"{field}_name")) else identity


def elapsed(start: str | None, end: str | None) -> str | None:
    if not (start and end):
        return None
    seconds = (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    if seconds < 60:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
    minutes, left = divmod(round(seconds), 60)
    return f"{minutes}m{left:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_CELL else text[: MAX_CELL - 3] + "..."


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _in_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _painted(text: str, stream: TextIO, colour: str | None = None, *, bold: bool = False) -> str:
    if (colour or bold) and _in_colour(stream):
        return typer.style(text, fg=colour, bold=bold or None)
    return text
