from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from onbeat.model.errors import Invalid
from onbeat.model.time import EPOCH, LAST_INSTANT, format_instant
from onbeat.model.trigger import Trigger
from onbeat.rules.schedule.schedule import schedule_of

NEW_YORK = "America/New_York"
instant = datetime.fromisoformat


def schedule(**fields):
    return schedule_of(Trigger(**fields))


def all_slots(**fields):
    return [format_instant(slot) for slot in schedule(**fields).between(EPOCH, LAST_INSTANT)]


def test_every_counts_from_the_epoch():
    assert schedule(every="7m").next_after(instant("1970-01-01T01:00Z")) == instant("1970-01-01T01:03Z")


@pytest.mark.parametrize("rhythm", [{"every": "1d"}, {"cron": "rate(1 day)"}])
def test_an_interval_counts_real_time_from_start_at(rhythm):
    slots = all_slots(**rhythm, timezone=NEW_YORK, start_at="2025-03-08 09:00", end_at="2025-03-10")

    assert slots == ["2025-03-08T14:00:00Z", "2025-03-09T14:00:00Z"]


def test_an_interval_keeps_its_milliseconds():
    slots = all_slots(every="1.5s", start_at="2030-01-01T00:00:00.1Z", end_at="2030-01-01T00:00:03Z")

    assert slots == ["2030-01-01T00:00:00.100Z", "2030-01-01T00:00:01.600Z"]


@pytest.mark.parametrize("rhythm", [{"every": "1h"}, {"cron": "@hourly"}])
def test_both_bounds_are_inclusive(rhythm):
    bounded = schedule(**rhythm, start_at="2030-01-01T09:00:00Z", end_at="2030-01-01T10:00:00Z")
    hours = [instant(f"2030-01-01T{hour:02}:00Z") for hour in (8, 9, 10, 11)]

    assert [bounded.includes(hour) for hour in hours] == [False, True, True, False]
    assert [bounded.next_after(hour) for hour in hours] == [hours[1], hours[2], None, None]


def test_between_leaves_out_its_start_and_takes_in_its_end():
    slots = schedule(cron="@hourly").between(instant("2030-01-01T09:00Z"), instant("2030-01-01T11:00Z"))

    assert [slot.hour for slot in slots] == [10, 11]


@pytest.mark.parametrize("rhythm", [{"every": "1h"}, {"cron": "@hourly"}, {"at": "2030-01-01T09:00:00Z"}])
@pytest.mark.parametrize("microseconds", [1, 1000, 1_000_000])
def test_an_instant_next_to_a_slot_is_not_the_slot(rhythm, microseconds):
    slot, little = instant("2030-01-01T09:00Z"), timedelta(microseconds=microseconds)

    assert schedule(**rhythm).includes(slot)
    assert not schedule(**rhythm).includes(slot - little)
    assert not schedule(**rhythm).includes(slot + little)
    assert schedule(**rhythm).next_after(slot - little) == slot


def test_takes_any_zone_and_answers_in_utc():
    second_pass = datetime(2025, 11, 2, 1, 30, fold=1, tzinfo=ZoneInfo(NEW_YORK))

    assert schedule(cron="@hourly").next_after(second_pass).isoformat() == "2025-11-02T07:00:00+00:00"


@pytest.mark.parametrize(
    ("local", "slot"),
    [
        ("2025-07-01", "2025-07-01T04:00:00Z"),
        ("2025-03-09 02:30:00", "2025-03-09T07:00:00Z"),
        ("2025-11-02 01:30:00", "2025-11-02T05:30:00Z"),
        ("2025-11-02 02:00:00", "2025-11-02T07:00:00Z"),
    ],
)
def test_a_local_time_fires_once(local, slot):
    assert all_slots(at=local, timezone=NEW_YORK) == [slot]


def test_a_last_slot_in_a_repeated_hour_fires_on_both_passes():
    slots = all_slots(cron="cron(*/30 1 2 11 ? 2025)", timezone=NEW_YORK)

    assert slots == [f"2025-11-02T{clock}:00Z" for clock in ("05:00", "05:30", "06:00", "06:30")]


def test_a_distant_slot_takes_the_offset_of_its_own_day():
    yearly = schedule(cron="30 2 9 3 *", timezone=NEW_YORK)

    assert yearly.next_after(instant("2024-04-01T00:00Z")) == instant("2025-03-09T03:00-04:00")
    assert yearly.next_after(instant("2025-04-01T00:00Z")) == instant("2026-03-09T02:30-04:00")


