"""What starts a task.

Only the shape is checked here. Stored tasks are loaded through these models, and must still load after a zone or a
country is withdrawn, so `rules.schedule.schedule_of` is what judges zones, expressions and holidays.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    WithJsonSchema,
    model_validator,
)

from onbeat.model.document import Document, is_none, validate
from onbeat.model.errors import Invalid
from onbeat.model.names import Name
from onbeat.model.time import Duration, duration_between, format_duration, format_instant, parse_instant

MAX_CRON_LENGTH = 1000
MAX_EXCLUDED_DATES = 1000
MAX_EXCLUDED_WINDOWS = 100
MAX_HOLIDAY_REGIONS = 10
MAX_PARENTS = 50

WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

Dialect = Literal["seconds", "quartz", "aws"]
OnGap = Literal["fire", "skip"]
Period = Literal["slot", "hour", "day", "week", "month"]

_TIMED = ("cron", "every", "at")
_KINDS = (*_TIMED, "event", "after")
_APPLIES_TO = {
    "dialect": ("cron",),
    "on_gap": ("cron",),
    "local_time": ("every",),
    "start_at": _TIMED,
    "end_at": _TIMED,
    "exclude": _TIMED,
    "debounce": ("event", "after"),
    "delay": ("event", "after"),
    "cancel_on": ("event", "after"),
}

_ZONE_PREFIX = re.compile(r"""\s*(?:CRON_)?TZ=["']?([^\s"']*)["']?""", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<clock>[Tt ]\d\d:\d\d(:\d\d(\.\d+)?)?)?", re.ASCII)
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_DAY = timedelta(days=1)


def split_zone_prefix(cron: str) -> tuple[str | None, str]:
    """`CRON_TZ=Asia/Tokyo 0 9 * * *` as its zone, if it has one, and the rest."""
    prefix = _ZONE_PREFIX.match(cron)
    return (prefix[1], cron[prefix.end() :]) if prefix else (None, cron)


def format_clock(since_midnight: timedelta) -> str:
    """`06:00`, `06:00:30` or `24:00`."""
    minutes, seconds = divmod(int(since_midnight.total_seconds()), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")


def _parse_moment(value: object) -> datetime:
    if isinstance(value, str) and (local := _LOCAL_TIME.fullmatch(value.strip())):
        return parse_instant(f"{local[0]}{'' if local['clock'] else 'T00:00'}Z").replace(tzinfo=None)
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    if isinstance(value, datetime) and value.tzinfo is None:
        return parse_instant(value.replace(tzinfo=UTC)).replace(tzinfo=None)
    return parse_instant(value)


def _format_moment(moment: datetime) -> str:
    return format_instant(moment) if moment.tzinfo else format_instant(moment.replace(tzinfo=UTC)).removesuffix("Z")


def _parse_edge(value: object) -> datetime | timedelta:
    if isinstance(value, time) and value.tzinfo is None:
        value = value.isoformat("seconds")
    if isinstance(value, str) and (clock := _CLOCK.fullmatch(value.strip())):
        value = timedelta(hours=int(clock[1]), minutes=int(clock[2]), seconds=int(clock[3] or 0))
    if isinstance(value, timedelta):
        if not timedelta(0) <= value <= _DAY:
            raise ValueError("must be between 00:00 and 24:00")
        return timedelta(seconds=int(value.total_seconds()))
    if isinstance(value, date) or (isinstance(value, str) and _DATE.match(value.strip())):
        return _parse_moment(value)
    # The quotes matter: YAML 1.1 reads a bare 22:00 as the number 1320.
    raise ValueError('must be a time of day in quotes, such as "22:00", or an instant, such as 2030-01-31T09:00:00Z')


def parse_time_of_day(value: object) -> timedelta:
    with suppress(ValueError):
        if isinstance(clock := _parse_edge(value), timedelta):
            return clock % _DAY
    raise ValueError('must be a time of day in quotes, such as "06:00"')


def _parse_after(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        return validate(_OneParent, {"trigger": {"after": value}}).trigger["after"]
    if not 0 < len(value) <= MAX_PARENTS:
        raise ValueError(f"must name 1 to {MAX_PARENTS} tasks")
    names = validate(_Parents, {"trigger": {"after": value}}).trigger["after"]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise Invalid(f"trigger.after[{index}]", f"names {name} a second time")
    return names


def _format_edge(edge: datetime | timedelta) -> str:
    return format_clock(edge) if isinstance(edge, timedelta) else _format_moment(edge)


def _parse_date(value: object) -> date:
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    if isinstance(value, str) and _DATE.fullmatch(value.strip()):
        with suppress(ValueError):
            return date.fromisoformat(value.strip())
    raise ValueError("must be a real date, such as 2030-12-25")


def _parse_weekday(value: object) -> str:
    for name in WEEKDAY_NAMES:
        if isinstance(value, str) and value.lower() in (name, name[:3]):
            return name[:3]
    raise ValueError("must be one of mon, tue, wed, thu, fri, sat, sun")


def _as_list(value: object) -> object:
    if value is False:
        raise ValueError('must be text or a list; YAML reads a bare NO as false, so write "NO" for Norway')
    return (value,) if isinstance(value, str) else value


def _check_dotted_path(path: str) -> str:
    if not all(path.split(".")) or path.startswith("$") or path != path.strip():
        raise ValueError("must be a dotted path into the event, such as detail.object.key")
    return path


# An instant in UTC, or else a naive local time. A local time stays as it was written, so that it follows the zone
# if the zone's rules change before it comes. Compare slots from the `Schedule`, never these.
Moment = Annotated[
    datetime,
    PlainValidator(_parse_moment),
    PlainSerializer(_format_moment, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["2030-01-31T09:00:00Z", "2030-01-31T09:00:00", "2030-01-31"]}),
]
_Edge = Annotated[
    datetime | timedelta,
    PlainValidator(_parse_edge),
    PlainSerializer(_format_edge, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["22:00", "2030-01-31T09:00:00Z"]}),
]
TimeOfDay = Annotated[
    timedelta,
    PlainValidator(parse_time_of_day),
    PlainSerializer(format_clock, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["06:00"]}),
]
_After = Annotated[
    str | tuple[str, ...],
    BeforeValidator(
        _parse_after,
        json_schema_input_type=Name | Annotated[list[Name], Field(min_length=1, max_length=MAX_PARENTS)],
    ),
]
_Date = Annotated[date, BeforeValidator(_parse_date)]
_Weekday = Annotated[Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"], BeforeValidator(_parse_weekday)]
_Region = Annotated[str, Field(max_length=64)]
_Regions = Annotated[
    tuple[_Region, ...],
    Field(max_length=MAX_HOLIDAY_REGIONS),
    BeforeValidator(_as_list, json_schema_input_type=_Region | list[_Region]),
]


# With these, a fault names `trigger.after` or one of its entries, and not the members of a union.
class _OneParent(Document):
    trigger: dict[str, Name]


class _Parents(Document):
    trigger: dict[str, tuple[Name, ...]]


class Window(Document):
    """A period that includes `from` but not `to`: two instants, or two times of day that recur on `days`."""

    start: _Edge = Field(alias="from")
    end: _Edge = Field(alias="to")
    days: Annotated[tuple[_Weekday, ...], Field(min_length=1, max_length=7)] | None = None

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        start, end = self.start, self.end
        if isinstance(start, timedelta) and isinstance(end, timedelta):
            if start == _DAY:
                raise ValueError('cannot start at 24:00; write "00:00"')
            if start == end:
                raise ValueError('starts and ends at the same time; for a whole day, write "00:00" to "24:00"')
        elif isinstance(start, datetime) and isinstance(end, datetime):
            if self.days:
                raise ValueError("takes days only with times of day")
            if start.tzinfo == end.tzinfo and end <= start:
                raise ValueError("must end after it starts")
        else:
            raise ValueError("needs two instants or two times of day, not one of each")
        return self


class Exclude(Document):
    """The times at which a timed trigger does not fire. Dates and times of day are in the trigger's zone."""

    dates: Annotated[tuple[_Date, ...], Field(max_length=MAX_EXCLUDED_DATES)] | None = None
    windows: Annotated[tuple[Window, ...], Field(max_length=MAX_EXCLUDED_WINDOWS)] | None = None
    holidays: _Regions | None = None


