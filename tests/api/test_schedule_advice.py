"""A schedule that is likely not what its author meant is warned of, or refused with what to write."""

import pytest

from tests.api.scene import TARGET


def registered(world, **trigger):
    return world.request("POST", "/tasks", {"name": "a", "target": TARGET, "trigger": trigger})


FORTNIGHTLY = {"every": "2w", "start_at": "2030-02-20 23:45:00", "timezone": "America/Chicago"}


@pytest.mark.parametrize(
    ("trigger", "said"),
    [
        (FORTNIGHTLY, "local_time"),
        (FORTNIGHTLY | {"local_time": True}, None),
        ({"cron": "0 12 * * *", "timezone": "Europe/Oslo", "end_at": "2030-11-20"}, "write 2030-11-20T23:59:59"),
        ({"cron": "0 12 * * MON", "timezone": "Europe/Oslo", "end_at": "2030-11-20"}, None),
        ({"cron": "0 12 * * *", "end_at": "2030-11-20T00:00:00Z"}, None),
        (
            {"cron": "0 9 * * *", "timezone": "EST"},
            "has no summer time. To follow the clocks there all year, use America/New_York",
        ),
        ({"cron": "CRON_TZ=MST 0 9 * * *"}, "America/Denver"),
        ({"cron": "0 9 * * *", "timezone": "Etc/GMT+5"}, "it is UTC-5"),
        ({"cron": "0 9 * * *", "timezone": "Asia/Tokyo"}, None),
    ],
)
def test_a_likely_slip_is_warned_of(world, trigger, said):
    assert {said in warning for warning in registered(world, **trigger).json["warnings"]} == ({True} if said else set())


def test_every_second_wednesday_keeps_its_local_time(world):
    body = {"trigger": FORTNIGHTLY | {"local_time": True}}
    slots = world.request("POST", "/tasks/dry-run", body, count=3).json["next"]
    assert slots == ["2030-02-21T05:45:00Z", "2030-03-07T05:45:00Z", "2030-03-21T04:45:00Z"]


@pytest.mark.parametrize("every", ["P1M", "P1Y2M3D", "1 month", "3mo", "monthly", "1y"])
def test_months_and_years_are_refused_with_what_to_write(world, every):
    detail = registered(world, every=every).json["detail"]
    assert "differ in length" in detail
    assert '"0 0 1 * *"' in detail


@pytest.mark.parametrize(("path", "body"), [("/tasks/a", {}), ("/tasks", {"all": True})])
@pytest.mark.parametrize("until", [None, "2030-01-07T03:00:00Z"])
def test_a_one_off_task_that_is_paused_over_its_time_is_warned_of_twice(world, path, body, until):
    registered(world, at="2030-01-07T01:00:00Z")
    (warning,) = world.request("PUT", f"{path}/pause", body | {"until": until}).json["warnings"]
    assert "a is due at 2030-01-07T01:00:00Z, during its pause, so it will not run" in warning
    world.run_for("2h")
    (warning,) = world.request("PUT", f"{path}/resume", body).json["warnings"]
    assert "has no slot left, so it will not run" in warning


@pytest.mark.parametrize("trigger", [{"at": "2030-01-07T01:00:00Z"}, {"every": "10m"}])
def test_a_pause_that_leaves_a_slot_is_not(world, trigger):
    registered(world, **trigger)
    assert world.request("PUT", "/tasks/a/pause", {"until": "2030-01-07T01:00:00Z"}).json["warnings"] == []
    world.run_for("30m")
    assert world.request("PUT", "/tasks/a/resume").json["warnings"] == []
