"""Text with values from the envelope in it: `Report for {as_of-1d:%d %B}`. Nothing is evaluated."""

import calendar
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from pydantic import JsonValue

from onbeat.model.errors import Invalid
from onbeat.model.event import Event
from onbeat.model.time import format_instant, parse_instant
from onbeat.rules.envelope_paths import ROOTS, is_path, steps_of, unknown_step, value_at
from onbeat.rules.schedule.cron.zone import zone_named

MAX_FIELDS = 100
MAX_FORMAT_LENGTH = 128

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_AMOUNT = r"([0-9]{1,5})(mo|[smhdwy])"
# A colon within brackets belongs to the path.
_FIELD = re.compile(
    rf"""(?P<path>(?:\["[^"]*"\]|\['[^']*'\]|[^:])+?)(?P<offset>[+-](?:{_AMOUNT})+)?(?::(?P<format>.*))?""", re.DOTALL
)
_DIRECTIVE = re.compile(r"%(-?)(.?)", re.DOTALL)
_DIRECTIVES = "aAbBdfFGHIjmMpsSTuUVwWyYzZ%"
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_TIMES = ("slot", "as_of")
_OBJECTS = ("params", "event", "upstream", "callback")
_EVENT_FIELDS = tuple(field.serialization_alias or name for name, field in Event.model_fields.items())


class Field(NamedTuple):
    """One pair of braces."""

    written: str
    path: str
    offset: str | None
    format: str | None


@lru_cache(maxsize=1024)
def parse(template: str) -> tuple[str | Field, ...]:
    """Returns the template's text and fields, in order. Raises `ValueError` with what to tell the user."""
    parts: list[str | Field] = []
    position = 0
    for count, token in enumerate(_TOKEN.finditer(template)):
        if token[0] in "{}" and token[1] is None:
            raise ValueError(f"has a lone {token[0]}; write {token[0] * 2} for the character itself")
        if count >= MAX_FIELDS:
            raise ValueError(f"may have at most {MAX_FIELDS} values and doubled braces")
        parts += [template[position : token.start()], token[0][0] if token[1] is None else _field(token[1])]
        position = token.end()
    return tuple(part for part in (*parts, template[position:]) if part)


def _field(text: str) -> Field:
    found = _FIELD.fullmatch(text) if len(text) <= 700 else None
    if not found or not is_path(found["path"]):
        raise ValueError(f"{{{text[:64]}}} must be a path, such as {{params.region}} or {{as_of-1d:%Y-%m-%d}}")
    field = Field(f"{{{text}}}", found["path"], found["offset"], found["format"])
    root, *rest = steps_of(field.path)
    if re.match(r"(slot|as_of)[+-]", root):
        raise ValueError(f"{field.written} has an offset that is not known; its units are s, m, h, d, w, mo and y")
    if flaw := unknown_step(root, ROOTS) or (
        root == "event" and rest and unknown_step(rest[0], _EVENT_FIELDS, "an event")
    ):
        raise ValueError(flaw)
    if bool(rest) != (root in _OBJECTS):
        raise ValueError(f"{root} has nothing beneath it" if rest else f"{root} is an object; name a value in it")
    if (field.offset or field.format is not None) and root not in (*_TIMES, "key", *_OBJECTS):
        raise ValueError(f"{root} is not a time, so it takes no offset or format")
    if field.format is not None:
        _check_format(field.format)
    return field


def _check_format(format: str) -> None:
    directives = _DIRECTIVE.findall(format)
    if not directives or len(format) > MAX_FORMAT_LENGTH:
        raise ValueError(f"{format[:32]!r} is not a time format; write one such as %Y-%m-%d")
    for dash, letter in directives:
        if not letter or letter not in _DIRECTIVES:
            raise ValueError(f"%{dash}{letter} is not a time format; the known ones are %{' %'.join(_DIRECTIVES)}")


@dataclass(frozen=True)
class Values:
    """What a call's templates and references are filled in from."""

    envelope: Mapping[str, JsonValue]
    zone_name: str = "UTC"
    # Returns a secret's value, given the field that names it and its name. Raises `Invalid` if there is none.
    secret: Callable[[str, str], str] = lambda field, name: ""
    # For a preview: a path that has no value is noted here, and its field stays as written.
    missing: list[str] | None = None

    def fill(self, template: str, place: str) -> str:
        """Returns the template filled in. Raises `Invalid`, naming the field `place`, if it cannot be."""
        return "".join(
            part if isinstance(part, str) else self.text_of(part, place) for part in checked(template, place)
        )

    def text_of(self, field: Field, place: str) -> str:
        value = value_at(field.path, dict(self.envelope))
        if value is None and self.missing is not None:
            self.missing.append(field.path)
            return field.written
        if value is None:
            raise Invalid(place, f"{field.path} has no value in this run")
        if isinstance(value, dict | list):
            raise Invalid(
                place, f"{field.path} is {'a list' if isinstance(value, list) else 'an object'}, and not text"
            )
        if field.offset is None and field.format is None:
            return value if isinstance(value, str) else json.dumps(value)
        zone = zone_named(self.zone_name).info
        try:
            moved = _moved(_time_in(value, zone), field.offset or "+", zone)
        except (ValueError, OverflowError):
            raise Invalid(
                place, f"{field.path} is not a date or an RFC 3339 time that {field.written} can use"
            ) from None
        return format_instant(moved) if field.format is None else _formatted(moved, field.format)


def checked(template: str, place: str) -> tuple[str | Field, ...]:
    """As `parse`, but raises `Invalid` for the field `place`."""
    try:
        return parse(template)
    except ValueError as error:
        raise Invalid(place, str(error)) from None


def _time_in(value: object, zone: tzinfo) -> datetime:
    if isinstance(value, str) and len(value) == len("2030-01-31"):
        return datetime.combine(date.fromisoformat(value), time(), zone)
    return parse_instant(value).astimezone(zone)


def _moved(local: datetime, offset: str, zone: tzinfo) -> datetime:
    """Days and longer units go by the calendar, so that `-1d` is yesterday even across a change of the clocks."""
    for digits, unit in re.findall(_AMOUNT, offset):
        count = int(offset[0] + digits)
        if unit in _SECONDS:
            local = local.astimezone(UTC) + timedelta(seconds=count * _SECONDS[unit])
        elif unit in ("d", "w"):
            local += timedelta(days=count * (7 if unit == "w" else 1))
        else:
            year, month = divmod(local.year * 12 + local.month - 1 + count * (12 if unit == "y" else 1), 12)
            local = local.replace(year, month + 1, min(local.day, calendar.monthrange(year, month + 1)[1]))
        local = local.astimezone(UTC).astimezone(zone)
    return local


def _formatted(local: datetime, format: str) -> str:
    def directive(found: re.Match[str]) -> str:
        text = str(int(local.timestamp())) if found[2] == "s" else local.strftime(f"%{found[2]}")
        return (text.lstrip("0") or "0") if found[1] else text

    return _DIRECTIVE.sub(directive, format)