class Debounce(Document):
    """The task runs once for the latest event of each `key`, after `window` without another, or after `max_wait`."""

    window: Annotated[Duration, duration_between("1s", "1d")]
    key: Annotated[str, Field(max_length=256), AfterValidator(_check_dotted_path)] | None = None
    max_wait: Duration | None = None

    @model_validator(mode="after")
    def _check_max_wait(self) -> Self:
        if self.max_wait is not None and self.max_wait < self.window:
            raise Invalid("trigger.debounce.max_wait", f"must be at least the window, {format_duration(self.window)}")
        return self


class Join(Document):
    """Which of the parents' runs belong together, and how long a run waits for them."""

    per: Literal[Period, "key"] | None = Field(
        None, description="Joins the runs with the same as_of, period or key. By default slot, or with cron, day"
    )
    within: Annotated[Duration, duration_between("1s", "366d")] = Field(
        timedelta(days=1), description="How long the run waits for its other parents"
    )
    on_timeout: Literal["miss", "run"] = Field("miss", description="With run, it then starts with what it has")


class Trigger(Document):
    """One of `cron`, `every`, `at`, `event` and `after`, with its options. `cron` and `after` may go together."""

    cron: Annotated[str, Field(max_length=MAX_CRON_LENGTH)] | None = None
    timezone: Annotated[str, Field(max_length=64)] | None = None
    dialect: Dialect | None = None
    on_gap: OnGap | None = None
    every: Annotated[Duration, duration_between("1s", "3660d")] | None = None
    local_time: StrictBool | None = Field(
        None, description="With every, in whole days: keeps the time of day of start_at", exclude_if=not_
    )
    at: Moment | None = None
    start_at: Moment | None = None
    end_at: Moment | None = None
    exclude: Exclude | None = None
    event: dict[str, JsonValue] | None = None
    after: _After | None = None
    join: Join | None = Field(None, exclude_if=is_none)
    debounce: Debounce | None = None
    delay: Annotated[Duration, duration_between("0s", "3653d")] | None = Field(
        None, description="How long after its event a run is due", exclude_if=is_none
    )
    cancel_on: dict[str, JsonValue] | None = Field(
        None, description="An event that matches cancels its key's runs that have not started", exclude_if=is_none
    )

    @property
    def timed(self) -> bool:
        return not self.on_event

    @property
    def on_event(self) -> bool:
        return self.event is not None or (self.after is not None and self.cron is None)

    @property
    def parents(self) -> tuple[str, ...]:
        return (self.after,) if isinstance(self.after, str) else self.after or ()

    @property
    def joins(self) -> Join | None:
        """The join in force, with `per` filled in. One parent that is not in a list needs none, unless with cron."""
        if not isinstance(self.after, tuple) and not (self.after and self.cron):
            return None
        join = self.join or Join()
        return join if join.per else join.but(per="day" if self.cron else "slot")

    @property
    def zone_name(self) -> str:
        """The zone in force: `timezone`, else the `CRON_TZ=` prefix, else UTC."""
        return self._named_zone() or "UTC"

    def _named_zone(self) -> str | None:
        return self.timezone or split_zone_prefix(self.cron or "")[0]

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        kinds = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if not kinds:
            raise Invalid("trigger", f"needs one of {', '.join(_KINDS)}; leave it out for a task that is run by hand")
        if len(kinds) > 1 and kinds != ["cron", "after"]:
            raise Invalid(f"trigger.{kinds[1]}", f"cannot be used with {kinds[0]}; a task has one trigger")
        for option, applies_to in _APPLIES_TO.items():
            if (
                getattr(self, option) is not None
                and kinds[0] not in applies_to
                and not (option == "on_gap" and self.local_time)
            ):
                raise Invalid(f"trigger.{option}", f"applies only to {' or '.join(applies_to)}, not to {kinds[0]}")
        if self.join and not self.joins:
            raise Invalid("trigger.join", "needs a list of tasks in after, such as after: [orders, users]")
        if self.joins and self.debounce:
            raise Invalid("trigger.debounce", "cannot be used with a list in after; a join starts once")
        if self.cron and self.join and self.join.per == "key":
            raise Invalid("trigger.join.per", "cannot be key with cron; a slot waits for a period's runs")
        return self

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for option in ("delay", "cancel_on"):
            if self.joins and getattr(self, option) is not None:
                raise Invalid(f"trigger.{option}", "cannot be used with a list in after")
        if self.debounce and self.delay is not None:
            raise Invalid("trigger.delay", "cannot be used with debounce, which delays the run itself")
        if self.local_time and self.every and self.every % _DAY:
            raise Invalid("trigger.every", "must be whole days with local_time, such as 1d or 2w")
        if self.local_time and not self.start_at:
            raise Invalid("trigger.local_time", "needs start_at, which gives the first day and the time of day")
        return self

    @model_validator(mode="after")
    def _check_moments(self) -> Self:
        for field, moment in self._moments():
            if moment.tzinfo is None and not self._named_zone():
                raise Invalid(
                    f"trigger.{field}",
                    f"has no offset; write {_format_moment(moment)}Z for UTC, or set trigger.timezone",
                )
        start, end = self.start_at, self.end_at
        if start and end and start.tzinfo == end.tzinfo and end < start:
            raise Invalid("trigger.end_at", "must not be before start_at")
        return self

    def _moments(self) -> Iterator[tuple[str, datetime]]:
        for field, moment in (("at", self.at), ("start_at", self.start_at), ("end_at", self.end_at)):
            if moment:
                yield field, moment
        for index, window in enumerate(self.exclude.windows or () if self.exclude else ()):
            for field, edge in (("from", window.start), ("to", window.end)):
                if isinstance(edge, datetime):
                    yield f"exclude.windows[{index}].{field}", edge
