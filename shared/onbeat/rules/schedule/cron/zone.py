"""A time zone, as stretches of real time in which its offset is constant.

Time here is whole milliseconds since 1970-01-01 00:00. An *instant* counts them in UTC; a *wall* time counts them on
the zone's clocks, so it is an instant plus the offset. Unlike zoned datetimes, both add and compare without surprises.
"""

import difflib
from datetime import date, datetime, timedelta
from functools import cache
from importlib import resources
from io import BytesIO
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onbeat.model.time import EPOCH, LAST_INSTANT

MILLISECOND = timedelta(milliseconds=1)
SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
END_OF_TIME = (LAST_INSTANT - EPOCH) // MILLISECOND
NEVER = 2 * END_OF_TIME

# More than any change of offset. The largest since 1970 is a day, when a country crosses the date line.
LARGEST_CHANGE = 2 * DAY

_WALL_EPOCH = EPOCH.replace(tzinfo=None)
_EPOCH_ORDINAL = EPOCH.toordinal()
_CHUNK = 366 * DAY


def to_millis(moment: datetime) -> int:
    """An aware datetime as an instant, or a naive one as a wall time."""
    return (moment - (EPOCH if moment.tzinfo else _WALL_EPOCH)) // MILLISECOND


def to_datetime(instant: int) -> datetime:
    return EPOCH + MILLISECOND * instant


def date_of(wall: int) -> date:
    return date.fromordinal(wall // DAY + _EPOCH_ORDINAL)


def midnight_of(day: date) -> int:
    return (day.toordinal() - _EPOCH_ORDINAL) * DAY


class Span(NamedTuple):
    """From `start` until `end`, the offset is `offset`. Clocks changed at `start` if `offset_before` differs."""

    start: int
    end: int
    offset: int
    offset_before: int


class Zone:
    def __init__(self, name: str, rules: bytes) -> None:
        self.name = name
        self.rules = rules
        self.info = ZoneInfo.from_file(BytesIO(rules), key=name)
        self._chunks: dict[int, list[Span]] = {}

    def span_at(self, instant: int) -> Span:
        chunk = instant // _CHUNK
        spans = self._chunks.get(chunk) or self._chunks.setdefault(chunk, self._scan(chunk))
        for span in spans:
            if instant < span.end:
                break
        return span

    def wall_at(self, instant: int) -> int:
        return instant + self.span_at(instant).offset

    def instant_of(self, moment: datetime) -> int:
        """A naive time that happens twice means its first pass; one that is skipped, the first instant after it."""
        return to_millis(moment) if moment.tzinfo else self.instant_at(to_millis(moment))

    def instant_at(self, wall: int) -> int:
        """The same for a wall time."""
        span = self.span_at(wall - LARGEST_CHANGE)
        while wall - span.offset >= span.end:
            span = self.span_at(span.end)
        return max(wall - span.offset, span.start)

    def changes(self, after: int, until: int) -> list[Span]:
        """The spans that begin with a change of the clocks, later than `after` and no later than `until`."""
        found = []
        span = self.span_at(after)
        while span.end <= until:
            boundary, span = span.end, self.span_at(span.end)
            if span.start == boundary and span.offset != span.offset_before:
                found.append(span)
        return found

    def _scan(self, chunk: int) -> list[Span]:
        # zoneinfo does not list its changes, so probe daily: no zone has changed twice in a day since 1970.
        # Starting early lets a chunk that opens inside a repeated hour know about the first pass.
        start, end = chunk * _CHUNK - LARGEST_CHANGE, (chunk + 1) * _CHUNK
        offset = before = self._offset_at(start)
        spans = []
        for probe in range(start + DAY, end + 1, DAY):
            if self._offset_at(probe) != offset:
                change = self._first_change(probe - DAY, probe)
                spans.append(Span(start, change, offset, before))
                start, offset, before = change, self._offset_at(change), offset
        return [*spans, Span(start, end, offset, before)]

    def _first_change(self, low: int, high: int) -> int:
        offset = self._offset_at(low)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._offset_at(middle) == offset else (low, middle)
        return high

    def _offset_at(self, instant: int) -> int:
        return (to_datetime(instant).astimezone(self.info).utcoffset() or timedelta(0)) // MILLISECOND


@cache
def zone_named(name: str) -> Zone:
    """Raises ValueError for an unknown name. Reads the tzdata package, never the host's files, so all hosts agree."""
    if name not in _names():
        near = _nearest_name(name)
        advice = f"did you mean {near}?" if near else "use an IANA name, such as Europe/Paris or UTC"
        raise ValueError(f"{name[:64]!r} is not a time zone; {advice}")
    return Zone(name, resources.files("tzdata").joinpath(f"zoneinfo/{name}").read_bytes())


@cache
def _names() -> frozenset[str]:
    return frozenset(resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split())


def _nearest_name(written: str) -> str | None:
    # The nearest spelling to UTC+2 is Etc/GMT+2, which is two hours the other way.
    if any(character.isdigit() for character in written):
        return None
    names = sorted(_names(), reverse=True)
    spellings = {name.rpartition("/")[2].lower(): name for name in names} | {name.lower(): name for name in names}
    # Abbreviations that differ by a letter, such as CEST and EST, are continents apart.
    cutoff = 0.8 if len(written) > 4 else 1.0
    near = difflib.get_close_matches(written.strip().lower().replace(" ", "_")[:64], spellings, n=1, cutoff=cutoff)
    return spellings[near[0]] if near else None