def test_a_schedule_that_always_falls_in_a_gap_ends():
    assert schedule(cron="* 2 * 3 0#2", timezone=NEW_YORK).next_after(instant("2025-01-01T00:00Z")) is None


@pytest.mark.parametrize("rhythm", [{"every": "1h"}, {"cron": "0 * * * 0-5", "timezone": "Asia/Tokyo"}])
def test_slots_run_from_the_epoch_to_the_last_instant(rhythm):
    assert schedule(**rhythm).next_after(datetime.min.replace(tzinfo=UTC)) == EPOCH
    assert schedule(**rhythm).next_after(LAST_INSTANT - timedelta(hours=1)) == LAST_INSTANT
    assert schedule(**rhythm).next_after(LAST_INSTANT) is None
    assert schedule(**rhythm).next_after(datetime.max.replace(tzinfo=UTC)) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"cron": "CRON_TZ=Asia/Tokyo 0 9 * * *"},
        {"cron": "TZ=Asia/Tokyo\t0 9 * * *", "timezone": "Asia/Tokyo"},
        {"cron": "CRON_TZ=Japan 0 9 * * *", "timezone": "Asia/Tokyo"},
    ],
)
def test_a_prefix_sets_the_zone(fields):
    assert schedule(**fields).next_after(instant("2030-01-01T12:00Z")) == instant("2030-01-02T09:00+09:00")


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("Europe/Pariss", "did you mean Europe/Paris?"),
        ("new york", "did you mean America/New_York?"),
        ("utc", "did you mean UTC?"),
        *[(zone, "use an IANA name") for zone in ("CEST", "GMT+2", "", "../zones", "Europe", "localtime")],
    ],
)
def test_an_unknown_zone_gets_advice(zone, advice):
    with pytest.raises(Invalid, match=r"^trigger\.timezone: ") as refusal:
        schedule(every="1h", timezone=zone)

    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"after": "other"}, "trigger: has no schedule"),
        ({"cron": "CRON_TZ=Asia/Tokyo @daily", "timezone": "UTC"}, "trigger.timezone: is UTC, but"),
        ({"cron": "cron(30 2 9 3 ? 2025)", "timezone": NEW_YORK, "on_gap": "skip"}, "trigger.cron: never fires"),
        ({"cron": "at(2025-03-09T02:30:00)", "timezone": NEW_YORK, "on_gap": "skip"}, "trigger.cron: never fires"),
        (
            {"every": "1h", "timezone": NEW_YORK, "start_at": "2030-01-01", "end_at": "2030-01-01T01:00:00Z"},
            "trigger.end_at: must not be before",
        ),
    ],
)
def test_refuses(fields, fault):
    with pytest.raises(Invalid, match=f"^{fault}"):
        schedule(**fields)


def test_equal_triggers_share_a_schedule_and_unequal_ones_do_not():
    fields = {"cron": "0 0 9 ? * 2", "dialect": "quartz", "exclude": {"dates": ["2030-01-01"]}}
    changes = [
        *[{"cron": "0 0 8 ? * 2"}, {"dialect": "seconds"}, {"timezone": NEW_YORK}, {"on_gap": "skip"}],
        *[{"start_at": "2030-01-01T00:00Z"}, {"end_at": "2030-01-01T00:00Z"}, {"exclude": {"dates": ["2030-01-02"]}}],
    ]

    assert schedule(**fields) is schedule(**fields)
    assert len({schedule(**fields | change).description for change in [{}, *changes]}) == len(changes) + 1


@pytest.mark.parametrize(
    ("every", "start", "slots"),
    [
        ("2w", "2025-03-01 09:00", ["03-01T14:00", "03-15T13:00", "03-29T13:00"]),
        ("2w", "2025-10-25T13:00:00Z", ["10-25T13:00", "11-08T14:00", "11-22T14:00"]),
        # A time in the gap fires as the gap ends, and one that is repeated fires on its first pass.
        ("1d", "2025-03-08 02:30", ["03-08T07:30", "03-09T07:00", "03-10T06:30"]),
        ("1d", "2025-11-01 01:30", ["11-01T05:30", "11-02T05:30", "11-03T06:30"]),
    ],
)
def test_an_interval_in_local_time_keeps_its_time_of_day(every, start, slots):
    fields = {"every": every, "local_time": True, "timezone": NEW_YORK, "start_at": start}
    last = instant(f"2025-{slots[-1]}Z")

    assert all_slots(**fields, end_at=format_instant(last)) == [f"2025-{slot}:00Z" for slot in slots]
    assert schedule(**fields).next_after(last - timedelta(seconds=1)) == last
