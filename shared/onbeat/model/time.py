"""Durations and instants, as users write them and as Onbeat returns them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, PlainValidator, WithJsonSchema

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LAST_INSTANT = datetime(2200, 1, 1, tzinfo=UTC)
LONGEST_DURATION = timedelta(days=3660)

_UNITS = {
    name: seconds
    for names, seconds in (
        ("ms msec msecs millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w wk wks week weeks", 604800),
    )
    for name in names.split()
}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_PARTS = re.compile(rf"(?:{_PART.pattern})+")
_ISO = re.compile(rf"p((?:{_NUMBER}[wd])*)(?:t((?:{_NUMBER}[hms])+))?")
_MONTHS_OR_YEARS = re.compile(
    r"^p[^t]*\d[my]|(\d\s*|\b)(mos?|mons?|mths?|months?|monthly|quarter(s|ly)?|y|yrs?|years?|yearly)\b"
)
_NOT_A_DURATION = "is not a duration; write 90s, 1h30m, 2d, ISO 8601 (PT5M) or a number of seconds"
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(?P<offset>Z|[+-]\d\d(:?[0-5]\d)?)?")


def parse_duration(value: object) -> timedelta:
    """Reads `90s`, `1h30m`, `5 min`, `PT5M` or a number of seconds, to the millisecond."""
    if isinstance(value, bool) or not isinstance(value, _SPELLINGS) or (isinstance(value, str) and len(value) > 64):
        raise ValueError(_NOT_A_DURATION)
    return _duration(value)


_SPELLINGS = (str, timedelta, int, float)


# Every task has seven durations, and nearly all tasks have the same ones.
@lru_cache(maxsize=1024)
def _duration(value: str | timedelta | float) -> timedelta:
    seconds = (
        _seconds_in(value)
        if isinstance(value, str)
        else value.total_seconds()
        if isinstance(value, timedelta)
        else value
    )
    if not 0 <= seconds <= LONGEST_DURATION.total_seconds():
        raise ValueError(f"must be between 0s and {format_duration(LONGEST_DURATION)}")
    return timedelta(milliseconds=round(seconds * 1000))


def _seconds_in(written: str) -> float:
    text = written.strip().lower()
    if re.fullmatch(f"-?{_NUMBER}", text):
        return float(text)
    if _MONTHS_OR_YEARS.search(text):
        raise ValueError(
            "is not a duration, since months and years differ in length. Write days, such as 30d; or for a schedule, "
            'cron: "0 0 1 * *" is the first of each month, and "0 0 1 1 *" of each year'
        )
    if iso := _ISO.fullmatch(text):
        text = iso[1] + (iso[2] or "")
    elif re.search(r"\d\s*M(?![A-Za-z])", written) and not text.startswith("p"):
        raise ValueError(f"{written!r} could mean minutes or months; write m for minutes, or a number of days")
    parts = _PART.findall(text) if _PARTS.fullmatch(text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{written!r} {_NOT_A_DURATION}")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


@lru_cache(maxsize=1024)
def format_duration(duration: timedelta) -> str:
    """The usual spelling: `250ms`, `90s`, `5m`, `1h30m`, `2d`."""
    left = round(duration.total_seconds() * 1000)
    if left < 120_000 and left % 1000 == 0:
        return f"{left // 1000}s"
    text = ""
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)):
        count, left = divmod(left, size)
        if count:
            text += f"{count}{unit}"
    return text


def parse_instant(value: object) -> datetime:
    """Reads RFC 3339 with an offset, and returns it in UTC, to the millisecond."""
    if isinstance(value, str):
        text = value.strip().upper()
        try:
            value = datetime.fromisoformat(re.sub(r" (?=[Z+-])", "", text)) if _RFC_3339.fullmatch(text) else None
        except ValueError as error:
            raise ValueError(f"is not a real date and time: {error}") from None
    if not isinstance(value, datetime):
        raise ValueError("is not an instant; write RFC 3339, such as 2030-01-31T09:00:00Z")
    if value.tzinfo is None:
        raise ValueError("has no offset; end it with Z for UTC, or with an offset such as +01:00")
    if not EPOCH <= value <= LAST_INSTANT:
        raise ValueError(f"must be between the years {EPOCH.year} and {LAST_INSTANT.year}")
    return value.astimezone(UTC).replace(microsecond=value.microsecond // 1000 * 1000)


def format_instant(instant: datetime) -> str:
    """RFC 3339 in UTC, with milliseconds only where there are some."""
    precision = "milliseconds" if instant.microsecond else "seconds"
    return instant.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def format_optional(instant: datetime | None) -> str | None:
    return format_instant(instant) if instant else None


def duration_between(least: str, most: str) -> AfterValidator:
    """A bound for a `Duration` field."""
    low, high = parse_duration(least), parse_duration(most)

    def check(value: timedelta) -> timedelta:
        if not low <= value <= high:
            raise ValueError(f"must be between {least} and {most}")
        return value

    return AfterValidator(check)


_DURATION_SCHEMA: dict[str, Any] = {"type": ["string", "number"], "examples": ["90s", "1h30m"]}

Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    # Through the parser, so that a default which is written as text appears in a JSON Schema.
    PlainSerializer(lambda value: format_duration(parse_duration(value)), return_type=str, when_used="json"),
    WithJsonSchema(_DURATION_SCHEMA),
]

# For what users write. Instants that Onbeat itself stores are plain `datetime` fields, which parse faster.
Instant = Annotated[datetime, BeforeValidator(parse_instant)]


# A stored time that is further ahead than this was written by a clock that has since been corrected.
MAX_CLOCK_LEAD = timedelta(minutes=2)


def counts_now(minute: datetime, now: datetime) -> bool:
    """Whether what was counted in a clock minute counts against a limit now. A slightly later minute does."""
    return now.replace(second=0, microsecond=0) <= minute <= now + MAX_CLOCK_LEAD
