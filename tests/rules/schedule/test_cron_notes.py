from datetime import UTC, datetime

import pytest

from onbeat.model.trigger import Trigger
from onbeat.rules.schedule.schedule import schedule_of

SPRING = "On 2025-03-09 the clocks in America/New_York go forward from 02:00 to 03:00, so the "
AUTUMN = "On 2025-11-02 the clocks in America/New_York go back from 02:00 to 01:00, so the "


def notes(**fields):
    trigger = Trigger(**{"timezone": "America/New_York"} | fields)
    return schedule_of(trigger).notes(datetime(2025, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    "fields",
    [
        *[{"cron": cron} for cron in ("0 9 * * 1-5", "*/5 * * * *", "@hourly", "@monthly", "0 3 * * *", "0 9 L * *")],
        *[{"cron": cron} for cron in ("30 2 * * mon", "0 9 31 1,3 *", "0 9 25-31 * *", "0 9-17/5 * * *")],
        {"cron": "30 2 * * *", "timezone": "UTC"},
        {"cron": "30 2 * * *", "end_at": "2025-03-01T23:59:59"},
        {"cron": "30 2 * * *", "exclude": {"dates": ["2025-03-09"]}},
        {"every": "7m"},
        {"every": "1d", "end_at": "2025-03-01T23:59:59"},
        {"at": "2025-03-09T07:00:00Z"},
    ],
    ids=str,
)
def test_an_ordinary_schedule_has_none(fields):
    assert notes(**fields) == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cron": "30 2 * * *"}, [SPRING + "02:30 slot will fire once, at 03:00."]),
        ({"cron": "30 2 * * *", "on_gap": "skip"}, [SPRING + "02:30 slot will be skipped."]),
        ({"cron": "0,30 1 * * *"}, [AUTUMN + "01:00 and 01:30 slots will fire on the first pass only."]),
        (
            {"cron": "*/15 1-2 * * *"},
            [
                SPRING + "slots from 02:00 to 02:45 will be skipped.",
                AUTUMN + "slots from 01:00 to 01:45 will fire twice, once on each pass.",
            ],
        ),
        ({"at": "2025-03-09T02:30:00"}, [SPRING + "02:30 slot will fire once, at 03:00."]),
        ({"at": "2025-11-02T01:30:00"}, [AUTUMN + "01:30 slot will fire on the first pass only."]),
    ],
)
def test_says_what_a_change_of_the_clocks_will_do(fields, expected):
    assert notes(**fields) == expected


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cron": "@hourly", "timezone": "Australia/Lord_Howe"}, "02:00 to 02:30, so the 02:00 slot will be skipped"),
        ({"cron": "30 2 * * *", "start_at": "2027-01-01"}, "On 2027-03-14"),
        ({"every": "1d", "start_at": "2025-01-01T09:00", "end_at": "2025-06-01T23:59:59"}, "move from 09:00 to 10:00"),
        ({"cron": "0 9 13 * fri"}, "on the 13th of the month and also on Friday"),
        ({"cron": "0 9 1-7 * */7"}, "only on days that match both"),
        ({"cron": "*/7 * * * *"}, "a gap of 4 minutes, not 7"),
        ({"cron": "*/90 * * * *"}, "a gap of 60 minutes, not 90"),
        ({"cron": "0 5/7 * * *"}, "a gap of 10 hours, not 7"),
        ({"cron": "0 9 */2 * *"}, "not always 2 days"),
        ({"cron": "0 9 31 * *"}, "in February, April, June, September and November"),
        ({"cron": "0 9 15,29 * *"}, "29th of the month in February, except in leap years"),
        ({"cron": "0 9 * * 1#5"}, "Most months have no slot for the 5th Monday"),
    ],
)
def test_warns_of_a_surprise(fields, words):
    [note] = notes(**fields)

    assert words in note
